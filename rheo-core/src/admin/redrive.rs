//! Redriving and discarding dead letters. Both go through the ledger, a page at a time.

use std::sync::Arc;

use super::dead::{DeadLetters, STEP, STEP_BYTES};
use crate::{
    Position, Result,
    ledger::{Ledger, Turn},
    ledger_io::Editor,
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
    done: Redriven,
}

pub(super) async fn revise(
    link: Arc<Link>,
    chosen: DeadLetters,
    action: Action,
) -> Result<Redriven> {
    chosen.filter.check()?;
    let (view, group) = link.group_view(&chosen.stream, &chosen.group).await?;
    let done = Redriven::default();
    let counts = link.retry(|| link.store.count_dead(&view.stream)).await?;
    let mut revision =
        Revision { link: &link, stream: &view.stream, chosen: &chosen, action, done };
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
        let (cursor, began) = (editor.ledger.cursor, editor.now().latest);
        while self.left() > 0 {
            let (link, group) = (self.link, editor.group.id);
            let list = || link.store.list_dead(self.stream, group, Some(after), STEP, STEP_BYTES);
            let mut rows = link.retry(list).await?;
            rows.retain(|row| row.record.position().partition() == partition);
            let Some(last) = rows.last().map(DeadRow::key) else { break };
            rows.retain(|row| {
                editor.ledger.is_dead(row.record.sequence(), row.death)
                    && (row.record.sequence() < cursor || row.died_at <= began)
                    && self.chosen.filter.matches(&row.record)
            });
            rows.truncate(self.left());
            if self.page(&mut editor, &rows).await? {
                after = last;
            }
        }
        Ok(())
    }

    fn left(&self) -> usize {
        let Redriven { events, no_room, already_due } = self.done;
        self.chosen.limit - (events + no_room + already_due) as usize
    }

    /// Says whether the page was dealt with. If not, somebody else has revised dead letters since
    /// it was listed, and it must be listed again.
    async fn page(&mut self, editor: &mut Editor<'_>, rows: &[DeadRow]) -> Result<bool> {
        let (listed_at, mut done) = (editor.ledger.revisions, None);
        let revise = |ledger: &mut Ledger, _: &Turn<'_>| {
            done = (ledger.revisions == listed_at).then(|| self.apply(ledger, rows));
            done.filter(|done| done.events > self.done.events)
        };
        editor.edit(revise).await?;
        let Some(done) = done else { return Ok(false) };
        self.done = done;
        let spent = |ledger: &Ledger| {
            rows.iter().any(|row| ledger.spent.contains(&(row.record.sequence(), row.death)))
        };
        while self.action == Action::Discard && spent(&editor.ledger) {
            editor.update_dead_letters(|_, _| false).await?;
        }
        Ok(true)
    }

    /// The totals, once `rows` are dealt with too.
    fn apply(&self, ledger: &mut Ledger, rows: &[DeadRow]) -> Redriven {
        let mut done = self.done;
        for row in rows {
            match self.action {
                Action::Discard => {
                    done.events += u64::from(ledger.discard(row.record.sequence(), row.death));
                }
                Action::Redrive if ledger.redrive(row) => done.events += 1,
                Action::Redrive if ledger.room() == 0 => done.no_room += 1,
                Action::Redrive => done.already_due += 1,
            }
        }
        done
    }
}
