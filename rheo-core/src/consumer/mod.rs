//! Consuming.
//!
//! The user's side is a [`Consumer`] and its guards. They touch only a `Desk`, under one short
//! lock, and never wait for the database. One task per consumer, the `driver`, does the I/O that a
//! pure `Session` asks of it; the session has a `Lane` for each partition, which folds verdicts,
//! renewals and the next claim into one swap of that partition's ledger.

mod builder;
mod control;
mod delivery;
mod desk;
mod driver;
mod guard;
mod hooks;
mod isolation;
mod lane;
mod mailbox;
mod op;
mod pace;
mod plan;
mod polling;
mod probe;
mod queue;
mod session;
mod stream;
mod tray;
mod trouble;
mod verdict;

pub use builder::ConsumerBuilder;
pub use control::{ConsumerStatus, Control};
pub use delivery::Delivery;
pub use guard::AckGuard;
pub(crate) use guard::verbs;
pub(crate) use hooks::{Linger, Referee, noting_faults};
pub use probe::Probe;
pub use stream::Consumer;
pub use verdict::Verdict;
