//! The check that each event arrived.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use rheo_core::Event;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::workload;

/// A reader that makes no progress for this long has lost an event. It outlasts Rheo's lease.
const STALL: Duration = Duration::from_secs(60);

/// Counts what one reader, or several that compete, were given. It runs inside the clock, for every
/// side alike, so it reads only each payload's number and length.
#[derive(Debug)]
pub(crate) struct Tally {
    /// The number of the first event.
    first: usize,
    /// The length of each payload, or 0 once it has come.
    awaited: Vec<AtomicU32>,
    missing: AtomicUsize,
    /// Payloads that came twice, were cut, or were never sent.
    strays: AtomicUsize,
    complete: CancellationToken,
}

impl Tally {
    /// `events` must be a run of the workload's.
    pub(crate) fn expecting(events: &[Event]) -> Arc<Self> {
        Arc::new(Self {
            first: events.first().map_or(0, |event| workload::number(event.payload())),
            awaited: events.iter().map(|it| AtomicU32::new(it.payload().len() as u32)).collect(),
            missing: events.len().into(),
            strays: 0.into(),
            complete: CancellationToken::new(),
        })
    }

    pub(crate) fn see(&self, payload: &[u8]) {
        if self.tick(payload) != Some(payload.len()) {
            self.strays.fetch_add(1, Relaxed);
        }
    }

    /// Counts a payload that has been through jsonb, which changes its length.
    #[cfg(feature = "peers")]
    pub(crate) fn see_rewritten(&self, payload: &[u8]) {
        if self.tick(payload).is_none() {
            self.strays.fetch_add(1, Relaxed);
        }
    }

    /// The length that was sent, if this event was still awaited.
    fn tick(&self, payload: &[u8]) -> Option<usize> {
        let at = workload::number(payload).checked_sub(self.first)?;
        let length = Some(self.awaited.get(at)?.swap(0, Relaxed)).filter(|&length| length > 0)?;
        if self.missing.fetch_sub(1, Relaxed) == 1 {
            self.complete.cancel();
        }
        Some(length as usize)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.missing.load(Relaxed) == 0
    }

    /// Waits until every event has come.
    pub(crate) async fn completed(&self) {
        self.complete.cancelled().await;
    }

    /// Fails unless every event came exactly once, and whole.
    pub(crate) fn check(&self) -> Result<()> {
        let (missing, strays) = (self.missing.load(Relaxed), self.strays.load(Relaxed));
        ensure!(missing == 0, "{missing} of {} events did not arrive", self.awaited.len());
        ensure!(strays == 0, "{strays} events came twice, were cut, or were never sent");
        Ok(())
    }

    /// Awaits `work`, which reads until all have come, and then [checks](Self::check). It gives up
    /// on work that would wait for ever for a lost event.
    pub(crate) async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let stall = async {
            loop {
                let before = self.missing.load(Relaxed);
                sleep(STALL).await;
                if self.missing.load(Relaxed) == before {
                    break before;
                }
            }
        };
        let output = tokio::select! {
            output = work => output?,
            missing = stall => bail!("nothing came for {STALL:?}, with {missing} events missing"),
        };
        self.check()?;
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_repeated_event_is_noticed() {
        let events = workload::events(4).unwrap();
        for (given, whole) in [
            (&[3, 1, 2][..], true),
            (&[1, 2], false),
            (&[1, 2, 3, 2], false),
            (&[0, 1, 2, 3], false),
        ] {
            let tally = Tally::expecting(&events[1..]);
            given.iter().for_each(|&index| tally.see(events[index].payload()));
            assert_eq!(tally.check().is_ok(), whole, "{given:?}");
        }
    }

    #[test]
    fn a_cut_payload_is_noticed() {
        let events = workload::events(1).unwrap();
        let tally = Tally::expecting(&events);
        tally.see(&events[0].payload()[..100]);
        assert!(tally.check().is_err());
    }
}
