use nix::sys::signal::Signal;
use rheo_any::Event;
use serde_json::json;

use crate::harness::{Rheo, numbered, numbers};

fn rates() -> Rheo {
    let input = r#"
        {"n":0,"type":"fx.spot","key":"EUR","on":"2026-03-01","quote":{"rate":2.5}}
        {"n":1,"type":"fx.spot","key":"JPY","on":"2026-01-01","quote":{"rate":150}}
        {"n":2,"type":"fx.swap","key":"EUR","on":"2026-02-01","quote":{"rate":"closed"}}
        {"n":3,"type":"bond","key":"EUR.*","on":"2026-04-01","quote":{"rate":1}}"#;
    let rheo = Rheo::new();
    rheo.feed("append s --type-field type --key-field key --id-field n --time-field on", input)
        .line();
    rheo
}

#[test]
fn flags_pick_and_order_the_history() {
    let rheo = rates();
    for (flags, expected) in [
        ("", &[1, 2, 0, 3][..]),
        ("--desc --limit 3", &[3, 0, 2]),
        ("--limit 0", &[]),
        ("--key EUR", &[2, 0]),
        ("--key EUR.*", &[3]),
        ("--key-like *", &[1, 2, 0]),
        ("--type bond", &[3]),
        ("--type-like 'fx.>'", &[1, 2, 0]),
        ("--id 2", &[2]),
        ("--from 2026-02-01 --to 2026-04-01", &[2, 0]),
        ("--where 'quote.rate>=2.5' --where 'quote.rate < 150'", &[0]),
        ("--where quote.rate=closed", &[2]),
        ("--key EUR --as-of 2026-03-01", &[0]),
        ("--key EUR --as-of '2026-02-28 23:59'", &[2]),
        ("--as-of 2020-01-01", &[]),
        ("--key JPY --key EUR.*", &[1, 3]),
        ("--type bond --type fx.swap --desc", &[3, 2]),
        ("--by-position", &[0, 1, 2, 3]),
        ("--by-position --key EUR --desc --after 0:3", &[0]),
        ("--per-key", &[0, 3, 1]),
        ("--per-key --as-of 2026-02-15", &[2, 1]),
        ("--per-key --type fx.swap --type bond --limit 1", &[2]),
        ("--after 0:3", &[0, 3]),
        ("--after 0:3 --desc", &[1]),
    ] {
        assert_eq!(numbers(&rheo.lines(&format!("query s {flags}"))), expected, "{flags}");
        assert_eq!(rheo.one(&format!("query s {flags} --count")), expected.len(), "{flags}");
    }
}

#[tokio::test]
async fn a_line_has_bytes_lineage_and_headers_where_they_are_set() {
    let rheo = Rheo::with_events(0);
    let log = rheo_any::open(rheo.path("rheo.db")).await.unwrap();
    let event = Event::bytes("t", vec![0, 255])
        .with_id("a")
        .with_time("2026-04-03T13:04:05.000006Z".parse().unwrap())
        .with_correlation("c")
        .with_causation("b")
        .with_producer("p")
        .with_schema("v1")
        .with_header("h", "\"\n");
    log.append("s", [event]).await.unwrap();
    log.close().await.unwrap();

    let line = rheo.one("query s --correlation c");
    line["recorded_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let expected = json!({
        "id": "a", "stream": "s", "partition": 0, "sequence": 1, "type": "t", "key": null,
        "time": "2026-04-03T13:04:05.000006Z", "recorded_at": line["recorded_at"],
        "payload_base64": "AP8=", "correlation": "c", "causation": "b", "producer": "p",
        "schema": "v1", "headers": {"h": "\"\n"},
    });
    assert_eq!(line, expected);
}

#[test]
fn tail_follows_matches_until_a_signal() {
    let rheo = Rheo::with_events(3);
    let mut tail = rheo.start("tail s --key k1 --start beginning");
    assert_eq!(tail.next_line()["id"], "1");
    rheo.feed("append s --type t --id-field n --key-field key", numbered(3..6)).line();
    assert_eq!(tail.next_line()["id"], "4");
    tail.signal(Signal::SIGINT);
    assert!(tail.wait().lines().is_empty());
    assert!(rheo.lines("group list s").is_empty());
}

#[test]
fn a_closed_pipe_ends_a_reader_quietly() {
    let rheo = Rheo::with_events(3000);
    for command in ["query s", "tail s --start beginning --id 1"] {
        let mut reader = rheo.start(command);
        reader.next_line();
        reader.close_stdout();
        let ended = reader.wait();
        assert_eq!((ended.status, ended.stderr.as_str()), (Some(0), ""), "{command}");
    }
}
