//! A delivery under a receipt, whose fate is recorded.
//!
//! Its holder cannot ask whether the lease is live. It knows only until when it was promised.

use std::time::Duration;

use rheo_core::{ErrorKind, Settled};
use tokio::time::Instant;

use super::{DeliveredEvent, Exit, Fact, Outcome, Recorder, Seen, Ticket};

/// An event that has been received.
#[derive(Debug)]
#[must_use]
pub struct Leased {
    recorder: Recorder,
    ticket: Ticket,
    until: Instant,
}

impl Recorder {
    /// Records an event that nobody else should get before `until`.
    pub fn leased(&self, group: &str, seen: Seen, redriven: bool, until: Instant) -> Leased {
        let at = self.now();
        let events = vec![DeliveredEvent { seen, redriven, live: Instant::now() < until }];
        self.record_at(at, Fact::Delivered { group: group.to_owned(), events });
        Leased { recorder: self.clone(), ticket: Ticket(at, 0), until }
    }
}

impl Leased {
    /// Takes note that the lease has been extended, if it had not run out by now.
    pub fn extended(&mut self, until: Instant) {
        if Instant::now() < self.until {
            self.until = self.until.max(until);
        }
    }

    /// Records that its verdict is about to put the event off for `delay`.
    pub fn delaying(&self, delay: Duration) {
        let (ticket, delay) = (self.ticket, delay.as_nanos() as u64);
        self.recorder.record(Fact::Delaying { ticket, delay });
    }

    /// Records that it is about to go this way, and says whether its lease is live. If not, give it
    /// no ack and no rejection: one might still count, and the checker would not know of it.
    pub fn settling(&self, exit: Exit) -> bool {
        let (at, live) = (self.recorder.now(), Instant::now() < self.until);
        self.recorder.record_at(at, Fact::Settling { ticket: self.ticket, exit, live });
        live
    }

    /// Records the answer to the only call that has carried its verdict.
    pub fn answered(self, answer: Result<Settled, ErrorKind>) {
        let outcome = match answer {
            Ok(Settled::Applied) => Outcome::Ok,
            // A verdict may have been stored, with no reply, before its group was deleted.
            Err(ErrorKind::OutcomeUnknown | ErrorKind::NotFound) => Outcome::Unknown,
            Ok(_) | Err(_) => Outcome::Failed,
        };
        self.recorder.record(Fact::Confirmed { ticket: self.ticket, outcome });
    }
}
