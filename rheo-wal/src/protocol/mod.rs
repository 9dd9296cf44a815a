//! Postgres's replication protocol, which sqlx does not speak.

mod connection;
mod login;
mod lsn;
mod message;
mod wire;

pub(crate) use connection::{Connection, Feed};
pub(crate) use lsn::Lsn;
pub(crate) use message::{Message, Operation, Relation, RowChange, Value};
pub(crate) use wire::Frames;
