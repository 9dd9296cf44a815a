//! Which of a row's values go into an event, and how.

use rheo_core::Result;

use super::{
    SentColumn,
    json::{self, Form},
};
use crate::{catalog, protocol::Value, remedy::start_again, session::Session, state::Definition};

/// The table's columns at one time.
#[derive(Debug)]
pub(crate) struct Layout {
    /// How many values a row has.
    pub(crate) width: usize,
    /// Where the key's values are among them, in the key's order.
    pub(crate) key: Vec<usize>,
    /// The columns that are kept, in the order in which `jsonb` has an object's members.
    pub(super) fields: Vec<Field>,
}

#[derive(Debug)]
pub(super) struct Field {
    /// Where its value is in a row.
    pub(super) index: usize,
    /// As a JSON string.
    pub(super) name: Vec<u8>,
    pub(super) form: Form,
}

impl Layout {
    pub(crate) async fn new(
        session: &mut Session,
        capture: &Definition,
        columns: &[SentColumn],
    ) -> Result<Self> {
        let ids = Vec::from_iter(columns.iter().map(|column| i64::from(column.type_id)));
        let types = catalog::types(session, ids).await?;

        let place = |number: &i16| columns.iter().position(|it| it.number == Some(*number));
        let Some(key) = capture.key.iter().map(place).collect::<Option<Vec<_>>>() else {
            return Err(start_again("a column of its primary key was dropped"));
        };
        let mut kept = Vec::from_iter(columns.iter().enumerate().filter(|(index, column)| {
            key.contains(index)
                || capture.keeps(column.number.filter(|_| !column.is_guess), &column.name)
        }));
        kept.sort_by_key(|&(_, column)| (column.name.len(), &column.name));
        let fields = kept.into_iter().map(|(index, column)| {
            let mut name = Vec::new();
            json::string(&column.name, &mut name);
            // A type that has been dropped has left only its text.
            let facts = types.iter().find(|facts| facts.id == column.type_id);
            Field { index, name, form: facts.map_or(Form::String, Form::of) }
        });
        Ok(Self { width: columns.len(), fields: fields.collect(), key })
    }

    /// Whether `row` has anything but nulls around its key.
    pub(crate) fn has_more_than_key(&self, row: &[Value<'_>]) -> bool {
        row.iter()
            .enumerate()
            .any(|(index, value)| *value != Value::Null && !self.key.contains(&index))
    }

    pub(super) fn can_nest(&self) -> bool {
        self.fields.iter().any(|field| matches!(field.form, Form::Json | Form::Converted(_)))
    }
}
