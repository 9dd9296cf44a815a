//! The `rheo` binary, run as a script would run it, on SQLite. Only `capture` and `redis` need a server.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]

mod append;
#[cfg(all(feature = "postgres", feature = "serve"))]
mod capture;
mod catalog;
mod consume;
mod crash;
mod harness;
mod observe;
mod operations;
mod pipe;
mod query;
mod read_only;
#[cfg(all(feature = "postgres", feature = "serve", feature = "redis"))]
mod redis;
mod scheduled;
#[cfg(feature = "serve")]
mod serve;
#[cfg(all(feature = "postgres", feature = "serve"))]
mod servers;
mod transfer;
mod usage;
#[cfg(all(feature = "postgres", feature = "serve"))]
#[allow(dead_code, unreachable_pub, reason = "it is the tests' file, which the launcher uses")]
#[path = "../../../tests/src/wait.rs"]
mod wait;
