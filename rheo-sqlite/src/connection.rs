//! The database file, and how connections to it are made.

use std::{
    fs, io, panic,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rheo_core::{ErrorKind, Result, Timestamp};
use rusqlite::{Connection, MAIN_DB, OpenFlags, config::DbConfig};

use crate::{
    error::{self, Outcome, about},
    read_only,
};

/// The longest sleep between tries for a lock. SQLite's own grow to 100 ms, in which a process
/// that is swapping ledgers takes the lock hundreds of times.
pub(crate) const LOCK_POLL: Duration = Duration::from_micros(600);

/// A lock that has been held this long is not being passed around, so trying less often will do.
const STUCK: Duration = Duration::from_secs(1);

/// More than Rheo has fixed statements, leaving room for the shapes of a few dozen queries.
const STATEMENTS: usize = 64;

/// Where the database is.
#[derive(Debug)]
pub(crate) struct File {
    /// Absolute, so that a connection made after a change of directory finds the same file.
    pub(crate) path: PathBuf,
    pub(crate) timeout: Duration,
    /// Whether this user could only read it when it was opened.
    pub(crate) is_read_only: bool,
    identity: u64,
}

impl File {
    /// Finds the file or, if `create` allows, makes an empty one.
    pub(crate) fn find(path: &Path, create: bool, timeout: Duration) -> Result<Self> {
        let failed = |error: io::Error| {
            let kind = match error.kind() {
                io::ErrorKind::PermissionDenied => ErrorKind::Denied,
                _ => ErrorKind::Invalid,
            };
            about(path, kind, &format!("cannot be opened: {error}; check the path"))
                .with_source(error)
        };
        if !path.try_exists().map_err(failed)? {
            let path = std::path::absolute(path).map_err(failed)?;
            if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
                let text = format!(
                    "is in a folder that does not exist; create {folder:?}, or check the path"
                );
                return Err(about(&path, ErrorKind::NotFound, &text));
            } else if !create {
                let text = "does not exist; check the path, or create it with `rheo migrate`";
                return Err(about(&path, ErrorKind::NotFound, text));
            }
            // Only SQLite may open the file: closing any other descriptor for it would drop the
            // locks of every connection in this process.
            Connection::open(&path).map_err(|error| error::Fault::from(error).explain(&path))?;
        }
        let metadata = fs::metadata(path).map_err(failed)?;
        if metadata.is_dir() {
            let text = format!("is a folder; give a file, such as {:?}", path.join("rheo.db"));
            return Err(about(path, ErrorKind::Invalid, &text));
        }
        // SQLite would take a file of one byte for an empty database, and overwrite it.
        if !metadata.is_file() || metadata.len() == 1 {
            return Err(about(path, ErrorKind::Invalid, error::NOT_A_DATABASE));
        }
        let path = path.canonicalize().map_err(failed)?;
        // Until it reads, a connection makes no file.
        let is_read_only = (Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE))
            .and_then(|connection| connection.is_readonly(MAIN_DB))
            .map_err(|error| error::Fault::from(error).explain(&path))?;
        Ok(Self { path, timeout, is_read_only, identity: inode(&metadata) })
    }

    /// Makes a connection whose page cache holds at most `cache_kib`.
    pub(crate) fn connect(&self, cache_kib: u32) -> Outcome<Connection> {
        self.check_present()?;
        if self.is_read_only {
            return read_only::join(self);
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(self.timeout)?;
        connection.set_prepared_statement_cache_capacity(STATEMENTS);
        // Otherwise SQLite compiles some statements again each time that they get new values.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // Readers need these too: whichever connection closes last runs a checkpoint.
        connection.execute_batch(&format!(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -{cache_kib}"
        ))?;
        Ok(connection)
    }

    /// Fails if the path no longer leads to the file that was opened. SQLite would go on
    /// committing to a file that nobody can ever open again.
    pub(crate) fn check_present(&self) -> Result<()> {
        match fs::metadata(&self.path) {
            Ok(metadata) if inode(&metadata) == self.identity => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Ok(()),
            _ => {
                let text = "was deleted, moved or replaced while it was open; open the log again";
                Err(about(&self.path, ErrorKind::NotFound, text))
            }
        }
    }

    /// The size of the write-ahead log.
    pub(crate) fn wal_bytes(&self) -> u64 {
        fs::metadata(beside(&self.path, "-wal")).map_or(0, |metadata| metadata.len())
    }

    /// Repeats `attempt` for as long as it finds the database locked, until the timeout has passed
    /// since `since`.
    pub(crate) fn wait_for<T>(
        &self,
        since: Instant,
        mut attempt: impl FnMut() -> Outcome<T>,
    ) -> Outcome<T> {
        loop {
            match attempt() {
                Err(fault) if fault.is_busy() && since.elapsed() < self.timeout => {
                    let longest = if since.elapsed() < STUCK { LOCK_POLL } else { LOCK_POLL * 8 };
                    thread::sleep(longest.mul_f32(fastrand::f32()));
                }
                outcome => return outcome,
            }
        }
    }
}

/// One of the files that SQLite keeps beside the database at `path`.
pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

#[cfg(unix)]
fn inode(metadata: &fs::Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::ino(metadata)
}

/// Windows does not let an open database be replaced.
#[cfg(not(unix))]
fn inode(_: &fs::Metadata) -> u64 {
    0
}

/// Runs one statement that takes no values, compiling it only the first time.
pub(crate) fn run(connection: &Connection, sql: &str) -> rusqlite::Result<()> {
    connection.prepare_cached(sql)?.execute([]).map(drop)
}

/// Ends the open transaction, unless an error has done so already.
pub(crate) fn roll_back(connection: &Connection) {
    if !connection.is_autocommit()
        && let Err(error) = run(connection, "ROLLBACK")
    {
        tracing::warn!(%error, "a transaction could not be rolled back");
    }
}

/// The database's clock. Everyone who shares the file is on this machine, and so shares it too.
pub(crate) fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

/// Runs blocking work on a thread where it holds up no task.
pub(crate) async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(payload) => panic::resume_unwind(payload),
        Err(_) => Err(error::closed()),
    })
}

/// Starts one of the store's own threads.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map(drop).map_err(|error| {
        let message = format!("the thread {name} could not be started: {error}");
        rheo_core::Error::new(ErrorKind::Unavailable, message).with_source(error)
    })
}
