//! Limits, slow clients and outages.

use std::time::Duration;

use rheo_core::{Event, Log};
use rheo_http::{Api, Limits};
use rheo_sqlite::rusqlite::Connection;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    harness::{Database, G, S, Served},
    wait::{until, within},
};

async fn serve(change: fn(&mut Limits)) -> Served {
    let mut limits = Limits::default();
    change(&mut limits);
    let served = Database::memory().serve_with(|api| api.limits(limits)).await;
    served.fill(0).await;
    served.call("PUT", G, Value::Null).await.ok();
    served
}

/// A connection on which `text` has been sent.
async fn begin(served: &Served, text: &str) -> TcpStream {
    let mut connection = TcpStream::connect(served.address).await.unwrap();
    connection.write_all(text.as_bytes()).await.unwrap();
    connection
}

/// All that the server says before it closes the connection.
async fn rest(mut connection: TcpStream) -> String {
    let mut answer = String::new();
    within("the connection to close", connection.read_to_string(&mut answer)).await.unwrap();
    answer
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_before_it_has_all_come() {
    let served = serve(|limits| limits.body_bytes = 100).await;
    let head = format!("POST {S}/events HTTP/1.1\r\nhost: localhost\r\n");
    for (text, status) in [
        (format!("{head}content-length: 101\r\n\r\n"), "413"),
        (format!("{head}transfer-encoding: chunked\r\n\r\n65\r\n{}\r\n", " ".repeat(101)), "413"),
        (format!("{head}x: {}", "x".repeat(40_000)), "431"),
    ] {
        let answer = rest(begin(&served, &text).await).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
    for (body, words) in [
        (json!({ "max": 0 }), "1 to 1000"),
        (json!({ "max": 1001 }), "1 to 1000"),
        (json!({ "wait_seconds": 61 }), "60s"),
        (json!({ "wait_seconds": -1 }), "seconds"),
        (json!({ "wait_seconds": 1e300 }), "seconds"),
    ] {
        served.post(&format!("{G}/receive"), body).await.fails(400, "Invalid", words);
    }
    served.get("/v1/nothing").await.fails(404, "NotFound", "route");
    served.get(&format!("{G}/ack")).await.fails(405, "Invalid", "method");
}

#[tokio::test]
async fn the_largest_payload_fits_in_a_request() {
    let served = serve(|_| {}).await;
    let payload = "x".repeat(rheo_core::limits::DEFAULT_PAYLOAD_BYTES - 2);
    let body = format!(r#"{{"events":[{{"type":"t","payload":"{payload}"}}]}}"#);
    served.send("POST", &format!("{S}/events"), &[], &body).await.ok();
}

#[tokio::test]
async fn a_client_that_stops_sending_is_closed() {
    let served = serve(|limits| limits.client_timeout = Duration::from_secs(1)).await;
    rest(begin(&served, "GET /hea").await).await;
    let half = format!("PUT {S} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{{");
    assert!(rest(begin(&served, &half).await).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_to_come_back() {
    let served = serve(|limits| limits.connections = 3).await;
    let mut held = Vec::new();
    until("a refusal", async || {
        held.push(begin(&served, "").await);
        let reply = served.get("/healthz").await;
        reply.status == 429 && reply.header("retry-after").is_some()
    })
    .await;
    drop(held);
    until("room", async || served.get("/healthz").await.status == 200).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_its_memory_only_until_it_times_out() {
    let served =
        serve(|it| (it.buffer_bytes, it.client_timeout) = (1 << 20, Duration::from_secs(5))).await;
    // Far more than the system's own buffers take.
    served.log.create_stream("large").max_payload(12 << 20).await.unwrap();
    served.log.append("large", [Event::bytes("t", vec![0; 12 << 20])]).await.unwrap();
    served.log.append("s", [Event::bytes("t", vec![0; 100_000])]).await.unwrap();
    let mut stalled =
        begin(&served, "GET /v1/streams/large/events HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    stalled.read_u8().await.unwrap();

    served.post(&format!("{G}/receive"), Value::Null).await.fails(
        429,
        "Unavailable",
        "large bodies",
    );
    assert_eq!(served.lag().await["in_flight"], 0);
    until("room", async || served.get(&format!("{S}/events")).await.status == 200).await;
    assert_eq!(served.receive(1, 0).await[0]["attempt"], 1);
}

#[tokio::test]
async fn a_long_poll_whose_client_has_gone_takes_nothing() {
    let served = serve(|_| {}).await;
    let body = r#"{"wait_seconds":60}"#;
    let head =
        format!("POST {G}/receive HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}", body.len());
    let mut gone = begin(&served, &format!("{head}\r\n\r\n{body}")).await;
    served.receive(1, 1).await;
    gone.shutdown().await.unwrap();
    assert_eq!(rest(gone).await, "");
    served.log.append("s", [Event::bytes("t", "")]).await.unwrap();
    assert_eq!(served.receive(1, 0).await[0]["attempt"], 1);
}

#[tokio::test]
async fn an_outage_is_a_503_and_the_server_recovers() {
    let database = Database::sqlite();
    let options = rheo_sqlite::Options::new().timeout(Duration::from_secs(1));
    let log = Log::clone(&options.open(database.path()).await.unwrap());
    log.set_patience(Duration::ZERO);
    let served = Served::new(Api::new(log.clone()), log);
    served.fill(1).await;
    served.call("PUT", G, Value::Null).await.ok();
    let received = served.receive(1, 0).await;

    let rival = Connection::open(database.path()).unwrap();
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    let refused =
        served.post(&format!("{G}/ack"), json!({ "receipts": [received[0]["receipt"]] })).await;
    refused.fails(503, "Unavailable", "");
    assert_eq!(refused.header("retry-after"), Some("1"));
    let health = served.get("/healthz").await;
    assert_eq!(health.status, 503);
    let description = served.get("/openapi.json").await.ok();
    let described = &description["paths"]["/healthz"]["get"]["responses"]["503"]["content"];
    assert!(described[health.header("content-type").unwrap()].is_object(), "{described}");

    drop(rival);
    assert_eq!(served.ack(&received).await, json!(["ok"]));
    until("health", async || served.get("/healthz").await.status == 200).await;
}
