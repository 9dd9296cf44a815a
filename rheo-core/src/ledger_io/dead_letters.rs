//! Keeps the stored dead letters in step with a ledger.

use super::fetch::Fetch;
use crate::{
    Position, Result,
    ledger::{Ledger, Sequences, Stage, Standing},
    model::{ids::HolderId, time::Micros},
    store::{DeadKey, DeadRow, DeathId, GroupId, Store, StreamRef},
};

/// Dead letters written or removed in one step.
const STEP: usize = 1024;
const STEP_BYTES: usize = 4 << 20;

/// One bounded step of work on the dead letters. Doing it twice does no harm, however late: a
/// dead letter that has been removed since leaves a tombstone, which refuses the copy.
#[derive(Debug)]
pub(crate) struct DeadLetterStep {
    group: GroupId,
    dying: Vec<(Standing, Sequences)>,
    fetch: Fetch,
    spent: Vec<(u64, DeathId)>,
}

/// What a [`DeadLetterStep`] got done, for the ledger to take note of.
#[derive(Debug, Default)]
pub(crate) struct DeadLetterProgress {
    copied: Vec<(DeathId, Sequences)>,
    removed: Vec<(u64, DeathId)>,
}

impl DeadLetterStep {
    /// The next step, if there is one. `ours` picks dying events by who failed them, and when.
    pub(crate) fn of(
        ledger: &Ledger,
        group: GroupId,
        partition: u32,
        floor: u64,
        ours: impl Fn(HolderId, Micros) -> bool,
    ) -> Option<Self> {
        let dying = ledger.open.iter().filter(|(standing, _)| match standing.stage {
            Stage::Dying { by, at, .. } => ours(by, at),
            _ => false,
        });
        let dying: Vec<_> = dying.take(STEP).map(|(a, b)| (a.clone(), b.clone())).collect();
        if dying.is_empty() && ledger.spent.is_empty() {
            return None;
        }
        let wanted: Sequences = dying.iter().flat_map(|(_, set)| set.ranges()).collect();
        let fetch = Fetch::new(partition, wanted.lowest(STEP)).with_copies(group, ledger, floor);
        Some(Self { group, dying, fetch, spent: ledger.spent.iter().take(STEP).copied().collect() })
    }

    pub(crate) async fn run(
        &self,
        store: &dyn Store,
        stream: &StreamRef,
    ) -> Result<DeadLetterProgress> {
        let mut copied = DeadLetterProgress { copied: Vec::new(), removed: self.spent.clone() };
        let mut rows = Vec::new();
        for record in self.fetch.run(store, stream, STEP_BYTES).await? {
            let entry = self.dying.iter().find(|(_, set)| set.contains(record.sequence()));
            let Some((standing, _)) = entry else { continue };
            let Stage::Dying { death, at, .. } = standing.stage else { continue };
            match copied.copied.last_mut().filter(|(last, _)| *last == death) {
                Some((_, sequences)) => sequences.insert(record.sequence()),
                None => copied.copied.push((death, [record.sequence()].into_iter().collect())),
            }
            let reason = standing.failure.as_deref().unwrap_or_default().to_owned();
            rows.push(DeadRow { record, death, attempts: standing.attempts, reason, died_at: at });
        }
        if !rows.is_empty() {
            store.put_dead(stream, self.group, &rows).await?;
        }
        if !self.spent.is_empty() {
            let key = |&(sequence, death)| DeadKey {
                position: Position::new(self.fetch.partition, sequence),
                death,
            };
            let keys: Vec<_> = self.spent.iter().map(key).collect();
            store.remove_dead(stream, self.group, &keys).await?;
        }
        Ok(copied)
    }
}

impl DeadLetterProgress {
    /// How many dead letters it stored.
    pub(crate) fn copies(&self) -> u64 {
        self.copied.iter().map(|(_, sequences)| sequences.len()).sum()
    }

    pub(crate) fn apply(&self, ledger: &mut Ledger) {
        for (death, sequences) in &self.copied {
            ledger.copied(*death, sequences);
        }
        ledger.swept(&self.removed);
    }
}
