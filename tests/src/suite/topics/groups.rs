//! Creating streams and groups, where a group starts, what it skips, and its lag.

use std::time::Duration;

use futures::future::join_all;
use rheo_core::{ErrorKind, HeldUp, limits, prelude::*};

use crate::{
    suite::{Case, data::*, steps::*},
    wait::{until, until_some},
};

tests![
    sixteen_clients_set_up_one_empty_database_at_once,
    creating_what_exists_is_fine_unless_a_setting_differs,
    impossible_settings_are_refused,
    a_missing_stream_or_group_is_named_with_the_remedy,
    groups_are_independent_and_leave_the_log_searchable,
    a_group_resumes_where_it_stood,
    a_group_that_starts_after_the_newest_event_gets_nothing_old,
    a_group_starts_at_a_time_or_at_positions,
    a_filtered_group_gets_one_match_behind_100_000_others,
    lag_counts_what_is_not_settled,
    the_longest_durations_do_not_overflow,
    a_group_has_the_documented_defaults,
    lag_names_the_consumer_that_holds_a_group_up,
    a_full_ledger_holds_back_only_new_claims_and_says_so,
];

async fn sixteen_clients_set_up_one_empty_database_at_once(case: Case) {
    let logs = join_all((0..16).map(async |n| {
        let log = case.log().await;
        log.create_stream(STREAM).partitions(2).await.unwrap();
        log.create_group(STREAM, GROUP).await.unwrap();
        log.create_group(STREAM, &format!("own{n}")).await.unwrap();
        log.append(STREAM, [one(n)]).await.unwrap();
        log
    }))
    .await;

    assert_eq!(sorted(numbers(&drain(&logs[0]).await)), Vec::from_iter(0..16));
    for n in 0..16 {
        assert_eq!(lag_of(&logs[0], &format!("own{n}")).await.lag, 16);
    }
}

async fn creating_what_exists_is_fine_unless_a_setting_differs(case: Case) {
    let (log, other) = (case.log_with(8, numbered(0..3)).await, case.log().await);
    other.create_stream(STREAM).await.unwrap();
    other.create_stream(STREAM).partitions(8).await.unwrap();
    let error = fails(ErrorKind::Conflict, other.create_stream(STREAM).partitions(4).await);
    assert_mentions(&error, ["partitions", "8", "4"]);

    log.create_group(STREAM, GROUP).order(Order::PerKey).max_attempts(5).await.unwrap();
    let again = || other.create_group(STREAM, GROUP);
    again().await.unwrap();
    again().max_attempts(5).await.unwrap();
    for (setting, differing) in [
        ("order", again().order(Order::Any)),
        ("attempts", again().max_attempts(10)),
        ("lease", again().lease(Duration::from_secs(1))),
        ("filter", again().filter(Filter::new().key("a"))),
        ("start", again().start(Start::End)),
    ] {
        assert_mentions(&fails(ErrorKind::Conflict, differing.await), [setting]);
    }
    assert_eq!(drain(&log).await.len(), 3);
}

async fn impossible_settings_are_refused(case: Case) {
    let log = case.log().await;
    for partitions in [0, limits::PARTITIONS + 1] {
        fails(ErrorKind::Invalid, log.create_stream(STREAM).partitions(partitions).await);
    }
    log.create_stream(STREAM).partitions(limits::PARTITIONS).await.unwrap();
    let group = || log.create_group(STREAM, GROUP);
    let outside = Start::Positions(vec![Position::new(limits::PARTITIONS, 1)]);
    for refused in [group().max_attempts(0), group().lease(Duration::ZERO), group().start(outside)]
    {
        fails(ErrorKind::Invalid, refused.await);
    }
    fails(ErrorKind::NotFound, log.consumer(STREAM, GROUP).await);
}

async fn a_missing_stream_or_group_is_named_with_the_remedy(case: Case) {
    let log = case.log_with(1, []).await;
    for error in [
        fails(ErrorKind::NotFound, log.append("nowhere", numbered(0..1)).await),
        fails(ErrorKind::NotFound, log.append("nowhere", []).await),
        fails(ErrorKind::NotFound, log.appender("nowhere").await),
        fails(ErrorKind::NotFound, log.query("nowhere").count().await),
        fails(ErrorKind::NotFound, log.create_group("nowhere", GROUP).await),
        fails(ErrorKind::NotFound, log.consumer("nowhere", GROUP).await),
    ] {
        assert_mentions(&error, ["\"nowhere\"", "create_stream"]);
    }
    let error = fails(ErrorKind::NotFound, log.consumer(STREAM, "nobody").await);
    assert_mentions(&error, ["\"nobody\"", STREAM, "create_group"]);
}

async fn groups_are_independent_and_leave_the_log_searchable(case: Case) {
    let log = case.log_with(2, numbered(0..20)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    log.create_group(STREAM, "picky").await.unwrap();
    let mut picky = log.consumer(STREAM, "picky").await.unwrap();
    next(&mut picky).await.reject("not for me");
    let _held = next(&mut picky).await;

    assert_eq!(sorted(numbers(&drain(&log).await)), Vec::from_iter(0..20));
    assert_eq!(dead_letters(&log).await.len(), 0);
    until("the rejection", async || lag_of(&log, "picky").await.lag == 19).await;
    assert_eq!(records(&log).await.len(), 20);
}

async fn a_group_resumes_where_it_stood(case: Case) {
    let log = case.log_with(1, numbered(0..10)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = consumer(&log).await;
    next(&mut consumer).await.ack();
    let skipped = next(&mut consumer).await;
    ack_next(&mut consumer, 3).await;
    skipped.release();
    log.close().await.unwrap();

    assert_eq!(numbers(&drain(&case.log().await).await), [1, 5, 6, 7, 8, 9]);
}

async fn a_group_that_starts_after_the_newest_event_gets_nothing_old(case: Case) {
    let log = case.log_with(3, numbered(0..10).map(|event| event.with_time(at(5)))).await;
    for (start, new) in [(Start::End, 10), (Start::Time(at(6)), 11)] {
        let group = start.to_string();
        log.create_group(STREAM, &group).start(start).await.unwrap();
        assert_eq!(lag_of(&log, &group).await.lag, 0);

        log.append(STREAM, [one(new).with_time(at(1))]).await.unwrap();
        assert_eq!(numbers(&drain_group(&log, &group).await), [new]);
    }
}

async fn a_group_starts_at_a_time_or_at_positions(case: Case) {
    let timed =
        numbered(0..5).zip([10, 30, 20, 15, 40]).map(|(event, time)| event.with_time(at(time)));
    let log = case.log_with(1, timed).await;
    for (start, expected) in [
        (Start::Time(at(20)), &[1, 2, 3, 4][..]),
        (Start::Time(Timestamp::MIN), &[0, 1, 2, 3, 4]),
        (Start::Positions(vec![Position::new(0, 4)]), &[3, 4]),
    ] {
        let group = start.to_string();
        log.create_group(STREAM, &group).start(start).await.unwrap();
        assert_eq!(lag_of(&log, &group).await.lag, expected.len() as u64);
        assert_eq!(numbers(&drain_group(&log, &group).await), expected, "from {group}");
    }
}

async fn a_filtered_group_gets_one_match_behind_100_000_others(case: Case) {
    let log = case.log_with(1, numbered(0..100_000)).await;
    log.append(STREAM, keyed("wanted", 100_000..100_001).chain([one(100_001)])).await.unwrap();
    log.create_group(STREAM, GROUP).filter(Filter::new().key("wanted")).await.unwrap();
    assert!(lag(&log).await.lag >= 1);

    let mut consumer = consumer(&log).await;
    assert_eq!(ack_next(&mut consumer, 1).await, [100_000]);
    settled(&log).await;
    assert_eq!(lag(&log).await.frontier, 100_002);
}

async fn lag_counts_what_is_not_settled(case: Case) {
    let (log, observer) = (case.log_with(1, numbered(0..5)).await, case.log().await);
    log.create_group(STREAM, GROUP).await.unwrap();
    let counts = |lag, in_flight, waiting, dead, frontier| Counts {
        lag,
        in_flight,
        waiting,
        dead,
        frontier,
    };
    assert_eq!(lag(&observer).await, counts(5, 0, 0, 0, 0));

    let mut consumer = consumer(&log).await;
    next(&mut consumer).await.ack();
    let held = next(&mut consumer).await;
    next(&mut consumer).await.reject("no");
    next(&mut consumer).await.retry_after(HOUR, "later");
    next(&mut consumer).await.ack();
    lag_becomes(&observer, counts(2, 1, 1, 1, 1)).await;

    held.ack();
    lag_becomes(&observer, counts(1, 0, 1, 1, 3)).await;
}

async fn the_longest_durations_do_not_overflow(case: Case) {
    let log = case.log_with(1, numbered(0..4)).await;
    log.set_patience(Duration::MAX);
    let group = log.create_group(STREAM, GROUP).max_attempts(u32::MAX);
    let group = group.lease(Duration::MAX).longest_hold(Duration::MAX);
    group.retry_delay(Duration::MAX).max_retry_delay(Duration::MAX).await.unwrap();

    let mut consumer = log.consumer(STREAM, GROUP).poll_interval(Duration::MAX).await.unwrap();
    next(&mut consumer).await.retry("later");
    next(&mut consumer).await.retry_after(Duration::MAX, "much later");
    next(&mut consumer).await.snooze(Duration::MAX);
    next(&mut consumer).await.ack_confirmed().await.unwrap();
    lag_becomes(&log, Counts { lag: 3, waiting: 3, ..Counts::default() }).await;
    log.close().await.unwrap();
}

async fn a_group_has_the_documented_defaults(case: Case) {
    let log = case.log().await;
    assert_eq!(log.create_stream(STREAM).await.unwrap().partitions.len(), 1);
    log.create_group(STREAM, GROUP).await.unwrap();

    let group = case.log().await.group(STREAM, GROUP).await.unwrap();
    assert_eq!((group.order, group.start, group.max_attempts), (Order::Any, Start::Beginning, 10));
    let times = [group.lease, group.longest_hold, group.retry_delay, group.max_retry_delay];
    assert_eq!(times, [30, 15 * 60, 1, 5 * 60].map(Duration::from_secs));
}

async fn lag_names_the_consumer_that_holds_a_group_up(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).lease(SAFE_LEASE).await.unwrap();
    let _held = next(&mut consumer(&log).await).await;

    let name = until_some("the holder to be named", async || {
        match log.lag(STREAM, GROUP).await.unwrap().held_up()? {
            HeldUp::Handler { consumer, .. } => Some(consumer.clone()),
            _ => None,
        }
    });
    assert!(name.await.ends_with(&format!(":{}", std::process::id())));
}

async fn a_full_ledger_holds_back_only_new_claims_and_says_so(case: Case) {
    // Per-key order has the lower cap.
    const EVENTS: u64 = 33_000;
    let log = case.log_with(1, dealt(EVENTS, 0..EVENTS)).await;
    log.create_group(STREAM, GROUP).order(Order::PerKey).await.unwrap();
    let (mut consumer, mut held) = (consumer(&log).await, Vec::new());
    let full = until("the ledger to fill", async || {
        log.lag(STREAM, GROUP).await.unwrap().held_up() == Some(&HeldUp::Full)
    });
    tokio::select! {
        () = full => {}
        _ = consumer.by_ref().map(|delivery| held.push(delivery)).count() => panic!("it ended"),
    }
    assert!(lag(&log).await.in_flight < EVENTS);

    let rest = EVENTS as usize - held.len();
    held.into_iter().for_each(Delivery::ack);
    ack_next(&mut consumer, rest).await;
    settled(&log).await;
}
