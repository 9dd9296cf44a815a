//! The commands that mend a capture, written out so that they can be pasted into a shell.
//!
//! They must name the omitted columns as those are called when the message is shown. So a fault is
//! raised and stored without them, and is [completed](Commands::complete) on its way to the user.

use std::fmt;

use rheo_core::{Error, ErrorKind};

use crate::state::Definition;

/// The end of a fault that has yet to be completed.
const START_AGAIN: &str = ". The capture must start again";

/// A `cause` of missed changes, whose only remedy is to remove the capture and add it again.
pub(crate) fn start_again(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Diverged, format!("{cause}{START_AGAIN}"))
}

/// The cause in `fault`, if that came from [`start_again`].
pub(crate) fn cause_of_restart(fault: &str) -> Option<&str> {
    fault.strip_suffix(START_AGAIN)
}

/// A capture, with today's names for its table and for the columns that it leaves out.
pub(crate) struct Commands<'a> {
    pub(crate) capture: &'a Definition,
    pub(crate) table: &'a str,
    pub(crate) omitted: Vec<String>,
}

impl Commands<'_> {
    /// `--stream` is required, and comes last. So a command that is cut short, as by a line break in
    /// a table, fails instead of running without an `--omit`.
    pub(crate) fn add(&self, backfill: bool) -> String {
        let omit = String::from_iter(self.omitted.iter().map(|name| option("omit", name)));
        let backfill = if backfill { " --backfill" } else { "" };
        let (table, stream) = (quoted(self.table), option("stream", &self.capture.stream));
        format!("`rheo capture add {table}{omit}{}{backfill}{stream}`", self.via())
    }

    /// `fault`, with the commands if it came from [`start_again`].
    pub(crate) fn complete(&self, fault: &str) -> String {
        let Some(cause) = cause_of_restart(fault) else { return fault.to_owned() };
        let remove = format!("`rheo capture remove {}{}`", quoted(&self.capture.table), self.via());
        format!("{cause}. To start again, run {remove}, and then {}", self.add(true))
    }

    fn via(&self) -> String {
        let source = self.capture.source.as_ref().map(|address| option("source", &address.url));
        format!(" --via wal{}", source.unwrap_or_default())
    }
}

/// It begins with a space.
fn option(name: &str, value: &str) -> String {
    // Otherwise such a value would be taken for an option.
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!(" --{name}{separator}{}", quoted(value))
}

fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
