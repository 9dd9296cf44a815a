//! Eight writers and four consumers, each with a client of its own, and the audit of their work.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Deref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::future::join_all;
use rheo_core::prelude::*;
use rheo_tests::wait::{until, within};
use tokio::task::JoinHandle;

pub(crate) const STREAM: &str = "s";
pub(crate) const PARTITIONS: u32 = 4;
const WRITERS: usize = 8;
const CONSUMERS: usize = 4;

/// `H` is a backend's handle.
pub(crate) struct Load<H> {
    pub(crate) log: H,
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
    consumers: Vec<(Log, JoinHandle<()>)>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    /// Batches that each writer has had acknowledged.
    batches: [AtomicUsize; WRITERS],
    acknowledged: Mutex<BTreeMap<String, Position>>,
    delivered: Mutex<HashSet<(String, Position)>>,
}

impl<H: Deref<Target = Log> + Into<Log>> Load<H> {
    pub(crate) async fn start(connect: impl AsyncFn() -> H) -> Self {
        let (log, shared) = (connect().await, Arc::<Shared>::default());
        log.create_stream(STREAM).partitions(PARTITIONS).await.unwrap();
        log.create_group(STREAM, "g").lease(Duration::from_secs(5)).await.unwrap();
        let (mut writers, mut consumers) = (Vec::new(), Vec::new());
        for writer in 0..WRITERS {
            writers.push(tokio::spawn(write(connect().await.into(), writer, shared.clone())));
        }
        for _ in 0..CONSUMERS {
            let log: Log = connect().await.into();
            consumers.push((log.clone(), tokio::spawn(consume(log, shared.clone()))));
        }
        Self { log, shared, writers, consumers }
    }

    /// Waits until every writer has had more batches acknowledged, and more has been delivered.
    pub(crate) async fn goes_on(&self) {
        let delivered = || self.shared.delivered.lock().unwrap().len();
        let before = delivered();
        let writers = self.shared.batches.iter().zip(&self.writers).map(async |(batches, task)| {
            // The first may have begun earlier.
            let goal = batches.load(SeqCst) + 2;
            until("a writer to go on", async || {
                assert!(!task.is_finished(), "a writer has failed");
                batches.load(SeqCst) >= goal
            })
            .await;
        });
        join_all(writers).await;
        until("the consumers to go on", async || delivered() > before).await;
    }

    /// Stops the load, and checks the log against what the writers and consumers were told.
    pub(crate) async fn audit(self) {
        self.shared.stop.store(true, SeqCst);
        for writer in self.writers {
            within("a writer to stop", writer).await.unwrap();
        }
        let records = self.log.query(STREAM).by_position().into_stream();
        let records: Vec<Record> = records.try_collect().await.unwrap();

        let (mut heads, mut last_of_key) = ([0; PARTITIONS as usize], BTreeMap::new());
        for record in &records {
            let head = &mut heads[record.position().partition() as usize];
            *head += 1;
            assert_eq!(record.position().sequence(), *head, "there is a gap");
            let number: u64 = record.decode().unwrap();
            assert!(last_of_key.insert(record.key(), number) < Some(number), "{record:?} is late");
        }
        let stored = records.iter().map(|record| (record.id().to_owned(), record.position()));
        let stored: BTreeMap<_, _> = stored.collect();
        assert_eq!(stored.len(), records.len(), "an event is stored twice");
        assert!(stored == *self.shared.acknowledged.lock().unwrap(), "an event is lost or moved");

        let delivered = || self.shared.delivered.lock().unwrap();
        until("every event to be delivered", async || delivered().len() >= stored.len()).await;
        assert!(*delivered() == HashSet::from_iter(stored), "what was delivered is not the log");
        for (log, consumer) in self.consumers {
            log.close().await.unwrap();
            consumer.await.unwrap();
        }
    }
}

/// Every other writer uses transactions. Each sends a batch again until it is acknowledged.
async fn write(log: Log, writer: usize, shared: Arc<Shared>) {
    for first in (0_u64..).step_by(4).take_while(|_| !shared.stop.load(SeqCst)) {
        let event = |n| Event::json("t", &n).unwrap().with_key(format!("{writer}-{}", n % 4));
        let events: Vec<_> = (first..first + 4).map(event).collect();
        let mut answers = Vec::new();
        for part in events.chunks(if writer.is_multiple_of(2) { 4 } else { 1 }) {
            answers.extend(loop {
                match log.append(STREAM, part.to_vec()).await {
                    Ok(answers) => break answers,
                    Err(error) => assert!(error.is_transient(), "{error:?}"),
                }
            });
        }
        let positions = answers.iter().map(|answer| answer.position());
        let ids = events.iter().map(|event| event.id().to_owned());
        shared.acknowledged.lock().unwrap().extend(ids.zip(positions));
        shared.batches[writer].fetch_add(1, SeqCst);
    }
    log.close().await.unwrap();
}

async fn consume(log: Log, shared: Arc<Shared>) {
    let mut consumer = log.consumer(STREAM, "g").await.unwrap();
    while let Some(delivery) = consumer.next().await {
        shared.delivered.lock().unwrap().insert((delivery.id().to_owned(), delivery.position()));
        delivery.ack();
    }
    consumer.control().closed().await.unwrap();
}
