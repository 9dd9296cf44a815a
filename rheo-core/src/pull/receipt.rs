//! What a receive answers.

use std::{fmt, ops::Deref, str::FromStr, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tokio::time::Instant;

use crate::{Error, Position, Record, ledger::Token, store::GroupId};

/// The first byte of a receipt's text, so that a later release can tell its own from these.
const VERSION: u8 = 1;

/// The right to settle one delivery, from any process. It is void once its lease has ended.
///
/// As text it has about 32 characters, which are safe in a URL, and it is serialised as that text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) group: GroupId,
    pub(super) position: Position,
    pub(super) token: Token,
    pub(super) epoch: u64,
}

type ReceiptV1 = (u8, GroupId, u32, u64, u64, [u8; 8]);

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, position, token, epoch } = *self;
        let (partition, sequence) = (position.partition(), position.sequence());
        let stored: ReceiptV1 = (VERSION, group, partition, sequence, epoch, token.0.to_le_bytes());
        let mut buffer = [0; 48];
        let bytes = postcard::to_slice(&stored, &mut buffer).map_err(|_| fmt::Error)?;
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        match postcard::take_from_bytes::<ReceiptV1>(&bytes) {
            Ok(((VERSION, group, partition, sequence, epoch, token), [])) => {
                let (position, token) =
                    (Position::new(partition, sequence), Token(u64::from_le_bytes(token)));
                Ok(Self { group, position, token, epoch })
            }
            _ => Err(Error::invalid("this is not a receipt; give it exactly as it was received")),
        }
    }
}

impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Receipt {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A [`Record`], to which it derefs, that has been leased under a [`Receipt`]. Dropping it settles
/// nothing: the event stays leased until its receipt is used or its lease runs out.
#[derive(Clone, Debug)]
pub struct Received {
    pub(super) record: Record,
    pub(super) attempt: u32,
    pub(super) redriven: bool,
    pub(super) receipt: Receipt,
    pub(super) lease_ends: Instant,
}

impl Received {
    /// The record.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// What settles it.
    pub fn receipt(&self) -> Receipt {
        self.receipt
    }

    /// As [`Delivery::attempt`](crate::Delivery::attempt).
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether it has come back from the dead letters, and so out of order.
    pub fn is_redriven(&self) -> bool {
        self.redriven
    }

    /// For how much longer nobody else gets the event, not counting any extension.
    pub fn lease_left(&self) -> Duration {
        self.lease_ends.saturating_duration_since(Instant::now())
    }
}

impl Deref for Received {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_receipt_reads_back_and_a_changed_length_is_refused() {
        let (position, token) = (Position::new(u32::MAX, u64::MAX), Token(u64::MAX));
        let receipt = Receipt { group: GroupId(i64::MAX), position, token, epoch: u64::MAX };
        let text = receipt.to_string();
        assert_eq!(text.parse::<Receipt>().unwrap(), receipt);
        for wrong in ["", "0:1", &text[..text.len() - 4], &format!("{text}AAAA")] {
            assert!(wrong.parse::<Receipt>().is_err(), "{wrong}");
        }
    }
}
