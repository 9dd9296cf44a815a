//! The frame around every stored value: a version byte, a postcard body, and a little-endian CRC-32
//! of both.
//!
//! Each kind of value has its own version, and a `format` module with its frozen wire types. That
//! module reads every released version and writes only the newest.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

pub(crate) fn seal(version: u8, value: &impl Serialize) -> Bytes {
    let mut bytes = postcard::to_extend(value, vec![version])
        .expect("postcard writes any value whose sequences know their length");
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.into()
}

/// The version, from 1 to `newest`, and the body. The caller says what the bytes were, with
/// [`Error::about`].
pub(crate) fn open(bytes: &[u8], newest: u8) -> Result<(u8, &[u8])> {
    let Some(([version, body @ ..], checksum)) = bytes.split_last_chunk::<4>() else {
        return Err(damaged("it is cut short"));
    };
    if crc32fast::hash(&bytes[..=body.len()]).to_le_bytes() != *checksum {
        return Err(damaged("its checksum is wrong"));
    }
    if !(1..=newest).contains(version) {
        let message = format!("it has format {version} and this Rheo reads {newest}; upgrade Rheo");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok((*version, body))
}

/// The value that fills the whole of `body`.
pub(crate) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    match postcard::take_from_bytes(body) {
        Ok((value, [])) => Ok(value),
        _ => Err(damaged("it does not decode")),
    }
}

pub(crate) fn damaged(how: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("damaged: {how}; restore it from a backup"))
}
