use std::{collections::BTreeSet, time::Duration};

use futures::stream;
use tokio::time::{sleep, timeout};

use crate::{ErrorKind, Manifest, Result, Totals, ledger::scale_ledgers, prelude::*};

const STREAM: &str = "s";
const GROUPS: [&str; 2] = ["a", "b"];
const EVENTS: usize = 24;
/// The events whose ids are below this are rejected.
const DEAD: usize = 4;
const MINUTE: Duration = Duration::from_secs(60);

async fn exported(log: &Log) -> (Manifest, Vec<Record>) {
    let export = log.export(STREAM).await.unwrap();
    (export.manifest(), export.try_collect().await.unwrap())
}

async fn import(log: &Log, manifest: &Manifest, records: Vec<Record>) -> Result<Totals> {
    log.import(STREAM, manifest.clone(), stream::iter(records).map(Ok)).await
}

async fn next(consumer: &mut Consumer) -> (usize, Delivery) {
    let delivery = timeout(MINUTE * 2, consumer.next()).await.unwrap().unwrap();
    (delivery.id().parse().unwrap(), delivery)
}

/// A stream with a companion, and groups that have dead letters and waiting events.
async fn with_state() -> Log {
    let log = Log::memory();
    log.create_stream(STREAM).partitions(2).await.unwrap();
    let events = (0..EVENTS).map(|n| Event::bytes("t", "").with_id(n.to_string()));
    log.append(STREAM, events).await.unwrap();
    log.schedule(STREAM, MINUTE * 60, [Event::bytes("later", "")]).await.unwrap();
    for group in GROUPS {
        log.create_group(STREAM, group).await.unwrap();
        let mut consumer = log.consumer(STREAM, group).await.unwrap();
        for _ in 0..EVENTS {
            let (n, delivery) = next(&mut consumer).await;
            let verdict =
                if n < DEAD { Verdict::Reject("bad".into()) } else { Verdict::Snooze(MINUTE) };
            delivery.settle_confirmed(verdict).await.unwrap();
        }
        let copied = async {
            while log.dead_letters(STREAM, group).await.unwrap().len() < DEAD {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(MINUTE, copied).await.unwrap();
    }
    log
}

#[tokio::test(start_paused = true)]
async fn no_group_is_made_from_an_export_with_a_state_record_missing_repeated_or_moved() {
    scale_ledgers(Some(2));
    let (manifest, whole) = exported(&with_state().await).await;
    let of_type = |wanted: &str| whole.iter().filter(|it| it.event_type() == wanted).count();
    assert_eq!(of_type("rheo.catalog"), 2);
    assert!(of_type("rheo.page") >= 2 && of_type("rheo.dead_letters") >= 2);

    let log = Log::memory();
    let first = whole.iter().position(|it| it.event_type() == "rheo.catalog").unwrap();
    for (at, record) in whole.iter().enumerate().skip(first) {
        let (mut missing, mut repeated, mut moved) = (whole.clone(), whole.clone(), whole.clone());
        missing.remove(at);
        repeated.insert(at, record.clone());
        moved.swap(at - 1, at);
        let misplaced = "missing, repeated or out of order";
        let lacking = if at == missing.len() { "ends early" } else { misplaced };
        for (records, cause) in [(missing, lacking), (repeated, misplaced), (moved, misplaced)] {
            let error = import(&log, &manifest, records).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{record:?}: {error}");
            assert!(error.to_string().contains(cause), "{record:?}: {error}");
            assert!(log.groups(STREAM).await.unwrap().is_empty(), "{record:?}: {error}");
        }
    }

    // What the refused imports left behind does no harm.
    import(&log, &manifest, whole).await.unwrap();
    for group in GROUPS {
        assert_eq!(log.dead_letters(STREAM, group).await.unwrap().len(), DEAD);
        let mut consumer = log.consumer(STREAM, group).await.unwrap();
        let mut owed = BTreeSet::from_iter(DEAD..EVENTS);
        while !owed.is_empty() {
            let (n, delivery) = next(&mut consumer).await;
            assert!(owed.remove(&n), "group {group} was not owed event {n}");
            delivery.ack();
        }
    }
    scale_ledgers(None);
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_waiting_events_are_trimmed_during_its_import_is_refused() {
    scale_ledgers(Some(2));
    let ((manifest, records), log) = (exported(&with_state().await).await, Log::memory());
    let trim = log.trim(STREAM).keep(EVENTS as u64 / 2).into_future();
    let trim = stream::once(trim).filter_map(|trimmed| {
        assert!(trimmed.unwrap().events > DEAD as u64);
        std::future::ready(None)
    });
    let records = stream::iter(records).chain(trim).map(Ok);
    let error = log.import(STREAM, manifest, records).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert!(error.to_string().contains("trimmed from this log"), "{error}");
    assert!(log.groups(STREAM).await.unwrap().is_empty());
    scale_ledgers(None);
}

#[tokio::test(start_paused = true)]
async fn the_group_of_a_wal_reader_is_not_copied() {
    let (source, copy) = (with_state().await, Log::memory());
    source.create_group(STREAM, "rheo.wal-reader.1").await.unwrap();
    let (manifest, records) = exported(&source).await;
    import(&copy, &manifest, records).await.unwrap();
    assert_eq!(copy.stream(STREAM).await.unwrap().groups, GROUPS);
}
