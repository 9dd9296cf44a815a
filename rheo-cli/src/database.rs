//! Opens what `--db` names.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use rheo_any::Location;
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

/// The database of this run. It is opened when a command asks, and closed after the command.
pub(crate) struct Database {
    location: Location,
    log: OnceCell<Log>,
}

impl Database {
    pub(crate) fn new(given: OsString) -> Result<Self> {
        let location =
            Location::parse(given).map_err(|why| Usage(format!("--db or RHEO_DB: {why}")))?;
        Ok(Self { location, log: OnceCell::new() })
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    /// The log, which must be there already. No file and no table is created.
    pub(crate) async fn open(&self) -> Result<&Log> {
        Ok(self.log.get_or_try_init(|| self.location.open_existing()).await?)
    }

    /// The log, which is first set up if it is not there.
    pub(crate) async fn open_or_create(&self) -> Result<&Log> {
        Ok(self.log.get_or_try_init(|| self.location.open()).await?)
    }

    /// As [`open_or_create`](Self::open_or_create), riding out any outage shorter than `patience`,
    /// both now and later.
    pub(crate) async fn open_or_create_within(&self, patience: Duration) -> Result<&Log> {
        self.wait_for(true, patience).await
    }

    /// The same, for [`open`](Self::open).
    #[cfg(feature = "postgres")]
    pub(crate) async fn open_within(&self, patience: Duration) -> Result<&Log> {
        self.wait_for(false, patience).await
    }

    async fn wait_for(&self, create: bool, patience: Duration) -> Result<&Log> {
        let (deadline, mut has_told) = (Instant::now() + patience, false);
        loop {
            let opened = if create { self.open_or_create().await } else { self.open().await };
            let error = match opened {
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
