//! The records that hold a group's state in an export, with their checksums made good.
//!
//! The first byte of an input picks an export, and which of those records the rest replaces. The
//! lines of an export, and its events, are for the target `input`.

use std::{sync::LazyLock, time::Duration};

use rheo_core::{
    ErrorKind, Format, Manifest, Result,
    futures::stream,
    prelude::*,
    scale_ledgers,
    store::{Bytes, seed_ids},
};
use tokio::time::timeout;

use crate::{
    import::printed_and_read,
    on_virtual_time,
    state::{self, EVENTS, GROUP, PAGE_EVENTS, STREAM, event, store_at_a_fixed_time},
};

const TYPES: [&str; 5] =
    ["rheo.catalog", "rheo.fields", "rheo.dead_letters", "rheo.page", "rheo.ledger"];
const SNOOZE: Duration = Duration::from_secs(3);

/// An export whose group has acked event 1, rejected event 2, and is owed all the others.
#[derive(Clone)]
struct Specimen {
    manifest: Manifest,
    records: Vec<Record>,
}

/// A specimen with the place of one of its records of state.
static CHOICES: LazyLock<Vec<(Specimen, usize)>> = LazyLock::new(|| {
    let mut choices = Vec::new();
    for order in [Order::Any, Order::PerKey] {
        let specimen = on_virtual_time(specimen(order)).unwrap();
        for wanted in TYPES {
            let at = specimen.records.iter().position(|record| record.event_type() == wanted);
            let at = at.unwrap_or_else(|| panic!("the export has no {wanted}"));
            choices.push((specimen.clone(), at));
        }
    }
    choices
});

pub(crate) fn examples() -> Vec<Vec<u8>> {
    let example = |(choice, (specimen, at)): (u8, &(Specimen, usize))| {
        [&[choice], body(&specimen.records[*at])].concat()
    };
    (0..=u8::MAX).zip(CHOICES.iter()).map(example).collect()
}

pub(crate) fn check(bytes: &[u8]) {
    let Some((&choice, new_body)) = bytes.split_first() else { return };
    let (specimen, at) = &CHOICES[usize::from(choice) % CHOICES.len()];
    let Specimen { manifest, mut records } = specimen.clone();
    let is_whole = new_body == body(&records[*at]);
    records[*at] = with_body(&records[*at], new_body);
    scale_ledgers(Some(PAGE_EVENTS));
    seed_ids(1);

    on_virtual_time(async move {
        let log = Log::as_own_process(store_at_a_fixed_time());
        if let Err(error) = log.import(STREAM, manifest, stream::iter(records).map(Ok)).await {
            assert!(!is_whole, "an export that is whole gave {error:?}");
            use ErrorKind::{Conflict, Corrupt, Diverged, Invalid};
            assert!(matches!(error.kind(), Conflict | Corrupt | Diverged | Invalid), "{error:?}");
            return;
        }
        let dead = log.lag(STREAM, GROUP).await.map(|lag| lag.dead());
        if let Err(error) = &dead {
            assert_ne!(error.kind(), ErrorKind::Corrupt, "the import stored damage: {error}");
        }
        let delivered = consume(&log).await;
        if is_whole {
            assert_eq!((dead.unwrap(), delivered.unwrap()), (1, Vec::from_iter(3..=EVENTS)));
        }
    });
}

/// The sequences that a consumer gets, in ascending order.
async fn consume(log: &Log) -> Result<Vec<u64>> {
    let mut consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
    let mut sequences = Vec::new();
    while let Ok(Some(delivery)) = timeout(2 * SNOOZE, consumer.next()).await {
        assert_eq!(delivery.id(), delivery.position().sequence().to_string());
        sequences.push(delivery.position().sequence());
        delivery.ack();
    }
    sequences.sort_unstable();
    Ok(sequences)
}

async fn specimen(order: Order) -> Result<Specimen> {
    scale_ledgers(Some(PAGE_EVENTS));
    seed_ids(0);
    let log = Log::as_own_process(store_at_a_fixed_time());
    log.create_stream(STREAM).await?;
    log.create_group(STREAM, GROUP).order(order).await?;
    log.index_field(STREAM, Field::new("n")).await?;
    log.append(STREAM, (1..=EVENTS).map(event)).await?;

    // Enough events wait to fill a page, and the last stays leased.
    let snooze = || Some(Verdict::Snooze(SNOOZE));
    let (ack, reject) = (Some(Verdict::Ack), Some(Verdict::Reject("bad".into())));
    for verdict in [ack, reject, snooze(), snooze(), snooze(), None] {
        let received = log.receive(STREAM, GROUP).wait(SNOOZE / 10).await?;
        if let Some(verdict) = verdict {
            log.settle(STREAM, GROUP, [received[0].receipt()], verdict).await?;
        }
    }

    let export = log.export(STREAM).await?;
    let manifest = export.manifest();
    let records: Vec<Record> = export.try_collect().await?;
    Ok(Specimen { manifest, records: records.iter().map(printed_and_read).collect() })
}

/// The payload, less the version byte and the checksum that a stored value has.
fn body(record: &Record) -> &[u8] {
    if record.format() == Format::Bytes { state::body(record.payload()) } else { record.payload() }
}

fn with_body(record: &Record, body: &[u8]) -> Record {
    let mut payload = Bytes::copy_from_slice(record.payload());
    if record.format() == Format::Bytes {
        state::seal(&mut payload, body);
    } else {
        payload = Bytes::copy_from_slice(body);
    }
    Record::test([Event::bytes(record.event_type(), payload).with_id(record.id())]).remove(0)
}
