//! Appending. The server numbers the events and says what it found; [`Batch::plan`] then works out
//! the same answer, so that the reply stays small and the errors are core's own.

use rheo_core::{
    Appended, Error, ErrorKind, Result,
    store::{Batch, Condition, Head, KeyState, StreamRef},
};

use crate::{
    announce::Announce,
    call::Call,
    connection::Database,
    notify::Hints,
    row::{Columns, Time, batch_argument, bigint, bind_events, smallint},
};

/// The fewest events that are worth a connection of their own: they take several times as long as
/// the call around them.
const EVENTS_PER_CONNECTION: usize = 512;

/// The most connections that one stream's appends take, which is half of those for bulk work.
const CONNECTIONS: usize = 4;

/// What the server found and did.
struct Written {
    outcome: String,
    heads: Vec<i64>,
    /// For each entry, the sequence that already had its id. It may stop short if none had.
    stored: Vec<Option<i64>>,
    /// For each condition, what its key had, and whether its call was refused.
    keys: Vec<KeyState>,
    refused: Vec<bool>,
}

/// A connection keeps one of the server's cores busy, and no more.
pub(crate) fn concurrency(events: usize) -> usize {
    (events / EVENTS_PER_CONNECTION).clamp(1, CONNECTIONS)
}

/// Whether the batch needs `_append_shared`, which the first step lacks.
pub(crate) fn shares_conditions(batch: &Batch) -> bool {
    !batch.conditions().is_empty() && batch.lone_condition().is_none()
}

pub(crate) async fn append(
    db: &Database,
    hints: &Hints,
    stream: &StreamRef,
    batch: &Batch,
) -> Result<Vec<Result<Appended>>> {
    let read = if shares_conditions(batch) { Written::read_shared } else { Written::read };
    loop {
        let call = batch.take_encoding().unwrap_or_else(|| call(stream, batch));
        let mut announce = Announce::new(db, hints, stream, batch);
        let written = announce.run(call, |row| read(row, batch)).await?;
        match written.outcome.as_str() {
            "gone" => return Err(stream.gone()),
            "again" => {}
            "locked" => {
                let message = "an open transaction has a condition on one of these keys or ids; \
                               try again after that transaction has ended";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            _ => {
                let outcomes = written.outcomes(stream, batch)?.into_iter();
                return Ok(outcomes.map(|outcome| Ok(announce.answer(outcome?))).collect());
            }
        }
    }
}

pub(crate) fn call(stream: &StreamRef, batch: &Batch) -> Call {
    let (entries, condition) = (batch.entries(), batch.lone_condition());
    let pins = entries.iter().map(|entry| entry.pin);

    // Each partition's count and bytes so far, which number the events if none is a duplicate.
    let mut totals = vec![(0_i32, 0_i64); stream.partitions as usize];
    let (ranks, offsets): (Vec<_>, Vec<_>) = (entries.iter())
        .map(|entry| {
            let total = &mut totals[entry.partition as usize];
            let offset = total.1;
            *total = (total.0 + 1, offset + bigint(entry.event.payload().len()));
            (total.0, offset)
        })
        .unzip();
    let touched = (0..).zip(&totals).filter(|(_, total)| total.0 > 0);
    let plain = pins.clone().all(|pin| pin.is_none());
    // Given ranks, the routines of the first step would check no condition.
    let ranks = (plain && condition.is_none()).then_some(ranks);

    let call = Call::write(match shares_conditions(batch) {
        true => concat!(
            "CALL rheo._append_shared(",
            batch_argument!(),
            ", $13, $14, $15, $16, $17, $18, $19)"
        ),
        false => concat!(
            "CALL rheo._append(",
            batch_argument!(),
            ", $13, $14, $15, $16, $17, $18, $19, $20)"
        ),
    });
    let call = bind_events(call, entries.iter().map(|entry| (entry.partition, &entry.event)))
        .bind(stream.id.0)
        .bind_each(touched.map(|(partition, _)| smallint(partition)))
        .bind(ranks)
        .bind(plain.then_some(offsets))
        .bulk();
    if shares_conditions(batch) {
        let conditions = batch.conditions().iter();
        return call
            .bind_each(conditions.clone().map(|condition| condition.entries.start as i32 + 1))
            .bind_each(conditions.clone().map(|condition| condition.entries.end as i32))
            .bind_each(conditions.map(|condition| condition.last.map(bigint)));
    }
    call.bind_any(pins.clone().map(|pin| Some(bigint(pin?.sequence))))
        .bind_any(pins.map(|pin| Some(Time(pin?.recorded_at))))
        .bind(condition.map(|condition| &condition.key))
        .bind(condition.and_then(|condition| condition.last).map(bigint))
}

impl Written {
    /// The answer of `_append`.
    fn read(row: &mut Columns<'_>, batch: &Batch) -> Result<Self> {
        let (outcome, heads, stored): (String, _, _) = (row.next()?, row.array()?, row.array()?);
        let key = match (outcome.as_str(), row.next::<Option<i64>>()?) {
            ("taken", place) => KeyState { last: None, taken: place.map(index) },
            (_, last) => KeyState { last: last.map(i64::cast_unsigned), taken: None },
        };
        let count = batch.conditions().len();
        let (keys, refused) = (vec![key; count], vec![outcome != "stored"; count]);
        Ok(Self { outcome, heads, stored, keys, refused })
    }

    /// The answer of `_append_shared`.
    fn read_shared(row: &mut Columns<'_>, batch: &Batch) -> Result<Self> {
        let (outcome, heads, mut stored) = (row.next()?, row.array()?, row.array()?);
        let (lasts, taken, refused): (Vec<Option<i64>>, Vec<Option<i32>>, Vec<bool>) =
            (row.array()?, row.array()?, row.array()?);
        let keys = lasts.into_iter().zip(taken).map(|(last, place)| KeyState {
            last: last.map(i64::cast_unsigned),
            taken: place.map(i64::from).map(index),
        });
        stored.resize(batch.entries().len(), None);
        for (condition, _) in batch.conditions().iter().zip(&refused).filter(|(_, it)| **it) {
            let start = condition.entries.start;
            stored.splice(start..start, condition.entries.clone().map(|_| None));
        }
        Ok(Self { outcome, heads, stored, keys: keys.collect(), refused })
    }

    fn outcomes(self, stream: &StreamRef, batch: &Batch) -> Result<Vec<Result<Appended>>> {
        let disagreement = || {
            let message = format!(
                "the database and this library disagree about an append to stream {:?}; check \
                 that Rheo's functions have not been altered",
                stream.name
            );
            Error::new(ErrorKind::Corrupt, message)
        };
        let conditions = batch.conditions();
        let is_own = |(key, condition): (&KeyState, &Condition)| {
            key.taken.is_none_or(|entry| condition.entries.contains(&entry))
        };
        if self.keys.len() != conditions.len() || !self.keys.iter().zip(conditions).all(is_own) {
            return Err(disagreement());
        }
        let mut heads = vec![Head::default(); stream.partitions as usize];
        for (head, sequence) in heads.iter_mut().zip(self.heads) {
            head.sequence = sequence.cast_unsigned();
        }
        let stored =
            |index: usize| Some(self.stored.get(index).copied().flatten()?.cast_unsigned());
        let plan = batch.plan(0, &mut heads, stored, &self.keys);
        let agrees = match &plan {
            Ok(plan) if !conditions.is_empty() => {
                let refused = conditions.iter().map(|it| plan.outcomes[it.entries.start].is_err());
                refused.eq(self.refused)
            }
            plan => plan.is_ok() == (self.outcome == "stored"),
        };
        if agrees { Ok(plan?.outcomes) } else { Err(disagreement()) }
    }
}

/// The index of the entry at a `place`, which SQL counts from 1.
fn index(place: i64) -> usize {
    (place as usize).wrapping_sub(1)
}
