//! Turns the changes to Postgres tables into events, by reading the server's write-ahead log (WAL).
//!
//! The events can go to a [`Log`](rheo_core::Log) on any backend. The table gets no trigger, so its
//! writers do almost no extra work. The server must be version 14 or later, with
//! `wal_level = logical`. Start at [`Captures`]; `docs/capture.md` is the manual.
//!
//! ```no_run
//! # async fn example(log: rheo_core::Log) -> rheo_core::Result<()> {
//! let captures = rheo_wal::Captures::new(log).source("postgres://app@localhost/shop")?;
//! captures.add("users", "users").omit(["password_hash"]).backfill().await?;
//! captures.run().await
//! # }
//! ```

// Each module imports only from the paragraphs above its own.
mod error;

mod protocol;
mod session;

mod versions;

mod state;

mod catalog;
mod parts;
mod remedy;

mod baseline;

mod status;

mod requirements;
mod rows;
mod slot;

mod backfill;

mod reader;

mod captures;

mod list;

mod run;

mod remove;

mod add;

pub use add::Add;
pub use captures::Captures;
pub use list::{Backfill, Capture, State};
pub use remove::Remove;
pub use run::Run;
pub use tokio_util::sync::CancellationToken;

/// The code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/capture.md")]
struct Manual;
