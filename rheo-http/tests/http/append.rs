//! Appending and querying.

use rheo_core::{Event, Format};
use serde_json::{Value, json};

use crate::{
    harness::{Database, S, each},
    python,
};

tests![
    an_event_comes_back_byte_for_byte_and_is_stored_once,
    a_bad_event_is_named_and_stores_nothing,
    a_condition_that_fails_is_a_conflict,
    a_query_filters_and_pages,
    a_page_of_large_events_ends_early_and_skips_none,
];

async fn an_event_comes_back_byte_for_byte_and_is_stored_once(database: Database) {
    let served = database.serve().await;
    let stream = "/v1/streams/a%2Fb%20%C3%A9";
    assert_eq!(served.call("PUT", stream, Value::Null).await.ok()["stream"], "a/b é");
    let payload = "{\"z\": 1.10,\r\n \"a\":18446744073709551616, \"\\u0000\":1e100}";
    let body = format!(
        r#"{{"events":[{{"type":"t","id":"a","key":"k","payload":{payload},"headers":{{"h":"\n"}},
        "time":"2026-04-03T13:04:00Z"}},{{"type":"t","id":"b","payload":null}},
        {{"type":"t","id":"c","payload_base64":"AAQ="}}]}}"#
    );
    let path = format!("{stream}/events");
    for duplicate in [false, true] {
        let results = served.send("POST", &path, &[], &body).await.ok()["results"].take();
        assert_eq!(
            results[2],
            json!({ "id": "c", "partition": 0, "sequence": 3, "duplicate": duplicate })
        );
    }
    let found = served.get(&format!("{path}?by_position")).await;
    assert!(found.text.contains(&format!("\"payload\":{payload},")), "{}", found.text);
    let records = found.ok()["records"].take();
    assert_eq!(records[0]["time"], "2026-04-03T13:04:00Z");
    assert_eq!(records[0]["headers"], json!({ "h": "\n" }));
    assert_eq!(records[1].get("payload"), Some(&Value::Null));
    assert_eq!(records[2]["payload_base64"], "AAQ=");
}

async fn a_bad_event_is_named_and_stores_nothing(database: Database) {
    let (served, path) = (database.serve().await, format!("{S}/events"));
    let good = json!({ "type": "t", "payload": 1 });
    served.post(&path, json!({ "events": [good] })).await.fails(404, "NotFound", "\"s\"");
    served.fill(0).await;
    let headers = Value::from_iter((0..65).map(|n| (n.to_string(), "")));
    for (bad, words) in [
        (json!({ "type": "t" }), "event 1: give either"),
        (json!({ "type": "t", "payload": 1, "kye": "a" }), "kye"),
        (json!({ "type": "t", "payload": 1, "time": "soon" }), "event 1: time"),
        (json!({ "type": "t", "payload": 1, "key": "\0" }), "NUL"),
        (json!({ "type": "t", "payload": 1, "time": true }), "event 1: time"),
        (json!({ "type": "t", "payload": 1, "headers": headers }), "limit of 64 members"),
    ] {
        served.post(&path, json!({ "events": [good, bad] })).await.fails(400, "Invalid", words);
    }
    // The last is no event, and is never read.
    let events = [vec![good; 10_001], vec![json!(0)]].concat();
    served.post(&path, json!({ "events": events })).await.fails(400, "Invalid", "limit of 10000");
    assert_eq!(served.get(S).await.ok()["events"], 0);
}

async fn a_condition_that_fails_is_a_conflict(database: Database) {
    let (served, path) = (database.serve().await, format!("{S}/events"));
    served.fill(0).await;
    let events = json!([{ "type": "t", "key": "k", "payload": 1 }]);
    for condition in
        [json!({ "events": events, "if_new": true }), json!({ "events": events, "if_last": "0:1" })]
    {
        served.post(&path, condition.clone()).await.ok();
        served.post(&path, condition).await.fails(409, "Conflict", "\"k\"");
    }
}

async fn a_query_filters_and_pages(database: Database) {
    let served = database.serve().await;
    served.fill(9).await;
    let find = async |query: &str| served.get(&format!("{S}/events?{query}")).await;
    let first = find("key=k1&limit=2").await.ok();
    assert_eq!(each(&first["records"], "payload"), json!([1, 4]));
    let rest = find(&format!("key=k1&bookmark={}", first["next"].as_str().unwrap())).await.ok();
    assert_eq!((each(&rest["records"], "payload"), &rest["next"]), (json!([7]), &Value::Null));
    assert_eq!(each(&find("desc&limit=1").await.ok()["records"], "payload"), json!([8]));
    assert_eq!(each(&find("key=k0&as_of=2999-01-01").await.ok()["records"], "payload"), json!([6]));
    assert_eq!(served.get(&format!("{S}/count?key=k2")).await.ok()["events"], 3);
    assert_eq!(
        each(&find("key=k0&key=k2&limit=3").await.ok()["records"], "payload"),
        json!([0, 2, 3])
    );
    for keys in ["", "&key=k0&key=k1&key=k2"] {
        let first = find(&format!("per_key&limit=2{keys}")).await.ok();
        let rest =
            find(&format!("per_key{keys}&bookmark={}", first["next"].as_str().unwrap())).await.ok();
        assert_eq!(
            [first, rest].map(|it| each(&it["records"], "payload")),
            [json!([6, 7]), json!([8])]
        );
    }
    find("kye=k1").await.fails(400, "Invalid", "kye");
    find("limt=1").await.fails(400, "Invalid", "limit, key");
    for name in ["from", "as_of"] {
        find(&format!("{name}=2026-04-03T13:04:05+02:00")).await.fails(400, "Invalid", "%2B");
        find(&format!("{name}=2026-04-03T13:04:05%2B02:00")).await.ok();
    }
    find("limit=1001").await.fails(400, "Invalid", "1000");
}

async fn a_page_of_large_events_ends_early_and_skips_none(database: Database) {
    let served = database.serve().await;
    served.fill(0).await;
    served.log.append("s", (0..3).map(|_| Event::bytes("t", vec![0; 600_000]))).await.unwrap();
    let first = served.get(&format!("{S}/events")).await.ok();
    let rest =
        served.get(&format!("{S}/events?bookmark={}", first["next"].as_str().unwrap())).await.ok();
    assert_eq!(
        [first, rest].map(|it| each(&it["records"], "sequence")),
        [json!([1, 2]), json!([3])]
    );
}

#[tokio::test]
async fn a_time_may_be_a_number() {
    let (served, path) = (Database::memory().serve().await, format!("{S}/events"));
    served.fill(0).await;
    let body = r#"{"events":[{"type":"t","payload":1,"time":1775221440.5}]}"#;
    served.send("POST", &path, &[], body).await.ok();
    assert_eq!(served.get(&path).await.ok()["records"][0]["time"], "2026-04-03T13:04:00.5Z");
}

#[tokio::test]
async fn a_cloudevent_by_hand_is_stored_as_meant_or_told_what_it_lacks() {
    let (served, path) = (Database::memory().serve().await, format!("{S}/events"));
    served.fill(0).await;
    for (id, body) in [("1", r#"{"a":2}"#), ("2", "a=2")] {
        let headers = [
            ("ce-specversion", "1.0"),
            ("ce-type", "t"),
            ("ce-source", "/shop"),
            ("ce-id", id),
            ("content-type", "application/x-www-form-urlencoded"),
        ];
        served.send("POST", &path, &headers, body).await.ok();
        let unversioned = served.send("POST", &path, &headers[1..], body).await;
        unversioned.fails(400, "Invalid", "ce-specversion");
    }
    let records = served.log.query("s").by_position().await.unwrap();
    assert_eq!(Vec::from_iter(records.iter().map(|it| it.format())), [Format::Json, Format::Bytes]);

    let event = json!({ "specversion": "1.0", "type": "t", "source": "/shop", "id": "3" });
    served.post(&path, json!([event])).await.fails(400, "Invalid", "cloudevents-batch+json");
    served.post(&path, event).await.fails(400, "Invalid", "application/cloudevents+json");
    let crowded = Value::from_iter((0..100).map(|n| (n.to_string(), ""))).to_string();
    let headers = [("content-type", "application/cloudevents+json")];
    served.send("POST", &path, &headers, &crowded).await.fails(400, "Invalid", "72 members");
}

#[tokio::test]
async fn an_sdk_appends_cloudevents_in_each_mode() {
    let served = Database::memory().serve().await;
    served.fill(0).await;
    let requests = python::client("cloudevents", Value::Null).await;
    for duplicate in [false, true] {
        for request in requests.as_array().unwrap() {
            let headers = request["headers"].as_object().unwrap().iter();
            let headers: Vec<_> =
                headers.map(|(name, it)| (&**name, it.as_str().unwrap())).collect();
            let body = request["body"].as_str().unwrap();
            let reply = served.send("POST", &format!("{S}/events"), &headers, body).await;
            assert_eq!(reply.ok()["results"][0]["duplicate"], duplicate);
        }
    }
    let records = served.log.query("s").by_position().await.unwrap();
    let stored = records.iter().map(|it| (it.id(), it.format(), it.payload()));
    let expected: [(_, _, &[u8]); 4] = [
        ("/binary 1", Format::Json, br#"{"n": 1}"#),
        ("/structured 1", Format::Json, br#"{"n": 2}"#),
        ("/text 1", Format::Bytes, b"three"),
        ("/bytes 1", Format::Bytes, b"\0\x04"),
    ];
    assert_eq!(Vec::from_iter(stored), expected);
    for record in &records {
        assert_eq!((record.event_type(), record.key()), ("placed", Some("Zoë & co")));
        assert_eq!(record.producer(), record.id().strip_suffix(" 1"));
        assert_eq!(record.schema(), Some("https://shop.example/order"));
        assert_eq!(record.time().to_string(), "2026-04-03T13:04:00Z");
        assert_eq!(record.header("region"), Some("north"));
    }
}
