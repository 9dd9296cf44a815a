//! The largest ledgers that the first release could write are converted, and lose nothing.

use std::{sync::Arc, time::Duration};

use rheo_core::{
    EventState,
    prelude::*,
    store::{Ledgers, MemoryStore, Store},
};
use rheo_tests::{
    faulty::{Call, FaultyStore},
    format1::{Entry, Ledger, Parked, State, hash},
    suite::data::{dealt, number, one, sorted},
};
use tokio::time::timeout;

const STREAM: &str = "orders";
const GROUP: &str = "billing";
const HOUR: Duration = Duration::from_hours(1);

/// The release kept up to 64 different reasons.
const REASONS: u64 = 64;

/// How long event `n` has to wait. No two are due together, so each has an entry of its own.
fn wait(n: u64) -> Duration {
    HOUR + Duration::from_millis(n * 7919 % 131_072)
}

fn attempts(n: u64) -> u32 {
    1 + n as u32 % 3
}

fn reason(n: u64) -> String {
    format!("failure {}", n % REASONS)
}

struct Upgraded {
    log: Log,
    store: Arc<FaultyStore>,
    stuck: u64,
    events: u64,
}

impl Upgraded {
    /// The first `stuck` events wait, each with a key of its own and `parked` more events of that key.
    async fn new(order: Order, stuck: u64, parked: u64) -> Self {
        let store = FaultyStore::new(Arc::new(MemoryStore::default()));
        let (log, events) = (Log::new(store.clone()), stuck * (1 + parked));
        log.create_stream(STREAM).await.unwrap();
        let appender = log.appender(STREAM).await.unwrap();
        futures::stream::iter(dealt(stuck, 0..events)).map(Ok).forward(appender).await.unwrap();
        // Only core can make a row, and this has it make one.
        log.create_group(STREAM, GROUP).order(order).await.unwrap();
        log.update_group(STREAM, GROUP).max_attempts(9).await.unwrap();
        let mut row = store.seen().ledger.unwrap();
        let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
        let now = store.snapshot(&stream, Ledgers::None, &[]).await.unwrap().now;

        let entry = |n| Entry {
            attempts: attempts(n),
            reason: Some(n % REASONS),
            ..Entry::of(n + 1, State::Waiting { until: now + wait(n).as_micros() as i64 })
        };
        let mut ledger = Ledger {
            epoch: row.epoch,
            version: 1000,
            order: (order == Order::PerKey).into(),
            cursor: events + 1,
            anchor: Some((events, hash(&(events - 1).to_string()))),
            reasons: (0..REASONS).map(reason).collect(),
            entries: (0..stuck).map(entry).collect(),
            ..Ledger::default()
        };
        for n in (0..stuck).filter(|_| order == Order::PerKey) {
            let (key, first, last) =
                (hash(&format!("k{n}")), n + stuck + 1, n + parked * stuck + 1);
            ledger.keys.push((n + 1, key));
            ledger.parked.push((key, Parked { first, last, count: parked, trimmed: false }));
        }
        let written = row.blob.tag;
        (row.blob.tag.0, row.blob.bytes) = (written.0 ^ 1, ledger.to_bytes().into());
        store.swap_ledger(&stream, Some(written), &row).await.unwrap();
        Self { log, store, stuck, events }
    }

    /// The version and the size of the ledger that was last written.
    fn stored(&self) -> (u8, usize) {
        let bytes = self.store.seen().ledger.unwrap().blob.bytes;
        (bytes[0], bytes.len())
    }

    async fn looking_converts_nothing(&self) {
        assert_eq!(self.log.lag(STREAM, GROUP).await.unwrap().waiting(), self.events);
        assert_eq!((self.stored().0, self.store.calls(Call::PutPages)), (1, 0));
    }

    /// Sees that the ledger is small now, and that every event is as it was.
    async fn finish(&self) {
        let (version, bytes) = self.stored();
        assert!(version == 2 && bytes < 1000, "format {version}, of {bytes} bytes");
        assert_eq!(self.log.lag(STREAM, GROUP).await.unwrap().waiting(), self.events);
        let sample = self.log.pending(STREAM, GROUP).limit(2000).await.unwrap();
        assert!(sample.iter().map(|it| number(it)).eq(0..2000));
        for (n, pending) in (0..).zip(sample) {
            let EventState::Waiting { attempts: failed, reason: why, due_in, .. } = pending.state
            else {
                panic!("{pending:?} does not wait");
            };
            assert_eq!((failed, why), (attempts(n), Some(reason(n))));
            assert!(due_in.abs_diff(wait(n)) < Duration::from_secs(10), "{n} is due in {due_in:?}");
        }

        self.store.skew_clock((HOUR * 2).try_into().unwrap());
        let mut consumer = self.log.consumer(STREAM, GROUP).until_caught_up().await.unwrap();
        let (mut seen, mut next_of_key) = (Vec::new(), Vec::from_iter(0..self.stuck));
        while let Some(delivery) = timeout(HOUR / 60, consumer.next()).await.expect("it stalled") {
            let n = number(&delivery);
            assert_eq!(delivery.attempt(), if n < self.stuck { attempts(n) + 1 } else { 1 });
            let expected = &mut next_of_key[(n % self.stuck) as usize];
            assert_eq!(n, std::mem::replace(expected, n + self.stuck), "its key is out of order");
            seen.push(n);
            delivery.ack();
        }
        assert!(sorted(seen).into_iter().eq(0..self.events));
        consumer.control().closed().await.unwrap();
        assert_eq!(self.log.lag(STREAM, GROUP).await.unwrap().lag(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_converts_a_format_1_ledger_of_131_072_waiting_events() {
    let upgraded = Upgraded::new(Order::Any, 131_072, 0).await;
    upgraded.looking_converts_nothing().await;
    // The release handed out nothing more at this size.
    upgraded.log.append(STREAM, [one(131_072)]).await.unwrap();
    let mut consumer = upgraded.log.consumer(STREAM, GROUP).await.unwrap();
    let healthy = timeout(HOUR / 60, consumer.next()).await.expect("it stalled").unwrap();
    assert_eq!(number(&healthy), 131_072);
    healthy.ack_confirmed().await.unwrap();
    drop(consumer);
    upgraded.finish().await;
}

#[tokio::test(start_paused = true)]
async fn an_operator_converts_a_format_1_ledger_of_32_768_stuck_keys() {
    let upgraded = Upgraded::new(Order::PerKey, 32_768, 2).await;
    upgraded.looking_converts_nothing().await;
    upgraded.log.update_group(STREAM, GROUP).max_attempts(10).await.unwrap();
    upgraded.finish().await;
}
