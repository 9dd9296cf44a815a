//! Rheo's conformance [suite], and what its other tests stand on: throwaway [servers], and ways to
//! make a [network](proxy) or a [store](faulty) misbehave.
//!
//! Everything here panics when it cannot do its job, as a test does.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]
#![allow(
    unexpected_cfgs,
    reason = "a macro of `inventory` names a system that rustc does not know"
)]

pub mod faulty;
pub mod fixtures;
pub mod format1;
pub mod history;
pub mod orders;
pub mod proxy;
pub mod servers;
pub mod simulation;
pub mod suite;
pub mod totals;
pub mod wait;

/// The code in a release's manual, which `tests/run --manual COMMIT` gathers.
#[cfg(all(doctest, released_manual))]
#[doc = include_str!(env!("RHEO_TEST_RELEASED_MANUAL"))]
struct ReleasedManual;

/// The code in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../../docs/appending.md")]
    struct Appending;
    #[doc = include_str!("../../docs/consuming.md")]
    struct Consuming;
    #[doc = include_str!("../../docs/event-sourcing.md")]
    struct EventSourcing;
    #[doc = include_str!("../../docs/backends.md")]
    struct Backends;
    #[doc = include_str!("../../docs/mongo.md")]
    struct Mongo;
    #[doc = include_str!("../../docs/redis.md")]
    struct Redis;
    #[doc = include_str!("../../docs/operations.md")]
    struct Operations;
    #[doc = include_str!("../../docs/postgres.md")]
    struct Postgres;
    #[doc = include_str!("../../docs/sqlite.md")]
    struct Sqlite;
    #[doc = include_str!("../../docs/pipelines.md")]
    struct Pipelines;
    #[doc = include_str!("../../docs/querying.md")]
    struct Querying;
    #[doc = include_str!("../../docs/recipes.md")]
    struct Recipes;
}
