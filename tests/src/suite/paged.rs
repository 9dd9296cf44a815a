//! Groups whose unsettled events are in pages, for tests that run with small pages.

use std::{sync::Arc, time::Duration};

use rheo_core::{
    Result,
    prelude::*,
    store::{GroupId, Ledgers, PageKey, PageRow, Store, StreamRef},
};

use super::{Case, data::*, steps::*};
use crate::wait::until;

/// The events of [`with_waiting`].
pub(super) const EVENTS: u64 = 300;
/// The keys of [`with_stuck_keys`].
pub(super) const KEYS: u64 = 60;
/// By then, every wait is over.
pub(super) const LATER: Duration = Duration::from_hours(5);

/// The pages of the one ledger that [`STREAM`] has, as the store has them.
pub(super) struct Pages {
    store: Arc<dyn Store>,
    stream: StreamRef,
    group: GroupId,
}

impl Pages {
    pub(super) async fn of(case: &Case) -> Self {
        let store = case.store().await;
        let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
        let ledgers = store.snapshot(&stream, Ledgers::All, &[]).await.unwrap().ledgers;
        let [ledger] = &ledgers[..] else { panic!("there should be one ledger") };
        Self { group: ledger.group, store, stream }
    }

    pub(super) async fn keys(&self) -> Vec<PageKey> {
        self.try_keys().await.unwrap()
    }

    pub(super) async fn try_keys(&self) -> Result<Vec<PageKey>> {
        self.store.list_pages(&self.stream, self.group, 0).await
    }

    pub(super) async fn rows(&self) -> Vec<PageRow> {
        self.store.load_pages(&self.stream, self.group, 0, &self.keys().await).await.unwrap()
    }

    /// Leaves exactly these.
    pub(super) async fn replace(&self, rows: &[PageRow]) {
        self.store.delete_pages(&self.stream, self.group, 0, &self.keys().await).await.unwrap();
        if !rows.is_empty() {
            self.store.put_pages(&self.stream, self.group, 0, rows).await.unwrap();
        }
    }

    pub(super) async fn are_deleted(&self) {
        until("the pages to be deleted", async || self.keys().await.is_empty()).await;
    }

    /// Sees that there are several, and that the ledger itself has little left.
    pub(super) async fn assert_in_use(&self) {
        let snapshot = self.store.snapshot(&self.stream, Ledgers::All, &[]).await.unwrap();
        let (pages, bytes) = (self.keys().await.len(), snapshot.ledgers[0].blob.bytes.len());
        assert!(pages > 5 && bytes < 1000, "{pages} pages, and a ledger of {bytes} bytes");
    }
}

/// Gives the next `count` deliveries to `settle`, and stops once that and its upkeep are stored.
pub(super) async fn handle(case: &Case, count: u64, settle: impl Fn(Delivery)) {
    let (log, store) = case.faulty_log().await;
    let mut consumer = log.consumer(STREAM, GROUP).poll_interval(MOMENT * 2).await.unwrap();
    for _ in 0..count {
        settle(next(&mut consumer).await);
    }
    let more = next_unless_idle(&mut consumer, &store).await;
    assert!(more.is_none(), "{more:?} should not have come");
    close(consumer).await;
}

pub(super) async fn close(consumer: Consumer) {
    let control = consumer.control();
    drop(consumer);
    control.closed().await.unwrap();
}

async fn create_group(log: &Log, order: Order) {
    let group = log.create_group(STREAM, GROUP).order(order);
    group.retry_delay(HOUR * 2).max_retry_delay(HOUR * 2).await.unwrap();
}

/// Retries an even event, with its number as the reason. Snoozes an odd one, each to another time.
pub(super) fn put_off(delivery: Delivery) {
    match number(&delivery) {
        n if n % 2 == 0 => delivery.retry(format!("failure {n}")),
        n => delivery.snooze(HOUR + Duration::from_secs(n * 7919 % 7200)),
    }
}

/// Whether [`with_waiting`] leaves event `n` waiting.
pub(super) fn waits(n: &u64) -> bool {
    !n.is_multiple_of(3)
}

/// [`EVENTS`] events of 10 keys, in no order. Every third is acked, and the rest are [`put_off`].
pub(super) async fn with_waiting(case: &Case) -> Log {
    let log = case.log_with(1, dealt(10, 0..EVENTS)).await;
    create_group(&log, Order::Any).await;
    handle(case, EVENTS, |it| if waits(&number(&it)) { put_off(it) } else { it.ack() }).await;
    Pages::of(case).await.assert_in_use().await;
    log
}

/// [`KEYS`] keys, dealt four events each. The first of each is [`put_off`], and the others are parked.
/// One more event, with no key, is acked.
pub(super) async fn with_stuck_keys(case: &Case) -> Log {
    let log = case.log_with(1, dealt(KEYS, 0..KEYS)).await;
    create_group(&log, Order::PerKey).await;
    handle(case, KEYS, put_off).await;
    log.append(STREAM, dealt(KEYS, KEYS..4 * KEYS).chain([one(4 * KEYS)])).await.unwrap();
    handle(case, 1, Delivery::ack).await;
    Pages::of(case).await.assert_in_use().await;
    log
}

/// Sees that `lag` gives these counts, and so does the backend's SQL view if it has one.
pub(super) async fn assert_lag(case: &Case, log: &Log, counts: Counts) {
    assert_eq!(lag(log).await, counts);
    if let Some(viewed) = case.fixture().lag_view().await {
        assert_eq!(viewed, [counts.lag, counts.in_flight, counts.dead]);
    }
}

/// The counts of a group whose unsettled events all wait.
pub(super) fn waiting(events: u64, frontier: u64) -> Counts {
    Counts { lag: events, waiting: events, frontier, ..Counts::default() }
}

/// Acks all that is left once every wait is over. Each key must come in order, if `ordered`.
pub(super) async fn drain_later(case: &Case, ordered: bool) -> Vec<Record> {
    let (log, _) = case.log_after(LATER).await;
    let mut drained = drain(&log).await;
    assert_eq!(lag(&log).await.lag, 0);
    drained.sort_by(|a, b| a.key().cmp(&b.key()));
    let mut keys = drained.chunk_by(|a, b| a.key() == b.key());
    assert!(!ordered || keys.all(|key| numbers(key).is_sorted()), "{:?}", numbers(&drained));
    drained.sort_by_key(|record| number(record));
    drained
}

/// Sees that exactly these events are left, and acks them.
pub(super) async fn assert_left(case: &Case, order: Order, left: impl IntoIterator<Item = u64>) {
    assert_eq!(numbers(&drain_later(case, order != Order::Any).await), sorted(left));
}
