//! The stated limits. They are the same on every backend, and are checked before any write.

use crate::{Error, Event, Format, Result, model::time};

/// Bytes in a payload, unless the stream was created with another limit.
pub const DEFAULT_PAYLOAD_BYTES: usize = 4 << 20;
/// The highest payload limit that a stream can have. A MongoDB document holds 16 MiB.
pub const PAYLOAD_BYTES: usize = 12 << 20;
/// Arrays and objects nested in a JSON payload. BSON allows 100 levels in all.
pub const JSON_DEPTH: usize = 64;
/// Bytes in the name of a stream, a group or a consumer.
pub const NAME_BYTES: usize = 200;
/// Bytes in a key. A Postgres index entry holds about 2,700.
pub const KEY_BYTES: usize = 1024;
/// Bytes in an id, a type, or one field of an event's lineage.
pub const LABEL_BYTES: usize = 512;
/// Headers on one event.
pub const HEADERS: usize = 64;
/// Bytes in all the header names and values of one event.
pub const HEADER_BYTES: usize = 16 << 10;
/// Events in one all-or-nothing append.
pub const BATCH_EVENTS: usize = 100_000;
/// Bytes in one all-or-nothing append, counting payloads and every text field.
pub const BATCH_BYTES: usize = 64 << 20;
/// Events in one receive, and receipts in one call that settles or extends them.
pub const RECEIPTS: usize = 10_000;
/// Partitions in a stream. Each poll reads every head.
pub const PARTITIONS: u32 = 256;
/// Groups on a stream. They share one catalogue.
pub const GROUPS: usize = 1000;
/// Bytes kept of a failure's reason. A longer one is cut short, not refused.
pub const REASON_BYTES: usize = 512;

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    check_text(what, name, NAME_BYTES)?;
    if name.contains(char::is_control) {
        return Err(Error::invalid(format!("{what} {name:?} has a control character")));
    }
    Ok(())
}

pub(crate) fn check_text(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.is_empty() {
        Err(Error::invalid(format!("{what} is empty")))
    } else if text.len() > limit {
        Err(Error::invalid(format!("{what} has {} bytes; the limit is {limit}", text.len())))
    } else if text.contains('\0') {
        Err(Error::invalid(format!("{what} {text:?} has a NUL character")))
    } else {
        Ok(())
    }
}

pub(crate) fn check_event(event: &Event, max_payload: usize) -> Result<()> {
    check_text("the id", event.id(), LABEL_BYTES)?;
    check_text("the type", event.event_type(), LABEL_BYTES)?;
    for (what, text, limit) in [
        ("the key", event.key(), KEY_BYTES),
        ("the correlation", event.correlation(), LABEL_BYTES),
        ("the causation", event.causation(), LABEL_BYTES),
        ("the producer", event.producer(), LABEL_BYTES),
        ("the schema", event.schema(), LABEL_BYTES),
    ] {
        text.map_or(Ok(()), |text| check_text(what, text, limit))?;
    }
    if !time::STORABLE.contains(&event.time().as_microsecond()) {
        return Err(Error::invalid(format!("the time {} is before the year 1", event.time())));
    }
    check_headers(event)?;
    check_payload(event, max_payload)
}

fn check_headers(event: &Event) -> Result<()> {
    let (mut count, mut bytes) = (0, 0);
    for (name, value) in event.headers() {
        check_text("a header's name", name, LABEL_BYTES)?;
        if value.contains('\0') {
            return Err(Error::invalid(format!("the header {name:?} has a NUL character")));
        }
        count += 1;
        bytes += name.len() + value.len();
    }
    if count > HEADERS {
        Err(Error::invalid(format!("the event has {count} headers; the limit is {HEADERS}")))
    } else if bytes > HEADER_BYTES {
        Err(Error::invalid(format!("the headers have {bytes} bytes; the limit is {HEADER_BYTES}")))
    } else {
        Ok(())
    }
}

fn check_payload(event: &Event, limit: usize) -> Result<()> {
    let bytes = event.payload().len();
    if bytes > limit {
        return Err(Error::invalid(format!(
            "the payload has {bytes} bytes and the stream's limit is {limit}; \
             store the data elsewhere and append a reference to it"
        )));
    }
    if event.format() == Format::Json && too_deep(event.payload()) {
        return Err(Error::invalid(format!(
            "the payload nests deeper than the limit of {JSON_DEPTH} levels; \
             flatten it, or append it as bytes"
        )));
    }
    Ok(())
}

/// Whether valid JSON passes [`JSON_DEPTH`].
fn too_deep(json: &[u8]) -> bool {
    // This count vectorises, and settles it for nearly every payload.
    if json.iter().filter(|&&byte| byte == b'{' || byte == b'[').count() <= JSON_DEPTH {
        return false;
    }
    let (mut depth, mut in_text, mut escaped) = (0usize, false, false);
    json.iter().any(|&byte| {
        match (in_text, byte) {
            (true, _) if escaped => escaped = false,
            (true, b'\\') => escaped = true,
            (_, b'"') => in_text = !in_text,
            (false, b'{' | b'[') => depth += 1,
            (false, b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > JSON_DEPTH
    })
}

/// Makes any text fit to store as a failure's reason.
pub(crate) fn clean_reason(reason: &str) -> String {
    // No character shrinks, so nothing past the limit can be needed.
    let mut clean = reason[..reason.ceil_char_boundary(REASON_BYTES + 1)].replace('\0', "\u{fffd}");
    if clean.len() > REASON_BYTES {
        clean.truncate(clean.floor_char_boundary(REASON_BYTES - '…'.len_utf8()));
        clean.push('…');
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_inside_text_do_not_count_as_depth() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(!too_deep(nested(JSON_DEPTH).as_bytes()));
        assert!(too_deep(nested(JSON_DEPTH + 1).as_bytes()));
        assert!(!too_deep(format!(r#"["\"{}"]"#, "[".repeat(100)).as_bytes()));
        assert!(too_deep(format!(r#"["\\",{}]"#, nested(JSON_DEPTH)).as_bytes()));
    }

    #[test]
    fn reasons_are_cleaned_and_cut_between_characters() {
        assert_eq!(clean_reason("a\0b"), "a\u{fffd}b");
        assert_eq!(clean_reason(&"x".repeat(REASON_BYTES)).len(), REASON_BYTES);
        for reason in ["é".repeat(1000), "\0".repeat(REASON_BYTES)] {
            let clean = clean_reason(&reason);
            assert!(clean.len() <= REASON_BYTES && clean.ends_with('…'));
        }
    }
}
