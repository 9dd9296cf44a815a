//! Deterministic simulation: real logs, consumers, processors and operators, on virtual time, over a
//! store that misbehaves in every way that its contract allows.
//!
//! One seed decides everything: the stream and its groups, what each handler does, and every fault.
//! A storm is followed by calm, in which all must drain and then lie idle. The
//! [history checker](crate::history) judges the result.

mod consumers;
mod database;
mod dice;
mod network;
mod operator;
mod process;
mod processors;
mod producers;
mod scenario;
mod script;
mod sweep;
mod weather;
mod world;

pub use script::{Run, run};
pub use sweep::{Summary, sweep};
