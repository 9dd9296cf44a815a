use super::*;
use crate::{ErrorKind, Result};

const OUT: &str = "out";

/// Emits each key's running total, `delay` after each input.
struct Totals {
    delay: Duration,
}

impl Workflow for Totals {
    type State = (u64, Option<u64>);

    fn decide(
        &self,
        (total, last): &mut Self::State,
        input: &Record,
    ) -> Result<Vec<Emit>, Failure> {
        let n = number(input);
        assert_ne!(last.replace(n), Some(n), "an input was decided on top of its own state");
        *total += n;
        match n {
            666 => Err(Failure::reject("bad")),
            999 => panic!("worse"),
            _ => Ok(vec![Emit::after(self.delay, Event::json("total", total)?).to(OUT)]),
        }
    }
}

fn totals(delay: Duration) -> Processor {
    Processor::workflow("totals", Totals { delay }).block_on_dead(false)
}

async fn log_with(numbers: impl IntoIterator<Item = u64>) -> Log {
    let log = stream_of(0..0).await;
    log.create_stream(OUT).await.unwrap();
    // Each is backdated to before the last.
    let at = |n| Timestamp::from_second(1_000_000 - n as i64).unwrap();
    log.append(STREAM, numbers.into_iter().map(|n| event(n).with_key("k").with_time(at(n))))
        .await
        .unwrap();
    log
}

async fn run(log: &Log, delay: Duration) -> Result<()> {
    let runner = log.runner(STREAM).with(totals(delay)).until_caught_up().await?;
    timeout(SECOND * 60, runner.finished()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn backdated_and_repeated_inputs_are_decided_once_in_order() {
    let log = log_with([1, 2, 666, 3]).await;
    run(&log, Duration::ZERO).await.unwrap();
    log.append(STREAM, [event(4).with_key("k"), event(5), Event::json("n", &6).unwrap()])
        .await
        .unwrap();
    log.seek_group(STREAM, "totals", Start::Beginning).await.unwrap();
    run(&log, Duration::ZERO).await.unwrap();

    let of = async |key| log.query(OUT).key(key).by_position().await.unwrap();
    assert_eq!(Vec::from_iter(of("k").await.iter().map(|it| number(it))), [1, 3, 6, 10]);
    assert_eq!(of("k0").await.len(), 1);
    assert!(dead(&log, "totals").await.ends_with(&[666, 6]));
}

#[tokio::test(start_paused = true)]
async fn a_decision_that_could_not_be_sent_is_sent_on_resuming() {
    let log = log_with([1, 2]).await;
    log.delete_stream(OUT).await.unwrap();
    assert_eq!(run(&log, Duration::ZERO).await.unwrap_err().kind(), ErrorKind::NotFound);
    log.create_stream(OUT).await.unwrap();
    run(&log, Duration::ZERO).await.unwrap();
    assert_eq!(numbers_in(&log, OUT).await, [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_input_that_makes_the_state_too_large_is_rejected_with_the_cause() {
    struct Growing;

    impl Workflow for Growing {
        type State = String;

        fn decide(&self, state: &mut String, input: &Record) -> Result<Vec<Emit>, Failure> {
            state.push_str(&"x".repeat(number(input) as usize));
            Ok(vec![Emit::now(Event::json("length", &state.len())?).to(OUT)])
        }
    }

    let log = log_with([1, crate::limits::PAYLOAD_BYTES as u64, 2]).await;
    let growing = Processor::workflow("growing", Growing).block_on_dead(false);
    let runner = log.runner(STREAM).with(growing).until_caught_up().await.unwrap();
    timeout(SECOND * 60, runner.finished()).await.unwrap().unwrap();
    assert_eq!(numbers_in(&log, OUT).await, [1, 3]);
    let reason = &log.dead_letters(STREAM, "growing").await.unwrap()[0].reason;
    assert!(reason.contains("new state") && reason.contains("limit"), "{reason}");
}

#[tokio::test(start_paused = true)]
async fn a_panic_halts_at_its_input() {
    let log = log_with([1, 999, 2]).await;
    assert!(run(&log, Duration::ZERO).await.unwrap_err().to_string().ends_with("panicked: worse"));
    assert_eq!((numbers_in(&log, OUT).await, lag(&log, "totals").await), (vec![1], 2));
}

#[tokio::test(start_paused = true)]
async fn a_delayed_event_outlives_its_runner_and_comes_once_when_due() {
    let log = log_with([7]).await;
    run(&log, HOUR).await.unwrap();
    sleep(HOUR - SECOND * 10).await;
    log.seek_group(STREAM, "totals", Start::Beginning).await.unwrap();
    run(&log, HOUR).await.unwrap();
    assert!(numbers_in(&log, OUT).await.is_empty());

    sleep(SECOND * 11).await;
    run(&log, HOUR).await.unwrap();
    let sent = log.query(OUT).await.unwrap();
    let input = log.query(STREAM).first().await.unwrap().unwrap();
    assert_eq!((sent.len(), sent[0].causation(), sent[0].key()), (1, Some(input.id()), Some("k")));
}

#[tokio::test(start_paused = true)]
async fn a_seek_sends_no_emit_again_once_it_has_been_trimmed() {
    let log = log_with([1, 2]).await;
    run(&log, Duration::ZERO).await.unwrap();
    assert_eq!(log.trim(OUT).keep(0).await.unwrap().events, 2);
    log.seek_group(STREAM, "totals", Start::Beginning).await.unwrap();
    run(&log, Duration::ZERO).await.unwrap();
    assert!(numbers_in(&log, OUT).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_seek_brings_back_no_timer_that_was_sent_or_cancelled() {
    let (log, delay, schedule) = (log_with([1, 2]).await, SECOND * 100, "in.rheo-scheduled");
    let host = async || {
        let runner = log.runner(STREAM).with(totals(delay)).await.unwrap();
        sleep(delay * 2).await;
        runner.close().await.unwrap();
    };
    run(&log, delay).await.unwrap();
    let first = log.scheduled(STREAM).next().await.unwrap().unwrap();
    assert!(log.unschedule(STREAM, first.event.id()).await.unwrap());
    host().await;
    assert_eq!(log.trim(OUT).keep(0).await.unwrap().events, 1);
    assert!(log.trim(schedule).keep(0).await.unwrap().events >= 2, "both timers must go");

    log.seek_group(STREAM, "totals", Start::Beginning).await.unwrap();
    host().await;
    assert!(numbers_in(&log, OUT).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn its_state_is_not_trimmed_and_its_group_needs_an_order() {
    let log = log_with([1, 2]).await;
    run(&log, Duration::ZERO).await.unwrap();
    log.trim("in.totals.state").keep(1).await.unwrap_err();

    let unordered = log.runner(STREAM).with(totals(HOUR).order(Order::Any));
    assert_eq!(unordered.await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_workflow_runs_on_a_plain_list() {
    let emitted = Totals { delay: HOUR }.test([1, 2, 6].map(event)).unwrap();
    assert_eq!(Vec::from_iter(emitted.iter().map(|it| number(it.event()))), [1, 2, 7]);
    assert_eq!((emitted[0].delay(), emitted[0].stream()), (HOUR, Some(OUT)));
}

#[tokio::test(start_paused = true)]
async fn a_decision_that_could_not_be_sent_is_not_committed() {
    let log = stream_of(0..0).await;
    log.create_stream(OUT).max_payload(1).await.unwrap();
    log.append(STREAM, [1, 50, 2].map(|n| event(n).with_key("k"))).await.unwrap();
    run(&log, Duration::ZERO).await.unwrap();
    assert_eq!((dead(&log, "totals").await, numbers_in(&log, OUT).await), (vec![50], vec![1, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_could_share_a_journal_is_refused() {
    let dotted = Processor::workflow("eu.totals", Totals { delay: Duration::ZERO });
    let error = log_with([]).await.runner(STREAM).with(dotted).await.unwrap_err();
    assert!(error.to_string().contains("cannot have a dot"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_journal_or_a_timer_of_a_newer_format_halts_it() {
    for part in ["state", "timers"] {
        let log = log_with([1]).await;
        run(&log, Duration::ZERO).await.unwrap();
        log.create_stream("in.totals.timers").await.unwrap();
        log.create_group("in.totals.timers", "timers").await.unwrap();
        let newer = Event::json("t", &()).unwrap().with_key("k").with_schema("rheo.workflow/3");
        log.append(&format!("{STREAM}.totals.{part}"), [newer]).await.unwrap();
        log.append(STREAM, [event(2).with_key("k")]).await.unwrap();

        let error = run(&log, Duration::ZERO).await.unwrap_err();
        assert!(error.to_string().contains("rheo.workflow/3"), "{error}");
    }
}
