//! A projector's group passes events that its read model lacks, or its code changes.

use std::sync::{Arc, Mutex};

use super::{
    projector::{List, Model, plain, rejecting, run},
    *,
};
use crate::{
    ErrorKind, Result,
    store::{CheckpointLock, ReadModel, Work},
};

/// A database that can be backed up and restored.
#[derive(Clone, Default)]
struct Database(Arc<Mutex<Contents>>);

type Contents = (Vec<u64>, Option<Vec<u8>>);

impl Database {
    fn backup(&self) -> Contents {
        self.0.lock().unwrap().clone()
    }

    fn restore(&self, backup: Contents) {
        *self.0.lock().unwrap() = backup;
    }

    fn projector(&self) -> Processor {
        Processor::projector(GROUP, self, List(|_| Ok(())))
    }
}

impl ReadModel for Database {
    type Tx = Vec<u64>;

    async fn transact(&self, _: &CheckpointLock, work: Work<Vec<u64>>) -> Result<()> {
        let (mut list, checkpoint) = self.backup();
        if let checkpoint @ Some(_) = work(&mut list, checkpoint).await {
            self.restore((list, checkpoint));
        }
        Ok(())
    }
}

async fn append(log: &Log, numbers: Range<u64>) {
    log.append(STREAM, numbers.map(event)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_group_that_was_sought_to_the_end_is_replayed() {
    let (log, model) = (log_of(0..20, Order::Strict).await, Model::default());
    for end in [20, 30] {
        log.seek_group(STREAM, GROUP, Start::End).await.unwrap();
        run(&log, plain(&model)).await.unwrap();
        assert_eq!(model.get().await, Vec::from_iter(0..end));
        append(&log, end..end + 10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_another_consumer_or_database_took_is_applied_in_order() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    run(&log, plain(&model)).await.unwrap();
    append(&log, 10..20).await;
    unsettled(&log).await;
    append(&log, 20..30).await;
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..30));

    append(&log, 30..40).await;
    run(&log, plain(&Model::default())).await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..40));
}

#[tokio::test(start_paused = true)]
async fn two_projectors_share_a_model() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    run(&log, plain(&model)).await.unwrap();
    run(&log, Processor::projector("other", &model, List(|_| Ok(())))).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter((0..10).chain(0..10)));
}

#[tokio::test(start_paused = true)]
async fn a_restored_database_catches_up_whether_or_not_its_projector_runs() {
    let (log, database) = (stream_of(0..10).await, Database::default());
    run(&log, database.projector()).await.unwrap();
    let backup = database.backup();
    append(&log, 10..20).await;
    run(&log, database.projector()).await.unwrap();
    database.restore(backup.clone());
    run(&log, database.projector()).await.unwrap();
    assert_eq!(database.backup().0, Vec::from_iter(0..20));

    let runner = log.runner(STREAM).with(database.projector()).await.unwrap();
    // First with a new event to show the gap, and then with none.
    for new in [20..21, 21..21] {
        sleep(SECOND).await;
        database.restore(backup.clone());
        append(&log, new).await;
        until(async || database.backup().0 == Vec::from_iter(0..21)).await;
    }
    runner.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_widened_filter_rebuilds() {
    let (log, model) = (stream_of(0..20).await, Model::default());
    let group = log.create_group(STREAM, GROUP).order(Order::Strict);
    group.filter(Filter::new().key("k0")).await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    log.update_group(STREAM, GROUP).filter(Filter::new()).await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..20));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_was_made_with_no_order_gets_one() {
    let (log, model) = (log_of(0..20, Order::Any).await, Model::default());
    let failed = Mutex::new(0);
    let fails_at_first = move |n| {
        let failed = &mut *failed.lock().unwrap();
        *failed += u32::from(n == 0);
        if n == 0 && *failed < 7 { Err(Failure::snooze(SECOND)) } else { Ok(()) }
    };
    run(&log, Processor::projector(GROUP, &model, List(fails_at_first))).await.unwrap();
    assert_eq!(log.group(STREAM, GROUP).await.unwrap().order, Order::Strict);
    assert_eq!(model.get().await, Vec::from_iter(0..20));
}

// The tests below need settings that a processor takes itself.

#[tokio::test(start_paused = true)]
async fn a_processor_takes_its_settings_and_keeps_its_order() {
    let (log, model) = (log_of(0..20, Order::PerKey).await, Model::default());
    let refused = run(&log, plain(&model)).await.unwrap_err();
    assert!(refused.to_string().contains("Processor::order"), "{refused}");

    let chosen = plain(&model).order(Order::Strict).max_attempts(3);
    let runner = log.runner(STREAM).with(chosen).await.unwrap();
    sleep(SECOND).await;
    log.update_group(STREAM, GROUP).order(Order::Any).lease(HOUR).await.unwrap();
    append(&log, 20..30).await;
    until(async || model.get().await == Vec::from_iter(0..30)).await;
    let group = log.group(STREAM, GROUP).await.unwrap();
    assert_eq!((group.order, group.max_attempts, group.lease), (Order::Strict, 3, HOUR));
    runner.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_chosen_start_a_discard_and_a_trim_are_no_gaps() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    let run_on_k0 = async |projector: Processor| {
        run(&log, projector.filter(Filter::new().key("k0"))).await.unwrap();
    };
    run_on_k0(plain(&model).start(Start::End)).await;
    append(&log, 10..30).await;
    run_on_k0(rejecting(&model, 15)).await;
    log.dead_letters(STREAM, GROUP).discard().await.unwrap();
    log.append(STREAM, [event(30).with_id("30")]).await.unwrap();
    log.reject(STREAM, GROUP, "30").await.unwrap();
    run_on_k0(plain(&model)).await;
    log.dead_letters(STREAM, GROUP).discard().await.unwrap();
    append(&log, 31..36).await;
    run_on_k0(plain(&model)).await;
    log.trim(STREAM).keep(0).await.unwrap();
    run_on_k0(plain(&model)).await;
    assert_eq!(model.get().await, [10, 20, 25, 35]);
}

#[tokio::test(start_paused = true)]
async fn discards_excuse_no_other_event() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    let fails = List(|n| if n < 5 { Err(Failure::reject("bad")) } else { Ok(()) });
    run(&log, Processor::projector(GROUP, &model, fails).block_on_dead(false)).await.unwrap();
    assert_eq!(log.dead_letters(STREAM, GROUP).discard().await.unwrap(), 5);
    append(&log, 10..13).await;
    unsettled(&log).await;
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(5..13));
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_is_discarded_at_once_does_not_come_back() {
    for failure in [Failure::reject("bad"), Failure::retry("bad")] {
        let (log, model) = (stream_of(0..5).await, Model::default());
        let fails = List(move |n| if n == 3 { Err(failure.clone()) } else { Ok(()) });
        let projector = Processor::projector(GROUP, &model, fails).block_on_dead(true);
        let projector = projector.max_attempts(2).retry_delay(Duration::ZERO);
        let runner = log.runner(STREAM).with(projector).await.unwrap();
        until(async || log.dead_letters(STREAM, GROUP).discard().await.unwrap() == 1).await;
        sleep(SECOND * 60).await;
        assert_eq!((model.get().await, dead(&log, GROUP).await), (vec![0, 1, 2, 4], vec![]));
        runner.close().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn under_a_filter_only_trimmed_events_that_passed_it_are_a_gap() {
    let (log, database) = (stream_of(0..11).await, Database::default());
    let projector = || database.projector().filter(Filter::new().key("k0").key("other"));
    run(&log, projector()).await.unwrap();
    let backup = database.backup();
    for (new, is_gap) in [(11..15, false), (15..19, true)] {
        append(&log, new).await;
        run(&log, projector()).await.unwrap();
        log.trim(STREAM).keep(0).await.unwrap();
        database.restore(backup.clone());
        let halt = run(&log, projector()).await.err();
        assert_eq!(halt.map(|it| it.to_string().contains("from 0:16")), is_gap.then_some(true));
    }
    run(&log, projector().accept_gaps()).await.unwrap();
    run(&log, projector()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn fewer_alternatives_are_a_narrower_filter() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    let keys = |keys: &[&str]| keys.iter().fold(Filter::new(), |filter, &key| filter.key(key));
    run(&log, plain(&model).filter(keys(&["k0", "k1", "k2"]))).await.unwrap();
    log.trim(STREAM).keep(0).await.unwrap();
    for narrower in [&["k0", "k1"][..], &["k0"]] {
        run(&log, plain(&model).filter(keys(narrower))).await.unwrap();
    }
    let wider = run(&log, plain(&model).filter(keys(&["k0", "k3"]))).await;
    assert_eq!(wider.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn a_gap_that_has_been_trimmed_halts_until_it_is_accepted() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    run(&log, plain(&model)).await.unwrap();
    append(&log, 10..20).await;
    unsettled(&log).await;
    append(&log, 20..22).await;
    log.trim(STREAM).keep(5).await.unwrap();
    let halt = run(&log, plain(&model)).await.unwrap_err();
    assert!(halt.kind() == ErrorKind::Invalid && halt.to_string().contains("from 0:11"), "{halt}");
    run(&log, plain(&model).accept_gaps()).await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter((0..10).chain(20..22)));
}

#[tokio::test(start_paused = true)]
async fn a_newer_version_rebuilds_once_and_an_older_one_stands_down() {
    struct Doubling;
    impl Projector<Vec<u64>> for Doubling {
        async fn apply(&mut self, list: &mut Vec<u64>, records: &[Record]) -> Result<(), Failure> {
            list.extend(records.iter().map(|record| 2 * number(record)));
            Ok(())
        }

        async fn reset(&mut self, list: &mut Vec<u64>) -> Result<(), Failure> {
            // Each reset leaves a mark.
            *list = vec![1; 1 + list.iter().filter(|&&n| n == 1).count()];
            Ok(())
        }
    }
    let (log, model) = (stream_of(2..20).await, Model::default());
    let old = log.runner(STREAM).with(plain(&model)).await.unwrap();
    sleep(SECOND).await;
    let newer = || Processor::projector(GROUP, &model, Doubling).version(1).max_attempts(4);
    run(&log, newer()).await.unwrap();
    append(&log, 20..30).await;
    timeout(HOUR, old.finished()).await.unwrap().unwrap();
    assert!(old.status()[0].superseded);

    run(&log, plain(&model).rebuild().max_attempts(9)).await.unwrap();
    assert_eq!(log.group(STREAM, GROUP).await.unwrap().max_attempts, 4);
    run(&log, newer()).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter([1].into_iter().chain((4..60).step_by(2))));
}

#[tokio::test(start_paused = true)]
async fn a_new_version_that_names_no_filter_has_none() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    run(&log, plain(&model).filter(Filter::new().event_type("other"))).await.unwrap();
    assert!(model.get().await.is_empty());
    run(&log, plain(&model).version(1)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..10));
}
