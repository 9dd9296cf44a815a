//! Sends the rows that the table already has through the WAL, a step at a time.
//!
//! A step locks its rows `FOR SHARE`, and writes them as logical messages in the same transaction. So
//! each row takes its place among that row's changes, and no older version follows a newer one.
//!
//! Only the reader moves the cursor, when a step reaches it. A step has a number, and one that comes
//! twice, as after a kill, counts once.

use std::time::Duration;

use rheo_core::{Error, ErrorKind, Result};
use rheo_postgres::source::Source;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    catalog, error,
    protocol::Lsn,
    rows::SentColumn,
    session::{Query, Session},
    state::{Checkpoint, Cursor, Definition, Key},
};

/// The rows in a step: at first, and at most.
const FIRST_ROWS: u64 = 64;
const MOST_ROWS: u64 = 4096;

/// A step doubles while it takes less than this, and else halves. The application may wait for one.
const STEP_TIME: Duration = Duration::from_millis(50);

/// The moved rows that a checkpoint lists. With more, the backfill starts again.
pub(crate) const MOST_MOVED: usize = 256;

/// The time that one very large row may take.
const PATIENCE: Duration = Duration::from_secs(300);

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The wait for a lock is below Postgres's `deadlock_timeout`, so that in a deadlock the backfill
/// gives way. The plan must use the key's index, whatever the statistics say.
const BEGIN: &str = "BEGIN; SET LOCAL lock_timeout = '500ms'; SET LOCAL enable_seqscan = off; \
                     SET LOCAL plan_cache_mode = force_custom_plan";

/// The first message of a step. Each of the others is a row, as a JSON array of texts and nulls.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) number: u64,
    pub(crate) columns: Vec<SentColumn>,
    pub(crate) reach: Reach,
}

/// How far a step goes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reach {
    /// Its last key.
    Key(Key),
    /// The end of the table.
    End,
    /// It is for the first of the cursor's moved rows alone.
    MovedRow,
}

/// The rows of a step.
struct Selection {
    /// SQL about the row `t`, whose `$1` and `$2` are the `bounds`.
    condition: String,
    bounds: [Vec<String>; 2],
    reach: Reach,
}

/// What the reader has seen, which is ahead of what it has stored.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    position: Lsn,
    steps: u64,
    pub(crate) cursor: Option<Cursor>,
}

/// What a reader and its backfill tell each other.
pub(crate) struct Shared {
    pub(crate) seen: watch::Sender<Seen>,
    /// Why the last step failed, if that has to be mended.
    pub(crate) fault: watch::Sender<Option<Error>>,
}

/// See `sql/key.sql`.
#[derive(Deserialize)]
struct KeyColumn {
    quoted: String,
    type_name: String,
    collation: u32,
    operators: String,
}

impl Seen {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Self {
        let Checkpoint { position, steps, backfill, .. } = checkpoint;
        Self { position: *position, steps: *steps, cursor: backfill.clone() }
    }
}

/// The prefix of the messages of `capture`.
pub(crate) fn prefix(capture: &Definition) -> String {
    format!("rheo_{}", capture.nonce)
}

/// Moves the cursor past a step of so many `rows`.
pub(crate) fn count_step(checkpoint: &mut Checkpoint, reach: Reach, rows: u64) {
    checkpoint.steps += 1;
    let Some(cursor) = &mut checkpoint.backfill else { return };
    match reach {
        Reach::Key(last) => (cursor.after, cursor.rows) = (Some(last), cursor.rows + rows),
        Reach::End => (cursor.is_at_end, cursor.rows) = (true, cursor.rows + rows),
        Reach::MovedRow => cursor.moved = cursor.moved.drain(..).skip(1).collect(),
    }
    checkpoint.backfill.take_if(|cursor| cursor.is_at_end && cursor.moved.is_empty());
}

/// Has the rows with these `keys` sent, wherever the cursor is.
pub(crate) fn add_moved(checkpoint: &mut Checkpoint, keys: Vec<Vec<String>>) {
    let Some(cursor) = &mut checkpoint.backfill else { return };
    cursor.moved.extend(keys);
    if cursor.moved.len() > MOST_MOVED {
        *cursor = Cursor { estimate: cursor.estimate, ..Cursor::default() };
        // A step that is on its way now has the wrong number, and does not count.
        checkpoint.steps += 1;
    }
}

/// Sends steps until the reader has seen the last. It starts once the reader is at `start`, and so
/// has seen those of any reader before it. No failure here holds up the table's live changes.
pub(crate) async fn run(source: &Source, capture: &Definition, start: Lsn, shared: &Shared) {
    while let Err(error) = send_steps(source, capture, start, shared).await {
        let fault = format!("its backfill has stopped: {error}");
        let fault = error.reworded(error.kind(), fault);
        if error.is_transient() {
            tracing::debug!("the capture of {}: {fault}", capture.table);
        } else if shared.fault.send_replace(Some(fault.clone())).is_none() {
            tracing::warn!("the capture of {}: {fault}", capture.table);
        }
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

async fn send_steps(
    source: &Source,
    capture: &Definition,
    start: Lsn,
    shared: &Shared,
) -> Result<()> {
    let mut updates = shared.seen.subscribe();
    if updates.borrow().cursor.is_none() {
        return Ok(());
    }
    updates.wait_for(|seen| seen.position >= start || seen.cursor.is_none()).await.ok();
    let mut session = Session::open(source).await?;
    let version = catalog::version(&mut session).await?;
    let mut rows = FIRST_ROWS;
    loop {
        let Seen { steps, cursor, .. } = updates.borrow().clone();
        let Some(cursor) = cursor else { break };
        let is_range = cursor.moved.is_empty();
        match send_step(&mut session, capture, version, steps, cursor, rows).await {
            // A row is locked, or has just moved to another partition. To wait for it while holding
            // others could deadlock with the application, so the step gives all up and tries fewer.
            Err(why) if matches!(error::code(&why), Some("55P03" | "40001" | "40P01")) => {
                session.run("ROLLBACK").await?;
                rows = (rows / 8).max(1);
            }
            sent => {
                let is_quick = sent? < STEP_TIME;
                shared.fault.send_replace(None);
                if is_range {
                    rows = if is_quick { rows * 2 } else { rows / 2 }.clamp(1, MOST_ROWS);
                }
                session.run("COMMIT").await?;
                updates.wait_for(|seen| seen.steps > steps).await.ok();
            }
        }
    }
    session.close().await;
    Ok(())
}

/// Writes a step in a transaction, which it leaves open. Returns how long the server took over its rows.
async fn send_step(
    session: &mut Session,
    capture: &Definition,
    version: u32,
    number: u64,
    cursor: Cursor,
    rows: u64,
) -> Result<Duration> {
    session.run(BEGIN).await?;
    let table = lock_table(session, capture).await?;
    let mut columns = catalog::columns(session, capture.table_id).await?;
    columns.retain(|it| it.is_published(version) && capture.keeps(Some(it.number), &it.name));
    let key = load_key(session, capture).await?;
    let Selection { condition, bounds, reach } = match cursor.moved.first() {
        Some(moved) => Selection {
            condition: compare(&key, "=", 1),
            bounds: [moved.clone(), Vec::new()],
            reach: Reach::MovedRow,
        },
        None => next_range(session, &table, &key, cursor.after, rows).await?,
    };

    let sent = Vec::from_iter(columns.iter().map(|it| SentColumn {
        name: it.name.clone(),
        type_id: it.type_id,
        number: Some(it.number),
        is_guess: false,
    }));
    let step = Step { number, columns: sent, reach };
    let step = serde_json::to_string(&step).map_err(error::unexpected)?;
    let announce = Query::new(format!("SELECT {}::text", emit("$1", "$2")));
    let began = Instant::now();
    session.texts(announce.bind(prefix(capture)).bind(step)).await?;
    let round_trip = began.elapsed();

    // `IS NULL` would also hold for a composite of nulls.
    let texts = list(&columns, |_, it| {
        format!(
            "CASE pg_catalog.num_nulls(t.{0}) WHEN 0 THEN pg_catalog.concat(t.{0}) END",
            it.quoted
        )
    });
    let send_rows = format!(
        "SELECT count({})::text FROM (SELECT pg_catalog.to_json(ARRAY[{texts}])::text AS texts \
         FROM {table} t WHERE {condition} ORDER BY {} FOR SHARE {}) locked",
        emit("$3", "locked.texts"),
        list(&key, |_, it| format!("t.{}", it.quoted)),
        if rows > 1 { "NOWAIT" } else { "" },
    );
    let [first, second] = bounds;
    let send_rows = Query::new(send_rows).bind(first).bind(second).bind(prefix(capture));
    let began = Instant::now();
    session.texts(send_rows.allow(PATIENCE)).await?;
    // Smaller steps would bring a distant server no nearer.
    Ok(began.elapsed().saturating_sub(round_trip))
}

/// Up to so many `rows` that follow the key `after`.
async fn next_range(
    session: &mut Session,
    table: &str,
    key: &[KeyColumn],
    after: Option<Key>,
    rows: u64,
) -> Result<Selection> {
    let order = list(key, |_, it| format!("{} {}", it.type_name, it.collation));
    let after = after.filter(|after| after.order == order).map(|after| after.values);
    let is_after = if after.is_some() { compare(key, ">", 1) } else { "true".to_owned() };
    let (after, sorted) =
        (after.unwrap_or_default(), list(key, |_, it| format!("t.{}", it.quoted)));

    // The end is fixed first: a locking read follows a changed key, and would skip ahead.
    let find_end = format!(
        "SELECT pg_catalog.json_build_array(ARRAY[{}], count(*) OVER ())::text \
         FROM (SELECT {sorted} FROM {table} t WHERE {is_after} ORDER BY {sorted} LIMIT $2) t \
         ORDER BY {} LIMIT 1",
        list(key, |_, it| format!("pg_catalog.concat(t.{})", it.quoted)),
        list(key, |_, it| format!("t.{} DESC", it.quoted)),
    );
    let find_end = Query::new(find_end).bind(&after).bind(rows.cast_signed()).allow(PATIENCE);
    let (end, found) = session.all::<(Vec<String>, u64)>(find_end).await?.pop().unwrap_or_default();

    // Rows that come after a short step are in the WAL, and chasing them might never end.
    let reach =
        if found == rows { Reach::Key(Key { values: end.clone(), order }) } else { Reach::End };
    let is_before = if found > 0 { compare(key, "<=", 2) } else { "false".to_owned() };
    Ok(Selection { condition: format!("{is_after} AND {is_before}"), bounds: [after, end], reach })
}

/// Keeps the table's columns as they are, and returns the table as a query names it.
async fn lock_table(session: &mut Session, capture: &Definition) -> Result<String> {
    const NAME: &str = "SELECT concat(CASE relkind WHEN 'r' THEN 'ONLY ' END, oid::regclass) \
                        FROM pg_class WHERE oid = $1::oid";
    let mut locked = None;
    // Until the name is still the table's once it is locked.
    loop {
        let name = session.texts(Query::new(NAME).bind(i64::from(capture.table_id))).await?.pop();
        let name = name.ok_or_else(|| Error::new(ErrorKind::NotFound, "the table was dropped"))?;
        if locked.as_ref() == Some(&name) {
            return Ok(name);
        }
        session.run(&format!("LOCK TABLE {name} IN ROW SHARE MODE")).await?;
        locked = Some(name);
    }
}

/// The primary key. It also sees that `>` is the operator of the key's index, without which that
/// would not agree with `ORDER BY`.
async fn load_key(session: &mut Session, capture: &Definition) -> Result<Vec<KeyColumn>> {
    let query = Query::rows(include_str!("../sql/key.sql")).bind(i64::from(capture.table_id));
    let key: Vec<KeyColumn> = session.all(query).await?;
    if key.is_empty() {
        return Err(Error::new(ErrorKind::Invalid, "the table has no primary key"));
    }
    let path = format!("pg_catalog, {}, pg_temp", list(&key, |_, it| it.operators.clone()));
    session.texts(Query::new("SELECT set_config('search_path', $1, true)").bind(path)).await?;
    Ok(key)
}

/// SQL that compares the key with the texts in the array `$parameter`.
fn compare(key: &[KeyColumn], operator: &str, parameter: u8) -> String {
    let columns = list(key, |_, it| format!("t.{}::{}", it.quoted, it.type_name));
    let values = list(key, |place, it| format!("(${parameter})[{}]::{}", place + 1, it.type_name));
    format!("({columns}) {operator} ({values})")
}

/// SQL that writes a message as part of the transaction.
fn emit(prefix: &str, content: &str) -> String {
    format!(
        "pg_catalog.pg_logical_emit_message(true, {prefix}, pg_catalog.convert_to({content}, \
         CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name))"
    )
}

fn list<T>(items: &[T], spell: impl Fn(usize, &T) -> String) -> String {
    Vec::from_iter(items.iter().enumerate().map(|(place, item)| spell(place, item))).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(count: usize) -> Vec<Vec<String>> {
        (0..count).map(|key| vec![key.to_string()]).collect()
    }

    fn begun() -> Checkpoint {
        Checkpoint { backfill: Some(Cursor::default()), ..Checkpoint::default() }
    }

    #[test]
    fn it_ends_only_once_every_moved_row_is_sent() {
        let mut checkpoint = begun();
        add_moved(&mut checkpoint, keys(2));
        for reach in [Reach::MovedRow, Reach::End, Reach::MovedRow] {
            assert!(checkpoint.backfill.is_some());
            count_step(&mut checkpoint, reach, 1);
        }
        assert_eq!((checkpoint.backfill, checkpoint.steps), (None, 3));
    }

    #[test]
    fn too_many_moved_rows_start_it_again() {
        let mut checkpoint = begun();
        add_moved(&mut checkpoint, keys(MOST_MOVED));
        count_step(&mut checkpoint, Reach::End, 10);
        add_moved(&mut checkpoint, keys(1));
        assert_eq!(checkpoint, Checkpoint { steps: 2, ..begun() });
    }
}
