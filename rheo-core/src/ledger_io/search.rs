//! Finds a key's parked events through the key's index, where a scan would read far more.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, stream};

use super::fetch::Fetch;
use crate::{
    Position, Record, Result,
    ledger::{Found, KeySearch},
    link::diverged,
    store::{Select, Store, StreamRef, Test},
};

/// Searches that are made at once. Most of a pool is left for other work.
const AT_ONCE: usize = 4;

/// What some searches found, and the records that came with that.
#[derive(Debug, Default)]
pub(crate) struct Searched {
    pub(crate) found: Vec<Found>,
    pub(crate) records: Vec<Record>,
}

/// Makes some of `searches`: at least one, and no more once they have read about `max_bytes`.
///
/// A row that is not there gives `Diverged`, as for a [`Fetch`].
pub(crate) async fn search_parked(
    store: &dyn Store,
    stream: &StreamRef,
    partition: u32,
    searches: &[KeySearch],
    max_bytes: usize,
) -> Result<Searched> {
    // A ledger has only the hash of a key. The end of its range has the key itself.
    let ends = Fetch::new(partition, searches.iter().map(|it| it.parked.last).collect());
    let ends = ends.run(store, stream, max_bytes).await?;
    let keyed = searches.iter().filter_map(|search| {
        let end = ends.binary_search_by_key(&search.parked.last, Record::sequence).ok()?;
        Some((*search, ends[end].key().unwrap_or_default().to_owned()))
    });
    let (keyed, bytes) = (keyed.collect::<Vec<_>>(), &AtomicUsize::new(0));
    let each = max_bytes / keyed.len().max(1);
    let answers = stream::iter(keyed).map(|(search, key)| async move {
        if bytes.load(Relaxed) > max_bytes {
            return Ok(None);
        }
        let records = first_events(store, stream, partition, search, key, each).await?;
        bytes.fetch_add(records.iter().map(|record| record.payload().len()).sum(), Relaxed);
        Ok(Some((search, records)))
    });
    // Collected whole before any error is looked at, since no call may be dropped halfway.
    let answers: Vec<Result<_>> = answers.buffered(AT_ONCE).collect().await;

    let mut searched = Searched::default();
    for (search, records) in answers.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten()
    {
        let sequences = records.iter().map(Record::sequence).collect();
        searched.found.push(Found { search, sequences });
        searched.records.extend(records);
    }
    // A search cannot see what a trim has taken. Rows go oldest first, so one that is left shows
    // that no later one has gone.
    let lowest = searched.found.iter().map(|found| found.search.parked.first).min();
    if let Some(lowest) = lowest.map(|sequence| Position::new(partition, sequence))
        && store.marks(stream, &[lowest]).await?.is_empty()
    {
        return Err(diverged(stream, format_args!("the event at {lowest} is missing")));
    }
    Ok(searched)
}

/// The first events of `key` in the range of `search`: at least one.
async fn first_events(
    store: &dyn Store,
    stream: &StreamRef,
    partition: u32,
    search: KeySearch,
    key: String,
    max_bytes: usize,
) -> Result<Vec<Record>> {
    let at = |sequence| Position::new(partition, sequence);
    let (first, last) = (at(search.parked.first), at(search.parked.last));
    let tests = [Test::Key(key), Test::Positions(first..=last)];
    let mut next = Select::new(stream, &tests, true, false);
    while let Some(select) = &mut next {
        (select.limit, select.max_bytes) = (search.limit, max_bytes);
        let mut rows = store.query(stream, select).await?;
        select.after = rows.records.last().map(Into::into);
        rows.records.retain(|record| tests.iter().all(|test| test.matches(record)));
        if !rows.records.is_empty() {
            return Ok(rows.records);
        }
        next = next.filter(|_| rows.more);
    }
    Err(diverged(stream, format_args!("the event at {last} is not the one that was parked")))
}
