//! Seeing who holds what, taking it back, rejecting by hand, and explaining one event.

use rheo_core::{ErrorKind, EventState, Pending, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, within},
};

tests![
    pending_shows_holders_retries_and_parked_keys,
    a_reclaim_picks_by_consumer_or_idle_time_and_costs_no_attempt,
    a_reclaim_whose_reply_is_lost_takes_no_later_lease,
    rejecting_a_stuck_event_frees_its_key,
    rejecting_an_event_before_its_turn_keeps_the_rest_in_order,
    rejecting_says_why_it_cannot,
    explain_follows_lineage_across_streams,
    explain_gives_the_state_in_every_group,
];

async fn named(log: &Log, name: &str) -> Consumer {
    log.consumer(STREAM, GROUP).name(name).await.unwrap()
}

/// A per-key group in which event 0 of the key `a` waits an hour, with the rest of `a` parked.
async fn stuck_on_first(case: &Case, events: impl Iterator<Item = Event>) -> Log {
    let log = case.log_with(1, keyed("a", 0..1)).await;
    log.create_group(STREAM, GROUP).order(Order::PerKey).retry_delay(HOUR).await.unwrap();
    let mut consumer = consumer(&log).await;
    next(&mut consumer).await.settle_confirmed(Verdict::Retry("stuck".into())).await.unwrap();
    log.append(STREAM, events.chain([one(99)])).await.unwrap();
    next(&mut consumer).await.ack_confirmed().await.unwrap();
    let control = consumer.control();
    drop(consumer);
    control.closed().await.unwrap();
    log
}

async fn pending_shows_holders_retries_and_parked_keys(case: Case) {
    let log = stuck_on_first(&case, keyed("a", 1..4)).await;
    log.append(STREAM, keyed("b", 4..5)).await.unwrap();
    let _held = next(&mut named(&log, "worker-1").await).await;

    let pending = log.pending(STREAM, GROUP).await.unwrap();
    assert_eq!(Vec::from_iter(pending.iter().map(|it| number(it))), [0, 3, 4]);
    assert!(matches!(&pending[0].state,
        EventState::Waiting { attempts: 1, reason: Some(why), due_in, .. } if why == "stuck" && *due_in > HOUR / 2));
    assert!(matches!(pending[1].state, EventState::Parked { events: 3, .. }));
    assert!(matches!(&pending[2].state,
        EventState::InFlight { consumer, attempt: 1, expired: false, .. } if consumer == "worker-1"));
    assert_eq!(log.pending(STREAM, GROUP).limit(1).await.unwrap().len(), 1);

    let listed = async |it: Pending| Vec::from_iter(it.await.unwrap().iter().map(|it| number(it)));
    assert_eq!(listed(log.pending(STREAM, GROUP).in_flight().limit(1)).await, [4]);
    assert_eq!(listed(log.pending(STREAM, GROUP).waiting()).await, [0, 3]);
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().consumers["worker-1"], 1);
}

async fn a_reclaim_picks_by_consumer_or_idle_time_and_costs_no_attempt(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let hung = next(&mut named(&log, "hung").await).await;
    log.append(STREAM, [one(1)]).await.unwrap();
    let busy = next(&mut named(&log, "busy").await).await;
    let reclaim = || log.reclaim(STREAM, GROUP);
    assert_eq!(reclaim().idle(HOUR).await.unwrap(), 0);
    assert_eq!(reclaim().consumer("nobody").await.unwrap(), 0);
    until("both to be idle", async || reclaim().idle(MOMENT).dry_run().await.unwrap() == 2).await;

    assert_eq!(reclaim().consumer("hung").await.unwrap(), 1);
    within("the handler to be told", hung.guard().lost()).await;
    fails(ErrorKind::LeaseLost, hung.ack_confirmed().await);
    busy.ack_confirmed().await.unwrap();
    let again = next(&mut consumer(&log).await).await;
    assert_eq!((number(&again), again.attempt()), (0, 1));
}

async fn a_reclaim_whose_reply_is_lost_takes_no_later_lease(case: Case) {
    let other = case.log_with(1, numbered(0..1)).await;
    other.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = eager(&other).await;
    let _first = next(&mut consumer).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::SwapLedger, Fault::LoseReply);
    store.on_next(1, Call::SwapLedger, Fault::Freeze);
    let reclaim = tokio::spawn(log.reclaim(STREAM, GROUP).into_future());
    until("the swap to be sent again", async || store.frozen() == 1).await;
    let second = next(&mut consumer).await;
    store.heal();
    assert_eq!(reclaim.await.unwrap().unwrap(), 1);
    second.ack_confirmed().await.unwrap();
}

async fn rejecting_a_stuck_event_frees_its_key(case: Case) {
    let log = stuck_on_first(&case, keyed("a", 1..3)).await;
    let reject = |id| log.reject(STREAM, GROUP, id);
    assert!(matches!(reject("0").dry_run().await.unwrap().state, EventState::Waiting { .. }));
    assert_eq!(deaths(&log).await, []);
    reject("0").reason("bad\0data").await.unwrap();
    assert_eq!(deaths(&log).await, [(0, 1, "bad\u{fffd}data".into())]);

    let mut consumer = eager(&log).await;
    let hung = next(&mut consumer).await;
    assert!(matches!(reject("1").await.unwrap().state, EventState::InFlight { .. }));
    assert_eq!(ack_next(&mut consumer, 1).await, [2]);
    fails(ErrorKind::LeaseLost, hung.ack_confirmed().await);
    assert_eq!(deaths(&log).await[1], (1, 1, "rejected by an operator".into()));
}

async fn rejecting_an_event_before_its_turn_keeps_the_rest_in_order(case: Case) {
    let log = stuck_on_first(&case, keyed("a", 1..6)).await;
    log.append(STREAM, keyed("b", 6..7).chain(keyed("a", 7..9)).chain(keyed("b", 9..12)))
        .await
        .unwrap();
    let reject = async |id| log.reject(STREAM, GROUP, id).await.unwrap().state;
    assert!(matches!(reject("3").await, EventState::Parked { events: 5, .. }));
    assert_eq!(reject("10").await, EventState::Ahead);
    assert!(matches!(reject("7").await, EventState::Parked { .. }));
    assert_eq!(lag(&log).await.lag, 9);
    reject("0").await;

    let (a, b): (Vec<_>, Vec<_>) =
        drain(&log).await.into_iter().partition(|it| it.key() == Some("a"));
    assert_eq!((numbers(&a), numbers(&b)), (vec![1, 2, 4, 5, 8], vec![6, 9, 11]));
    let attempts = deaths(&log).await.into_iter().map(|(number, attempts, _)| (number, attempts));
    assert_eq!(Vec::from_iter(attempts), [(0, 1), (3, 0), (7, 0), (10, 0)]);
}

async fn rejecting_says_why_it_cannot(case: Case) {
    let log = case.log_with(2, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let reject = |id| log.reject(STREAM, GROUP, id);
    drain(&log).await;
    assert_mentions(&fails(ErrorKind::Conflict, reject("0").await), ["settled"]);
    assert_mentions(&fails(ErrorKind::NotFound, reject("nine").await), ["nine"]);

    // These two keys fall in different partitions.
    let twins = ["abc", "b"].map(|key| one(1).with_key(key));
    log.append(STREAM, twins).await.unwrap();
    assert_mentions(&fails(ErrorKind::Invalid, reject("1").await), ["partition"]);
    assert_eq!(reject("1").partition(1).await.unwrap().key(), Some("abc"));
    assert_mentions(&fails(ErrorKind::Conflict, reject("1").partition(1).await), ["dead"]);

    log.append(STREAM, keyed("abc", 2..16_400)).await.unwrap();
    assert_mentions(&fails(ErrorKind::Conflict, reject("16399").await), ["ahead", "seek"]);
}

async fn explain_follows_lineage_across_streams(case: Case) {
    let caused = |n, by: u64| one(n).with_causation(by.to_string());
    let log =
        case.log_with(2, [one(0), caused(2, 1), caused(5, 3), caused(8, 9), caused(9, 8)]).await;
    log.create_stream("mail").await.unwrap();
    log.append("mail", [caused(1, 0), caused(3, 2), caused(4, 2), caused(6, 0)]).await.unwrap();

    let story = log.explain(STREAM, "2").await.unwrap();
    assert_eq!((number(&story.record), story.more), (2, false));
    assert_eq!((numbers(&story.causes), numbers(&story.effects)), (vec![1, 0], vec![3, 4, 5]));
    let circle = log.explain(STREAM, "8").await.unwrap();
    assert_eq!((numbers(&circle.causes), numbers(&circle.effects)), (vec![9], vec![9]));
    fails(ErrorKind::NotFound, log.explain(STREAM, "1").await);

    log.append("mail", (100..300).map(|n| caused(n, 5))).await.unwrap();
    let crowd = log.explain(STREAM, "5").await.unwrap();
    assert_eq!((crowd.effects.len(), crowd.more), (100, true));
}

async fn explain_gives_the_state_in_every_group(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    for group in ["ahead", "dead", "held", "settled"] {
        log.create_group(STREAM, group).await.unwrap();
    }
    log.create_group(STREAM, "filtered").filter(Filter::new().key("other")).await.unwrap();
    log.create_group(STREAM, "late").start(Start::End).await.unwrap();
    log.reject(STREAM, "dead", "0").reason("no").await.unwrap();
    let _held = next(&mut log.consumer(STREAM, "held").name("w").await.unwrap()).await;
    drain_group(&log, "settled").await;

    let groups = log.explain(STREAM, "0").await.unwrap().groups;
    assert_eq!([&groups["ahead"], &groups["settled"]], [&EventState::Ahead, &EventState::Settled]);
    assert_eq!([&groups["filtered"], &groups["late"]], [&EventState::Skipped; 2]);
    assert!(matches!(&groups["held"], EventState::InFlight { consumer, .. } if consumer == "w"));
    assert!(matches!(&groups["dead"], EventState::Dead { reason, .. } if reason == "no"));

    log.trim(STREAM).keep(0).force().await.unwrap();
    assert_eq!(log.explain(STREAM, "0").await.unwrap().groups["dead"], groups["dead"]);
}
