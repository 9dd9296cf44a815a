//! A stored catalogue, ledger or page, with its checksum made good, under a real consumer.
//!
//! The first byte of an input picks a specimen, and which of its values the rest replaces. What
//! is refused must be named. What is accepted must not make Rheo panic, hang, hand out an event
//! that is not in the log, or write a value that it cannot read back.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use rheo_core::{
    Error, ErrorKind, Result,
    prelude::*,
    scale_ledgers,
    store::{
        Bytes, CatalogRow, GroupId, LedgerRow, MemoryStore, PageRow, Store, StreamRef, seed_ids,
    },
};
use tokio::time::timeout;

use crate::{
    faulty::{Call, Fault, FaultyStore},
    format1::{self, Entry, Holder, Parked, State, hash},
    on_virtual_time,
};

pub(crate) const STREAM: &str = "orders";
pub(crate) const GROUP: &str = "billing";
pub(crate) const EVENTS: u64 = 24;
const SECOND: Duration = Duration::from_secs(1);
/// When each run begins.
const NOW: Timestamp = Timestamp::constant(4_000_000_000, 0);
/// In place of a random one, so that a catalogue from an earlier run still leads to its ledger.
const GROUP_ID: GroupId = GroupId(0x0102_0304_0506_0708);

/// Pages this small are written, merged and deleted even in so short a run.
pub(crate) const PAGE_EVENTS: usize = 2;

/// What a consumer that died at work left behind.
#[derive(Clone)]
struct Specimen {
    /// What to give [`scale_ledgers`].
    page_events: Option<usize>,
    stream: StreamRef,
    catalog: CatalogRow,
    ledger: LedgerRow,
    pages: Vec<PageRow>,
}

/// A specimen with one of its values, by their places in [`Specimen::values`].
static CHOICES: LazyLock<Vec<(Specimen, usize)>> = LazyLock::new(|| {
    let make = |order, page_events| on_virtual_time(specimen(order, page_events)).unwrap();
    let orders = [Order::Any, Order::PerKey, Order::Strict];
    let unpaged = orders.map(|order| make(order, None));
    let released = [0, 1, 2].map(|order| in_format_1(&unpaged[usize::from(order)], order));
    let converted = released.clone().map(|it| Specimen { page_events: Some(PAGE_EVENTS), ..it });
    let paged = [Order::Any, Order::PerKey].map(|order| make(order, Some(PAGE_EVENTS)));
    let specimens = released.into_iter().chain(converted).chain(unpaged).chain(paged);
    let mut choices = Vec::new();
    for (index, mut specimen) in specimens.enumerate() {
        // Later specimens repeat the catalogues of the first three, whose places tests/found relies on.
        let values = usize::from(index >= orders.len())..specimen.values().len();
        choices.extend(values.map(|value| (specimen.clone(), value)));
    }
    assert!(choices.len() <= 256, "one byte cannot choose among them");
    choices
});

impl Specimen {
    fn values(&mut self) -> Vec<&mut Bytes> {
        let pages = self.pages.iter_mut().map(|page| &mut page.bytes);
        [&mut self.catalog.blob.bytes, &mut self.ledger.blob.bytes]
            .into_iter()
            .chain(pages)
            .collect()
    }
}

pub(crate) fn examples() -> Vec<Vec<u8>> {
    let example = |(choice, (specimen, value)): (u8, &(Specimen, usize))| {
        [&[choice], body(specimen.clone().values()[*value])].concat()
    };
    (0..=u8::MAX).zip(CHOICES.iter()).map(example).collect()
}

pub(crate) fn check(bytes: &[u8]) {
    let Some((&choice, body)) = bytes.split_first() else { return };
    let (specimen, value) = &CHOICES[usize::from(choice) % CHOICES.len()];
    let mut changed = specimen.clone();
    let replaced = changed.values().swap_remove(*value);
    let is_whole = body == self::body(replaced);
    seal(replaced, body);
    let Specimen { page_events, stream, catalog, ledger, pages } = &changed;
    scale_ledgers(*page_events);
    seed_ids(1);

    on_virtual_time(async {
        let store = store_at_a_fixed_time();
        store.create_stream(stream, &specimen.catalog).await.unwrap();
        let log = Log::as_own_process(store.clone());
        log.append(STREAM, (1..=EVENTS).map(event)).await.unwrap();
        store.swap_catalog(stream, catalog.blob.tag, catalog).await.unwrap();
        store.put_pages(stream, GROUP_ID, 0, pages).await.unwrap();
        store.swap_ledger(stream, None, ledger).await.unwrap();

        // Between them, these two read every page.
        let readable = log.lag(STREAM, GROUP).await.is_ok()
            && (pages.is_empty() || log.pending(STREAM, GROUP).await.is_ok());
        if let Err(error) = work(&log).await {
            assert!(!is_whole, "a value that is whole gave {error:?}");
            assert!(names_damage(&error), "{error:?}");
            assert!(error.to_string().contains(STREAM), "{error}");
        }
        if readable {
            log.lag(STREAM, GROUP).await.expect("Rheo has damaged it further");
        }
    });
}

fn names_damage(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Corrupt | ErrorKind::Diverged | ErrorKind::NotFound => true,
        // A trim or a seek has met it after its first write. Any other kind would deny that write.
        ErrorKind::OutcomeUnknown => error.to_string().contains(": damaged: "),
        _ => false,
    }
}

async fn work(log: &Log) -> Result<()> {
    let (info, lag) = (log.group(STREAM, GROUP).await?, log.lag(STREAM, GROUP).await?);
    // As the command prints them.
    let _ = (info.filter.to_string(), info.start.to_string());
    let _ = (lag.lag(), lag.waiting(), lag.missed(), lag.held_up().map(ToString::to_string));
    log.pending(STREAM, GROUP).await?;
    log.explain(STREAM, "5").await?;
    log.seek_group(STREAM, GROUP, Start::End).dry_run().await?;
    if let Err(error) = log.reject(STREAM, GROUP, "14").await
        && error.kind() != ErrorKind::Conflict
    {
        return Err(error);
    }

    let mut consumer = log.consumer(STREAM, GROUP).until_caught_up().await?;
    let mut verdicts = verdicts().into_iter();
    while let Ok(next) = timeout(5 * SECOND, consumer.next()).await {
        let Some(delivery) = next else {
            consumer.control().closed().await?;
            // A dead letter that blocks its key counts in the lag, with the events behind it.
            let left = log.lag(STREAM, GROUP).await?;
            let is_blocked = info.block_on_dead && left.blocking() > 0 && left.in_flight() == 0;
            assert!(left.lag() == 0 || is_blocked, "the consumer caught up, and left {left:?}");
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

async fn specimen(order: Order, page_events: Option<usize>) -> Result<Specimen> {
    scale_ledgers(page_events);
    // So that a ledger or a root from an earlier run still leads to its pages.
    seed_ids(0);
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
    let snoozes =
        (0..page_events.map_or(0, |_| 6)).map(|n| Verdict::Snooze(SECOND + n * SECOND / 4));
    for verdict in verdicts().into_iter().chain(snoozes).map(Some).chain([None, None, None]) {
        let Ok(Some(delivery)) = timeout(SECOND / 10, consumer.next()).await else { break };
        match verdict {
            Some(verdict) => delivery.settle_confirmed(verdict).await?,
            None => held.push(delivery),
        }
    }

    let seen = store.seen();
    let (mut catalog, mut ledger) = (seen.catalog.unwrap(), seen.ledger.unwrap());
    let mut bytes = body(&catalog.blob.bytes).to_vec();
    let at = memchr::memmem::find(&bytes, &ledger.group.0.to_le_bytes()).unwrap();
    bytes[at..at + 8].copy_from_slice(&GROUP_ID.0.to_le_bytes());
    seal(&mut catalog.blob.bytes, &bytes);
    let stream = store.load_stream(STREAM).await?.unwrap().stream;
    let keys = store.list_pages(&stream, ledger.group, 0).await?;
    let mut pages = store.load_pages(&stream, ledger.group, 0, &keys).await?;
    pages.sort_by_key(|page| page.key);
    assert_eq!(pages.len() >= 2, page_events.is_some(), "it has {} pages", pages.len());
    ledger.group = GROUP_ID;
    Ok(Specimen { page_events, stream, catalog, ledger, pages })
}

/// The same with a ledger of the first release.
fn in_format_1(specimen: &Specimen, order: u8) -> Specimen {
    let (holder, now, per_key) = ([7; 8], NOW.as_microsecond(), order == 1);
    let states = [
        State::Dying { death: [9; 8], by: holder, at: now },
        State::Leased { holder, token: 3, since: now, solo: false },
        State::Waiting { until: now + 1_000_000 },
        State::Waiting { until: now + 2_000_000 },
    ];
    let failed =
        |(sequence, state)| Entry { attempts: 1, reason: Some(0), ..Entry::of(sequence, state) };
    let key = |sequence: u64| hash(&(sequence % 4).to_string());
    let parked = |first| (key(first), Parked { first, last: first + 4, count: 2, trimmed: false });
    let lessee = Holder {
        name: "c".into(),
        token: 3,
        replaced: 4,
        seen: now,
        deadline: now + 1_000_000,
        hungry: true,
    };
    let ledger = format1::Ledger {
        epoch: specimen.ledger.epoch,
        version: 5,
        order,
        cursor: 13,
        anchor: Some((12, hash("12"))),
        holders: vec![(holder, lessee)],
        keys: (1..=4).filter(|_| per_key).map(|sequence| (sequence, key(sequence))).collect(),
        parked: (6..=8).filter(|_| per_key).map(parked).collect(),
        reasons: vec!["busy".into()],
        entries: (1..).zip(states).map(failed).collect(),
        ..Default::default()
    };
    let mut released = specimen.clone();
    released.ledger.blob.bytes = ledger.to_bytes().into();
    released
}

pub(crate) fn event(n: u64) -> Event {
    let event = Event::raw_json("order.placed", format!(r#"{{"n":{n}}}"#)).unwrap();
    event.with_id(n.to_string()).with_key((n % 4).to_string())
}

/// A stored value without its version byte and its checksum.
pub(crate) fn body(value: &[u8]) -> &[u8] {
    &value[1..value.len() - 4]
}

pub(crate) fn seal(value: &mut Bytes, body: &[u8]) {
    let mut bytes = [&value[..1], body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    *value = bytes.into();
}

/// The deadlines in an input then mean the same whenever it is replayed.
pub(crate) fn store_at_a_fixed_time() -> Arc<FaultyStore> {
    let store = FaultyStore::new(Arc::new(MemoryStore::default()));
    store.skew_clock(Timestamp::now().duration_until(NOW));
    store
}
