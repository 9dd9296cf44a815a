//! What has been released: the record of the API, what was stored, and running processes.
//! See docs/testing.md.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]

mod api;
mod conversion;
mod dumps;
mod ladder;
mod send;
mod stored;
mod stored_pages;
mod upgrade;

use std::path::{Path, PathBuf};

/// A file of this folder.
fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}

/// Whether the run is meant to write the listing of the API, and the fixtures of the format
/// that has not been released.
fn is_recording() -> bool {
    rheo_tests::servers::shared::given("RHEO_RECORD").is_some()
}
