//! Reads what a server streams: keep-alives, and version 1 of the messages of `pgoutput`.
//!
//! In that version a transaction is sent whole, once it has committed, and in the order of commits.

use std::borrow::Cow;

use super::lsn::Lsn;

/// Microseconds from 1970 to 2000, from which Postgres counts.
const EPOCH: i64 = 946_684_800_000_000;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Message<'a> {
    /// Every transaction that committed before `sent` has been sent.
    KeepAlive {
        sent: Lsn,
        wants_reply: bool,
    },
    /// `commit` is where its commit record starts, and `time` is in microseconds since 1970.
    Begin {
        commit: Lsn,
        time: i64,
        xid: u32,
    },
    /// `end` is where that record ends.
    Commit {
        end: Lsn,
    },
    Relation(Relation),
    Change(RowChange<'a>),
    Truncate {
        tables: Vec<u32>,
    },
    /// From `pg_logical_emit_message`, which any role may call.
    Emitted {
        is_transactional: bool,
        prefix: &'a [u8],
        content: &'a [u8],
    },
    /// The name of a type or of a replication origin.
    Unused,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RowChange<'a> {
    pub(crate) table: u32,
    pub(crate) operation: Operation,
    /// A delete has it. An update has it if the replica identity is `FULL`, or the key changed.
    pub(crate) old: Option<Vec<Value<'a>>>,
    /// Whether `old` claims to be the whole row. Otherwise it has nulls around the key.
    pub(crate) is_old_whole: bool,
    pub(crate) new: Option<Vec<Value<'a>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Insert,
    Update,
    Delete,
}

/// A table as it was at that point of the WAL. It comes before the first change that needs it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Relation {
    pub(crate) table: u32,
    /// Whether its replica identity is `FULL`.
    pub(crate) is_full: bool,
    pub(crate) attributes: Vec<Attribute>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Attribute {
    pub(crate) name: String,
    pub(crate) type_id: u32,
    /// Whether it is part of the replica identity.
    pub(crate) is_identity: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Null,
    /// A large value that is stored apart from its row, and that the update left alone.
    Unchanged,
    /// As its type prints it.
    Text(Cow<'a, str>),
}

impl<'a> Message<'a> {
    /// Reads the content of one `CopyData` frame. It is `None` if that is malformed.
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Input(bytes);
        let message = match input.byte()? {
            b'k' => {
                let (sent, _clock) = (input.lsn()?, input.take(8)?);
                Self::KeepAlive { sent, wants_reply: input.byte()? != 0 }
            }
            b'w' => {
                let _positions_and_clock = input.take(24)?;
                input.message()?
            }
            _ => return None,
        };
        input.0.is_empty().then_some(message)
    }
}

/// What is left to read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn message(&mut self) -> Option<Message<'a>> {
        Some(match self.byte()? {
            b'B' => Message::Begin {
                commit: self.lsn()?,
                time: i64::from_be_bytes(self.array()?).saturating_add(EPOCH),
                xid: self.word()?,
            },
            b'C' => {
                let (_flags_and_commit, end, _time) = (self.take(9)?, self.lsn()?, self.take(8)?);
                Message::Commit { end }
            }
            b'R' => Message::Relation(self.relation()?),
            b'I' => Message::Change(self.change(Operation::Insert)?),
            b'U' => Message::Change(self.change(Operation::Update)?),
            b'D' => Message::Change(self.change(Operation::Delete)?),
            b'T' => {
                let (count, _options) = (self.word()?, self.byte()?);
                Message::Truncate {
                    tables: (0..count).map(|_| self.word()).collect::<Option<_>>()?,
                }
            }
            b'M' => {
                let (flags, _position, prefix) = (self.byte()?, self.lsn()?, self.name()?);
                Message::Emitted {
                    is_transactional: flags & 1 != 0,
                    prefix,
                    content: self.counted()?,
                }
            }
            b'O' | b'Y' => {
                self.0 = &[];
                Message::Unused
            }
            _ => return None,
        })
    }

    fn relation(&mut self) -> Option<Relation> {
        let (table, _schema, _name) = (self.word()?, self.name()?, self.name()?);
        let (is_full, count) = (self.byte()? == b'f', u16::from_be_bytes(self.array()?));
        let attributes = (0..count).map(|_| {
            let (flags, name) = (self.byte()?, text(self.name()?).into_owned());
            let (type_id, _modifier) = (self.word()?, self.word()?);
            Some(Attribute { name, type_id, is_identity: flags & 1 != 0 })
        });
        Some(Relation { table, is_full, attributes: attributes.collect::<Option<_>>()? })
    }

    fn change(&mut self, operation: Operation) -> Option<RowChange<'a>> {
        let (table, first) = (self.word()?, self.byte()?);
        let (old, new) = match (operation, first) {
            (Operation::Insert | Operation::Update, b'N') => (None, Some(self.row()?)),
            (Operation::Delete, b'K' | b'O') => (Some(self.row()?), None),
            (Operation::Update, b'K' | b'O') => {
                let old = self.row()?;
                self.byte().filter(|&second| second == b'N')?;
                (Some(old), Some(self.row()?))
            }
            _ => return None,
        };
        Some(RowChange { table, operation, old, is_old_whole: first == b'O', new })
    }

    fn row(&mut self) -> Option<Vec<Value<'a>>> {
        let count = usize::from(u16::from_be_bytes(self.array()?));
        let mut values = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            values.push(match self.byte()? {
                b'n' => Value::Null,
                b'u' => Value::Unchanged,
                b't' => Value::Text(text(self.counted()?)),
                _ => return None,
            });
        }
        Some(values)
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(taken)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn word(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn lsn(&mut self) -> Option<Lsn> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    /// Bytes that follow their length.
    fn counted(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.word()?).ok()?;
        self.take(length)
    }

    /// Bytes that end with a NUL.
    fn name(&mut self) -> Option<&'a [u8]> {
        let length = self.0.iter().position(|&byte| byte == 0)?;
        self.take(length + 1).map(|name| &name[..length])
    }
}

/// Only a database whose encoding is `SQL_ASCII` can hold text that is not UTF-8.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is much the faster.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
