//! The `rheo` binary, run as a script would run it, on SQLite.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]

mod append;
mod catalog;
mod consume;
mod crash;
mod harness;
mod observe;
mod operations;
mod pipe;
mod query;
mod read_only;
mod scheduled;
#[cfg(feature = "serve")]
mod serve;
mod transfer;
mod usage;
