//! What scenarios find, and how it is saved, printed, drawn and checked.

mod chart;
mod check;
mod finding;
mod results;
mod size;
mod spread;
mod table;

pub(crate) use chart::chart;
pub(crate) use check::check;
pub(crate) use finding::{Finding, Series, Target, Unit};
pub(crate) use results::{Outcome, Results, Sheet};
pub(crate) use size::Size;
pub(crate) use spread::Spread;
pub(crate) use table::table;
