//! Appending: one writer per stream merges its callers into commits.

mod appender;
mod call;
mod commit;
mod progress;
mod request;
mod sharing;
mod task;
mod writer;

pub use appender::Appender;
pub use call::Append;
pub use progress::Totals;
pub(crate) use writer::{Writer, Writers};
