//! Goes on exactly where the last reader stopped, and checks that the source's history is still the
//! one that the stream has.
//!
//! A slot starts at or before the checkpoint, since Postgres saves its position only now and then. And
//! the stream may be past the checkpoint, if the last reader was killed. What comes again is not stored
//! again, and is compared with what was stored.

use futures::TryStreamExt;
use rheo_core::{Event, Log, Position, Result, StreamInfo, Timestamp};

use crate::{
    protocol::Lsn,
    rows::partition_of,
    state::{Checkpoint, Definition, Mark},
};

/// For each partition, the last change that it had when the reader started. It has all before that.
///
/// The log would drop a repeat by its id. But a forced trim may have removed an older event and kept
/// a newer one, and then the older would come back after it.
#[derive(Debug)]
pub(super) struct Stored {
    marks: Vec<Option<Mark>>,
    pub(super) newest: Option<Mark>,
}

/// The part of the source's history that has been read before. Each error is the evidence that it has
/// changed.
#[derive(Debug)]
pub(super) struct Replay {
    /// The checkpoint's position.
    until: Lsn,
    /// The commit of the checkpoint's last change. None came between that and `until`.
    last_commit: Option<Lsn>,
    /// The newest stored change, until its transaction has come again.
    awaited: Option<Mark>,
    /// The same, until it has been passed.
    unpassed: Option<Mark>,
    received: Lsn,
}

impl Stored {
    pub(super) async fn find(
        log: &Log,
        capture: &Definition,
        checkpoint: &Checkpoint,
        stream: &StreamInfo,
    ) -> Result<Self> {
        let mut marks = vec![checkpoint.last; stream.partitions.len()];
        for (index, mark) in marks.iter_mut().enumerate() {
            let (known, head) = (checkpoint.heads.get(index), stream.partitions[index].head);
            let known = known.copied().unwrap_or(0);
            if head <= known {
                continue;
            }
            let since = Position::new(index as u32, known + 1)..=Position::new(index as u32, head);
            let query = log.query(&stream.name).positions(since).by_position().descending();
            let mut records = query.into_stream();
            while let Some(record) = records.try_next().await? {
                if let Some(found) = Mark::of(&record, &capture.id) {
                    *mark = Some(found).max(*mark);
                    break;
                }
            }
        }
        Ok(Self { newest: marks.iter().copied().max().flatten(), marks })
    }

    pub(super) fn has(&self, mark: Mark, event: &Event) -> bool {
        Some(mark) <= self.newest && Some(mark) <= self.marks[partition_of(event, self.marks.len())]
    }
}

impl Replay {
    /// `start` is where the slot stands, and `newest` the newest change in the stream.
    pub(super) fn new(checkpoint: &Checkpoint, newest: Option<Mark>, start: Lsn) -> Self {
        let awaited = newest.filter(|mark| mark.commit >= start);
        let last_commit = checkpoint.last.map(|mark| mark.commit);
        Self {
            until: checkpoint.position,
            last_commit,
            awaited,
            unpassed: awaited,
            received: start,
        }
    }

    /// Until it is over, no checkpoint is stored and nothing is confirmed.
    pub(super) fn is_over(&self) -> bool {
        self.received >= self.until && self.unpassed.is_none()
    }

    /// Every transaction that committed before `position` has come.
    pub(super) fn reach(&mut self, position: Lsn) -> Result<(), String> {
        if let Some(awaited) = self.awaited.filter(|mark| mark.commit < position) {
            return Err(format!("it no longer has the transaction at {}", awaited.commit));
        }
        self.unpassed.take_if(|mark| mark.commit < position);
        self.received = self.received.max(position);
        Ok(())
    }

    /// A transaction begins.
    pub(super) fn begin(&mut self, commit: Lsn, time: Timestamp) -> Result<(), String> {
        match self.awaited.take_if(|mark| mark.commit == commit) {
            Some(awaited) if awaited.time != time => {
                Err(format!("it has another transaction at {commit} than the stream has"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the checkpoint covers the whole transaction at `commit`.
    pub(super) fn covers(&self, commit: Lsn) -> bool {
        commit < self.until
    }

    /// A transaction that the checkpoint covers has changed the table.
    pub(super) fn check_covered_change(&self, commit: Lsn) -> Result<(), String> {
        if Some(commit) <= self.last_commit {
            return Ok(());
        }
        Err(format!("it has a change at {commit}, where it had none before"))
    }

    /// The change with this mark has come.
    pub(super) fn pass(&mut self, mark: Mark) {
        self.unpassed.take_if(|newest| *newest <= mark);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(commit: u64, ordinal: u64) -> Mark {
        Mark { commit: Lsn(commit), ordinal, time: Timestamp::UNIX_EPOCH }
    }

    /// The slot is at 10. The checkpoint is at 30, and its last change was at 20.
    fn replay(newest: Mark) -> Replay {
        let checkpoint =
            Checkpoint { position: Lsn(30), last: Some(mark(20, 1)), ..Checkpoint::default() };
        Replay::new(&checkpoint, Some(newest), Lsn(10))
    }

    #[test]
    fn it_is_over_only_past_both_the_checkpoint_and_the_newest_event() {
        let mut replay = replay(mark(40, 3));
        replay.check_covered_change(Lsn(20)).unwrap();
        replay.reach(Lsn(40)).unwrap();
        replay.begin(Lsn(40), Timestamp::UNIX_EPOCH).unwrap();
        replay.pass(mark(40, 1));
        assert!(!replay.is_over() && replay.covers(Lsn(29)) && !replay.covers(Lsn(30)));
        replay.pass(mark(40, 3));
        assert!(replay.is_over());
    }

    #[test]
    fn another_history_is_noticed() {
        assert!(replay(mark(20, 1)).reach(Lsn(21)).is_err());
        assert!(replay(mark(20, 1)).begin(Lsn(20), Timestamp::MAX).is_err());
        assert!(replay(mark(20, 1)).check_covered_change(Lsn(25)).is_err());
    }
}
