//! Reads a `sqlite:` URL as sqlx does, so that one setting serves an application and its log.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use rheo_core::{Error, ErrorKind, Result};

/// The file that is named by `url`, which is what follows `sqlite:`.
pub(crate) fn path(url: &str) -> Result<PathBuf> {
    let invalid = |message: String| Error::new(ErrorKind::Invalid, message);
    let whole = url.strip_prefix("//").unwrap_or(url);
    let (path, options) = whole.split_once('?').unwrap_or((whole, ""));
    let path = percent_decode_str(path).decode_utf8().ok().filter(|path| !path.is_empty());
    let path = path.ok_or_else(|| invalid("the sqlite: URL names no file in UTF-8".into()))?;

    // Opening the other file would show an empty log, while the events lay unread in this one.
    if path != whole && Path::new(whole).exists() {
        return Err(invalid(format!(
            "the URL means the file {path:?}, but there is a file called {whole:?}, which an earlier \
             Rheo may have made from it. Stop its users and rename it to {path:?}, with any -wal and \
             -shm files. If {path:?} is taken, give that file's path with no `sqlite:` in front"
        )));
    }
    for option in options.split('&').filter(|option| !option.is_empty()) {
        match option {
            "mode=rw" if !Path::new(&*path).exists() => {
                let message = format!("{path:?} does not exist, and mode=rw forbids creating it");
                return Err(Error::new(ErrorKind::NotFound, message));
            }
            // Rheo's connections are its own, so how others share a cache is nothing to it.
            "mode=rwc" | "mode=rw" | "cache=private" | "cache=shared" => {}
            _ => {
                let name = option.split('=').next().unwrap_or_default();
                return Err(invalid(format!(
                    "Rheo cannot honour the option {name:?} of this sqlite: URL; it takes \
                     mode=rwc, mode=rw and cache"
                )));
            }
        }
    }
    Ok(path.into_owned().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_honoured_or_refused_and_never_part_of_the_name() {
        for (url, file) in [
            ("//app.db?mode=rwc", "app.db"),
            ("///data/my%20app.db?cache=shared&mode=rwc", "/data/my app.db"),
            ("Cargo.toml?mode=rw", "Cargo.toml"),
        ] {
            assert_eq!(path(url).unwrap(), Path::new(file));
        }
        for (url, cause) in [
            ("app.db?mode=ro", "\"mode\""),
            ("app.db?mode=rw", "does not exist"),
            ("app.db?key=secret", "\"key\""),
        ] {
            let message = path(url).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn a_file_with_the_whole_name_is_not_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let whole = folder.path().join("app.db?mode=rwc");
        std::fs::write(&whole, "").unwrap();
        assert!(path(whole.to_str().unwrap()).unwrap_err().to_string().contains("rename"));
    }
}
