//! Requests that are written together, and the batches that a store is given for them.

use std::{mem, sync::Arc};

use super::request::{Load, Reply, Request};
use crate::{
    Appended, ErrorKind, Result,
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

    /// After some batch has failed, answers the callers whose events were all in batches that were
    /// stored. Returns the other requests, each with its entries again.
    pub(super) fn answer_stored(
        self,
        link: &Link,
        results: Vec<Result<Vec<Result<Appended>>>>,
    ) -> Vec<Request> {
        let answers = self.batches.iter().zip(results).map(|(batch, result)| {
            batch.answers(result.unwrap_or_else(|error| vec![Err(error); batch.entries().len()]))
        });
        let answers = self.in_given_order(answers.collect());
        let any_may_be_stored = answers.iter().any(may_be_stored);
        let (mut answers, mut unanswered) = (answers.into_iter(), Vec::new());
        for mut request in self.into_requests() {
            let own = Vec::from_iter(answers.by_ref().take(request.load.events));
            // A sink's error also speaks for its later requests, and its totals must skip none.
            let is_sink = matches!(request.reply, Reply::Sink(_));
            request.in_doubt |= own.iter().any(may_be_stored) || is_sink && any_may_be_stored;
            match own.into_iter().collect::<Result<Vec<_>>>() {
                Ok(own) if !is_sink => request.succeed(link, own),
                _ => unanswered.push(request),
            }
        }
        unanswered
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

fn may_be_stored(answer: &Result<Appended>) -> bool {
    answer.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown)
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
