//! Dead letters, and the tombstones of those that have been removed.

use rheo_core::{
    Result,
    store::{DeadCount, DeadKey, DeadRow, DeadSource, DeathId, GroupId, StreamRef},
};

use crate::{
    database::Database,
    error,
    index::{self, Span},
    row::{self, Reader},
    script::{self, STEP_CHANGES},
};

/// It is one script, since it stores all or none. Core sends no more than a step's worth.
pub(crate) async fn put(
    db: &Database,
    stream: &StreamRef,
    group: GroupId,
    dead: &[DeadRow],
) -> Result<bool> {
    let mut call = db.call(&script::PUT_DEAD, stream);
    for letter in dead {
        let key = letter.key();
        let source = match letter.source {
            DeadSource::Event => b"event".to_vec(),
            DeadSource::Letter(death) => name(group, DeadKey { death, ..key }),
            DeadSource::Listed => b"listed".to_vec(),
        };
        let event_key = letter.record.key().unwrap_or_default();
        call = call.arg(name(group, key)).arg(source).arg(event_key).arg(value(letter)?);
    }
    let [is_stored] = call.run().await?.parts()?;
    is_stored.flag()
}

pub(crate) async fn list(
    db: &Database,
    stream: &StreamRef,
    group: GroupId,
    after: Option<DeadKey>,
    limit: usize,
    max_bytes: usize,
) -> Result<Vec<DeadRow>> {
    let mut span = Span::starting(&index::of_group(index::DEAD, group));
    if let Some(after) = after {
        span = span.past(&name(group, after), false);
    }
    let call = db.call(&script::LIST_DEAD, stream).span(&span).arg(limit).arg(max_bytes);
    let mut dead = Vec::new();
    for letter in call.run().await?.list()? {
        let [name, value] = letter.parts()?;
        dead.push(read(stream, &name.bytes()?, &value.bytes()?)?);
    }
    Ok(dead)
}

pub(crate) async fn remove(
    db: &Database,
    stream: &StreamRef,
    group: GroupId,
    keys: &[DeadKey],
) -> Result<()> {
    for (step, keys) in keys.chunks(STEP_CHANGES).enumerate() {
        let names: Vec<_> = keys.iter().map(|&key| name(group, key)).collect();
        let call = db.call(&script::REMOVE_DEAD, stream).args(names);
        call.run().await.map_err(error::in_step(step))?;
    }
    Ok(())
}

pub(crate) async fn count(db: &Database, stream: &StreamRef) -> Result<Vec<DeadCount>> {
    let (mut counts, mut span) = (Vec::new(), Span::starting(&[index::DEAD]));
    loop {
        let reply = db.call(&script::COUNT_DEAD, stream).span(&span).run().await?;
        let [step, has_more] = reply.parts()?;
        for counted in step.list()? {
            let [start, count] = counted.parts()?;
            let start = start.bytes()?;
            let mut name = Reader(&start);
            name.take(1)?;
            let (group, partition) = (GroupId(name.ordered()?), name.partition()?);
            counts.push(DeadCount { group, partition, count: count.integer()? });
            span = span.after(&start);
        }
        if !has_more.flag()? {
            return Ok(counts);
        }
    }
}

fn name(group: GroupId, DeadKey { position, death }: DeadKey) -> Vec<u8> {
    let start = index::of_group(index::DEAD, group);
    [&start[..], &row::place(position), &row::ordered(death.0)].concat()
}

fn value(letter: &DeadRow) -> Result<Vec<u8>> {
    let mut bytes = letter.attempts.to_be_bytes().to_vec();
    bytes.extend(letter.died_at.to_be_bytes());
    bytes.extend(letter.record.recorded_at().as_microsecond().to_be_bytes());
    row::put_text(&mut bytes, &letter.reason)?;
    row::put_event(&mut bytes, letter.record.event())?;
    Ok(bytes)
}

fn read(stream: &StreamRef, name: &[u8], value: &[u8]) -> Result<DeadRow> {
    let (mut name, mut value) = (Reader(name), Reader(value));
    // A letter and the group.
    name.take(9)?;
    let (position, death) = (name.place()?, DeathId(name.ordered()?));
    let attempts = u32::from_be_bytes(value.array()?);
    let died_at = i64::from_be_bytes(value.array()?);
    let recorded_at = i64::from_be_bytes(value.array()?);
    let reason = value.text()?.to_owned();
    let record = value.record(stream, position, recorded_at)?;
    Ok(DeadRow { record, death, attempts, reason, died_at, source: DeadSource::Listed })
}
