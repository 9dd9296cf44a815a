//! Numbers and stores events, with no lock and no counter.
//!
//! A round reads the heads, numbers the events from there and inserts them in order. The unique
//! index on positions lets one writer have each; the others stop at their first refusal and start
//! a new round with what is left. Whoever gets the position after the head therefore knows that
//! nothing was appended since it read that head, which is what makes conditions safe.

use std::collections::{BTreeMap, HashMap};

use mongodb::bson::{RawDocumentBuf, oid::ObjectId, rawdoc};
use rheo_core::{
    Appended, Error, Position, Result,
    store::{Batch, Condition, Slot, StreamRef},
};
use serde::Deserialize;

use crate::{
    catalog,
    command::{find, inserts},
    connection::Connection,
    document::{self, array, int, long},
    indexes, journal, mirror, retention,
    schema::{BY_ID, BY_POSITION},
    snapshot::Ends,
    transaction,
};

/// Ids in one look-up. At 512 bytes each they fill a third of a command.
const LOOKUP_IDS: usize = 10_000;

/// One batch on its way into the log.
pub(crate) struct Writer<'a> {
    db: &'a Connection,
    stream: &'a StreamRef,
    collection: String,
    batch: &'a Batch,
    atomic: bool,
    /// Each entry's document but for its place, made once for all rounds.
    bodies: Vec<RawDocumentBuf>,
    /// The answer for each entry that is known to be in the log.
    pub(crate) outcomes: Vec<Option<Appended>>,
    /// Whether to look for the ids before inserting. Most are new, and the index refuses the rest.
    checks_ids: bool,
    /// Whether any of the batch has been inserted.
    pub(crate) wrote: bool,
}

impl<'a> Writer<'a> {
    pub(crate) async fn new(
        db: &'a Connection,
        stream: &'a StreamRef,
        batch: &'a Batch,
        atomic: bool,
    ) -> Self {
        let entries = batch.entries();
        let mut bodies = Vec::with_capacity(entries.len());
        for entry in entries {
            let mut body = document::event(&entry.event);
            if let Some(json) = document::json(&entry.event) {
                mirror::add(&mut body, json);
            }
            bodies.push(body);
            tokio::task::consume_budget().await;
        }
        Self {
            db,
            stream,
            collection: db.names.events(stream),
            batch,
            atomic,
            bodies,
            outcomes: vec![None; entries.len()],
            // These can fail on what the log holds, before the index has its say.
            checks_ids: batch.condition().is_some()
                || entries.iter().any(|entry| entry.pin.is_some()),
            wrote: false,
        }
    }

    /// Makes every round look for the ids first.
    pub(crate) fn checking_ids(self) -> Self {
        Self { checks_ids: true, ..self }
    }

    /// The entries that are not yet in the log, by partition.
    pub(crate) fn pending(&self) -> BTreeMap<u32, Vec<usize>> {
        let mut pending = BTreeMap::<u32, Vec<usize>>::new();
        for (index, entry) in self.batch.entries().iter().enumerate() {
            if self.outcomes[index].is_none() {
                pending.entry(entry.partition).or_default().push(index);
            }
        }
        pending
    }

    /// Tries to put what is left right after `ends`. Returns whether the whole batch is now stored.
    pub(crate) async fn round(&mut self, ends: &Ends) -> Result<bool> {
        indexes::check(self.db, self.stream).await?;
        let mut stored = if self.checks_ids { self.look_up(ends).await? } else { HashMap::new() };
        let mut reached: Vec<_> = stored.iter().map(|(&index, &at)| (index, at, true)).collect();
        for (index, outcome) in self.outcomes.iter().enumerate() {
            stored.extend(outcome.map(|outcome| (index, outcome.position())));
        }
        let key_last = match self.batch.condition() {
            Some(condition) => self.key_last(condition, ends).await?,
            None => None,
        };
        let sequence = |index| stored.get(&index).map(|at| at.sequence());
        let plan = self.batch.plan(ends.now, &mut ends.heads.clone(), sequence, key_last);
        let mut slots = plan.map_err(|error| self.refused(error, stored.len()))?.inserts;
        // A router sends each run of one shard's documents as one command.
        slots.sort_by_key(|slot| slot.position);
        let inserted = self.insert(&slots).await?;
        reached.extend(slots[..inserted].iter().map(|slot| (slot.entry, slot.position, false)));
        if !reached.is_empty() {
            self.settle(&reached).await?;
        }
        Ok(self.outcomes.iter().all(Option::is_some))
    }

    /// Finds the pending entries whose ids the log had at `ends`.
    async fn look_up(&self, ends: &Ends) -> Result<HashMap<usize, Position>> {
        #[derive(Deserialize)]
        struct Found {
            partition: u32,
            sequence: u64,
            id: String,
        }

        let entries = self.batch.entries();
        let pending: Vec<usize> = self.pending().into_values().flatten().collect();
        let (mut stored, mut trimmed) = (HashMap::new(), Vec::new());
        for chunk in pending.chunks(LOOKUP_IDS) {
            let id = |&index: &usize| entries[index].event.id();
            let wanted: HashMap<_, _> = chunk
                .iter()
                .map(|index| ((entries[*index].partition, id(index)), *index))
                .collect();
            let runs = chunk.chunk_by(|&a, &b| entries[a].partition == entries[b].partition);
            let each = runs.map(|run| {
                let partition = int(entries[run[0]].partition);
                rawdoc! { "partition": partition, "id": { "$in": array(run.iter().map(id)) } }
            });
            let mut find = find(&self.collection, rawdoc! { "$or": array(each) }, chunk.len());
            find.append("projection", rawdoc! { "_id": 0, "partition": 1, "sequence": 1, "id": 1 });
            find.append("hint", BY_ID);
            for Found { partition, sequence, id } in self.db.all(find).await? {
                let Some(&index) = wanted.get(&(partition, &id)) else { continue };
                let position = Position::new(partition, sequence);
                if sequence <= ends.floors[partition as usize] {
                    trimmed.push(position);
                // A later row is left for the next round, so that this answer and the key's last
                // event describe one moment. It has taken a position that this round wants.
                } else if sequence <= ends.heads[partition as usize].sequence {
                    stored.insert(index, position);
                }
            }
        }
        retention::blank(self.db, self.stream, &trimmed).await?;
        Ok(stored)
    }

    /// The sequence of the last event that the condition's key had at `ends`.
    async fn key_last(&self, condition: &Condition, ends: &Ends) -> Result<Option<u64>> {
        #[derive(Deserialize)]
        struct Last {
            sequence: u64,
        }

        let partition = condition.partition as usize;
        let (floor, head) = (long(ends.floors[partition]), long(ends.heads[partition].sequence));
        let filter = rawdoc! {
            "key": condition.key.as_str(),
            "partition": int(condition.partition),
            "sequence": { "$gt": floor, "$lte": head },
        };
        let mut find = find(&self.collection, filter, 1);
        find.append("sort", rawdoc! { "sequence": -1 });
        find.append("projection", rawdoc! { "_id": 0, "sequence": 1 });
        find.append("hint", "key");
        Ok(self.db.all(find).await?.pop().map(|Last { sequence }| sequence))
    }

    /// Says so if a refused batch is partly in the log, as it can be without transactions.
    fn refused(&self, error: Error, stored: usize) -> Error {
        if stored == 0 || self.db.is_replicated() || self.batch.condition().is_none() {
            return error;
        }
        let message = format!(
            "{error}; {stored} of the batch's events are stored, as a standalone MongoDB server \
             cannot take back part of a batch"
        );
        Error::new(error.kind(), message)
    }

    /// Inserts `slots` in order until one is refused, and returns how many went in.
    async fn insert(&mut self, slots: &[Slot]) -> Result<usize> {
        let (db, entries, bodies) = (self.db, self.batch.entries(), &self.bodies);
        let documents = (0..slots.len()).map(|index| {
            let slot = slots[index];
            let place = rawdoc! {
                "_id": ObjectId::new(),
                "partition": int(slot.position.partition()),
                "sequence": long(slot.position.sequence()),
                "recorded_at": slot.recorded_at,
                "offset": long(slot.offset),
                "bytes": entries[slot.entry].event.payload().len() as i32,
            };
            document::joined(place, &bodies[slot.entry])
        });
        let commands = inserts(&self.collection, documents);
        if slots.is_empty() {
            // The answer will vouch for the rows that were found.
            journal::flush(db).await?;
        } else if slots.len() > 1 && self.atomic && db.is_replicated() {
            let committed = transaction::insert(db, commands).await?;
            (self.wrote, self.checks_ids) =
                (self.wrote || committed, self.checks_ids || !committed);
            return Ok(if committed { slots.len() } else { 0 });
        }
        let mut inserted = 0;
        for command in commands {
            let written = db.write(command).await?;
            inserted += written.n as usize;
            self.wrote |= written.n > 0;
            if written.collided() {
                self.checks_ids |= !written.collided_in(BY_POSITION);
                break;
            }
        }
        Ok(inserted)
    }

    /// Takes as answers the rows that a round found (marked `true`) or inserted, unless a trim has
    /// passed them meanwhile.
    ///
    /// A writer that stalls after reading a head can wake to find its positions used, trimmed and
    /// free again, and insert where nobody will ever read. It cannot get past the row that a trim
    /// leaves at the floor. So a run of inserts that reaches the floor is sound, and one that ends
    /// below it is appended again, at the price of a second delivery if it was sound after all.
    async fn settle(&mut self, reached: &[(usize, Position, bool)]) -> Result<()> {
        let Some(floors) = catalog::floors(self.db, self.stream).await? else {
            // An insert makes the collection again if it has just been dropped.
            catalog::drop_events(self.db, self.stream).await?;
            return Err(self.stream.gone());
        };
        // The look before the insert may be long past.
        indexes::check(self.db, self.stream).await?;
        let mut lasts = vec![0; floors.len()];
        for (_, position, _) in reached.iter().filter(|(.., found)| !found) {
            lasts[position.partition() as usize] = position.sequence();
        }
        let mut trimmed = Vec::new();
        for &(index, position, found) in reached {
            let partition = position.partition() as usize;
            let end = if found { position.sequence() } else { lasts[partition] };
            if end >= floors[partition] {
                self.outcomes[index] = Some(Appended::new(position, found));
            } else {
                trimmed.push(position);
            }
        }
        retention::blank(self.db, self.stream, &trimmed).await
    }
}
