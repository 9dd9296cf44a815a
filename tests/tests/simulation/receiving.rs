//! Receiving with receipts from a database that takes its time, played on virtual time.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use rheo_core::{
    Received,
    prelude::*,
    store::{MemoryStore, seed_ids},
};
use rheo_tests::faulty::{Fault, FaultyStore};
use tokio::time::{Instant, sleep};

const CALL: Duration = Duration::from_millis(10);
const LEASE: Duration = Duration::from_secs(30);

/// A database with stream `s` and group `g`.
struct Database(MemoryStore);

impl Database {
    async fn new(partitions: u32, order: Order, events: impl IntoIterator<Item = Event>) -> Self {
        seed_ids(1);
        let database = MemoryStore::default();
        let log = Log::new(Arc::new(database.clone()));
        log.create_stream("s").partitions(partitions).await.unwrap();
        log.create_group("s", "g").order(order).lease(LEASE).await.unwrap();
        for event in events {
            log.append("s", [event]).await.unwrap();
        }
        Self(database)
    }

    /// A new process, each of whose calls takes `time`.
    fn process(&self, time: Duration) -> Log {
        let store = FaultyStore::new(Arc::new(self.0.clone()));
        store.on_all(Fault::Delay(time));
        Log::as_own_process(store)
    }
}

fn small(key: impl ToString) -> Event {
    Event::bytes("t", "").with_key(key.to_string())
}

/// Two of these fill a read.
fn large(key: &str) -> Event {
    Event::bytes("t", vec![0u8; 1 << 20]).with_key(key)
}

async fn receive(log: &Log, max: usize) -> Vec<Received> {
    let received = log.receive("s", "g").max(max).wait(LEASE / 10).await.unwrap();
    assert!(!received.is_empty(), "the group has stalled");
    received
}

async fn receive_exactly(log: &Log, count: usize) -> Vec<Received> {
    let mut received = Vec::new();
    while received.len() < count {
        received.extend(receive(log, count - received.len()).await);
    }
    received
}

async fn settle(log: &Log, received: &[Received], verdict: Verdict) {
    let receipts: Vec<_> = received.iter().map(Received::receipt).collect();
    log.settle("s", "g", receipts, verdict).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn large_events_that_were_handed_back_come_out_at_another_process() {
    let database = Database::new(1, Order::Any, (0..12).map(|_| large("a"))).await;
    let first = database.process(CALL);
    settle(&first, &receive_exactly(&first, 12).await, Verdict::Release).await;
    assert_eq!(receive_exactly(&database.process(CALL), 12).await.len(), 12);
}

#[tokio::test(start_paused = true)]
async fn large_parked_events_do_not_hide_one_that_was_handed_back() {
    let events = (0..12).map(|_| large("a")).chain([small("b"), small("c")]);
    let database = Database::new(1, Order::PerKey, events).await;
    let first = database.process(CALL);
    let firsts = receive_exactly(&first, 3).await;
    settle(&first, &firsts[..1], Verdict::Ack).await;
    settle(&first, &firsts[1..2], Verdict::Release).await;

    let received = receive(&database.process(CALL), 20).await;
    assert_eq!(Vec::from_iter(received.iter().map(|it| it.position().sequence())), [13, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_receive_does_not_spend_its_leases_on_visiting_more_partitions() {
    let log = Database::new(64, Order::Any, (0..500).map(small)).await.process(CALL * 10);
    log.update_group("s", "g").lease(Duration::from_secs(2)).await.unwrap();
    let left = receive(&log, 500).await.iter().map(Received::lease_left).min().unwrap();
    assert!(left >= Duration::from_millis(500), "{left:?} is left");
}

#[tokio::test(start_paused = true)]
async fn the_acks_of_others_do_not_hold_up_an_empty_answer() {
    let log = &Database::new(1, Order::Any, (0..100).map(small)).await.process(CALL);
    let received = receive_exactly(log, 100).await;
    let acks = received.chunks(1).zip(0u32..).map(|(one, turn)| async move {
        sleep(CALL / 2 * turn).await;
        settle(log, one, Verdict::Ack).await;
    });
    let empty = async {
        sleep(CALL).await;
        let began = Instant::now();
        assert!(log.receive("s", "g").await.unwrap().is_empty());
        began.elapsed()
    };
    let (_, took) = tokio::join!(join_all(acks), empty);
    assert!(took <= CALL * 10, "it took {took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_first_receive_that_does_not_wait_gets_a_scheduled_event_that_is_due() {
    let database = Database::new(1, Order::Any, []).await;
    let scheduler = database.process(CALL);
    scheduler.schedule("s", LEASE, [small("a")]).await.unwrap();
    scheduler.close().await.unwrap();
    sleep(LEASE * 2).await;
    assert_eq!(database.process(CALL / 10).receive("s", "g").await.unwrap().len(), 1);
}
