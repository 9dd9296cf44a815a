//! Paces writers that want the same positions, and sees that none starves.
//!
//! A writer loses if a partition moves between its read and its insert, which for a slow writer
//! beside a steady one is every time. So a writer that keeps being overtaken notes in the stream's
//! document that it is its turn, and younger appends to those partitions wait. The note is only
//! advice, and lapses: the unique index alone decides who has a position.

use std::time::Duration;

use mongodb::bson::rawdoc;
use rheo_core::{Error, ErrorKind, Result, store::StreamRef};
use tokio::time::{Instant, sleep};

use crate::{
    catalog,
    connection::Connection,
    document::{array, int},
    snapshot::Ends,
};

/// Rounds that a writer loses to others before it asks for a turn, which costs two writes. Two
/// writers alternate without one: the loser is a step ahead while the winner checks its floors.
const PATIENCE: u32 = 3;
/// A turn lasts as long as its append has waited, within these bounds in microseconds, so that it
/// outlasts a round even on a slow deployment. That is also what a writer costs if it freezes.
const SHORTEST_TURN: i64 = 1_000_000;
const LONGEST_TURN: i64 = 10_000_000;
/// The longest that a round counts for when a pause is measured in rounds.
const LONGEST_ROUND: Duration = Duration::from_millis(50);
/// The longest pause, in rounds.
const SPREAD: u32 = 4;

/// One append's standing against other writers.
pub(crate) struct Contention<'a> {
    db: &'a Connection,
    stream: &'a StreamRef,
    since: Option<i64>,
    deadline: Instant,
    round_began: Instant,
    losses: u32,
    /// The sum of the heads and the count of batches at the last loss.
    heads: Option<u64>,
    asked: bool,
    /// Whether it must open a batch, and so competes with writers of any partition.
    opens: bool,
}

impl<'a> Contention<'a> {
    pub(crate) fn new(db: &'a Connection, stream: &'a StreamRef) -> Self {
        let round_began = Instant::now();
        let deadline = round_began + db.timeout;
        Self {
            db,
            stream,
            since: None,
            deadline,
            round_began,
            losses: 0,
            heads: None,
            asked: false,
            opens: false,
        }
    }

    pub(crate) fn wants_batch_number(&mut self, opens: bool) {
        self.opens = opens;
    }

    /// Pauses if it is an older append's turn at one of `partitions`, and says whether it did.
    pub(crate) async fn gives_way(&mut self, ends: &Ends, partitions: &[u32]) -> Result<bool> {
        let since = self.since(ends);
        let theirs = ends.turn.as_ref().is_some_and(|turn| {
            // A turn that ends further off than any can is from before the clock was set back.
            let current = (ends.now..ends.now + 2 * LONGEST_TURN).contains(&turn.until);
            let competes = self.opens || turn.partitions.iter().any(|p| partitions.contains(p));
            current && turn.since < since && competes
        });
        if theirs {
            self.pause(SPREAD).await?;
        }
        Ok(theirs)
    }

    /// Notes a round that stored something, or other work that moved the append on.
    pub(crate) fn gained(&mut self) {
        (self.losses, self.round_began) = (0, Instant::now());
        self.deadline = self.round_began + self.db.timeout;
    }

    /// Readies the next round, after one from `ends` that stored nothing.
    pub(crate) async fn lost(&mut self, ends: &Ends, partitions: &[u32]) -> Result<()> {
        let heads = partitions.iter().map(|&partition| ends.heads[partition as usize].sequence);
        let heads = Some(heads.fold(ends.batches.last.cast_unsigned(), u64::wrapping_add));
        // Heads that stand still mean a batch whose owner is slow, which a turn would not move.
        let overtaken = std::mem::replace(&mut self.heads, heads) != heads;
        self.losses += 1;
        if overtaken && self.losses >= PATIENCE {
            self.ask(ends, partitions).await;
            return self.pause(0).await;
        }
        self.pause((self.losses - 1).min(SPREAD)).await
    }

    /// Ends this append's turn, if it has one.
    pub(crate) async fn leave(self) {
        if let Some(since) = self.since.filter(|_| self.asked) {
            let mut own = catalog::this(self.stream);
            own.append("turn.since", since);
            let update = rawdoc! { "q": own, "u": { "$unset": { "turn": 1 } } };
            // If this fails, the turn lapses.
            let _ = self.db.update(&self.db.names.streams, update).await;
        }
    }

    /// Takes the turn, unless an older append has it.
    async fn ask(&mut self, ends: &Ends, partitions: &[u32]) {
        let since = self.since(ends);
        let now = ends.now + (self.round_began.elapsed().as_micros() as i64).min(LONGEST_TURN);
        let until = now + (now - since).clamp(SHORTEST_TURN, LONGEST_TURN);
        let current = rawdoc! { "$gte": now, "$lt": now + 2 * LONGEST_TURN };
        let mut free = catalog::this(self.stream);
        free.append(
            "$nor",
            array([rawdoc! { "turn.since": { "$lt": since }, "turn.until": current }]),
        );
        let partitions = array(partitions.iter().copied().map(int));
        let turn = rawdoc! { "since": since, "until": until, "partitions": partitions };
        let update = rawdoc! { "q": free, "u": { "$set": { "turn": turn } } };
        // If this fails, the race goes on as it was.
        let asked = self.db.update(&self.db.names.streams, update).await;
        self.asked |= asked.is_ok_and(|written| written.n > 0);
    }

    fn since(&mut self, ends: &Ends) -> i64 {
        // The clock has only milliseconds, and the rest tells two appends apart.
        *self.since.get_or_insert_with(|| ends.now + fastrand::i64(0..1000))
    }

    /// Waits for a random part of so many rounds.
    async fn pause(&mut self, rounds: u32) -> Result<()> {
        if Instant::now() >= self.deadline {
            let message = format!(
                "other writers keep taking the next positions of stream {:?}; append from fewer \
                 processes, or spread the keys over more partitions",
                self.stream.name
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        if rounds > 0 {
            let round = self.round_began.elapsed().min(LONGEST_ROUND);
            sleep((round * rounds).mul_f32(fastrand::f32())).await;
        }
        self.round_began = Instant::now();
        Ok(())
    }
}
