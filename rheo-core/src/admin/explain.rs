//! The story of one event.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::{EventState, awaitable, locate};
use crate::{ErrorKind, Filter, Query, Record, Result, link::Link, store::Ledgers};

/// The most causes, and the most effects. Each costs an indexed query of every stream.
const MAX_RELATED: usize = 100;

/// Streams that are searched at once.
const SEARCHES: usize = 4;

/// One event, what led to it, what came of it, and what each group has done with it.
///
/// Lineage follows [`Event::causation`](crate::Event::causation) across every stream of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The event.
    pub record: Record,
    /// Its cause, the cause of that, and so on, for as far as they are retained.
    pub causes: Vec<Record>,
    /// The events that it caused, then those that they caused, and so on.
    pub effects: Vec<Record>,
    /// Whether there are more causes or effects than the hundred of each that are given.
    pub more: bool,
    /// Its state in each group of its stream, by name.
    pub groups: BTreeMap<String, EventState>,
}

/// A question about one event, from [`Log::explain`](crate::Log::explain). Await it.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct Explain {
    link: Arc<Link>,
    stream: String,
    id: String,
    partition: Option<u32>,
}

impl Explain {
    pub(crate) fn new(link: Arc<Link>, stream: &str, id: &str) -> Self {
        Self { link, stream: stream.to_owned(), id: id.to_owned(), partition: None }
    }

    /// Says which event is meant, if several partitions have one with this id.
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    async fn run(self, link: Arc<Link>) -> Result<Explanation> {
        let view = link.view(&self.stream, Ledgers::All).await?;
        let id = (self.id.as_str(), self.partition);
        let record = locate::find(&link, &self.stream, id, &view.catalog.groups).await?;
        let mut groups = BTreeMap::new();
        for group in &view.catalog.groups {
            groups.insert(group.name.clone(), locate::state(&link, &view, group, &record).await?);
        }

        let rows = link.retry(|| link.store.list_streams()).await?;
        let mut streams: Vec<_> = rows.into_iter().map(|row| row.stream.name).collect();
        streams.sort();
        let lineage = Lineage { link, streams };
        let (mut causes, mut effects) =
            (lineage.causes(&record).await?, lineage.effects(&record).await?);
        let more = causes.len().max(effects.len()) > MAX_RELATED;
        causes.truncate(MAX_RELATED);
        effects.truncate(MAX_RELATED);
        Ok(Explanation { record, causes, effects, more, groups })
    }
}

awaitable!(Explain => Explanation);

/// Follows lineage. Ids are the caller's own, so a chain may loop, and one id may be in two streams.
struct Lineage {
    link: Arc<Link>,
    streams: Vec<Arc<str>>,
}

impl Lineage {
    async fn causes(&self, record: &Record) -> Result<Vec<Record>> {
        let mut chain = vec![record.clone()];
        while let Some(effect) = chain.last().filter(|_| chain.len() <= MAX_RELATED + 1)
            && let Some(id) = effect.causation()
        {
            let found = self.search(Filter::new().id(id)).await?.into_iter();
            // Of several with that id, a copy is the less likely one: it was recorded later.
            let cause = found.filter(|it| !chain.contains(it)).min_by_key(Record::recorded_at);
            let Some(cause) = cause else { break };
            chain.push(cause);
        }
        Ok(chain.split_off(1))
    }

    async fn effects(&self, record: &Record) -> Result<Vec<Record>> {
        let (mut family, mut asked, mut next) = (vec![record.clone()], HashSet::new(), 0);
        while let Some(cause) = family.get(next).filter(|_| family.len() <= MAX_RELATED + 1) {
            next += 1;
            if asked.insert(cause.id().to_owned()) {
                let found = self.search(Filter::new().causation(cause.id())).await?;
                family.extend(found.into_iter().filter(|effect| effect != record));
            }
        }
        Ok(family.split_off(1))
    }

    /// The first matches, stream by stream.
    async fn search(&self, filter: Filter) -> Result<Vec<Record>> {
        let queries = self.streams.iter().map(|stream| {
            let query = Query::new(self.link.clone(), stream).matching(filter.clone());
            query.limit(MAX_RELATED + 1).into_future()
        });
        let mut answers = stream::iter(queries.collect::<Vec<_>>()).buffered(SEARCHES);
        let mut found = Vec::new();
        while found.len() <= MAX_RELATED + 1
            && let Some(answer) = answers.next().await
        {
            match answer {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                answer => found.extend(answer?),
            }
        }
        Ok(found)
    }
}
