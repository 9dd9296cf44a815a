//! The stored format, and setting it up.

use std::time::Instant;

use rheo_core::ErrorKind;
use rusqlite::{Connection, MAIN_DB, Transaction, TransactionBehavior};

use crate::{
    connection::File,
    error::{Outcome, about},
};

/// The format that [`SQL`] creates, and the newest that this build can read.
const VERSION: i64 = 1;

pub(crate) const SQL: &str =
    concat!(include_str!("../sql/tables.sql"), "\n", include_str!("../sql/views.sql"));

/// Makes the database ready for use. One that already is gets no write and needs no write lock,
/// and one that is refused is left as it was.
pub(crate) fn prepare(connection: &Connection, file: &File, create: bool) -> Outcome<()> {
    // The switch to WAL can fail at once where other statements would wait, so every step is
    // under this loop, and is safe to repeat.
    file.wait_for(Instant::now(), || {
        let installed = is_installed(connection, file)?;
        if !installed && !create {
            let text = "has no Rheo tables; check the path, or create them with `rheo migrate`";
            return Err(about(&file.path, ErrorKind::NotFound, text).into());
        }
        check_encoding(connection, file)?;
        if !connection.is_readonly(MAIN_DB)? {
            use_wal(connection, file)?;
        }
        if !installed {
            let transaction =
                Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
            // Another process may have got there first.
            if !is_installed(connection, file)? {
                transaction.execute_batch(SQL)?;
            }
            transaction.commit()?;
        }
        Ok(())
    })
}

/// Whether Rheo's tables are there. Fails if they are of a newer format.
fn is_installed(connection: &Connection, file: &File) -> Outcome<bool> {
    if !connection.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'rheo_format'")?.exists([])? {
        return Ok(false);
    }
    let version: i64 =
        connection.query_row("SELECT version FROM rheo_format", [], |row| row.get(0))?;
    if version > VERSION {
        let text = format!(
            "is in format {version}, from a newer Rheo, and this one reads up to format \
             {VERSION}; upgrade Rheo"
        );
        return Err(about(&file.path, ErrorKind::Unsupported, &text).into());
    }
    Ok(true)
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
