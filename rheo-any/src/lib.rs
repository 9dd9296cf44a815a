//! Opens a Rheo [`Log`] in whichever database a URL names.
//!
//! It is for a program whose user chooses the database. It re-exports all of `rheo-core`. What only
//! one backend has, such as an append inside the caller's transaction, needs that backend's crate.
//!
//! | URL | Backend | Feature |
//! |---|---|---|
//! | A path, or `sqlite:PATH` | SQLite | `sqlite` |
//! | `postgres://…`, `postgresql://…` | Postgres | `postgres` |
//! | `mongodb://…`, `mongodb+srv://…` | MongoDB | `mongo` |
//! | `redis://…`, `rediss://…` | Redis | `redis` |
//!
//! All four features are on by default.
//!
//! ```no_run
//! # async fn example() -> Result<(), rheo_any::BoxError> {
//! let log = rheo_any::open(std::env::var("DATABASE_URL")?).await?;
//! log.create_stream("orders").await?;
//! # Ok(())
//! # }
//! ```

mod backends;
mod location;
mod sqlite_url;

use std::ffi::OsStr;

pub use location::Location;
pub use rheo_core::*;

/// Opens the log at `url`, and first sets it up if it is not there.
///
/// # Errors
/// Those of [`Location::parse`] and [`Location::open`].
pub async fn open(url: impl AsRef<OsStr>) -> Result<Log> {
    Location::parse(url)?.open().await
}
