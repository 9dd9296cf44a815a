//! What the fixtures have had since format 2: groups whose unsettled events are in pages.

use std::time::Duration;

use rheo_core::{
    EventState,
    prelude::*,
    store::{Ledgers, Store},
};
use rheo_tests::{
    suite::data::{number, sorted},
    wait::{until, within},
};

use crate::stored::WAIT;

const STREAM: &str = "paged";
const KEYS: u64 = 60;
/// Each key has three, and the last event has none.
const EVENTS: u64 = 3 * KEYS + 1;
/// The group `any` rejects these, and has them redriven.
const REDRIVEN: u64 = 10;
/// The wait of one event of `any`, which is over by the time that the dump is made.
const BRIEF: Duration = Duration::from_secs(6);
const BRIEFLY_SNOOZED: u64 = 11;

fn event(n: u64) -> Event {
    let event = Event::raw_json("e", n.to_string()).unwrap().with_id(n.to_string());
    if n < 3 * KEYS { event.with_key((n % KEYS).to_string()) } else { event }
}

fn reason(n: u64) -> String {
    format!("the service that handles event {n} did not answer in time")
}

fn put_off(delivery: Delivery) {
    match number(&delivery) {
        BRIEFLY_SNOOZED => delivery.snooze(BRIEF),
        n if n % 2 == 1 => delivery.snooze(WAIT + Duration::from_millis(n)),
        n => delivery.retry(reason(n)),
    }
}

async fn handle(consumer: &mut Consumer, count: u64, settle: impl Fn(Delivery)) {
    let held: Vec<_> = within("deliveries", consumer.take(count as usize).collect()).await;
    held.into_iter().for_each(settle);
}

/// Each group's ledger is of format 2, names a root and pages, and holds little itself.
async fn are_paged(store: &dyn Store) -> bool {
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let ledgers = store.snapshot(&stream, Ledgers::All, &[]).await.unwrap().ledgers;
    let mut paged = 0;
    for ledger in ledgers.iter().filter(|it| it.blob.bytes[0] == 2 && it.blob.bytes.len() < 400) {
        paged += u64::from(store.list_pages(&stream, ledger.group, 0).await.unwrap().len() > 2);
    }
    paged == 2
}

/// Leaves retries, snoozes, redriven events and parked keys in pages, one of which has been begun.
pub(crate) async fn begin(log: &Log, store: &dyn Store) {
    log.create_stream(STREAM).await.unwrap();
    log.append(STREAM, (0..KEYS).map(event)).await.unwrap();
    let start = async |name, order| {
        log.create_group(STREAM, name).order(order).retry_delay(WAIT).await.unwrap();
        log.consumer(STREAM, name).name("worker").await.unwrap()
    };
    let (mut any, mut key) = (start("any", Order::Any).await, start("key", Order::PerKey).await);
    let lag = async |group| log.lag(STREAM, group).await.unwrap();

    let reject_some =
        |it: Delivery| if number(&it) < REDRIVEN { it.reject("no") } else { put_off(it) };
    handle(&mut any, KEYS, reject_some).await;
    until("the dead letters", async || lag("any").await.lag() == KEYS - REDRIVEN).await;
    log.dead_letters(STREAM, "any").redrive().await.unwrap();
    handle(&mut any, REDRIVEN, put_off).await;
    handle(&mut key, KEYS, |delivery| delivery.retry(reason(0))).await;
    until("the retries", async || lag("key").await.waiting() == KEYS).await;

    log.append(STREAM, (KEYS..EVENTS).map(event)).await.unwrap();
    handle(&mut any, 2 * KEYS + 1, put_off).await;
    handle(&mut key, 1, Delivery::ack).await;
    // A few waiting events go to a page only once some swaps have carried them.
    for n in EVENTS..EVENTS + 20 {
        log.append(STREAM, [event(n)]).await.unwrap();
        for consumer in [&mut any, &mut key] {
            let delivery = within("a delivery", consumer.next()).await.unwrap();
            delivery.ack_confirmed().await.unwrap();
        }
    }
    handle(&mut any, 1, Delivery::ack).await;
    for consumer in [any, key] {
        let control = consumer.control();
        drop(consumer);
        control.closed().await.unwrap();
    }
    assert!(are_paged(store).await);
    assert_eq!((lag("any").await.waiting(), lag("key").await.waiting()), (EVENTS - 1, 3 * KEYS));
}

/// Checks that everything is as `begin` left it, and does the rest.
pub(crate) async fn finish(log: &Log, store: &dyn Store) {
    assert!(are_paged(store).await);
    let left = || (0..EVENTS).filter(|&n| n != BRIEFLY_SNOOZED);
    let pending = log.pending(STREAM, "any").await.unwrap();
    assert!(pending.iter().map(|it| number(it)).eq(left()));
    for (n, pending) in left().zip(pending) {
        let failure = (n % 2 == 0).then(|| reason(n));
        assert!(matches!(&pending.state, EventState::Waiting { reason, .. } if *reason == failure));
    }
    assert_eq!(log.dead_letters(STREAM, "any").count().await.unwrap(), 0);
    let parked = log.explain(STREAM, "70").await.unwrap().groups.remove("key").unwrap();
    assert!(matches!(parked, EventState::Parked { events: 2, .. }), "{parked:?}");

    let drain = async |group| -> Vec<_> {
        let consumer = log.consumer(STREAM, group).until_caught_up().await.unwrap();
        let acked = consumer.map(|it| ((number(&it), it.attempt(), it.is_redriven()), it.ack()).0);
        within("the group to drain", acked.collect()).await
    };
    let expected = left().map(|n| (n, 2 - n as u32 % 2, n < REDRIVEN));
    assert_eq!(sorted(drain("any").await), Vec::from_iter(expected));
    let mut by_key = drain("key").await;
    by_key.sort_by_key(|(n, ..)| n % KEYS);
    let expected =
        (0..KEYS).flat_map(|n| [(n, 2, false), (n + KEYS, 1, false), (n + 2 * KEYS, 1, false)]);
    assert_eq!(by_key, Vec::from_iter(expected));
}
