//! How a database is opened.

use std::{path::Path, time::Duration};

use rheo_core::{Error, ErrorKind, Result};

use crate::{SqliteLog, connection::off_runtime, schema, sqlite_store::SqliteStore};

/// Long enough to outlast another process's largest append, and a third of the default lease, so
/// that a consumer hears of a stuck lock while its leases still hold.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The longest wait that SQLite can count: about 24 days.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// Settings for opening a log.
///
/// ```no_run
/// # async fn example() -> rheo_sqlite::Result<()> {
/// let log = rheo_sqlite::Options::new().create(false).open("events.db").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    create: bool,
    timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { create: true, timeout: DEFAULT_TIMEOUT }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to create the file and Rheo's tables where they are missing. The default is to.
    /// Otherwise nothing is created, and opening fails with [`NotFound`](ErrorKind::NotFound).
    ///
    /// An older release's tables are upgraded on opening or, if this is off, at the first write.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// How long a write waits for another connection to let go of SQLite's one write lock, before
    /// it fails with [`Unavailable`](ErrorKind::Unavailable). The default is 10 seconds, and more
    /// than 24 days counts as 24 days.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// The SQL that creates Rheo's tables and views, for those who apply it themselves. Run it
    /// once, in a transaction. A file that has Rheo's tables needs only the steps that it lacks.
    ///
    /// # Errors
    /// None so far. It has the type that it has on the other backends.
    pub fn setup_script(&self) -> Result<String> {
        Ok(schema::script())
    }

    /// Opens the log in the file at `path`, and puts that file in WAL mode. Any number of processes
    /// may do so at once. A file that this user may only read opens for reading.
    ///
    /// # Errors
    /// - [`Invalid`](ErrorKind::Invalid): `path` is a folder, `:memory:` or a URI, or the file is
    ///   not a SQLite database.
    /// - [`NotFound`](ErrorKind::NotFound): its folder is missing, or see [`create`](Self::create).
    /// - [`Unsupported`](ErrorKind::Unsupported): a newer Rheo wrote it, or its text is UTF-16.
    /// - [`Denied`](ErrorKind::Denied), [`Full`](ErrorKind::Full) or
    ///   [`Unavailable`](ErrorKind::Unavailable): it could not be read or set up.
    ///
    /// # Cancel safety
    /// The tables may still be created, all of them or none.
    pub async fn open(&self, path: impl AsRef<Path>) -> Result<SqliteLog> {
        let (path, Self { create, timeout }) = (path.as_ref().to_owned(), self.clone());
        check_name(&path)?;
        off_runtime(move || SqliteStore::open(&path, create, timeout)).await.map(SqliteLog::new)
    }
}

/// Refuses the names that SQLite gives a meaning of its own.
fn check_name(path: &Path) -> Result<()> {
    let name = path.to_string_lossy();
    let message = if name.is_empty() {
        "the database's path is empty; give a file, such as events.db".to_owned()
    } else if name == ":memory:" {
        "\":memory:\" is a separate database for each connection, and Rheo uses several; give a \
         file, or use the in-memory store"
            .to_owned()
    } else if name.starts_with("file:") {
        "the database is named by a \"file:\" URI; give a plain path, such as events.db".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Invalid, message))
}
