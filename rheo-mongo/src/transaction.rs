//! Inserts all of a batch or none of it.

use mongodb::{
    ClientSession,
    bson::{RawDocumentBuf, doc},
    options::{Acknowledgment, ReadConcern, ReadPreference, WriteConcern},
};
use rheo_core::Result;

use crate::{
    connection::Connection,
    document::decode,
    error::{self, DUPLICATE_KEY, Effect, WRITE_CONFLICT},
    reply::Written,
};

/// [`Connection::durable`] on a replicated deployment, for the driver's own commands.
pub(crate) fn durable() -> WriteConcern {
    WriteConcern::builder().w(Acknowledgment::Majority).journal(true).build()
}

/// Runs `inserts` in one transaction. Returns whether it committed, rather than lost to another
/// writer.
pub(crate) async fn insert(
    db: &Connection,
    inserts: impl Iterator<Item = RawDocumentBuf>,
) -> Result<bool> {
    let unsent = |error| error::from_driver(error, Effect::None);
    let mut session = db.in_time(db.database().client().start_session()).await.map_err(unsent)?;
    let start = (session.start_transaction())
        .read_concern(ReadConcern::majority())
        .write_concern(durable())
        .selection_criteria(ReadPreference::Primary.into())
        .max_commit_time(db.timeout);
    db.in_time(start).await.map_err(unsent)?;

    let outcome = run(db, &mut session, inserts).await;
    if outcome.as_ref().is_err_and(|error| error.is_transient()) {
        db.abandoned.lock().await.push(session);
        // If this fails too, the next append tries again.
        let _ = kill_abandoned(db).await;
    } else if !matches!(outcome, Ok(true)) {
        // The shard that refused has aborted already. This tells any others.
        let _ = db.in_time(session.abort_transaction()).await;
    }
    outcome
}

async fn run(
    db: &Connection,
    session: &mut ClientSession,
    inserts: impl Iterator<Item = RawDocumentBuf>,
) -> Result<bool> {
    const COLLISIONS: [i32; 2] = [DUPLICATE_KEY, WRITE_CONFLICT];
    for mut insert in inserts {
        insert.append("maxTimeMS", db.timeout_ms());
        let sent = db.database().run_raw_command(insert).session(&mut *session).as_raw();
        let written: Written = match db.in_time(sent).await {
            Ok(reply) => decode(&reply)?,
            Err(e) if COLLISIONS.iter().any(|&code| error::has_code(&e, code)) => return Ok(false),
            Err(e) => return Err(error::from_driver(e, Effect::None)),
        };
        written.check(&COLLISIONS, Effect::None)?;
        if written.collided() {
            return Ok(false);
        }
    }
    // The driver resends a commit whose answer is lost. If that fails too, the events' ids tell
    // the next try what happened.
    match db.in_time(session.commit_transaction()).await {
        Ok(()) => db.observe(session.operation_time()),
        Err(error) => return Err(error::unconfirmed(&error.kind.to_string())),
    }
    Ok(true)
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
