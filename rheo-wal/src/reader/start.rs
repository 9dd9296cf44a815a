//! Waits for a capture's slot, takes it, and checks that reading on would leave no gap.

use std::time::Duration;

use rheo_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::{
    Job, Reader,
    decoder::Decoder,
    hold::Hold,
    replay::{Replay, Stored},
};
use crate::{
    protocol::Lsn,
    rows::EventMaker,
    session::{Query, Session},
    state::Saved,
    status::{Status, went_backwards},
};

/// How often a standby reader looks at the slot.
const STANDBY_POLL: Duration = Duration::from_millis(500);

/// The transaction makes the server flush its WAL to here, and readers pass the message by.
const MARK_THE_END: &str = "SELECT to_json(pg_logical_emit_message(true, 'rheo', ''::text))::text";

/// A slot that nobody held a moment ago.
pub(super) struct FreeSlot {
    session: Session,
    /// That of the checkpoint.
    timeline: u32,
    goal: Option<Lsn>,
}

/// Waits as a standby while another reader has the slot. It is `None` if there is nothing left to do:
/// the capture is not there, or the other reader has caught up.
pub(super) async fn wait_for_slot(job: &Job) -> Result<Option<FreeSlot>> {
    let Job { capture, source, .. } = job;
    let Some(mut saved) = job.load().await? else { return Ok(None) };
    let (mut session, mut goal) = (Session::open(source).await?, None);
    loop {
        let status = Status::read(&mut session, capture).await?;
        let holder = status.usable_slot(capture)?.reader;
        if job.until_caught_up && goal.is_none() {
            goal = Some(session.one::<Lsn>(Query::new(MARK_THE_END)).await?);
        }
        let Some(holder) = holder else {
            return Ok(Some(FreeSlot { session, timeline: saved.checkpoint.timeline, goal }));
        };
        if job.is_caught_up(goal, &saved.checkpoint) {
            let mismatch = status.mismatch(capture, &saved.checkpoint);
            return mismatch.filter(|_| !job.is_last).map_or(Ok(None), Err);
        }
        // That reader's backfill has failed, and it may go on trying for ever.
        let is_past = goal.is_some_and(|goal| saved.checkpoint.position >= goal);
        if let Some(fault) = saved.checkpoint.fault.take().filter(|_| is_past) {
            return Err(Error::new(ErrorKind::Database, fault));
        }
        tracing::debug!(
            "the capture of {} waits for process {holder} of the source",
            capture.table
        );
        sleep(STANDBY_POLL).await;
        let Some(newer) = job.load().await? else { return Ok(None) };
        saved = newer;
        // Whatever has the slot may be no reader of this log.
        status.check_not_ahead(saved.checkpoint.position)?;
    }
}

/// It is `None` if the capture has been removed.
pub(super) async fn take_slot(job: &Job, free: FreeSlot) -> Result<Option<Reader<'_>>> {
    let (Job { log, capture, .. }, FreeSlot { mut session, timeline: earlier, goal }) = (job, free);
    let mut connection = session.replicate().await?;
    let (process, timeline) = (connection.process().await?, connection.timeline().await?);
    let fork = connection.fork(timeline, earlier).await?;
    let mut feed = connection.start(&capture.slot()).await?;
    let hold = feed.beside(Hold::lock(job, &mut session)).await?;

    // Only now that no other reader can confirm anything do the checkpoint and the slot stand still.
    let Some(Saved { mut checkpoint, at }) = feed.beside(job.load()).await? else {
        return Ok(None);
    };
    let stream = feed.beside(log.stream(&capture.stream)).await?;
    let stored = feed.beside(Stored::find(log, capture, &checkpoint, &stream)).await?;
    let appender = feed.beside(log.appender(&capture.stream)).await?;
    let status = feed.beside(Status::read(&mut session, capture)).await?;

    let start = status.usable_slot(capture)?.confirmed.unwrap_or_default();
    let read_to =
        stored.newest.map_or(checkpoint.position, |it| it.commit.max(checkpoint.position));
    if timeline != checkpoint.timeline && fork.is_none_or(|fork| fork < read_to) {
        let evidence = format!(
            "its timeline {timeline} lacks part of timeline {}, which the capture has read to {read_to}",
            checkpoint.timeline
        );
        return Err(went_backwards(&evidence));
    }
    status.check_not_behind(read_to)?;
    status.check_not_ahead(checkpoint.position)?;
    // Not beside the feed, which a removal ends. The group must not appear after this reader has gone.
    hold.begin().await?;

    checkpoint.timeline = timeline;
    let (replay, now) = (Replay::new(&checkpoint, stored.newest, start), Instant::now());
    Ok(Some(Reader {
        job,
        session,
        feed,
        process,
        is_let_go: false,
        appender,
        hold,
        maker: EventMaker::new(capture, &stream),
        stored,
        saved: (at, checkpoint.last, checkpoint.steps),
        decoder: Decoder::new(capture, checkpoint, replay),
        goal,
        started_at: status.end,
        sample: None,
        mismatch: None,
        saved_at: now,
        next_check: now,
    }))
}
