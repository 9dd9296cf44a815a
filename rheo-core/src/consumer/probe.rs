//! Deliveries for unit tests, with no database behind them.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::Instant};

use super::{
    Delivery, Verdict,
    mailbox::Mailbox,
    member::{Member, Options},
    outstanding::Posted,
};
use crate::{
    Event, Position, Record,
    ledger::{Grant, Outcome, Token},
    link::POLL_INTERVAL,
    model::{ids::HolderId, time},
};

/// Shows what a handler did with a delivery from [`Delivery::test`].
#[derive(Debug)]
pub struct Probe(Arc<Mailbox>);

impl Delivery {
    /// A delivery of `event` for a handler's unit test, and a probe that shows its verdict.
    ///
    /// ```
    /// # use rheo_core::{Delivery, Event, Verdict};
    /// let (delivery, probe) = Delivery::test(Event::bytes("ping", ""));
    /// delivery.reject("no such customer");
    /// assert_eq!(probe.verdict(), Some(Verdict::Reject("no such customer".into())));
    /// ```
    pub fn test(event: Event) -> (Self, Probe) {
        let time = event.time();
        Self::test_record(Record::new(event, "test".into(), Position::new(0, 1), time))
    }

    pub(crate) fn test_record(record: Record) -> (Self, Probe) {
        let options = Options { name: "test".into(), targets: None, poll_interval: POLL_INTERVAL };
        let member = Member::new(options, HolderId(0), 1, Semaphore::new(1).into(), Instant::now());
        let mailbox = Arc::new(Mailbox::new(record.stream().into(), "test".into(), member));
        let grant = Grant { record, key: None, attempt: 1, redriven: false };
        let item = mailbox.with(|state, now| {
            state.confirms_at_once = true;
            state.renew(0, Token(1), vec![grant], now + time::bounded(Duration::MAX), now);
            state.pull(now).expect("its lease was just granted")
        });
        (Self::new(&mailbox, item), Probe(mailbox))
    }
}

impl Probe {
    /// The verdict that counted, if there has been one. A dropped guard shows as a retry.
    pub fn verdict(&self) -> Option<Verdict> {
        let first = |posted: &Posted| posted.outcome.clone();
        Some(match self.0.with(|state, _| state.outstanding(0).posted.first().map(first))? {
            Outcome::Ack => Verdict::Ack,
            Outcome::Reject(why) => Verdict::Reject(why.to_string()),
            Outcome::Retry(None, why) => Verdict::Retry(why.to_string()),
            Outcome::Retry(Some(delay), why) => {
                Verdict::RetryAfter(time::duration(delay), why.to_string())
            }
            Outcome::Release(0) => Verdict::Release,
            Outcome::Release(delay) => Verdict::Snooze(time::duration(delay)),
            Outcome::Panic => Verdict::Retry("dropped in a panic".to_owned()),
            Outcome::Expire | Outcome::Interrupt(_) => return None,
        })
    }

    /// Ends the lease, as a long outage would. No verdict counts after this.
    pub fn lose_lease(&self) {
        self.0.with(|state, now| state.revoke(0, &Outcome::Expire, |_, _| true, now));
    }
}
