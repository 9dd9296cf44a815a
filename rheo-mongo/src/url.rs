//! Says what is wrong with a URL, without showing a secret.

use mongodb::{
    error::{Error as DriverError, ErrorKind as DriverKind},
    options::ConnectionString,
};
use rheo_core::{Error, ErrorKind};

use crate::error::{self, Effect};

/// The error for a URL that the driver cannot use.
pub(crate) fn refusal(url: &str, error: DriverError) -> Error {
    if matches!(*error.kind, DriverKind::DnsResolve { .. }) {
        return error::from_driver(error, Effect::None);
    }
    // The driver quotes the part that it cannot read, and that can be a piece of the password. So it
    // is asked again, about the same URL with no secret in it.
    let cause = match ConnectionString::parse(url) {
        Ok(_) => Some(error.kind.to_string()),
        Err(_) => without_secrets(url).and_then(|url| fault(&url)),
    };
    let message = match cause {
        Some(cause) => format!("the MongoDB URL cannot be used: {cause}"),
        None => "the MongoDB URL is not valid; write mongodb://USER:PASSWORD@HOST:PORT/DATABASE, \
                 with any of : / ? # [ ] @ % in the password percent-encoded"
            .to_owned(),
    };
    Error::new(ErrorKind::Invalid, message)
}

/// Why the driver refuses `url`. It knows an option only by its offset, so the option is named here.
fn fault(url: &str) -> Option<String> {
    let cause = ConnectionString::parse(url).err()?.kind;
    let (address, options) = url.split_once('?').unwrap_or((url, ""));
    let is_refused =
        |options: &str| ConnectionString::parse(format!("{address}?{options}")).is_err();
    Some(match options.split('&').find(|option| !is_refused("") && is_refused(option)) {
        Some(option) => format!("the driver refuses its option {option:?} ({cause})"),
        None => cause.to_string(),
    })
}

/// `None` if there is no telling where the secrets are.
fn without_secrets(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let (user, rest) = match rest.rsplit_once('@') {
        Some((user, _)) if user.contains('?') => return None,
        Some((user, rest)) => (if user.contains(':') { "user:secret@" } else { "user@" }, rest),
        None => ("", rest),
    };
    let Some((address, options)) = rest.split_once('?') else {
        return Some(format!("{scheme}://{user}{rest}"));
    };
    let mut kept = Vec::new();
    for option in options.split('&') {
        let name = option.split('=').next()?.to_ascii_lowercase();
        if name.contains("password") || name == "authmechanismproperties" {
            // Whatever follows may be the rest of the secret, after a stray `&`.
            break;
        }
        kept.push(option);
    }
    Some(format!("{scheme}://{user}{address}?{}", kept.join("&")))
}
