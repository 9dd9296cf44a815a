//! The values that everything else is made of.

mod appended;
pub(crate) mod derive;
pub(crate) mod envelope;
mod event;
mod health;
pub(crate) mod ids;
pub mod limits;
mod position;
mod record;
pub(crate) mod time;
mod typed;

pub use appended::Appended;
pub(crate) use event::{ERASED_PAYLOAD, Extras};
pub use event::{Event, Format};
pub use health::{Health, Problem};
pub use position::Position;
pub(crate) use position::{key_hash, partition_of};
pub use record::Record;
