//! Statements that are put together at run time.

use rusqlite::{Connection, Params, params_from_iter, types::Value};

/// Part of a statement, with the values of its `?`s. What users wrote goes in the values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sql {
    pub(crate) text: String,
    values: Vec<Value>,
}

impl Sql {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), values: Vec::new() }
    }

    /// Adds text.
    pub(crate) fn then(mut self, text: &str) -> Self {
        self.text.push_str(text);
        self
    }

    /// Gives the next `?` its value.
    pub(crate) fn with(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Adds another part.
    pub(crate) fn join(mut self, other: &Self) -> Self {
        self.values.extend_from_slice(&other.values);
        self.then(&other.text)
    }

    /// Runs it, and returns the first value of its first row.
    pub(crate) fn number(&self, connection: &Connection) -> rusqlite::Result<i64> {
        connection.prepare_cached(&self.text)?.query_row(self.params(), |row| row.get(0))
    }

    pub(crate) fn params(&self) -> impl Params + '_ {
        params_from_iter(&self.values)
    }
}

/// `text` as a string literal, for the definition of an index, which cannot take values.
pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
