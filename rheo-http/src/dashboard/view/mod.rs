//! The parts that screens are made of. Maud escapes all text that goes into them.

mod assets;
mod chart;
mod format;
pub(super) mod guide;
mod layout;
mod parts;
mod payload;
mod trouble;

pub(super) use assets::ASSETS;
pub(super) use chart::{chart, sparkline};
pub(super) use format::{count, duration, number, position_label, rate, size, text, time, times};
pub(super) use layout::{Screen, problem_page};
pub(super) use parts::{
    event_link, facts, field, fitted, hidden, key_link, live_section, note, pager, section, table,
    tile,
};
pub(super) use payload::{payload, preview};
pub(super) use trouble::{badges, held_up, trouble_item};
