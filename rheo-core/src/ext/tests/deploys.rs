//! Old and new code give one group different filters.

use super::{
    projector::{Model, plain, run},
    runner::noting,
    *,
};
use crate::ErrorKind;

const OUT: &str = "out";

struct Echo;

impl Workflow for Echo {
    type State = ();

    fn decide(&self, (): &mut (), input: &Record) -> Result<Vec<Emit>, Failure> {
        Ok(vec![Emit::now(event(number(input))).to(OUT)])
    }
}

fn echo() -> Processor {
    Processor::workflow(GROUP, Echo)
}

fn reactor() -> Processor {
    noting(GROUP, Duration::ZERO, |_| Ok(())).0
}

fn narrow() -> Filter {
    Filter::new().key("k0")
}

fn wide() -> Filter {
    narrow().key("k1")
}

async fn log_with_output() -> Log {
    let log = stream_of(0..0).await;
    log.create_stream(OUT).await.unwrap();
    log
}

async fn echoed(log: &Log) -> Vec<u64> {
    let mut numbers = numbers_in(log, OUT).await;
    numbers.sort_unstable();
    numbers
}

async fn filter_of(log: &Log) -> Filter {
    log.group(STREAM, GROUP).await.unwrap().filter
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_new_code_drops_is_gone() {
    let log = log_with_output().await;
    run(&log, echo().filter(narrow())).await.unwrap();
    log.append(STREAM, (0..10).map(event)).await.unwrap();
    run(&log, echo()).await.unwrap();
    assert_eq!(echoed(&log).await, Vec::from_iter(0..10));

    let (log, model) = (stream_of(0..10).await, Model::default());
    run(&log, plain(&model).filter(narrow())).await.unwrap();
    assert_eq!(model.get().await, [0, 5]);
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..10));
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_was_set_by_hand_stays() {
    let log = log_with_output().await;
    run(&log, echo()).await.unwrap();
    log.update_group(STREAM, GROUP).filter(narrow()).await.unwrap();
    log.append(STREAM, (0..10).map(event)).await.unwrap();
    run(&log, echo()).await.unwrap();
    assert_eq!(echoed(&log).await, [0, 5]);
}

#[tokio::test(start_paused = true)]
async fn old_code_that_restarts_does_not_narrow_the_filter() {
    let kinds: [fn() -> Processor; 2] = [echo, reactor];
    for kind in kinds {
        for wider in [wide(), Filter::new()] {
            let log = log_with_output().await;
            run(&log, kind().filter(narrow())).await.unwrap();
            run(&log, kind().filter(wider.clone())).await.unwrap();
            log.append(STREAM, (0..10).map(event)).await.unwrap();
            let halt = run(&log, kind().filter(narrow())).await.unwrap_err();
            assert!(halt.to_string().contains("Processor::version"), "{halt}");
            assert_eq!((filter_of(&log).await, lag(&log, GROUP).await), (wider, 10));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn old_code_that_is_running_leaves_a_wider_filters_events_to_the_new() {
    let log = log_with_output().await;
    let old = log.runner(STREAM).with(echo().filter(narrow())).await.unwrap();
    sleep(SECOND).await;
    run(&log, echo().filter(wide())).await.unwrap();
    log.append(STREAM, (0..10).map(event)).await.unwrap();
    assert_eq!(timeout(HOUR, old.halted()).await.unwrap().kind(), ErrorKind::Conflict);
    assert!(echoed(&log).await.is_empty());
    run(&log, echo().filter(wide())).await.unwrap();
    assert_eq!(echoed(&log).await, [0, 1, 5, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_higher_version_narrows_the_filter_and_lower_ones_stand_down() {
    let log = log_with_output().await;
    let old = log.runner(STREAM).with(echo()).await.unwrap();
    sleep(SECOND).await;
    let newer = || echo().filter(narrow()).version(1);
    run(&log, newer()).await.unwrap();
    log.append(STREAM, (0..10).map(event)).await.unwrap();
    timeout(HOUR, old.finished()).await.unwrap().unwrap();
    assert!(old.status()[0].superseded);

    run(&log, echo()).await.unwrap();
    assert_eq!((filter_of(&log).await, echoed(&log).await), (narrow(), vec![]));
    run(&log, newer()).await.unwrap();
    assert_eq!(echoed(&log).await, [0, 5]);
}
