//! A place in the WAL.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A log sequence number: a count of bytes from the start of the WAL. As text it is spelled as
/// Postgres spells it, such as `0/17CB0C0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Lsn(pub(crate) u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let half = |digits: &str| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let number =
            text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        number.map(Self).ok_or_else(|| format!("{text:?} is not an LSN"))
    }
}

impl TryFrom<String> for Lsn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}
