//! From rows as the WAL has them to events that are the same as those of trigger capture.

mod columns;
mod convert;
mod event;
mod json;
mod layout;
mod screen;

use std::sync::Arc;

pub(crate) use columns::{SentColumn, identify};
pub(crate) use convert::convert;
pub(crate) use event::{EventMaker, partition_of};
pub(crate) use layout::Layout;
pub(crate) use screen::screen;

use crate::{
    protocol::{Operation, Value},
    state::Mark,
};

/// How many ordinals a change takes. One that changes a key makes two events.
pub(crate) const ORDINALS: u64 = 2;

/// A committed change to the captured table.
#[derive(Debug)]
pub(crate) struct Change<'a> {
    /// That of its first event.
    pub(crate) mark: Mark,
    pub(crate) xid: u32,
    /// `None` for a `TRUNCATE`.
    pub(crate) rows: Option<Rows<'a>>,
}

/// One row, before and after.
#[derive(Debug)]
pub(crate) struct Rows<'a> {
    pub(crate) layout: Arc<Layout>,
    pub(crate) operation: Operation,
    pub(crate) old: Option<Row<'a>>,
    pub(crate) new: Option<Row<'a>>,
    pub(crate) is_backfill: bool,
}

#[derive(Debug)]
pub(crate) struct Row<'a> {
    /// One for each of the layout's columns.
    values: Vec<Value<'a>>,
    /// If not, only the key is known.
    is_whole: bool,
    /// Whether it has JSON that `jsonb` cannot hold.
    is_unfit: bool,
}

impl<'a> Row<'a> {
    pub(crate) fn new(values: Vec<Value<'a>>, is_whole: bool) -> Self {
        Self { values, is_whole, is_unfit: false }
    }
}
