use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Rheo, numbered, numbers, until};

#[test]
fn a_payload_comes_back_byte_for_byte() {
    let rheo = Rheo::new();
    let payload = r#"{"z": 1.10,"a":18446744073709551616,"z":"\u0000é\ud800","$x.y":1e100}"#;
    let summary = rheo.feed("append s --type t", format!("  {payload}  ")).stdout;
    assert_eq!(summary, "{\"appended\":1,\"duplicates\":0}\n");
    assert!(rheo.run("query s").stdout.ends_with(&format!(",\"payload\":{payload}}}\n")));
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let rheo = Rheo::new();
    let values = [json!({"n": 1, "who": "Zoë"}), json!({"n": 2, "who": "💶"})];
    let lines = format!("{}\n{}\n", values[0], values[1]);
    let windows = format!("\u{feff}{}", lines.replace('\n', "\r\n\r\n"));
    let files = [
        lines.trim().as_bytes().to_vec(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
        json!(values).to_string().into_bytes(),
        format!("{:#}", json!(values)).replace('\n', "\r\n").into_bytes(),
        format!("{:#}\n{:#}", values[0], values[1]).into_bytes(),
    ];
    for (number, bytes) in files.iter().enumerate() {
        fs::write(rheo.path("in.json"), bytes).unwrap();
        rheo.one(&format!("append s{number} in.json --type t"));
        let records = rheo.lines(&format!("query s{number}"));
        assert!(records.iter().map(|record| &record["payload"]).eq(&values), "{records:?}");
    }
}

#[test]
fn fields_give_the_type_key_id_and_time() {
    let rheo = Rheo::new();
    let flags = "--type-field a.type --key-field key --id-field id --time-field at";
    let input = r#"{"a":{"type":"rate"},"key":7,"id":"x","at":"2026-04-03 13:04"}
                   {"a":{"type":"fix"},"key":null,"id":2,"at":1775221440001}"#;
    rheo.feed(&format!("append s {flags}"), input).line();
    let records = rheo.lines("query s");
    let picked = records.iter().map(|r| json!([r["type"], r["key"], r["id"], r["time"]]));
    assert_eq!(
        picked.collect::<Vec<_>>(),
        [
            json!(["rate", "7", "x", "2026-04-03T13:04:00Z"]),
            json!(["fix", null, "2", "2026-04-03T13:04:00.001Z"])
        ]
    );
}

#[test]
fn the_first_path_that_has_a_value_wins() {
    let rheo = Rheo::new();
    let flags = ["type", "key", "id", "time"]
        .map(|it| format!("--{it}-field after.{it} --{it}-field before.{it}"))
        .join(" ");
    let input = r#"
        {"after":{"type":"c","key":1,"id":1,"time":"2026-01-01"},"before":{"key":9}}
        {"after":null,"before":{"type":"d","key":2,"id":2,"time":"2026-01-02"}}
        {"after":{"type":null,"key":null,"id":3},"before":{"type":"u","time":"2026-01-03"}}
        {"after":{"type":"c","id":4,"time":"2026-01-04"}}"#;
    rheo.feed(&format!("append s {flags}"), input)
        .fails(1, &["line 5", "no field after.key or before.key", "3 events"]);
    let records = rheo.lines("query s");
    let picked = records.iter().map(|r| json!([r["type"], r["key"], r["id"], r["time"]]));
    assert_eq!(
        picked.collect::<Vec<_>>(),
        [
            json!(["c", "1", "1", "2026-01-01T00:00:00Z"]),
            json!(["d", "2", "2", "2026-01-02T00:00:00Z"]),
            json!(["u", null, "3", "2026-01-03T00:00:00Z"])
        ]
    );
}

#[test]
fn milliseconds_near_1970_are_not_read_as_seconds() {
    let (rheo, input) = (Rheo::new(), "{\"at\":631152000000}\n{\"at\":5097600000}");
    rheo.feed("append s --type t --time-field at", input)
        .fails(1, &["line 2", "5097600000", "milliseconds", "--time-format"]);
    rheo.feed("append ms --type t --time-field at --time-format unix-ms", input).line();
    assert_eq!(rheo.lines("query ms")[0]["time"], "1970-03-01T00:00:00Z");

    let present = "{\"at\":1775221440}\n{\"at\":1775221440000}";
    rheo.feed("append now --type t --time-field at", present).line();
    assert_eq!(rheo.one("query now --from 2026-04-03T13:04Z --to 2026-04-03T13:05Z --count"), 2);
}

#[test]
fn ids_make_a_second_run_harmless() {
    let rheo = Rheo::with_events(3);
    let again = numbered(0..5) + &numbered(4..5);
    let summary = rheo.feed("append s --type t --id-field n --key-field key", again).line();
    assert_eq!(summary, json!({"appended": 2, "duplicates": 4}));
}

#[test]
fn a_bad_line_is_named_and_all_before_it_are_stored() {
    let deep = format!("{{\"key\":\"k\",\"n\":{}1{}}}", "[".repeat(70), "]".repeat(70));
    let large = format!("{{\"key\":\"k\",\"n\":\"{}\"}}", "x".repeat(5 << 20));
    for (bad, cause) in [
        (r#"{"key":"k","n":"#, "not JSON"),
        (r#"{"Key":"k"}"#, "no field key"),
        (r#"{"key":""}"#, "key is empty"),
        (r#"{"key":"\u0000"}"#, "NUL"),
        (&deep, "64 levels"),
        (&large, "4194304 bytes"),
    ] {
        let rheo = Rheo::new();
        let input = format!("{}{bad}\n{}", numbered(0..3), numbered(3..6));
        fs::write(rheo.path("in.jsonl"), input).unwrap();
        rheo.run("append s in.jsonl --type t --key-field key")
            .fails(1, &["in.jsonl, line 4", cause, "3 events"]);
        assert_eq!(numbers(&rheo.lines("query s")), [0, 1, 2]);
    }
}

#[test]
fn an_ambiguous_date_needs_a_format() {
    let (rheo, input) = (Rheo::new(), r#"{"on":"03/04/2026"}"#);
    rheo.feed("append s --type t --time-field on", input)
        .fails(1, &["stdin, line 1", "03/04/2026", "ambiguous", "--time-format"]);
    rheo.feed("append s --type t --time-field on --time-format %d/%m/%Y", input).line();
    assert_eq!(rheo.one("query s")["time"], "2026-04-03T00:00:00Z");
}

#[test]
fn lines_are_stored_as_they_arrive_and_a_signal_ends_it_in_good_order() {
    let rheo = Rheo::with_events(0);
    let mut append = rheo.start("append s --type t");
    for count in 1..=2 {
        append.write(&numbered(count - 1..count));
        until("the line is stored", || rheo.one("query s --count") == count);
    }
    append.signal(Signal::SIGTERM);
    let ended = append.wait();
    ended.fails(1, &["stopped before the end of stdin", "2 events"]);
    assert_eq!(ended.stdout, "{\"appended\":2,\"duplicates\":0}\n");
}

#[test]
fn a_missing_file_creates_nothing() {
    let rheo = Rheo::new();
    rheo.run("append s nowhere.jsonl --type t").fails(1, &["nowhere.jsonl"]);
    assert!(!rheo.path("rheo.db").exists());
}
