//! What an event or a name may hold, and that it comes back unchanged.

use rheo_core::{ErrorKind, Format, limits, prelude::*};

use crate::{
    faulty::Call,
    suite::{Case, data::*, steps::*},
};

tests![
    every_field_comes_back_by_query_and_by_delivery,
    any_json_comes_back_byte_for_byte,
    any_bytes_come_back,
    keys_types_and_ids_are_never_trimmed_or_folded,
    text_with_a_nul_is_refused_by_name_before_any_write,
    an_event_at_every_limit_is_stored,
    an_event_past_a_limit_is_refused_by_name,
    a_stream_can_take_larger_payloads,
    a_batch_past_the_limit_is_refused,
    awkward_names_are_distinct_and_work,
    bad_names_are_refused_up_front,
];

/// Text that SQL, BSON, array literals, patterns or collations treat specially.
const AWKWARD: &[&str] = &[
    "a",
    "A",
    " a",
    "a ",
    "á",
    "a\u{301}",
    "a.b",
    "a_b",
    "a%",
    "$a",
    "'",
    "\"",
    "\\",
    "NULL",
    "{a,b}",
    "1",
    "1.0",
    "*",
    "😀",
    "'; DROP TABLE events; --",
];

/// Text that does not compress, as an index entry's limit demands.
fn noise(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(bytes as u64);
    (0..bytes).map(|_| random.alphanumeric()).collect()
}

fn nested(depth: usize) -> Event {
    Event::raw_json("t", format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))).unwrap()
}

fn with_headers(count: usize, bytes_each: usize) -> Event {
    let header = |event: Event, n| event.with_header(format!("{n:02}"), noise(bytes_each - 2));
    (0..count).fold(one(0), header)
}

/// Appends `events`, and sees that another client gets them back both ways.
async fn round_trip(case: &Case, events: Vec<Event>) -> Log {
    case.log_with(1, events.clone()).await;
    let log = case.log().await;
    log.create_group(STREAM, GROUP).await.unwrap();
    for stored in [records(&log).await, drain(&log).await] {
        assert_eq!(stored.len(), events.len());
        for (record, event) in stored.iter().zip(&events) {
            assert_eq!((record.stream(), record.event()), (STREAM, event));
        }
    }
    log
}

async fn every_field_comes_back_by_query_and_by_delivery(case: Case) {
    round_trip(&case, vec![full_event(), one(0), one(1).with_header("only", "this")]).await;
}

async fn any_json_comes_back_byte_for_byte(case: Case) {
    let payloads = [
        r#"{"n":18446744073709551615}"#,
        r#"{"n":1e100,"m":1.10,"z":-0,"tiny":1e-999999,"huge":1E+999999}"#,
        r#"{"n":123456789012345678901234567890123456789012345678901234567890}"#,
        r#"{"z":1,"a":2,"z":3}"#,
        r#"{"a.b":1,"$set":{"$numberLong":"x"},"":{"":0},"_id":[]}"#,
        r#"{"n":"\u0000","\u0000":1}"#,
        r#"{"n":"\ud800","\udc00":"\ud83d\ude00 😀"}"#,
        " \r\n\t{ \"n\" :\n 7 }\n",
        "null",
        "7",
        "\"text\"",
        "[]",
    ];
    let events = payloads.map(|json| Event::raw_json("t", json).unwrap());
    let log = round_trip(&case, events.to_vec()).await;

    // None of them troubles a query on the payload, with an index or without.
    for indexed in [false, true] {
        if indexed {
            log.index_field(STREAM, Field::new("n")).await.unwrap();
            log.append(
                STREAM,
                events.iter().map(|event| event.clone().with_id(format!("+{}", event.id()))),
            )
            .await
            .unwrap();
        }
        let copies = 1 + u64::from(indexed);
        for (comparison, count) in [("n exists", 6), ("n>7", 3), ("n=7", 1), ("z=3", 1), ("n=x", 0)]
        {
            let query = log.query(STREAM).field(comparison.parse().unwrap());
            assert_eq!(query.count().await.unwrap(), count * copies, "{comparison}");
        }
    }
}

async fn any_bytes_come_back(case: Case) {
    let payloads = [Vec::new(), (0..=255).collect(), br#"{"n":1}"#.to_vec()];
    let log = round_trip(&case, payloads.map(|bytes| Event::bytes("t", bytes)).to_vec()).await;
    assert!(records(&log).await.iter().all(|record| record.format() == Format::Bytes));
    assert_eq!(found(log.query(STREAM).field(Field::new("n").exists())).await, []);
}

async fn keys_types_and_ids_are_never_trimmed_or_folded(case: Case) {
    let texts = || AWKWARD.iter().copied().chain(["\n", "a\t"]);
    let event = |text| Event::bytes(text, "").with_id(text).with_key(text).with_correlation(text);
    let log = round_trip(&case, texts().map(event).collect()).await;

    for text in texts() {
        let all = || log.query(STREAM);
        for query in
            [all().id(text), all().key(text), all().event_type(text), all().correlation(text)]
        {
            let found = found(query).await;
            assert_eq!(found.iter().map(|record| record.id()).collect::<Vec<_>>(), [text]);
        }
    }
}

async fn text_with_a_nul_is_refused_by_name_before_any_write(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    for text in ["a\0b", ""] {
        for (field, event) in [
            ("type", Event::bytes(text, "")),
            ("id", one(0).with_id(text)),
            ("key", one(0).with_key(text)),
            ("correlation", one(0).with_correlation(text)),
            ("causation", one(0).with_causation(text)),
            ("producer", one(0).with_producer(text)),
            ("schema", one(0).with_schema(text)),
            ("header", one(0).with_header(text, "v")),
            ("header", one(0).with_header("h", "a\0b")),
        ] {
            assert_mentions(&fails(ErrorKind::Invalid, log.append(STREAM, [event]).await), [field]);
        }
        fails(ErrorKind::Invalid, log.query(STREAM).key(text).count().await);
    }
    assert_eq!(store.calls(Call::Append), 0);
}

async fn an_event_at_every_limit_is_stored(case: Case) {
    let label = noise(limits::LABEL_BYTES);
    let longest = Event::bytes(&label, vec![0xff; limits::DEFAULT_PAYLOAD_BYTES])
        .with_id(&label)
        .with_key(noise(limits::KEY_BYTES))
        .with_correlation(&label)
        .with_causation(&label)
        .with_producer(&label)
        .with_schema(&label);
    // As BSON, each of these digits would take thirteen bytes or more.
    let digits = format!("[{}0 ]", "0,".repeat(limits::DEFAULT_PAYLOAD_BYTES / 2 - 2));
    let headers = with_headers(limits::HEADERS, limits::HEADER_BYTES / limits::HEADERS);
    let events =
        [longest, Event::raw_json("t", digits).unwrap(), nested(limits::JSON_DEPTH), headers];
    let log = round_trip(&case, events.to_vec()).await;

    let deepest = Field::nested(["a"; limits::JSON_DEPTH]).eq(1);
    assert_eq!(sequences(&found(log.query(STREAM).field(deepest)).await), [3]);
}

async fn an_event_past_a_limit_is_refused_by_name(case: Case) {
    let log = case.log_with(1, []).await;
    let (payload, label) = (limits::DEFAULT_PAYLOAD_BYTES, limits::LABEL_BYTES);
    for (what, limit, event) in [
        ("payload", payload, Event::bytes("t", vec![0; payload + 1])),
        ("nests", limits::JSON_DEPTH, nested(limits::JSON_DEPTH + 1)),
        ("key", limits::KEY_BYTES, one(0).with_key(noise(limits::KEY_BYTES + 1))),
        ("id", label, one(0).with_id(noise(label + 1))),
        ("type", label, Event::bytes(noise(label + 1), "")),
        ("headers", limits::HEADERS, with_headers(limits::HEADERS + 1, 2)),
        ("headers", limits::HEADER_BYTES, with_headers(1, limits::HEADER_BYTES + 1)),
    ] {
        let error = fails(ErrorKind::Invalid, log.append(STREAM, [event]).await);
        assert_mentions(&error, [what, &limit.to_string()]);
    }
    assert_eq!(records(&log).await, []);
}

async fn a_stream_can_take_larger_payloads(case: Case) {
    let log = case.log().await;
    fails(
        ErrorKind::Invalid,
        log.create_stream(STREAM).max_payload(limits::PAYLOAD_BYTES + 1).await,
    );
    log.create_stream(STREAM).max_payload(limits::PAYLOAD_BYTES).await.unwrap();
    // Two of them are more than one MongoDB document or reply holds.
    let text = format!(r#"{{"a":"{}"}}"#, "x".repeat(limits::PAYLOAD_BYTES - 8));
    let event = Event::raw_json("t", text).unwrap();
    round_trip(&case, vec![event.clone().with_id("0"), event.with_id("1")]).await;
}

async fn a_batch_past_the_limit_is_refused(case: Case) {
    let log = case.log_with(1, []).await;
    for event in [one(0), Event::bytes("t", vec![0; 1 << 20])] {
        let error = fails(ErrorKind::Invalid, log.append(STREAM, std::iter::repeat(event)).await);
        assert_mentions(&error, [&*limits::BATCH_EVENTS.to_string(), "Appender"]);
    }
    assert_eq!(records(&log).await, []);
}

async fn awkward_names_are_distinct_and_work(case: Case) {
    let long = ["x", "y"].map(|last| noise(limits::NAME_BYTES - 1) + last);
    let names: Vec<&str> = AWKWARD.iter().copied().chain(long.iter().map(String::as_str)).collect();
    let log = case.log().await;
    for (name, n) in names.iter().zip(0..) {
        log.create_stream(name).await.unwrap();
        log.create_group(name, name).await.unwrap();
        log.append(name, [one(n)]).await.unwrap();
    }

    for (name, n) in names.iter().zip(0..) {
        let consumer = log.consumer(name, name).name(*name).until_caught_up().await.unwrap();
        let got: Vec<_> = consumer.map(acked).collect().await;
        assert_eq!((numbers(&got), got[0].stream()), (vec![n], *name));
    }
}

async fn bad_names_are_refused_up_front(case: Case) {
    let log = case.log_with(1, []).await;
    for name in ["", "a\0b", "a\nb", &noise(limits::NAME_BYTES + 1)] {
        fails(ErrorKind::Invalid, log.create_stream(name).await);
        fails(ErrorKind::Invalid, log.create_group(STREAM, name).await);
        let error = log.append(name, [one(0)]).await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound), "{error:?}");
    }
}
