//! Opens what `--db` names.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use rheo_core::Log;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};

use crate::{
    exit::{self, Usage},
    output::{note, text},
};

/// The wait between tries to connect. A restart of a database takes a few of them.
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

/// Where the log is. It has no `Debug`, since a URL can hold a password.
pub(crate) enum Location {
    Sqlite(PathBuf),
    Postgres(String),
    Mongo(String),
}

/// The database of this run. It is opened when a command asks, and closed after the command.
pub(crate) struct Database {
    location: Location,
    log: OnceCell<Log>,
}

impl Database {
    pub(crate) fn new(given: OsString) -> Result<Self> {
        Ok(Self { location: Location::parse(given)?, log: OnceCell::new() })
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    /// The log, which must be there already. No file and no table is created.
    pub(crate) async fn open(&self) -> Result<&Log> {
        self.log.get_or_try_init(|| self.location.open(false)).await
    }

    /// The log, which is first set up if it is not there.
    pub(crate) async fn open_or_create(&self) -> Result<&Log> {
        self.log.get_or_try_init(|| self.location.open(true)).await
    }

    /// As [`open_or_create`](Self::open_or_create), riding out any outage shorter than `patience`,
    /// both now and later.
    pub(crate) async fn open_or_create_within(&self, patience: Duration) -> Result<&Log> {
        let (deadline, mut has_told) = (Instant::now() + patience, false);
        loop {
            let error = match self.open_or_create().await {
                Ok(log) => {
                    log.set_patience(patience);
                    return Ok(log);
                }
                Err(error) => error,
            };
            let may_pass = error.downcast_ref().is_some_and(rheo_core::Error::is_transient);
            if !may_pass || Instant::now() >= deadline {
                return Err(error);
            }
            if !std::mem::replace(&mut has_told, true) {
                let patience = text::duration(patience);
                note(format!("{}; trying again for up to {patience}", exit::describe(&error)));
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Makes the last acks durable and hands back leases, if the log was opened.
    pub(crate) async fn close(&self) -> Result<()> {
        if let Some(log) = self.log.get() {
            log.close().await?;
        }
        Ok(())
    }
}

impl Location {
    /// Whatever looks like a connection string is never taken for a path, which would make a file
    /// with a password in its name.
    fn parse(given: OsString) -> Result<Self> {
        let Some(text) = given.to_str() else { return Ok(Self::Sqlite(given.into())) };
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let path = match scheme.to_ascii_lowercase().as_str() {
            known @ ("postgres" | "postgresql") => {
                return Ok(Self::Postgres(format!("{known}:{rest}")));
            }
            known @ ("mongodb" | "mongodb+srv") => {
                return Ok(Self::Mongo(format!("{known}:{rest}")));
            }
            "sqlite" => rest.strip_prefix("//").unwrap_or(rest),
            _ if ["://", "host=", "dbname=", "password="].iter().any(|s| text.contains(s)) => "",
            _ => text,
        };
        if path.is_empty() {
            bail!(Usage(
                "--db and RHEO_DB take a path, sqlite:PATH, or a URL that starts with postgres://, \
                 postgresql://, mongodb:// or mongodb+srv://"
                    .into()
            ));
        }
        Ok(Self::Sqlite(path.into()))
    }

    /// Opens a log that the caller has to close.
    pub(crate) async fn open(&self, create: bool) -> Result<Log> {
        Ok(match self {
            Self::Sqlite(path) => {
                rheo_sqlite::Options::new().create(create).open(path).await?.into()
            }
            Self::Postgres(url) => {
                rheo_postgres::Options::new().create(create).connect(url).await?.into()
            }
            Self::Mongo(url) => {
                rheo_mongo::Options::new().create(create).connect(url).await?.into()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_picks_the_backend() {
        let read = |given: &str| match Location::parse(given.into()) {
            Ok(Location::Sqlite(path)) => path.display().to_string(),
            Ok(Location::Postgres(_)) => "Postgres".into(),
            Ok(Location::Mongo(_)) => "MongoDB".into(),
            Err(_) => "refused".into(),
        };
        for (given, expected) in [
            ("a.db", "a.db"),
            (r"C:\a.db", r"C:\a.db"),
            ("sqlite:a.db", "a.db"),
            ("sqlite:///data/a.db", "/data/a.db"),
            ("postgres://db/app", "Postgres"),
            ("PostgreSQL://db/app", "Postgres"),
            ("mongodb://db/app", "MongoDB"),
            ("mongodb+srv://db/app", "MongoDB"),
            ("mysql://ann:secret@db/app", "refused"),
            ("host=db password=secret", "refused"),
            ("", "refused"),
        ] {
            assert_eq!(read(given), expected, "{given}");
        }
    }
}
