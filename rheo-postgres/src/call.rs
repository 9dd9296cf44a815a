//! One statement and its arguments.

use std::{borrow::Cow, time::Duration};

use sqlx::{
    Arguments, Encode, Postgres, Type,
    error::BoxDynError,
    postgres::{PgArguments, PgBindIterExt, PgHasArrayType},
};

/// The slowest link over which a large write should still get through.
const BYTES_A_SECOND: usize = 1 << 20;

/// Whether a call that fails halfway can leave anything in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
}

/// A statement, in which `rheo.` stands for the schema, and its arguments.
pub(crate) struct Call {
    pub(crate) sql: Cow<'static, str>,
    pub(crate) effect: Effect,
    /// `None` for a script, which is sent as plain text.
    pub(crate) arguments: Result<Option<PgArguments>, BoxDynError>,
    /// Roughly how many bytes it sends.
    pub(crate) bytes: usize,
    /// How many times the usual timeout it is given.
    patience: u32,
    bulk: bool,
}

impl Call {
    pub(crate) fn read(sql: impl Into<Cow<'static, str>>) -> Self {
        let arguments = Ok(Some(PgArguments::default()));
        Self {
            sql: sql.into(),
            effect: Effect::Read,
            arguments,
            bytes: 0,
            patience: 1,
            bulk: false,
        }
    }

    pub(crate) fn write(sql: impl Into<Cow<'static, str>>) -> Self {
        Self { effect: Effect::Write, ..Self::read(sql) }
    }

    /// DDL or upkeep that is safe to run again, and is not worth preparing.
    pub(crate) fn script(sql: impl Into<Cow<'static, str>>) -> Self {
        Self { arguments: Ok(None), ..Self::read(sql) }
    }

    pub(crate) fn bind<'q>(mut self, value: impl Encode<'q, Postgres> + Type<Postgres>) -> Self {
        if let Ok(Some(arguments)) = &mut self.arguments
            && let Err(error) = arguments.add(value)
        {
            self.arguments = Err(error);
        }
        self
    }

    /// Binds an array, with no copy made on the way.
    pub(crate) fn bind_each<'q, T>(self, values: impl Iterator<Item = T>) -> Self
    where
        T: Encode<'q, Postgres> + Type<Postgres> + PgHasArrayType,
    {
        self.bind(values.bind_iter())
    }

    /// Binds an array, or null in place of an array of nulls.
    pub(crate) fn bind_any<'q, T>(
        self,
        values: impl Iterator<Item = Option<T>> + Clone + 'q,
    ) -> Self
    where
        T: Encode<'q, Postgres> + Type<Postgres> + PgHasArrayType + 'q,
    {
        let any = values.clone().any(|value| value.is_some());
        self.bind(any.then(|| values.bind_iter()))
    }

    /// Makes a `SELECT` fail on a standby. A procedure sees to that itself.
    pub(crate) fn on_primary(mut self) -> Self {
        let is_query = self.effect == Effect::Read && self.sql.starts_with("SELECT");
        if is_query && matches!(self.arguments, Ok(Some(_))) {
            self.sql =
                format!("SELECT * FROM ({}) asked WHERE rheo._on_primary()", self.sql).into();
        }
        self
    }

    /// Gives it `times` the usual timeout.
    pub(crate) fn patience(self, times: u32) -> Self {
        Self { patience: times, ..self }
    }

    /// Marks a call that an application can make many of at once, and that may be slow.
    pub(crate) fn bulk(self) -> Self {
        Self { bulk: true, ..self }
    }

    /// Whether it must leave some connections to the calls that keep leases alive.
    pub(crate) fn is_bulk(&self) -> bool {
        self.bulk || self.patience > 1
    }

    pub(crate) fn is_large(&self) -> bool {
        self.bytes >= BYTES_A_SECOND
    }

    pub(crate) fn timeout(&self, usual: Duration) -> Duration {
        usual * self.patience + Duration::from_secs((self.bytes / BYTES_A_SECOND) as u64)
    }
}
