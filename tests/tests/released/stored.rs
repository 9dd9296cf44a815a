//! The work that each fixture was left in the middle of, and how a later release must finish it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rheo_core::{EventState, Format, prelude::*, store::ReadModel};
use rheo_tests::{
    suite::data::{number, numbers, sorted},
    wait::{until, within},
};

pub(crate) const STREAM: &str = "orders";
/// Has one event, which was committed through the outbox and never read.
pub(crate) const OUTBOX: &str = "outbox";

/// Leases, retries and timers outlast the dump, and are long over by the time that it is opened.
pub(crate) const WAIT: Duration = Duration::from_secs(20);

/// Event `n`, of five keys. It is spelled out here, so that it stays as the fixtures have it.
pub(crate) fn event(n: u64) -> Event {
    let event = Event::raw_json("placed", format!(r#"{{"n":{n}, "é":1.10}}"#)).unwrap();
    let time = Timestamp::from_microsecond(1_700_000_000_000_001 + n.cast_signed()).unwrap();
    let event = event.with_id(n.to_string()).with_key(format!("k{}", n % 5)).with_time(time);
    match n {
        14 => event.with_correlation("c").with_causation("d").with_producer("p"),
        15 => event.with_schema("s/1").with_header("h", "v"),
        _ => event,
    }
}

/// Notes what it is given.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<u64>>>);

impl<Tx: Send> Projector<Tx> for Seen {
    async fn apply(&mut self, _: &mut Tx, records: &[Record]) -> Result<(), Failure> {
        self.0.lock().unwrap().extend(numbers(records));
        Ok(())
    }
}

/// Counts a key's events, and sends the count on: after a wait, for event 10.
struct Tally;

impl Workflow for Tally {
    type State = u64;

    fn decide(&self, count: &mut u64, input: &Record) -> Result<Vec<Emit>, Failure> {
        *count += 1;
        let counted = Event::json("counted", count)?;
        Ok(match number(input) {
            10 => vec![Emit::after(WAIT, counted).to("counts")],
            30 => vec![Emit::now(counted).to("counts")],
            _ => vec![],
        })
    }
}

/// Runs both processors until they have caught up, and returns what the projector was given.
async fn process(log: &Log, model: &impl ReadModel) -> Vec<u64> {
    let seen = Seen::default();
    let runner = log.runner(STREAM).with(Processor::projector("seen", model, seen.clone()));
    let runner = runner.with(Processor::workflow("tally", Tally)).until_caught_up().await.unwrap();
    within("the processors to catch up", runner.finished()).await.unwrap();
    sorted(seen.0.lock().unwrap().clone())
}

/// Does the first half of the work. The consumer and the delivery must live until the dump is made.
pub(crate) async fn begin(log: &Log, model: &impl ReadModel) -> (Consumer, Delivery) {
    for name in [OUTBOX, "counts", "blobs"] {
        log.create_stream(name).await.unwrap();
    }
    let blob = |key: &str| Event::bytes("blob", vec![0, 255]).with_id(key).with_key(key);
    log.append("blobs", [blob("kept"), blob("erased")]).await.unwrap();
    log.erase("blobs", "erased").await.unwrap();

    log.create_stream(STREAM).partitions(2).await.unwrap();
    log.append(STREAM, (0..10).map(event)).await.unwrap();
    log.trim(STREAM).keep(0).await.unwrap();
    log.append(STREAM, (10..15).map(event)).await.unwrap();
    let group = log.create_group(STREAM, "busy").order(Order::PerKey);
    group.lease(WAIT).retry_delay(WAIT).await.unwrap();
    let mut consumer = log.consumer(STREAM, "busy").await.unwrap();
    let held = take(&mut consumer, 5).await.unwrap();
    until("the retry", async || log.lag(STREAM, "busy").await.unwrap().waiting() == 1).await;
    // Only what comes after a key's retry is parked.
    log.append(STREAM, (15..30).map(event)).await.unwrap();
    log.retain(STREAM).max_events(1000).await.unwrap();
    log.index_field(STREAM, Field::new("n")).await.unwrap();
    let late = Filter::new().type_like("*").field(Field::new("n").ge(28));
    log.create_group(STREAM, "late").filter(late).await.unwrap();
    log.pause_group(STREAM, "late").await.unwrap();
    assert_eq!(process(log, model).await.len(), 20);

    // The later events of the keys of 12 and 13 do not come.
    take(&mut consumer, 9).await;
    until("the verdicts", async || {
        let lag = log.lag(STREAM, "busy").await.unwrap();
        (lag.lag(), lag.dead()) == (8, 2)
    })
    .await;
    log.dead_letters(STREAM, "busy").id("16").discard().await.unwrap();
    (consumer, held)
}

/// Settles the next `count` deliveries, but for event 13, which it returns.
async fn take(consumer: &mut Consumer, count: usize) -> Option<Delivery> {
    let mut held = None;
    for _ in 0..count {
        let delivery = within("a delivery", consumer.next()).await.unwrap();
        match number(&delivery) {
            11 | 16 => delivery.reject("poison"),
            12 => delivery.retry("later"),
            13 => held = Some(delivery),
            _ => delivery.ack(),
        }
    }
    held
}

/// Checks that everything is as `begin` left it, and does the rest.
pub(crate) async fn finish(log: &Log, model: &impl ReadModel) {
    events_are_whole(log).await;

    let state = async |id| log.explain(STREAM, id).await.unwrap().groups.remove("busy").unwrap();
    let states = [state("11").await, state("12").await, state("13").await, state("17").await];
    let [dead, waiting, leased, parked] = &states;
    assert!(matches!(dead, EventState::Dead { reason, .. } if reason == "poison"), "{states:?}");
    assert!(matches!(waiting, EventState::Waiting { attempts: 1, .. }), "{states:?}");
    assert!(matches!(leased, EventState::InFlight { attempt: 1, .. }), "{states:?}");
    assert!(matches!(parked, EventState::Parked { .. }), "{states:?}");

    let answers = log.append(STREAM, [event(29), event(30)]).await.unwrap();
    assert_eq!((answers[0].is_duplicate(), answers[1].is_duplicate()), (true, false));
    assert_eq!(log.dead_letters(STREAM, "busy").redrive().await.unwrap().events, 1);
    let busy = drain(log, "busy").await;
    assert_eq!(sorted(busy.clone()), [11, 12, 13, 17, 18, 22, 23, 27, 28, 30]);
    assert!(busy.iter().filter(|&n| n % 5 == 2).is_sorted(), "a key is out of order: {busy:?}");
    assert!(log.group(STREAM, "late").await.unwrap().paused);
    log.resume_group(STREAM, "late").await.unwrap();
    assert_eq!(sorted(drain(log, "late").await), [28, 29, 30]);

    // The checkpoint and the journal must keep a replay from counting twice.
    for group in ["seen", "tally"] {
        log.seek_group(STREAM, group, Start::Beginning).await.unwrap();
    }
    assert_eq!(process(log, model).await, [30]);
    let counts = log.query("counts").await.unwrap();
    let counts = counts.iter().map(|count| count.decode::<u64>().unwrap());
    assert_eq!(sorted(counts), [1, 5]);
    log.close().await.unwrap();
}

async fn events_are_whole(log: &Log) {
    let events = async |stream| -> Vec<Event> {
        log.query(stream).await.unwrap().iter().map(|record| record.event().clone()).collect()
    };
    assert_eq!(events(STREAM).await, Vec::from_iter((10..30).map(event)));
    assert_eq!(events(OUTBOX).await, [event(0)]);
    let blobs = log.query("blobs").by_position().await.unwrap();
    let blobs: Vec<_> = blobs.iter().map(|blob| (blob.format(), blob.payload())).collect();
    assert_eq!(blobs, [(Format::Bytes, &[0, 255][..]), (Format::Erased, &[])]);

    let stream = log.stream(STREAM).await.unwrap();
    assert_eq!(stream.partitions.iter().map(|partition| partition.floor).sum::<u64>(), 10);
    assert_eq!(stream.retention.max_events, Some(1000));
    assert_eq!(numbers(&log.query(STREAM).field(Field::new("n").eq(17)).await.unwrap()), [17]);
}

/// Acks all that a group has, and returns it in the order in which it came.
async fn drain(log: &Log, group: &str) -> Vec<u64> {
    let consumer = log.consumer(STREAM, group).until_caught_up().await.unwrap();
    let acked = consumer.map(|delivery| (number(&delivery), delivery.ack()).0);
    within("the group to drain", acked.collect()).await
}
