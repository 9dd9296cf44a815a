//! Creating, describing and removing streams and groups, and looking into their state.

mod dead;
mod group;
mod lag;
mod settings;
mod stream;

pub use dead::{DeadLetter, DeadLetters};
pub use group::{CreateGroup, GroupInfo};
pub(crate) use group::{delete_group, groups};
pub(crate) use lag::lags;
pub use lag::{HeldUp, Lag, PartitionLag};
pub use stream::{CreateStream, PartitionInfo, StreamInfo};
pub(crate) use stream::{delete_stream, stream_info, streams};

use crate::{Error, ErrorKind};

/// The error for creating what exists with another value of `setting`.
fn differs(
    what: &str,
    setting: &str,
    is: impl std::fmt::Display,
    asked: impl std::fmt::Display,
) -> Error {
    Error::new(ErrorKind::Conflict, format!("{what} exists with {setting} {is}, not {asked}"))
}
