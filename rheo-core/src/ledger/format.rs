//! A ledger's stored form.

use std::{collections::BTreeMap, sync::Arc};

use super::{Draws, Ledger, MAX_OPEN, Sequences, Standing};
use crate::{
    Position, Result,
    model::envelope,
    store::{Blob, GroupId, LedgerRow},
};

/// The ledger, its distinct reasons, and its open entries, each with the index of its reason.
type Stored<'a> = (Ledger, Vec<&'a str>, Vec<(Standing, Option<usize>, Sequences)>);

impl Ledger {
    /// Counts one more write, and gives what to store, under a new tag.
    pub(crate) fn next_row(&mut self, group: GroupId, partition: u32, draws: Draws) -> LedgerRow {
        self.version = self.version.saturating_add(1);
        let (mut reasons, mut indexes) = (Vec::new(), BTreeMap::new());
        let entries = self.open.iter().map(|(standing, sequences)| {
            let index = standing.failure.as_deref().map(|reason| {
                *indexes.entry(reason).or_insert_with(|| {
                    reasons.push(reason);
                    reasons.len() - 1
                })
            });
            (standing, index, sequences)
        });
        let entries: Vec<_> = entries.collect();
        LedgerRow {
            group,
            partition,
            blob: Blob { tag: draws.tag, bytes: envelope::seal(1, &(&*self, reasons, entries)) },
            epoch: self.epoch,
            cursor: self.cursor,
            frontier: self.frontier(),
            unsettled: self.unsettled(),
            in_flight: self.in_flight(),
        }
    }

    /// The caller says whose ledger it was, with [`Error::about`](crate::Error::about).
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut ledger, reasons, entries): Stored<'_> =
            envelope::parse(envelope::open(bytes, 1)?.1)?;
        let reasons: Vec<Arc<str>> = reasons.into_iter().map(Arc::from).collect();
        for (mut standing, index, sequences) in entries {
            standing.failure = index.and_then(|index| reasons.get(index).cloned());
            ledger.put(standing, &sequences);
        }
        // A lease that was signed over a version yet to come could never be judged overdue.
        let in_time = ledger.version <= i64::MAX.cast_unsigned()
            && ledger.holders.values().all(|holder| holder.over < ledger.version);
        match in_time && ledger.is_sound() {
            true => Ok(ledger),
            false => Err(envelope::damaged("it contradicts itself")),
        }
    }

    /// Whether the rules that the rest of this module relies on hold.
    pub(super) fn is_sound(&self) -> bool {
        let open = self.all_open();
        let handed_out = 1..self.cursor;
        (1..=Position::LAST_SEQUENCE).contains(&self.cursor)
            && [open.first(), open.last()].iter().flatten().all(|end| handed_out.contains(end))
            && open.len() <= MAX_OPEN
            && open.len() == self.count(|_| true)
            && self.anchor.is_none_or(|anchor| anchor.sequence == self.cursor - 1)
            && self.keys.is_sorted_by(|a, b| a.0 < b.0)
            && self.redriven.keys().all(|&sequence| open.contains(sequence))
            && self.parked.values().all(|parked| {
                parked.first > 0 && parked.first <= parked.last && parked.last < self.cursor
            })
    }
}
