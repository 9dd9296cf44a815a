//! What depends on a steady rate or on a server's speed, played on virtual time so that it does not
//! depend on the machine.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{future::join_all, stream::select_all};
use rheo_core::{
    prelude::*,
    store::{MemoryStore, seed_ids},
};
use rheo_tests::faulty::{Call, FaultyStore};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};

const HANDLING: Duration = Duration::from_millis(10);

/// A database with stream `s` and group `g`, whose two cores each take `cost` for a call.
struct Server {
    database: MemoryStore,
    cores: Arc<Semaphore>,
    cost: Duration,
}

impl Server {
    async fn new(millis: u64, events: usize) -> Self {
        seed_ids(1);
        let (database, cores) = (MemoryStore::default(), Arc::new(Semaphore::new(2)));
        let log = Log::new(Arc::new(database.clone()));
        log.create_stream("s").await.unwrap();
        log.create_group("s", "g").await.unwrap();
        log.append("s", (0..events).map(|_| Event::bytes("t", ""))).await.unwrap();
        Self { database, cores, cost: Duration::from_millis(millis) }
    }

    fn process(&self) -> (Log, Arc<FaultyStore>) {
        let store = FaultyStore::new(Arc::new(self.database.clone()));
        store.take_turns(self.cores.clone(), self.cost);
        (Log::as_own_process(store.clone()), store)
    }
}

/// The calls for each event, from its append to its stored ack, when 100 a second come at random.
async fn calls_for_an_event(is_one_process: bool) -> f64 {
    const EVENTS: usize = 1000;
    let server = Server::new(1, 0).await;
    let (log, store) = server.process();
    let (writer, writes) =
        if is_one_process { (log.clone(), store.clone()) } else { server.process() };
    let consumer = log.consumer("s", "g").await.unwrap();
    let (control, mut rng) = (consumer.control(), fastrand::Rng::with_seed(1));
    let produce = async {
        for _ in 0..EVENTS {
            sleep(Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / 100.0)).await;
            writer.append("s", [Event::bytes("t", "")]).await.unwrap();
        }
    };
    tokio::join!(produce, consumer.take(EVENTS).for_each(async |delivery| delivery.ack()));
    control.closed().await.unwrap();
    assert_eq!(writes.calls(Call::Append), EVENTS);
    (store.all_calls() + if is_one_process { 0 } else { writes.all_calls() }) as f64 / EVENTS as f64
}

#[tokio::test(start_paused = true)]
async fn an_event_at_100_a_second_takes_few_calls() {
    let (two, one) = (calls_for_an_event(false).await, calls_for_an_event(true).await);
    assert!(two <= 3.5 && one <= 2.5, "{two} calls in two processes, and {one} in one");
}

#[tokio::test(start_paused = true)]
async fn a_thousand_idle_streams_take_one_call_a_second() {
    let (log, store) = Server::new(0, 0).await.process();
    let mut consumers = Vec::new();
    for name in (0..1000).map(|n| format!("idle-{n}")) {
        log.create_stream(&name).await.unwrap();
        log.create_group(&name, "g").await.unwrap();
        consumers.push(log.consumer(&name, "g").await.unwrap());
        sleep(Duration::from_millis(1)).await;
    }
    sleep(Duration::from_millis(2500)).await;
    let before = store.all_calls();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(store.all_calls() - before, 5);
}

/// The share of their time that 64 consumers spend in their handlers, until the last ack is stored.
async fn busy_share(millis: u64, logs: usize) -> f64 {
    const CONSUMERS: usize = 64;
    const EVENTS: usize = 400 * CONSUMERS;
    let server = Server::new(millis, EVENTS).await;
    let logs: Vec<_> = (0..logs).map(|_| server.process().0).collect();
    let (handled, began) = (watch::Sender::new(0), Instant::now());
    let consume = |log: &Log| {
        let (log, handled) = (log.clone(), handled.clone());
        tokio::spawn(async move {
            let (consumer, mut count) =
                (log.consumer("s", "g").await.unwrap(), handled.subscribe());
            let control = consumer.control();
            let done = async move { drop(count.wait_for(|&count| count >= EVENTS).await) };
            let all = consumer.take_until(done);
            all.for_each(async |delivery| {
                sleep(HANDLING).await;
                delivery.ack();
                handled.send_if_modified(|count| {
                    *count += 1;
                    *count >= EVENTS
                });
            })
            .await;
            control.closed().await.unwrap();
        })
    };
    join_all(logs.iter().cycle().take(CONSUMERS).map(consume))
        .await
        .into_iter()
        .for_each(Result::unwrap);
    assert_eq!(*handled.borrow(), EVENTS);
    (HANDLING * 400).div_duration_f64(began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_crowd_in_one_log_keeps_its_handlers_busy_on_a_slow_server_too() {
    let shares = [busy_share(1, 1).await, busy_share(8, 1).await];
    assert!(shares[0] >= 0.93 && shares[1] >= 0.75, "{shares:?}");
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_processes_does_not_collapse_on_a_slow_server() {
    let share = busy_share(1, 64).await;
    assert!(share >= 0.65, "{share}");
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_spread_at_once_over_the_consumers_that_wait() {
    let (log, _) = Server::new(1, 400).await.process();
    let mut consumers = Vec::new();
    for _ in 0..4 {
        consumers.push(log.consumer("s", "g").await.unwrap());
    }
    // They show that they are fast, so that any one of them would take all of a burst.
    select_all(&mut consumers).take(400).for_each(async |delivery| delivery.ack()).await;

    // Half of the time after which a consumer gives back what it has taken and not yielded.
    let firsts = join_all(consumers.iter_mut().map(|consumer| consumer.next()));
    let firsts = timeout(Duration::from_millis(500), firsts);
    let burst = log.append("s", (0..4).map(|_| Event::bytes("t", "")));
    let (firsts, appended) = tokio::join!(firsts, burst.into_future());
    appended.unwrap();
    let firsts = firsts.unwrap().into_iter().map(|it| it.unwrap().position().sequence());
    assert_eq!(BTreeSet::from_iter(firsts), BTreeSet::from_iter(401..=404));
}

/// Twenty events are snoozed without end, for less time than a handler takes. Twenty more come due
/// behind them, out of pages, and then a new one is appended.
async fn outlast_endless_snoozes(handling: Duration) {
    let (log, store) = Server::new(1, 40).await.process();
    let mut consumer = log.consumer("s", "g").await.unwrap();
    for _ in 0..40 {
        let delivery = consumer.next().await.unwrap();
        let sequence = delivery.position().sequence();
        sleep(handling).await;
        delivery.snooze(Duration::from_secs(if sequence <= 20 { 10 } else { sequence }));
    }

    let mut starving = BTreeSet::from_iter(21..=41);
    while !starving.is_empty() {
        let delivery = consumer.next().await.unwrap();
        let sequence = delivery.position().sequence();
        sleep(handling).await;
        if sequence <= 20 {
            delivery.snooze(Duration::from_millis(1));
            continue;
        }
        delivery.ack();
        if starving.remove(&sequence) && sequence == 21 {
            log.append("s", [Event::bytes("t", "")]).await.unwrap();
        }
    }
    assert!(store.calls(Call::PutPages) > 0);
}

#[tokio::test(start_paused = true)]
async fn endless_short_snoozes_starve_no_other_event() {
    for handling in [HANDLING, HANDLING * 10] {
        let outlasted = timeout(handling * 10_000, outlast_endless_snoozes(handling)).await;
        assert!(outlasted.is_ok(), "events starved behind handlers of {handling:?}");
    }
}
