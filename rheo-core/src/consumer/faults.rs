//! Decides which faults a consumer rides out, and for how long it rests after one.

use std::{
    collections::BTreeMap,
    mem::{Discriminant, discriminant, replace},
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use super::op::Answer;
use crate::{Error, ErrorKind, Result, backoff::Backoff, link::SIGHTINGS};

/// Pieces of such evidence that are kept. Trims can bring new ones without end.
const MAX_EVIDENCE: usize = 1024;

/// A fault that has not come back for this long is over, even if its call was never made again.
const MEMORY: Duration = Duration::from_secs(10);

/// Which sort of call an answer belongs to.
pub(super) type Call = Discriminant<Answer>;

pub(super) fn call_of(answer: &Answer) -> Call {
    discriminant(answer)
}

/// The session tells it how each call ended, and makes no call before `rest_until`.
#[derive(Debug)]
pub(super) struct Faults {
    /// The latest fault, and the sort of call that must work for it to be over.
    current: Option<(Error, Option<Call>)>,
    backoff: Backoff,
    /// No call is made before this.
    pub(super) rest_until: Instant,
    /// Signs of a diverged log, each with how often it has counted, and the last reload by then.
    evidence: BTreeMap<String, (u32, u64)>,
    /// How many snapshots have come back.
    reloads: u64,
}

impl Faults {
    pub(super) fn new(now: Instant, rng: Rng) -> Self {
        Self {
            current: None,
            backoff: Backoff::for_faults().with_rng(rng),
            rest_until: now,
            evidence: BTreeMap::new(),
            reloads: 0,
        }
    }

    /// The fault to report. A sign of a diverged log is none yet: it may be only a trim, and it
    /// ends the consumer if it lasts.
    pub(super) fn fault(&self) -> Option<&Error> {
        self.current.as_ref().map(|(error, _)| error).filter(|it| it.kind() != ErrorKind::Diverged)
    }

    pub(super) fn reloaded(&mut self) {
        self.reloads += 1;
    }

    /// Takes note of a fault, or returns it if it is fatal.
    pub(super) fn failed(
        &mut self,
        error: Error,
        call: Option<Call>,
        lease: Duration,
        now: Instant,
    ) -> Result<()> {
        if error.kind() == ErrorKind::Diverged {
            if self.evidence.len() >= MAX_EVIDENCE {
                self.evidence.clear();
            }
            // A trim or a deleted group looks just the same until the catalogue is read again,
            // however long that takes.
            let first = (1, self.reloads);
            let (sightings, reloads) = self.evidence.entry(error.to_string()).or_insert(first);
            *sightings += u32::from(replace(reloads, self.reloads) < self.reloads);
            if *sightings >= SIGHTINGS {
                return Err(error);
            }
        } else if error.is_fatal() {
            return Err(error);
        } else if self.current.is_none() {
            tracing::warn!("the consumer will keep trying: {error}");
        }
        // Calls that were out together fail together, and count once.
        if now >= self.rest_until {
            self.rest_until = now + self.backoff.next().min(lease / 4);
        }
        self.current = Some((error, call));
        Ok(())
    }

    pub(super) fn succeeded(&mut self, call: Call, now: Instant) {
        let over = |(_, failed): &mut (Error, Option<Call>)| {
            *failed == Some(call) && now >= self.rest_until || now >= self.rest_until + MEMORY
        };
        if let Some((error, _)) = self.current.take_if(over) {
            if error.kind() != ErrorKind::Diverged {
                tracing::info!("the consumer has recovered");
            }
            self.backoff.reset();
        }
    }
}
