//! The task behind a consumer: it makes the calls that the session asks for, and keeps its timer.

use std::{pin::pin, sync::Arc};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until};

use super::{lease_state::Phase, mailbox::Mailbox, session::Session};
use crate::{
    catalog::Policy,
    link::Link,
    retention::{EnforcerGuard, Enforcers},
    store::StreamRef,
    sync::lock,
};

/// Owns a consumer's [`Session`], and does all its I/O.
///
/// It ends the consumer even if its task is dropped, so that no stream or guard waits for it in vain.
pub(super) struct Driver {
    pub(super) link: Arc<Link>,
    pub(super) enforcers: Arc<Enforcers>,
    pub(super) stream: StreamRef,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) session: Session,
}

impl Driver {
    pub(super) async fn run(mut self) {
        let Self { link, enforcers, stream, mailbox, session } = &mut self;
        let (link, stream) = (&*link, &*stream);
        let mut enforcing: Option<(Policy, EnforcerGuard)> = None;
        let mut sending = None;
        let mut hints = link.store.watch(stream);
        let mut closing = link.closing.subscribe();
        closing.mark_changed();
        let mut calls = FuturesUnordered::new();
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut answers = Vec::new();

        let result = loop {
            let ((step, ended), again) = mailbox.run(|state, now| {
                for (answer, sent) in answers.drain(..) {
                    session.hear(state, answer, sent, now);
                }
                let was_open = state.is_open();
                let step = session.step(state, now);
                // The step has seen everything, unless its own last act was to end the stream.
                state.wakes.session = was_open && !state.is_open();
                let ended =
                    if let Phase::Ended(result) = &state.phase { Some(result) } else { None };
                (step, ended.inspect(|result| report(link, result)).cloned())
            });
            if std::mem::take(&mut session.released) {
                link.store.signal(stream);
            }
            if let Some(policy) = session.policy.take() {
                *lock(&mailbox.settings) = Some(session.settings().clone().into());
                if enforcing.as_ref().is_none_or(|(known, _)| *known != policy) {
                    enforcing = policy.has_limits().then(|| (policy, enforcers.hold(link, stream)));
                }
                sending = sending.or_else(|| link.keep_sending(stream, policy));
            }
            if let Some(result) = ended {
                break result;
            }
            calls.extend(step.ops.into_iter().map(|op| op.run(&*link.store, stream)));
            if again {
                continue;
            }
            if let Some(at) =
                step.wake_at.filter(|&at| at != timer.deadline() || timer.is_elapsed())
            {
                timer.as_mut().reset(at);
            }
            // An in-memory store answers without ever waiting, and would keep this task running.
            tokio::task::consume_budget().await;
            tokio::select! {
                biased;
                Ok(()) = closing.changed() => {
                    let Some(grace_ends) = *closing.borrow_and_update() else { continue };
                    mailbox.with(|state, now| state.advance(Phase::Closing(grace_ends), now));
                }
                () = hints.changed(), if !session.polling.is_hinted() => session.polling.hint(),
                Some(answer) = calls.next() => answers.push(answer),
                () = mailbox.session.notified() => {}
                () = &mut timer, if step.wake_at.is_some() => {}
            }
            // New calls start here too, whichever branch woke the task.
            answers.extend(std::iter::from_fn(|| calls.next().now_or_never().flatten()));
        };
        if let Err(error) = result {
            tracing::error!(kind = ?error.kind(), "the consumer has ended: {error}");
        }
        // A store's calls are never dropped halfway.
        while calls.next().await.is_some() {}
    }
}

/// Called under the lease state's lock, so that whoever sees the consumer end finds the log failed too.
fn report(link: &Link, result: &crate::Result<()>) {
    if let Err(error) = result {
        link.record_failure(error);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.mailbox.with(|state, now| state.advance(Phase::Ended(Err(Link::runtime_gone())), now));
    }
}
