//! A result that can be printed either way.

use rheo_core::json::Object;
use serde_json::Value;

use super::Printable;

/// Named values in order: the members of a JSON line, or the columns of a table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Row {
    /// The JSON object, without its braces.
    members: Vec<u8>,
    cells: Vec<(&'static str, String)>,
}

impl Row {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// A row with the JSON members that `form` adds, and no columns yet.
    pub(crate) fn json(form: impl FnOnce(Object<'_>) -> Object<'_>) -> Self {
        let mut object = Vec::new();
        form(Object::new(&mut object)).end();
        Self { members: object[1..object.len() - 1].into(), cells: Vec::new() }
    }

    /// Adds a value to both forms.
    pub(crate) fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.members.extend((!self.members.is_empty()).then_some(b','));
        self.members.extend(format!("\"{name}\":{value}").bytes());
        self.cell(name, value)
    }

    /// Adds a column to the table alone.
    pub(crate) fn cell(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.cells.push((name, shown(value.into())));
        self
    }

    /// Its JSON form, to be a member of another row.
    pub(crate) fn to_json(&self) -> Value {
        let mut line = Vec::new();
        self.write_json(&mut line);
        serde_json::from_slice(&line).unwrap_or_default()
    }
}

/// A value as a table shows it. Nothing is a dash, and an array has commas.
fn shown(value: Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(is) => if is { "yes" } else { "no" }.into(),
        Value::String(text) => text,
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.into_iter().map(shown).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

impl Printable for Row {
    fn write_json(&self, line: &mut Vec<u8>) {
        line.push(b'{');
        line.extend_from_slice(&self.members);
        line.push(b'}');
    }

    fn cells(&self) -> Vec<(&'static str, String)> {
        self.cells.clone()
    }
}
