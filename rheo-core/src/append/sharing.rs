//! Which requests share a commit, and which go on apart when it fails.
//!
//! Requests share only where no condition depends on another's events. A store can then judge every
//! condition against the log as it stood before the commit, and a refusal changes no other answer.

use std::collections::VecDeque;

use super::request::{Load, Request};
use crate::{Error, ErrorKind, store::Entry};

/// The most that merging puts in one commit. Past this the commit's own cost is lost in the rows',
/// and other writers only wait longer for the head.
pub(super) const COMMIT: Load = Load { events: 4096, bytes: 4 << 20 };

/// The most events of conditional calls in a shared commit. Each can take two locks on Postgres,
/// which by default has room for an average of 64 for each connection.
const CONDITIONAL_EVENTS: usize = 64;

/// How many requests from the front of `queue` share the next commit.
pub(super) fn count(queue: &VecDeque<Request>) -> usize {
    let (mut load, mut conditional) = (Load::default(), Vec::<&Request>::new());
    let mut conditional_events = 0;
    for (index, next) in queue.iter().enumerate() {
        load = load.plus(next.load);
        conditional_events += next.condition.as_ref().map_or(0, |_| next.load.events);
        // An import can fail on its own, and only as a whole batch.
        let is_import = next.entries.first().is_some_and(|entry| entry.pin.is_some());
        if is_import || !load.fits(COMMIT) || conditional_events > CONDITIONAL_EVENTS {
            return index.max(1);
        }
        let is_independent = match next.condition {
            Some(_) => queue.range(..index).all(|earlier| may_join(next, earlier)),
            None => conditional.iter().all(|earlier| may_join(earlier, next)),
        };
        if !is_independent {
            return index;
        }
        conditional.extend(next.condition.is_some().then_some(next));
    }
    queue.len()
}

/// Whether a `conditional` request and any `other` may be in one commit.
fn may_join(conditional: &Request, other: &Request) -> bool {
    let is_related = |theirs: &Entry| {
        let mut own = conditional.entries.iter().map(|entry| &entry.event);
        own.any(|own| own.key() == theirs.event.key() || own.id() == theirs.event.id())
    };
    // A store with no transactions can tie a commit to the head of only one partition.
    let spans =
        other.atomic && other.entries.windows(2).any(|it| it[0].partition != it[1].partition);
    !spans && !other.entries.iter().any(is_related)
}

/// Whether `requests` share a commit and have a condition among them. Such a commit is tried only
/// once, since it may have failed over a lock on one key, for which the others should not wait.
pub(super) fn has_shared_conditions(requests: &[Request]) -> bool {
    requests.len() > 1 && requests.iter().any(|request| request.condition.is_some())
}

/// Whether `requests` get another try, in smaller commits, after theirs has failed with `error`.
pub(super) fn go_on_apart(requests: &[Request], error: &Error) -> bool {
    has_shared_conditions(requests) || requests.len() > 1 && may_be_one_requests_fault(error)
}

/// Whether the database may have refused a commit over the events of only one of its requests, as a
/// constraint or a trigger can.
fn may_be_one_requests_fault(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Database)
}

/// Those commits, in order.
pub(super) fn apart(requests: Vec<Request>, error: &Error) -> Vec<Vec<Request>> {
    let may_share =
        |request: &Request| request.condition.is_none() && !may_be_one_requests_fault(error);
    let mut commits = Vec::<Vec<Request>>::new();
    for request in requests {
        match commits.last_mut() {
            Some(commit) if may_share(&commit[0]) && may_share(&request) => commit.push(request),
            _ => commits.push(vec![request]),
        }
    }
    commits
}
