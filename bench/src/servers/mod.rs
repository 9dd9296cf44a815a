//! Throwaway servers on loopback. Each ends, and its files go, when it is dropped or when this
//! process ends in any way.
//!
//! The launchers are the tests' own files. Depending on that crate instead would build its whole
//! suite, and would put the lock of tokio's pausable clock into what is measured.

#![allow(
    dead_code,
    unreachable_pub,
    reason = "the tests use more of their launchers than this does"
)]

#[allow(clippy::unwrap_used, reason = "a launcher panics when it cannot do its job")]
#[path = "../../../tests/src/servers/authority.rs"]
mod authority;
#[path = "../../../tests/src/servers/binaries.rs"]
mod binaries;
#[cfg(feature = "peers")]
pub(crate) mod broker;
#[allow(clippy::unwrap_used, reason = "a launcher panics when it cannot do its job")]
#[path = "../../../tests/src/servers/mongo.rs"]
mod mongo;
#[allow(clippy::unwrap_used, reason = "a launcher panics when it cannot do its job")]
#[path = "../../../tests/src/servers/postgres.rs"]
mod postgres;
#[allow(clippy::unwrap_used, reason = "a launcher panics when it cannot do its job")]
#[path = "../../../tests/src/servers/process.rs"]
mod process;
#[path = "../../../tests/src/servers/url.rs"]
pub(crate) mod url;

use authority::Authority;
use binaries::{mongo_bin, postgres_bin};
pub(crate) use mongo::Mongo;
pub(crate) use postgres::Postgres;
pub(crate) use process::Scratch;
