//! A place in a query's results.

use std::{fmt, str::FromStr};

use jiff::Timestamp;

use crate::{Error, Position, Record};

/// Where a page of results ended. It stays good when events are appended or trimmed, and its text
/// form is safe in a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bookmark {
    time: Timestamp,
    position: Position,
}

impl Bookmark {
    pub(crate) fn new(time: Timestamp, position: Position) -> Self {
        Self { time, position }
    }

    /// The time of the last record seen.
    pub fn time(self) -> Timestamp {
        self.time
    }

    /// The position of the last record seen.
    pub fn position(self) -> Position {
        self.position
    }
}

impl From<&Record> for Bookmark {
    fn from(record: &Record) -> Self {
        Self::new(record.time(), record.position())
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.position, self.time.as_microsecond())
    }
}

impl FromStr for Bookmark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (position, time) = text.split_once('@')?;
            let time = Timestamp::from_microsecond(time.parse().ok()?).ok()?;
            Some(Self::new(time, position.parse().ok()?))
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is not a bookmark; give it exactly as the earlier query returned it"
            ))
        })
    }
}
