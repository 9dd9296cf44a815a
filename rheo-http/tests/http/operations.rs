//! The routes for operators, and the description of all routes.

use serde_json::{Value, json};

use crate::{
    harness::{Database, G, S, Served, each},
    python,
};

tests![what_a_route_does_not_know_is_refused];

#[tokio::test]
async fn every_dead_letter_is_meant_only_if_the_body_says_so() {
    let served = Database::memory().serve_group(1, json!({})).await;
    served.settle("reject", &served.receive(1, 0).await, json!({})).await;
    for verb in ["redrive", "discard"] {
        for body in [Value::Null, json!({}), json!({ "filter": {} }), json!({ "all": false })] {
            served.post(&format!("{G}/dead/{verb}"), body).await.fails(400, "Invalid", "\"all\"");
        }
    }
    let redriven = served.post(&format!("{G}/dead/redrive"), json!({ "all": true })).await;
    assert_eq!(redriven.ok()["redriven"], 1);
}

#[tokio::test]
async fn a_body_of_the_wrong_shape_is_refused_in_plain_words() {
    let served = Database::memory().serve_group(1, json!({})).await;
    let (receive, events) = (format!("{G}/receive"), format!("{S}/events"));
    for (path, body, words) in [
        (&receive, "[1,0]", "list, expected an object"),
        (&receive, r#"{"max":"10"}"#, r#"max: invalid type: string "10", expected a whole number"#),
        (&receive, "{} {}", "trailing characters"),
        (&events, r#"[{"type":"t","payload":1}]"#, r#"send {"events":["#),
        (&events, r#"{"events":[["t",{}]]}"#, "events[0]: invalid type: list, expected an object"),
        (&events, r#"{"events":[{"payload":{},"type":1}]}"#, "events[0].type: "),
    ] {
        served.send("POST", path, &[], body).await.fails(400, "Invalid", words);
    }
    assert_eq!(served.lag().await["in_flight"], 0);
}

#[tokio::test]
async fn what_is_missing_is_met_with_a_route() {
    let served = Database::memory().serve().await;
    let events = json!([{ "type": "t", "id": "a", "payload": 1 }]);
    let missing = served.post(&format!("{S}/events"), json!({ "events": events })).await;
    missing.fails(404, "NotFound", "create it with `PUT /v1/streams/{stream}`");
    served.fill(0).await;
    served.get(G).await.fails(404, "NotFound", "with `PUT /v1/streams/{stream}/groups/{group}`");
    let later = json!({ "events": events, "delay_seconds": 600 });
    served.post(&format!("{S}/events"), later).await.ok();
    served.get(&format!("{S}/events/a")).await.fails(404, "NotFound", "/scheduled");
}

async fn what_a_route_does_not_know_is_refused(database: Database) {
    let served = database.serve_group(1, json!({})).await;
    served.settle("reject", &served.receive(1, 0).await, json!({})).await;
    for (query, body, words) in [
        ("?dry_run=true", json!({}), "dry_run"),
        ("", json!({ "id": "7" }), "`id`"),
        ("", json!({ "filter": { "di": "7" } }), "\"di\""),
        ("", json!({ "filter": { "id": [] } }), "empty"),
    ] {
        served.post(&format!("{G}/dead/discard{query}"), body).await.fails(400, "Invalid", words);
    }
    served.call("DELETE", S, json!({ "dry_run": true })).await.fails(400, "Invalid", "dry_run");
    assert_eq!(served.lag().await["dead"], 1);
}

#[tokio::test]
async fn every_route_does_its_job_as_a_valid_description_says() {
    let served = Database::memory().serve_with(|api| api.metrics(|| "up 1\n".into())).await;
    set_up(&served).await;
    mend(&served).await;
    take_down(&served).await;
    assert_eq!(served.get("/metrics").await.text, "up 1\n");
    assert_eq!(served.get("/healthz").await.ok(), json!({ "healthy": true, "problems": [] }));

    let description = served.get("/openapi.json").await.ok();
    let exchanges = served.exchanges.lock().unwrap().clone();
    let unused =
        python::client("openapi", json!({ "description": description, "exchanges": exchanges }))
            .await;
    // These have tests of their own.
    assert_eq!(unused, json!(["tail", "take_webhook"]));
}

async fn set_up(served: &Served) {
    served.call("PUT", S, json!({ "partitions": 1 })).await.ok();
    served.call("PUT", S, json!({ "partitions": 2 })).await.fails(409, "Conflict", "partitions");
    let events =
        (0..6).map(|n| json!({ "type": "t", "id": n.to_string(), "key": "k", "payload": n }));
    served.post(&format!("{S}/events"), json!({ "events": Vec::from_iter(events) })).await.ok();
    served.call("PUT", G, json!({ "lease_seconds": 600, "filter": { "type": "t" } })).await.ok();
    assert_eq!(served.call("PATCH", G, json!({ "max_attempts": 3 })).await.ok()["max_attempts"], 3);
    assert_eq!(served.get(G).await.ok()["lease_seconds"], 600.0);
    assert_eq!(served.get(S).await.ok()["groups"], json!(["g"]));
    assert_eq!(served.get("/v1/streams").await.ok()["streams"][0]["events"], 6);
    assert_eq!(served.get(&format!("{S}/groups")).await.ok()["groups"][0]["group"], "g");
    assert_eq!(served.get(&format!("{S}/lag")).await.ok()["groups"][0]["lag"], 6);
    assert_eq!(served.get(&format!("{S}/count")).await.ok()["events"], 6);

    let later =
        json!({ "events": [{ "type": "t", "id": "a", "payload": 1 }], "deliver_at": "2999-01-01" });
    served.post(&format!("{S}/events"), later).await.ok();
    assert_eq!(served.get(&format!("{S}/scheduled")).await.ok()["scheduled"][0]["id"], "a");
    let cancelled = served.call("DELETE", &format!("{S}/scheduled/a"), Value::Null).await;
    assert_eq!(cancelled.ok()["cancelled"], true);
}

async fn mend(served: &Served) {
    let post = async |path: &str, body| served.post(&format!("{G}/{path}"), body).await.ok();
    let get = async |path: &str| served.get(&format!("{G}/{path}")).await.ok();
    for verb in ["release", "ack", "reject", "extend"] {
        assert_eq!(
            served.settle(verb, &served.receive(1, 0).await, json!({})).await,
            json!(["ok"])
        );
    }
    served.settle("retry", &served.receive(1, 0).await, json!({ "delay_seconds": 600 })).await;
    assert_eq!(each(&get("pending").await["pending"], "state"), json!(["in_flight", "waiting"]));
    assert_eq!(post("pending/reclaim", json!({})).await["events"], 1);
    post("pending/reject", json!({ "id": "3", "reason": "stuck" })).await;
    assert_eq!(served.get(&format!("{S}/events/3")).await.ok()["groups"][0]["reason"], "stuck");

    let next = get("dead?limit=1").await["next"].take();
    assert_eq!(
        each(&get(&format!("dead?after={}", next.as_str().unwrap())).await["dead"], "id"),
        json!(["3"])
    );
    assert_eq!(post("dead/discard", json!({ "dry_run": true })).await["events"], 2);
    assert_eq!(post("dead/redrive", json!({ "limit": 1 })).await["redriven"], 1);
    assert_eq!(post("dead/discard", json!({ "all": true })).await["events"], 1);
    assert_eq!(post("pause", Value::Null).await["paused"], true);
    assert_eq!(post("resume", Value::Null).await["paused"], false);
    post("seek", json!({ "to": "end" })).await;
    assert_eq!(served.lag().await["lag"], 0);
}

async fn take_down(served: &Served) {
    assert_eq!(served.post(&format!("{S}/trim"), json!({ "keep": 2 })).await.ok()["removed"], 4);
    served.post(&format!("{S}/erase"), json!({ "key": "k" })).await.ok();
    assert_eq!(
        each(&served.get(&format!("{S}/events")).await.ok()["records"], "erased"),
        json!([true, true])
    );
    let retained = served.call("PUT", &format!("{S}/retention"), json!({ "max_events": 9 })).await;
    assert_eq!(retained.ok()["max_events"], 9);
    for path in [G, S] {
        served.call("DELETE", path, Value::Null).await.ok();
        assert_eq!(served.get(path).await.status, 404);
    }
}
