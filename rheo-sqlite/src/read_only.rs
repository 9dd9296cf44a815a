//! Reading a file that this user may not write.
//!
//! Left to itself, SQLite makes the `-wal` and `-shm` files for such a reader too, and never removes
//! them. They belong to the reader, and the database's owner can then no longer write. So a reader
//! joins those files while a writer has them, and otherwise reads the main file alone. That takes no
//! lock, so the read counts only if the file did not change meanwhile.

use std::{fs, path::Path, time::SystemTime};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rheo_core::ErrorKind;
use rusqlite::{Connection, OpenFlags};

use crate::{
    connection::{File, beside},
    error::{Fault, Outcome, about},
};

/// Runs `work` on a connection of its own. It fails as `Unavailable` if a writer came or went.
pub(crate) fn read<T>(file: &File, work: impl FnOnce(&Connection) -> Outcome<T>) -> Outcome<T> {
    file.check_present()?;
    let before = last_change(&file.path);
    if is_in_use(&file.path) {
        return work(&join(file)?);
    } else if file.wal_bytes() > 0 {
        let text = "has a -wal file but no -shm file; have a user who may write to it open it once";
        return Err(about(&file.path, ErrorKind::Unavailable, text).into());
    }
    let outcome = work(&open(&file.path, "immutable=1")?);
    if last_change(&file.path) == before { outcome } else { Err(changed(file)) }
}

/// Connects through the files that a writer has made. They then stay until this connection closes.
pub(crate) fn join(file: &File) -> Outcome<Connection> {
    if !is_in_use(&file.path) {
        return Err(changed(file));
    }
    let connection = open(&file.path, "readonly_shm=1")?;
    connection.busy_timeout(file.timeout)?;
    // The first read opens the files.
    match connection.execute_batch("PRAGMA schema_version") {
        Err(_) if !is_in_use(&file.path) => {
            remove_own_wal(&file.path);
            Err(changed(file))
        }
        read => Ok(read.map(|()| connection)?),
    }
}

fn open(path: &Path, parameter: &str) -> rusqlite::Result<Connection> {
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(format!("file:{path}?{parameter}"), flags)
}

/// Whether a writer has the database open, in WAL mode or in any other, or died while it had.
fn is_in_use(path: &Path) -> bool {
    let has = |suffix| beside(path, suffix).exists();
    has("-wal") && has("-shm") || has("-journal")
}

fn last_change(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

fn changed(file: &File) -> Fault {
    about(&file.path, ErrorKind::Unavailable, "changed while it was being read; try again").into()
}

/// If the last writer left just before SQLite looked for the WAL, SQLite has made an empty one. It
/// has the database's mode, so only this user's own can be opened for writing.
fn remove_own_wal(path: &Path) {
    let wal = beside(path, "-wal");
    let is_own = fs::File::options().write(true).open(&wal).is_ok();
    if is_own && obstacle(path) == Some("-wal") && fs::metadata(&wal).is_ok_and(|it| it.len() == 0)
    {
        let _ = fs::remove_file(wal);
    }
}

/// The suffix of a file beside the database that its owner may be unable to write.
pub(crate) fn obstacle(path: &Path) -> Option<&'static str> {
    let database = fs::metadata(path).ok()?;
    let differs = |it: fs::Metadata| owner(&it) != owner(&database) || it.permissions().readonly();
    ["-wal", "-shm"]
        .into_iter()
        .find(|suffix| fs::metadata(beside(path, suffix)).is_ok_and(differs))
}

#[cfg(unix)]
fn owner(metadata: &fs::Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::uid(metadata)
}

#[cfg(not(unix))]
fn owner(_: &fs::Metadata) -> u32 {
    0
}
