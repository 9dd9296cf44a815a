//! Keeps passwords out of messages.
//!
//! The backends never put one in theirs. This covers a URL that was typed in the wrong place, and
//! so comes back in a complaint about an argument, a file or a stream.

use std::{env, sync::LazyLock};

/// What to replace, and with what, for every password that this process was given.
static REPLACEMENTS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let given =
        env::args_os().chain(["RHEO_DB", "RHEO_SOURCE"].into_iter().filter_map(env::var_os));
    given.flat_map(|text| replacements(&text.to_string_lossy())).collect()
});

/// `message` with stars for each password in the arguments, `RHEO_DB` or `RHEO_SOURCE`.
pub(crate) fn hide(message: &str) -> String {
    replace(message, &REPLACEMENTS)
}

fn replace(message: &str, replacements: &[(String, String)]) -> String {
    replacements.iter().fold(message.into(), |message, (secret, stars)| {
        message.replace(secret, stars).replace(&secret.escape_debug().to_string(), stars)
    })
}

/// Each password comes with the text around it, or one such as `rheo` would star half a message.
fn replacements(given: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    // Up to the last `@`: people forget to escape the ones in a password.
    if let Some((scheme, rest)) = given.split_once(":/")
        && let Some((credentials, _)) = rest.rsplit_once('@')
    {
        if let Some((_, password)) = credentials.split_once(':') {
            found.push((format!(":{password}@"), ":***@".into()));
        } else if scheme.to_ascii_lowercase().contains("redis") {
            // There a lone word is the password, and not the user.
            found.push((format!("/{}@", credentials.trim_start_matches('/')), "/***@".into()));
        }
    }
    for (at, name) in given.to_ascii_lowercase().match_indices("password=") {
        let setting = given[at..].split('&').next().unwrap_or_default();
        found.push((setting.into(), format!("{}***", &setting[..name.len()])));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_starred_wherever_they_stand() {
        for (given, shown) in [
            ("postgres://ann:s3cret@db/app", "postgres://ann:***@db/app"),
            ("--bd=mongodb://ann:s@c/r:\"t@a,b/", "--bd=mongodb://ann:***@a,b/"),
            ("postgres://db/?Password=s3cret&user=ann", "postgres://db/?Password=***&user=ann"),
            ("rediss://s3cret@db/2", "rediss://***@db/2"),
            ("host=db password='s3 cret'", "host=db password=***"),
            ("postgres://ann@db:5432/app", "postgres://ann@db:5432/app"),
        ] {
            let message = replace(&format!("{given} {given:?}"), &replacements(given));
            assert_eq!(message, format!("{shown} {shown:?}"));
        }
    }
}
