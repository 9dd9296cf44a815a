//! A result that can be printed either way.

use std::time::Duration;

use serde_json::Value;

use super::{Printable, text};

/// Named values in order: the members of a JSON line, or the columns of a table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Row {
    members: Vec<(String, Value)>,
    cells: Vec<(&'static str, String)>,
}

impl Row {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// Adds a value to both forms. `None` is `null` in JSON and a dash in a table.
    pub(crate) fn with(self, name: &'static str, value: impl Into<Value>) -> Self {
        let value = value.into();
        let shown = match &value {
            Value::Null => "-".into(),
            Value::Bool(is) => if *is { "yes" } else { "no" }.into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        self.cell(name, shown).member(name, value)
    }

    /// Adds a duration, which JSON has as a number called `NAME_seconds`.
    pub(crate) fn duration(self, name: &'static str, value: impl Into<Option<Duration>>) -> Self {
        let value = value.into();
        let seconds = value.map(|value| value.as_millis() as f64 / 1000.0);
        self.cell(name, value.map_or("-".into(), text::duration))
            .member(&format!("{name}_seconds"), seconds)
    }

    /// Adds an array, which a table shows with commas.
    pub(crate) fn list<T>(self, name: &'static str, items: impl IntoIterator<Item = T>) -> Self
    where
        T: Into<Value> + ToString,
    {
        let items = Vec::from_iter(items);
        let shown = items.iter().map(T::to_string).collect::<Vec<_>>().join(", ");
        self.cell(name, if items.is_empty() { "-".into() } else { shown }).member(name, items)
    }

    /// Adds a value to the JSON form alone.
    pub(crate) fn member(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.members.push((name.into(), value.into()));
        self
    }

    /// Adds a column to the table alone.
    pub(crate) fn cell(mut self, name: &'static str, shown: impl Into<String>) -> Self {
        self.cells.push((name, shown.into()));
        self
    }
}

impl Printable for Row {
    fn write_json(&self, line: &mut Vec<u8>) {
        let members = self.members.iter().map(|(name, value)| format!("\"{name}\":{value}"));
        line.extend(format!("{{{}}}", members.collect::<Vec<_>>().join(",")).bytes());
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        self.cells.clone()
    }
}
