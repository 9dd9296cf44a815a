//! Redriving and discarding dead letters.

use std::sync::Arc;

use rheo_core::{DeadLetters, ErrorKind, prelude::*};

use crate::{
    faulty::{Call, Fault, FaultyStore},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    a_redrive_takes_one_some_or_all_to_that_group_alone,
    a_redriven_event_can_die_again_after_a_trim,
    a_discard_removes_dead_letters_with_no_consumer_running,
    lag_counts_the_other_dead_letters_at_each_step_of_a_discard,
    a_redrive_whose_reply_is_lost_is_made_once,
    a_dead_letter_that_two_operators_redrive_comes_back_once,
    a_late_burial_brings_back_no_event_that_was_redriven_and_acked,
    a_late_burial_brings_back_no_payload_that_was_erased_and_discarded,
    a_dead_letter_that_a_seek_brings_back_is_not_doubled,
];

fn dead(log: &Log) -> DeadLetters {
    log.dead_letters(STREAM, GROUP)
}

async fn reject_all(log: &Log) {
    let consumer = catching_up(log).await;
    let control = consumer.control();
    within("the rejections", consumer.for_each(async |delivery| delivery.reject("no"))).await;
    within("the burials", control.closed()).await.unwrap();
}

async fn log_of_dead(case: &Case, partitions: u32, events: impl Iterator<Item = Event>) -> Log {
    let log = case.log_with(partitions, events).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    reject_all(&log).await;
    log
}

async fn a_redrive_takes_one_some_or_all_to_that_group_alone(case: Case) {
    let log = log_of_dead(&case, 2, dealt(3, 0..9)).await;
    log.create_group(STREAM, "other").start(Start::End).await.unwrap();
    assert_eq!(dead(&log).id("4").redrive().await.unwrap().events, 1);
    let mut consumer = catching_up(&log).await;
    let again = next(&mut consumer).await;
    assert_eq!((number(&again), again.attempt(), again.is_redriven()), (4, 1, true));
    assert_eq!((dead(&log).count().await.unwrap(), lag(&log).await.dead), (8, 8));
    again.ack_confirmed().await.unwrap();
    drop(consumer);

    assert_eq!(dead(&log).key("k0").limit(2).redrive().await.unwrap().events, 2);
    assert_eq!(numbers(&drain(&log).await), [0, 3]);
    let even = dead(&log).satisfying(|it| it.reason == "no" && number(it).is_multiple_of(2));
    assert_eq!((even.clone().count().await.unwrap(), even.redrive().await.unwrap().events), (3, 3));
    assert_eq!(dead(&log).redrive().await.unwrap().events, 3);
    assert_eq!(sorted(numbers(&drain(&log).await)), [1, 2, 5, 6, 7, 8]);
    assert_eq!((deaths(&log).await, lag(&log).await.dead), (vec![], 0));
    assert_eq!((lag_of(&log, "other").await.lag, records(&log).await.len()), (0, 9));
}

async fn a_redriven_event_can_die_again_after_a_trim(case: Case) {
    let log = log_of_dead(&case, 1, [full_event()].into_iter()).await;
    let original = records(&log).await;
    assert_eq!(log.trim(STREAM).keep(0).await.unwrap().events, 1);
    dead(&log).redrive().await.unwrap();
    assert_eq!(log.pending(STREAM, GROUP).await.unwrap()[0].record, original[0]);
    log.reject(STREAM, GROUP, original[0].id()).reason("again").await.unwrap();
    let [letter] = &dead_letters(&log).await[..] else { panic!("there should be one") };
    assert_eq!((&letter.record, &*letter.reason), (&original[0], "again"));

    dead(&log).redrive().await.unwrap();
    assert_eq!(drain(&log).await, original);
}

async fn a_discard_removes_dead_letters_with_no_consumer_running(case: Case) {
    let log = log_of_dead(&case, 2, dealt(2, 0..2500)).await;
    assert_eq!(dead(&log).key("k1").count().await.unwrap(), 1250);
    assert_eq!(dead(&log).key("k1").discard().await.unwrap(), 1250);
    assert_eq!(dead(&log).limit(5).discard().await.unwrap(), 5);
    assert_eq!(dead(&log).key("k0").count().await.unwrap(), 1245);
    assert_eq!(dead(&log).discard().await.unwrap(), 1245);

    let store = case.store().await;
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    assert_eq!(store.count_dead(&stream).await.unwrap(), []);
    assert_eq!((drain(&log).await.len(), records(&log).await.len()), (0, 2500));
    assert_mentions(
        &fails(ErrorKind::NotFound, log.dead_letters(STREAM, "biling").discard().await),
        [GROUP],
    );
}

async fn lag_counts_the_other_dead_letters_at_each_step_of_a_discard(case: Case) {
    let other = log_of_dead(&case, 1, dealt(2, 0..6)).await;
    let (watcher, watchers_store) = case.faulty_log().await;
    assert_eq!((lag(&watcher).await.dead, watchers_store.calls(Call::ListDead)), (6, 0));

    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::RemoveDead, Fault::Freeze);
    let discard = tokio::spawn(dead(&log).key("k1").discard());
    until("the removal of the rows", async || store.frozen() == 1).await;
    assert_eq!(lag(&other).await.dead, 3);

    watchers_store.on_next(1, Call::CountDead, Fault::FreezeReply);
    let overtaken = tokio::spawn(async move { lag(&watcher).await.dead });
    until("a count that has those rows", async || watchers_store.frozen() == 1).await;
    store.on_next(1, Call::SwapLedger, Fault::Freeze);
    store.thaw();
    until("the swap that forgets them", async || store.frozen() == 1).await;
    watchers_store.heal();
    assert_eq!((lag(&other).await.dead, overtaken.await.unwrap()), (3, 3));

    store.heal();
    assert_eq!((discard.await.unwrap().unwrap(), lag(&other).await.dead), (3, 3));
}

async fn a_redrive_whose_reply_is_lost_is_made_once(case: Case) {
    let other = log_of_dead(&case, 1, numbered(0..3)).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapLedger, Fault::LoseReply);
    store.on_next(1, Call::SwapLedger, Fault::Freeze);
    let redrive = tokio::spawn(dead(&log).redrive());
    until("the swap to be sent again", async || store.frozen() == 1).await;
    assert_eq!(drain(&other).await.len(), 3);
    store.heal();
    assert_eq!(redrive.await.unwrap().unwrap().events, 3);
    assert_eq!(lag(&other).await.lag, 0);
}

async fn a_dead_letter_that_two_operators_redrive_comes_back_once(case: Case) {
    let other = log_of_dead(&case, 1, numbered(0..3)).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::ListDead, Fault::FreezeReply);
    let late = tokio::spawn(dead(&log).redrive());
    until("the listing", async || store.frozen() == 1).await;
    dead(&other).limit(2).redrive().await.unwrap();
    assert_eq!(numbers(&drain(&other).await), [0, 1]);
    // A consumer removes the copies of what it has settled, and the ledger then forgets them.
    let _consumer = consumer(&other).await;
    let raw = case.store().await;
    let stream = raw.load_stream(STREAM).await.unwrap().unwrap().stream;
    until("the copies to go", async || raw.count_dead(&stream).await.unwrap()[0].count == 1).await;
    store.heal();

    assert_eq!(late.await.unwrap().unwrap().events, 1);
    assert_eq!(numbers(&drain(&other).await), [2]);
}

/// An operator's log, and a client whose write of the only dead letter is held up. The operator has
/// erased the event's key, which buries it in that client's stead.
async fn overtaken_burial(case: &Case) -> (Log, Log, Arc<FaultyStore>) {
    let admin = case.log_with(1, keyed("ann", 0..1)).await;
    admin.create_group(STREAM, GROUP).await.unwrap();
    let (slow, store) = case.faulty_log().await;
    store.on_next(1, Call::PutDead, Fault::Freeze);
    next(&mut consumer(&slow).await).await.reject("no");
    until("the burial to have read the event", async || store.frozen() == 1).await;
    admin.erase(STREAM, "ann").await.unwrap();
    (admin, slow, store)
}

async fn a_late_burial_brings_back_no_event_that_was_redriven_and_acked(case: Case) {
    let (admin, slow, store) = overtaken_burial(&case).await;
    assert_eq!(dead(&admin).redrive().await.unwrap().events, 1);
    let mut consumer = consumer(&admin).await;
    next(&mut consumer).await.ack_confirmed().await.unwrap();
    let raw = case.store().await;
    let stream = raw.load_stream(STREAM).await.unwrap().unwrap().stream;
    until("the copy to go", async || raw.count_dead(&stream).await.unwrap().is_empty()).await;

    store.heal();
    slow.close().await.unwrap();
    assert_eq!(raw.count_dead(&stream).await.unwrap(), []);
    assert_eq!(dead(&admin).redrive().await.unwrap().events, 0);
}

async fn a_late_burial_brings_back_no_payload_that_was_erased_and_discarded(case: Case) {
    let (admin, slow, store) = overtaken_burial(&case).await;
    assert_eq!(dead(&admin).discard().await.unwrap(), 1);

    store.heal();
    slow.close().await.unwrap();
    assert_eq!((dead_letters(&admin).await, lag(&admin).await.dead), (vec![], 0));
}

async fn a_dead_letter_that_a_seek_brings_back_is_not_doubled(case: Case) {
    let log = log_of_dead(&case, 1, numbered(0..2)).await;
    log.seek_group(STREAM, GROUP, Start::Positions(vec![Position::new(0, 2)])).await.unwrap();
    let redriven = dead(&log).redrive().await.unwrap();
    assert_eq!((redriven.events, redriven.already_due), (1, 1));
    assert_eq!(numbers(&drain(&log).await), [0, 1]);
}
