//! Which events are a group's dead letters.

use std::ops::RangeInclusive;

use super::Link;
use crate::{
    Position, Result,
    ledger::Sequences,
    store::{DeadKey, DeathId, GroupId, StreamRef},
};

/// What one step of the listing reads.
const STEP: usize = 1024;
const STEP_BYTES: usize = 4 << 20;

impl Link {
    /// The stored dead letters in `range`, which lies in one partition. A redriven one is among them
    /// until it has been settled again.
    pub(crate) async fn dead_sequences(
        &self,
        stream: &StreamRef,
        group: GroupId,
        range: RangeInclusive<Position>,
    ) -> Result<Sequences> {
        let mut after = DeadKey { position: *range.start(), death: DeathId(-1) };
        let mut dead = Sequences::default();
        loop {
            let list = || self.store.list_dead(stream, group, Some(after), STEP, STEP_BYTES);
            let rows = self.retry(list).await?;
            let within =
                rows.iter().map(|row| row.record.position()).filter(|at| range.contains(at));
            dead.add(&within.map(Position::sequence).collect());
            match rows.last() {
                Some(last) if last.record.position() <= *range.end() => after = last.key(),
                _ => return Ok(dead),
            }
        }
    }
}
