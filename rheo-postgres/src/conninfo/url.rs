//! Splits a URL as libpq does, which is not as the web does: it may have a list of hosts, and `+`
//! is a plus.

use percent_encoding::percent_decode_str;
use rheo_core::{Error, ErrorKind, Result};

/// The URL's parts as named parameters, in order, so that a later one overrides an earlier.
pub(crate) fn split(url: &str) -> Result<Vec<(String, String)>> {
    let url = url.trim();
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let rest = rest.ok_or_else(|| malformed("it does not start with postgres://"))?;
    let (credentials, rest) = split_credentials(rest);
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
    // What was taken for the host would be part of a password, and errors name the host.
    if database.contains('@') {
        return Err(malformed("it has a stray / or @"));
    } else if [credentials, addresses, database].iter().any(|part| part.contains("password=")) {
        return Err(malformed("password= is not among its parameters, which follow /DATABASE?"));
    }
    let addresses: Vec<_> = addresses.split(',').map(split_address).collect::<Result<_>>()?;
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.into_iter().unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let mut parameters: Vec<_> = parts.into_iter().filter(|(_, part)| !part.is_empty()).collect();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let pair = pair.split_once('=').filter(|(name, _)| !name.contains('@'));
        parameters.push(pair.ok_or_else(|| malformed("a parameter is not NAME=VALUE"))?);
    }
    parameters.into_iter().map(|(name, value)| Ok((decode(name)?, decode(value)?))).collect()
}

/// No message repeats any of the URL's values, since it may hold a password.
pub(crate) fn malformed(cause: &str) -> Error {
    let message = format!(
        "the Postgres URL is malformed ({cause}); write postgres://USER:PASSWORD@HOST:PORT/\
         DATABASE, and percent-encode any of @ / % in the password"
    );
    Error::new(ErrorKind::Invalid, message)
}

/// The user and password, and what follows them.
fn split_credentials(text: &str) -> (&str, &str) {
    let before_path = text.split('/').next().unwrap_or(text);
    let Some(first) = before_path.find('@') else { return ("", text) };
    // No host has an `@`, so any more before the parameters are the password's.
    let more = before_path[first..].split('?').next().and_then(|hosts| hosts.rfind('@'));
    let end = first + more.unwrap_or(0);
    (&text[..end], &text[end + 1..])
}

/// A host and its port. Either may be empty.
fn split_address(address: &str) -> Result<(&str, &str)> {
    let Some(ipv6) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    let parts = ipv6.split_once("]:").or_else(|| Some((ipv6.strip_suffix(']')?, "")));
    parts.ok_or_else(|| malformed("an IPv6 address has no closing ]"))
}

fn decode(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    Ok(text.ok_or_else(|| malformed("it has an escape that is not UTF-8, or is %00"))?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_split_into_named_parameters() {
        for (url, expected) in [
            ("postgres://", ""),
            ("postgresql://u:p@h:1/d", "user=u password=p host=h port=1 dbname=d"),
            ("postgres://a:1,[::1]:2,[::2],b/", "host=a,::1,::2,b port=1,2,,"),
            ("postgres://u@%2Ftmp/d?host=/run", "user=u host=/tmp dbname=d host=/run"),
            ("postgres://u:a?b#c@d:e@h?x=a+b%20@", "user=u password=a?b#c@d:e host=h x=a+b @"),
            (" postgres://:5433?options=a=b&\n", "port=5433 options=a=b"),
        ] {
            let parameters = split(url).unwrap().into_iter();
            let found: Vec<_> = parameters.map(|(name, value)| format!("{name}={value}")).collect();
            assert_eq!(found.join(" "), expected);
        }
    }
}
