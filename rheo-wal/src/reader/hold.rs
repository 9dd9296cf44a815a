//! Keeps retention away from the events that a reader may still append again.
//!
//! The log drops a repeat by its id, but only while it has the first. Those are the events since the
//! checkpoint, and any that a reader still has queued after it has lost the slot, as when it froze.
//!
//! So a paused group stands at the checkpoint, and no trim passes it. Each reader also shares a lock on
//! the source until its last append has ended. The group moves only while no other reader has that.

use std::time::Duration;

use rheo_core::{Position, Result, Start, StreamInfo};
use tokio::time::Instant;

use super::Job;
use crate::{
    session::{Query, Session},
    state::Definition,
};

/// The least time between two moves of the group. Each rewrites a ledger for every partition.
const MOVE_EVERY: Duration = Duration::from_secs(3);

/// The lock goes with its connection. By these, the server finds within a minute that the other end
/// has been closed, and gives a machine that does not answer an hour.
const KEEP_ALIVE: &str =
    "SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 60; SET tcp_keepalives_count = 60";

/// One reader's part in that.
pub(super) struct Hold<'a> {
    job: &'a Job,
    /// The heads that this reader last moved the group to.
    heads: Vec<u64>,
    moved_at: Instant,
    has_warned: bool,
}

impl<'a> Hold<'a> {
    /// Takes the lock. That must come before the reader looks at what is stored.
    pub(super) async fn lock(job: &'a Job, session: &mut Session) -> Result<Self> {
        session.run(KEEP_ALIVE).await?;
        let lock = Query::new("SELECT pg_advisory_lock_shared($1)::text");
        session.texts(lock.bind(lock_of(&job.capture))).await?;
        Ok(Self { job, heads: Vec::new(), moved_at: Instant::now(), has_warned: false })
    }

    /// Makes the group, unless an earlier reader has left it. That must come before any append.
    pub(super) async fn begin(&self) -> Result<()> {
        let Job { log, capture, .. } = self.job;
        let group = capture.group();
        log.create_group(&capture.stream, &group).start(Start::End).await?;
        log.pause_group(&capture.stream, &group).await.map(drop)
    }

    /// Lets retention have the events of `stream`, all of which a stored checkpoint now covers.
    pub(super) async fn advance(
        &mut self,
        session: &mut Session,
        stream: &StreamInfo,
    ) -> Result<()> {
        let Job { log, capture, .. } = self.job;
        let heads = Vec::from_iter(stream.partitions.iter().map(|partition| partition.head));
        let group = capture.group();
        if !stream.groups.contains(&group) {
            return self.begin().await;
        }
        let is_due = heads != self.heads && self.moved_at.elapsed() >= MOVE_EVERY;
        if !is_due || !self.is_alone(session).await? {
            return Ok(());
        }
        let next = Start::Positions(positions_after(&heads));
        log.seek_group(&capture.stream, &group, next).await?;
        (self.heads, self.moved_at) = (heads, Instant::now());
        Ok(())
    }

    /// For a reader that has stored a checkpoint after its last append.
    pub(super) async fn end(&mut self, session: &mut Session) -> Result<()> {
        if self.is_alone(session).await? {
            self.job.capture.delete_group(&self.job.log).await?;
        }
        // Closing the connection would release it only a moment later.
        session.run("SELECT pg_advisory_unlock_all()").await
    }

    async fn is_alone(&mut self, session: &mut Session) -> Result<bool> {
        let capture = &self.job.capture;
        // A session's own share of a lock is never in its way.
        let probe = Query::new("SELECT pg_try_advisory_xact_lock($1)::text");
        let is_alone = session.one::<bool>(probe.bind(lock_of(capture))).await?;
        if !is_alone && !self.has_warned {
            tracing::warn!(
                "an earlier reader of {} is still connected, and may be frozen. Stream {:?} keeps \
                 its newer events until that reader wakes or ends",
                capture.table,
                capture.stream
            );
        }
        self.has_warned = !is_alone;
        Ok(is_alone)
    }
}

/// A capture's id is 16 hex digits.
fn lock_of(capture: &Definition) -> i64 {
    u64::from_str_radix(&capture.id, 16).unwrap_or_default().cast_signed()
}

fn positions_after(heads: &[u64]) -> Vec<Position> {
    (0..).zip(heads).map(|(partition, head)| Position::new(partition, head + 1)).collect()
}
