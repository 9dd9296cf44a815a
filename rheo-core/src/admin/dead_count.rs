//! Counts the stored dead letters, less the spent ones.
//!
//! A spent dead letter's row is removed before the swap that forgets it, and a crash can come between
//! the two. So only the store can tell whether its count includes that row.

use std::collections::{BTreeMap, BTreeSet};

use super::dead::{STEP, STEP_BYTES};
use crate::{
    Position, Result,
    ledger::Ledger,
    link::Link,
    store::{DeadKey, DeadRow, DeathId, GroupId, StreamRef},
};

/// The most counts to make while rows keep being removed. The last may include a few of those.
const COUNTS: usize = 3;

/// The most listings of one group after each count: enough to cover a step of removals twice. Spent
/// dead letters beyond them are taken to be stored, since the lowest are removed first.
const LISTINGS: usize = 32;

/// The spent dead letters of a stream's groups.
#[derive(Debug, Default)]
pub(super) struct Spent(BTreeMap<GroupId, BTreeSet<DeadKey>>);

impl Spent {
    pub(super) fn add(&mut self, group: GroupId, partition: u32, ledger: &Ledger) {
        let key = |&(at, death)| DeadKey { position: Position::new(partition, at), death };
        self.0.entry(group).or_default().extend(ledger.spent().iter().map(key));
    }

    /// How many other dead letters are stored, by group and partition. With none spent, it is one call.
    pub(super) async fn count_others(
        mut self,
        link: &Link,
        stream: &StreamRef,
    ) -> Result<BTreeMap<(GroupId, u32), u64>> {
        let mut counts = Vec::new();
        for _ in 0..COUNTS {
            counts = link.retry(|| link.store.count_dead(stream)).await?;
            // A row that is still there was counted. One that has gone may or may not have been.
            let mut any_gone = false;
            for (&group, spent) in &mut self.0 {
                any_gone |= forget_removed(link, stream, group, spent).await?;
            }
            if !any_gone {
                break;
            }
        }
        let mut counts: BTreeMap<_, _> =
            counts.iter().map(|it| ((it.group, it.partition), it.count)).collect();
        for (group, spent) in self.0 {
            for key in spent {
                let count = counts.entry((group, key.position.partition())).or_default();
                *count = count.saturating_sub(1);
            }
        }
        Ok(counts)
    }
}

/// Drops from `spent` those that the store does not have, and says whether there were any.
async fn forget_removed(
    link: &Link,
    stream: &StreamRef,
    group: GroupId,
    spent: &mut BTreeSet<DeadKey>,
) -> Result<bool> {
    let (before, mut next) = (spent.len(), spent.first().copied());
    for _ in 0..LISTINGS {
        let Some(first) = next else { break };
        let after = DeadKey { death: DeathId(first.death.0.saturating_sub(1)), ..first };
        let list = || link.store.list_dead(stream, group, Some(after), STEP, STEP_BYTES);
        let rows = link.retry(list).await?;
        let stored: Vec<_> = rows.iter().map(DeadRow::key).collect();
        let is_beyond = |key: &DeadKey| stored.last().is_some_and(|last| key > last);
        spent.retain(|key| *key < first || is_beyond(key) || stored.binary_search(key).is_ok());
        next = spent.iter().copied().find(is_beyond);
    }
    Ok(spent.len() < before)
}
