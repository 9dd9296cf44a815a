//! A durable, searchable event log with consumer groups, inside your own database.

mod error;
mod log;
mod model;
mod query;
pub mod store;
mod sync;

pub use error::{BoxError, Error, ErrorKind, Result};
pub use jiff::Timestamp;
pub use log::Log;
pub use model::{Appended, Event, Format, Position, Record, limits};
pub use query::{Bookmark, Comparison, Field, Filter};

/// What most programs need, in one import.
pub mod prelude {
    pub use futures::{SinkExt, StreamExt, TryStreamExt};

    pub use crate::{Event, Field, Filter, Log, Position, Record, Timestamp};
}
