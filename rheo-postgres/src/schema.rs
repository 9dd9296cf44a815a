//! The schema: the steps that make it, and applying those steps.
//!
//! Tables and types change by the numbered steps in `sql/steps/`. Routines and views have one
//! definition each, today's, which replaces the stored one after any step. So a change to a routine
//! needs a step that has not been released, if only an empty one.

use rheo_core::{
    Error, ErrorKind, Result,
    store::{Ladder, Level, Migrator, Step, async_trait},
};

use crate::{call::Call, connection::Database, error, names::Schema};

const LADDER: Ladder<&str> = Ladder(&[
    Step { format: 1, change: include_str!("../sql/steps/1.sql") },
    Step { format: 1, change: include_str!("../sql/steps/2.sql") },
]);

/// Processes of older releases go on calling these, so a routine keeps its arguments and results
/// until a step raises the format.
const ROUTINES: &[&str] = &[
    include_str!("../sql/routines/values.sql"),
    include_str!("../sql/routines/transaction.sql"),
    include_str!("../sql/routines/catalog.sql"),
    include_str!("../sql/routines/append.sql"),
    include_str!("../sql/routines/append_shared.sql"),
    include_str!("../sql/routines/outbox.sql"),
    include_str!("../sql/routines/read.sql"),
    include_str!("../sql/routines/announce.sql"),
    include_str!("../sql/routines/ledger.sql"),
    include_str!("../sql/routines/page.sql"),
    include_str!("../sql/routines/dead.sql"),
    include_str!("../sql/routines/retention.sql"),
    include_str!("../sql/routines/projection.sql"),
    include_str!("../sql/routines/interface.sql"),
    include_str!("../sql/routines/roles.sql"),
    include_str!("../sql/routines/capture_row.sql"),
    include_str!("../sql/routines/capture_order.sql"),
    include_str!("../sql/routines/capture.sql"),
    include_str!("../sql/routines/capture_health.sql"),
    include_str!("../sql/routines/capture_setup.sql"),
    include_str!("../sql/routines/capture_backfill.sql"),
];

/// The last step at which a view changed. Replacing a view waits for all who are reading it, so
/// unlike the routines they are left alone when they can be.
const VIEWS_CHANGED: u32 = 1;

/// The first with `xid8` and `gen_random_uuid`.
const OLDEST_SERVER: i32 = 130_000;

/// One statement that applies whichever steps `schema` lacks.
pub(crate) fn script_for(schema: &Schema) -> String {
    schema.qualify(&script())
}

fn script() -> String {
    let before = |step: u32, sql: &str| format!("IF _step < {step} THEN\n\n{sql}\nEND IF;\n");
    let mut changes = Vec::new();
    for (Level { step, format }, change) in LADDER.steps() {
        let record = format!("INSERT INTO rheo.formats VALUES ({format});");
        let record = if format == step { &record } else { "" };
        changes.push(before(step, &format!("{change}\n{record}")));
    }
    // In a new schema, whatever has one of these names is somebody else's, and must not be replaced.
    let definitions =
        ROUTINES.join("\n") + "\n" + &before(VIEWS_CHANGED, include_str!("../sql/views.sql"));
    changes.push(format!("{}\n{definitions}", before(1, include_str!("../sql/taken.sql"))));
    changes.push(before(2, include_str!("../sql/adopt_captures.sql")));
    changes.push(include_str!("../sql/rights.sql").to_owned());
    include_str!("../sql/migrate.sql")
        .replace("{top}", &LADDER.top().step.to_string())
        .replace("{format}", &LADDER.top().format.to_string())
        .replace("{changes}", &changes.join("\n").replace("{names}", &names(&definitions)))
}

/// The names of the routines and views that `definitions` define, with commas between.
fn names(definitions: &str) -> String {
    let names = definitions
        .split("CREATE OR REPLACE ")
        .skip(1)
        .filter_map(|definition| definition.split_once("rheo.")?.1.split(['(', ' ']).next());
    names.collect::<Vec<_>>().join(",")
}

/// Checks the server, and brings the schema up to date if it may. One that is runs no DDL.
pub(crate) async fn prepare(db: &Database, create: bool) -> Result<()> {
    db.open(create).await?;
    // The first release's routines move staged events at any look, which would damage a replica.
    let call = Call::read(
        "SELECT FROM pg_subscription_rel \
         WHERE srrelid = to_regclass('rheo.staged') AND to_regclass('rheo.level') IS NULL",
    );
    if db.all(call, |_| Ok(())).await?.is_empty() {
        return Ok(());
    }
    let message = format!(
        "{} is a logical replica of an older format, which even a read could damage; run `rheo \
         migrate` on it",
        db.subject()
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Fails unless the schema has had every step. It applies none.
pub(crate) async fn check_current(db: &Database) -> Result<()> {
    if db.level().await?.step >= LADDER.top().step {
        return Ok(());
    }
    let message = format!("{} is from an older Rheo; run `rheo migrate`", db.subject());
    Err(Error::new(ErrorKind::Unsupported, message))
}

#[async_trait]
impl Migrator for Database {
    type Change = &'static str;

    const LADDER: Ladder<&'static str> = LADDER;

    fn subject(&self) -> String {
        format!("{}: schema {:?}", self.place, self.schema.name())
    }

    async fn level(&self) -> Result<Level> {
        let call = Call::read(
            "SELECT current_setting('server_version_num')::integer, \
                    current_setting('server_encoding'), count(*) \
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
             WHERE nspname = $1 AND (relname, relkind) IN (('formats', 'r'), ('level', 'v'))",
        );
        let (server, encoding, tables): (i32, String, i64) = self
            .one(call.bind(self.schema.name()), |row| Ok((row.next()?, row.next()?, row.next()?)))
            .await?;
        check_server(self, server, &encoding)?;
        let sql = match tables {
            0 => return Ok(Level::default()),
            // The first release had no view. A dump of the schema alone leaves `formats` empty.
            1 => "SELECT 1, coalesce(max(version), 1) FROM rheo.formats",
            _ => {
                "SELECT step, greatest(format, (SELECT max(version) FROM rheo.formats)) \
                 FROM rheo.level"
            }
        };
        let (step, format): (i32, i32) =
            self.one(Call::read(sql), |row| Ok((row.next()?, row.next()?))).await?;
        if step.unsigned_abs() >= LADDER.top().step {
            self.found_migrated();
        }
        Ok(Level { step: step.unsigned_abs(), format: format.unsigned_abs() })
    }

    /// The script finds out again which steps are missing, once it holds the lock.
    async fn apply(&self, steps: &[(Level, &'static &'static str)]) -> Result<()> {
        // One message, and so one transaction, which a frozen client cannot hold open. Its level
        // lets it see the work of whoever held the lock before. Many may be waiting in line.
        let sql = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\nSET LOCAL statement_timeout = 0;\n{}",
            script()
        );
        let is_new = steps.len() == LADDER.0.len();
        self.run(Call::script(sql).patience(6))
            .await
            .map_err(|error| refusal(self, is_new, error))?;
        self.found_migrated();
        Ok(())
    }
}

fn check_server(db: &Database, version: i32, encoding: &str) -> Result<()> {
    let fault = if version < OLDEST_SERVER {
        format!("the server is version {}; Rheo needs 13 or later", version / 10_000)
    } else if encoding != "UTF8" {
        format!("the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Unsupported, format!("{}: {fault}", db.place)))
}

/// Says what to do about a script that the server refused.
fn refusal(db: &Database, is_new: bool, error: Error) -> Error {
    let (kind, cause) = match error::code(&error) {
        Some("42501") if is_new => (
            ErrorKind::Denied,
            "the role may not create it; grant it CREATE on the database or on that schema, or \
             have an owner run what `rheo migrate --print` shows",
        ),
        Some("42501") => (
            ErrorKind::Denied,
            "an older Rheo made it, and this role may not change it; as the owner of its tables, \
             run `rheo migrate`, or what `rheo migrate --print` shows",
        ),
        Some("42P07" | "42710" | "42723") => (
            ErrorKind::Conflict,
            "it already has something under a name that Rheo uses; give Rheo a schema of its own",
        ),
        _ => return error,
    };
    let action = if is_new { "set up" } else { "upgraded" };
    error.reworded(kind, format!("{} cannot be {action}: {cause}", db.subject()))
}
