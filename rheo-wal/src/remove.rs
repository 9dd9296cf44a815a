//! Removing a capture, with all that it has on the source.

use std::time::Duration;

use futures::future::BoxFuture;
use rheo_core::{Error, ErrorKind, Result};

use crate::{
    Captures, catalog,
    session::Session,
    slot,
    state::{self, Definition},
    status::Status,
};

/// A capture about to be removed, from [`Captures::remove`]. Await it.
#[derive(Debug)]
#[must_use = "nothing is removed until this is awaited"]
pub struct Remove {
    captures: Captures,
    table: String,
    keeps_slot: bool,
}

impl Captures {
    /// Stops capturing `table`, and drops its slot and its publication. The stream and its events
    /// stay, and changes that have not been read yet never arrive. Any reader ends by itself.
    ///
    /// If several databases have a captured table of that name, give one as the
    /// [`source`](Self::source).
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound) if the table is not captured, and
    /// [`Unavailable`](ErrorKind::Unavailable) if the source cannot be reached.
    ///
    /// # Cancel safety
    /// The capture is listed until nothing of it is left. Remove it again.
    pub fn remove(&self, table: &str) -> Remove {
        Remove { captures: self.clone(), table: table.to_owned(), keeps_slot: false }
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
            let message = format!("{error}. If that server is gone for good, add --keep-slot");
            // `NotFound` would say that the table is not captured.
            let is_missing = error.kind() == ErrorKind::NotFound;
            error.reworded(if is_missing { ErrorKind::Unavailable } else { error.kind() }, message)
        })?;
        let outcome = match slot::take_turn(&mut session, capture.table_id, Duration::ZERO).await {
            Ok(()) => captures.dismantle(&capture, &mut session).await,
            Err(error) => Err(error),
        };
        session.close().await;
        outcome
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

/// For a capture that leaves the list with its own server out of reach.
fn warn_of_slot(capture: &Definition) {
    tracing::warn!(
        "if the server of {table} still has the capture's slot, it keeps its WAL for ever. To end \
         that, run there: SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION {name}",
        table = capture.table,
        name = capture.slot()
    );
}
