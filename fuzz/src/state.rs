//! A stored catalogue or ledger, with its checksum made good, under a real consumer.
//!
//! The first byte of an input picks an order, and which of the two values the rest replaces. What
//! is refused must be named. What is accepted must not make Rheo panic, hang, hand out an event
//! that is not in the log, or write a value that it cannot read back.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use rheo_core::{
    ErrorKind, Result,
    prelude::*,
    store::{Blob, CatalogRow, GroupId, LedgerRow, MemoryStore, Store, StreamRef},
};
use tokio::time::timeout;

use crate::{
    faulty::{Call, Fault, FaultyStore},
    on_virtual_time,
};

const STREAM: &str = "orders";
const GROUP: &str = "billing";
const EVENTS: u64 = 24;
const SECOND: Duration = Duration::from_secs(1);
/// In place of a random one, so that a catalogue from an earlier run still leads to its ledger.
const GROUP_ID: GroupId = GroupId(0x0102_0304_0506_0708);

/// What a consumer that died at work left behind.
struct Specimen {
    stream: StreamRef,
    catalog: CatalogRow,
    ledger: LedgerRow,
}

static SPECIMENS: LazyLock<[Specimen; 3]> = LazyLock::new(|| {
    [Order::Any, Order::PerKey, Order::Strict]
        .map(|order| on_virtual_time(specimen(order)).unwrap())
});

pub(crate) fn examples() -> Vec<Vec<u8>> {
    let values = SPECIMENS.iter().flat_map(|it| [&it.catalog.blob, &it.ledger.blob]);
    (0..).zip(values).map(|(choice, blob)| [&[choice], body(blob)].concat()).collect()
}

pub(crate) fn check(bytes: &[u8]) {
    let Some((&choice, body)) = bytes.split_first() else { return };
    let specimen = &SPECIMENS[usize::from(choice / 2) % SPECIMENS.len()];
    let (mut catalog, mut ledger) = (specimen.catalog.clone(), specimen.ledger.clone());
    seal(if choice % 2 == 0 { &mut catalog.blob } else { &mut ledger.blob }, body);

    on_virtual_time(async {
        let store = store_at_a_fixed_time();
        store.create_stream(&specimen.stream, &specimen.catalog).await.unwrap();
        let log = Log::as_own_process(store.clone());
        log.append(STREAM, (1..=EVENTS).map(event)).await.unwrap();
        store.swap_catalog(&specimen.stream, catalog.blob.tag, &catalog).await.unwrap();
        store.swap_ledger(&specimen.stream, None, &ledger).await.unwrap();

        let readable = log.lag(STREAM, GROUP).await.is_ok();
        if let Err(error) = work(&log).await {
            use ErrorKind::{Corrupt, Diverged, NotFound};
            assert!(matches!(error.kind(), Corrupt | Diverged | NotFound), "{error:?}");
            assert!(error.to_string().contains(STREAM), "{error}");
        }
        if readable {
            log.lag(STREAM, GROUP).await.expect("Rheo has damaged it further");
        }
    });
}

async fn work(log: &Log) -> Result<()> {
    let (info, lag) = (log.group(STREAM, GROUP).await?, log.lag(STREAM, GROUP).await?);
    // As the command prints them.
    let _ = (info.filter.to_string(), info.start.to_string());
    let _ = (lag.lag(), lag.waiting(), lag.missed(), lag.held_up().map(ToString::to_string));
    log.pending(STREAM, GROUP).await?;
    log.explain(STREAM, "5").await?;

    let mut consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
    let mut verdicts = verdicts().into_iter();
    while let Ok(next) = timeout(5 * SECOND, consumer.next()).await {
        let Some(delivery) = next else {
            consumer.control().closed().await?;
            let left = log.lag(STREAM, GROUP).await?.lag();
            assert_eq!(left, 0, "the consumer said that it had caught up");
            break;
        };
        assert_eq!(delivery.id(), delivery.position().sequence().to_string());
        delivery.settle(verdicts.next().unwrap_or(Verdict::Ack));
    }
    log.reclaim(STREAM, GROUP).await?;
    log.dead_letters(STREAM, GROUP).redrive().await?;
    log.trim(STREAM).keep(EVENTS / 2).force().await?;
    log.seek_group(STREAM, GROUP, Start::Beginning).await?;
    Ok(())
}

fn verdicts() -> [Verdict; 6] {
    use Verdict::*;
    [Ack, Release, Ack, Reject("bad".into()), Retry("busy".into()), Snooze(2 * SECOND)]
}

async fn specimen(order: Order) -> Result<Specimen> {
    let store = store_at_a_fixed_time();
    let log = Log::as_own_process(store.clone());
    log.create_stream(STREAM).await?;
    log.append(STREAM, (1..=EVENTS).map(event)).await?;
    let filter = Filter::new().type_like("order.*").field(Field::new("n").ne(20));
    let group = log.create_group(STREAM, GROUP).order(order).lease(SECOND).filter(filter);
    group.start(Start::Time(Timestamp::UNIX_EPOCH)).await?;

    // That leaves events leased, waiting, dying and parked.
    store.on_every(Call::PutDead, Fault::Freeze);
    let mut consumer = log.consumer(STREAM, GROUP).name("c").await?;
    let mut held = Vec::new();
    for verdict in verdicts().into_iter().map(Some).chain([None, None, None]) {
        let Ok(Some(delivery)) = timeout(SECOND / 10, consumer.next()).await else { break };
        match verdict {
            Some(verdict) => delivery.settle_confirmed(verdict).await?,
            None => held.push(delivery),
        }
    }

    let seen = store.seen();
    let (mut catalog, mut ledger) = (seen.catalog.unwrap(), seen.ledger.unwrap());
    let mut bytes = body(&catalog.blob).to_vec();
    let at = memchr::memmem::find(&bytes, &ledger.group.0.to_le_bytes()).unwrap();
    bytes[at..at + 8].copy_from_slice(&GROUP_ID.0.to_le_bytes());
    seal(&mut catalog.blob, &bytes);
    ledger.group = GROUP_ID;
    Ok(Specimen { stream: store.load_stream(STREAM).await?.unwrap().stream, catalog, ledger })
}

fn event(n: u64) -> Event {
    let event = Event::raw_json("order.placed", format!(r#"{{"n":{n}}}"#)).unwrap();
    event.with_id(n.to_string()).with_key((n % 4).to_string())
}

/// A stored value without its version byte and its checksum.
fn body(blob: &Blob) -> &[u8] {
    &blob.bytes[1..blob.bytes.len() - 4]
}

fn seal(blob: &mut Blob, body: &[u8]) {
    let mut bytes = [&blob.bytes[..1], body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    blob.bytes = bytes.into();
}

/// The deadlines in an input then mean the same whenever it is replayed.
fn store_at_a_fixed_time() -> Arc<FaultyStore> {
    let store = FaultyStore::new(Arc::new(MemoryStore::default()));
    store.skew_clock(Timestamp::now().duration_until(Timestamp::constant(4_000_000_000, 0)));
    store
}
