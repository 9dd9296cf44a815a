//! The schema: its name, its versions, and setting it up.

use rheo_core::{Error, ErrorKind, Result};

use crate::{call::Call, connection::Database, error};

/// The SQL that takes the schema to each format from the one before. What has been released is
/// never changed.
const MIGRATIONS: [&str; 1] = [concat!(
    include_str!("../sql/v1/tables.sql"),
    include_str!("../sql/v1/values.sql"),
    include_str!("../sql/v1/transaction.sql"),
    include_str!("../sql/v1/catalog.sql"),
    include_str!("../sql/v1/append.sql"),
    include_str!("../sql/v1/outbox.sql"),
    include_str!("../sql/v1/read.sql"),
    include_str!("../sql/v1/ledger.sql"),
    include_str!("../sql/v1/dead.sql"),
    include_str!("../sql/v1/retention.sql"),
    include_str!("../sql/v1/projection.sql"),
    include_str!("../sql/v1/interface.sql"),
    include_str!("../sql/v1/views.sql"),
    include_str!("../sql/v1/capture.sql"),
    include_str!("../sql/v1/capture_setup.sql"),
    include_str!("../sql/v1/roles.sql"),
)];

/// The first with `xid8` and `gen_random_uuid`.
const OLDEST_SERVER: i32 = 130_000;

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

    /// One statement that applies whichever migrations are missing.
    pub(crate) fn script(&self) -> String {
        self.qualify(&migrate())
    }
}

fn migrate() -> String {
    let steps = MIGRATIONS.iter().zip(1..).map(|(sql, version)| {
        format!(
            "IF NOT EXISTS (SELECT FROM rheo.formats WHERE version = {version}) THEN\n\n{sql}\n\
             INSERT INTO rheo.formats (version) VALUES ({version});\nEND IF;\n"
        )
    });
    include_str!("../sql/migrate.sql").replace("-- The migrations.\n", &steps.collect::<String>())
}

/// Checks the server, and brings the schema up to date if it may. One that is runs no DDL.
pub(crate) async fn prepare(db: &Database, create: bool) -> Result<()> {
    let (place, name) = (&db.place, db.schema.name());
    let mut found = version(db).await?;
    if found < MIGRATIONS.len() && create {
        // One message, and so one transaction, which a frozen client cannot hold open. Its level
        // lets it see the work of whoever held the lock before. Many may be waiting in line.
        let sql = format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n{}", migrate());
        db.run(Call::script(sql).patience(6)).await.map_err(|error| not_set_up(db, error))?;
        found = version(db).await?;
    }
    let known = MIGRATIONS.len();
    if found > known {
        let message = format!(
            "{place}: schema {name:?} has format {found}, written by a newer Rheo; this one reads \
             up to format {known}, so upgrade it"
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    } else if found < known {
        let state = if found == 0 { "holds no Rheo log" } else { "has an older format" };
        let message = format!("{place}: schema {name:?} {state}; set it up with `rheo migrate`");
        Err(Error::new(ErrorKind::NotFound, message))
    } else {
        Ok(())
    }
}

/// The schema's format, or 0 if it is not set up.
async fn version(db: &Database) -> Result<usize> {
    let call = Call::read(
        "SELECT current_setting('server_version_num')::integer, \
                current_setting('server_encoding'), \
                EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'formats')",
    );
    let (server, encoding, exists): (i32, String, bool) = db
        .one(call.bind(db.schema.name()), |row| Ok((row.next()?, row.next()?, row.next()?)))
        .await?;
    let fault = if server < OLDEST_SERVER {
        format!("the server is version {}; Rheo needs 13 or later", server / 10_000)
    } else if encoding != "UTF8" {
        format!("the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    } else if exists {
        let call = Call::read("SELECT coalesce(max(version), 0) FROM rheo.formats");
        return db.one(call, |row| Ok(row.next::<i32>()?.try_into().unwrap_or(0))).await;
    } else {
        return Ok(0);
    };
    Err(Error::new(ErrorKind::Unsupported, format!("{}: {fault}", db.place)))
}

fn not_set_up(db: &Database, error: Error) -> Error {
    let (kind, cause) = match error::code(&error) {
        Some("42501") => (
            ErrorKind::Denied,
            "the role may not create it; grant it CREATE on the database or on that schema, or \
             have an owner run what `rheo migrate --print` shows",
        ),
        Some("42P07" | "42710" | "42723") => (
            ErrorKind::Conflict,
            "it already has something under a name that Rheo uses; give Rheo a schema of its own",
        ),
        _ => return error,
    };
    let message = format!("{}: schema {:?} cannot be set up: {cause}", db.place, db.schema.name());
    Error::new(kind, message).with_source(error)
}
