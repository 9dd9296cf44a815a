//! The calls that go with a ledger, for consumers and operators alike: swapping it, reading the
//! records that it wants, and keeping its dead letters in step.

mod dead_letters;
mod editor;
mod fetch;
mod swap;

pub(crate) use dead_letters::{DeadLetterProgress, DeadLetterStep};
pub(crate) use editor::Editor;
pub(crate) use fetch::Fetch;
pub(crate) use swap::{LedgerSwap, LedgerWrite, Resolution};
