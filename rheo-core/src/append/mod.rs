//! Appending: one writer per stream merges its callers into commits.

mod appender;
mod call;
mod progress;
mod writer;

pub use appender::Appender;
pub use call::Append;
pub use progress::Totals;
pub(crate) use writer::{Writer, Writers};
