//! A consumer's database fails, loses replies, or changes under it.

use std::time::Duration;

use rheo_core::{
    ErrorKind, Problem,
    prelude::*,
    store::{Ledgers, Store, Swap},
};
use tokio::time::{Instant, timeout};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, rows, steps::*},
    wait::{until, within},
};

tests![
    health_makes_one_try_and_changes_nothing_in_the_log,
    a_consumer_rides_out_an_outage_without_a_hot_loop,
    a_swap_whose_reply_was_lost_counts_once,
    a_lost_claim_is_recognised_after_others_have_written,
    an_event_is_not_settled_until_its_dead_letter_is_stored,
    revoked_rights_end_the_stream_with_a_visible_error,
    a_deleted_group_ends_the_stream_with_a_visible_error,
    the_next_deletion_of_a_group_finishes_an_interrupted_one,
    an_old_lease_settles_nothing_in_a_new_stream_of_the_same_name,
    a_log_with_other_events_behind_the_cursor_is_reported,
    a_missing_row_is_never_settled,
    a_damaged_ledger_is_reported,
    a_ledger_restored_under_a_live_consumer_is_reported,
    a_store_that_keeps_saying_that_it_has_diverged_ends_the_consumer,
];

async fn grouped(case: &Case, events: u64) -> Log {
    let log = case.log_with(1, numbered(0..events)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    log
}

/// The error that ends a consumer, which must yield nothing first.
async fn fatal(consumer: Consumer) -> rheo_core::Error {
    let first = within("the consumer to fail", Box::pin(consumer.results()).next()).await;
    first.expect("the stream ended in silence").unwrap_err()
}

async fn health_makes_one_try_and_changes_nothing_in_the_log(case: Case) {
    let (log, store) = case.faulty_log().await;
    assert!(log.health().await.is_ok());
    assert_eq!(log.streams().await.unwrap().len(), 0);

    store.on_all(Fault::Fail(ErrorKind::Unavailable));
    let health = log.health().await;
    assert!(matches!(health.problems(), [Problem::Database(error)] if error.is_transient()));
    assert_eq!(store.calls(Call::Health), 2);
}

async fn a_consumer_rides_out_an_outage_without_a_hot_loop(case: Case) {
    let admin = grouped(&case, 1).await;
    let (log, store) = case.faulty_log().await;
    let mut consumer = consumer(&log).await;
    let held = next(&mut consumer).await;

    store.on_all(Fault::Fail(ErrorKind::Unavailable));
    let (before, start) = (store.all_calls(), Instant::now());
    held.ack();
    admin.append(STREAM, [one(1)]).await.unwrap();
    timeout(Duration::from_secs(1), consumer.next()).await.expect_err("the stream did not wait");
    let control = consumer.control();
    until("the fault to show in the status", async || control.status().fault.is_some()).await;
    let tries = store.all_calls() - before;
    assert!(tries as f64 / start.elapsed().as_secs_f64() < 50.0, "{tries} tries");

    store.heal();
    assert_eq!(ack_next(&mut consumer, 1).await, [1]);
    settled(&admin).await;
    until("the status to clear", async || control.status().fault.is_none()).await;
}

async fn a_swap_whose_reply_was_lost_counts_once(case: Case) {
    let admin = grouped(&case, 1).await;
    let (log, store) = case.faulty_log().await;
    let lose_one = || store.on_next(1, Call::SwapLedger, Fault::LoseReply);

    lose_one();
    let mut consumer = consumer(&log).await;
    let first = next(&mut consumer).await;
    lose_one();
    first.retry_after(Duration::ZERO, "once");
    let second = next(&mut consumer).await;
    assert_eq!(second.attempt(), 2);
    lose_one();
    second.ack_confirmed().await.unwrap();
    assert_eq!(lag(&admin).await.lag, 0);
}

async fn a_lost_claim_is_recognised_after_others_have_written(case: Case) {
    let other = case.log_with(1, numbered(0..1)).await;
    other.create_group(STREAM, GROUP).lease(HOUR).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapLedger, Fault::LoseReply);
    store.on_every(Call::SwapLedger, Fault::Freeze);
    let mut unsure = consumer(&log).await;

    let meanwhile = async {
        until("the swap to be resent", async || store.frozen() == 1).await;
        other.append(STREAM, [one(1)]).await.unwrap();
        next(&mut consumer(&other).await).await.ack_confirmed().await.unwrap();
        store.heal();
    };
    // If it took the conflict for a defeat, the event would sit under its lease for an hour.
    assert_eq!(tokio::join!(ack_next(&mut unsure, 1), meanwhile).0, [0]);
    settled(&other).await;
}

async fn an_event_is_not_settled_until_its_dead_letter_is_stored(case: Case) {
    let heir = case.log_with(1, numbered(0..1)).await;
    heir.create_group(STREAM, GROUP).lease(SAFE_LEASE).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_every(Call::PutDead, Fault::Freeze);
    next(&mut consumer(&log).await).await.reject("no");
    until("the copy to stall", async || store.frozen() == 1).await;
    assert_eq!(lag(&heir).await.lag, 1);

    // Another consumer finishes the job, and the first one's late copy makes no second letter.
    assert_eq!(drain(&heir).await, []);
    store.heal();
    log.close().await.unwrap();
    assert_eq!(deaths(&heir).await, [(0, 1, "no".into())]);
}

async fn revoked_rights_end_the_stream_with_a_visible_error(case: Case) {
    grouped(&case, 0).await;
    let (log, store) = case.faulty_log().await;
    let mut consumer = eager(&log).await;
    store.on_all(Fault::Fail(ErrorKind::Denied));

    assert!(within("the end", consumer.next()).await.is_none());
    fails(ErrorKind::Denied, consumer.control().closed().await);
    assert_eq!(within("the failure", log.failed()).await.kind(), ErrorKind::Denied);
    fails(ErrorKind::Denied, log.close().await);
    assert!(case.logged().contains("ERROR"));
}

async fn a_deleted_group_ends_the_stream_with_a_visible_error(case: Case) {
    let admin = grouped(&case, 1).await;
    let mut consumer = eager(&case.log().await).await;
    let stale = next(&mut consumer).await;
    admin.delete_group(STREAM, GROUP).await.unwrap();
    admin.create_group(STREAM, GROUP).await.unwrap();

    let error = fatal(consumer).await;
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_mentions(&error, [GROUP]);
    within("the verdict", stale.ack_confirmed()).await.unwrap_err();
    assert_eq!(numbers(&drain(&admin).await), [0]);
}

async fn the_next_deletion_of_a_group_finishes_an_interrupted_one(case: Case) {
    let admin = grouped(&case, 1).await;
    for group in ["kept", "other"] {
        admin.create_group(STREAM, group).await.unwrap();
    }
    for group in [GROUP, "kept"] {
        let mut consumer = admin.consumer(STREAM, group).until_caught_up().await.unwrap();
        next(&mut consumer).await.reject("no");
        assert!(within("the end", consumer.next()).await.is_none());
    }
    let (log, store) = case.faulty_log().await;
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let with_dead = async || store.count_dead(&stream).await.unwrap().len();

    store.on_next(1, Call::DeleteGroup, Fault::Fail(ErrorKind::Denied));
    fails(ErrorKind::Denied, log.delete_group(STREAM, GROUP).await);
    assert_eq!(with_dead().await, 2);
    admin.delete_group(STREAM, "other").await.unwrap();
    assert_eq!(with_dead().await, 1);
    assert_eq!(admin.dead_letters(STREAM, "kept").count().await.unwrap(), 1);
}

async fn an_old_lease_settles_nothing_in_a_new_stream_of_the_same_name(case: Case) {
    let admin = grouped(&case, 1).await;
    let (log, store) = case.faulty_log().await;
    let mut appender = log.appender(STREAM).await.unwrap();
    let mut consumer = eager(&log).await;
    let stale = next(&mut consumer).await;

    store.on_all(Fault::Freeze);
    admin.delete_stream(STREAM).await.unwrap();
    admin.create_stream(STREAM).await.unwrap();
    admin.create_group(STREAM, GROUP).await.unwrap();
    admin.append(STREAM, [one(7)]).await.unwrap();
    stale.ack();
    store.heal();

    assert_eq!(fatal(consumer).await.kind(), ErrorKind::NotFound);
    fails(ErrorKind::NotFound, appender.send(one(8)).await);
    // A call by name means the stream that has the name now.
    log.append(STREAM, [one(9)]).await.unwrap();
    assert_eq!(numbers(&drain(&admin).await), [7, 9]);
}

/// The ledger is newer than the log, as after a restore of the events alone, or on a lagging shard.
async fn a_log_with_other_events_behind_the_cursor_is_reported(case: Case) {
    grouped(&case, 3).await;
    let (log, store) = case.faulty_log().await;
    drain(&log).await;
    settled(&log).await;
    let seen = case.store().await.load_stream(STREAM).await.unwrap().unwrap();
    let (ledger, mut catalog) = (store.seen().ledger.unwrap(), rows::catalog(&[0]).await);
    catalog.blob = seen.catalog;

    for (name, events) in [("shorter", 0..2), ("rewritten", 10..15)] {
        let copy = store.create_stream(&rows::stream(name, 1), &catalog).await.unwrap().stream;
        rows::append(&*store, &copy, numbered(events)).await;
        store.swap_ledger(&copy, None, &ledger).await.unwrap();
        let error = match log.consumer(name, GROUP).await {
            Ok(consumer) => fatal(consumer).await,
            Err(error) => error,
        };
        assert_eq!(error.kind(), ErrorKind::Diverged, "{error}");
    }
}

async fn a_missing_row_is_never_settled(case: Case) {
    let (log, store) = (grouped(&case, 3).await, case.store().await);
    // The floor goes up for the delete and comes down again, which leaves a hole above it.
    let row = store.load_stream(STREAM).await.unwrap().unwrap();
    let mut restored = rows::catalog(&[0]).await;
    restored.blob.bytes = row.catalog.bytes;
    rows::raise_floors(&*store, &row.stream, &[2]).await;
    store.delete_events(&row.stream, Position::new(0, 1), 1).await.unwrap();
    let tag = store.snapshot(&row.stream, Ledgers::None, &[]).await.unwrap().catalog.tag;
    store.swap_catalog(&row.stream, tag, &restored).await.unwrap();

    let error = fatal(consumer(&log).await).await;
    assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Diverged), "{error:?}");
    assert_eq!(lag(&log).await.frontier, 0);
}

async fn a_damaged_ledger_is_reported(case: Case) {
    grouped(&case, 1).await;
    let (log, store) = case.faulty_log().await;
    drain(&log).await;
    log.close().await.unwrap();

    let (mut ledger, store) = (store.seen().ledger.unwrap(), case.store().await);
    let (tag, mut bytes) = (ledger.blob.tag, ledger.blob.bytes.to_vec());
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    ledger.blob.bytes = bytes.into();
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    store.swap_ledger(&stream, Some(tag), &ledger).await.unwrap();

    let error = match case.log().await.consumer(STREAM, GROUP).await {
        Ok(consumer) => fatal(consumer).await,
        Err(error) => error,
    };
    assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
}

async fn a_ledger_restored_under_a_live_consumer_is_reported(case: Case) {
    grouped(&case, 2).await;
    let (log, store) = case.faulty_log().await;
    let mut consumer = eager(&log).await;
    let [first, second] = hold_next(&mut consumer).await;
    let backup = store.seen().ledger.unwrap();
    first.ack_confirmed().await.unwrap();
    second.ack_confirmed().await.unwrap();

    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let latest = store.seen().ledger.unwrap().blob.tag;
    assert_eq!(store.swap_ledger(&stream, Some(latest), &backup).await.unwrap(), Swap::Applied);
    assert_eq!(fatal(consumer).await.kind(), ErrorKind::Diverged);
}

async fn a_store_that_keeps_saying_that_it_has_diverged_ends_the_consumer(case: Case) {
    grouped(&case, 0).await;
    let (log, store) = case.faulty_log().await;
    let consumer = eager(&log).await;
    store.on_all(Fault::Fail(ErrorKind::Diverged));
    assert_eq!(fatal(consumer).await.kind(), ErrorKind::Diverged);
}
