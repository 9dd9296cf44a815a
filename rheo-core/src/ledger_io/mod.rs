//! The calls that go with a ledger, for consumers and operators alike: swapping it, reading the
//! records and pages that it wants, and keeping its pages and dead letters in step.

mod dead_letters;
mod early;
mod editor;
mod erasure;
mod fetch;
mod inspect;
mod leaser;
mod pages;
mod reader;
mod search;
mod swap;

pub(crate) use dead_letters::{DeadLetterProgress, DeadLetterStep};
pub(crate) use editor::{Attempt, Change, Editor};
pub(crate) use fetch::Fetch;
pub(crate) use inspect::{FoundBundles, Revised, Unsettled};
pub(crate) use leaser::{Ask, Leaser, Stepped};
pub(crate) use pages::Pages;
pub(crate) use reader::{LedgerReader, PageResults};
pub(crate) use search::{Searched, search_parked};
pub(crate) use swap::{LedgerSwap, LedgerWrite, Resolution};
