//! What an append's call does after its commit, to spare consumers two calls: it notifies other
//! processes, and fetches the times that this log needs to cache the events.

use std::collections::BTreeMap;

use rheo_core::{
    Appended, Error, ErrorKind, Result,
    store::{Batch, StreamRef},
};

use crate::{
    append,
    call::Call,
    connection::Database,
    error,
    notify::Hints,
    row::{Columns, batch_argument},
};

/// What is asked of one call of `_append`.
pub(crate) struct Announce<'a> {
    db: &'a Database,
    hints: &'a Hints,
    stream: &'a StreamRef,
    /// How many events the batch has for each partition. Empty if nothing is asked.
    counts: BTreeMap<u32, i32>,
    origin: Option<&'a str>,
    wants_times: bool,
    /// The answer: whether it notified, and when each partition's events were recorded.
    notified: bool,
    times: BTreeMap<u32, i64>,
}

impl<'a> Announce<'a> {
    pub(crate) fn new(
        db: &'a Database,
        hints: &'a Hints,
        stream: &'a StreamRef,
        batch: &Batch,
    ) -> Self {
        // Imported events each keep a time of their own.
        let applies = db.is_migrated()
            && !append::shares_conditions(batch)
            && batch.entries().first().is_some_and(|it| it.pin.is_none());
        let origin = applies.then(|| hints.origin_for_append()).flatten();
        let wants_times = applies && hints.notifier.local().is_watched(stream.id);
        let mut counts = BTreeMap::new();
        for entry in batch.entries().iter().filter(|_| origin.is_some() || wants_times) {
            *counts.entry(entry.partition).or_default() += 1;
        }
        let (notified, times) = Default::default();
        Self { db, hints, stream, counts, origin, wants_times, notified, times }
    }

    /// Runs `call`, which is of `_append`, and gives `read` that procedure's answer.
    pub(crate) async fn run<T>(
        &mut self,
        mut call: Call,
        mut read: impl FnMut(&mut Columns<'_>) -> Result<T>,
    ) -> Result<T> {
        let (db, hints) = (self.db, self.hints);
        if self.counts.is_empty() {
            return db.one(call, read).await;
        }
        call.sql = concat!(
            "CALL rheo._append_and_announce(",
            batch_argument!(),
            ", $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24)"
        )
        .into();
        let call = call.bind_each(self.counts.values().copied()).bind(db.schema.name());
        let call = call.bind(self.origin).bind(self.wants_times);
        let read = |row: &mut Columns<'_>| {
            let written = read(row)?;
            self.notified = row.next()?;
            // A trim may have taken a row already, and then the others cannot be told apart.
            let times = row.times()?;
            if times.len() == self.counts.len() {
                self.times = self.counts.keys().copied().zip(times).collect();
            }
            Ok(written)
        };
        db.one(call, read).await.map_err(|error| {
            if !error::refused_notification(&error) {
                return error;
            }
            hints.refused();
            after_the_commit(&error)
        })
    }

    /// Takes note of an answer that the call has led to, and adds its time.
    pub(crate) fn answer(&self, answer: Appended) -> Appended {
        let position = answer.position();
        if self.notified {
            self.hints.sent(self.stream.id, position);
        }
        self.times.get(&position.partition()).map_or(answer, |&at| Appended::recorded(position, at))
    }
}

fn after_the_commit(error: &Error) -> Error {
    error.reworded(ErrorKind::OutcomeUnknown, format!("{error}, so the append may have happened"))
}
