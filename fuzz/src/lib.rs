//! Fuzz targets for the parsers that Rheo has of its own.
//!
//! Each is a plain function that panics on a finding. `cargo test` runs them on seeded mutations of
//! their examples, and `tests/run --fuzz` gives them to libFuzzer.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports a finding")]

mod export;
mod import;
mod input;
mod query;
mod receipt;
mod state;
mod times;
mod wal;
mod webhook;

// These are compiled from their own packages' files. Depending on those packages would build
// database drivers and TLS under coverage, and the command has no library to depend on.
#[path = "../../tests/src/faulty/mod.rs"]
#[allow(dead_code, unreachable_pub, reason = "only a part is needed here")]
mod faulty;
#[path = "../../tests/src/format1.rs"]
#[allow(unreachable_pub, reason = "it is public in its own package")]
mod format1;
#[path = "../../rheo-cli/src/output"]
#[allow(dead_code, reason = "only a part is needed here")]
mod output {
    pub(crate) mod text;
}
#[path = "../../rheo-http/src/problem.rs"]
#[allow(dead_code, reason = "only a part is needed here")]
mod problem;

/// Something to fuzz.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// What `tests/run --fuzz` calls it.
    pub name: &'static str,
    /// Panics if the input shows a fault.
    pub check: fn(&[u8]),
    /// Inputs to start from.
    pub examples: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: [Target; 8] = [
    Target { name: "state", check: state::check, examples: state::examples },
    Target { name: "query", check: query::check, examples: query::examples },
    Target { name: "times", check: times::check, examples: times::examples },
    Target { name: "input", check: input::check, examples: input::examples },
    Target { name: "export", check: export::check, examples: export::examples },
    Target { name: "receipt", check: receipt::check, examples: receipt::examples },
    Target { name: "webhook", check: webhook::check, examples: webhook::examples },
    Target { name: "wal", check: wal::check, examples: wal::examples },
];

impl Target {
    /// The target of this name. Panics if there is none.
    pub fn named(name: &str) -> Self {
        let names = TARGETS.map(|target| target.name);
        let found = TARGETS.into_iter().find(|target| target.name == name);
        found.unwrap_or_else(|| panic!("{name:?} is not one of the targets {names:?}"))
    }
}

fn on_virtual_time<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// The first line of an input, and the rest.
fn two_texts(bytes: &[u8]) -> Option<(&str, &str)> {
    let text = str::from_utf8(bytes).ok()?;
    Some(text.split_once('\n').unwrap_or((text, "")))
}
