//! Queries, in steps that each fit a role's `statement_timeout`.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use rheo_core::{
    Record, Result,
    store::{KeyQuery, Rows, Select, StreamRef, Test},
};

use tokio::time::Instant;

use crate::{
    call::Call,
    connection::Database,
    error::was_cancelled,
    field,
    plan::{self, Plan, SORTABLE_ROWS},
    row::{bigint, record_columns},
};

/// The most rows that one step walks: about a tenth of a second, if each payload has to be parsed.
const WIDEST: u32 = 16_384;

/// A step this quick shows that the next can walk twice as far.
const QUICK: Duration = Duration::from_millis(20);

/// How many rows a step walks. It shrinks when the server cancels a step, and then grows again.
#[derive(Debug)]
pub(crate) struct Window(AtomicU32);

impl Default for Window {
    fn default() -> Self {
        Self(AtomicU32::new(WIDEST))
    }
}

pub(crate) async fn query(
    db: &Database,
    window: &Window,
    stream: &StreamRef,
    select: &Select,
) -> Result<Rows> {
    // A plan that sorts cannot stop halfway. It is usually the quickest, so it is tried first.
    let at_once = async {
        if let Some(rows) = short_history(db, stream, select).await? {
            return Ok(Some(rows));
        }
        if let Some(search) = KeyQuery::of(select) {
            return search_key(db, stream, select, search).await.map(Some);
        }
        let plan = Plan::new(stream, select, worth_sorting(db, stream, select).await?);
        if plan.is_long_walk(select) {
            return Ok(None);
        }
        run(db, stream, select, plan).await.map(Some)
    };
    match at_once.await {
        Ok(Some(rows)) => Ok(rows),
        Err(error) if !was_cancelled(&error) => Err(error),
        _ => walk(db, window, stream, select).await,
    }
}

async fn walk(db: &Database, window: &Window, stream: &StreamRef, select: &Select) -> Result<Rows> {
    let mut width = window.0.load(Ordering::Relaxed);
    loop {
        let started = Instant::now();
        match run(db, stream, select, Plan::walk(stream, select, width)).await {
            Err(error) if was_cancelled(&error) && width > 1 => width = width.div_ceil(4),
            outcome => {
                let next = if started.elapsed() < QUICK { WIDEST.min(width * 2) } else { width };
                window.0.store(next, Ordering::Relaxed);
                // Only a step that finds nothing is known to have reached the end.
                return outcome.map(|rows| Rows { more: !rows.records.is_empty(), ..rows });
            }
        }
    }
}

/// All of a key's events by position, if that is the query and they fit one step. Loading an entity
/// asks this, and would otherwise spend most of its time in Postgres's planner.
async fn short_history(db: &Database, stream: &StreamRef, select: &Select) -> Result<Option<Rows>> {
    let [Test::Key(key)] = &select.tests[..] else { return Ok(None) };
    let is_from_start = select.by_position && !select.descending && select.after.is_none();
    if !is_from_start || select.limit == 1 || !db.is_migrated() {
        return Ok(None);
    }
    let call = Call::read(concat!(
        "SELECT partition, ",
        record_columns!(),
        " FROM (SELECT *, sum(octet_length(payload)) OVER (ROWS UNBOUNDED PRECEDING) \
           - octet_length(payload) AS before FROM rheo._key_rows($1, $2, $3)) sized \
         WHERE before = 0 OR before < $4"
    ));
    let call = call.bind(stream.id.0).bind(key).bind(bigint(select.limit));
    let mut rows = read(db, stream, select, call.bind(bigint(select.max_bytes)).bulk()).await?;
    rows.records.sort_by_key(Record::position);
    Ok((!rows.more).then_some(rows))
}

async fn search_key(
    db: &Database,
    stream: &StreamRef,
    select: &Select,
    mut search: KeyQuery<'_>,
) -> Result<Rows> {
    let key = Test::Key(search.key().to_owned());
    while !leaves_at_most(db, stream, &key, search.rows()).await? {
        let stretch = search.stretch();
        let found = run(db, stream, &stretch, Plan::by_position(stream, &stretch)).await?;
        if let Some(rows) = search.advance(found) {
            return Ok(rows);
        }
    }
    run(db, stream, select, Plan::new(stream, select, Some(&key))).await
}

async fn run(db: &Database, stream: &StreamRef, select: &Select, plan: Plan) -> Result<Rows> {
    read(db, stream, select, plan.select(&db.schema, stream, select)).await
}

async fn read(db: &Database, stream: &StreamRef, select: &Select, call: Call) -> Result<Rows> {
    let records = db
        .all(call, |row| {
            let partition = row.partition()?;
            row.record(stream, partition)
        })
        .await?;
    let bytes: usize = records.iter().map(|record| record.payload().len()).sum();
    let more = !records.is_empty() && (records.len() >= select.limit || bytes >= select.max_bytes);
    Ok(Rows { records, more })
}

/// A test whose index does not have the query's order, but leaves few enough rows to sort. The
/// statistics cannot tell, and to sort many rows again for each step would take quadratic time.
async fn worth_sorting<'a>(
    db: &Database,
    stream: &StreamRef,
    select: &'a Select,
) -> Result<Option<&'a Test>> {
    match plan::driver(select) {
        id @ Some(Test::Id(_)) => Ok(id),
        _ if select.tests.iter().any(plan::is_short_range) => Ok(None),
        // A type's events are many, so a field's index may do better.
        None | Some(Test::Type(_)) => {
            for test in &select.tests {
                if let Test::Field(comparison) = test
                    && field::is_indexed(db, stream, comparison.field()).await?
                    && leaves_at_most(db, stream, test, SORTABLE_ROWS).await?
                {
                    return Ok(Some(test));
                }
            }
            Ok(None)
        }
        // One sort costs no more than a walk, and most such queries end with their first step.
        Some(test)
            if select.by_position
                && (select.after.is_none()
                    || leaves_at_most(db, stream, test, SORTABLE_ROWS).await?) =>
        {
            Ok(Some(test))
        }
        Some(_) => Ok(None),
    }
}

async fn leaves_at_most(db: &Database, stream: &StreamRef, test: &Test, rows: u64) -> Result<bool> {
    Ok(db.all(Plan::probe(&db.schema, stream, test, rows), |_| Ok(())).await?.is_empty())
}
