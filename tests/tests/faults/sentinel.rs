//! Redis's primary is killed under a producer and a consumer, and Sentinel promotes its replica.
//!
//! Redis does not wait for its replicas, so events can be lost. That must never pass in silence.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::Duration,
};

use rheo_core::{Error, ErrorKind, prelude::*};
use rheo_tests::{
    servers::RedisSentinel,
    suite::data::{number, numbered, numbers},
    wait::{until, within},
};

use crate::{STREAM, storm};

const GROUP: &str = "billing";
const BATCH: u64 = 10;

/// How many events show that a client is at work.
const SOME: u64 = 100;

pub(crate) async fn run() {
    let rounds = if storm::is_long() { 10 } else { 1 };
    for _ in 0..rounds {
        tokio::join!(fail_over(false), fail_over(true));
    }
}

/// What the clients have been told.
#[derive(Default)]
struct Work {
    /// The events from 0 up to this one have been acknowledged.
    appended: Cell<u64>,
    delivered: RefCell<BTreeSet<u64>>,
    producer_failure: RefCell<Option<Error>>,
    consumer_failure: RefCell<Option<Error>>,
    is_over: Cell<bool>,
}

async fn fail_over(is_lagging: bool) {
    let mut servers = RedisSentinel::start().await;
    let url = servers.url();
    let connect = async || rheo_redis::connect(&url).await.unwrap();
    let (producer, consumer, work) = (connect().await, connect().await, Work::default());
    producer.create_stream(STREAM).await.unwrap();
    let group = producer.create_group(STREAM, GROUP);
    group.lease(Duration::from_secs(2)).await.unwrap();

    let harm = async {
        work.goes_on().await;
        if is_lagging {
            servers.stop_replication().await;
            work.goes_on().await;
        }
        servers.primary.kill().await;
        let goal = work.appended.get() + SOME;
        let has_failed = || work.producer_failure.borrow().is_some();
        until("appends to go on or fail", async || work.appended.get() >= goal || has_failed())
            .await;
        work.is_over.set(true);
    };
    let judge = async {
        tokio::join!(harm, work.produce(&producer));
        let stored = numbers(&connect().await.query(STREAM).by_position().await.unwrap());
        work.judge(&stored, is_lagging).await;
    };
    let consume = async {
        work.consume(&consumer).await;
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = judge => {}
        () = consume => {}
    }
}

impl Work {
    /// Sends each batch again until it is acknowledged.
    async fn produce(&self, log: &Log) {
        while !self.is_over.get() {
            let first = self.appended.get();
            match within("an append", log.append(STREAM, numbered(first..first + BATCH))).await {
                Ok(_) => self.appended.set(first + BATCH),
                Err(error) if error.is_transient() => {}
                Err(error) => {
                    self.producer_failure.replace(Some(error));
                    return;
                }
            }
        }
    }

    async fn consume(&self, log: &Log) {
        let mut deliveries = log.consumer(STREAM, GROUP).await.unwrap().results();
        loop {
            match deliveries.next().await.expect("the consumer ended in silence") {
                Ok(delivery) => {
                    self.delivered.borrow_mut().insert(number(&delivery));
                    delivery.ack();
                }
                Err(error) => {
                    self.consumer_failure.replace(Some(error));
                    return;
                }
            }
        }
    }

    /// Waits until events that have yet to be appended have been delivered.
    async fn goes_on(&self) {
        let goal = self.appended.get() + SOME;
        until("the clients to go on", async || self.delivered.borrow().contains(&goal)).await;
    }

    async fn judge(&self, stored: &[u64], is_lagging: bool) {
        let kind = |failure: &RefCell<Option<Error>>| failure.borrow().as_ref().map(Error::kind);
        assert!(stored.iter().copied().eq(0..stored.len() as u64), "the log has a gap");
        let has_lost = (stored.len() as u64) < self.appended.get();
        assert!(has_lost || !is_lagging, "the replica lacked nothing");
        assert_eq!(kind(&self.producer_failure), has_lost.then_some(ErrorKind::Diverged));

        // A consumer may also have seen acks that were lost, though no event was.
        until("the consumer to finish or fail", async || {
            kind(&self.consumer_failure).is_some() || self.delivered.borrow().iter().eq(stored)
        })
        .await;
        let failure = kind(&self.consumer_failure);
        assert!(failure.is_none_or(|kind| kind == ErrorKind::Diverged), "{failure:?}");
        eprintln!(
            "{} events, of which {} are stored; {failure:?}",
            self.appended.get(),
            stored.len()
        );
    }
}
