//! An operator's changes to a group whose unsettled events are in pages.

use std::{cell::RefCell, collections::BTreeMap};

use rheo_core::{ErrorKind, EventState, Format, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, paged::*, steps::*},
    wait::until,
};

tests![with pages of 8:
    rejecting_a_waiting_event_takes_it_alone,
    rejecting_the_first_of_a_stuck_key_frees_that_key_alone,
    rejecting_a_parked_event_leaves_its_key_stuck_and_in_order,
    rejecting_an_event_ahead_lets_none_before_it_overtake_a_stuck_key,
    a_rejection_that_loses_races_reads_and_rewrites_its_pages_once,
    an_erasure_that_loses_races_reads_and_rewrites_its_pages_once,
    a_forced_trim_that_loses_races_reads_and_rewrites_its_pages_once,
    a_reclaim_takes_leases_and_leaves_what_waits,
    a_seek_counts_waiting_events_and_drops_their_pages,
    a_seek_counts_parked_events_and_frees_their_keys,
    a_trim_stops_at_the_first_event_in_any_page,
    a_forced_trim_counts_the_waiting_events_that_it_takes,
    a_forced_trim_frees_the_keys_whose_first_events_it_takes,
    a_parked_event_is_rejected_after_a_forced_trim_that_was_cut_short,
    an_erased_key_comes_out_of_its_page_with_no_payload,
    per_key_order_begins_when_the_pages_have_drained,
    per_key_order_lasts_until_the_pages_have_drained,
];

async fn reject(log: &Log, n: u64) -> EventState {
    log.reject(STREAM, GROUP, &n.to_string()).reason("by hand").await.unwrap().state
}

/// Acks the next `count` deliveries, sees that no more come, and returns their numbers.
async fn ack_all(case: &Case, count: u64) -> Vec<u64> {
    let acked_numbers = RefCell::new(Vec::new());
    handle(case, count, |it| acked_numbers.borrow_mut().push(number(&acked(it)))).await;
    acked_numbers.into_inner()
}

async fn seek(log: &Log, to: Start) -> (u64, u64) {
    let planned = log.seek_group(STREAM, GROUP, to.clone()).dry_run().await.unwrap();
    assert_eq!(log.seek_group(STREAM, GROUP, to).await.unwrap(), planned);
    (planned.replayed, planned.skipped)
}

/// The start whose first event is number `n`.
fn from(n: u64) -> Start {
    Start::Positions(vec![Position::new(0, n + 1)])
}

async fn rejecting_a_waiting_event_takes_it_alone(case: Case) {
    let log = with_waiting(&case).await;
    log.reject(STREAM, GROUP, "100").dry_run().await.unwrap();
    assert_lag(&case, &log, waiting(200, 1)).await;
    assert!(matches!(reject(&log, 100).await, EventState::Waiting { attempts: 1, .. }));
    assert!(matches!(reject(&log, 101).await, EventState::Waiting { attempts: 0, .. }));
    assert_mentions(&fails(ErrorKind::Conflict, log.reject(STREAM, GROUP, "100").await), ["dead"]);
    assert_mentions(
        &fails(ErrorKind::Conflict, log.reject(STREAM, GROUP, "99").await),
        ["settled"],
    );

    assert_eq!(deaths(&log).await, [(100, 1, "by hand".into()), (101, 0, "by hand".into())]);
    assert_lag(&case, &log, Counts { dead: 2, ..waiting(198, 1) }).await;
    assert_eq!(ack_all(&case, 0).await, [0; 0]);
    let left = (0..EVENTS).filter(|n| waits(n) && ![100, 101].contains(n));
    assert_left(&case, Order::Any, left).await;
}

async fn rejecting_the_first_of_a_stuck_key_frees_that_key_alone(case: Case) {
    let log = with_stuck_keys(&case).await;
    assert!(matches!(reject(&log, 20).await, EventState::Waiting { attempts: 1, .. }));
    assert_eq!(ack_all(&case, 3).await, [80, 140, 200]);
    assert_lag(&case, &log, Counts { dead: 1, ..waiting(4 * KEYS - 4, 0) }).await;
    assert_left(&case, Order::PerKey, (0..4 * KEYS).filter(|n| n % KEYS != 20)).await;
}

async fn rejecting_a_parked_event_leaves_its_key_stuck_and_in_order(case: Case) {
    let log = with_stuck_keys(&case).await;
    // The first, the middle and the last of what three keys have parked.
    let rejected = [70, 140, 210];
    for n in rejected {
        assert!(matches!(reject(&log, n).await, EventState::Parked { events: 3, .. }));
    }
    assert_eq!(ack_all(&case, 0).await, [0; 0]);
    assert_lag(&case, &log, Counts { dead: 3, ..waiting(4 * KEYS - 3, 0) }).await;
    assert_left(&case, Order::PerKey, (0..4 * KEYS).filter(|n| !rejected.contains(n))).await;
}

async fn rejecting_an_event_ahead_lets_none_before_it_overtake_a_stuck_key(case: Case) {
    let log = with_stuck_keys(&case).await;
    let ahead = dealt(KEYS, 300..360).chain(keyed("free", 360..364)).chain(dealt(KEYS, 364..370));
    log.append(STREAM, ahead).await.unwrap();
    assert_eq!(reject(&log, 362).await, EventState::Ahead);
    assert_eq!(reject(&log, 367).await, EventState::Ahead);

    assert_eq!(ack_all(&case, 3).await, [360, 361, 363]);
    let left = Vec::from_iter((0..4 * KEYS).chain(300..360).chain([364, 365, 366, 368, 369]));
    assert_lag(&case, &log, Counts { dead: 2, ..waiting(left.len() as u64, 0) }).await;
    assert_left(&case, Order::PerKey, left).await;
}

/// Has a consumer win the first races against `change`. A try that did all its work on the pages
/// again would take so long that a busy consumer won them all.
async fn assert_tries_again_with_a_root_alone<T>(case: &Case, change: impl AsyncFnOnce(Log) -> T) {
    let (rival, (operator, store)) = (case.log().await, case.faulty_log().await);
    store.on_every(Call::SwapLedger, Fault::Freeze);
    let races = async {
        let mut totals = Vec::new();
        for n in 1000..1006 {
            until("a swap", async || store.frozen() == 1).await;
            totals.push((store.calls(Call::LoadPages), store.traffic().pages_written));
            rival.append(STREAM, [one(n)]).await.unwrap();
            handle(case, 1, Delivery::ack).await;
            store.thaw();
        }
        store.heal();
        totals
    };
    let (_, totals) = futures::join!(change(operator), races);
    // Now and then, the consumer has changed the pages too.
    let costs = Vec::from_iter(totals.windows(2).map(|it| (it[1].0 - it[0].0, it[1].1 - it[0].1)));
    assert!(totals[0].1 > 1 && costs.contains(&(0, 1)), "{:?} and then {costs:?}", totals[0]);
}

async fn a_rejection_that_loses_races_reads_and_rewrites_its_pages_once(case: Case) {
    let log = with_stuck_keys(&case).await;
    assert_tries_again_with_a_root_alone(&case, async |log| reject(&log, 140).await).await;
    assert_eq!(deaths(&log).await, [(140, 0, "by hand".into())]);
    assert_left(&case, Order::PerKey, (0..4 * KEYS).filter(|&n| n != 140)).await;
}

async fn an_erasure_that_loses_races_reads_and_rewrites_its_pages_once(case: Case) {
    let log = with_waiting(&case).await;
    let erase = async |log: Log| log.erase(STREAM, "k4").await.unwrap();
    assert_tries_again_with_a_root_alone(&case, erase).await;
    let pending = format!("{:?}", log.pending(STREAM, GROUP).await.unwrap());
    assert!(pending.contains("failure 16\"") && !pending.contains("failure 14\""), "{pending}");
    assert_left(&case, Order::Any, (0..EVENTS).filter(waits)).await;
}

async fn a_forced_trim_that_loses_races_reads_and_rewrites_its_pages_once(case: Case) {
    with_waiting(&case).await;
    let trim = async |log: Log| log.trim(STREAM).keep(EVENTS - 2).force().await.unwrap();
    assert_tries_again_with_a_root_alone(&case, trim).await;
    assert_left(&case, Order::Any, (2..EVENTS).filter(waits)).await;
}

async fn a_reclaim_takes_leases_and_leaves_what_waits(case: Case) {
    let log = with_stuck_keys(&case).await;
    log.append(STREAM, dealt(1000, 300..330)).await.unwrap();
    let (hung, store) = case.faulty_log().await;
    let mut hung = consumer(&hung).await;
    let held = hold_next::<30>(&mut hung).await;
    store.on_all(Fault::Freeze);
    assert_eq!(log.reclaim(STREAM, GROUP).await.unwrap(), 30);
    assert_lag(&case, &log, waiting(4 * KEYS + 30, 0)).await;

    assert_eq!(sorted(ack_all(&case, 30).await), Vec::from_iter(300..330));
    store.heal();
    for delivery in held {
        fails(ErrorKind::LeaseLost, delivery.ack_confirmed().await);
    }
    close(hung).await;
    assert_left(&case, Order::PerKey, 0..4 * KEYS).await;
}

async fn a_seek_counts_waiting_events_and_drops_their_pages(case: Case) {
    let log = with_waiting(&case).await;
    assert_eq!(seek(&log, from(90)).await, (70, 60));
    assert_lag(&case, &log, Counts { lag: 210, frontier: 90, ..Counts::default() }).await;
    Pages::of(&case).await.are_deleted().await;
    assert_eq!(sorted(numbers(&drain(&log).await)), Vec::from_iter(90..EVENTS));
    assert_left(&case, Order::Any, []).await;
}

async fn a_seek_counts_parked_events_and_frees_their_keys(case: Case) {
    let log = with_stuck_keys(&case).await;
    let to_end = log.seek_group(STREAM, GROUP, Start::End).dry_run().await.unwrap();
    assert_eq!((to_end.replayed, to_end.skipped), (0, 4 * KEYS));
    assert_eq!(seek(&log, from(25)).await, (1, 25));
    Pages::of(&case).await.are_deleted().await;
    assert_eq!(sorted(numbers(&drain(&log).await)), Vec::from_iter(25..=4 * KEYS));
}

async fn a_trim_stops_at_the_first_event_in_any_page(case: Case) {
    let log = with_waiting(&case).await;
    let trim = async || log.trim(STREAM).keep(0).await.unwrap();
    let trimmed = trim().await;
    assert_eq!((trimmed.events, trimmed.held_back), (1, BTreeMap::from([(GROUP.into(), 299)])));
    for n in [1, 2, 4] {
        reject(&log, n).await;
    }
    assert_eq!(trim().await.events, 4);
    assert_left(&case, Order::Any, (5..EVENTS).filter(waits)).await;
    assert_eq!(trim().await.retained, 0);
}

/// Leaves the last `keep` events. Returns how many the group is said to miss, by the trim and by `lag`.
async fn force_trim(log: &Log, keep: u64) -> [u64; 2] {
    let trimmed = log.trim(STREAM).keep(keep).force().await.unwrap();
    [trimmed.overtaken[GROUP], log.lag(STREAM, GROUP).await.unwrap().missed()]
}

async fn a_forced_trim_counts_the_waiting_events_that_it_takes(case: Case) {
    let log = with_waiting(&case).await;
    assert_eq!(force_trim(&log, 210).await, [60, 60]);
    assert_lag(&case, &log, waiting(140, 91)).await;
    assert_eq!(log.pending(STREAM, GROUP).await.unwrap().len(), 140);
    assert_left(&case, Order::Any, (90..EVENTS).filter(waits)).await;
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().missed(), 60);
}

async fn a_forced_trim_frees_the_keys_whose_first_events_it_takes(case: Case) {
    let log = with_stuck_keys(&case).await;
    assert_eq!(force_trim(&log, 4 * KEYS + 1 - 25).await, [25, 25]);
    assert_lag(&case, &log, waiting(4 * KEYS - 25, 25)).await;
    let freed = (KEYS..4 * KEYS).filter(|n| n % KEYS < 25);
    assert_eq!(sorted(ack_all(&case, 75).await), Vec::from_iter(freed));

    // This one cuts into what is parked, which is counted in full only once it has been read.
    force_trim(&log, 2 * KEYS + 1).await;
    let left = (2 * KEYS..4 * KEYS).filter(|n| n % KEYS >= 25);
    assert_eq!(sorted(numbers(&drain(&log).await)), Vec::from_iter(left));
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().missed(), 25 + 2 * 35);
}

async fn a_parked_event_is_rejected_after_a_forced_trim_that_was_cut_short(case: Case) {
    let log = with_stuck_keys(&case).await;
    let (trimmer, store) = case.faulty_log().await;
    store.on_every(Call::SwapLedger, Fault::Fail(ErrorKind::Full));
    fails(ErrorKind::OutcomeUnknown, trimmer.trim(STREAM).keep(2 * KEYS + 1).force().await);

    let rejected = 3 * KEYS + 20;
    assert!(matches!(reject(&log, rejected).await, EventState::Parked { .. }));
    assert_eq!(deaths(&log).await, [(rejected, 0, "by hand".into())]);
    assert_left(&case, Order::PerKey, (2 * KEYS..4 * KEYS).filter(|&n| n != rejected)).await;
}

async fn an_erased_key_comes_out_of_its_page_with_no_payload(case: Case) {
    let log = with_stuck_keys(&case).await;
    assert_eq!(log.erase(STREAM, "k7").await.unwrap(), 4);
    assert_lag(&case, &log, waiting(4 * KEYS, 0)).await;
    let drained = drain_later(&case, true).await;
    assert_eq!(numbers(&drained), Vec::from_iter(0..4 * KEYS));
    for record in drained {
        let erased = (record.format() == Format::Erased, record.payload().is_empty());
        assert_eq!(erased, (record.key() == Some("k7"), record.key() == Some("k7")));
    }
}

async fn per_key_order_begins_when_the_pages_have_drained(case: Case) {
    let log = with_waiting(&case).await;
    log.update_group(STREAM, GROUP).order(Order::PerKey).await.unwrap();
    log.append(STREAM, keyed("k1", 300..302).chain(keyed("k2", 302..303))).await.unwrap();
    assert_eq!(ack_all(&case, 0).await, [0; 0]);

    let (later, _) = case.log_after(LATER).await;
    let mut consumer = consumer(&later).await;
    assert!(sorted(ack_next(&mut consumer, 200).await).into_iter().eq((0..EVENTS).filter(waits)));
    assert_eq!(hold_next::<2>(&mut consumer).await.each_ref().map(|it| number(it)), [300, 302]);
}

async fn per_key_order_lasts_until_the_pages_have_drained(case: Case) {
    let log = with_stuck_keys(&case).await;
    log.update_group(STREAM, GROUP).order(Order::Any).await.unwrap();
    log.append(STREAM, dealt(KEYS, 300..360)).await.unwrap();
    assert_eq!(ack_all(&case, 0).await, [0; 0]);
    assert_left(&case, Order::PerKey, (0..4 * KEYS).chain(300..360)).await;

    log.append(STREAM, keyed("k1", 400..402)).await.unwrap();
    let together = hold_next::<2>(&mut consumer(&log).await).await;
    assert_eq!(together.each_ref().map(|it| number(it)), [400, 401]);
}
