//! A stream that is in use moves from one backend to the next.

use std::{collections::BTreeMap, time::Duration};

use rheo_core::{json, prelude::*};
use rheo_tests::{
    faulty::FaultyStore,
    fixtures::{MongoDatabase, PostgresSchema, RedisPrefix, SqliteFile},
    suite::{
        Fixture,
        data::{dealt, full_event, number, sorted},
    },
    wait::{until, within},
};

const S: &str = "orders";
const KEYS: u64 = 50;
const EVENTS: u64 = 3000;
const HOUR: Duration = Duration::from_hours(1);

/// Goes through the lines that `rheo export` prints.
async fn copy(from: &Log, to: &Log) {
    let export = from.export(S).await.unwrap();
    let manifest = json::read_manifest(&serde_json::to_string(&export.manifest()).unwrap());
    let records = export.map(|record| {
        let mut line = Vec::new();
        json::Object::new(&mut line).exported_record(&record?).end();
        json::read_record(str::from_utf8(&line).unwrap())
    });
    to.import(S, manifest.unwrap(), records).await.unwrap();
}

/// What one group has done with the events, wherever it was.
#[derive(Default)]
struct Work {
    acked: Vec<u64>,
    dead: Vec<u64>,
    retried: Vec<u64>,
}

impl Work {
    /// Handles 400 events, and returns the consumer with one more in hand.
    async fn go_on(&mut self, log: &Log, group: &str) -> (Delivery, Consumer) {
        let mut consumer = log.consumer(S, group).await.unwrap();
        let mut next = async || within("a delivery", consumer.next()).await.unwrap();
        for _ in 0..400 {
            let delivery = next().await;
            match number(&delivery) {
                n if n % 97 == 5 => {
                    self.dead.push(n);
                    delivery.reject(format!("dead {n}"));
                }
                n if n % 101 == 7 && group != "strict" => {
                    self.retried.push(n);
                    delivery.retry("stuck");
                }
                n => {
                    self.acked.push(n);
                    delivery.ack();
                }
            }
        }
        let held = next().await;
        let settled = (self.acked.len() + self.dead.len()) as u64;
        until("the verdicts to be stored", async || {
            let lag = log.lag(S, group).await.unwrap();
            let pending = log.pending(S, group).await.unwrap();
            let failed = pending.iter().filter(|it| it.state.to_string().ends_with("stuck"));
            lag.lag() == EVENTS - settled && failed.count() == self.retried.len()
        })
        .await;
        (held, consumer)
    }
}

#[tokio::test]
async fn each_group_gets_what_it_was_owed_from_sqlite_to_postgres_to_mongo() {
    let fixtures: [Box<dyn Fixture>; 3] = [
        Box::new(SqliteFile::create().await),
        Box::new(PostgresSchema::create().await),
        Box::new(MongoDatabase::<false>::create().await),
    ];
    let mut log = Log::new(fixtures[0].open().await.unwrap());
    log.create_stream(S).partitions(3).await.unwrap();
    log.append(S, dealt(KEYS, 0..EVENTS)).await.unwrap();
    let mut groups = BTreeMap::new();
    for order in [Order::Any, Order::PerKey, Order::Strict] {
        let group = log.create_group(S, &order.to_string()).order(order);
        group.retry_delay(HOUR).max_retry_delay(HOUR).await.unwrap();
        groups.insert(order.to_string(), Work::default());
    }
    for fixture in &fixtures[1..] {
        let mut in_flight = Vec::new();
        for (group, work) in &mut groups {
            in_flight.push(work.go_on(&log, group).await);
        }
        let next = Log::new(fixture.open().await.unwrap());
        copy(&log, &next).await;
        drop(in_flight);
        std::mem::replace(&mut log, next).close().await.unwrap();
    }

    let store = FaultyStore::new(fixtures[2].open().await.unwrap());
    store.skew_clock((HOUR * 2).try_into().unwrap());
    let later = Log::new(store);
    for (group, Work { mut acked, dead, retried }) in groups {
        let mut consumer = later.consumer(S, &group).until_caught_up().await.unwrap();
        while let Some(delivery) = within("a delivery", consumer.next()).await {
            let n = number(&delivery);
            assert_eq!(delivery.attempt(), 1 + u32::from(retried.contains(&n)), "{group} {n}");
            acked.push(n);
            delivery.ack();
        }
        let letters = later.dead_letters(S, &group).await.unwrap();
        assert!(letters.iter().all(|it| it.reason == format!("dead {}", it.id())));
        assert_eq!(sorted(letters.iter().map(|it| number(it))), sorted(dead.clone()));
        assert!(!dead.is_empty() && retried.is_empty() == (group == "strict"));
        let in_order = |key| acked.iter().filter(|&n| n % KEYS == key).is_sorted();
        assert!(group == "any" || (0..KEYS).all(in_order), "{group} is out of order");
        assert_eq!(sorted(acked.into_iter().chain(dead)), Vec::from_iter(0..EVENTS), "{group}");
    }
    later.close().await.and(log.close().await).unwrap();
    for fixture in fixtures {
        fixture.destroy().await;
    }
}

mod redis {
    use super::*;

    /// The events, and all that the group knows of them.
    async fn contents(log: &Log) -> (Vec<Record>, String) {
        let (pending, dead) = (log.pending(S, "g").await, log.dead_letters(S, "g").await);
        let pending = Vec::from_iter(pending.unwrap().iter().map(|it| it.position()));
        let stream = log.stream(S).await.unwrap();
        let floors = Vec::from_iter(stream.partitions.iter().map(|it| (it.floor, it.head)));
        let state = format!("{floors:?} {:?} {pending:?} {:?}", stream.retention, dead.unwrap());
        (log.query(S).by_position().await.unwrap(), state)
    }

    #[tokio::test]
    async fn a_stream_goes_to_postgres_and_back_unchanged() {
        let fixtures: [Box<dyn Fixture>; 3] = [
            Box::new(RedisPrefix::create().await),
            Box::new(PostgresSchema::create().await),
            Box::new(RedisPrefix::create().await),
        ];
        let mut log = Log::new(fixtures[0].open().await.unwrap());
        log.create_stream(S).partitions(3).await.unwrap();
        log.append(S, dealt(KEYS, 0..EVENTS)).await.unwrap();
        log.trim(S).keep(EVENTS - 100).await.unwrap();
        log.retain(S).max_events(EVENTS * 2).await.unwrap();
        log.create_group(S, "g").retry_delay(HOUR).max_retry_delay(HOUR).await.unwrap();
        let mut consumer = log.consumer(S, "g").await.unwrap();
        for n in 0..300 {
            let delivery = within("a delivery", consumer.next()).await.unwrap();
            match n % 10 {
                0 => delivery.reject("dead"),
                1 => delivery.retry("stuck"),
                _ => delivery.ack(),
            }
        }
        let control = consumer.control();
        drop(consumer);
        control.closed().await.unwrap();
        until("the dead letters", async || log.lag(S, "g").await.unwrap().dead() == 30).await;
        log.append(S, [full_event(), Event::bytes("bytes", vec![0, 255])]).await.unwrap();
        log.erase(S, "k7").await.unwrap();

        let original = contents(&log).await;
        for fixture in &fixtures[1..] {
            let next = Log::new(fixture.open().await.unwrap());
            copy(&log, &next).await;
            std::mem::replace(&mut log, next).close().await.unwrap();
            assert_eq!(contents(&log).await, original, "{fixture:?}");
        }
        log.close().await.unwrap();
        for fixture in fixtures {
            fixture.destroy().await;
        }
    }
}
