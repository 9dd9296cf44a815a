//! Requests that are written together, and the batches that a store is given for them.

use std::{mem, sync::Arc};

use super::request::{Load, Request};
use crate::{
    Appended, Result,
    link::Link,
    store::{Batch, Condition, Entry, StreamRef},
};

/// Merges its requests' events into batches, and hands the answers back. The writer's task owns it.
#[derive(Debug)]
pub(super) struct Commit {
    pub(super) requests: Vec<Request>,
    /// One, or else several that have no partition in common, to be written at the same time.
    pub(super) batches: Vec<Arc<Batch>>,
    /// If there are several, the index of each event's batch.
    routes: Vec<usize>,
    /// What still counts against the writer's queue.
    pub(super) queued: Load,
}

impl Commit {
    pub(super) fn new(link: &Link, stream: &StreamRef, mut requests: Vec<Request>) -> Self {
        let (mut entries, mut conditions) = (Vec::new(), Vec::new());
        for request in &mut requests {
            let own = entries.len()..entries.len() + request.entries.len();
            conditions.extend(request.condition.clone().map(|it| Condition { entries: own, ..it }));
            match entries.is_empty() {
                true => entries = mem::take(&mut request.entries),
                false => entries.extend(mem::take(&mut request.entries)),
            }
        }
        let atomic = requests.iter().any(|request| request.atomic);
        let concurrency = match stream.partitions > 1 && !atomic && conditions.is_empty() {
            true => link.store.append_concurrency(entries.len()),
            false => 1,
        };
        let (batches, routes) = match concurrency {
            0 | 1 => (vec![Arc::new(Batch::of(entries, atomic, conditions))], Vec::new()),
            most => by_partition(stream, entries, most),
        };
        Self { requests, batches, routes, queued: Load::default() }
    }

    /// Answers each request, given the store's `outcomes` for each batch.
    pub(super) fn answer(mut self, link: &Link, outcomes: Vec<Vec<Result<Appended>>>) {
        let answers = self.batches.iter().zip(outcomes).map(|(batch, its)| batch.answers(its));
        let mut answers = self.in_given_order(answers.collect()).into_iter();
        for request in self.requests.drain(..) {
            let own = Vec::from_iter(answers.by_ref().take(request.load.events));
            match own.into_iter().collect() {
                Ok(own) => request.succeed(link, own),
                Err(refusal) => request.fail(link, &refusal),
            }
        }
    }

    /// The requests, each with its entries again.
    pub(super) fn into_requests(mut self) -> Vec<Request> {
        let entries = self.batches.iter().map(|batch| batch.as_given());
        let mut entries = self.in_given_order(entries.collect()).into_iter();
        for request in &mut self.requests {
            request.entries.extend(entries.by_ref().take(request.load.events));
        }
        self.requests
    }

    /// Merges a value for each event of each batch into the order of the requests' events.
    fn in_given_order<T>(&self, mut by_batch: Vec<Vec<T>>) -> Vec<T> {
        if by_batch.len() == 1 {
            return by_batch.swap_remove(0);
        }
        let mut by_batch = Vec::from_iter(by_batch.into_iter().map(Vec::into_iter));
        self.routes.iter().filter_map(|&batch| by_batch[batch].next()).collect()
    }
}

/// Deals the partitions of `entries` to at `most` so many batches. Also says where each entry went.
fn by_partition(
    stream: &StreamRef,
    entries: Vec<Entry>,
    most: usize,
) -> (Vec<Arc<Batch>>, Vec<usize>) {
    let (mut dealt, mut turns) = (vec![None; stream.partitions as usize], 0);
    let (mut parts, mut routes) = (vec![Vec::new(); most], Vec::with_capacity(entries.len()));
    for entry in entries {
        let part = *dealt[entry.partition as usize].get_or_insert_with(|| {
            turns += 1;
            (turns - 1) % most
        });
        routes.push(part);
        parts[part].push(entry);
    }
    let batches = parts.into_iter().take(turns).map(|part| Batch::of(part, false, Vec::new()));
    (batches.map(Arc::new).collect(), routes)
}
