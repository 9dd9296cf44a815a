//! The handle that everything starts from.

use rheo_core::{Error, ErrorKind, Log, Result};
use rheo_postgres::source::Source;

use crate::state::Definition;

/// The WAL captures that feed one log. Cheap to clone.
///
/// The captures are stored in the log, so any process that opens it can [`run`](Self::run) or
/// [`list`](Self::list) them. A password is never stored. It comes from a URL that is given here, or
/// else from `PGPASSWORD` or the password file, as for `psql`.
#[derive(Clone, Debug)]
pub struct Captures {
    pub(crate) log: Log,
    pub(crate) own_database: Option<Source>,
    pub(crate) sources: Vec<Source>,
}

impl Captures {
    /// The captures of `log`, which may be on any backend.
    pub fn new(log: Log) -> Self {
        Self { log, own_database: None, sources: Vec::new() }
    }

    /// Gives the URL of a log that is on Postgres, to capture the tables of that same database. Such a
    /// capture stores no address, and so follows the log wherever its URL points.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if it is not a Postgres URL.
    pub fn own_database(mut self, url: &str) -> Result<Self> {
        self.own_database = Some(Source::parse(url)?);
        Ok(self)
    }

    /// Gives the URL of a database that has tables to capture. It means what it means to
    /// `rheo-postgres`. For captures of the same hosts and database, it replaces the stored URL.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if it is not a Postgres URL.
    pub fn source(mut self, url: &str) -> Result<Self> {
        self.sources.push(Source::parse(url)?);
        Ok(self)
    }

    /// The source that was given for `capture`, if any was.
    pub(crate) fn given_for(&self, capture: &Definition) -> Option<&Source> {
        let place = match &capture.source {
            Some(address) => address.place.clone(),
            None => self.own_database.as_ref()?.to_string(),
        };
        self.sources.iter().find(|source| source.to_string() == place)
    }

    /// Whether to connect for `capture`. A role that may only append can forge one that is not
    /// registered, so the URL in such a one is never used: it would be sent the password.
    pub(crate) async fn may_ask(&self, capture: &Definition) -> Result<bool> {
        let needs_stored_url = capture.source.is_some() && self.given_for(capture).is_none();
        Ok(!needs_stored_url || capture.is_registered(&self.log).await?)
    }

    pub(crate) fn source_of(&self, capture: &Definition) -> Result<Source> {
        match (self.given_for(capture), &capture.source, &self.own_database) {
            (Some(source), ..) | (None, None, Some(source)) => Ok(source.clone()),
            (None, Some(address), _) => Source::parse(&address.url),
            (None, None, None) => Err(Error::new(
                ErrorKind::Invalid,
                "its table is in the log's own database; give that URL to Captures::own_database",
            )),
        }
    }
}
