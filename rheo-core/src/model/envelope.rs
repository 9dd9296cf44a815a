//! The frame around every stored catalogue and ledger: a version byte, a postcard body, and a
//! little-endian CRC-32 of both.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

const VERSION: u8 = 1;

pub(crate) fn seal(value: &impl Serialize) -> Bytes {
    let mut bytes = postcard::to_extend(value, vec![VERSION])
        .expect("postcard writes any value whose sequences know their length");
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.into()
}

/// The caller says what the bytes were, with [`Error::about`].
pub(crate) fn open<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let Some(([version, body @ ..], checksum)) = bytes.split_last_chunk::<4>() else {
        return Err(damaged("it is cut short"));
    };
    if crc32fast::hash(&bytes[..=body.len()]).to_le_bytes() != *checksum {
        return Err(damaged("its checksum is wrong"));
    }
    if *version != VERSION {
        let message =
            format!("it has format {version} and this Rheo reads {VERSION}; upgrade Rheo");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    match postcard::take_from_bytes(body) {
        Ok((value, [])) => Ok(value),
        _ => Err(damaged("it does not decode")),
    }
}

pub(crate) fn damaged(how: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("damaged: {how}; restore it from a backup"))
}
