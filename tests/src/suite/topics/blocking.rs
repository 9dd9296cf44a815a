//! Groups in which a dead letter holds back the later events of its key.

use rheo_core::{EventState, HeldUp, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, paged, steps::*},
    wait::{until, within},
};

tests![
    a_dead_letter_holds_back_its_key_until_it_is_redriven,
    a_dead_letter_holds_back_a_strict_partition_until_it_is_discarded,
    a_key_is_held_back_while_its_dead_letter_is_being_stored,
    a_blocking_dead_letter_holds_back_no_trim_and_can_die_again,
];
tests![with pages of 8: many_blocked_keys_wait_in_pages_and_come_back_in_order];

async fn with_blocking(case: &Case, order: Order, events: impl Iterator<Item = Event>) -> Log {
    let log = case.log_with(1, events).await;
    log.create_group(STREAM, GROUP).order(order).max_attempts(1).block_on_dead(true).await.unwrap();
    log
}

/// Consumes until nothing more can be done, and returns the numbers that were acked.
async fn drain_failing(log: &Log, fails: impl Fn(u64) -> bool) -> Vec<u64> {
    let (mut consumer, mut done) = (catching_up(log).await, Vec::new());
    while let Some(delivery) = within("a delivery or the end", consumer.next()).await {
        match number(&delivery) {
            n if !fails(n) => done.push(number(&acked(delivery))),
            n if n % 2 == 0 => delivery.reject("bad"),
            _ => delivery.retry("bad at the last attempt"),
        }
    }
    consumer.control().closed().await.unwrap();
    done
}

async fn a_dead_letter_holds_back_its_key_until_it_is_redriven(case: Case) {
    let log = with_blocking(&case, Order::PerKey, dealt(4, 0..400).chain(numbered(400..402))).await;
    // By then the consumer has fetched later events of those keys. One with no key blocks nothing.
    let acked = drain_failing(&log, |n| [200, 201, 400].contains(&n)).await;
    let held = |n: &u64| (200..400).contains(n) && n % 4 < 2;
    assert_eq!(sorted(acked), Vec::from_iter((0..402).filter(|n| !held(n) && *n != 400)));

    let shown = log.lag(STREAM, GROUP).await.unwrap();
    assert_eq!((shown.lag(), shown.waiting(), shown.dead(), shown.blocking()), (100, 98, 3, 2));
    assert!(matches!(shown.held_up(), Some(HeldUp::DeadLetters { blocking: 2, .. })), "{shown:?}");
    let state = log.explain(STREAM, "200").await.unwrap().groups[GROUP].clone();
    assert!(matches!(state, EventState::Dead { .. }), "{state:?}");
    let pending = log.pending(STREAM, GROUP).await.unwrap();
    assert!(pending.iter().all(|it| number(&it.record) > 201), "{pending:?}");

    assert_eq!(log.dead_letters(STREAM, GROUP).key("k0").redrive().await.unwrap().events, 1);
    assert_eq!(drain_failing(&log, |_| false).await, Vec::from_iter((200..400).step_by(4)));
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().blocking(), 1);
}

async fn a_dead_letter_holds_back_a_strict_partition_until_it_is_discarded(case: Case) {
    let log = with_blocking(&case, Order::Strict, numbered(0..300)).await;
    assert_eq!(drain_failing(&log, |n| n == 100).await, Vec::from_iter(0..100));
    assert_eq!(drain_failing(&log, |_| false).await, [0; 0]);
    assert_eq!(log.dead_letters(STREAM, GROUP).discard().await.unwrap(), 1);
    assert_eq!(drain_failing(&log, |_| false).await, Vec::from_iter(101..300));
    assert_eq!(lag(&log).await, Counts { frontier: 300, ..Counts::default() });
}

async fn a_key_is_held_back_while_its_dead_letter_is_being_stored(case: Case) {
    let admin = with_blocking(&case, Order::PerKey, keyed("a", 0..2)).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::PutDead, Fault::Freeze);
    let mut consumer = eager(&log).await;
    next(&mut consumer).await.reject("bad");
    until("the copy to freeze", async || store.frozen() == 1).await;
    admin.append(STREAM, keyed("a", 2..3).chain(keyed("b", 3..4))).await.unwrap();
    assert_eq!(ack_next(&mut consumer, 1).await, [3]);
    store.heal();
    assert!(next_unless_idle(&mut consumer, &store).await.is_none());
}

async fn a_blocking_dead_letter_holds_back_no_trim_and_can_die_again(case: Case) {
    let log = with_blocking(&case, Order::PerKey, keyed("a", 0..2)).await;
    assert_eq!(drain_failing(&log, |n| n == 0).await, [0; 0]);
    assert_eq!(log.trim(STREAM).keep(0).await.unwrap().events, 1);
    for (fails, acked) in [(true, &[][..]), (false, &[0, 1])] {
        assert_eq!(log.dead_letters(STREAM, GROUP).redrive().await.unwrap().events, 1);
        assert_eq!(drain_failing(&log, |_| fails).await, acked);
    }
    assert_eq!(lag(&log).await, Counts { frontier: 2, ..Counts::default() });
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().missed(), 0);
}

async fn many_blocked_keys_wait_in_pages_and_come_back_in_order(case: Case) {
    const KEYS: u64 = 120;
    let log = with_blocking(&case, Order::PerKey, dealt(KEYS, 0..2 * KEYS)).await;
    assert_eq!(drain_failing(&log, |n| n < KEYS).await, [0; 0]);
    log.append(STREAM, dealt(KEYS, 2 * KEYS..3 * KEYS).chain([one(999)])).await.unwrap();
    assert_eq!(drain_failing(&log, |_| false).await, [999]);
    paged::Pages::of(&case).await.assert_in_use().await;
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().blocking(), KEYS);

    assert_eq!(log.dead_letters(STREAM, GROUP).limit(20).discard().await.unwrap(), 20);
    assert_eq!(log.dead_letters(STREAM, GROUP).redrive().await.unwrap().events, KEYS - 20);
    paged::assert_left(&case, Order::PerKey, 20..3 * KEYS).await;
}
