//! Tells consumers of an append.

use std::collections::BTreeMap;

use super::{Link, tail_cache::Fill};
use crate::{
    Appended, Position, Record, Result,
    model::time,
    store::{Batch, StreamRef},
};

/// Made before an append is sent, and [sent](Self::send) once that has been stored.
pub(crate) struct Announcement<'a> {
    link: &'a Link,
    stream: &'a StreamRef,
    fill: Option<Fill>,
}

impl Link {
    pub(crate) fn announcement<'a>(&'a self, stream: &'a StreamRef) -> Announcement<'a> {
        let fill = self.tails.find(stream.id).map(|cache| cache.begin_fill());
        Announcement { link: self, stream, fill }
    }
}

impl Announcement<'_> {
    /// Caches the new events for this log's consumers, and only then wakes anybody. `outcomes` has
    /// one for each entry of `batch`.
    pub(crate) fn send(self, batch: &Batch, outcomes: &[Result<Appended>]) {
        if let Some(fill) = self.fill {
            // A duplicate has no time, and what is stored under its id may be another payload.
            let new = batch.entries().iter().zip(outcomes).filter_map(|(entry, outcome)| {
                let outcome = outcome.as_ref().ok()?;
                let (name, at) = (self.stream.name.clone(), outcome.recorded_at()?);
                let event = entry.event.clone();
                Some(Record::new(event, name, outcome.position(), time::timestamp(at)))
            });
            let mut records: Vec<_> = new.collect();
            records.sort_by_key(Record::position);
            fill.add(&records);
        }
        let mut heads = BTreeMap::new();
        for position in outcomes.iter().flatten().map(|outcome| outcome.position()) {
            let head = heads.entry(position.partition()).or_insert(position);
            *head = position.max(*head);
        }
        let heads: Vec<Position> = heads.into_values().collect();
        self.link.store.signal_appended(self.stream, &heads);
    }
}
