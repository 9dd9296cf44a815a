//! What the transactions of the outbox and of projectors share.

use mongodb::{
    ClientSession,
    bson::doc,
    options::{Acknowledgment, WriteConcern},
};
use rheo_core::{Error, ErrorKind, Result};

use crate::{
    connection::Connection,
    error::{self, Effect},
};

/// [`Connection::durable`] on a replicated deployment, for the driver's own commands.
pub(crate) fn durable() -> WriteConcern {
    WriteConcern::builder().w(Acknowledgment::Majority).journal(true).build()
}

/// Refuses `call` on a session that is in no transaction, where its writes would commit at once.
pub(crate) async fn check_open(session: &mut ClientSession, call: &str) -> Result<()> {
    // The driver tells only by refusing to start another. Neither step reaches the server.
    if session.start_transaction().write_concern(durable()).await.is_err() {
        return Ok(());
    }
    let _ = session.abort_transaction().await;
    let message = format!("{call} would commit without your own writes; start a transaction first");
    Err(Error::new(ErrorKind::Invalid, message))
}

/// Ends the transactions that this process lost touch with.
pub(crate) async fn kill_abandoned(db: &Connection) -> Result<()> {
    // Whoever holds the lock is at it already.
    let Ok(mut sessions) = db.abandoned.try_lock() else { return Ok(()) };
    if !sessions.is_empty() {
        let ids: Vec<_> = sessions.iter().map(ClientSession::id).collect();
        let admin = db.database().client().database("admin");
        let killed = db.in_time(admin.run_command(doc! { "killSessions": ids })).await;
        match killed.map_err(|error| error::from_driver(error, Effect::None)) {
            Err(error) if error.is_transient() => return Err(error),
            // Where the command is not allowed, the server's own time limit has to do.
            _ => sessions.clear(),
        }
    }
    Ok(())
}
