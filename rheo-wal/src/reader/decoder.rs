//! Turns the messages of a slot into changes, and keeps the checkpoint that would follow them.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use rheo_core::{Error, Result, Timestamp};

use super::replay::Replay;
use crate::{
    backfill::{self, MOST_MOVED, Reach, Step},
    catalog::{self, ColumnFacts},
    error::unexpected,
    protocol::{Lsn, Message, Operation, Relation, RowChange, Value},
    remedy::start_again,
    rows::{Change, Layout, ORDINALS, Row, Rows, identify, screen},
    session::Session,
    state::{Checkpoint, Column, Definition, Mark},
    status::went_backwards,
};

/// The reader gives it each message in turn. It asks the source only when the columns may have changed.
pub(super) struct Decoder {
    capture: Definition,
    /// It is true once every change that has been handed out is stored.
    pub(super) checkpoint: Checkpoint,
    pub(super) replay: Replay,
    backfill_prefix: String,
    open: Option<Transaction>,
    /// The table as it was last described, and what that means, once a change has needed it.
    relation: Option<Relation>,
    layout: Option<Arc<Layout>>,
    /// If that layout is in doubt, the position from which more is known of the columns.
    layout_expires: Option<Lsn>,
    /// The columns of that layout, until its transaction ends and the checkpoint takes them.
    new_columns: Option<Vec<Column>>,
    /// The partitions whose replica identity is not `FULL`.
    partial_partitions: BTreeSet<u32>,
}

struct Transaction {
    /// That of its next change.
    mark: Mark,
    xid: u32,
    /// If it is the step that the backfill is at: its rows' layout, and how far it goes.
    step: Option<(Arc<Layout>, Reach)>,
    /// What it adds to the backfill's moved rows.
    moved: Vec<Vec<String>>,
}

impl Decoder {
    pub(super) fn new(capture: &Definition, checkpoint: Checkpoint, replay: Replay) -> Self {
        Self {
            capture: capture.amended(&checkpoint),
            checkpoint,
            replay,
            backfill_prefix: backfill::prefix(capture),
            open: None,
            relation: None,
            layout: None,
            layout_expires: None,
            new_columns: None,
            partial_partitions: BTreeSet::new(),
        }
    }

    /// The change that `message` brings, unless the checkpoint covers it.
    pub(super) async fn take<'a>(
        &mut self,
        message: Message<'a>,
        session: &mut Session,
    ) -> Result<Option<Change<'a>>> {
        let table = self.capture.table_id;
        match message {
            // Between transactions, this is what lets a quiet table's slot move on.
            Message::KeepAlive { sent, .. } if self.open.is_none() => self.reach(sent)?,
            Message::Begin { commit, time, xid } => self.begin(commit, time, xid)?,
            Message::Commit { end } => self.commit(end)?,
            Message::Relation(relation) => self.describe(relation),
            Message::Change(change) if change.table == table => {
                return self.change(change, session).await;
            }
            Message::Truncate { tables } if tables.contains(&table) => {
                return self.is_new_change()?.then(|| self.truncate()).transpose();
            }
            Message::Emitted { is_transactional: true, prefix, content }
                if prefix == self.backfill_prefix.as_bytes() =>
            {
                if content.starts_with(b"{") {
                    self.begin_step(content, session).await?;
                } else {
                    return self.backfilled_row(content);
                }
            }
            _ => {}
        }
        Ok(None)
    }

    /// Asks the catalogue which columns have changed.
    pub(super) async fn update_versions(&mut self, session: &mut Session) -> Result<()> {
        let found = catalog::column_versions(session, &self.capture).await?;
        self.checkpoint.versions.update(&found);
        Ok(())
    }

    fn reach(&mut self, position: Lsn) -> Result<()> {
        self.replay.reach(position).map_err(|evidence| went_backwards(&evidence))?;
        self.checkpoint.position = self.checkpoint.position.max(position);
        Ok(())
    }

    fn begin(&mut self, commit: Lsn, time: i64, xid: u32) -> Result<()> {
        let time = Timestamp::from_microsecond(time).map_err(unexpected)?;
        self.reach(commit)?;
        self.replay.begin(commit, time).map_err(|evidence| went_backwards(&evidence))?;
        if self.layout_expires.is_some_and(|position| commit >= position) {
            (self.layout, self.layout_expires) = (None, None);
        }
        let mark = Mark { commit, ordinal: 0, time };
        self.open = Some(Transaction { mark, xid, step: None, moved: Vec::new() });
        Ok(())
    }

    /// The backfill and the columns move on only here, so that a reader which starts within a
    /// transaction reads all of it as the last one did.
    fn commit(&mut self, end: Lsn) -> Result<()> {
        let ended = self.open.take().ok_or_else(outside_transaction)?;
        let Transaction { mark, step, moved, .. } = ended;
        let checkpoint = &mut self.checkpoint;
        if let Some((_, reach)) = step {
            backfill::count_step(checkpoint, reach, mark.ordinal / ORDINALS);
        }
        backfill::add_moved(checkpoint, moved);
        if let Some(columns) = self.new_columns.take() {
            checkpoint.columns = columns;
        }
        checkpoint.as_of = checkpoint.as_of.max(mark.time);
        self.reach(end)
    }

    async fn change<'a>(
        &mut self,
        change: RowChange<'a>,
        session: &mut Session,
    ) -> Result<Option<Change<'a>>> {
        if !self.is_new_change()? {
            return Ok(None);
        }
        let layout = self.layout(session).await?;
        let rows = self.rows(change, layout)?;
        self.number(Some(rows)).map(Some)
    }

    fn truncate<'a>(&mut self) -> Result<Change<'a>> {
        let change = self.number(None)?;
        self.checkpoint.truncated_by = Some(change.xid);
        Ok(change)
    }

    fn describe(&mut self, relation: Relation) {
        if relation.table == self.capture.table_id {
            (self.relation, self.layout) = (Some(relation), None);
        } else if relation.is_full {
            self.partial_partitions.remove(&relation.table);
        } else {
            self.partial_partitions.insert(relation.table);
        }
    }

    fn transaction(&mut self) -> Result<&mut Transaction> {
        self.open.as_mut().ok_or_else(outside_transaction)
    }

    fn is_new_change(&mut self) -> Result<bool> {
        let commit = self.transaction()?.mark.commit;
        if !self.replay.covers(commit) {
            return Ok(true);
        }
        let checked = self.replay.check_covered_change(commit);
        checked.map(|()| false).map_err(|evidence| went_backwards(&evidence))
    }

    /// Gives a change its place in the transaction, which is the same whenever that is read.
    fn number<'a>(&mut self, rows: Option<Rows<'a>>) -> Result<Change<'a>> {
        let open = self.transaction()?;
        let change = Change { mark: open.mark, xid: open.xid, rows };
        open.mark.ordinal += ORDINALS;
        let last = Mark { ordinal: open.mark.ordinal - 1, ..open.mark };
        self.replay.pass(last);
        self.checkpoint.last = self.checkpoint.last.max(Some(last));
        Ok(change)
    }

    async fn layout(&mut self, session: &mut Session) -> Result<Arc<Layout>> {
        if let Some(layout) = &self.layout {
            return Ok(layout.clone());
        }
        let &mut Transaction { xid, mark: Mark { commit, .. }, .. } = self.transaction()?;
        catalog::await_visible(session, xid).await?;
        let mut now = catalog::columns(session, self.capture.table_id).await?;
        // After the columns, so that a change in between counts as recent.
        self.update_versions(session).await?;
        let (capture, versions) = (&self.capture, &self.checkpoint.versions);
        let relation = self.relation.as_ref().ok_or_else(|| unexpected("a row with no columns"))?;
        let sent = Vec::from_iter(relation.attributes.iter().map(|it| (&*it.name, it.type_id)));
        let before = self.new_columns.as_ref().unwrap_or(&self.checkpoint.columns);
        let (columns, seen) = if capture.omitted.is_empty() {
            let now = Vec::from_iter(now.iter().map(ColumnFacts::column));
            let columns = identify(&sent, before, &now);
            // A guess must not come back later as a name that was seen.
            let seen = Vec::from_iter(columns.iter().filter_map(|it| {
                let number =
                    it.number.filter(|number| !it.is_guess || capture.key.contains(number));
                Some(Column { number: number?, name: it.name.clone() })
            }));
            (columns, seen)
        } else {
            let (version, mut recent) = (catalog::version(session).await?, versions.recent(commit));
            for column in now.extract_if(.., |column| !column.is_published(version)) {
                recent.retain(|&number| number != column.number);
            }
            if versions.is_empty() {
                // The table has been dropped, perhaps since its columns were read.
                now.clear();
            }
            let now = Vec::from_iter(now.iter().map(ColumnFacts::column));
            let screened = screen(capture, &sent, before, &now, &recent)?;
            if !screened.withheld.is_empty() {
                tracing::warn!(
                    "some events of {} lack the columns {:?}, which cannot be told from omitted \
                     ones since a column or the table was dropped. If the table is still there, a \
                     backfill sends the rows whole",
                    capture.table,
                    screened.withheld
                );
            }
            self.layout_expires = versions.next_after(commit).filter(|_| screened.seen.is_none());
            (screened.columns, screened.seen.unwrap_or_else(|| before.clone()))
        };
        let layout = Arc::new(Layout::new(session, capture, &columns).await?);
        self.new_columns = Some(seen);
        Ok(self.layout.insert(layout).clone())
    }

    fn rows<'a>(&mut self, change: RowChange<'a>, layout: Arc<Layout>) -> Result<Rows<'a>> {
        let RowChange { operation, old, is_old_whole, mut new, .. } = change;
        if old.iter().chain(&new).any(|row| row.len() != layout.width) {
            return Err(unexpected("a row with the wrong number of columns"));
        }
        // Otherwise an update could change the key, and not say what that was.
        let tells_key = |relation: &Relation| {
            relation.is_full || layout.key.iter().all(|&it| relation.attributes[it].is_identity)
        };
        if operation != Operation::Insert && !self.relation.as_ref().is_some_and(tells_key) {
            let cause = "its replica identity no longer has the columns that were its primary key";
            return Err(start_again(cause));
        }
        if let (Some(old), Some(new)) = (&old, &mut new) {
            for (old, new) in old.iter().zip(new.iter_mut()) {
                if matches!((old, &*new), (Value::Text(_), Value::Unchanged)) {
                    *new = old.clone();
                }
            }
            let has_moved = layout.key.iter().any(|&it| old[it] != new[it]);
            if self.checkpoint.backfill.is_some() && has_moved && new.contains(&Value::Unchanged) {
                self.note_moved(&layout, new)?;
            }
        }
        // A partition's old row is called whole if the table's would be, with nulls for what it lacks.
        let old = old.map(|old| {
            let is_trusted = self.partial_partitions.is_empty() || layout.has_more_than_key(&old);
            Row::new(old, is_old_whole && is_trusted)
        });
        let new = new.map(|new| Row::new(new, true));
        Ok(Rows { layout, operation, old, new, is_backfill: false })
    }

    /// No event may have the values that `row` lacks, so the backfill must send it.
    fn note_moved(&mut self, layout: &Layout, row: &[Value<'_>]) -> Result<()> {
        let key = layout.key.iter().map(|&it| match &row[it] {
            Value::Text(text) => text.clone().into_owned(),
            Value::Null | Value::Unchanged => String::new(),
        });
        let moved = &mut self.transaction()?.moved;
        // One more than fits is enough to tell that.
        if moved.len() <= MOST_MOVED {
            moved.push(key.collect());
        }
        Ok(())
    }

    async fn begin_step(&mut self, content: &[u8], session: &mut Session) -> Result<()> {
        let step = serde_json::from_slice::<Step>(content).map_err(unexpected)?;
        let commit = self.transaction()?.mark.commit;
        let is_next = self.checkpoint.backfill.is_some() && step.number == self.checkpoint.steps;
        if is_next && !self.replay.covers(commit) {
            let layout = Layout::new(session, &self.capture, &step.columns).await?;
            self.transaction()?.step = Some((Arc::new(layout), step.reach));
        }
        Ok(())
    }

    fn backfilled_row<'a>(&mut self, content: &[u8]) -> Result<Option<Change<'a>>> {
        let Some((layout, _)) = &self.transaction()?.step else { return Ok(None) };
        let texts = serde_json::from_str::<Vec<Option<String>>>(&String::from_utf8_lossy(content));
        let texts = texts.ok().filter(|texts| texts.len() == layout.width);
        let texts = texts.ok_or_else(|| unexpected("a malformed row of a backfill"))?;
        let values =
            texts.into_iter().map(|text| text.map(Cow::Owned).map_or(Value::Null, Value::Text));
        let (layout, new) = (layout.clone(), Some(Row::new(values.collect(), true)));
        let rows = Rows { layout, operation: Operation::Insert, old: None, new, is_backfill: true };
        self.number(Some(rows)).map(Some)
    }
}

fn outside_transaction() -> Error {
    unexpected("part of a transaction that had not begun")
}
