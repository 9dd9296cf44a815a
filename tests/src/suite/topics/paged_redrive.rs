//! Dead letters that are redriven faster than they are consumed, and so wait in pages.

use rheo_core::{DeadLetters, EventState, prelude::*};

use crate::suite::{Case, data::*, paged::*, steps::*};

tests![with pages of 64:
    a_long_redrive_is_listed_counted_and_delivered_once,
    redriven_events_that_were_trimmed_come_from_their_copies,
    a_discard_spares_the_copies_of_redriven_events,
    a_redrive_after_a_seek_doubles_no_event_in_a_page,
    a_seek_makes_dead_letters_of_redriven_events_again,
];
tests![with pages of 8: a_long_redrive_of_one_key_holds_up_no_other];

/// More than one batch of a redrive or a discard.
const DEAD: u64 = 1200;

fn dead(log: &Log) -> DeadLetters {
    log.dead_letters(STREAM, GROUP)
}

/// [`DEAD`] events of 100 keys, all rejected.
async fn log_of_dead(case: &Case, order: Order) -> Log {
    let log = case.log_with(1, dealt(100, 0..DEAD)).await;
    log.create_group(STREAM, GROUP).retry_delay(HOUR * 2).max_retry_delay(HOUR * 2).await.unwrap();
    handle(case, DEAD, |delivery| delivery.reject("no")).await;
    log.update_group(STREAM, GROUP).order(order).await.unwrap();
    log
}

/// Redrives the events below `end`.
async fn redrive(case: &Case, log: &Log, end: u64) {
    let redriven = dead(log).field(Field::new("n").lt(end)).redrive().await.unwrap();
    assert_eq!((redriven.events, redriven.no_room, redriven.already_due), (end, 0, 0));
    Pages::of(case).await.assert_in_use().await;
}

async fn assert_dead(log: &Log, events: std::ops::Range<u64>) {
    let count = events.end - events.start;
    assert_eq!((dead(log).count().await.unwrap(), lag(log).await.dead), (count, count));
    assert!(deaths(log).await.into_iter().map(|(number, ..)| number).eq(events));
}

async fn a_long_redrive_is_listed_counted_and_delivered_once(case: Case) {
    let log = log_of_dead(&case, Order::PerKey).await;
    redrive(&case, &log, 1100).await;
    assert_dead(&log, 1100..DEAD).await;
    assert_eq!((lag(&log).await.lag, lag(&log).await.waiting), (1100, 1100));
    assert_eq!(log.pending(STREAM, GROUP).await.unwrap().len(), 1100);
    let state = log.explain(STREAM, "555").await.unwrap().groups.remove(GROUP).unwrap();
    assert!(matches!(state, EventState::Waiting { attempts: 0, .. }), "{state:?}");

    assert_eq!(dead(&log).redrive().await.unwrap().events, 100);
    assert_left(&case, Order::PerKey, 0..DEAD).await;
    assert_dead(&log, 0..0).await;
}

async fn redriven_events_that_were_trimmed_come_from_their_copies(case: Case) {
    let log = log_of_dead(&case, Order::Any).await;
    let mut originals = records(&log).await;
    log.trim(STREAM).keep(DEAD / 2).await.unwrap();
    redrive(&case, &log, DEAD).await;
    // They have their copies, so they hold no trim back, and miss nothing by it.
    assert_eq!(log.trim(STREAM).keep(0).await.unwrap().retained, 0);
    let pending = log.pending(STREAM, GROUP).await.unwrap();
    assert!(pending.iter().map(|it| &it.record).eq(&originals));

    handle(&case, DEAD, put_off).await;
    log.reject(STREAM, GROUP, "700").reason("again").await.unwrap();
    assert_eq!(deaths(&log).await, [(700, 1, "again".into())]);
    assert_eq!(dead_letters(&log).await[0].record, originals.remove(700));
    assert_eq!(drain_later(&case, false).await, originals);
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().missed(), 0);
}

async fn a_discard_spares_the_copies_of_redriven_events(case: Case) {
    let log = log_of_dead(&case, Order::Any).await;
    log.trim(STREAM).keep(0).await.unwrap();
    redrive(&case, &log, 1100).await;
    assert_eq!(dead(&log).discard().await.unwrap(), 100);
    assert_dead(&log, 0..0).await;
    assert_left(&case, Order::Any, 0..1100).await;
}

async fn a_redrive_after_a_seek_doubles_no_event_in_a_page(case: Case) {
    let log = log_of_dead(&case, Order::PerKey).await;
    let from = Start::Positions(vec![Position::new(0, 101)]);
    log.seek_group(STREAM, GROUP, from).await.unwrap();
    // Each key has one event waiting, and ten behind that.
    handle(&case, 100, put_off).await;
    let redriven = dead(&log).redrive().await.unwrap();
    assert_eq!((redriven.events, redriven.already_due), (100, DEAD - 100));
    assert_eq!(dead(&log).discard().await.unwrap(), DEAD - 100);
    assert_eq!(numbers(&drain_later(&case, false).await), Vec::from_iter(0..DEAD));
}

async fn a_seek_makes_dead_letters_of_redriven_events_again(case: Case) {
    let log = log_of_dead(&case, Order::Any).await;
    redrive(&case, &log, 1100).await;
    log.seek_group(STREAM, GROUP, Start::End).await.unwrap();
    assert_dead(&log, 0..DEAD).await;
    assert_lag(&case, &log, Counts { dead: DEAD, ..waiting(0, DEAD) }).await;
    assert_eq!(dead(&log).discard().await.unwrap(), DEAD);
    assert_lag(&case, &log, waiting(0, DEAD)).await;
}

async fn a_long_redrive_of_one_key_holds_up_no_other(case: Case) {
    // More than a ledger of these sizes keeps open.
    const HOT: u64 = 300;
    let log = case.log_with(1, keyed("hot", 0..HOT)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    handle(&case, HOT, |it| it.reject("bad")).await;
    log.update_group(STREAM, GROUP).order(Order::PerKey).await.unwrap();
    log.append(STREAM, keyed("other", HOT..HOT + 1)).await.unwrap();
    handle(&case, 1, Delivery::ack).await;
    for _ in 0..2 {
        assert_eq!(dead(&log).limit(HOT as usize / 2).redrive().await.unwrap().events, HOT / 2);
    }

    let mut consumer = eager(&log).await;
    let first = next(&mut consumer).await;
    log.append(STREAM, keyed("other", HOT + 1..HOT + 2)).await.unwrap();
    assert_eq!((number(&first), ack_next(&mut consumer, 1).await), (0, vec![HOT + 1]));
    first.ack();
    close(consumer).await;
    assert_left(&case, Order::PerKey, 1..HOT).await;
}
