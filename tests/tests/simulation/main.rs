//! The history checker's own tests, and the simulation that it judges.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]

mod checker;
mod found;
mod hints;
mod pacing;
mod receiving;
mod seeds;
