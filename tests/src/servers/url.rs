//! Editing database URLs. A MongoDB URL can list several hosts, which URL parsers refuse.

/// `url` with `database` as its path.
pub fn with_database(url: &str, database: &str) -> String {
    let Parts { start, hosts, query, .. } = Parts::of(url);
    format!("{start}{hosts}/{database}{query}")
}

/// `url` with `hosts` in place of its own.
pub fn with_hosts(url: &str, hosts: &str) -> String {
    let Parts { start, path, query, .. } = Parts::of(url);
    format!("{start}{hosts}{path}{query}")
}

/// `url` with one more parameter.
pub fn with_parameter(url: &str, name: &str, value: &str) -> String {
    format!("{url}{}{name}={value}", if url.contains('?') { '&' } else { '?' })
}

/// The hosts of `url` and their ports, as written.
pub fn hosts(url: &str) -> &str {
    Parts::of(url).hosts
}

/// A URL cut in four, with nothing left out.
struct Parts<'a> {
    start: &'a str,
    hosts: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    fn of(url: &'a str) -> Self {
        let (rest, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let scheme = rest.find("://").expect("a database URL has a scheme") + "://".len();
        let (start, rest) = rest.split_at(rest.rfind('@').map_or(scheme, |at| at + 1));
        let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Self { start, hosts, path, query }
    }
}
