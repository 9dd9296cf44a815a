//! Consuming.
//!
//! The user's side is a [`Consumer`] and its guards. They touch only the `LeaseState`, under one
//! short lock, and never wait for the database. One task for each consumer, the `Driver`, makes the
//! calls that a pure `Session` asks for. The session has a `Claimer` for each partition, which folds
//! verdicts, renewals and the next claim into one swap of that partition's ledger.

mod builder;
mod claimer;
mod control;
mod delivery;
mod driver;
mod faults;
mod guard;
mod hooks;
mod isolation;
mod lease_state;
mod mailbox;
mod op;
mod outstanding;
mod pages;
mod plan;
mod polling;
mod prefetch;
mod probe;
mod queue;
mod reads;
mod session;
mod stream;
mod verdict;

pub use builder::ConsumerBuilder;
pub use control::{ConsumerStatus, Control};
pub use delivery::Delivery;
pub use guard::AckGuard;
pub(crate) use guard::verbs;
pub(crate) use hooks::{Linger, OutcomeHook, noting_faults};
pub use probe::Probe;
pub use stream::Consumer;
pub use verdict::Verdict;
