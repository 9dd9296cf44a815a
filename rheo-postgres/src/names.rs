//! The name of Rheo's schema.

use rheo_core::{Error, ErrorKind, Result};

/// Postgres would cut a longer name short in silence.
const NAME_BYTES: usize = 63;

/// A schema's name that is safe inside any SQL: in double quotes, in a literal, in a function's
/// body and in a format string.
pub(crate) struct Schema {
    name: String,
    /// What stands in for `rheo.`.
    prefix: String,
}

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let plain = |character: char| character.is_alphanumeric() || "_-".contains(character);
        let fault = if name.is_empty() || name.len() > NAME_BYTES || !name.chars().all(plain) {
            format!("it takes 1 to {NAME_BYTES} bytes of letters, digits, _ and -")
        } else if name.starts_with("pg_") {
            "Postgres keeps names that start with pg_ for itself".to_owned()
        } else {
            return Ok(Self { name: name.to_owned(), prefix: format!("\"{name}\".") });
        };
        Err(Error::new(ErrorKind::Invalid, format!("{name:?} cannot name Rheo's schema: {fault}")))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Puts this schema wherever `sql` says `rheo.`.
    pub(crate) fn qualify(&self, sql: &str) -> String {
        sql.replace("rheo.", &self.prefix)
    }
}
