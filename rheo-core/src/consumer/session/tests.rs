//! Steps a session by hand, on a clock and a generator of the test's own.

use std::{sync::Arc, task::Waker, time::Duration};

use fastrand::Rng;
use futures::StreamExt;
use tokio::{
    runtime,
    sync::{Semaphore, oneshot},
    time::{Instant, timeout},
};

use super::{Session, Step};
use crate::{
    Error, ErrorKind, Event, Log,
    consumer::{
        lease_state::Phase,
        mailbox::Mailbox,
        member::{Member, Options, Supply},
        op::{Answer, Caller, Op},
        queue::Item,
        sessions::Driven,
    },
    ledger::{Outcome, caps},
    model::ids::HolderId,
    store::Swap,
};

const POLL: Duration = Duration::from_secs(60);
const LEASE: Duration = Duration::from_secs(30);

struct Subject {
    log: Log,
    caller: Caller,
    session: Session,
    member: Member,
    now: Instant,
}

async fn empty_log() -> Log {
    let log = Log::memory();
    log.create_stream("s").await.unwrap();
    log.create_group("s", "g").lease(LEASE).await.unwrap();
    log
}

fn waiting_member(holder: i64, permits: Arc<Semaphore>, now: Instant) -> Member {
    let options = Options { name: "c".into(), targets: None, poll_interval: POLL };
    let mut member = Member::new(options, HolderId(holder), 1, permits, now);
    assert!(member.leases.starve::<()>(Waker::noop(), now).is_pending());
    member
}

impl Subject {
    async fn with_events(count: usize) -> Self {
        let log = empty_log().await;
        log.append("s", (0..count).map(|_| Event::bytes("t", ""))).await.unwrap();
        Self::joining(log, 1).await
    }

    async fn joining(log: Log, seed: u64) -> Self {
        let ((view, group), now) = (log.link.group_view("s", "g").await.unwrap(), Instant::now());
        let session = Session::new(&view, group, now, now, Rng::with_seed(seed)).unwrap();
        let member = waiting_member(1, Arc::new(Semaphore::new(1)), now);
        Self { caller: Caller::new(&log.link, view.stream), log, session, member, now }
    }

    fn step(&mut self) -> Step {
        self.session.step(&mut vec![&mut self.member], self.now)
    }

    async fn call(&mut self, op: Op) {
        let (answer, _) = op.run(&self.caller).await;
        self.hear(answer);
    }

    fn hear(&mut self, answer: Answer) {
        self.session.hear(&mut vec![&mut self.member], answer, self.now, self.now);
    }

    /// Makes every call but a swap. Returns the swap, or else when the session wants its next step.
    async fn next_swap(&mut self) -> Result<Op, Instant> {
        loop {
            let step = self.step();
            if step.ops.is_empty() {
                return Err(step.wake_at.unwrap_or(self.now));
            }
            let (mut swaps, others): (Vec<_>, _) =
                step.ops.into_iter().partition(|op| matches!(op, Op::Swap(_)));
            for op in others {
                self.call(op).await;
            }
            if let Some(swap) = swaps.pop() {
                return Ok(swap);
            }
        }
    }

    /// The same, letting time pass until there is a swap or the consumer has ended.
    async fn await_swap(&mut self) -> Option<Op> {
        while !matches!(self.member.leases.phase, Phase::Ended(_)) {
            match self.next_swap().await {
                Ok(swap) => return Some(swap),
                Err(wake_at) => self.now = wake_at,
            }
        }
        None
    }

    async fn lease_one(&mut self) -> Item {
        let claim = self.next_swap().await.unwrap();
        self.call(claim).await;
        self.member.leases.pull(self.now).unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_time_and_seed_give_the_same_swap() {
    let log = Subject::with_events(3).await.log;
    let mut swaps = Vec::new();
    for seed in [7, 7, 8] {
        swaps.push(format!("{:?}", Subject::joining(log.clone(), seed).await.next_swap().await));
    }
    assert!(swaps[0].starts_with("Ok"));
    assert_eq!(swaps[0], swaps[1]);
    assert_ne!(swaps[0], swaps[2]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_asks_for_nothing_until_its_next_poll() {
    let mut subject = Subject::with_events(0).await;
    assert_eq!(subject.next_swap().await.unwrap_err(), subject.now + POLL);
    subject.now += POLL;
    let step = subject.step();
    assert!(matches!(step.ops[..], [Op::Snapshot(..)]), "{step:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_when_a_third_of_it_has_passed() {
    let mut subject = Subject::with_events(1).await;
    let leased_at = subject.now;
    subject.lease_one().await;
    let renewal = subject.await_swap().await.unwrap();
    assert_eq!(subject.now, leased_at + LEASE / 3);
    subject.call(renewal).await;
    assert_eq!(subject.member.leases.outstanding(0).deadline, subject.now + LEASE);
}

#[tokio::test(start_paused = true)]
async fn a_swap_whose_reply_was_lost_is_sent_again_unchanged_and_counts_once() {
    let mut subject = Subject::with_events(1).await;
    let first = subject.next_swap().await.unwrap();
    let sent = format!("{first:?}");
    first.run(&subject.caller).await;
    subject.hear(Answer::Swap(0, Err(Error::new(ErrorKind::OutcomeUnknown, "no reply"))));
    assert!(subject.member.leases.pull(subject.now).is_none());

    let second = subject.await_swap().await.unwrap();
    assert_eq!(format!("{second:?}"), sent);
    subject.call(second).await;
    assert_eq!(subject.member.leases.queue.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_stale_read_is_not_reported_as_a_diverged_log() {
    let mut subject = Subject::with_events(1).await;
    let item = subject.lease_one().await;
    subject.member.leases.post(0, (item.token, 1), Outcome::Ack, None, subject.now);
    subject.await_swap().await.unwrap();
    subject.hear(Answer::Swap(0, Ok(Swap::Conflict(None))));
    subject.step();
    assert!(subject.member.leases.fault.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_ledger_that_keeps_looking_older_ends_the_consumer() {
    let mut subject = Subject::with_events(1).await;
    let item = subject.lease_one().await;
    subject.member.leases.post(0, (item.token, 1), Outcome::Ack, None, subject.now);
    let mut conflicts = 0;
    while subject.await_swap().await.is_some() {
        subject.hear(Answer::Swap(0, Ok(Swap::Conflict(None))));
        conflicts += 1;
    }
    assert!(conflicts > 1, "one stale read must not end it");
    let Phase::Ended(Err(error)) = &subject.member.leases.phase else { panic!("it ended cleanly") };
    assert_eq!(error.kind(), ErrorKind::Diverged);
}

#[tokio::test(start_paused = true)]
async fn a_member_does_not_wait_to_end_for_the_swap_of_another_that_is_ending() {
    let mut subject = Subject::with_events(1).await;
    subject.lease_one().await;
    subject.member.leases.advance(Phase::Ending, subject.now);
    let _unanswered_renewal = subject.await_swap().await.unwrap();

    let mut other = waiting_member(2, Arc::new(Semaphore::new(1)), subject.now);
    other.leases.advance(Phase::Ending, subject.now);
    subject.session.step(&mut vec![&mut subject.member, &mut other], subject.now);
    assert!(matches!(other.leases.phase, Phase::Ended(Ok(()))), "{:?}", other.leases.phase);
    assert!(!subject.member.has_ended());
}

#[tokio::test(start_paused = true)]
async fn members_share_the_room_that_a_swap_has_for_dying_events() {
    let Subject { log: _log, caller, mut session, mut member, now } = Subject::with_events(2).await;
    let mut other = waiting_member(2, Arc::new(Semaphore::new(1)), now);
    let mut members = vec![&mut member, &mut other];
    while members.iter().any(|member| member.leases.queue.len() == 0) {
        let ops = session.step(&mut members, now).ops;
        assert!(!ops.is_empty(), "each should be granted an event");
        for op in ops {
            let (answer, _) = op.run(&caller).await;
            session.hear(&mut members, answer, now, now);
        }
    }
    for member in &mut members {
        let item = member.leases.pull(now).unwrap();
        let reject = Outcome::Reject("x".repeat(caps().dying_bytes).into());
        let (confirm, _) = oneshot::channel();
        assert!(member.leases.post(0, (item.token, item.sequence()), reject, Some(confirm), now));
    }

    // Either reason fills the ledger, and no dead letter is copied meanwhile.
    for left in [1, 0] {
        let ops = session.step(&mut members, now).ops;
        let swap = ops.into_iter().find(|op| matches!(op, Op::Swap(_))).unwrap();
        let (answer, _) = swap.run(&caller).await;
        session.hear(&mut members, answer, now, now);
        let posted = members.iter().map(|member| member.leases.partitions[0].posted.len());
        assert_eq!(posted.sum::<usize>(), left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_fails_lets_others_send_suspects_out_while_its_control_lives() {
    let Subject { session, now, .. } = Subject::with_events(0).await;
    let permits = Arc::new(Semaphore::new(1));
    let mut member = waiting_member(1, permits.clone(), now);
    let supply = Supply {
        fresh: 0,
        coming: 0,
        has_probation: false,
        suspect_ready: true,
        suspect_out: false,
        is_caught_up: false,
    };
    member.size_claims(session.group(), supply, now);
    assert_eq!(permits.available_permits(), 0);

    member.leases.advance(Phase::Ended(Err(Error::new(ErrorKind::Denied, "revoked"))), now);
    let kept = Arc::new(Mailbox::new("s".into(), "g".into(), member));
    drop(Driven(kept.clone()));
    assert_eq!(permits.available_permits(), 1);
}

#[test]
fn no_consumer_depends_on_the_runtime_of_another() {
    let [idle, driven] =
        [(); 2].map(|()| runtime::Builder::new_current_thread().enable_time().build().unwrap());
    let log = driven.block_on(empty_log());
    let _first = idle.block_on(log.consumer("s", "g").into_future()).unwrap();
    driven.block_on(async {
        log.append("s", [Event::bytes("t", "")]).await.unwrap();
        let mut second = log.consumer("s", "g").await.unwrap();
        let delivery = timeout(POLL, second.next()).await.unwrap().unwrap();
        delivery.ack_confirmed().await.unwrap();
    });
}
