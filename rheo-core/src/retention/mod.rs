//! Removing old events: finding where a policy cuts, trimming to there, and doing so unasked.

mod cut;
mod enforcer;
mod tombstones;
mod trim;

pub(crate) use enforcer::{EnforcerGuard, Enforcers};
pub(crate) use tombstones::delete_tombstones;
pub use trim::Trimmed;
pub(crate) use trim::{TrimOptions, delete_trimmed, drop_from_pages, holds_state, raise_floors};
