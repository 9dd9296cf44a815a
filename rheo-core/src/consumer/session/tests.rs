//! Steps a session by hand, on a clock and a generator of the test's own.

use std::{sync::Arc, task::Waker, time::Duration};

use fastrand::Rng;
use tokio::{sync::Semaphore, time::Instant};

use super::{Session, Step};
use crate::{
    Error, ErrorKind, Event, Log,
    consumer::{
        lease_state::Phase,
        member::{Member, Options},
        op::{Answer, Caller, Op},
        queue::Item,
    },
    ledger::Outcome,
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

impl Subject {
    async fn with_events(count: usize) -> Self {
        let log = Log::memory();
        log.create_stream("s").await.unwrap();
        log.create_group("s", "g").lease(LEASE).await.unwrap();
        log.append("s", (0..count).map(|_| Event::bytes("t", ""))).await.unwrap();
        Self::joining(log, 1).await
    }

    async fn joining(log: Log, seed: u64) -> Self {
        let ((view, group), now) = (log.link.group_view("s", "g").await.unwrap(), Instant::now());
        let options = Options { name: "c".into(), targets: None, poll_interval: POLL };
        let (permits, rng) = (Arc::new(Semaphore::new(1)), Rng::with_seed(seed));
        let session = Session::new(&view, group, now, now, rng).unwrap();
        let mut member = Member::new(options, HolderId(1), 1, permits, now);
        assert!(member.leases.starve::<()>(Waker::noop(), now).is_pending());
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
