//! What an export takes along beside the events.

use std::time::Duration;

use futures::stream;
use rheo_core::{ErrorKind, prelude::*};

use crate::suite::{Case, companions, data::*, paged, steps::*};

tests![
    settings_the_policy_and_indexes_move_with_a_stream,
    a_dead_letter_whose_event_was_trimmed_moves_too,
    dead_letters_that_go_during_an_export_leave_their_events_waiting,
    a_second_import_updates_a_group_unless_it_has_consumed_here,
    a_second_import_goes_on_where_the_policy_has_trimmed,
    a_second_import_starts_no_trim_and_refuses_a_group_that_one_has_overtaken,
    workflow_state_scheduled_events_and_snapshots_move_under_any_name,
    a_group_is_not_seen_until_all_of_it_is_imported,
];
tests![with pages of 8: waiting_events_and_stuck_keys_move_out_of_their_pages_and_back];

async fn copy(from: &Log, to: &Log) {
    let export = from.export(STREAM).await.unwrap();
    to.import(STREAM, export.manifest(), export).await.unwrap();
}

async fn in_memory(events: impl Iterator<Item = Event>) -> Log {
    let log = Log::memory();
    log.create_stream(STREAM).await.unwrap();
    log.append(STREAM, events).await.unwrap();
    log.create_group(STREAM, GROUP).await.unwrap();
    log
}

/// Settles the next `count` events of `group`.
async fn handle(log: &Log, group: &str, count: usize, settle: impl Fn(Delivery)) {
    let mut consumer = log.consumer(STREAM, group).await.unwrap();
    for _ in 0..count {
        settle(next(&mut consumer).await);
    }
    paged::close(consumer).await;
}

async fn settings_the_policy_and_indexes_move_with_a_stream(case: Case) {
    let (source, log, back) = (in_memory(numbered(0..5)).await, case.log().await, Log::memory());
    let filter = Filter::new().event_type("numbered").field(Field::new("n").gt(1));
    let group = source.create_group(STREAM, "tuned").order(Order::PerKey).filter(filter);
    group.start(Start::End).max_attempts(3).lease(HOUR).block_on_dead(true).await.unwrap();
    source.pause_group(STREAM, "tuned").await.unwrap();
    source.retain(STREAM).max_age(HOUR).max_events(100).await.unwrap();
    let fields = [Field::nested(["", "it's \\ 100%", "$a.b", "7", "Zoë"]), Field::new("n")];
    for field in &fields {
        source.index_field(STREAM, field.clone()).await.unwrap();
    }
    copy(&source, &log).await;
    copy(&log, &back).await;
    for log in [&log, &back] {
        assert_eq!(log.stream(STREAM).await.unwrap(), source.stream(STREAM).await.unwrap());
        assert_eq!(log.groups(STREAM).await.unwrap(), source.groups(STREAM).await.unwrap());
    }
    let store = case.store().await;
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let indexed = store.indexed_fields(&stream).await.unwrap();
    assert_eq!(sorted(indexed.iter().map(Field::path)), fields.each_ref().map(Field::path));

    let export = log.export(STREAM).events_only().await.unwrap();
    back.import("plain", export.manifest(), export).await.unwrap();
    let plain = back.stream("plain").await.unwrap();
    assert_eq!((plain.events(), plain.groups.len(), plain.retention.max_age), (5, 0, None));
}

async fn a_dead_letter_whose_event_was_trimmed_moves_too(case: Case) {
    let (source, log) =
        (in_memory([full_event()].into_iter().chain(numbered(1..4))).await, case.log().await);
    handle(&source, GROUP, 4, |delivery| delivery.reject("bad")).await;
    source.trim(STREAM).keep(0).await.unwrap();
    source.dead_letters(STREAM, GROUP).id("1").redrive().await.unwrap();
    copy(&source, &log).await;
    assert_eq!(dead_letters(&log).await, dead_letters(&source).await);
    assert_eq!(numbers(&drain(&log).await), [1]);
    assert_eq!(log.dead_letters(STREAM, GROUP).redrive().await.unwrap().events, 3);
    assert_eq!(drain(&log).await.len(), 3);
}

async fn dead_letters_that_go_during_an_export_leave_their_events_waiting(case: Case) {
    let (source, log) = (in_memory(dealt(2, 0..4)).await, case.log().await);
    source.update_group(STREAM, GROUP).order(Order::PerKey).block_on_dead(true).await.unwrap();
    handle(&source, GROUP, 2, |delivery| delivery.reject("bad")).await;
    source.dead_letters(STREAM, GROUP).id("0").redrive().await.unwrap();
    let export = source.export(STREAM).await.unwrap();
    source.dead_letters(STREAM, GROUP).discard().await.unwrap();
    drain(&source).await;

    log.import(STREAM, export.manifest(), export).await.unwrap();
    assert_eq!(log.trim(STREAM).keep(0).await.unwrap().events, 0);
    assert_eq!(sorted(numbers(&drain(&log).await)), [0, 1, 2, 3]);
}

async fn a_second_import_updates_a_group_unless_it_has_consumed_here(case: Case) {
    let (source, log) = (in_memory(numbered(0..10)).await, case.log_with(1, []).await);
    source.create_group(STREAM, "early").await.unwrap();
    // As an application does when it starts.
    log.create_group(STREAM, GROUP).await.unwrap();
    handle(&source, GROUP, 2, |delivery| delivery.reject("bad")).await;
    copy(&source, &log).await;
    assert_eq!(deaths(&log).await.len(), 2);
    handle(&log, "early", 6, Delivery::ack).await;

    source.append(STREAM, numbered(10..12)).await.unwrap();
    source.dead_letters(STREAM, GROUP).limit(1).discard().await.unwrap();
    source.update_group(STREAM, GROUP).max_attempts(2).await.unwrap();
    handle(&source, GROUP, 5, Delivery::ack).await;
    handle(&source, "early", 3, Delivery::ack).await;
    copy(&source, &log).await;
    assert_eq!(log.group(STREAM, GROUP).await.unwrap().max_attempts, 2);
    assert_eq!(dead_letters(&log).await, dead_letters(&source).await);
    assert_eq!(numbers(&drain(&log).await), Vec::from_iter(7..12));
    assert_eq!(numbers(&drain_group(&log, "early").await), Vec::from_iter(6..12));
    assert!(case.logged().contains("has already consumed events in this log"));
}

async fn a_second_import_goes_on_where_the_policy_has_trimmed(case: Case) {
    let (source, log) = (in_memory(numbered(0..10)).await, case.log().await);
    handle(&source, GROUP, 10, Delivery::ack).await;
    source.retain(STREAM).max_age(HOUR).await.unwrap();
    copy(&source, &log).await;
    assert_eq!(log.trim(STREAM).keep(0).await.unwrap().events, 10);
    source.retain(STREAM).await.unwrap();
    source.append(STREAM, numbered(10..12)).await.unwrap();
    copy(&source, &log).await;
    assert_eq!(numbers(&drain(&log).await), [10, 11]);
    assert_eq!(log.stream(STREAM).await.unwrap().retention.max_age, None);

    // Another stream's events must not be taken for those that were trimmed.
    let export = in_memory(numbered(50..70)).await.export(STREAM).await.unwrap();
    fails(ErrorKind::Conflict, log.import(STREAM, export.manifest(), export).await);
}

async fn a_second_import_starts_no_trim_and_refuses_a_group_that_one_has_overtaken(case: Case) {
    let (source, log) = (in_memory(numbered(0..10)).await, case.log().await);
    handle(&source, GROUP, 10, Delivery::ack).await;
    source.retain(STREAM).max_events(10).await.unwrap();
    copy(&source, &log).await;
    source.create_group(STREAM, "late").await.unwrap();
    source.append(STREAM, numbered(10..3000)).await.unwrap();
    let export = source.export(STREAM).await.unwrap();
    let manifest = export.manifest();
    // A trim would have time to go by the groups of the first copy.
    let slow = export.enumerate().then(async |(count, record)| {
        if count == 3000 {
            tokio::time::sleep(MOMENT * 50).await;
        }
        record
    });
    log.import(STREAM, manifest, slow).await.unwrap();
    assert_eq!(log.lag(STREAM, "late").await.unwrap().lag(), 3000);

    log.delete_group(STREAM, "late").await.unwrap();
    assert_eq!(log.trim(STREAM).await.unwrap().events, 10);
    let export = source.export(STREAM).await.unwrap();
    let error = fails(ErrorKind::Conflict, log.import(STREAM, export.manifest(), export).await);
    assert_mentions(&error, ["late", "trimmed from this log"]);
}

async fn workflow_state_scheduled_events_and_snapshots_move_under_any_name(case: Case) {
    let (source, log) = (Log::memory(), case.log().await);
    source.create_stream("old").partitions(2).await.unwrap();
    for text in ["first", "second"] {
        companions::fill(&source, "old", "ann", text).await;
        let export = source.export("old").await.unwrap();
        log.import(STREAM, export.manifest(), export).await.unwrap();
    }
    let snapshots =
        async |log: &Log, of| log.query(&format!("{of}.rheo-snapshots")).count().await.unwrap();
    assert_eq!(snapshots(&log, STREAM).await, snapshots(&source, "old").await.max(1));

    let done = companions::notes(&log, STREAM).execute("ann", "third".into()).await;
    assert_eq!(done.unwrap().unwrap().state.0.len(), 5);
    companions::run_workflow(&log, STREAM).await;
    let counts = found(log.query(companions::COUNTS)).await;
    assert_eq!(Vec::from_iter(counts.iter().map(|it| it.decode::<u64>().unwrap())), [5]);

    let (later, _) = case.log_after(HOUR * 2).await;
    companions::run_workflow(&later, STREAM).await;
    assert_eq!(log.query(STREAM).event_type("later").count().await.unwrap(), 7);
}

async fn a_group_is_not_seen_until_all_of_it_is_imported(case: Case) {
    let (source, log) = (in_memory(numbered(0..5)).await, case.log().await);
    handle(&source, GROUP, 2, |delivery| delivery.reject("bad")).await;
    let export = source.export(STREAM).await.unwrap();
    let (manifest, all): (_, Vec<_>) = (export.manifest(), export.try_collect().await.unwrap());
    let import = async |count: usize| {
        log.import(STREAM, manifest.clone(), stream::iter(all[..count].to_vec()).map(Ok)).await
    };
    for count in 5..all.len() {
        assert_mentions(&fails(ErrorKind::Invalid, import(count).await), ["ends early"]);
        assert_eq!(log.groups(STREAM).await.unwrap(), []);
    }
    import(all.len()).await.unwrap();
    assert_eq!((deaths(&log).await.len(), numbers(&drain(&log).await)), (2, vec![2, 3, 4]));
}

async fn waiting_events_and_stuck_keys_move_out_of_their_pages_and_back(case: Case) {
    let (log, away) = (paged::with_stuck_keys(&case).await, Log::memory());
    log.append(STREAM, keyed("held", 900..902)).await.unwrap();
    let mut consumer = consumer(&log).await;
    let held = next(&mut consumer).await;
    let reasons = async |log: &Log| {
        let pending = log.pending(STREAM, GROUP).await.unwrap().into_iter();
        Vec::from_iter(
            pending.filter_map(|it| Some(it.state.to_string().split_once(": ")?.1.to_owned())),
        )
    };
    let before = reasons(&log).await;
    copy(&log, &away).await;
    held.snooze(Duration::ZERO);
    paged::close(consumer).await;

    log.delete_stream(STREAM).await.unwrap();
    copy(&away, &log).await;
    copy(&away, &log).await;
    assert_eq!((before.len() as u64, &before), (paged::KEYS / 2, &reasons(&log).await));
    let Counts { lag, in_flight, .. } = lag(&log).await;
    assert_eq!((lag, in_flight), (4 * paged::KEYS + 2, 0));
    paged::assert_left(&case, Order::PerKey, (0..4 * paged::KEYS).chain(900..902)).await;
}
