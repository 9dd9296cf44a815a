//! What the examples share: the choice of a database, and the signal to stop.

use anyhow::Result;
use rheo_sqlite::Log;
use tempfile::TempDir;

/// The database that an example's first argument names: a SQLite path, or the URL of another
/// backend. With no argument it is a temporary SQLite file, which goes when this does.
pub struct Database {
    location: String,
    _directory: Option<TempDir>,
}

impl Database {
    /// Reads the program's first argument.
    pub fn from_args() -> Result<Self> {
        if let Some(location) = std::env::args().nth(1) {
            return Ok(Self { location, _directory: None });
        }
        let directory = tempfile::tempdir()?;
        let location = directory.path().join("events.db").display().to_string();
        Ok(Self { location, _directory: Some(directory) })
    }

    /// The path or the URL.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Opens the log. Nothing else in an example depends on which database holds it.
    #[cfg(any(feature = "postgres", feature = "mongo", feature = "redis"))]
    pub async fn open(&self) -> Result<Log> {
        Ok(rheo_any::open(self.location()).await?)
    }

    /// Opens the log, in a build that has only SQLite.
    #[cfg(not(any(feature = "postgres", feature = "mongo", feature = "redis")))]
    pub async fn open(&self) -> Result<Log> {
        anyhow::ensure!(
            !self.location().contains("://") && !self.location().starts_with("sqlite:"),
            "this build opens only paths; give cargo `--features` with `postgres`, `mongo` or `redis`"
        );
        Ok(rheo_sqlite::open(self.location()).await?.into())
    }
}

// A URL can hold a password.
impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

/// A name that no earlier run has used, so that an example can run again in the same database.
pub fn fresh_name(name: &str) -> String {
    format!("{name}-{}", jiff::Timestamp::now().as_millisecond())
}

/// Completes on Ctrl-C or SIGTERM. It listens from the moment that it is called.
#[cfg(unix)]
pub fn shutdown() -> Result<impl Future<Output = ()> + Send> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        println!("Shutting down");
    })
}

/// Completes on Ctrl-C.
#[cfg(not(unix))]
pub fn shutdown() -> Result<impl Future<Output = ()> + Send> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
