//! Faults that the simulation has found, each played out by hand. A seed stops showing its fault as
//! soon as anything changes the order of the random draws.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use rheo_core::{ErrorKind, Settled, prelude::*, scale_ledgers, store::MemoryStore};
use rheo_tests::faulty::{Call, Fault, FaultyStore};
use tokio::time::{sleep, timeout};

const LEASE: Duration = Duration::from_secs(3);

/// Under a minute, since a lease that ends later than that is shortened, as if the clock had been set back.
const STALL: Duration = Duration::from_secs(40);

/// Two processes over one database, which has stream `s` with one event, and group `g`.
async fn pair() -> [(Log, Arc<FaultyStore>); 2] {
    let database = MemoryStore::default();
    let pair = [(); 2].map(|()| {
        let store = FaultyStore::new(Arc::new(database.clone()));
        (Log::as_own_process(store.clone()), store)
    });
    let log = &pair[0].0;
    log.create_stream("s").await.unwrap();
    log.create_group("s", "g").lease(LEASE).await.unwrap();
    log.append("s", [Event::bytes("t", "")]).await.unwrap();
    pair
}

#[tokio::test(start_paused = true)]
async fn deleted_group_is_not_taken_for_lost_data_while_the_catalogue_is_out_of_reach() {
    let [(admin, _), (log, store)] = pair().await;
    let mut consumer = log.consumer("s", "g").await.unwrap();
    let held = consumer.next().await.unwrap();
    store.on_every(Call::Snapshot, Fault::Freeze);
    admin.delete_group("s", "g").await.unwrap();
    held.ack();

    sleep(LEASE * 10).await;
    store.heal();
    assert_eq!(consumer.control().closed().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn clock_that_is_set_back_ends_no_lease() {
    let [(first, first_store), (second, second_store)] = pair().await;
    second_store.lose_hints();
    let rival = second.consumer("s", "g").poll_interval(LEASE * 100);
    let mut rival = rival.await.unwrap();
    sleep(LEASE).await;

    for store in [first_store, second_store] {
        store.skew_clock(SignedDuration::from_mins(-1));
    }
    let held = first.consumer("s", "g").await.unwrap().next().await.unwrap();
    timeout(LEASE * 2, rival.next()).await.expect_err("the rival took a live lease");
    held.ack_confirmed().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn clock_that_is_set_back_ends_no_extended_lease() {
    let [(log, store), (rival, rival_store)] = pair().await;
    rival_store.lose_hints();
    let receipt = log.receive("s", "g").await.unwrap()[0].receipt();
    // The rival last reads the clock half a second before the first deadline.
    sleep(Duration::from_millis(500)).await;
    let extend = async {
        sleep(LEASE - Duration::from_millis(800)).await;
        store.skew_clock(SignedDuration::from_secs(-30));
        rival_store.skew_clock(SignedDuration::from_secs(-30));
        log.extend("s", "g", [receipt], None).await.unwrap()
    };
    let (taken, extended) =
        tokio::join!(rival.receive("s", "g").wait(LEASE * 3 / 2).into_future(), extend);
    assert_eq!((taken.unwrap().len(), extended), (0, vec![Settled::Applied]));
}

#[tokio::test(start_paused = true)]
async fn stalled_poll_does_not_lengthen_a_delay() {
    for poll in [Call::Snapshot, Call::Unchanged] {
        let [(log, store), _] = pair().await;
        log.create_group("s", "other").await.unwrap();
        // Two idle consumers share their polls.
        let other = log.consumer("s", "other");
        let _other = if poll == Call::Unchanged { Some(other.await.unwrap()) } else { None };
        log.update_group("s", "g").lease(STALL * 10).await.unwrap();
        let mut consumer = log.consumer("s", "g").await.unwrap();
        let held = consumer.next().await.unwrap();
        sleep(LEASE).await;
        store.on_next(1, poll, Fault::Freeze);
        sleep(STALL).await;
        assert_eq!(store.frozen(), 1);
        store.heal();
        // The snooze comes before the answer to any later poll.
        store.on_all(Fault::Delay(LEASE / 10));
        sleep(LEASE / 100).await;
        held.snooze(LEASE);
        timeout(LEASE * 2, consumer.next()).await.expect("the stall was added").unwrap().ack();
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_snapshot_does_not_lengthen_a_lease() {
    for earlier in 0..3 {
        let [(log, store), (rival, _)] = pair().await;
        store.on_next(earlier, Call::Snapshot, Fault::Delay(Duration::ZERO));
        store.on_next(1, Call::Snapshot, Fault::Delay(STALL));
        assert_eq!(log.receive("s", "g").await.unwrap().len(), 1);
        let again = rival.receive("s", "g").wait(LEASE * 2).await.unwrap();
        assert_eq!(again.len(), 1, "with {earlier} snapshots before the stall");
    }
}

#[tokio::test(start_paused = true)]
async fn database_whose_every_snapshot_stalls_still_answers() {
    let [(log, store), _] = pair().await;
    store.on_every(Call::Snapshot, Fault::Delay(STALL));
    assert_eq!(timeout(STALL * 5, log.lag("s", "g")).await.unwrap().unwrap().lag(), 1);
}

#[tokio::test(start_paused = true)]
async fn deleted_page_is_not_taken_for_lost_data_while_a_swap_awaits_its_reply() {
    const MINUTE: Duration = Duration::from_mins(1);
    scale_ledgers(Some(1));
    let [(rival, _), (log, store)] = pair().await;
    let first = async || rival.consumer("s", "g").await.unwrap().next().await.unwrap();
    first().await.snooze(MINUTE);
    sleep(LEASE).await;

    log.append("s", [Event::bytes("t", "")]).await.unwrap();
    let mut consumer = log.consumer("s", "g").await.unwrap();
    let held = consumer.next().await.unwrap();
    store.on_next(1, Call::SwapLedger, Fault::FreezeReply);
    store.on_next(1, Call::LoadPages, Fault::Delay(LEASE));
    held.ack();
    let take_the_snoozed_event = async {
        let mut consumer = rival.consumer("s", "g").await.unwrap();
        consumer.next().await.unwrap().ack();
        sleep(MINUTE).await;
        assert_eq!(store.frozen(), 1, "the swap still awaits its reply");
        store.heal();
        log.append("s", [Event::bytes("t", "last")]).await.unwrap();
    };
    let (next, ()) = tokio::join!(consumer.next(), take_the_snoozed_event);
    assert_eq!(next.expect("the consumer has ended").payload(), b"last".as_slice());
}

#[tokio::test(start_paused = true)]
async fn redrive_that_collides_does_not_bring_back_what_was_acked_meanwhile() {
    let [(admin, store), (log, _)] = pair().await;
    log.append("s", [Event::bytes("t", "")]).await.unwrap();
    let mut consumer = log.consumer("s", "g").await.unwrap();
    for _ in 0..2 {
        consumer.next().await.unwrap().reject("bad");
    }
    sleep(LEASE).await;
    admin.dead_letters("s", "g").limit(1).redrive().await.unwrap();
    let held = consumer.next().await.unwrap();

    store.on_next(1, Call::SwapLedger, Fault::Delay(LEASE));
    let ack = async {
        sleep(LEASE / 2).await;
        held.ack();
    };
    let (redriven, ()) = tokio::join!(admin.dead_letters("s", "g").redrive().into_future(), ack);
    assert_eq!(redriven.unwrap().events, 1);
}

#[tokio::test(start_paused = true)]
async fn ack_whose_reply_is_lost_across_a_jump_of_the_clock_is_not_said_to_have_failed() {
    assert_eq!(ack_across_a_jump(false).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
}

#[tokio::test(start_paused = true)]
async fn jump_of_the_clock_that_is_undone_leaves_a_lost_reply_unknown() {
    assert_eq!(ack_across_a_jump(true).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
}

/// The answer to an ack that is stored, loses its reply, and is forgotten before it is sent again.
async fn ack_across_a_jump(is_undone: bool) -> rheo_core::Result<Vec<Settled>> {
    let [(rival, rival_store), (log, store)] = pair().await;
    let receipt = log.receive("s", "g").await.unwrap()[0].receipt();
    store.on_next(1, Call::SwapLedger, Fault::LoseReply);
    store.on_next(1, Call::SwapLedger, Fault::Freeze);
    let forget_the_ack = async {
        sleep(LEASE).await;
        assert_eq!(store.frozen(), 1, "the ack is being sent again");
        rival_store.skew_clock(SignedDuration::from_mins(5));
        rival.append("s", [Event::bytes("t", "")]).await.unwrap();
        assert_eq!(rival.receive("s", "g").await.unwrap().len(), 1);
        if is_undone {
            rival_store.skew_clock(SignedDuration::ZERO);
            rival.pause_group("s", "g").await.unwrap();
        }
        store.heal();
    };
    tokio::join!(log.settle("s", "g", [receipt], Verdict::Ack), forget_the_ack).0
}

#[tokio::test(start_paused = true)]
async fn wider_filter_does_not_hide_parked_events_from_lag() {
    let [(log, _), _] = pair().await;
    let group = log.create_group("s", "keyed").order(Order::PerKey);
    group.filter(Filter::new().event_type("b")).await.unwrap();
    let events = ["b", "b", "a", "a", "b"].map(|kind| Event::bytes(kind, "").with_key("k"));
    log.append("s", events).await.unwrap();
    for step in 0..5 {
        let received = log.receive("s", "keyed").max(16).wait(LEASE).await.unwrap();
        if step == 0 {
            log.update_group("s", "keyed").filter(Filter::new()).await.unwrap();
            sleep(LEASE).await;
        }
        log.settle("s", "keyed", [received[0].receipt()], Verdict::Ack).await.unwrap();
        assert_eq!(log.lag("s", "keyed").await.unwrap().lag() == 0, step == 4, "after {step}");
    }
}
