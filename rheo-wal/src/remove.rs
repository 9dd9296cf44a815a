//! Removing a capture, with all that it has on the source.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use rheo_core::{Error, ErrorKind, Result};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    Captures, catalog,
    reader::Job,
    remedy::cause_of_restart,
    run::keep_reading,
    session::Session,
    slot,
    state::{self, Cursor, Definition},
    status::Status,
};

/// The time for storing the unread changes. Another reader may take five seconds to show that it has.
const PATIENCE: Duration = Duration::from_secs(20);

/// A capture about to be removed, from [`Captures::remove`]. Await it.
#[derive(Debug)]
#[must_use = "nothing is removed until this is awaited"]
pub struct Remove {
    captures: Captures,
    table: String,
    keeps_slot: bool,
    discards_unread: bool,
}

impl Captures {
    /// Stops capturing `table`, and drops its slot and its publication. The stream and its events
    /// stay, and any reader ends by itself.
    ///
    /// First it stores the changes that have committed and are still unread, unless the capture has
    /// stopped for good. It does not finish a backfill.
    ///
    /// If several databases have a captured table of that name, give one as the
    /// [`source`](Self::source).
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound) if the table is not captured, and
    /// [`Unavailable`](ErrorKind::Unavailable) if the source cannot be reached. If the unread changes
    /// cannot be stored within 20 seconds, it fails and the capture stays; see
    /// [`discard_unread`](Remove::discard_unread).
    ///
    /// # Cancel safety
    /// The capture is listed until nothing of it is left. Remove it again.
    pub fn remove(&self, table: &str) -> Remove {
        let (captures, table) = (self.clone(), table.to_owned());
        Remove { captures, table, keeps_slot: false, discards_unread: false }
    }

    /// Takes away whatever there is of `capture`, over a `session` with its source.
    pub(crate) async fn dismantle(
        &self,
        capture: &Definition,
        session: &mut Session,
    ) -> Result<()> {
        let status = Status::read(session, capture).await?;
        status.check_primary()?;
        if status.slot.is_none() && !status.is_same_system(capture) {
            warn_of_slot(capture);
        }
        // First, so that no reader reports the slot as lost, or takes it again.
        capture.update(&self.log, |checkpoint| checkpoint.is_removed = true).await?;
        slot::destroy(session, capture).await?;
        capture.unregister(&self.log).await
    }
}

impl Remove {
    /// Removes it from the log alone, for a source that is gone for good. A server that does still
    /// have the slot keeps its WAL for ever, until you drop the slot yourself.
    pub fn keep_slot(mut self) -> Self {
        self.keeps_slot = true;
        self
    }

    /// Drops the slot at once, as when the source's disk is filling. The changes that no reader has
    /// stored never arrive.
    pub fn discard_unread(mut self) -> Self {
        self.discards_unread = true;
        self
    }

    async fn run(self) -> Result<()> {
        let (captures, capture) = (&self.captures, self.find().await?);
        if self.keeps_slot || !captures.may_ask(&capture).await? {
            warn_of_slot(&capture);
            return capture.unregister(&captures.log).await;
        }
        let opened = Session::open(&captures.source_of(&capture)?).await;
        let mut session = opened.map_err(|error| {
            // A server that refuses a login is not gone, and still has the slot.
            if error.kind() == ErrorKind::Denied {
                return error;
            }
            failure(&error, format!("{error}. If that server is gone for good, add --keep-slot"))
        })?;
        let outcome = self.remove_over(&mut session, &capture).await;
        session.close().await;
        outcome
    }

    async fn remove_over(&self, session: &mut Session, capture: &Definition) -> Result<()> {
        slot::take_turn(session, capture.table_id, Duration::ZERO).await?;
        if !self.discards_unread {
            // A reader would wait for a standby to be promoted.
            Status::read(session, capture).await?.check_primary()?;
            self.store_unread(capture).await?;
        }
        self.captures.dismantle(capture, session).await
    }

    /// Reads the slot to its end, or waits for the reader that has it to do so.
    async fn store_unread(&self, capture: &Definition) -> Result<()> {
        let job = Job {
            log: self.captures.log.clone(),
            capture: capture.clone(),
            source: self.captures.source_of(capture)?,
            until_caught_up: true,
            is_last: true,
            stop: CancellationToken::new(),
            on_progress: Arc::new(|_: &str, _: Option<&Cursor>| {}),
            has_saved: AtomicBool::new(false),
        };
        let error = match timeout(PATIENCE, keep_reading(&job).boxed()).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error,
            Err(_) => Error::new(ErrorKind::Unavailable, format!("that took over {PATIENCE:?}")),
        };
        let (table, fault) = (&capture.table, error.to_string());
        if let Some(cause) = cause_of_restart(&fault) {
            tracing::warn!("any unread changes to {table} cannot be stored: {cause}");
            return Ok(());
        }
        let message = format!(
            "{table} is still captured, since its unread changes could not all be stored: {fault}. \
             Run `rheo capture run --until-caught-up` first, or add --discard-unread to remove it \
             at once and lose those changes"
        );
        Err(failure(&error, message))
    }

    async fn find(&self) -> Result<Definition> {
        let (captures, table) = (&self.captures, &self.table);
        let mut all = state::definitions(&captures.log).await?;
        all.retain(|it| captures.sources.is_empty() || captures.given_for(it).is_some());
        let mut found = all.clone();
        found.retain(|it| it.table == *table || it.table.ends_with(&format!(".{table}")));
        if found.is_empty() {
            for capture in all {
                // A source that cannot be asked must not hide the others' answer.
                if matches!(self.is_called_so_now(&capture).await, Ok(true)) {
                    found.push(capture);
                }
            }
        }
        if found.len() > 1 {
            let message = format!(
                "several captured tables are called {table:?}; give its schema, or its database as \
                 --source"
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let place = if captures.sources.is_empty() { "" } else { " in the source that was given" };
        let message = format!("table {table:?} is not captured{place}; see `rheo capture list`");
        found.pop().ok_or_else(|| Error::new(ErrorKind::NotFound, message))
    }

    /// Its table may have been renamed, and SQL has several spellings of a name.
    async fn is_called_so_now(&self, capture: &Definition) -> Result<bool> {
        if !self.captures.may_ask(capture).await? {
            return Ok(false);
        }
        let mut session = Session::open(&self.captures.source_of(capture)?).await?;
        let found = catalog::find_table(&mut session, &self.table).await;
        session.close().await;
        Ok(found? == Some(capture.table_id))
    }
}

impl IntoFuture for Remove {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// `error` in other words. It is never `NotFound`, which would say that the table is not captured.
fn failure(error: &Error, message: String) -> Error {
    let is_missing = error.kind() == ErrorKind::NotFound;
    error.reworded(if is_missing { ErrorKind::Unavailable } else { error.kind() }, message)
}

/// For a capture that leaves the list with its own server out of reach.
fn warn_of_slot(capture: &Definition) {
    tracing::warn!(
        "if the server of {table} still has the capture's slot, it keeps its WAL for ever. To end \
         that, run there: SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION {name}",
        table = capture.table,
        name = capture.slot()
    );
}
