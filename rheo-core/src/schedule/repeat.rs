//! Finds rows that repeat the id of an event which is already scheduled.
//!
//! The companion refuses a repeat by its row's id, but only until that row is carried forward and
//! trimmed. After that, the carried row is known by its correlation. Not every producer can read it, so
//! a repeat may be stored, and the sender is the one to drop it.

use std::collections::BTreeSet;

use super::{
    outcome::{self, Outcome},
    row,
};
use crate::{Filter, Log, Record, Result, ledger::Sequences, read::Lookup, store::StreamRef};

/// More than an id usually has at once.
const ROWS_OF_AN_ID: usize = 8;
/// The most carried rows that are read in the hope that they are all.
const PAGE: usize = 1000;

/// Those of `ids` that a carried row has. With fewer such rows than ids, it costs one call.
pub(super) async fn carried(
    log: &Log,
    schedule: &StreamRef,
    ids: BTreeSet<&str>,
) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    if ids.is_empty() {
        return Ok(found);
    }
    let mut lookup =
        Lookup::new(schedule, Filter::new().event_type(row::CARRIED), PAGE.min(ids.len()));
    let rows = lookup.page(&log.link).await?.unwrap_or_default();
    if lookup.is_at_end() {
        let carried = rows.iter().filter_map(|row| row.correlation());
        return Ok(carried.filter(|id| ids.contains(id)).map(Into::into).collect());
    }
    for id in ids {
        // By the correlation alone, so that no database chooses the index on type.
        let mut lookup = Lookup::new(schedule, Filter::new().correlation(id), ROWS_OF_AN_ID);
        while let Some(rows) = lookup.page(&log.link).await? {
            found
                .extend(rows.iter().any(|row| row.event_type() == row::CARRIED).then(|| id.into()));
        }
    }
    Ok(found)
}

/// Gives the repeats among `rows` their outcome, and returns those of which nothing more is to be done.
pub(super) async fn settle(log: &Log, schedule: &StreamRef, rows: &[Record]) -> Result<Sequences> {
    let carried = carried(log, schedule, rows.iter().filter_map(row::new_id).collect()).await?;
    // The row that a carried one replaces is among these, and has its outcome already.
    let is_repeat = |row: &&Record| row::new_id(row).is_some_and(|id| carried.contains(id));
    let repeats = Vec::from_iter(rows.iter().filter(is_repeat).cloned());
    let outcomes = outcome::decide(log, schedule, &repeats, row::repeated).await?;
    let is_sent = |it: &Outcome| matches!(it, Outcome::Other(it) if it.event_type() == row::SENT);
    let settled = repeats.iter().zip(outcomes).filter(|(_, outcome)| !is_sent(outcome));
    Ok(settled.map(|(row, _)| row.sequence()).collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::TryStreamExt;
    use tokio::time::sleep;

    use crate::{Event, Log, schedule::Scheduling};

    const DAY: Duration = Duration::from_hours(24);

    /// Lets `time` pass with no sender, and then runs one.
    async fn pass(log: &Log, time: Duration) {
        sleep(time).await;
        let consumer = log.consumer("s", "g").await.unwrap();
        sleep(Duration::from_secs(20)).await;
        drop(consumer);
        sleep(Duration::from_secs(20)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn an_id_is_still_known_once_its_row_has_been_carried_and_trimmed() {
        let log = Log::memory();
        log.create_stream("s").await.unwrap();
        log.create_group("s", "g").await.unwrap();
        let events =
            |ids: &[&str]| Vec::from_iter(ids.iter().map(|&id| Event::bytes("t", "").with_id(id)));
        log.schedule("s", DAY * 30, events(&["a", "b"])).await.unwrap();
        pass(&log, DAY * 7).await;
        let name = Scheduling::name("s").unwrap();
        log.trim(&name).await.unwrap();
        assert_eq!(log.stream(&name).await.unwrap().partitions[0].floor, 2);

        for ids in [&["a"][..], &["a", "b", "c"]] {
            let totals = log.schedule("s", DAY * 30, events(ids)).await.unwrap();
            assert_eq!(totals.appended, u64::from(ids.contains(&"c")));
        }
        // As from a transaction or from SQL, which do not look first. One is due at once.
        for (id, delay) in [("a", Duration::ZERO), ("b", DAY * 40)] {
            let rows = Scheduling::rows_now(&log, "s", delay.into(), events(&[id])).await.unwrap();
            log.append(&name, rows).await.unwrap();
        }
        assert_eq!(log.scheduled("s").try_collect::<Vec<_>>().await.unwrap().len(), 3);
        pass(&log, Duration::ZERO).await;
        assert!(log.query("s").await.unwrap().is_empty());

        assert!(log.unschedule("s", "b").await.unwrap());
        pass(&log, DAY * 50).await;
        let sent = log.query("s").by_position().await.unwrap();
        assert_eq!(Vec::from_iter(sent.iter().map(|it| it.id())), ["a", "c"]);
    }
}
