//! Recovers from a database clock that ran ahead and has been set back.

use std::mem;

use super::{Holder, Ledger, Now, Stage};
use crate::{
    catalog::Settings,
    model::{
        ids::HolderId,
        time::{CLOCK_TOLERANCE, Micros},
    },
};

/// The most that a wait is rounded up by.
const ROUNDING: Micros = 1_000_000;

impl Ledger {
    /// If holders wrote under a clock that was far ahead of `now`, gives their leases and the retries
    /// the time that they then had left. Says whether any did. `is_older` picks the holders whose
    /// last swap is known to have come before the clock was read.
    ///
    /// A snooze or a longer delay is left alone: it may have been set under the right clock, and
    /// must not end early. So is a retry in a page: moving it takes a rewrite of the pages in the
    /// same swap, since no later ledger tells that the clock was ahead.
    pub(crate) fn follow_clock(
        &mut self,
        now: Now,
        settings: &Settings,
        is_older: impl Fn(HolderId, &Holder) -> bool,
    ) -> bool {
        let (now, mut last_seen) = (now.latest, None);
        let ahead = now.saturating_add(CLOCK_TOLERANCE);
        for (&id, holder) in &mut self.holders {
            if holder.seen > ahead && is_older(id, holder) {
                last_seen = last_seen.max(Some(holder.seen));
                holder.deadline = now.saturating_add(holder.deadline.saturating_sub(holder.seen));
                holder.seen = now;
            }
        }
        let Some(last_seen) = last_seen else { return false };
        let longest = settings.max_retry_delay.max(settings.retry_delay).saturating_add(ROUNDING);
        for (mut standing, sequences) in mem::take(&mut self.open) {
            match &mut standing.stage {
                Stage::Waiting { until } if standing.attempts > 0 && *until > ahead => {
                    let left = until.saturating_sub(last_seen).max(0);
                    *until = if left <= longest { now.saturating_add(left) } else { *until };
                }
                Stage::Dying { at, .. } => *at = now.min(*at),
                _ => {}
            }
            self.put(standing, &sequences);
        }
        true
    }
}
