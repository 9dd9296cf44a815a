//! Old and new code give one group different filters.

use super::{
    projector::{List, Model, plain, run},
    runner::noting,
    *,
};
use crate::{
    ErrorKind, Result,
    store::{CheckpointLock, ReadModel, Work},
};

const OUT: &str = "out";

struct Echo;

impl Workflow for Echo {
    type State = ();

    fn decide(&self, (): &mut (), input: &Record) -> Result<Vec<Emit>, Failure> {
        Ok(vec![Emit::now(event(number(input))).to(OUT)])
    }
}

/// A model that waits before each transaction, so that other code can act between two.
#[derive(Clone)]
struct Slow(Model);

impl ReadModel for Slow {
    type Tx = Vec<u64>;

    async fn transact(&self, lock: &CheckpointLock, work: Work<Vec<u64>>) -> Result<()> {
        sleep(SECOND * 5).await;
        self.0.transact(lock, work).await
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

#[tokio::test(start_paused = true)]
async fn a_projector_halts_when_old_code_puts_its_filter_back_and_then_makes_up_for_it() {
    // First with an event that the old filter lets through, and then with none.
    for (added, wanted) in [(10..12, &[10, 11][..]), (11..12, &[11][..])] {
        let (log, model) = (stream_of(0..10).await, Model::default());
        let new = log.runner(STREAM).with(plain(&model).filter(wide())).await.unwrap();
        until(async || model.get().await == [0, 1, 5, 6]).await;
        run(&log, plain(&model).filter(narrow())).await.unwrap();
        log.append(STREAM, added.map(event)).await.unwrap();
        let halt = timeout(HOUR, new.halted()).await.unwrap();
        assert!(halt.to_string().contains("Processor::version"), "{halt}");

        new.resume(GROUP).unwrap();
        let whole: Vec<u64> = [0, 1, 5, 6].iter().chain(wanted).copied().collect();
        until(async || model.get().await == whole).await;
        new.close().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_projector_takes_its_filter_back_from_a_lower_version_that_starts_before_its_reset() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    run(&log, plain(&model).filter(narrow())).await.unwrap();
    let newer = Processor::projector(GROUP, &Slow(model.clone()), List(|_| Ok(())));
    let new = log.runner(STREAM).with(newer.filter(wide()).version(1)).await.unwrap();
    until(async || filter_of(&log).await == wide()).await;
    run(&log, plain(&model).filter(narrow())).await.unwrap();
    assert_eq!(filter_of(&log).await, narrow());
    until(async || model.get().await == [0, 1, 5, 6]).await;
    new.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_was_set_by_hand_does_not_let_old_code_back_in() {
    for (version, halt) in [(0, Some(ErrorKind::Conflict)), (1, None)] {
        let log = log_with_output().await;
        let new = log.runner(STREAM).with(echo().filter(wide()).version(version)).await.unwrap();
        sleep(SECOND).await;
        let by_hand = wide().key("k2");
        log.update_group(STREAM, GROUP).filter(by_hand.clone()).await.unwrap();
        let old = run(&log, echo().filter(narrow())).await;
        assert_eq!((old.err().map(|it| it.kind()), filter_of(&log).await), (halt, by_hand));
        log.append(STREAM, (0..10).map(event)).await.unwrap();
        until(async || echoed(&log).await == [0, 1, 2, 5, 6, 7]).await;
        new.close().await.unwrap();
    }
}
