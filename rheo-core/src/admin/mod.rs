//! Looking after streams and groups: creating and removing them, seeing their state, and mending it.

mod dead;
mod dead_count;
mod erase;
mod explain;
mod export;
mod export_parts;
mod export_state;
mod group;
mod import;
mod import_state;
mod lag;
mod locate;
mod pending;
mod reclaim;
mod redrive;
mod reject;
mod retention;
mod settings;
mod state;
mod steer;
mod stream;

pub use dead::{DeadLetter, DeadLetters};
pub use erase::{Erase, Erased};
pub use explain::{Explain, Explanation};
pub use export::{Export, ExportStream, Manifest};
pub use group::{CreateGroup, GroupInfo};
pub(crate) use group::{delete_group, groups};
pub(crate) use import::import;
pub(crate) use lag::lags;
pub use lag::{HeldUp, Lag, PartitionLag};
pub use pending::{Pending, PendingEvent};
pub use reclaim::Reclaim;
pub use redrive::Redriven;
pub use reject::Reject;
pub use retention::{Retain, Retention, Trim};
pub(crate) use settings::{Given, settings_methods};
pub use state::EventState;
pub(crate) use steer::replace as replace_group;
pub use steer::{SeekGroup, Sought, UpdateGroup};
pub use stream::{CreateStream, PartitionInfo, StreamInfo};
pub(crate) use stream::{delete_stream, index_field, stream_info, streams};

use crate::{Error, ErrorKind};

/// Makes awaiting a builder call its `run`, in a task of the log's own.
macro_rules! awaitable {
    ($builder:ty => $answer:ty) => {
        impl IntoFuture for $builder {
            type Output = $crate::Result<$answer>;
            type IntoFuture = futures::future::BoxFuture<'static, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                Box::pin(async move { self.link.clone().run(|link| self.run(link)).await })
            }
        }
    };
}
use awaitable;

/// The error for creating what exists with another value of `setting`.
fn differs(
    what: &str,
    setting: &str,
    is: impl std::fmt::Display,
    asked: impl std::fmt::Display,
) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!(
            "{what} exists with {setting} {is}, not {asked}; creating it again cannot change a \
             setting, so give the same value or leave the setting out"
        ),
    )
}
