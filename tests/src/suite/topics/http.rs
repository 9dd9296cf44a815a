//! The HTTP API over each store. `rheo-http` tests its routes in full.

use axum::{
    Router,
    body::{Body, to_bytes},
    http::Request,
};
use rheo_http::Api;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::suite::{Case, steps::*};

tests![an_event_goes_in_and_out_through_two_servers];

/// The answer to a request about [`STREAM`], which must succeed.
async fn call(api: &Router, method: &str, path: &str, body: Value) -> Value {
    let request = Request::builder().method(method).uri(format!("/v1/streams/{STREAM}{path}"));
    let request = request.header("content-type", "application/json");
    let request = request.body(Body::from(body.to_string())).unwrap();
    let response = api.clone().oneshot(request).await.unwrap();
    let status = response.status();
    let answer = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    assert!(status.is_success(), "{method} {path}: {status} {answer:?}");
    serde_json::from_slice(&answer).unwrap()
}

async fn an_event_goes_in_and_out_through_two_servers(case: Case) {
    let log = case.log().await;
    let (first, second) = (Api::new(log.clone()).router(), Api::new(case.log().await).router());
    let group = format!("/groups/{GROUP}");
    call(&first, "PUT", "", json!({ "partitions": 2 })).await;
    call(&first, "PUT", &group, json!({ "order": "key" })).await;
    let events = json!({ "events": [{ "type": "t", "id": "a", "key": "ann", "payload": 7 }] });
    for (api, is_duplicate) in [(&first, false), (&second, true)] {
        let appended = call(api, "POST", "/events", events.clone()).await;
        assert_eq!(appended["results"][0]["duplicate"], is_duplicate);
    }

    let wait = json!({ "max": 1, "wait_seconds": 20 });
    let received = call(&second, "POST", &format!("{group}/receive"), wait).await;
    let delivery = &received["deliveries"][0];
    assert_eq!(delivery["payload"], 7);
    let receipts = json!({ "receipts": [delivery["receipt"]] });
    let acked = call(&first, "POST", &format!("{group}/ack"), receipts).await;
    assert_eq!(acked["results"], json!(["ok"]));
    assert_eq!(lag(&log).await.lag, 0);

    let found = call(&second, "GET", "/events?key=ann", Value::Null).await;
    assert_eq!(found["records"][0]["id"], "a");
}
