//! A ledger as the first release stored it, written from `docs/formats.md` and not by Rheo.

#![allow(missing_docs, reason = "docs/formats.md has the fields, in this order")]

use serde::Serialize;
use sha2::{Digest, Sha256};

/// An id or a hash.
pub type Id = [u8; 8];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Ledger {
    pub epoch: u64,
    pub version: u64,
    /// 0 is `Any`, 1 is `PerKey` and 2 is `Strict`.
    pub order: u8,
    pub cursor: u64,
    pub anchor: Option<(u64, Id)>,
    pub missed: u64,
    pub holders: Vec<(Id, Holder)>,
    pub keys: Vec<(u64, Id)>,
    pub parked: Vec<(Id, Parked)>,
    pub redriven: Vec<(u64, Id)>,
    pub spent: Vec<(u64, Id)>,
    pub revisions: u64,
    pub reasons: Vec<String>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Holder {
    pub name: String,
    pub token: u64,
    pub replaced: u64,
    pub seen: i64,
    pub deadline: i64,
    pub hungry: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Parked {
    pub first: u64,
    pub last: u64,
    pub count: u64,
    pub trimmed: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub state: State,
    pub attempts: u32,
    pub expiries: u8,
    pub reason: Option<u64>,
    pub set: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub enum State {
    Leased { holder: Id, token: u64, since: i64, solo: bool },
    Waiting { until: i64 },
    Dying { death: Id, by: Id, at: i64 },
}

impl Entry {
    /// The entry of one event that has not failed.
    pub fn of(sequence: u64, state: State) -> Self {
        Self { state, attempts: 0, expiries: 0, reason: None, set: vec![(sequence, 0)] }
    }
}

impl Ledger {
    /// The whole stored value.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = postcard::to_extend(self, vec![1]).unwrap();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }
}

/// How a ledger stores a key, or an event's id.
pub fn hash(text: &str) -> Id {
    u64::from_be_bytes(*Sha256::digest(text).first_chunk().unwrap()).to_le_bytes()
}
