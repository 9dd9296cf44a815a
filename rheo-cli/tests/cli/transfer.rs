//! `export` and `import`.

use serde_json::json;

use crate::harness::{Rheo, whole_lines};

/// Payloads of every kind, as an export has them.
const EXPORT: &str = r#"{"version":1,"stream":"s","partitions":1,"floors":[4],"heads":[9],"first_ids":["a"],"max_payload":1000}
{"id":"a","stream":"s","partition":0,"sequence":5,"type":"t","key":"Zoë","time":"0001-01-01T00:00:00Z","recorded_at":"2026-04-03T13:04:00.000017Z","payload":{"b": 1.10, "a":"\ud800"},"correlation":"c","causation":"d","producer":"p","schema":"v1","headers":{"h":"1"}}
{"id":"b","stream":"s","partition":0,"sequence":6,"type":"t","key":null,"time":"1969-12-31T23:59:59.999999Z","recorded_at":"2026-04-03T13:04:01Z","payload":null}
{"id":"c","stream":"s","partition":0,"sequence":7,"type":"t","key":"gone","time":"2026-04-03T13:04:00Z","recorded_at":"2026-04-03T13:04:01Z","payload":null,"erased":true}
{"id":"d","stream":"s","partition":0,"sequence":8,"type":"t","key":null,"time":"2026-04-03T13:04:00Z","recorded_at":"2026-04-03T13:04:01Z","payload_base64":"AP8="}
{"id":"e","stream":"s","partition":0,"sequence":9,"type":"t","key":null,"time":"2026-04-03T13:04:00Z","recorded_at":"2026-04-03T13:04:01Z","payload_base64":"WzEsCjJd","json":true}
"#;

#[test]
fn an_export_comes_back_byte_for_byte_however_the_file_was_saved() {
    let windows = format!("\u{feff}{}", EXPORT.replace('\n', "\r\n\r\n").trim_end());
    for input in [EXPORT, &windows] {
        let rheo = Rheo::new();
        assert_eq!(rheo.feed("import s", input).line(), json!({ "appended": 5, "duplicates": 0 }));
        assert_eq!(rheo.run("export s").stdout, EXPORT);
        assert_eq!(rheo.one("query s --id e")["payload"], json!([1, 2]));
    }
}

#[test]
fn an_import_that_was_cut_short_is_finished_by_the_next() {
    let (export, rheo) = (Rheo::with_events(10).run("export s").stdout, Rheo::new());
    let six: String = export.split_inclusive('\n').take(7).collect();
    rheo.feed("import copy", &six).fails(1, &["4 events early"]);
    rheo.feed("import copy", &export[..six.len() + 20]).fails(1, &["line 8", "cut short"]);
    assert_eq!(rheo.feed("import copy", &export).line(), json!({ "appended": 4, "duplicates": 6 }));
    assert_eq!(whole_lines(&rheo.run("export copy").stdout).len(), 11);
}

#[test]
fn groups_move_with_their_stream_unless_only_events_are_asked_for() {
    let (source, rheo) = (Rheo::with_events(10), Rheo::new());
    source.run("group create s g --order key --block-on-dead");
    source.run("consume s g --limit 4");
    for (flags, name, groups) in [("", "whole", 1), ("--events-only", "plain", 0)] {
        let export = source.run(&format!("export s {flags}")).stdout;
        let totals = rheo.feed(&format!("import {name}"), export).line();
        assert_eq!(totals, json!({ "appended": 10, "duplicates": 0 }));
        assert_eq!(whole_lines(&rheo.run(&format!("group list {name}")).stdout).len(), groups);
    }
    assert_eq!(rheo.one("lag whole g")["lag"], 6);
    assert_eq!(rheo.one("group show whole g")["block_on_dead"], true);
}

#[test]
fn what_is_not_an_export_of_this_stream_is_refused() {
    let rheo = Rheo::with_events(1);
    rheo.feed("import s", EXPORT).fails(1, &["new stream"]);
    rheo.feed("import new", "").fails(1, &["empty"]);
    rheo.feed("import new", r#"{"n":1}"#).fails(1, &["line 1", "rheo append"]);
    rheo.feed("import new", r#"{"version":9}"#).fails(1, &["version 9", "upgrade"]);
    rheo.feed("import new", EXPORT.replacen("\"key\"", "\"Key\"", 1)).fails(1, &["line 2", "Key"]);
    rheo.feed("import new", EXPORT.replace("WzEsCjJd", "WzEs")).fails(1, &["0:9", "not JSON"]);
}
