//! What Rheo's tests stand on: throwaway servers, and ways to make them misbehave.
//!
//! Everything here panics when it cannot do its job, as a test does.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]

pub mod proxy;
pub mod servers;
pub mod wait;
