//! Looking at a group whose unsettled events are in pages, and consuming it.

use rheo_core::{EventState, HeldUp, prelude::*};

use crate::{
    faulty::Call,
    suite::{Case, data::*, paged::*, steps::*},
    wait::within,
};

tests![with pages of 8:
    lag_counts_waiting_events_and_names_the_first,
    lag_counts_stuck_keys_and_names_the_first,
    pending_lists_each_waiting_event,
    pending_lists_each_stuck_key_and_what_is_parked_behind_it,
    explain_finds_an_event_in_any_page,
    until_caught_up_waits_for_pages_and_keeps_attempts,
    until_caught_up_gets_past_due_events_beyond_its_end,
    a_waiting_event_that_the_filter_now_excludes_is_not_delivered,
    a_stuck_key_goes_on_without_what_the_filter_now_excludes,
];

/// What holds the group up. Finding that out reads one page, and no event.
async fn held_up(case: &Case) -> (u64, u32, Option<String>) {
    let (log, store) = case.faulty_log().await;
    let lag = log.lag(STREAM, GROUP).await.unwrap();
    assert!(store.calls(Call::LoadPages) <= 1 && store.all_calls() <= 6, "{store:?}");
    assert_eq!(store.traffic().rows_read, 0);
    match lag.held_up() {
        Some(HeldUp::Retry { position, attempts, reason, due_in, .. }) if *due_in > HOUR / 2 => {
            (position.sequence(), *attempts, reason.clone())
        }
        other => panic!("it is held up by {other:?}"),
    }
}

/// Sees that event `n` is as [`put_off`] left it.
#[track_caller]
fn assert_put_off(n: u64, state: &EventState) {
    let EventState::Waiting { attempts, reason, due_in, .. } = state else {
        panic!("event {n} is {state:?}");
    };
    let failure = n.is_multiple_of(2).then(|| format!("failure {n}"));
    assert_eq!((*attempts, reason), (failure.is_some().into(), &failure), "event {n}");
    assert!((HOUR / 2..LATER).contains(due_in), "event {n} is due in {due_in:?}");
}

async fn lag_counts_waiting_events_and_names_the_first(case: Case) {
    let log = with_waiting(&case).await;
    assert_lag(&case, &log, waiting(200, 1)).await;
    assert_eq!(held_up(&case).await, (2, 0, None));

    log.reject(STREAM, GROUP, "1").await.unwrap();
    log.append(STREAM, [one(EVENTS)]).await.unwrap();
    let _held = next(&mut consumer(&log).await).await;
    let counts = Counts { lag: 200, in_flight: 1, waiting: 199, dead: 1, frontier: 2 };
    assert_lag(&case, &log, counts).await;
    assert_eq!(held_up(&case).await, (3, 1, Some("failure 2".into())));
}

async fn lag_counts_stuck_keys_and_names_the_first(case: Case) {
    let log = with_stuck_keys(&case).await;
    assert_lag(&case, &log, waiting(4 * KEYS, 0)).await;
    assert_eq!(held_up(&case).await, (1, 1, Some("failure 0".into())));

    // What is due and not taken is held up by nothing else.
    let (later, _) = case.log_after(LATER).await;
    assert_eq!(later.lag(STREAM, GROUP).await.unwrap().held_up(), Some(&HeldUp::NoConsumer));
    assert_left(&case, Order::PerKey, 0..4 * KEYS).await;
    assert_lag(&case, &log, waiting(0, 4 * KEYS + 1)).await;
}

async fn pending_lists_each_waiting_event(case: Case) {
    let log = with_waiting(&case).await;
    let pending = log.pending(STREAM, GROUP).await.unwrap();
    assert!(pending.iter().map(|it| number(it)).eq((0..EVENTS).filter(waits)));
    pending.iter().for_each(|it| assert_put_off(number(it), &it.state));
    let first = log.pending(STREAM, GROUP).limit(5).await.unwrap();
    assert_eq!(Vec::from_iter(first.iter().map(|it| number(it))), [1, 2, 4, 5, 7]);
}

async fn pending_lists_each_stuck_key_and_what_is_parked_behind_it(case: Case) {
    let log = with_stuck_keys(&case).await;
    let pending = log.pending(STREAM, GROUP).await.unwrap();
    assert!(pending.iter().map(|it| number(it)).eq((0..KEYS).chain(3 * KEYS..4 * KEYS)));
    let (firsts, parked) = pending.split_at(KEYS as usize);
    firsts.iter().for_each(|it| assert_put_off(number(it), &it.state));
    assert!(parked.iter().all(|it| matches!(it.state, EventState::Parked { events: 3, .. })));
}

async fn explain_finds_an_event_in_any_page(case: Case) {
    let log = with_stuck_keys(&case).await;
    log.append(STREAM, keyed("k1", 1000..1001)).await.unwrap();
    let state = async |n: u64| {
        log.explain(STREAM, &n.to_string()).await.unwrap().groups.remove(GROUP).unwrap()
    };
    for n in (0..KEYS).step_by(11) {
        assert_put_off(n, &state(n).await);
        assert!(matches!(state(n + 2 * KEYS).await, EventState::Parked { events: 3, .. }));
    }
    assert_eq!(
        [state(4 * KEYS).await, state(1000).await],
        [EventState::Settled, EventState::Ahead]
    );

    log.update_group(STREAM, GROUP).order(Order::Any).await.unwrap();
    log.seek_group(STREAM, GROUP, Start::Beginning).await.unwrap();
    handle(&case, 4 * KEYS + 2, |it| if waits(&number(&it)) { put_off(it) } else { it.ack() })
        .await;
    for n in (0..4 * KEYS).step_by(23) {
        match waits(&n) {
            true => assert_put_off(n, &state(n).await),
            false => assert_eq!(state(n).await, EventState::Settled),
        }
    }
}

async fn until_caught_up_waits_for_pages_and_keeps_attempts(case: Case) {
    with_waiting(&case).await;
    let (log, store) = case.faulty_log().await;
    let consumer = log.consumer(STREAM, GROUP).until_caught_up().poll_interval(MOMENT * 2);
    let mut consumer = consumer.await.unwrap();
    assert!(next_unless_idle(&mut consumer, &store).await.is_none());

    store.skew_clock(LATER.try_into().unwrap());
    let attempts = consumer.map(|it| (it.attempt(), number(&acked(it))));
    let attempts: Vec<_> = within("the end", attempts.collect()).await;
    let expected = (0..EVENTS).filter(waits).map(|n| (2 - n as u32 % 2, n));
    assert_eq!(sorted(attempts), sorted(expected));
}

async fn until_caught_up_gets_past_due_events_beyond_its_end(case: Case) {
    let admin = with_waiting(&case).await;
    let (log, store) = case.faulty_log().await;
    let consumer = log.consumer(STREAM, GROUP).until_caught_up().poll_interval(MOMENT * 2);
    let mut consumer = consumer.await.unwrap();
    // These come due before the others, so they lie before them in the pages.
    admin.append(STREAM, numbered(EVENTS..EVENTS + 100)).await.unwrap();
    handle(&case, 100, |delivery| delivery.snooze(HOUR / 2)).await;

    store.skew_clock(LATER.try_into().unwrap());
    let acked = ack_next(&mut consumer, usize::MAX).await;
    assert!(sorted(acked).into_iter().eq((0..EVENTS).filter(waits)));
    close(consumer).await;
    assert_left(&case, Order::Any, EVENTS..EVENTS + 100).await;
}

async fn a_waiting_event_that_the_filter_now_excludes_is_not_delivered(case: Case) {
    let log = with_waiting(&case).await;
    log.update_group(STREAM, GROUP).filter(Filter::new().key("k7")).await.unwrap();
    assert_left(&case, Order::Any, (0..EVENTS).filter(|n| waits(n) && n % 10 == 7)).await;
    assert_eq!(deaths(&log).await, []);
}

async fn a_stuck_key_goes_on_without_what_the_filter_now_excludes(case: Case) {
    let log = with_stuck_keys(&case).await;
    let middle = Filter::new().field(Field::new("n").ge(30)).field(Field::new("n").lt(200));
    log.update_group(STREAM, GROUP).filter(middle).await.unwrap();
    assert_left(&case, Order::PerKey, 30..200).await;
}
