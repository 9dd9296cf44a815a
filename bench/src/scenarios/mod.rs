//! What is measured. Each scenario has a file, which states its sizes and its targets.
//!
//! Where a target names no size, a side runs for two or three seconds a round on two cores.

mod append;
pub(crate) mod bad_day;
mod calls;
mod command;
mod commits;
mod distant;
mod drain;
mod entities;
mod fan_out;
mod footprint;
mod groups;
pub(crate) mod http;
pub(crate) mod idle;
mod latency;
pub(crate) mod memory;
mod per_key;
pub(crate) mod pipelines;
pub(crate) mod plain;
#[cfg(feature = "peers")]
mod redis;
mod release;
mod retries;
mod scale;
mod scheduled;
mod single;
mod snapshot;
pub(crate) mod wal;
mod workers;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use crate::{
    databases::Backend::{Mongo, Postgres, Sqlite},
    lab::Lab,
    report::Sheet,
};

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) run: for<'a> fn(&'a Lab, &'a mut Sheet<'_>) -> LocalBoxFuture<'a, Result<()>>,
}

macro_rules! scenario {
    ($name:literal, $run:path $(, $backend:expr)?) => {
        Scenario { name: $name, run: |lab, sheet| Box::pin($run(lab, sheet $(, $backend)?)) }
    };
}

/// In the order that they run and are reported. The longest come last.
pub(crate) const SCENARIOS: &[Scenario] = &[
    scenario!("drain", drain::run),
    scenario!("drain-release", release::run),
    scenario!("retries", retries::run),
    scenario!("per-key", per_key::run),
    scenario!("bad-day", bad_day::run),
    scenario!("snapshot", snapshot::run),
    scenario!("cli", command::run),
    scenario!("append", append::run),
    scenario!("append-partitions-mongo", append::partitions_on_mongo),
    scenario!("single", single::run),
    scenario!("commits", commits::run),
    scenario!("fan-out", fan_out::run),
    scenario!("workers", workers::run),
    scenario!("latency", latency::run),
    scenario!("calls", calls::run),
    scenario!("distant", distant::run),
    scenario!("entities", entities::run),
    scenario!("scheduled", scheduled::run),
    scenario!("sqlite", plain::sqlite),
    scenario!("mongo", plain::mongo),
    #[cfg(feature = "peers")]
    scenario!("redis", redis::run),
    scenario!("memory-sqlite", memory::run, Sqlite),
    scenario!("memory-postgres", memory::run, Postgres),
    scenario!("memory-mongo", memory::run, Mongo),
    scenario!("footprint", footprint::run),
    scenario!("groups", groups::run),
    scenario!("idle", idle::run),
    scenario!("http", http::run),
    scenario!("wal", wal::run),
    scenario!("bad-day-limits", bad_day::limits::run),
    scenario!("scale-sqlite", scale::run, Sqlite),
    scenario!("scale-postgres", scale::run, Postgres),
    scenario!("scale-mongo", scale::run, Mongo),
];
