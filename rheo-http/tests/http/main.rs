//! The HTTP API, pushes and the dashboard, on loopback, over the memory store and SQLite.
//!
//! What a receipt promises on every backend is in the conformance suite's topic `receipts`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]

/// Runs each `async fn(Database)` on each store, as `memory::NAME` and `sqlite::NAME`.
macro_rules! tests {
    ($($name:ident),+ $(,)?) => {
        tests![@ memory; $($name),+];
        tests![@ sqlite; $($name),+];
    };
    (@ $store:ident; $($name:ident),+) => {
        mod $store {
            $(#[test]
            fn $name() {
                crate::harness::run(Box::pin(super::$name(crate::harness::Database::$store())));
            })+
        }
    };
}

mod access;
mod append;
mod dashboard;
mod harness;
mod hooks;
mod limits;
mod manual;
mod operations;
mod pull;
mod push;
mod python;
mod tail;
#[allow(dead_code, unreachable_pub, reason = "it is the conformance suite's file")]
#[path = "../../../tests/src/wait.rs"]
mod wait;
