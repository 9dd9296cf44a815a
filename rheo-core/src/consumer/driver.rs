//! The task behind a session: it makes the calls that the session asks for, and keeps its timer.

use std::{mem, pin::pin, sync::Arc};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Notify, mpsc::UnboundedReceiver},
    time::{Instant, sleep_until},
};
use tokio_util::sync::DropGuard;

use super::{
    lease_state::Phase,
    mailbox::Mailbox,
    member::{Admission, Member},
    op::{Answer, Caller},
    session::{Session, Step},
    sessions::{Arrival, Driven, Sessions},
};
use crate::{catalog::Policy, retention::EnforcerGuard, sync::lock};

/// Owns a [`Session`] and the mailboxes of its members, and does all their I/O. It ends with the last
/// of them.
pub(super) struct Driver {
    sessions: Arc<Sessions>,
    session: Session,
    mailboxes: Vec<Driven>,
    /// How many of the last of those the session has yet to be told of.
    newcomers: usize,
    arrivals: UnboundedReceiver<Arrival>,
    woken: Arc<Notify>,
    /// When the grace of the log's close ends, as the members have been told.
    grace_ends: Option<Instant>,
    enforcing: Option<(Policy, EnforcerGuard)>,
    sending: Option<Arc<DropGuard>>,
}

impl Driver {
    pub(super) fn new(
        sessions: Arc<Sessions>,
        Arrival { mailbox, session }: Arrival,
        arrivals: UnboundedReceiver<Arrival>,
    ) -> Self {
        let mut driver = Self {
            sessions,
            session,
            mailboxes: Vec::new(),
            newcomers: 0,
            arrivals,
            woken: Arc::default(),
            grace_ends: None,
            enforcing: None,
            sending: None,
        };
        driver.attach(mailbox);
        driver
    }

    fn attach(&mut self, mailbox: Driven) {
        mailbox.0.driver.get_or_init(|| self.woken.clone());
        *lock(&mailbox.0.settings) = Some(self.session.group().settings.clone().into());
        self.mailboxes.push(mailbox);
    }

    pub(super) async fn run(mut self) {
        let link = self.sessions.link.clone();
        let caller = Caller::new(&link, self.session.stream().clone());
        let mut hints = link.store.watch(&caller.stream);
        let mut closing = link.closing.subscribe();
        let mut calls = FuturesUnordered::new();
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut answers = Vec::new();

        loop {
            let grace_ends = *closing.borrow_and_update();
            let (step, again) = self.step(&mut answers, grace_ends);
            if step.clears_cache {
                caller.cache.clear();
            }
            if mem::take(&mut self.session.released) {
                link.store.signal(&caller.stream);
            }
            self.follow_catalog();
            if self.mailboxes.is_empty() {
                break;
            }
            calls.extend(step.ops.into_iter().map(|op| op.run(&caller)));
            if again {
                continue;
            }
            let wake_at = step.wake_at.into_iter().chain(caller.cache.sweep(Instant::now())).min();
            if let Some(at) = wake_at.filter(|&at| at != timer.deadline() || timer.is_elapsed()) {
                timer.as_mut().reset(at);
            }
            // An in-memory store answers without ever waiting, and would keep this task running.
            tokio::task::consume_budget().await;
            tokio::select! {
                biased;
                Ok(()) = closing.changed() => {}
                Some(Arrival { mailbox, .. }) = self.arrivals.recv() => {
                    self.attach(mailbox);
                    self.newcomers += 1;
                }
                hint = hints.next(), if !self.session.is_hinted() => self.session.hint(hint),
                Some(answer) = calls.next() => answers.push(answer),
                () = self.woken.notified() => {}
                () = &mut timer, if wake_at.is_some() => {}
            }
            // New calls start here too, whichever branch woke the task.
            answers.extend(std::iter::from_fn(|| calls.next().now_or_never().flatten()));
        }
        // Whoever came too late gets a session that has none of this one's history.
        self.arrivals.close();
        while let Some(arrival) = self.arrivals.recv().await {
            self.sessions.join(arrival);
        }
        // A store's calls are never dropped halfway.
        while calls.next().await.is_some() {}
    }

    /// Gives the session what has happened, steps it, and lets go of the members that have ended.
    /// Says whether it should be stepped again at once.
    fn step(
        &mut self,
        answers: &mut Vec<(Answer, Instant)>,
        grace_ends: Option<Instant>,
    ) -> (Step, bool) {
        let is_news = mem::replace(&mut self.grace_ends, grace_ends) != grace_ends;
        let grace_ends = grace_ends.filter(|_| is_news || self.newcomers > 0);
        let Self { sessions, session, mailboxes, newcomers, .. } = self;
        let work = |members: &mut [&mut Member], now| {
            for member in members.iter_mut().rev().take(mem::take(newcomers)) {
                member.admission = Admission::Requested;
            }
            if let Some(at) = grace_ends {
                members.iter_mut().for_each(|it| it.leases.advance(Phase::Closing(at), now));
            }
            let mut live = Vec::from_iter(members.iter_mut().map(|member| &mut **member));
            for (answer, sent) in answers.drain(..) {
                session.hear(&mut live, answer, sent, now);
            }
            let step = session.step(&mut live, now);
            // Reported under the lock, so that whoever sees a consumer end finds the log failed too.
            let failure = |member: &&mut Member| match &member.leases.phase {
                Phase::Ended(Err(error)) => Some((member.name.clone(), error.clone())),
                _ => None,
            };
            let failures: Vec<_> = members.iter().filter_map(failure).collect();
            failures.iter().for_each(|(_, error)| sessions.link.record_failure(error));
            (step, failures, Vec::from_iter(members.iter().map(|member| member.has_ended())))
        };
        let ((step, failures, ended), again) =
            Mailbox::with_all(mailboxes.iter().map(|it| &*it.0), work);
        for (name, error) in failures {
            tracing::error!(name, kind = ?error.kind(), "the consumer has ended: {error}");
        }
        let mut ended = ended.into_iter();
        mailboxes.retain(|_| ended.next() == Some(false));
        (step, again)
    }

    /// Acts on a catalogue that the session has loaded.
    fn follow_catalog(&mut self) {
        let Some(policy) = self.session.policy.take() else { return };
        let (Sessions { link, enforcers, .. }, stream) = (&*self.sessions, self.session.stream());
        let settings = Arc::new(self.session.group().settings.clone());
        self.mailboxes.iter().for_each(|it| *lock(&it.0.settings) = Some(settings.clone()));
        if self.enforcing.as_ref().is_none_or(|(known, _)| *known != policy) {
            self.enforcing = policy.has_limits().then(|| (policy, enforcers.hold(link, stream)));
        }
        self.sending = self.sending.take().or_else(|| link.keep_sending(stream, policy));
    }
}
