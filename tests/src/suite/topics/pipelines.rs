//! Pipes, reactors and workflows, where they lean on the store. Their logic is tested in core.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rheo_core::{ErrorKind, Query, prelude::*};
use serde_json::Value;

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    a_pipe_whose_replies_are_lost_stores_each_event_once,
    a_reactor_gets_each_event_and_its_rejections_are_kept,
    a_workflow_decides_once_and_sends_delayed_events_once,
    a_decision_that_lands_late_undoes_no_later_one,
];

const OUT: &str = "invoices";

/// The numbers in the payloads, since derived events have ids of their own.
async fn payloads(query: Query) -> Vec<u64> {
    let number = |it: &Record| it.decode::<Value>().unwrap()["n"].as_u64().unwrap();
    sorted(found(query).await.iter().map(number))
}

async fn a_pipe_whose_replies_are_lost_stores_each_event_once(case: Case) {
    let log = case.log_with(2, dealt(7, 0..200)).await;
    log.create_group(STREAM, GROUP).order(Order::PerKey).await.unwrap();
    log.create_stream(OUT).partitions(3).await.unwrap();
    let (other, store) = case.faulty_log().await;
    other.set_patience(Duration::ZERO);
    let pipe = async || {
        let (batches, sink) = (catching_up(&log).await.in_batches(50), other.appender(OUT).await?);
        batches.pipe(sink, "p", |(), record| Ok([record.event().clone(), one(1000)])).await
    };
    store.on_next(1, Call::Append, Fault::LoseReply);
    fails(ErrorKind::OutcomeUnknown, within("the pipe", pipe()).await);
    other.set_patience(HOUR);
    within("the pipe", pipe()).await.unwrap();

    let stored = payloads(log.query(OUT)).await;
    assert_eq!(stored, Vec::from_iter((0..200).chain([1000; 200])));
}

async fn a_reactor_gets_each_event_and_its_rejections_are_kept(case: Case) {
    let log = case.log_with(2, dealt(3, 0..10)).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let react = move |record: Record| {
        let n = number(&record);
        noted.lock().unwrap().push(n);
        async move { if n == 3 { Err(Failure::reject("no")) } else { Ok(()) } }
    };
    let runner = log.runner(STREAM).with(Processor::reactor(GROUP, react)).await.unwrap();
    settled(&log).await;
    runner.close_within(HOUR).await.unwrap();

    assert_eq!(deaths(&log).await, [(3, 1, "no".into())]);
    assert_eq!(sorted(seen.lock().unwrap().clone()), Vec::from_iter(0..10));
}

/// Emits the count of each key's inputs, at once and again a moment later.
struct Counter;

impl Workflow for Counter {
    type State = u64;

    fn decide(&self, count: &mut u64, _: &Record) -> Result<Vec<Emit>, Failure> {
        *count += 1;
        Ok(vec![Emit::now(one(*count)).to(OUT), Emit::after(MOMENT, one(100 + *count)).to(OUT)])
    }
}

async fn a_workflow_decides_once_and_sends_delayed_events_once(case: Case) {
    let log = case.log_with(2, dealt(2, 0..10)).await;
    log.create_stream(OUT).await.unwrap();
    for _ in 0..2 {
        let runner = log.runner(STREAM).with(Processor::workflow(GROUP, Counter)).await.unwrap();
        settled(&log).await;
        until("the timers", async || log.query(OUT).count().await.unwrap() >= 20).await;
        runner.close_within(HOUR).await.unwrap();
        log.seek_group(STREAM, GROUP, Start::Beginning).await.unwrap();
    }
    let emitted = payloads(log.query(OUT).key("k1")).await;
    assert_eq!(emitted, Vec::from_iter((1..=5).chain(101..=105)));
}

async fn a_decision_that_lands_late_undoes_no_later_one(case: Case) {
    let log = case.log_with(1, keyed("k", 0..1)).await;
    log.create_stream(OUT).await.unwrap();
    let host = |log: &Log| log.runner(STREAM).with(Processor::workflow(GROUP, Counter));
    let (slow, store) = case.faulty_log().await;
    store.on_next(1, Call::Append, Fault::Freeze);
    let _stalled = host(&slow).await.unwrap();
    until("the decision to be sent", async || store.frozen() == 1).await;
    store.on_all(Fault::Freeze);

    // With its input out of the way, the key goes on from the same state.
    log.reject(STREAM, GROUP, "0").await.unwrap();
    log.dead_letters(STREAM, GROUP).discard().await.unwrap();
    log.append(STREAM, keyed("k", 1..2)).await.unwrap();
    let _runner = host(&log).await.unwrap();
    settled(&log).await;
    store.heal();
    within("the late decision", slow.close()).await.unwrap();

    let journal = log.query(&format!("{STREAM}.{GROUP}.state")).key("k");
    let journal = found(journal.by_position()).await;
    let count = |entry: &Record| entry.decode::<Value>().unwrap()["state"].as_u64().unwrap();
    let counts: Vec<_> = journal.iter().map(count).collect();
    assert!(counts == [1] || counts == [1, 2], "{counts:?}");
    log.close().await.unwrap();
}
