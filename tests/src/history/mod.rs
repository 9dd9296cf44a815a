//! What clients did and saw, and the one checker that judges it.
//!
//! A history is about one stream. Each client writes [lines](Line) through a [`Recorder`]: an
//! operation before it starts, and its outcome after, so that one cut short by `kill -9` reads as
//! unknown. When the faults have stopped and the groups have drained, somebody
//! [reads the stream back](Recorder::read_back), and [`check`] holds it all against each [`Rule`].
//!
//! ```
//! use rheo_core::prelude::*;
//! use rheo_tests::history::{self, Recorder};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
//! # let directory = tempfile::tempdir().unwrap();
//! let log = Log::memory();
//! log.create_stream("orders").await?;
//! // Each process makes its own, in the same directory.
//! let recorder = Recorder::in_directory(directory.path(), "orders");
//! recorder.group(&log.create_group("orders", "billing").await?);
//!
//! recorder.append(&log, vec![Event::json("placed", &1)?]).await?;
//! let mut consumer = log.consumer("orders", "billing").until_caught_up().await?;
//! while let Some(delivery) = consumer.next().await {
//!     recorder.delivered("billing", delivery).settle(Verdict::Ack);
//! }
//!
//! recorder.read_back(&log).await?;
//! history::check(&history::load(directory.path())).assert_clean();
//! # Ok(()) }
//! ```
//!
//! Times come from the machine's monotonic clock, which all its processes share. A process can be
//! frozen between any two instructions, so no rule assumes that a line was written promptly.
//! Checking takes time and memory in proportion to the history.

mod check;
mod fact;
mod held;
mod journal;
mod leased;
mod recorder;

pub use check::{Counts, Report, Rule, Violation, check};
pub use fact::{
    Budget, Change, DeliveredEvent, Exit, Fact, GroupConfig, Label, Line, Outcome, Resource, Seen,
    Ticket, Via,
};
pub use held::Held;
pub use journal::load;
pub use leased::Leased;
pub use recorder::{Changing, Recorder, Sending};
