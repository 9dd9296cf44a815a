//! Makes and drops what a capture has on its source: a publication and a slot of the same name.

use std::time::Duration;

use rheo_core::{Error, ErrorKind, Result};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::{
    catalog, error,
    protocol::Lsn,
    session::{Query, Session},
    state::Definition,
};

/// The first that can copy a slot to its standbys.
const FAILOVER_VERSION: u32 = 170_000;

/// How long another process is given to let go. A reader that works does so within a few seconds.
const PATIENCE: Duration = Duration::from_secs(30);

/// See `sql/writers.sql`.
#[derive(Deserialize)]
struct Writer {
    name: String,
}

/// Keeps every other `add` and `remove` of `table` waiting until the session ends. Otherwise a
/// capture could be taken off the list just before its slot is made. It waits `longer` than usual.
pub(crate) async fn take_turn(session: &mut Session, table: u32, longer: Duration) -> Result<()> {
    // The first number is `rheo` in ASCII.
    const LOCK: &str = "SELECT pg_advisory_lock(1919444335, $1::oid::integer)::text";
    let patience = PATIENCE + longer;
    session.run(&format!("SET lock_timeout = {}", patience.as_millis())).await?;
    match session.texts(Query::new(LOCK).bind(i64::from(table)).allow(patience)).await {
        Err(why) if error::code(&why) == Some("55P03") => {
            let message = format!(
                "{}: another process is still adding or removing a capture of that table. It holds \
                 the advisory lock with classid 1919444335 in pg_locks",
                session.place
            );
            Err(why.reworded(ErrorKind::Unavailable, message))
        }
        taken => taken.map(drop),
    }
}

/// Answers with where the slot starts. It waits up to `timeout` for each open transaction.
pub(crate) async fn create(
    session: &mut Session,
    capture: &Definition,
    version: u32,
    timeout: Duration,
) -> Result<Lsn> {
    let (name, table) = (capture.slot(), &capture.table);
    // Neither of the two waits holds up the table's writers.
    session.run(&format!("SET lock_timeout = {}", timeout.as_millis())).await?;
    // A list of columns, or a generated one that is left out, would make updates fail under
    // REPLICA IDENTITY FULL. And the publication must be older than all that the slot will read.
    let generated = if catalog::publishes_generated(version) {
        ", publish_generated_columns = stored"
    } else {
        ""
    };
    let publish = format!(
        "CREATE PUBLICATION {name} FOR TABLE ONLY {table} \
         WITH (publish_via_partition_root = true{generated})"
    );
    let failover = if version >= FAILOVER_VERSION { ", failover => true" } else { "" };
    let create = format!(
        "SELECT to_json(lsn)::text \
         FROM pg_create_logical_replication_slot($1::name, 'pgoutput'{failover})"
    );
    // It may wait for several transactions in turn.
    let patience = timeout * 6;
    let created = match session.texts(Query::new(publish).allow(patience)).await {
        Ok(_) => session.one::<Lsn>(Query::new(create).bind(name).allow(patience)).await,
        Err(error) => Err(error),
    };
    match created {
        Err(why) if error::code(&why) == Some("55P03") => Err(name_writers(session, why).await),
        created => created,
    }
}

/// Drops whichever of the two there are, and ends the slot's reader if it may.
pub(crate) async fn destroy(session: &mut Session, capture: &Definition) -> Result<()> {
    // A copy of a database has its captures, but their slots are still those of the original.
    const ITS_SLOT: &str =
        "FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()";
    let call =
        |what: &str| Query::new(format!("SELECT {what}::text {ITS_SLOT}")).bind(capture.slot());
    let deadline = Instant::now() + PATIENCE;
    while let Err(why) = session.texts(call("pg_drop_replication_slot(slot_name)")).await {
        // It was still being made, and went with its process.
        if error::code(&why) == Some("42704") {
            break;
        }
        if error::code(&why) != Some("55006") || Instant::now() >= deadline {
            return Err(why);
        }
        // Another role's reader cannot be ended. It lets go at its next checkpoint.
        match session.texts(call("pg_terminate_backend(active_pid)")).await {
            Err(why) if why.kind() != ErrorKind::Denied => return Err(why),
            _ => {}
        }
        sleep(Duration::from_millis(50)).await;
    }
    session.run(&format!("DROP PUBLICATION IF EXISTS {}", capture.slot())).await
}

async fn name_writers(session: &mut Session, timed_out: Error) -> Error {
    let writers = session.all::<Writer>(Query::rows(include_str!("../sql/writers.sql"))).await;
    let names = Vec::from_iter(writers.unwrap_or_default().into_iter().map(|writer| writer.name));
    let who = if names.is_empty() { "see pg_stat_activity".to_owned() } else { names.join(", ") };
    let message = format!(
        "{}: a new capture waits for the transactions that have written to end, and one has stayed \
         open: {who}. Try again once it has ended",
        session.place
    );
    timed_out.reworded(ErrorKind::Unavailable, message)
}
