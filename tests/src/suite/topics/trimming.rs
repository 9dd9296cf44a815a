//! Trims that are asked for.

use std::collections::BTreeMap;

use rheo_core::{ErrorKind, Trimmed, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, rows, steps::*},
    wait::until,
};

tests![
    nothing_goes_without_a_policy_or_a_count,
    a_trim_keeps_the_newest_events_across_uneven_partitions,
    a_trim_spares_what_any_group_needs_and_names_the_group,
    a_trim_and_a_group_being_created_cannot_miss_each_other,
    a_stuck_key_survives_a_crash_and_a_trim,
    a_filtered_group_holds_no_trim_back,
    an_emptied_stream_reuses_no_position,
    a_forced_trim_tells_the_group_what_it_missed,
    a_trim_whose_reply_is_lost_is_counted_once,
    the_next_trim_deletes_what_a_crashed_one_left,
    trim_and_lag_scan_nothing_and_delete_in_steps,
];

fn by_group<const N: usize>(counts: [(&str, u64); N]) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(group, count)| (group.to_owned(), count)).collect()
}

async fn keep(log: &Log, events: u64) -> Trimmed {
    log.trim(STREAM).keep(events).await.unwrap()
}

async fn nothing_goes_without_a_policy_or_a_count(case: Case) {
    let log = case.log_with(2, numbered(0..10)).await;
    assert_eq!(log.trim(STREAM).force().await.unwrap().events, 0);
    assert_eq!(keep(&log, u64::MAX).await.events, 0);
    assert_eq!(log.trim(STREAM).keep(3).dry_run().await.unwrap().events, 7);
    assert_eq!(records(&log).await.len(), 10);
}

async fn a_trim_keeps_the_newest_events_across_uneven_partitions(case: Case) {
    let raw = case.store().await;
    let log = case.log_with(4, keyed("old", 0..300)).await;
    append_later(&log, numbered(300..340)).await;
    append_later(&log, keyed("new", 340..400)).await;

    let trimmed = keep(&log, 110).await;
    assert_eq!((trimmed.events, trimmed.retained), (290, 110));
    assert_eq!(sorted(numbers(&records(&log).await)), Vec::from_iter(290..400));
    assert_eq!(rows::stored(&*raw).await, 110);
}

async fn a_trim_spares_what_any_group_needs_and_names_the_group(case: Case) {
    let log = case.log_with(1, numbered(0..10)).await;
    // Each group acks all but the event that has its number.
    let mut held = Vec::new();
    for (group, odd) in [("dead", 1), ("leased", 6), ("waiting", 4)] {
        log.create_group(STREAM, group).retry_delay(HOUR).await.unwrap();
        let mut consumer = log.consumer(STREAM, group).await.unwrap();
        for delivery in hold_next::<10>(&mut consumer).await {
            match (number(&delivery) == odd, group) {
                (false, _) => delivery.ack_confirmed().await.unwrap(),
                (true, "dead") => delivery.reject("no"),
                (true, "waiting") => delivery.retry("later"),
                (true, _) => held.push(delivery),
            }
        }
    }
    until("the burial", async || lag_of(&log, "dead").await.lag == 0).await;
    log.create_group(STREAM, "behind")
        .start(Start::Positions(vec![Position::new(0, 4)]))
        .await
        .unwrap();

    let trimmed = keep(&log, 0).await;
    assert_eq!(trimmed.events, 3);
    assert_eq!(trimmed.held_back, by_group([("behind", 7), ("leased", 4), ("waiting", 6)]));
    assert_eq!(numbers(&drain_group(&log, "behind").await), Vec::from_iter(3..10));
    assert_eq!(keep(&log, 0).await.events, 1);
    log.delete_group(STREAM, "waiting").await.unwrap();
    assert_eq!(keep(&log, 0).await.held_back, by_group([("leased", 4)]));
    held.remove(0).ack_confirmed().await.unwrap();
    assert_eq!(keep(&log, 0).await.retained, 0);

    assert_eq!(log.dead_letters(STREAM, "dead").redrive().await.unwrap().events, 1);
    assert_eq!(drain_group(&log, "dead").await[0].payload(), one(1).payload());
}

async fn a_trim_and_a_group_being_created_cannot_miss_each_other(case: Case) {
    let log = case.log_with(1, numbered(0..10)).await;
    let (slow, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapCatalog, Fault::Freeze);
    let trim = tokio::spawn(slow.trim(STREAM).keep(0).into_future());
    until("the trim to reach its swap", async || store.frozen() == 1).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    store.heal();
    assert_eq!(trim.await.unwrap().unwrap().held_back, by_group([(GROUP, 10)]));
    assert_eq!(drain(&log).await.len(), 10);

    store.on_next(1, Call::SwapCatalog, Fault::Freeze);
    let create = tokio::spawn(slow.create_group(STREAM, "late").into_future());
    until("the creation to reach its swap", async || store.frozen() == 1).await;
    assert_eq!(keep(&log, 4).await.events, 6);
    store.heal();
    create.await.unwrap().unwrap();
    assert_eq!(numbers(&drain_group(&log, "late").await), [6, 7, 8, 9]);
    assert_eq!(log.lag(STREAM, "late").await.unwrap().missed(), 0);
}

async fn a_stuck_key_survives_a_crash_and_a_trim(case: Case) {
    let log = case.log_with(1, keyed("k1", 100..102).chain(dealt(2, 0..20))).await;
    log.create_group(STREAM, GROUP).order(Order::PerKey).lease(SHORT_LEASE).await.unwrap();
    let process = case.process(async |log, _| {
        let mut consumer = consumer(&log).await;
        while let Some(delivery) = consumer.next().await {
            match delivery.key() {
                Some("k0") => std::mem::forget(delivery),
                _ => delivery.ack(),
            }
        }
    });
    until("the other key to be acked", async || lag(&log).await.lag == 10).await;
    process.end();

    assert_eq!(keep(&log, 0).await.events, 2);
    assert_eq!(numbers(&drain(&log).await), Vec::from_iter((0..20).step_by(2)));
}

async fn a_filtered_group_holds_no_trim_back(case: Case) {
    let log = case.log_with(2, numbered(0..500).chain(keyed("wanted", 500..501))).await;
    log.create_group(STREAM, GROUP).filter(Filter::new().key("wanted")).await.unwrap();
    assert_eq!(numbers(&drain(&log).await), [500]);
    assert_eq!(keep(&log, 0).await.events, 501);
}

async fn an_emptied_stream_reuses_no_position(case: Case) {
    let log = case.log_with(1, numbered(0..5)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    drain(&log).await;
    keep(&log, 0).await;

    // The first copy is gone, so its id is new again.
    let answer = case.log().await.append(STREAM, [one(4)]).await.unwrap()[0];
    assert_eq!((answer.position(), answer.is_duplicate()), (Position::new(0, 6), false));
    assert_eq!(sequences(&drain(&log).await), [6]);
    assert_eq!(sequences(&records(&log).await), [6]);
}

async fn a_forced_trim_tells_the_group_what_it_missed(case: Case) {
    let log = case.log_with(1, numbered(0..20)).await;
    log.create_group(STREAM, GROUP).order(Order::Strict).retry_delay(HOUR).await.unwrap();
    let mut consumer = eager(&log).await;
    ack_next(&mut consumer, 2).await;
    next(&mut consumer).await.retry("stuck");
    until("the retry", async || matches!(lag(&log).await, Counts { lag: 18, in_flight: 0, .. }))
        .await;

    let force = log.trim(STREAM).keep(5).force();
    let planned = force.clone().dry_run().await.unwrap();
    assert_eq!((planned.events, &planned.overtaken), (15, &by_group([(GROUP, 13)])));
    assert_eq!(force.await.unwrap(), planned);
    assert_eq!(ack_next(&mut consumer, 5).await, [15, 16, 17, 18, 19]);
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().missed(), 13);
    assert_eq!(consumer.control().status().missed, 13);
    assert!(case.logged().contains("forced trim"), "{}", case.logged());
}

async fn a_trim_whose_reply_is_lost_is_counted_once(case: Case) {
    let other = case.log_with(1, numbered(0..10)).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapCatalog, Fault::LoseReply);
    store.on_next(1, Call::SwapCatalog, Fault::Freeze);
    let trim = tokio::spawn(log.trim(STREAM).keep(4).into_future());
    until("the swap to be sent again", async || store.frozen() == 1).await;
    other.create_group(STREAM, GROUP).start(Start::End).await.unwrap();
    other.append(STREAM, numbered(10..12)).await.unwrap();
    store.heal();
    assert_eq!(trim.await.unwrap().unwrap().events, 6);
    assert_eq!(numbers(&records(&log).await), Vec::from_iter(6..12));
}

async fn the_next_trim_deletes_what_a_crashed_one_left(case: Case) {
    let raw = case.store().await;
    let other = case.log_with(3, numbered(0..60)).await;
    let (log, store) = case.faulty_log().await;
    store.on_every(Call::DeleteEvents, Fault::Fail(ErrorKind::Database));
    let error = fails(ErrorKind::OutcomeUnknown, log.trim(STREAM).keep(10).await);
    assert_mentions(&error, ["trim it again"]);
    assert_eq!((records(&log).await.len(), rows::stored(&*raw).await), (10, 60));

    assert_eq!(other.trim(STREAM).await.unwrap().events, 0);
    assert_eq!(rows::stored(&*raw).await, 10);
}

async fn trim_and_lag_scan_nothing_and_delete_in_steps(case: Case) {
    let raw = case.store().await;
    let writer = case.log_with(1, numbered(0..20_000)).await;
    writer.create_group(STREAM, GROUP).start(Start::End).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::DeleteEvents, Fault::FreezeReply);
    let trim = tokio::spawn(log.trim(STREAM).keep(100).into_future());
    until("the first step", async || store.frozen() == 1).await;
    writer.append(STREAM, [one(20_000)]).await.unwrap();
    assert_eq!(lag(&log).await.lag, 1);
    store.heal();

    assert_eq!(trim.await.unwrap().unwrap().events, 19_900);
    assert!(store.calls(Call::DeleteEvents) > 1);
    assert_eq!(store.calls(Call::Scan) + store.calls(Call::Query), 0);
    assert_eq!(rows::stored(&*raw).await, 101);
}
