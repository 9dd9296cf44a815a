//! Numbers and stores events, with no lock and no counter.
//!
//! A round reads the heads, numbers the events from there and inserts them in order. The unique
//! index on positions lets one writer have each; the others stop at their first refusal and start
//! a new round with what is left. Whoever gets the position after the head therefore knows that
//! nothing was appended since it read that head, which is what makes conditions safe.

use std::collections::{BTreeMap, HashMap};

use mongodb::bson::{RawDocumentBuf, oid::ObjectId, rawdoc};
use rheo_core::{
    Appended, Position, Result,
    store::{Batch, Condition, Slot, StreamRef},
};
use serde::Deserialize;

use crate::{
    catalog,
    command::{find, inserts},
    connection::Connection,
    document::{self, array, int, long},
    fence, indexes, journal, mirror,
    open_batch::Member,
    retention,
    schema::{BY_ID, BY_POSITION},
    snapshot::Ends,
};

/// Ids in one look-up. At 512 bytes each they fill a third of a command.
const LOOKUP_IDS: usize = 10_000;

/// One batch on its way into the log.
pub(crate) struct Writer<'a> {
    pub(crate) db: &'a Connection,
    pub(crate) stream: &'a StreamRef,
    collection: String,
    pub(crate) batch: &'a Batch,
    /// The number of the last [open batch](crate::open_batch) that this was, which marks its events.
    number: Option<i64>,
    /// Whether it still is. The condition has then been decided.
    is_open: bool,
    /// Each entry's document but for its place, made once for all rounds.
    bodies: Vec<RawDocumentBuf>,
    /// The answer for each entry that is known to be in the log.
    pub(crate) outcomes: Vec<Option<Appended>>,
    /// Whether to look for the ids before inserting. Most are new, and the index refuses the rest.
    checks_ids: bool,
    /// Whether any of the batch may have been inserted, or may yet be by somebody else.
    pub(crate) wrote: bool,
}

/// What one try would do.
pub(crate) struct Round {
    found: Vec<Reached>,
    /// The rows to insert, by position.
    pub(crate) slots: Vec<Slot>,
}

/// An entry that has a row.
#[derive(Clone, Copy)]
struct Reached {
    entry: usize,
    answer: Appended,
    /// Whether this round inserted it.
    is_new: bool,
}

impl<'a> Writer<'a> {
    pub(crate) async fn new(db: &'a Connection, stream: &'a StreamRef, batch: &'a Batch) -> Self {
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
            number: None,
            is_open: false,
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

    /// How many those are.
    pub(crate) fn left(&self) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.is_none()).count()
    }

    /// From now on it inserts the events of the open batch `number`.
    pub(crate) fn join(&mut self, number: i64) {
        (self.number, self.is_open, self.wrote) = (Some(number), true, true);
    }

    /// That batch is over. Somebody else may have stored the rest of it.
    pub(crate) fn leave(&mut self) {
        (self.is_open, self.checks_ids) = (false, true);
    }

    /// Tries to put what is left right after `ends`. Returns whether the whole batch is now stored.
    pub(crate) async fn round(&mut self, ends: &Ends) -> Result<bool> {
        let round = self.plan(ends).await?;
        self.store(ends, round).await
    }

    /// Checks the condition and numbers what is left, as things stood at `ends`.
    pub(crate) async fn plan(&self, ends: &Ends) -> Result<Round> {
        indexes::check(self.db, self.stream).await?;
        let found = if self.checks_ids { self.look_up(ends).await? } else { Vec::new() };
        let mut stored = self.outcomes.clone();
        found.iter().for_each(|found| stored[found.entry] = Some(found.answer));
        let key_last = match self.batch.condition() {
            Some(condition) if self.is_open => condition.last,
            Some(condition) => self.key_last(condition, ends).await?,
            None => None,
        };
        let sequence = |index: usize| Some(stored[index]?.position().sequence());
        let mut slots =
            self.batch.plan(ends.now, &mut ends.heads.clone(), sequence, key_last)?.inserts;
        // A router sends each run of one shard's documents as one command.
        slots.sort_by_key(|slot| slot.position);
        Ok(Round { found, slots })
    }

    /// Carries out a round that was planned at `ends`. Returns whether the whole batch is now stored.
    pub(crate) async fn store(&mut self, ends: &Ends, round: Round) -> Result<bool> {
        let Round { found: mut reached, slots } = round;
        let inserted = self.insert(ends, &slots).await?;
        reached.extend(slots[..inserted].iter().map(|slot| Reached {
            entry: slot.entry,
            answer: Appended::new(slot.position, false),
            is_new: true,
        }));
        if !reached.is_empty() {
            self.settle(&reached).await?;
        }
        Ok(self.left() == 0)
    }

    /// Finds the pending entries whose ids the log had at `ends`.
    async fn look_up(&self, ends: &Ends) -> Result<Vec<Reached>> {
        #[derive(Deserialize)]
        struct Found {
            partition: u32,
            sequence: u64,
            id: String,
            key: Option<String>,
            batch: Option<Member>,
        }

        let entries = self.batch.entries();
        let pending: Vec<usize> = self.pending().into_values().flatten().collect();
        let (mut stored, mut trimmed) = (Vec::new(), Vec::new());
        let condition = self.batch.condition().filter(|_| !self.is_open);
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
            let fields = rawdoc! { "partition": 1, "sequence": 1, "id": 1, "key": 1, "batch": 1 };
            find.append("projection", fields);
            find.append("hint", BY_ID);
            for Found { partition, sequence, id, key, batch } in self.db.all(find).await? {
                let Some(&index) = wanted.get(&(partition, &id)) else { continue };
                let position = Position::new(partition, sequence);
                if sequence <= ends.floors[partition as usize] {
                    trimmed.push(position);
                // A later row is left for the next round, so that this answer and the key's last
                // event describe one moment. It has taken a position that this round wants.
                } else if sequence <= ends.heads[partition as usize].sequence {
                    if let Some(condition) = condition.filter(|it| key.as_ref() != Some(&it.key)) {
                        return Err(condition.id_taken(&id));
                    }
                    let is_own = batch.is_some_and(|it| Some(it.number) == self.number);
                    let answer = Appended::new(position, !is_own);
                    stored.push(Reached { entry: index, answer, is_new: false });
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

    /// Inserts `slots` in order until one is refused, and returns how many went in.
    async fn insert(&mut self, ends: &Ends, slots: &[Slot]) -> Result<usize> {
        let (db, entries, bodies) = (self.db, self.batch.entries(), &self.bodies);
        let number = self.number.filter(|_| self.is_open);
        let is_fenced = db.is_replicated() && number.is_none() && self.batch.condition().is_some();
        let documents = (0..slots.len()).map(|index| {
            let slot = slots[index];
            let mut place = rawdoc! {
                "_id": if is_fenced { fence::row_id(slot.position) } else { ObjectId::new() },
                "partition": int(slot.position.partition()),
                "sequence": long(slot.position.sequence()),
                "recorded_at": slot.recorded_at,
                "offset": long(slot.offset),
                "bytes": entries[slot.entry].event.payload().len() as i32,
            };
            if let Some(number) = number {
                let partition = slot.position.partition();
                let begun = ends.batches.heads.get(&partition).filter(|it| it.number == number);
                let first =
                    begun.map_or(ends.heads[partition as usize].sequence + 1, |it| it.first);
                place.append("batch", rawdoc! { "number": number, "first": long(first) });
            }
            document::joined(place, &bodies[slot.entry])
        });
        let commands = inserts(&self.collection, documents);
        if slots.is_empty() {
            // The answer will vouch for the rows that were found.
            journal::flush(db).await?;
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

    /// Takes as answers the rows that a round found or inserted, unless a trim has
    /// passed them meanwhile.
    ///
    /// A writer that stalls after reading a head can wake to find its positions used, trimmed and
    /// free again, and insert where nobody will ever read. It cannot get past the row that a trim
    /// leaves at the floor. So a run of inserts that reaches the floor is sound, and one that ends
    /// below it is appended again, at the price of a second delivery if it was sound after all.
    async fn settle(&mut self, reached: &[Reached]) -> Result<()> {
        let Some(floors) = catalog::floors(self.db, self.stream).await? else {
            // An insert makes the collection again if it has just been dropped.
            catalog::drop_events(self.db, self.stream).await?;
            return Err(self.stream.gone());
        };
        // The look before the insert may be long past.
        indexes::check(self.db, self.stream).await?;
        let mut lasts = vec![0; floors.len()];
        for position in reached.iter().filter(|it| it.is_new).map(|it| it.answer.position()) {
            lasts[position.partition() as usize] = position.sequence();
        }
        let mut trimmed = Vec::new();
        for &Reached { entry, answer, is_new } in reached {
            let position = answer.position();
            let partition = position.partition() as usize;
            let end = if is_new { lasts[partition] } else { position.sequence() };
            if end >= floors[partition] {
                self.outcomes[entry] = Some(answer);
            } else {
                trimmed.push(position);
            }
        }
        retention::blank(self.db, self.stream, &trimmed).await
    }
}
