//! Finds one event by its id, and tells where it stands in a group.

use std::sync::Arc;

use futures::TryStreamExt;

use super::{DeadLetters, EventState, Pending, dead::STEP_BYTES};
use crate::{
    Error, ErrorKind, Filter, Position, Query, Record, Result,
    catalog::Group,
    ledger_io::{LedgerReader, PageResults, Unsettled},
    link::{Link, View},
    model::time,
    store::{DeadKey, DeathId},
};

/// Deaths of one event that are looked through. Each after the first takes a seek or a redrive.
const DEATHS: usize = 16;

/// The one event with this id. If it has been trimmed, one of `groups` may have a copy.
pub(super) async fn find(
    link: &Arc<Link>,
    stream: &str,
    (id, partition): (&str, Option<u32>),
    groups: &[Group],
) -> Result<Record> {
    let filter = partition.into_iter().fold(Filter::new().id(id), Filter::partition);
    let mut found = Query::new(link.clone(), stream).matching(filter.clone()).await?;
    for group in groups {
        if found.is_empty() {
            let dead = DeadLetters::new(link.clone(), stream, &group.name).matching(filter.clone());
            found.extend(dead.limit(1).await?.pop().map(|dead| dead.record));
        }
        if found.is_empty() {
            let redriven = Pending::new(link.clone(), stream, &group.name).into_stream();
            let mut redriven = redriven.try_filter(|it| std::future::ready(filter.matches(it)));
            found.extend(redriven.try_next().await?.map(|pending| pending.record));
        }
    }
    if found.len() > 1 {
        let mut positions: Vec<_> = found.iter().map(Record::position).collect();
        positions.sort();
        return Err(Error::invalid(format!(
            "stream {stream:?} has an event with id {id:?} at each of {positions:?}; say which \
             partition you mean"
        )));
    }
    found.pop().ok_or_else(|| {
        let message = format!("stream {stream:?} has no event with id {id:?}; was it trimmed?");
        Error::new(ErrorKind::NotFound, message)
    })
}

/// `view` has the group's ledgers.
pub(super) async fn state(
    link: &Link,
    view: &View,
    group: &Group,
    record: &Record,
) -> Result<EventState> {
    let (partition, sequence) = (record.position().partition(), record.sequence());
    let mut reader = LedgerReader::new(view, group, partition)?;
    let wanted = group.settings.filter.matches(record);
    match reader.find(link, record).await? {
        Some(Unsettled::Parked(_)) if !wanted => {}
        Some(unsettled) => return Ok(EventState::of(&reader.ledger, &unsettled, reader.now())),
        None if wanted && sequence >= reader.ledger.cursor() => return Ok(EventState::Ahead),
        None => {}
    }

    let revised = reader.revised_within(link, &mut PageResults::new(), sequence, sequence).await?;
    let before = Position::new(partition, sequence - 1);
    let after = Some(DeadKey { position: before, death: DeathId(i64::MAX) });
    let list = || link.store.list_dead(&view.stream, group.id, after, DEATHS, STEP_BYTES);
    let rows = link.retry(list).await?.into_iter().filter(|row| {
        row.record.position() == record.position() && revised.is_dead(sequence, row.death)
    });
    Ok(match rows.max_by_key(|row| row.died_at) {
        Some(row) => {
            let died_at = time::timestamp(row.died_at);
            EventState::Dead { attempts: row.attempts, reason: row.reason, died_at }
        }
        None if wanted && sequence > group.origins[partition as usize].skipped => {
            EventState::Settled
        }
        None => EventState::Skipped,
    })
}
