//! Tombstones go with their events, and a late copy of a dead letter stays out all the same.

use rheo_core::{
    prelude::*,
    store::{DeadRow, Ledgers},
};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::until,
};

tests![
    tombstones_level_off_with_the_stream,
    a_late_copy_of_a_trimmed_event_does_not_come_back,
    a_seek_keeps_a_dead_letter_whose_consumer_never_said_so,
];

/// Makes dead letters of the next `count` events.
async fn reject(log: &Log, count: usize) {
    let mut consumer = consumer(log).await;
    for _ in 0..count {
        next(&mut consumer).await.reject("bad");
    }
    let control = consumer.control();
    drop(consumer);
    control.closed().await.unwrap();
}

async fn tombstones_level_off_with_the_stream(case: Case) {
    let log = case.log_with(1, numbered(0..30)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    reject(&log, 30).await;
    let store = case.store().await;
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let group = store.snapshot(&stream, Ledgers::All, &[]).await.unwrap().ledgers[0].group;
    let list = async || store.list_dead(&stream, group, None, 100, usize::MAX).await.unwrap();
    let letters = list().await;

    // Some are discarded before their events are trimmed, and some after.
    let dead = || log.dead_letters(STREAM, GROUP);
    assert_eq!(dead().limit(10).discard().await.unwrap(), 10);
    log.retain(STREAM).max_events(10).await.unwrap();
    log.append(STREAM, [one(29)]).await.unwrap();
    log.trim(STREAM).await.unwrap();
    assert_eq!(dead().discard().await.unwrap(), 20);

    // A row that was listed is stored unless a tombstone refuses it.
    assert!(store.put_dead(&stream, group, &letters).await.unwrap());
    let without_tombstones = list().await.into_iter().map(|DeadRow { record, .. }| number(&record));
    assert_eq!(Vec::from_iter(without_tombstones), Vec::from_iter(0..20));
}

async fn a_late_copy_of_a_trimmed_event_does_not_come_back(case: Case) {
    for has_died_before in [false, true] {
        let admin = case.log_with(1, numbered(0..1)).await;
        admin.create_group(STREAM, GROUP).await.unwrap();
        let redrive = async || admin.dead_letters(STREAM, GROUP).redrive().await.unwrap().events;
        if has_died_before {
            reject(&admin, 1).await;
            admin.trim(STREAM).keep(0).await.unwrap();
            assert_eq!(redrive().await, 1);
        }
        let (frozen, store) = case.faulty_log().await;
        store.on_next(1, Call::PutDead, Fault::Freeze);
        let mut late = consumer(&frozen).await;
        next(&mut late).await.reject("bad");
        let control = late.control();
        drop(late);
        until("the copy to freeze", async || store.frozen() == 1).await;

        // Another consumer takes the copying over.
        let (later, _) = case.log_after(HOUR).await;
        assert_eq!(drain(&later).await, []);
        assert_eq!(redrive().await, 1);
        assert_eq!(numbers(&drain(&later).await), [0]);
        admin.trim(STREAM).keep(0).await.unwrap();

        store.heal();
        control.closed().await.unwrap();
        assert_eq!(dead_letters(&admin).await, []);
        admin.delete_stream(STREAM).await.unwrap();
    }
}

async fn a_seek_keeps_a_dead_letter_whose_consumer_never_said_so(case: Case) {
    let admin = case.log_with(1, numbered(0..1)).await;
    admin.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::PutDead, Fault::FreezeReply);
    let mut consumer = consumer(&log).await;
    next(&mut consumer).await.reject("bad");
    until("the copy to be stored", async || dead_letters(&admin).await.len() == 1).await;
    admin.seek_group(STREAM, GROUP, Start::End).await.unwrap();
    store.heal();
    assert_eq!(deaths(&admin).await, [(0, 1, "bad".to_owned())]);
}
