//! Runs calls: each on a connection of its own, within a timeout, with its failure put in words.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::TryStreamExt;
use rheo_core::{Error, ErrorKind, Result};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::time::timeout;

use crate::{
    call::{Call, Effect},
    error::{self, Fault},
    names::Schema,
    pool::Pool,
    row::Columns,
};

/// Rheo's schema in one database.
pub(crate) struct Database {
    pub(crate) pool: Pool,
    pub(crate) schema: Schema,
    pub(crate) timeout: Duration,
    /// The server and the database, for messages. It has no password.
    pub(crate) place: String,
    met_primary: AtomicBool,
    is_migrated: AtomicBool,
}

impl Database {
    pub(crate) fn new(pool: Pool, schema: Schema, timeout: Duration) -> Self {
        let place = format!("Postgres at {pool}");
        let (met_primary, is_migrated) = Default::default();
        Self { pool, schema, timeout, place, met_primary, is_migrated }
    }

    pub(crate) fn found_migrated(&self) {
        self.is_migrated.store(true, Ordering::Relaxed);
    }

    /// Whether the schema has been seen to have every step, and so today's routines.
    pub(crate) fn is_migrated(&self) -> bool {
        self.is_migrated.load(Ordering::Relaxed)
    }

    /// From now on no standby is believed. One that is about to be promoted has every commit, but
    /// until it has replayed them it looks like a log that has gone backwards.
    pub(crate) fn met_primary(&self) {
        self.met_primary.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_met_primary(&self) -> bool {
        self.met_primary.load(Ordering::Relaxed)
    }

    /// Runs `call` and reads each row of its answer.
    pub(crate) async fn all<T>(
        &self,
        call: Call,
        read: impl FnMut(&mut Columns<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let call = if self.has_met_primary() { call.on_primary() } else { call };
        let (effect, limit, large) = (call.effect, call.timeout(self.timeout), call.is_large());
        let mut lent = match timeout(self.timeout, self.pool.lend(call.is_bulk())).await {
            Ok(Ok(lent)) => lent,
            Ok(Err(error)) => return Err(Fault::of(error, Effect::Read).error(&self.place)),
            Err(_) => return Err(error::no_connection(&self.place, self.timeout)),
        };
        let fault = match timeout(limit, self.send(lent.connection(), call, read)).await {
            Ok(Ok(rows)) => {
                if large {
                    lent.connection().shrink_buffers();
                }
                if effect == Effect::Write {
                    self.met_primary();
                }
                lent.give_back(self.timeout);
                return rows;
            }
            Ok(Err(error)) => Fault::of(error, effect),
            Err(_) => Fault::timeout(limit, effect),
        };
        if fault.spoils_connection() {
            self.pool.forget();
        } else {
            lent.give_back(self.timeout);
        }
        Err(fault.error(&self.place))
    }

    /// Runs a call whose answer is one row, as a procedure's is.
    pub(crate) async fn one<T>(
        &self,
        call: Call,
        read: impl FnMut(&mut Columns<'_>) -> Result<T>,
    ) -> Result<T> {
        let row = self.all(call, read).await?.pop();
        row.ok_or_else(|| Error::new(ErrorKind::Corrupt, format!("{} sent no answer", self.place)))
    }

    /// Runs a call whose answer, if it has one, is of no interest.
    pub(crate) async fn run(&self, call: Call) -> Result<()> {
        self.all(call, |_| Ok(())).await.map(drop)
    }

    /// Runs `call` on the application's connection, whose timeouts are the application's affair.
    pub(crate) async fn all_on<T>(
        &self,
        connection: &mut PgConnection,
        call: Call,
        read: impl FnMut(&mut Columns<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let effect = call.effect;
        let answer = self.send(connection, call, read).await;
        answer.map_err(|error| Fault::of(error, effect).error(&self.place))?
    }

    /// The outer error is the driver's, and the inner is a row that could not be read.
    async fn send<T>(
        &self,
        connection: &mut PgConnection,
        call: Call,
        mut read: impl FnMut(&mut Columns<'_>) -> Result<T>,
    ) -> sqlx::Result<Result<Vec<T>>> {
        // Users' text is always an argument. The schema's name is checked and quoted.
        let sql = AssertSqlSafe(self.schema.qualify(&call.sql));
        let mut rows = match call.arguments.map_err(sqlx::Error::Encode)? {
            Some(arguments) => connection.fetch(sqlx::query_with(sql, arguments)),
            None => connection.fetch(sqlx::raw_sql(sql)),
        };
        let mut answer = Ok(Vec::new());
        while let Some(row) = rows.try_next().await? {
            if let Ok(values) = &mut answer {
                match read(&mut Columns::new(&row)) {
                    Ok(value) => values.push(value),
                    Err(error) => answer = Err(error),
                }
            }
        }
        Ok(answer)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, schema {:?}", self.place, self.schema.name())
    }
}
