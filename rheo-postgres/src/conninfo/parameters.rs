//! Connection parameters by libpq's names, gathered from the URL, a service file and the
//! environment.

use std::{collections::BTreeMap, env, fs, path::PathBuf, str::FromStr};

use rheo_core::{Error, ErrorKind, Result};

/// The parameters that have an effect, each with the environment variable that it defaults to.
const KNOWN: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("statement-cache-capacity", None),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("user", Some("PGUSER")),
];

/// Parameters that protect nothing, and that Rheo has no use for. It times out every call, speaks
/// UTF-8, and says so if the server asks for a way of logging in that it lacks.
const IGNORED: &[&str] = &[
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "krbsrvname",
    "max_protocol_version",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_issuer",
    "oauth_scope",
    "sslcompression",
    "sslkeylogfile",
    "tcp_user_timeout",
];

/// Not `Debug`, since it holds the password.
#[derive(Default)]
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    /// What `given` leaves out comes from the service that it names, and then from the environment.
    pub(super) fn gather(given: Vec<(String, String)>) -> Result<Self> {
        let from_url = Self::of(given)?;
        let variables = KNOWN.iter().filter_map(|&(name, var)| Some((name, env::var(var?).ok()?)));
        let mut all = Self(variables.collect());
        if let Some(service) = from_url.get("service").or(all.get("service")) {
            let from_service = Self::of(read_service(service)?)?;
            all.0.extend(from_service.0);
        }
        all.0.extend(from_url.0);
        Ok(all)
    }

    fn of(given: Vec<(String, String)>) -> Result<Self> {
        let mut parameters = Self::default();
        let mut settings = String::new();
        for (name, value) in given {
            // sqlx's own spellings, and JDBC's, which libpq takes too.
            let (name, value) = match (name.as_str(), value.as_str()) {
                ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
                ("ssl-mode", value) => ("sslmode", value),
                ("ssl-ca" | "ssl-root-cert", value) => ("sslrootcert", value),
                ("ssl-cert", value) => ("sslcert", value),
                ("ssl-key", value) => ("sslkey", value),
                other => other,
            };
            if let Some(&(name, _)) = KNOWN.iter().find(|(known, _)| *known == name) {
                parameters.0.insert(name, value.to_owned());
            } else if let Some(name) =
                name.strip_prefix("options[").and_then(|it| it.strip_suffix(']'))
            {
                let setting = format!("{name}={value}").replace('\\', r"\\").replace(' ', r"\ ");
                settings.push_str(&format!(" -c {setting}"));
            } else if !IGNORED.contains(&name) {
                // It may be a protection, misspelt.
                return Err(invalid(&format!("{name:?}"), "is unknown; correct or remove it"));
            }
        }
        if !settings.is_empty() {
            parameters.0.entry("options").or_default().push_str(&settings);
        }
        Ok(parameters)
    }

    /// An empty value counts as none.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let number = self.get(name).map(|value| value.trim().parse());
        number.transpose().map_err(|_| invalid(name, "must be a whole number"))
    }

    /// The items of a list, of which any may be empty.
    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map_or_else(Vec::new, |list| list.split(',').collect())
    }

    /// The value of a parameter that must be one of `choices`. It may not be empty: that is how a
    /// protection looks when a variable was missing from the template that made the URL.
    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.0.get(name) else { return Ok(None) };
        let choice = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(value));
        choice.map(|&(_, meaning)| Some(meaning)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            invalid(name, &format!("must be one of {}", names.join(", ")))
        })
    }

    /// The file that a parameter names, or else the one at `default` in the user's home.
    pub(super) fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).or_else(|| in_home(default))
    }
}

pub(super) fn invalid(name: &str, fault: &str) -> Error {
    Error::new(ErrorKind::Invalid, about(name, fault))
}

/// For a parameter that asks for what Rheo cannot give.
pub(super) fn unsupported(name: &str, what: &str) -> Error {
    let fault =
        format!("asks for {what}, which Rheo does not support; remove it to connect without that");
    Error::new(ErrorKind::Unsupported, about(name, &fault))
}

fn about(name: &str, fault: &str) -> String {
    let variable = KNOWN.iter().find(|(known, _)| *known == name).and_then(|&(_, var)| var);
    match variable.filter(|variable| env::var_os(variable).is_some()) {
        Some(variable) => format!("the Postgres parameter {name} (or {variable}) {fault}"),
        None => format!("the Postgres parameter {name} {fault}"),
    }
}

/// Where libpq looks for one of the user's files, given its place on Unix.
fn in_home(path: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        let name = path.trim_start_matches(".postgresql/").replace(".pgpass", "pgpass.conf");
        Some(PathBuf::from(env::var_os("APPDATA")?).join("postgresql").join(name))
    } else {
        Some(env::home_dir()?.join(path))
    }
}

/// The parameters under `[service]` in the user's service file, or else in the system's.
fn read_service(service: &str) -> Result<Vec<(String, String)>> {
    let own = env::var_os("PGSERVICEFILE").map(PathBuf::from);
    let system = env::var_os("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
    let files = own.or_else(|| in_home(".pg_service.conf")).into_iter();
    let heading = format!("[{service}]");
    for file in files.chain([PathBuf::from(system).join("pg_service.conf")]) {
        let Ok(text) = fs::read_to_string(&file) else { continue };
        let mut lines =
            text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
        if lines.any(|line| line.starts_with(&heading)) {
            let broken = || invalid("service", &format!("has a line with no = in {file:?}"));
            let pairs = lines.take_while(|line| !line.starts_with('[')).map(|line| {
                let (name, value) = line.split_once('=').ok_or_else(broken)?;
                Ok((name.to_owned(), value.to_owned()))
            });
            // In a service file it is the first value that counts.
            return pairs.collect::<Vec<_>>().into_iter().rev().collect();
        }
    }
    Err(invalid("service", "names a service that no pg_service.conf has"))
}
