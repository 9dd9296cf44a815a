//! Redriving and discarding dead letters. Both go through the ledger, a batch at a time.

use std::{collections::BTreeSet, sync::Arc};

use super::dead::{DeadLetters, STEP, STEP_BYTES};
use crate::{
    Position, Result,
    ledger::{Bundle, KeyHash, Ledger, PageEntry, Refusal, Slot},
    ledger_io::{Attempt, Change, Editor, PageResults},
    link::Link,
    store::{DeadKey, DeadRow, DeathId, StreamRef},
};

/// What [`DeadLetters::redrive`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redriven {
    /// Dead letters that went back to the group.
    pub events: u64,
    /// Those that stay dead because their partition has as many unsettled events as it can hold.
    /// Redrive again once the group has worked some off.
    pub no_room: u64,
    /// Those that stay dead because the event is on its way to the group in any case, as after a
    /// seek.
    pub already_due: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Redrive,
    Discard,
}

/// One run over a group's dead letters.
struct Revision<'a> {
    link: &'a Link,
    stream: &'a StreamRef,
    chosen: &'a DeadLetters,
    action: Action,
    /// Whether the stream has been imported.
    imported: bool,
    done: Redriven,
}

/// An event that is in a page, with the slot of its bundle if it is a blocking dead letter there.
type InPage = (u64, Option<Slot>);

pub(super) async fn revise(
    link: Arc<Link>,
    chosen: DeadLetters,
    action: Action,
) -> Result<Redriven> {
    chosen.filter.check()?;
    let (view, group) = link.group_view(&chosen.stream, &chosen.group).await?;
    let done = Redriven::default();
    let counts = link.retry(|| link.store.count_dead(&view.stream)).await?;
    let imported = view.catalog.imported_from.is_some();
    let mut revision =
        Revision { link: &link, stream: &view.stream, chosen: &chosen, action, imported, done };
    for partition in view.partitions() {
        if counts.iter().any(|count| (count.group, count.partition) == (group.id, partition)) {
            revision.partition(Editor::new(&link, &view, &group, partition)?, partition).await?;
        }
    }
    Ok(revision.done)
}

impl Revision<'_> {
    async fn partition(&mut self, mut editor: Editor<'_>, partition: u32) -> Result<()> {
        let mut after = DeadKey { position: Position::new(partition, 0), death: DeathId(0) };
        // Events that were yet to be handed out are left alone, or this could chase a consumer that
        // is failing them for ever. A seek can have left dead letters there, which died before it.
        let (cursor, began) = (editor.ledger.cursor(), editor.now().latest);
        while self.left() > 0 {
            let (link, group) = (self.link, editor.group.id);
            let list = || link.store.list_dead(self.stream, group, Some(after), STEP, STEP_BYTES);
            let mut rows = link.retry(list).await?;
            rows.retain(|row| row.record.position().partition() == partition);
            let Some(last) = rows.last().map(DeadRow::key) else { break };
            rows.retain(|row| {
                (row.record.sequence() < cursor || row.died_at <= began) && self.chosen.takes(row)
            });
            if self.batch(&mut editor, &rows).await? {
                after = last;
            }
        }
        Ok(())
    }

    fn left(&self) -> usize {
        let Redriven { events, no_room, already_due } = self.done;
        self.chosen.limit - (events + no_room + already_due) as usize
    }

    /// Says whether the batch was dealt with. If not, somebody else may have revised dead letters
    /// since it was listed, and it must be listed again.
    async fn batch(&mut self, editor: &mut Editor<'_>, rows: &[DeadRow]) -> Result<bool> {
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return Ok(true) };
        let (first, last) = (first.record.sequence(), last.record.sequence());
        // Only the ledger from before the listing knows every row that is no longer a dead letter.
        // A later one has forgotten those that were removed meanwhile.
        let (listed_at, version) = (editor.ledger.revisions(), editor.ledger.version());
        let revised =
            editor.revised_within(self.link, &mut PageResults::new(), first, last).await?;
        if editor.ledger.version() != version {
            return Ok(false);
        }
        let rows = rows.iter().filter(|row| revised.is_dead(row.record.sequence(), row.death));
        let rows: Vec<_> = rows.take(self.left()).collect();
        let (mut paged, mut done) = (PageResults::new(), self.done);
        loop {
            self.find_paged(editor, &mut paged, &rows).await?;
            if editor.ledger.revisions() != listed_at {
                return Ok(false);
            }
            let found = || paged.iter().flatten();
            let coming = found().filter(|(_, slot)| slot.is_none()).map(|&(at, _)| at).collect();
            let blocking: BTreeSet<_> = found().filter_map(|&(_, slot)| slot).collect();
            let mut revise = |change: &mut Change<'_>| {
                done = self.apply(&mut change.ledger, &rows, &coming);
                (done.events > self.done.events).then_some(())
            };
            let attempt = match blocking.is_empty() {
                true => editor.try_edit(revise).await?,
                false => editor.try_edit_promoting(blocking, |change, _| revise(change)).await?,
            };
            if !matches!(attempt, Attempt::Collided) {
                break;
            }
        }
        self.done = done;
        if self.action == Action::Discard {
            editor.remove_spent().await?;
        }
        editor.tidy().await;
        Ok(true)
    }

    /// Finds which of `rows` have their events in the ledger's pages.
    async fn find_paged(
        &self,
        editor: &mut Editor<'_>,
        results: &mut PageResults<Vec<InPage>>,
        rows: &[&DeadRow],
    ) -> Result<()> {
        let order = editor.ledger.order();
        let events: BTreeSet<_> =
            rows.iter().map(|it| (KeyHash::of(&it.record, order), it.record.sequence())).collect();
        let sequences = || rows.iter().map(|row| row.record.sequence());
        let (first, last) = (sequences().min().unwrap_or(0), sequences().max().unwrap_or(0));
        // Only a seek, an import or a redrive brings back an event that has a dead letter.
        let moved = self.imported || editor.group.origins[editor.partition as usize].epoch > 1;
        let wanted = |PageEntry { summary, .. }: &PageEntry| {
            let coming = self.action == Action::Redrive && (moved || summary.redriven > 0);
            (coming || summary.blocking > 0) && summary.overlaps(first, last)
        };
        let read = |bundles: &[Bundle]| {
            let found = bundles.iter().flat_map(|bundle| {
                let waiting = bundle.waiting.iter();
                let waiting = waiting.map(|it| (it.sequence, it.sequence, it.is_blocking()));
                let spans = waiting.chain(bundle.parked.map(|it| (it.first, it.last, false)));
                let events = &events;
                spans.flat_map(move |(first, last, blocking)| {
                    let within = events.range((bundle.key, first)..=(bundle.key, last));
                    within.map(move |&(_, sequence)| (sequence, blocking.then_some(bundle.slot)))
                })
            });
            found.collect()
        };
        editor.map_pages(self.link, results, wanted, read).await
    }

    /// The totals, once `rows` are dealt with too. The events in `paged` are on their way already.
    fn apply(&self, ledger: &mut Ledger, rows: &[&DeadRow], paged: &BTreeSet<u64>) -> Redriven {
        let mut done = self.done;
        for row in rows {
            let result = match self.action {
                Action::Discard => {
                    ledger.discard(row.record.sequence(), row.death);
                    Ok(())
                }
                Action::Redrive if paged.contains(&row.record.sequence()) => {
                    Err(Refusal::AlreadyDue)
                }
                Action::Redrive => ledger.redrive(row),
            };
            *match result {
                Ok(()) => &mut done.events,
                Err(Refusal::NoRoom) => &mut done.no_room,
                Err(Refusal::AlreadyDue) => &mut done.already_due,
            } += 1;
        }
        done
    }
}
