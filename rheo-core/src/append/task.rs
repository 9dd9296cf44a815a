//! The task that commits a stream's queue, for as long as anything is in it.

use std::{collections::VecDeque, sync::Arc};

use futures::future::join_all;
use tokio::task::{self, JoinHandle};
use tracing::Instrument;

use super::{
    Writer,
    commit::Commit,
    request::{Load, Request},
    sharing::{self, COMMIT},
};
use crate::{Appended, Error, ErrorKind, Result, link::Link, store::Batch, telemetry};

/// The running writer. If the runtime drops it, it fails what is queued, so that nobody hangs.
pub(super) struct Task {
    writer: Arc<Writer>,
    /// What it has taken from the queue, in order. The first is being written.
    commits: VecDeque<Commit>,
    finished: bool,
}

impl Task {
    pub(super) fn new(writer: Arc<Writer>) -> Self {
        Self { writer, commits: VecDeque::new(), finished: false }
    }

    pub(super) async fn run(&mut self) {
        while self.advance() {
            let requests = &self.commits[0].requests;
            let shared = requests.len() > 1;
            if requests.iter().any(Request::is_doomed) {
                self.drop_doomed();
                continue;
            }
            self.write().await;
            // Callers that append in a loop get to join the next commit. Otherwise they split into
            // two crowds that take turns, and each event waits for two commits.
            if shared {
                task::yield_now().await;
            }
        }
    }

    /// Gives the next commit its turn, and says whether there is one.
    fn advance(&mut self) -> bool {
        if self.commits.is_empty() && !self.finished {
            self.commits.extend(self.writer.next_commit());
        }
        match self.commits.front_mut() {
            Some(commit) => self.writer.make_room(commit),
            None => self.finished = true,
        }
        !self.finished
    }

    fn drop_doomed(&mut self) {
        let Some(commit) = self.commits.pop_front() else { return };
        let mut requests = commit.into_requests();
        for request in requests.extract_if(.., |request| request.is_doomed()) {
            request.fail(&self.writer.link, &Error::closed());
        }
        if !requests.is_empty() {
            self.put_back(requests);
        }
    }

    fn put_back(&mut self, requests: Vec<Request>) {
        self.commits.push_front(Commit::new(&self.writer.link, &self.writer.stream, requests));
    }

    /// Writes the first commit, and meanwhile readies the next.
    async fn write(&mut self) {
        let Self { writer, commits, .. } = self;
        let mut encoding = None;
        if commits.len() == 1 && writer.has_backlog() {
            commits.extend(writer.next_commit());
            encoding = commits.get(1).and_then(|next| encode(writer, next));
        }
        let Commit { batches, requests, .. } = &commits[0];
        let results = join_all(batches.iter().map(|batch| store(writer, batch, requests))).await;
        self.conclude(results);
        if let Some(encoding) = encoding {
            // If it has failed, the store encodes the batch when its turn comes.
            let _ = encoding.await;
        }
    }

    /// Answers the first commit's requests, or readies them to go on apart.
    fn conclude(&mut self, results: Vec<Result<Vec<Result<Appended>>>>) {
        let Some(commit) = self.commits.pop_front() else { return };
        let Some(error) = results.iter().find_map(|result| result.as_ref().err()).cloned() else {
            return commit.answer(&self.writer.link, results.into_iter().flatten().collect());
        };
        let requests = commit.answer_stored(&self.writer.link, results);
        if sharing::go_on_apart(&requests, &error) {
            tracing::debug!("a shared commit has failed, and its calls go on apart: {error}");
            sharing::apart(requests, &error).into_iter().rev().for_each(|it| self.put_back(it));
        } else {
            requests.into_iter().for_each(|request| request.fail(&self.writer.link, &error));
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        while self.advance() {
            for request in self.commits.pop_front().into_iter().flat_map(|commit| commit.requests) {
                request.fail(&self.writer.link, &Link::runtime_gone());
            }
        }
    }
}

/// Stores one batch of the commit that `requests` share.
async fn store(
    writer: &Writer,
    batch: &Arc<Batch>,
    requests: &[Request],
) -> Result<Vec<Result<Appended>>> {
    let Writer { link, stream, .. } = writer;
    let append = || async {
        let outcomes = link.store.append(stream, batch.clone()).await?;
        assert_eq!(outcomes.len(), batch.entries().len(), "a store must answer for each entry");
        match (batch.lone_condition(), outcomes.first()) {
            // Retrying must see this, since an earlier try that is in doubt may yet be stored.
            (Some(_), Some(Err(refusal))) => Err(refusal.clone()),
            _ => Ok(outcomes),
        }
    };
    let queued = requests[requests.len() - 1].queued;
    let span = telemetry::send_span(&stream.name, batch.entries().len());
    let announcement = link.announcement(stream);
    let result = match sharing::has_shared_conditions(requests) {
        true => append().instrument(span.clone()).await,
        false => link.retry_from(queued, append).instrument(span.clone()).await,
    };
    if !result.as_ref().is_err_and(|error| sharing::go_on_apart(requests, error)) {
        telemetry::sent(span, &stream.name, queued.elapsed(), result.as_deref());
    }
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Full) {
        // Only a trim may ever make room, and this may be the only process that runs.
        writer.enforce_retention(batch, Load::default());
    }
    result.inspect(|outcomes| {
        announcement.send(batch, outcomes);
        writer.stored(batch, outcomes);
    })
}

/// Has the store encode a commit that is yet to have its turn. In the writer's own task, that would
/// hold up the sending of the commit before.
fn encode(writer: &Writer, commit: &Commit) -> Option<JoinHandle<()>> {
    // A call that is larger than any shared commit would double the memory that it takes.
    if !commit.queued.fits(COMMIT) {
        return None;
    }
    let (store, stream) = (writer.link.store.clone(), writer.stream.clone());
    let batches = commit.batches.clone();
    Some(writer.link.tasks.spawn(async move {
        for batch in batches {
            store.encode(&stream, &batch).await;
        }
    }))
}
