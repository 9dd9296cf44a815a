use std::{future::pending, io};

use futures::{sink, stream};

use super::*;
use crate::{ErrorKind, limits};

const OUT: &str = "out";

fn copy((): (), record: &Record) -> Result<[Event; 1], Failure> {
    Ok([record.event().clone()])
}

async fn out(log: &Log) -> Appender {
    log.create_stream(OUT).max_payload(100).await.unwrap();
    log.appender(OUT).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_redelivery_stores_nothing_twice() {
    let log = log_of(0..300, Order::Any).await;
    let derive = |n: u64, _: &Record| Ok((0..n % 3).map(move |_| Event::json("n", &n).unwrap()));
    for _ in 0..2 {
        let (source, sink) = (catching_up(&log).await.decode(), out(&log).await);
        tokio::spawn(source.pipe(sink, "copier", derive)).await.unwrap().unwrap();
        assert_eq!(lag(&log, GROUP).await, 0);
        // As if every ack had been lost.
        log.delete_group(STREAM, GROUP).await.unwrap();
        log.create_group(STREAM, GROUP).await.unwrap();
    }
    let stored = log.query(OUT).producer("copier").by_position().await.unwrap();
    let parent = log.query(STREAM).id(stored[0].causation().unwrap()).first().await.unwrap();
    assert_eq!((stored.len(), number(&parent.unwrap())), (300, 1));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_or_panics_sends_nothing_and_is_not_overtaken() {
    let log = log_of(0..200, Order::Strict).await;
    let mut failed_once = false;
    let derive = |(), record: &Record| match number(record) {
        50 if !std::mem::replace(&mut failed_once, true) => Err(Failure::retry("down")),
        60 => panic!("sixty"),
        70 => Ok(vec![event(70), event(70).with_key("k".repeat(limits::KEY_BYTES + 1))]),
        n => Ok(vec![event(n)]),
    };
    catching_up(&log).await.in_batches(64).pipe(out(&log).await, "p", derive).await.unwrap();
    assert_eq!(dead(&log, GROUP).await, [60, 70]);
    assert_eq!(
        numbers_in(&log, OUT).await,
        Vec::from_iter((0..200).filter(|n| ![60, 70].contains(n)))
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_acked_before_the_flush() {
    let (delivery, probe) = probed(1);
    let stuck = sink::unfold((), |(), _: Event| pending::<io::Result<()>>());
    let mut piping = Box::pin(stream::iter([delivery]).pipe(stuck, "p", copy));
    timeout(HOUR, &mut piping).await.unwrap_err();
    assert_eq!(probe.verdict(), None);
    drop(piping);
    assert!(matches!(probe.verdict(), Some(Verdict::Retry(_))));
}

#[tokio::test(start_paused = true)]
async fn a_failed_sink_costs_no_attempt() {
    let log = log_of(0..20, Order::Any).await;
    let failing = sink::unfold((), async |(), _: Event| Err(io::Error::other("disk on fire")));
    let error = catching_up(&log).await.pipe(failing, "p", copy).await.unwrap_err();
    assert_eq!(error.to_string(), "the sink failed: disk on fire");
    assert_eq!(unsettled(&log).await, Vec::from_iter((0..20).map(|n| (n, 1))));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_the_stream_refuses_does_not_end_the_pipe_for_ever() {
    let log = log_of(0..20, Order::Strict).await;
    let derive =
        |n: u64, _: &Record| Ok([if n == 9 { Event::bytes("n", vec![0; 101]) } else { event(n) }]);
    for expected in [Some(ErrorKind::Invalid), Some(ErrorKind::Invalid), None] {
        let batches = catching_up(&log).await.in_batches(8).map(Batch::decode);
        let ended = batches.pipe(out(&log).await, "p", derive).await;
        assert_eq!(ended.err().map(|error| error.kind()), expected);
    }
    assert_eq!((dead(&log, GROUP).await, numbers_in(&log, OUT).await.len()), (vec![9], 19));
}

#[tokio::test(start_paused = true)]
async fn a_batch_skips_what_is_lost_and_stops_where_asked() {
    let log = Log::memory();
    let (batch, probes): (Vec<_>, Vec<_>) = (0..4).map(probed).unzip();
    probes[0].lose_lease();
    let derive = |n: u64, _: &Record| if n == 2 { Err(Failure::stop("")) } else { Ok([event(n)]) };
    let piped = Batch::from_iter(batch).decode().pipe(&out(&log).await, "p", derive).await;

    assert_eq!(piped.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(numbers_in(&log, OUT).await, [1]);
    let verdicts: Vec<_> = probes.iter().map(Probe::verdict).collect();
    assert_eq!(
        verdicts,
        [None, Some(Verdict::Ack), Some(Verdict::Release), Some(Verdict::Release)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_fatal_fault_ends_the_pipe() {
    let log = log_of(0..0, Order::Any).await;
    let consumer = log.consumer(STREAM, GROUP).await.unwrap();
    log.delete_group(STREAM, GROUP).await.unwrap();
    let error = consumer.pipe(out(&log).await, "p", copy).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}
