//! The launcher of a throwaway Postgres, from the files of `rheo-tests`. Depending on that crate would
//! build its whole suite.

#![allow(dead_code, unreachable_pub, reason = "only a part is needed here")]

#[path = "../../../tests/src/servers/authority.rs"]
mod authority;
#[path = "../../../tests/src/servers/binaries.rs"]
mod binaries;
#[path = "../../../tests/src/servers/postgres.rs"]
mod postgres;
#[path = "../../../tests/src/servers/process.rs"]
mod process;

use authority::Authority;
use binaries::postgres_bin;
pub(crate) use postgres::Postgres;
