//! Appending. The server numbers the events and says what it found; [`Batch::plan`] then works out
//! the same answer, so that the reply stays small and the errors are core's own.

use rheo_core::{
    Appended, Error, ErrorKind, Result,
    store::{Batch, Head, StreamRef},
};

use crate::{
    call::Call,
    connection::Database,
    row::{Columns, Time, batch_argument, bigint, bind_events, smallint},
};

/// `rheo._written`.
struct Written {
    outcome: String,
    heads: Vec<i64>,
    stored: Vec<Option<i64>>,
    key_last: Option<i64>,
}

pub(crate) async fn append(
    db: &Database,
    stream: &StreamRef,
    batch: &Batch,
) -> Result<Vec<Appended>> {
    loop {
        let written = db.one(call(stream, batch), Written::read).await?;
        match written.outcome.as_str() {
            "gone" => return Err(stream.gone()),
            "again" => {}
            _ => return written.outcomes(stream, batch),
        }
    }
}

fn call(stream: &StreamRef, batch: &Batch) -> Call {
    let (entries, condition) = (batch.entries(), batch.condition());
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
    let plain = condition.is_none() && pins.clone().all(|pin| pin.is_none());

    let call = Call::write(concat!(
        "CALL rheo._append(",
        batch_argument!(),
        ", $13, $14, $15, $16, $17, $18, $19, $20)"
    ));
    bind_events(call, entries.iter().map(|entry| (entry.partition, &entry.event)))
        .bind(stream.id.0)
        .bind_each(touched.map(|(partition, _)| smallint(partition)))
        .bind(plain.then_some(ranks))
        .bind(plain.then_some(offsets))
        .bind_any(pins.clone().map(|pin| Some(bigint(pin?.sequence))))
        .bind_any(pins.map(|pin| Some(Time(pin?.recorded_at))))
        .bind(condition.map(|condition| &condition.key))
        .bind(condition.and_then(|condition| condition.last).map(bigint))
        .bulk()
}

impl Written {
    fn read(row: &mut Columns<'_>) -> Result<Self> {
        let outcome = row.next()?;
        Ok(Self { outcome, heads: row.array()?, stored: row.array()?, key_last: row.next()? })
    }

    fn outcomes(self, stream: &StreamRef, batch: &Batch) -> Result<Vec<Appended>> {
        if let (Some(condition), Some(place), "taken") =
            (batch.condition(), self.key_last, self.outcome.as_str())
            && let Some(entry) = batch.entries().get((place as usize).wrapping_sub(1))
        {
            return Err(condition.id_taken(entry.event.id()));
        }
        let mut heads = vec![Head::default(); stream.partitions as usize];
        for (head, sequence) in heads.iter_mut().zip(self.heads) {
            head.sequence = sequence.cast_unsigned();
        }
        let stored =
            |index: usize| Some(self.stored.get(index).copied().flatten()?.cast_unsigned());
        let plan = batch.plan(0, &mut heads, stored, self.key_last.map(i64::cast_unsigned));
        if plan.is_ok() != (self.outcome == "stored") {
            let message = format!(
                "the database and this library disagree about an append to stream {:?}; check \
                 that Rheo's functions have not been altered",
                stream.name
            );
            return Err(Error::new(ErrorKind::Corrupt, message));
        }
        Ok(plan?.outcomes)
    }
}
