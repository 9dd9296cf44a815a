//! Policies, which running processes enforce, and erasure.

use std::time::Duration;

use rheo_core::{ErrorKind, Format, Retention, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, rows, steps::*},
    wait::{until, within},
};

tests![
    a_policy_is_shown_and_replaced_whole,
    a_byte_limit_keeps_the_newest_payloads_that_fit,
    an_age_limit_goes_by_when_events_were_recorded,
    an_appending_process_enforces_the_policy_and_spares_a_group_that_lags,
    a_process_whose_appends_find_no_room_enforces_the_policy,
    a_live_consumer_enforces_a_policy_that_is_set_elsewhere,
    a_process_that_appends_and_exits_trims_too,
    a_stream_with_no_policy_costs_no_upkeep,
    upkeep_does_not_hold_up_a_close_while_the_database_is_down,
    erasing_blanks_one_key_and_keeps_its_positions,
    erasing_outruns_a_burial_that_has_read_the_payload,
    erasing_counts_right_when_a_reply_is_lost,
];

async fn a_policy_is_shown_and_replaced_whole(case: Case) {
    let log = case.log_with(1, numbered(0..10)).await;
    let shown = async || log.stream(STREAM).await.unwrap().retention;
    assert_eq!(log.retain(STREAM).max_events(4).dry_run().await.unwrap().events, 6);
    assert_eq!(shown().await, Retention::default());

    log.retain(STREAM).max_age(Duration::MAX).max_bytes(u64::MAX).await.unwrap();
    assert_eq!(log.trim(STREAM).await.unwrap().events, 0);
    let policy = log.retain(STREAM).max_age(HOUR).max_events(1000).await.unwrap();
    assert_eq!(
        (policy.max_age, policy.max_events, policy.max_bytes),
        (Some(HOUR), Some(1000), None)
    );
    assert_eq!(shown().await, policy);
    log.retain(STREAM).await.unwrap();
    assert_eq!(shown().await, Retention::default());
}

async fn a_byte_limit_keeps_the_newest_payloads_that_fit(case: Case) {
    let sized = |n: u64, bytes| Event::bytes("t", vec![b'x'; bytes]).with_id(n.to_string());
    let writer = case.log_with(3, (0..50).map(|n| sized(n, 10))).await;
    append_later(&writer, [sized(50, 5000)]).await;
    append_later(&writer, (51..81).map(|n| sized(n, 100))).await;
    writer.close().await.unwrap();

    let log = case.log().await;
    for (bytes, kept) in [(8000, 50..81), (7999, 51..81)] {
        log.retain(STREAM).max_bytes(bytes).await.unwrap();
        log.trim(STREAM).await.unwrap();
        assert_eq!(sorted(numbers(&records(&log).await)), Vec::from_iter(kept));
    }
}

async fn an_age_limit_goes_by_when_events_were_recorded(case: Case) {
    case.log_with(2, numbered(0..10).map(|event| event.with_time(at(0)))).await;
    let (log, store) = case.faulty_log().await;
    log.retain(STREAM).max_age(HOUR).await.unwrap();
    assert_eq!(log.trim(STREAM).await.unwrap().events, 0);
    store.skew_clock(jiff::SignedDuration::from_mins(61));
    assert_eq!(log.trim(STREAM).await.unwrap().events, 10);
}

async fn an_appending_process_enforces_the_policy_and_spares_a_group_that_lags(case: Case) {
    let raw = case.store().await;
    let admin = case.log_with(2, []).await;
    admin.retain(STREAM).max_events(50).await.unwrap();
    let log = case.log().await;
    log.append(STREAM, numbered(0..200)).await.unwrap();
    until("the old rows to go", async || rows::stored(&*raw).await == 50).await;

    admin.create_group(STREAM, GROUP).start(Start::End).await.unwrap();
    append_later(&log, numbered(200..400)).await;
    until("all but the group's to go", async || rows::stored(&*raw).await == 200).await;
    assert_eq!(sorted(numbers(&drain(&admin).await)), Vec::from_iter(200..400));
    until("those to go too", async || rows::stored(&*raw).await == 50).await;
}

async fn a_process_whose_appends_find_no_room_enforces_the_policy(case: Case) {
    let raw = case.store().await;
    case.log_with(1, numbered(0..100)).await.close().await.unwrap();
    case.log().await.retain(STREAM).max_events(10).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_every(Call::Append, Fault::Fail(ErrorKind::Full));
    fails(ErrorKind::Full, log.append(STREAM, [one(100)]).await);
    until("the old rows to go", async || rows::stored(&*raw).await == 10).await;
}

async fn a_live_consumer_enforces_a_policy_that_is_set_elsewhere(case: Case) {
    let raw = case.store().await;
    let writer = case.log_with(2, numbered(0..100)).await;
    writer.create_group(STREAM, GROUP).await.unwrap();
    writer.close().await.unwrap();
    let log = case.log().await;
    let mut consumer = consumer(&log).await;
    ack_next(&mut consumer, 100).await;
    settled(&log).await;

    case.log().await.retain(STREAM).max_age(Duration::ZERO).await.unwrap();
    until("every row to go", async || rows::stored(&*raw).await == 0).await;
    log.append(STREAM, [one(100)]).await.unwrap();
    assert_eq!(ack_next(&mut consumer, 1).await, [100]);
    log.close().await.unwrap();
}

async fn a_process_that_appends_and_exits_trims_too(case: Case) {
    let raw = case.store().await;
    case.log_with(2, []).await.retain(STREAM).max_events(10).await.unwrap();
    let log = case.log().await;
    log.append(STREAM, numbered(0..100)).await.unwrap();
    log.close().await.unwrap();
    assert_eq!(rows::stored(&*raw).await, 10);
}

async fn a_stream_with_no_policy_costs_no_upkeep(case: Case) {
    case.log_with(1, []).await.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    log.append(STREAM, numbered(0..10)).await.unwrap();
    log.close().await.unwrap();
    assert_eq!(store.all_calls(), 2, "a look-up and a commit");

    let (log, store) = case.faulty_log().await;
    assert_eq!(drain(&log).await.len(), 10);
    log.close().await.unwrap();
    assert_eq!((store.calls(Call::LoadStream), store.calls(Call::Marks)), (1, 0));
}

async fn upkeep_does_not_hold_up_a_close_while_the_database_is_down(case: Case) {
    case.log_with(1, []).await.retain(STREAM).max_events(1).await.unwrap();
    let (log, store) = case.faulty_log().await;
    log.set_patience(HOUR);
    store.on_every(Call::Snapshot, Fault::Fail(ErrorKind::Unavailable));
    log.append(STREAM, numbered(0..10)).await.unwrap();
    until("a warning", async || case.logged().contains("cannot trim")).await;
    within("the close", log.close()).await.unwrap();
}

async fn erasing_blanks_one_key_and_keeps_its_positions(case: Case) {
    let log = case.log_with(2, dealt(2, 0..6)).await;
    let before = records(&log).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    log.reject(STREAM, GROUP, "0").await.unwrap();
    assert_eq!(log.erase(STREAM, "k0").dry_run().await.unwrap(), 3);
    assert_eq!(records(&log).await, before);

    assert_eq!(log.erase(STREAM, "k0").await.unwrap(), 3);
    for (before, after) in before.iter().zip(records(&log).await) {
        assert_eq!((after.position(), after.id()), (before.position(), before.id()));
        match before.key() {
            Some("k0") => assert_eq!((after.format(), after.payload()), (Format::Erased, &[][..])),
            _ => assert_eq!(after, *before),
        }
    }
    assert_eq!(dead_letters(&log).await[0].format(), Format::Erased);
    assert_eq!(drain(&log).await.len(), 5);
    assert_eq!(log.erase(STREAM, "k0").await.unwrap(), 0);
    fails(ErrorKind::Invalid, log.erase(STREAM, "").await);
}

async fn erasing_outruns_a_burial_that_has_read_the_payload(case: Case) {
    let admin = case.log_with(2, keyed("ann", 0..1)).await;
    admin.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::PutDead, Fault::Freeze);
    next(&mut consumer(&log).await).await.reject("no");
    until("the burial to have read the event", async || store.frozen() == 1).await;

    admin.erase(STREAM, "ann").await.unwrap();
    store.heal();
    log.close().await.unwrap();
    let [dead] = &dead_letters(&admin).await[..] else { panic!("it should have died once") };
    assert_eq!((dead.format(), dead.payload(), &*dead.reason), (Format::Erased, &[][..], ""));
}

async fn erasing_counts_right_when_a_reply_is_lost(case: Case) {
    case.log_with(1, keyed("ann", 0..4)).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::Erase, Fault::LoseReply);
    assert_eq!(log.erase(STREAM, "ann").await.unwrap(), 4);
}
