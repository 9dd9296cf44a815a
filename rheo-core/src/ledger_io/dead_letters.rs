//! Keeps the stored dead letters in step with a ledger.

use std::collections::BTreeMap;

use super::fetch::Fetch;
use crate::{
    Position, Result,
    ledger::{Ledger, Sequences, Stage, Standing, Turn},
    link::diverged,
    model::{ids::HolderId, time::Micros},
    store::{DeadKey, DeadRow, DeadSource, DeathId, GroupId, Store, StreamRef},
};

/// Dead letters that one step deals with: all that two claims can make. The ledger carries them in
/// every swap until their step is done.
const STEP: usize = 16 * 1024;

/// What one call of a step writes or removes, and how many calls a step makes to write.
const CALL: usize = 1024;
const CALL_BYTES: usize = 4 << 20;
const CALLS: usize = STEP / CALL;

/// One bounded step of work on the dead letters. Doing it twice does no harm, however late: a
/// dead letter that has been removed since leaves a tombstone, which refuses the copy. Once the event
/// is trimmed, the floor refuses it.
#[derive(Debug)]
pub(crate) struct DeadLetterStep {
    group: GroupId,
    partition: u32,
    floor: u64,
    dying: BTreeMap<u64, Standing>,
    /// Those of them that have been dead before.
    redriven: BTreeMap<u64, DeathId>,
    spent: Vec<(u64, DeathId)>,
}

/// What a [`DeadLetterStep`] got done, for the ledger to take note of.
#[derive(Debug, Default)]
pub(crate) struct DeadLetterProgress {
    copied: BTreeMap<DeathId, Sequences>,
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
        let dying = ledger.dying().filter(
            |(standing, _)| matches!(standing.stage, Stage::Dying { by, at, .. } if ours(by, at)),
        );
        let dying = dying.flat_map(|(standing, set)| set.iter().map(|at| (at, standing.clone())));
        let dying: BTreeMap<_, _> = dying.take(STEP).collect();
        let spent: Vec<_> = ledger.spent().iter().take(STEP).copied().collect();
        let redriven =
            dying.keys().filter_map(|at| Some((*at, *ledger.unpaged().redriven().get(at)?)));
        let redriven = redriven.collect();
        (dying.len() + spent.len() > 0).then_some(Self {
            group,
            partition,
            floor,
            dying,
            redriven,
            spent,
        })
    }

    pub(crate) async fn run(
        &self,
        store: &dyn Store,
        stream: &StreamRef,
    ) -> Result<DeadLetterProgress> {
        let mut progress = DeadLetterProgress { removed: self.spent.clone(), ..Default::default() };
        let mut next = 0;
        for _ in 0..CALLS {
            let wanted = self.dying.range(next..).take(CALL).map(|(&sequence, _)| sequence);
            let fetch = Fetch::new(self.partition, wanted.collect());
            let fetch = fetch.with_copies(self.group, &self.redriven, self.floor);
            let mut rows = Vec::new();
            for record in fetch.run(store, stream, CALL_BYTES).await? {
                let standing = &self.dying[&record.sequence()];
                let Stage::Dying { death, at, .. } = standing.stage else { continue };
                next = record.sequence() + 1;
                progress.copied.entry(death).or_default().insert(record.sequence());
                let reason = standing.failure.as_deref().unwrap_or_default().to_owned();
                let earlier = self.redriven.get(&record.sequence()).copied();
                let source = earlier.map_or(DeadSource::Event, DeadSource::Letter);
                rows.push(DeadRow {
                    record,
                    death,
                    attempts: standing.attempts,
                    reason,
                    died_at: at,
                    source,
                });
            }
            let Some(first) = rows.first() else { break };
            if !store.put_dead(stream, self.group, &rows).await? {
                let first = first.record.position();
                return Err(diverged(stream, format_args!("the event at {first} is missing")));
            }
        }
        for spent in self.spent.chunks(CALL) {
            let key = |&(at, death)| DeadKey { position: Position::new(self.partition, at), death };
            let keys: Vec<_> = spent.iter().map(key).collect();
            store.remove_dead(stream, self.group, &keys).await?;
            // A trim has passed these already, and will not come back for their tombstones.
            let trimmed = spent[0].0..=self.floor.min(spent[spent.len() - 1].0);
            if !trimmed.is_empty() {
                store.delete_tombstones(stream, self.group, self.partition, trimmed).await?;
            }
        }
        Ok(progress)
    }
}

impl DeadLetterProgress {
    /// How many dead letters it stored.
    pub(crate) fn copies(&self) -> u64 {
        self.copied.values().map(Sequences::len).sum()
    }

    pub(crate) fn apply(&self, ledger: &mut Ledger, turn: &Turn<'_>) {
        ledger.copied(&self.copied, turn.settings.block_on_dead);
        ledger.swept(&self.removed);
    }
}
