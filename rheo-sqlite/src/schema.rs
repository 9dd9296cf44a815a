//! The tables: the steps that make them, and applying those steps.

use std::time::Instant;

use rheo_core::{
    ErrorKind,
    store::{Ladder, Level, Step},
};
use rusqlite::{Connection, MAIN_DB, Transaction, TransactionBehavior};

use crate::{
    connection::File,
    error::{self, Outcome, about},
};

const LADDER: Ladder<&str> = Ladder(&[
    Step {
        format: 1,
        change: concat!(
            include_str!("../sql/steps/1.sql"),
            "\n",
            include_str!("../sql/steps/1_views.sql")
        ),
    },
    Step { format: 1, change: include_str!("../sql/steps/2.sql") },
]);

/// The SQL of every step, for an empty database.
pub(crate) fn script() -> String {
    LADDER.steps().map(|(level, change)| step_sql(level, change)).collect()
}

fn step_sql(Level { step, format }: Level, change: &str) -> String {
    // The first step records itself, and has no column for the step.
    let record = match step {
        1 => String::new(),
        _ => format!("UPDATE rheo_format SET version = {format}, step = {step};\n\n"),
    };
    format!("-- Step {step}.\n\n{change}\n{record}")
}

/// Makes the database ready for use, and says whether it is still behind. One that is up to date
/// gets no write and needs no write lock, and one that is refused is left as it was.
pub(crate) fn prepare(connection: &Connection, file: &File, create: bool) -> Outcome<bool> {
    // The switch to WAL can fail at once where other statements would wait, so everything is
    // under this loop, and is safe to repeat.
    file.wait_for(Instant::now(), || {
        let pending = pending(connection, file)?;
        let is_empty = pending.len() == LADDER.0.len();
        if is_empty && !create {
            let text = "has no Rheo tables; check the path, or create them with `rheo migrate`";
            return Err(about(&file.path, ErrorKind::NotFound, text).into());
        }
        check_encoding(connection, file)?;
        let writable = !connection.is_readonly(MAIN_DB)?;
        if writable {
            use_wal(connection, file)?;
        }
        if is_empty || (create && writable) {
            return migrate(connection, file).map(|()| false);
        }
        Ok(!pending.is_empty())
    })
}

/// Applies the steps that the database lacks, all in one transaction.
pub(crate) fn migrate(connection: &Connection, file: &File) -> Outcome<()> {
    if pending(connection, file)?.is_empty() {
        return Ok(());
    }
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    // Another process may have got there first.
    for (level, change) in pending(connection, file)? {
        transaction.execute_batch(&step_sql(level, change))?;
    }
    Ok(transaction.commit()?)
}

/// The steps that the database lacks. Fails if it is of a newer format.
pub(crate) fn pending(
    connection: &Connection,
    file: &File,
) -> Outcome<Vec<(Level, &'static &'static str)>> {
    Ok(LADDER.pending(&error::subject(&file.path), level(connection)?)?)
}

fn level(connection: &Connection) -> rusqlite::Result<Level> {
    if !connection.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'rheo_format'")?.exists([])? {
        return Ok(Level::default());
    }
    connection.query_row("SELECT *, 1 FROM rheo_format", [], |row| {
        // Until the second step adds the column `step`, the 1 stands in its place.
        Ok(Level { format: row.get(0)?, step: row.get(1)? })
    })
}

/// Ranges of ids and keys are worked out in Rust, so SQLite must sort text as Rust does.
fn check_encoding(connection: &Connection, file: &File) -> Outcome<()> {
    let encoding: String = connection.query_row("PRAGMA encoding", [], |row| row.get(0))?;
    if encoding != "UTF-8" {
        let text = format!("keeps its text in {encoding}, and Rheo needs UTF-8; use another file");
        return Err(about(&file.path, ErrorKind::Unsupported, &text).into());
    }
    Ok(())
}

fn use_wal(connection: &Connection, file: &File) -> Outcome<()> {
    let mode: String = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    if mode != "wal" {
        let text = "cannot be put in WAL mode; move it to a local disk";
        return Err(about(&file.path, ErrorKind::Unsupported, text).into());
    }
    Ok(())
}
