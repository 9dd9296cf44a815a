//! Reading the log with no group: queries over its history, and tails that follow it.

mod latest;
mod query;
mod records;
mod search;
mod tail;

pub use latest::Latest;
pub use query::{Page, Query};
pub use records::Records;
pub use tail::Tail;
