//! Consuming.
//!
//! The user's side is a [`Consumer`] and its guards. They touch only its `LeaseState`, under one
//! short lock, and never wait for the database. All of a log's consumers of one group are `Member`s of
//! one pure `Session`, and one task, the `Driver`, makes the calls that it asks for. The session has a
//! `Claimer` for each partition, which folds its members' verdicts, renewals and next claims into one
//! swap of that partition's ledger.

mod builder;
mod claimer;
mod control;
mod delivery;
mod driver;
mod fairness;
mod faults;
mod guard;
mod hooks;
mod isolation;
mod lease_state;
mod mailbox;
mod member;
mod op;
mod outstanding;
mod pacing;
mod pages;
mod plan;
mod polling;
mod prefetch;
mod probe;
mod queue;
mod reads;
mod session;
mod sessions;
mod stream;
mod swaps;
mod verdict;

pub use builder::ConsumerBuilder;
pub use control::{ConsumerStatus, Control};
pub use delivery::Delivery;
pub use guard::AckGuard;
pub(crate) use guard::verbs;
pub(crate) use hooks::{Linger, OutcomeHook, noting_faults};
pub use probe::Probe;
pub(crate) use sessions::Sessions;
pub use stream::Consumer;
pub use verdict::Verdict;
