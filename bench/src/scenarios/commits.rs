//! How many commits the awaited appends of many tasks take, with conditions and without.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use rheo_core::{Event, Log, Record};

use crate::{
    databases::{Backend, STREAM},
    lab::Lab,
    report::{Finding, Sheet, Target, Unit},
    rounds::{Side, in_parallel, interleave},
};

const CALLS: usize = 1600;
const TASKS: usize = 32;
const MOST_COMMITS: f64 = 200.0;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    sheet.note(format!(
        "{CALLS} calls of one or two events, from {TASKS} tasks with a key each. Commits are told \
         apart by recorded_at."
    ));
    for backend in [Backend::Sqlite, Backend::Postgres, Backend::Mongo] {
        let side = |is_conditional| {
            Side::new("Rheo", async move || {
                lab.with_database(backend, async |it| commits(it.log(), is_conditional).await).await
            })
        };
        let series = interleave(lab.size.rounds, [side(false), side(true)]).await?;
        for (kind, series) in ["awaited", "conditional"].into_iter().zip(series) {
            let work = format!("Commits for {CALLS} {kind} appends on {}", backend.name());
            sheet.add(
                Finding::new(work, Unit::Commits, &series).target(Target::Ceiling(MOST_COMMITS)),
            );
        }
    }
    Ok(())
}

/// How many events the call with this number has.
fn size(call: usize) -> usize {
    if call.is_multiple_of(3) { 2 } else { 1 }
}

async fn commits(log: &Log, is_conditional: bool) -> Result<f64> {
    log.create_stream(STREAM).await?;
    in_parallel((0..TASKS).map(|task| {
        let (log, key) = (log.clone(), format!("account-{task}"));
        async move {
            let mut last = None;
            for call in (task..CALLS).step_by(TASKS) {
                let events = (0..size(call)).map(|_| Event::bytes("moved", "1").with_key(&key));
                let append = log.append(STREAM, events);
                let answers = match (is_conditional, last) {
                    (false, _) => append.await?,
                    (true, None) => append.if_new(&key).await?,
                    (true, Some(last)) => append.if_last(&key, last).await?,
                };
                last = answers.last().map(|answer| answer.position());
            }
            Ok(())
        }
    }))
    .await?;
    let (stored, sent) = (log.query(STREAM).await?, (0..CALLS).map(size).sum::<usize>());
    ensure!(stored.len() == sent, "{} of {sent} events were stored", stored.len());
    Ok(stored.iter().map(Record::recorded_at).collect::<HashSet<_>>().len() as f64)
}
