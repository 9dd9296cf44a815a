//! Reads the server's replies, without copying their bytes.

use std::str::FromStr;

use redis::Value;
use rheo_core::{Error, Result};

use crate::error;

/// A reply, or a part of one. An error never quotes it, since it may hold a payload.
#[derive(Debug)]
pub(crate) struct Reply(pub(crate) Value);

impl Reply {
    /// `None` for a nil.
    pub(crate) fn optional(self) -> Option<Self> {
        (!matches!(self.0, Value::Nil)).then_some(self)
    }

    pub(crate) fn list(self) -> Result<Vec<Self>> {
        match self.0 {
            Value::Array(items) => Ok(items.into_iter().map(Self).collect()),
            _ => Err(unexpected()),
        }
    }

    /// The first items of a list.
    pub(crate) fn parts<const N: usize>(self) -> Result<[Self; N]> {
        let mut items = self.list()?;
        items.truncate(N);
        items.try_into().map_err(|_| unexpected())
    }

    /// The same, or `None` if the list is empty.
    pub(crate) fn any_parts<const N: usize>(self) -> Result<Option<[Self; N]>> {
        match matches!(&self.0, Value::Array(items) if items.is_empty()) {
            true => Ok(None),
            false => self.parts().map(Some),
        }
    }

    /// The names and values of a list that has them in turn.
    pub(crate) fn pairs(self) -> Result<Vec<(Vec<u8>, Self)>> {
        let (mut items, mut pairs) = (self.list()?.into_iter(), Vec::new());
        while let (Some(name), Some(value)) = (items.next(), items.next()) {
            pairs.push((name.bytes()?, value));
        }
        Ok(pairs)
    }

    pub(crate) fn bytes(self) -> Result<Vec<u8>> {
        match self.0 {
            Value::BulkString(bytes) => Ok(bytes),
            Value::SimpleString(text) => Ok(text.into_bytes()),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn eight_bytes(self) -> Result<[u8; 8]> {
        self.bytes()?.try_into().map_err(|_| unexpected())
    }

    pub(crate) fn text(self) -> Result<String> {
        String::from_utf8(self.bytes()?).map_err(|_| unexpected())
    }

    /// A number that is written as text, as any must be that a Lua number may not hold.
    pub(crate) fn parsed<T: FromStr>(self) -> Result<T> {
        self.text()?.parse().map_err(|_| unexpected())
    }

    pub(crate) fn integer<T: TryFrom<i64>>(self) -> Result<T> {
        match self.0 {
            Value::Int(number) => T::try_from(number).map_err(|_| unexpected()),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn flag(self) -> Result<bool> {
        Ok(self.integer::<i64>()? != 0)
    }
}

fn unexpected() -> Error {
    error::damaged("a value")
}
