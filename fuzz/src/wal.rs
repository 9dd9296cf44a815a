//! The messages that Postgres streams to a reader of its WAL.

#[path = "../../rheo-wal/src/protocol/lsn.rs"]
mod lsn;
#[path = "../../rheo-wal/src/protocol/message.rs"]
#[allow(dead_code, reason = "only a part is needed here")]
mod message;

use lsn::Lsn;
use message::{Message, Operation};

pub(crate) fn examples() -> Vec<Vec<u8>> {
    // As Postgres sends them, after the header of a frame of WAL data.
    let messages: [&[u8]; 9] = [
        b"B\0\0\0\0\x01\x7d\xc9\xe0\0\x03\x06\xec\xd8\xd9\x8e\x0a\0\0\x03\x13",
        b"R\0\0@>public\0big\0d\0\x02\x01id\0\0\0\0\x17\xff\xff\xff\xff\0body\0\0\0\0\x19\xff\xff\xff\xff",
        b"I\0\0@>N\0\x02t\0\0\0\x011t\0\0\0\x02\xc3\xa9",
        b"U\0\0@>K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u",
        b"D\0\0@>O\0\x02t\0\0\0\x012n",
        b"T\0\0\0\x01\0\0\0@>",
        b"M\x01\0\0\0\0\x01\x7d\xba\xb8rheo\0\0\0\0\x02[]",
        b"Y\0\0@\xcfpublic\0pair\0",
        b"C\0\0\0\0\0\x01\x7d\xc9\xe0\0\0\0\0\x01\x7d\xca\x10\0\x03\x06\xec\xd8\xd9\x8e\x0a",
    ];
    let mut examples =
        Vec::from(messages.map(|message| [&b"w"[..], &[0u8; 24][..], message].concat()));
    examples.push([&b"k"[..], &[7u8; 16][..], &[1u8][..]].concat());
    assert!(examples.iter().all(|example| Message::parse(example).is_some()));
    examples
}

pub(crate) fn check(bytes: &[u8]) {
    if let Some(lsn) = str::from_utf8(bytes).ok().and_then(|text| text.parse::<Lsn>().ok()) {
        assert_eq!(lsn.to_string().parse(), Ok(lsn));
    }
    match Message::parse(bytes) {
        None | Some(Message::Unused) => return,
        Some(Message::Change(change)) => {
            assert_eq!(change.new.is_none(), change.operation == Operation::Delete);
            assert!(change.old.is_none() || change.operation != Operation::Insert);
            assert!(change.old.is_some() || change.new.is_some() && !change.is_old_whole);
        }
        Some(Message::Commit { end: lsn } | Message::KeepAlive { sent: lsn, .. }) => {
            assert_eq!(lsn.to_string().parse(), Ok(lsn));
        }
        Some(_) => {}
    }
    // A message that has lost bytes, or gained any, must not pass for a whole one.
    assert!((0..bytes.len()).all(|length| Message::parse(&bytes[..length]).is_none()));
    assert_eq!(Message::parse(&[bytes, &[0u8][..]].concat()), None);
}
