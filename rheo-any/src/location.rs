//! Tells from a URL which database it names.

use std::{ffi::OsStr, fmt, path::PathBuf};

use rheo_core::{Error, ErrorKind, Result};

use crate::sqlite_url;

/// Where a log is. `Display` and `Debug` leave out a URL's credentials and options.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// The SQLite file at this path.
    Sqlite(PathBuf),
    /// The Postgres database at this URL.
    Postgres(String),
    /// The MongoDB database at this URL.
    Mongo(String),
    /// The Redis server at this URL.
    Redis(String),
}

impl Location {
    /// Reads a path or a URL. A `sqlite:` URL is read as sqlx reads it.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if it is empty or is some other kind of connection string.
    /// That is never taken for a path, which would make a file with a password in its name.
    /// It also refuses an option of a `sqlite:` URL that Rheo cannot honour.
    pub fn parse(url: impl AsRef<OsStr>) -> Result<Self> {
        let given = url.as_ref();
        let Some(text) = given.to_str() else { return Ok(Self::Sqlite(given.into())) };
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let is_foreign = ["://", "host=", "dbname=", "password="].iter().any(|s| text.contains(s));
        match scheme.to_ascii_lowercase().as_str() {
            known @ ("postgres" | "postgresql") => Ok(Self::Postgres(format!("{known}:{rest}"))),
            known @ ("mongodb" | "mongodb+srv") => Ok(Self::Mongo(format!("{known}:{rest}"))),
            known @ ("redis" | "rediss") => Ok(Self::Redis(format!("{known}:{rest}"))),
            "sqlite" => sqlite_url::path(rest).map(Self::Sqlite),
            _ if is_foreign || text.is_empty() => Err(Error::new(
                ErrorKind::Invalid,
                "give the database as a path, sqlite:PATH, or a URL that starts with postgres://, \
                 postgresql://, mongodb://, mongodb+srv://, redis:// or rediss://",
            )),
            _ => Ok(Self::Sqlite(text.into())),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (backend, url) = match self {
            Self::Sqlite(path) => return path.display().fmt(f),
            Self::Postgres(url) => ("Postgres", url),
            Self::Mongo(url) => ("MongoDB", url),
            Self::Redis(url) => ("Redis", url),
        };
        let (address, options) = url.split_once('?').unwrap_or((url, ""));
        match address.rsplit_once('@').or(address.split_once("://")) {
            // After an `@` in the options, there is no telling where a password ends.
            Some((_, place)) if !options.contains('@') => write!(f, "{backend} {place}"),
            _ => f.write_str(backend),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_picks_the_backend_and_no_password_is_shown() {
        for (given, shown) in [
            ("a.db", "a.db"),
            (r"C:\a.db", r"C:\a.db"),
            ("sqlite:a.db", "a.db"),
            ("sqlite:///data/a.db", "/data/a.db"),
            ("postgres://db/app?password=s@cret", "Postgres"),
            ("postgres://ann:s@c/ret@db/app", "Postgres db/app"),
            ("postgres://ann:se?cret@db/app", "Postgres"),
            ("PostgreSQL://db/app?password=secret", "Postgres db/app"),
            ("mongodb://db/app", "MongoDB db/app"),
            ("mongodb+srv://db/app", "MongoDB db/app"),
            ("redis://:secret@db/2", "Redis db/2"),
            ("rediss://a,b?rheo_sentinel=main&rheo_sentinel_password=secret", "Redis a,b"),
        ] {
            assert_eq!(Location::parse(given).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn another_connection_string_is_not_taken_for_a_path() {
        for given in ["mysql://ann:secret@db/app", "host=db password=secret", "", "sqlite:"] {
            let error = Location::parse(given).unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && !error.to_string().contains("secret"));
        }
    }
}
