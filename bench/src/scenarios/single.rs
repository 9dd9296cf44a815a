//! Many tasks that each append one event and wait for it, as the handlers of a web server do.

use std::sync::Arc;

use anyhow::Result;
use rheo_core::{Event, Log};

use super::plain;
use crate::{
    databases::{Backend, STREAM},
    lab::Lab,
    queues::{Peer, load, tuning::Tuning},
    report::{Finding, Sheet, Target},
    rounds::{Side, in_parallel, interleave},
    workload,
};

const EVENTS: usize = 20_000;
const TASKS: usize = 32;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let events = workload::events(lab.size.count(EVENTS))?;
    sheet.note(format!("{} events. Each task has its own connection to pgmq.", events.len()));
    let pgmq = Peer::Pgmq.start(lab, sheet).await?;
    let sides = [
        Side::new("Rheo", async || {
            let backend = Backend::Postgres;
            plain::store(lab, backend, &events, async |it| append(it.log(), &events).await).await
        }),
        Side::new(pgmq.name(), async || load::append(&pgmq, Tuning::new(1, TASKS), &events).await),
    ];
    let [rheo, pgmq] = interleave(lab.size.rounds, sides).await?;
    let finding = Finding::rate(format!("Append single events from {TASKS} tasks"), &rheo);
    sheet.add(finding.beside(pgmq).target(Target::AtLeast(2.0)));
    Ok(())
}

async fn append(log: &Log, events: &Arc<[Event]>) -> Result<()> {
    let appender = log.appender(STREAM).await?;
    in_parallel(workload::shares(events.len(), TASKS).map(|share| {
        let (appender, events) = (appender.clone(), events.clone());
        async move {
            for event in &events[share] {
                appender.append(event.clone()).await?;
            }
            Ok(())
        }
    }))
    .await
}
