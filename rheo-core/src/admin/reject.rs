//! Sending one event to the dead letters by hand.

use std::{slice, sync::Arc};

use super::{EventState, PendingEvent, awaitable, dead::STEP_BYTES, locate};
use crate::{
    Error, ErrorKind, Record, Result,
    catalog::Group,
    ledger::{Anchor, InLine, PagedKeys, Sequences, Stage},
    ledger_io::{Attempt, Change, Editor, Fetch, FoundBundles},
    link::{Link, View, ledger_name, outran},
    model::{envelope, limits},
    store::Ledgers,
};

const DEFAULT_REASON: &str = "rejected by an operator";

/// How far ahead of its turn an event can be rejected. Those before it become open, and this many
/// leave a per-key ledger half its room.
const REACH: u64 = 16 * 1024;

/// Tries that may fail on one stored state. A try fails only if that state is out of date, so more
/// than a few stale reads in a row mean that it is damaged.
const FUTILE_TRIES: u32 = 16;

/// A rejection about to be made, from [`Log::reject`](crate::Log::reject). Await it for the event,
/// with the state that it was in.
#[derive(Clone, Debug)]
#[must_use = "nothing is rejected until this is awaited"]
pub struct Reject {
    link: Arc<Link>,
    stream: String,
    group: String,
    id: String,
    partition: Option<u32>,
    reason: Arc<str>,
    dry_run: bool,
}

/// The events that pass a group's filter, from `first` to the one that is being rejected.
struct Line {
    first: u64,
    events: Vec<InLine>,
}

impl Reject {
    pub(crate) fn new(link: Arc<Link>, stream: &str, group: &str, id: &str) -> Self {
        let (stream, group, id) = (stream.to_owned(), group.to_owned(), id.to_owned());
        let reason = DEFAULT_REASON.into();
        Self { link, stream, group, id, partition: None, reason, dry_run: false }
    }

    /// The dead letter's reason. The default is "rejected by an operator".
    pub fn reason(mut self, reason: &str) -> Self {
        self.reason = limits::clean_reason(reason).into();
        self
    }

    /// Says which event is meant, if several partitions have one with this id.
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Finds the event and checks that it can be rejected, and changes nothing.
    pub async fn dry_run(mut self) -> Result<PendingEvent> {
        self.dry_run = true;
        self.await
    }

    async fn run(self, link: Arc<Link>) -> Result<PendingEvent> {
        let (_, group) = link.group_view(&self.stream, &self.group).await?;
        let id = (self.id.as_str(), self.partition);
        let record = locate::find(&link, &self.stream, id, slice::from_ref(&group)).await?;
        let (partition, mut tried, mut tries) = (record.position().partition(), None, 0);
        loop {
            let (view, group) = link.group_view(&self.stream, &self.group).await?;
            let state = locate::state(&link, &view, &group, &record).await?;
            if let EventState::Dead { .. } | EventState::Settled | EventState::Skipped = state {
                return Err(self.refusal(&format!("it is {state}")));
            }
            if self.try_once(&link, &view, &group, &record).await? {
                return Ok(PendingEvent { record, state });
            }
            let stored = Some((view.tag, view.stored_ledger(&group, partition)?.0));
            (tries, tried) = (if tried == stored { tries + 1 } else { 1 }, stored);
            if tries == FUTILE_TRIES {
                let damage = envelope::damaged("its pages contradict it");
                return Err(damage.about(ledger_name(&view.stream, &group.name, partition)));
            }
        }
    }

    /// Says whether it is done. If not, the event or the group has changed since `view`.
    async fn try_once(
        &self,
        link: &Link,
        view: &View,
        group: &Group,
        record: &Record,
    ) -> Result<bool> {
        let mut editor = Editor::new(link, view, group, record.position().partition())?;
        if editor.ledger.epoch() > group.epoch {
            let unchanged = link.view_of(&view.stream, Ledgers::None).await?.tag == view.tag;
            let partition = record.position().partition();
            return if unchanged { Err(outran(&view.stream, group, partition)) } else { Ok(false) };
        }
        let line = match self.read_line(link, &mut editor, record).await {
            // A trim since `view` explains a missing row.
            Err(error) if error.kind() == ErrorKind::Diverged => {
                let trimmed = link.view_of(&view.stream, Ledgers::None).await?.tag != view.tag;
                return if trimmed { Ok(false) } else { Err(error) };
            }
            line => line?,
        };
        let (mut verdict, mut found) = (Ok(false), FoundBundles::default());
        loop {
            let reject = |change: &mut Change<'_>, paged: PagedKeys<'_>| {
                verdict = match change.ledger.epoch() == group.epoch {
                    true => self.apply(change, paged, record, &line),
                    false => Ok(false),
                };
                (matches!(verdict, Ok(true)) && !self.dry_run).then_some(())
            };
            let attempt = editor.try_edit_promoted((record, &mut found), reject).await?;
            if !matches!(attempt, Attempt::Collided) {
                break;
            }
            verdict = Ok(false);
        }
        let own = editor.holder;
        let ours = |stage| matches!(stage, Stage::Dying { by, .. } if by == own);
        while editor.ledger.dying().any(|(standing, _)| ours(standing.stage)) {
            editor.update_dead_letters(|by, _| by == own).await?;
        }
        if !self.dry_run {
            editor.tidy().await;
        }
        verdict
    }

    fn apply(
        &self,
        Change { ledger, turn, .. }: &mut Change<'_>,
        paged: PagedKeys<'_>,
        record: &Record,
        line: &Line,
    ) -> Result<bool> {
        let sequence = record.sequence();
        if ledger.unpaged().standing(sequence).is_none() {
            ledger.take_up_order(turn.settings.order);
            let first = ledger.line_to(sequence, ledger.key_of(record));
            if first.is_none_or(|first| first < line.first) {
                return Ok(false);
            }
            if ledger.order() != turn.settings.order {
                return Err(
                    self.refusal("the group is changing its order; wait until that is done")
                );
            }
            if !ledger.open_through(&line.events, Anchor::of(record), paged) {
                return Err(self.refusal("the partition has too many unsettled events before it"));
            }
        }
        Ok(ledger.reject(turn, sequence, self.reason.clone()))
    }

    /// Reads what stands before an event that has never been handed out.
    async fn read_line(
        &self,
        link: &Link,
        editor: &mut Editor<'_>,
        record: &Record,
    ) -> Result<Line> {
        let (partition, last) = (record.position().partition(), record.sequence());
        let first = editor.first_in_line(link, record).await?.unwrap_or(last + 1);
        let (stream, settings) = (&editor.stream, &editor.group.settings);
        if last.saturating_sub(first) > REACH {
            return Err(self.refusal(&format!(
                "it is {} events ahead of the group, and the limit is {REACH}; reject it when the \
                 group is closer, or seek past it",
                last - first
            )));
        }
        let (mut line, mut next) = (Line { first, events: Vec::new() }, first);
        while next <= last {
            let fetch = Fetch::new(partition, Sequences::range(next..=last));
            for record in link.retry(|| fetch.run(&*link.store, stream, STEP_BYTES)).await? {
                next = record.sequence() + 1;
                if settings.filter.matches(&record) {
                    line.events.push(InLine::new(&record, settings.order));
                }
            }
        }
        Ok(line)
    }

    fn refusal(&self, why: &str) -> Error {
        let Self { id, group, stream, .. } = self;
        let what = format!("event {id:?} of stream {stream:?}");
        Error::new(
            ErrorKind::Conflict,
            format!("{what} cannot be rejected in group {group:?}: {why}"),
        )
    }
}

awaitable!(Reject => PendingEvent);
