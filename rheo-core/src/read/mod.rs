//! Reading the log with no group: queries over its history, and tails that follow it.

mod latest;
mod lookup;
mod query;
mod records;
mod search;
mod tail;

pub use latest::Latest;
pub(crate) use lookup::Lookup;
pub use query::{Page, Query};
pub use records::Records;
pub use tail::{Tail, TailPage};
