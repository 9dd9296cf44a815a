//! Decides an input again after newer events of its key have overtaken it, along with those events.
//! The group will deliver them too, and the journal will know them.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Workflow,
    flow::{Attempt, Basis, Flow},
    journal, precedence,
};
use crate::{
    Failure, Filter, Position, Record, Verdict,
    ext::processor::{context::blame, halting_on_panic},
    store::Ledgers,
};

/// How many of a key's newer events are read at a time.
const NEWER: usize = 1024;

/// What is known of one key.
struct Backlog<'a> {
    key: &'a str,
    is_followed: bool,
    /// The inputs that have been read and not decided, in the order of the log.
    undecided: Vec<Record>,
    /// How far the key has been read.
    seen: Position,
    /// Its last entry in the journal.
    entry: Option<Record>,
}

impl<W: Workflow> Flow<'_, W> {
    pub(super) async fn decide_overtaken(
        &self,
        key: &str,
        input: &Record,
        is_followed: bool,
    ) -> Result<(), Failure> {
        let (undecided, seen) = (vec![input.clone()], input.position());
        let mut backlog = Backlog { key, is_followed, undecided, seen, entry: None };
        let mut through = None;
        loop {
            let mut basis = self.catch_up(&mut backlog).await?;
            let is_partial = basis == Basis::Partial;
            // The first newer events are seen to now, or each would read all the others in its turn.
            let through = *through.get_or_insert(backlog.seen);
            let mut index = 0;
            if !is_partial {
                let (state, name) = (journal::state(backlog.entry.as_ref())?, &self.context.name);
                let (workflow, inputs) = (self.workflow, &backlog.undecided);
                let next = async move {
                    match precedence::first_unknown(workflow, name, &state, inputs)? {
                        None => precedence::next(workflow, name, &state, inputs).map(Some),
                        // The input has been decided, and the others can wait for their turns.
                        Some(_) if inputs[0].position() != input.position() => Ok(None),
                        Some((unknown, why)) => Err(Failure::retry(format_args!(
                            "it waits for event {:?} of its key, which fails: {why}",
                            unknown.id()
                        ))),
                    }
                };
                let Some(next) = halting_on_panic(next).await? else { return Ok(()) };
                index = next;
            }
            while let Some(next) = backlog.undecided.get(index) {
                let is_newer = next.position() != input.position();
                match self.decide(key, next, basis, is_followed).await {
                    Ok(Attempt::Decided(decided)) => self.send(key, decided, is_followed).await?,
                    Ok(Attempt::Void) if is_partial => {
                        index += 1;
                        continue;
                    }
                    Ok(Attempt::Void) => break,
                    // It gets its own verdict in its turn.
                    Ok(Attempt::Failed(why)) if is_newer && precedence::is_charged(&why) => {}
                    Err(why) if is_newer && matches!(why.verdict(), Some(Verdict::Reject(_))) => {}
                    Ok(Attempt::Failed(why)) | Err(why) => return Err(why),
                }
                backlog.undecided.remove(index);
                // Those that follow have not been tried out, so they go only if they have no condition.
                basis = Basis::Partial;
            }
            if backlog.undecided.first().is_none_or(|first| first.position() > through) {
                return Ok(());
            }
        }
    }

    /// The group's filter, unless that now lets through events which are for other code to decide.
    async fn filter(&self) -> Result<Filter, Failure> {
        let view = self.context.view(self.context.stream(), Ledgers::None).await.map_err(blame)?;
        let settings = &view.group(&self.context.name).map_err(blame)?.settings;
        match self.context.group.fits(settings) {
            true => Ok(settings.filter.clone()),
            false => Err(Failure::snooze(Duration::ZERO)),
        }
    }

    /// Reads what is new in the key's journal and among its events.
    async fn catch_up(&self, backlog: &mut Backlog<'_>) -> Result<Basis, Failure> {
        let (log, stream, key) = (self.context.log(), self.context.stream(), backlog.key);
        let filter = self.filter().await?;
        let events = || log.query(stream).key(key).by_position();
        // There is none if they have all been trimmed.
        let last = events().descending().first().await.map_err(blame)?.map(|it| it.position());
        let newer = events().after(backlog.seen).limit(NEWER).await.map_err(blame)?;
        backlog.seen = newer.last().map_or(backlog.seen, Record::position);
        let (last, is_partial) =
            (last.max(newer.last().map(Record::position)), newer.len() == NEWER);

        let mut entries = match &backlog.entry {
            Some(entry) => self.journal.after(key, entry.position()).await?,
            None => Vec::new(),
        };
        if entries.is_empty() {
            entries.extend(self.journal.last(key).await?);
        }
        // Another process, whose lease has lapsed, may be at work on the key too.
        let named: BTreeSet<_> = entries.iter().filter_map(|entry| entry.causation()).collect();
        let mut unsure: Vec<_> =
            backlog.undecided.extract_if(.., |it| named.contains(it.id())).collect();
        unsure.extend(newer.into_iter().filter(|record| filter.matches(record)));
        backlog.entry = entries.pop();
        for input in unsure {
            match self.recall(key, &input).await? {
                Some(decided) => self.send(key, decided, backlog.is_followed).await?,
                None => backlog.undecided.push(input),
            }
        }
        backlog.undecided.sort_by_key(Record::position);
        let entry = backlog.entry.as_ref().map(Record::position);
        Ok(if is_partial { Basis::Partial } else { Basis::Whole { last, entry } })
    }
}
