//! Numbers and stores events, with no lock and no counter.
//!
//! A round reads the heads, numbers the events from there and inserts them in order. The unique
//! index on positions lets one writer have each; the others stop at their first refusal and start
//! a new round with what is left. Whoever gets the position after the head therefore knows that
//! nothing was appended since it read that head, which is what makes conditions safe. The same goes for
//! each later row of its insert, since all the rows between are its own.

use std::collections::{BTreeMap, HashMap, HashSet};

use mongodb::bson::{RawDocumentBuf, oid::ObjectId, rawdoc};
use rheo_core::{
    Appended, ErrorKind, Position, Result,
    store::{Batch, Condition, KeyState, Slot, StreamRef},
};
use serde::Deserialize;

use crate::{
    catalog,
    command::{find, inserts},
    connection::Connection,
    document::{self, array, int, long},
    error, fence, indexes, journal, key_last, mirror,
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
    /// Whether it still is. Its conditions have then been decided.
    is_open: bool,
    /// Made once for all rounds.
    bodies: Vec<RawDocumentBuf>,
    /// The answer for each entry that is known to be in the log, or has been refused.
    pub(crate) outcomes: Vec<Option<Result<Appended>>>,
    /// For each condition, the state that it was refused on. A refusal is final.
    refused_on: Vec<Option<KeyState>>,
    /// The one partition that rounds keep to for now, if there is one.
    only: Option<u32>,
    /// Whether to look for the ids before inserting. Most are new, and the index refuses the rest.
    checks_ids: bool,
    /// Whether each entry may have been inserted, or may yet be by somebody else.
    sent: Vec<bool>,
    /// The same, as it was before the batch was last opened.
    sent_before: Vec<bool>,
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

/// Each entry's document, but for its place.
pub(crate) async fn bodies(batch: &Batch) -> Vec<RawDocumentBuf> {
    let mut bodies = Vec::with_capacity(batch.entries().len());
    for entry in batch.entries() {
        let mut body = document::event(&entry.event);
        if let Some(json) = document::json(&entry.event) {
            mirror::add(&mut body, json);
        }
        // Growing has left it with spare room, and a copy has none. Two whole commits are held.
        bodies.push(body.clone());
        tokio::task::consume_budget().await;
    }
    bodies
}

impl<'a> Writer<'a> {
    pub(crate) async fn new(db: &'a Connection, stream: &'a StreamRef, batch: &'a Batch) -> Self {
        let entries = batch.entries();
        let bodies = match batch.take_encoding() {
            Some(bodies) => bodies,
            None => bodies(batch).await,
        };
        Self {
            db,
            stream,
            collection: db.names.events(stream),
            batch,
            number: None,
            is_open: false,
            bodies,
            outcomes: vec![None; entries.len()],
            refused_on: vec![None; batch.conditions().len()],
            only: None,
            // These can fail on what the log holds, before the index has its say.
            checks_ids: !batch.conditions().is_empty()
                || entries.iter().any(|entry| entry.pin.is_some()),
            sent: vec![false; entries.len()],
            sent_before: Vec::new(),
        }
    }

    /// Makes every round look for the ids first.
    pub(crate) fn checking_ids(self) -> Self {
        Self { checks_ids: true, ..self }
    }

    /// Keeps the next rounds to the first partition that has an entry with no answer.
    pub(crate) fn keep_to_one_partition(&mut self) {
        self.only = None;
        self.only = self.pending().into_keys().next();
    }

    /// Whether the entry has no answer yet, and is one that rounds are for.
    fn is_pending(&self, index: usize) -> bool {
        let partition = self.batch.entries()[index].partition;
        self.outcomes[index].is_none() && self.only.is_none_or(|only| only == partition)
    }

    /// Those entries, by partition.
    pub(crate) fn pending(&self) -> BTreeMap<u32, Vec<usize>> {
        let mut pending = BTreeMap::<u32, Vec<usize>>::new();
        for (index, entry) in self.batch.entries().iter().enumerate() {
            if self.is_pending(index) {
                pending.entry(entry.partition).or_default().push(index);
            }
        }
        pending
    }

    /// How many they are.
    pub(crate) fn left(&self) -> usize {
        (0..self.outcomes.len()).filter(|&index| self.is_pending(index)).count()
    }

    /// Whether any of the batch may have been inserted, or may yet be by somebody else.
    pub(crate) fn wrote(&self) -> bool {
        self.sent.contains(&true)
    }

    /// From now on its pending entries are the events of the open batch `number`.
    pub(crate) fn join(&mut self, number: i64) {
        (self.number, self.is_open, self.sent_before) = (Some(number), true, self.sent.clone());
        self.pending().into_values().flatten().for_each(|index| self.sent[index] = true);
    }

    /// None of that batch has been stored, or ever will be.
    pub(crate) fn lost_its_place(&mut self) {
        self.sent.clone_from(&self.sent_before);
    }

    /// That batch is over. Somebody else may have stored the rest of it.
    pub(crate) fn leave(&mut self) {
        (self.is_open, self.checks_ids) = (false, true);
    }

    /// Tries to put the pending entries right after `ends`. Returns whether none is left.
    pub(crate) async fn round(&mut self, ends: &Ends) -> Result<bool> {
        let round = self.plan(ends).await?;
        self.store(ends, round).await?;
        Ok(self.left() == 0)
    }

    /// Refuses the calls whose conditions fail, and numbers what is left, as things stood at `ends`.
    pub(crate) async fn plan(&mut self, ends: &Ends) -> Result<Round> {
        indexes::check(self.db, self.stream).await?;
        let (mut found, foreign) =
            if self.checks_ids { self.look_up(ends).await? } else { Default::default() };
        let keys = self.key_states(ends, &foreign).await?;
        let mut stored = Vec::from_iter(self.outcomes.iter().map(|it| it.clone()?.ok()));
        found.iter().for_each(|found| stored[found.entry] = Some(found.answer));
        let sequence = |index: usize| Some(stored[index]?.position().sequence());
        let plan = self.batch.plan(ends.now, &mut ends.heads.clone(), sequence, &keys)?;

        for (index, Condition { entries, .. }) in self.batch.conditions().iter().enumerate() {
            if let Err(mut refusal) = plan.outcomes[entries.start].clone() {
                // An earlier round may have stored the call, and a trim have taken it since.
                if self.sent[entries.clone()].contains(&true) {
                    refusal = error::as_kind(ErrorKind::OutcomeUnknown, refusal);
                }
                self.outcomes[entries.clone()].fill(Some(Err(refusal)));
                self.refused_on[index] = Some(keys[index]);
            }
        }
        let mut slots = plan.inserts;
        slots.retain(|slot| self.is_pending(slot.entry));
        found.retain(|found| self.is_pending(found.entry));
        // A router sends each run of one shard's documents as one command.
        slots.sort_by_key(|slot| slot.position);
        Ok(Round { found, slots })
    }

    /// What the log had at `ends` for each condition, given the entries that are `foreign`. One that
    /// is not to be judged now gets a state that leaves it as it is.
    async fn key_states(&self, ends: &Ends, foreign: &HashSet<usize>) -> Result<Vec<KeyState>> {
        let conditions = self.batch.conditions();
        let is_due = |condition: &Condition| {
            !self.is_open && condition.entries.clone().any(|index| self.is_pending(index))
        };
        let due = Vec::from_iter(conditions.iter().filter(|condition| is_due(condition)));
        let lasts = key_last::read(self.db, self.stream, ends, &due).await?;
        let states = conditions.iter().zip(&self.refused_on).map(|(condition, refused_on)| {
            if !is_due(condition) {
                return refused_on.unwrap_or(KeyState { last: condition.last, taken: None });
            }
            let taken = condition.entries.clone().find(|index| foreign.contains(index));
            KeyState { last: lasts.get(&condition.key).copied(), taken }
        });
        Ok(states.collect())
    }

    /// Carries out a round that was planned at `ends`.
    pub(crate) async fn store(&mut self, ends: &Ends, round: Round) -> Result<()> {
        let Round { found: mut reached, slots } = round;
        let inserted = self.insert(ends, &slots).await?;
        reached.extend(slots[..inserted].iter().map(|slot| Reached {
            entry: slot.entry,
            answer: Appended::recorded(slot.position, slot.recorded_at),
            is_new: true,
        }));
        if !reached.is_empty() {
            self.settle(&reached).await?;
        }
        Ok(())
    }

    /// Finds the pending entries whose ids the log had at `ends`, and which of them under another key.
    async fn look_up(&self, ends: &Ends) -> Result<(Vec<Reached>, HashSet<usize>)> {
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
        let (mut stored, mut foreign, mut trimmed) = (Vec::new(), HashSet::new(), Vec::new());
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
                    if key.as_deref() != entries[index].event.key() {
                        foreign.insert(index);
                    }
                    let is_own = batch.is_some_and(|it| Some(it.number) == self.number);
                    let answer = Appended::new(position, !is_own);
                    stored.push(Reached { entry: index, answer, is_new: false });
                }
            }
        }
        retention::blank(self.db, self.stream, &trimmed).await?;
        Ok((stored, foreign))
    }

    /// Inserts `slots` in order until one is refused, and returns how many went in.
    async fn insert(&mut self, ends: &Ends, slots: &[Slot]) -> Result<usize> {
        let (db, entries, bodies) = (self.db, self.batch.entries(), &self.bodies);
        let number = self.number.filter(|_| self.is_open);
        let is_fenced =
            db.is_replicated() && number.is_none() && !self.batch.conditions().is_empty();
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
            for slot in &slots[inserted..][..written.n as usize] {
                self.sent[slot.entry] = true;
            }
            inserted += written.n as usize;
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
                self.outcomes[entry] = Some(Ok(answer));
            } else {
                trimmed.push(position);
            }
        }
        retention::blank(self.db, self.stream, &trimmed).await
    }
}
