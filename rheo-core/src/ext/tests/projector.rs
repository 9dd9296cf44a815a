use std::{future::pending, sync::Arc};

use tokio::time::Instant;

use super::*;
use crate::{
    ErrorKind, MemoryModel, Result,
    catalog::Catalog,
    store::{CheckpointLock, MemoryStore, ReadModel, Store},
};

pub(super) type Model = MemoryModel<Vec<u64>>;

/// Lists what it applies. It writes before it asks `answer`, so a failure must be rolled back.
pub(super) struct List<F>(pub(super) F);

impl<F: FnMut(u64) -> Result<(), Failure> + Send + 'static> Projector<Vec<u64>> for List<F> {
    async fn apply(&mut self, list: &mut Vec<u64>, records: &[Record]) -> Result<(), Failure> {
        list.extend(records.iter().map(|record| number(record)));
        records.iter().try_for_each(|record| self.0(number(record)))
    }

    async fn reset(&mut self, list: &mut Vec<u64>) -> Result<(), Failure> {
        list.clear();
        Ok(())
    }
}

fn listing(
    model: &Model,
    answer: impl FnMut(u64) -> Result<(), Failure> + Send + 'static,
) -> Processor {
    Processor::projector(GROUP, model, List(answer))
}

pub(super) fn rejecting(model: &Model, bad: u64) -> Processor {
    listing(model, move |n| if n == bad { Err(Failure::reject("bad")) } else { Ok(()) })
}

pub(super) fn plain(model: &Model) -> Processor {
    listing(model, |_| Ok(()))
}

pub(super) async fn run(log: &Log, processor: Processor) -> Result<()> {
    let runner = log.runner(STREAM).with(processor).until_caught_up().await?;
    timeout(HOUR, runner.finished()).await.unwrap()
}

async fn checkpoint_size(model: &Model) -> usize {
    let (sender, size) = tokio::sync::oneshot::channel();
    let lock = CheckpointLock { stream: STREAM.into(), name: GROUP.into(), lease: HOUR };
    let look = model.transact(
        &lock,
        Box::new(|_, stored| {
            sender.send(stored.unwrap().len()).unwrap();
            Box::pin(async { None })
        }),
    );
    look.await.unwrap();
    size.await.unwrap()
}

async fn sorted(model: &Model) -> Vec<u64> {
    let mut list = model.get().await;
    list.sort_unstable();
    list
}

#[tokio::test(start_paused = true)]
async fn an_event_that_comes_again_takes_effect_once() {
    let (log, model) = (stream_of(0..500).await, Model::default());
    run(&log, plain(&model)).await.unwrap();
    log.append(STREAM, (500..600).map(event)).await.unwrap();
    log.seek_group(STREAM, GROUP, Start::Beginning).await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..600));
}

#[tokio::test(start_paused = true)]
async fn a_group_out_of_strict_order_skips_nothing() {
    for order in [Order::Any, Order::PerKey] {
        let (log, model) = (log_of(0..200, order).await, Model::default());
        log.update_group(STREAM, GROUP).max_attempts(100).await.unwrap();
        let recovery = Instant::now() + SECOND * 5;
        let late = move |n| if n == 7 && Instant::now() < recovery { Err("down")? } else { Ok(()) };
        run(&log, listing(&model, late).order(order)).await.unwrap();
        assert!(!model.get().await.is_sorted());
        assert_eq!(sorted(&model).await, Vec::from_iter(0..200));
    }
}

#[tokio::test(start_paused = true)]
async fn a_redriven_dead_letter_applies_once_even_among_the_gaps_of_a_filter() {
    let (log, model) = (stream_of(0..20_000).await, Model::default());
    log.create_group(STREAM, GROUP)
        .order(Order::Strict)
        .filter(Filter::new().key("k0"))
        .await
        .unwrap();
    run(&log, rejecting(&model, 15).block_on_dead(false)).await.unwrap();
    assert_eq!((dead(&log, GROUP).await, model.get().await.len()), (vec![15], 3999));
    for n in (20_000..30_000).step_by(500) {
        log.append(STREAM, (n..n + 500).map(event)).await.unwrap();
        run(&log, plain(&model)).await.unwrap();
    }
    assert!(checkpoint_size(&model).await < 1000);

    log.dead_letters(STREAM, GROUP).redrive().await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    log.seek_group(STREAM, GROUP, Start::Beginning).await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(sorted(&model).await, Vec::from_iter((0..30_000).step_by(5)));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_rolled_back_and_halts() {
    let (log, model) = (stream_of(0..100).await, Model::default());
    let panicking = listing(&model, |n| if n == 60 { panic!("sixty") } else { Ok(()) });
    assert!(run(&log, panicking).await.unwrap_err().to_string().ends_with("panicked: sixty"));
    assert!(!model.get().await.contains(&60));
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..100));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_is_given_up_with_its_lease_or_its_runner() {
    struct Hanging;
    impl Projector<Vec<u64>> for Hanging {
        async fn apply(&mut self, list: &mut Vec<u64>, _: &[Record]) -> Result<(), Failure> {
            list.push(99);
            pending().await
        }
    }
    let (log, model) = (log_of(0..10, Order::Strict).await, Model::default());
    let runner =
        log.runner(STREAM).with(Processor::projector(GROUP, &model, Hanging)).await.unwrap();
    // Past the longest hold.
    sleep(SECOND * 1000).await;
    runner.close_within(SECOND).await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..10));

    let refused = run(&log, Processor::projector(GROUP, &model, Hanging).rebuild()).await;
    assert!(refused.unwrap_err().to_string().contains("implement Projector::reset"));
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_starts_afresh_even_beside_a_running_projector() {
    let (log, model) = (stream_of(0..300).await, Model::default());
    run(&log, rejecting(&model, 5)).await.unwrap();
    let other = log.runner(STREAM).with(plain(&model)).await.unwrap();
    sleep(SECOND).await;
    log.append(STREAM, (300..400).map(event)).await.unwrap();
    // It is closed before it can replay anything, and so leaves that to the other.
    let rebuilding = log.runner(STREAM).with(plain(&model).rebuild()).await.unwrap();
    rebuilding.close_within(Duration::ZERO).await.unwrap();
    until(async || model.get().await == Vec::from_iter(0..400)).await;
    other.close_within(SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_database_gets_everything_and_a_new_stream_is_refused() {
    let (log, model) = (stream_of(0..20).await, Model::default());
    run(&log, plain(&Model::default())).await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..20));

    let other = stream_of(50..60).await;
    assert_eq!(run(&other, plain(&model)).await.unwrap_err().kind(), ErrorKind::Conflict);
    run(&other, plain(&model).rebuild()).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(50..60));
}

#[tokio::test(start_paused = true)]
async fn a_trimmed_stream_is_not_rebuilt_from() {
    let (log, model) = (stream_of(0..20).await, Model::default());
    run(&log, plain(&model)).await.unwrap();
    log.trim(STREAM).keep(5).await.unwrap();
    assert_eq!(run(&log, plain(&model).rebuild()).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(model.get().await.len(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_trimmed_stream_is_not_replayed_into_an_empty_model() {
    let (log, empty) = (stream_of(0..20).await, Model::default());
    run(&log, plain(&Model::default())).await.unwrap();
    log.trim(STREAM).keep(5).await.unwrap();
    assert_eq!(run(&log, plain(&empty)).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert!(empty.get().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_restored_log_that_has_grown_past_the_checkpoint_is_refused() {
    let (store, restored) = (MemoryStore::default(), MemoryStore::default());
    let (log, model) = (Log::apart(Arc::new(store.clone())), Model::default());
    log.create_stream(STREAM).await.unwrap();
    let backup = store.load_stream(STREAM).await.unwrap().unwrap();
    log.append(STREAM, (0..20).map(event)).await.unwrap();
    run(&log, plain(&model)).await.unwrap();

    restored.create_stream(&backup.stream, &Catalog::new(vec![0]).row()).await.unwrap();
    let log = Log::apart(Arc::new(restored));
    log.append(STREAM, (100..130).map(event)).await.unwrap();
    assert_eq!(run(&log, plain(&model)).await.unwrap_err().kind(), ErrorKind::Diverged);
    assert_eq!(model.get().await, Vec::from_iter(0..20));
}
