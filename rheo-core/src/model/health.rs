//! What is wrong with a log, if anything.

use std::fmt;

use crate::{Error, Result};

/// The answer of [`Log::health`](crate::Log::health).
#[derive(Clone, Debug)]
#[must_use]
pub struct Health {
    problems: Vec<Problem>,
}

/// Something that needs an operator. It displays as its cause and its remedy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Problem {
    /// The database does not answer, or does not take this log's writes.
    Database(Error),
    /// A table's changes are not all reaching their stream.
    Capture {
        /// The table, as it is spelled in SQL.
        table: String,
        /// The stream that it should feed.
        stream: String,
        /// The cause and the remedy.
        fault: String,
    },
}

impl Health {
    pub(crate) fn new(found: Result<Vec<Problem>>) -> Self {
        Self { problems: found.unwrap_or_else(|error| vec![Problem::Database(error)]) }
    }

    /// Whether there is no problem.
    pub fn is_ok(&self) -> bool {
        self.problems.is_empty()
    }

    /// Every problem, the database's first.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(error) => error.fmt(f),
            Self::Capture { table, fault, .. } => {
                write!(f, "the capture of {table} is broken: {fault}")
            }
        }
    }
}
