//! A delivery whose fate is recorded.
//!
//! The time is always read before the lease is asked about. A lease that is lost stays lost, so one
//! that is live afterwards was live at that time, however long the process was frozen in between.

use std::ops::Deref;

use rheo_core::{Delivery, Result, Verdict};

use super::{DeliveredEvent, Exit, Fact, Outcome, Recorder, Seen, Ticket};

/// A [`Delivery`], to which it derefs, that records how it ends. Dropping it drops the guard.
#[derive(Debug)]
#[must_use]
pub struct Held {
    recorder: Recorder,
    ticket: Ticket,
    delivery: Option<Delivery>,
}

pub(super) fn hold(recorder: &Recorder, group: &str, deliveries: Vec<Delivery>) -> Vec<Held> {
    let at = recorder.now();
    let events = deliveries.iter().map(|delivery| DeliveredEvent {
        seen: Seen::of(delivery),
        redriven: delivery.is_redriven(),
        live: !delivery.guard().is_lost(),
    });
    recorder.record_at(at, Fact::Delivered { group: group.to_owned(), events: events.collect() });
    let held = deliveries.into_iter().enumerate().map(|(index, delivery)| Held {
        recorder: recorder.clone(),
        ticket: Ticket(at, index),
        delivery: Some(delivery),
    });
    held.collect()
}

impl Held {
    /// Says whether the lease is live, and records it if so. A handler that holds a delivery for
    /// long calls this now and then, since an overlap shows only up to the last such moment.
    pub fn is_live(&self) -> bool {
        let (at, live) = (self.recorder.now(), !self.guard().is_lost());
        if live {
            self.recorder.record_at(at, Fact::Holding { ticket: self.ticket });
        }
        live
    }

    /// [`Delivery::settle`], recorded.
    pub fn settle(mut self, verdict: Verdict) {
        self.leave_with(&verdict).settle(verdict);
    }

    /// [`Delivery::settle_confirmed`], recorded. The verdict is posted at once.
    pub fn settle_confirmed(mut self, verdict: Verdict) -> impl Future<Output = Result<()>> + Send {
        let (recorder, ticket) = (self.recorder.clone(), self.ticket);
        let confirmed = self.leave_with(&verdict).settle_confirmed(verdict);
        async move {
            let result = confirmed.await;
            recorder.record(Fact::Confirmed { ticket, outcome: Outcome::of(&result) });
            result
        }
    }

    /// Records that the delivery is about to go this way, and hands it over for that.
    pub fn into_delivery(mut self, exit: Exit) -> Delivery {
        self.leave(exit)
    }

    fn leave_with(&mut self, verdict: &Verdict) -> Delivery {
        if let Verdict::Snooze(delay) | Verdict::RetryAfter(delay, _) = verdict {
            let (ticket, delay) = (self.ticket, delay.as_nanos() as u64);
            self.recorder.record(Fact::Delaying { ticket, delay });
        }
        self.leave(verdict.into())
    }

    fn leave(&mut self, exit: Exit) -> Delivery {
        let (at, live) = (self.recorder.now(), !self.guard().is_lost());
        self.recorder.record_at(at, Fact::Settling { ticket: self.ticket, exit, live });
        self.delivery.take().unwrap()
    }
}

impl Deref for Held {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        self.delivery.as_ref().unwrap()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.delivery.is_some() {
            drop(self.leave(Exit::Dropped));
        }
    }
}
