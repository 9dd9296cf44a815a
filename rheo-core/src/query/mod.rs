//! The query language, and the evaluator that defines what matches on every backend.

mod bookmark;
mod field;
mod filter;
mod format;
mod json;
mod wildcard;

pub use bookmark::Bookmark;
pub use field::{Comparison, Field};
pub(crate) use filter::filter_methods;
pub use filter::{Filter, Test};
pub(crate) use format::FilterV2;
pub use json::Narrowing;
pub use wildcard::Wildcard;
