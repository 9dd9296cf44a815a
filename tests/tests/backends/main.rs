//! What only one backend does, and the harness itself. One binary, since each costs a link.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails, and it names the line")]

mod backup;
mod caps;
mod differential;
mod harness;
mod memory;
mod mongo;
mod moving;
mod parked;
mod postgres;
mod projection;
mod recipes;
mod redis;
mod scheduling;
mod sqlite_file;
mod sqlite_outbox;
mod sqlite_tables;
mod telemetry;
