//! Hints, the cache and idle polls at their worst moments. On virtual time the cache cannot expire
//! early and hide a fault, and an hour of idleness costs nothing.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use rheo_core::{
    Format,
    prelude::*,
    store::{MemoryStore, Store},
};
use rheo_tests::faulty::{Call, Fault, FaultyStore};
use tokio::time::{sleep, timeout};

const MOMENT: Duration = Duration::from_millis(10);
const POLL: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(10);

/// Two processes over one database, which has the empty stream `s` and its groups `g` and `h`.
async fn pair() -> [(Log, Arc<FaultyStore>); 2] {
    let database = MemoryStore::default();
    let pair = [(); 2].map(|()| {
        let store = FaultyStore::new(Arc::new(database.clone()));
        (Log::as_own_process(store.clone()), store)
    });
    create(&pair[0].0).await;
    pair
}

async fn create(log: &Log) {
    log.create_stream("s").await.unwrap();
    for group in ["g", "h"] {
        log.create_group("s", group).lease(LEASE).await.unwrap();
    }
}

fn event(id: &str) -> Event {
    Event::bytes("t", "secret").with_id(id).with_key("ann")
}

async fn next_within(time: Duration, consumer: &mut Consumer) -> Delivery {
    timeout(time, consumer.next()).await.expect("nothing came").expect("the consumer has ended")
}

#[tokio::test(start_paused = true)]
async fn an_append_whose_reply_comes_after_an_erasure_is_not_cached() {
    let [(admin, _), (log, store)] = pair().await;
    let mut consumer = log.consumer("s", "g").poll_interval(MOMENT).await.unwrap();
    sleep(MOMENT / 2).await;
    store.on_next(1, Call::Append, Fault::FreezeReply);
    let erase = async {
        sleep(MOMENT / 10).await;
        assert_eq!(admin.erase("s", "ann").await.unwrap(), 1);
        sleep(MOMENT * 3).await;
        store.heal();
    };
    let (appended, ()) = tokio::join!(log.append("s", [event("0")]).into_future(), erase);
    appended.unwrap();
    assert_eq!(next_within(POLL, &mut consumer).await.format(), Format::Erased);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_made_again_gets_nothing_from_the_old_ones_cache() {
    let [(admin, _), (log, store)] = pair().await;
    store.lose_hints();
    let _keeps_the_cache = log.consumer("s", "h").await.unwrap();
    sleep(MOMENT).await;
    log.append("s", [event("old")]).await.unwrap();
    admin.delete_stream("s").await.unwrap();
    create(&admin).await;
    admin.append("s", [event("new")]).await.unwrap();

    let mut consumer = log.consumer("s", "g").await.unwrap();
    assert_eq!(next_within(POLL, &mut consumer).await.id(), "new");
}

#[tokio::test(start_paused = true)]
async fn false_hints_cost_two_calls_each_at_most_and_none_once_they_stop() {
    const HINTS: usize = 1000;
    let [(writer, _), (log, store)] = pair().await;
    let stream = store.load_stream("s").await.unwrap().unwrap().stream;
    let mut consumer = log.consumer("s", "g").await.unwrap();
    writer.append("s", [event("first")]).await.unwrap();
    next_within(POLL, &mut consumer).await.ack_confirmed().await.unwrap();

    let forge = async {
        let before = store.all_calls();
        for head in (0..100).cycle().take(HINTS) {
            store.signal_appended(&stream, &[Position::new(0, head)]);
            sleep(MOMENT / 10).await;
        }
        sleep(POLL).await;
        let after = store.all_calls();
        sleep(POLL * 5).await;
        let (during, since) = (after - before, store.all_calls() - after);
        assert!(during <= 2 * HINTS + 5 && since <= 8, "{during} calls, and then {since}");
        writer.append("s", [event("last")]).await.unwrap();
    };
    let (delivery, ()) = tokio::join!(next_within(POLL * 60, &mut consumer), forge);
    assert_eq!(delivery.id(), "last");
}

#[tokio::test(start_paused = true)]
async fn sessions_that_share_their_polls_miss_no_lease_no_retry_and_no_jump_of_the_clock() {
    let [(rival, rival_store), (log, store)] = pair().await;
    let mut company = log.consumer("s", "h").await.unwrap();
    store.lose_hints();
    rival.append("s", [event("0")]).await.unwrap();
    next_within(POLL * 2, &mut company).await.ack();
    let mut frozen = rival.consumer("s", "g").await.unwrap();
    let _held = next_within(POLL, &mut frozen).await;
    rival_store.on_all(Fault::Freeze);

    let mut consumer = log.consumer("s", "g").await.unwrap();
    next_within(LEASE * 3, &mut consumer).await.snooze(LEASE);
    next_within(LEASE * 3, &mut consumer).await.snooze(Duration::from_hours(1));
    sleep(LEASE).await;

    let before = store.calls(Call::Unchanged);
    timeout(LEASE, consumer.next()).await.expect_err("it is not due");
    assert!(store.calls(Call::Unchanged) >= before + 9, "the sessions do not share their polls");
    store.skew_clock(SignedDuration::from_hours(1));
    assert_eq!(next_within(LEASE, &mut consumer).await.id(), "0");
}
