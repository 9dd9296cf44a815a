//! What talks to the replicas, and what they talk to. Each request goes to either replica.

use std::{net::SocketAddr, time::Duration};

use axum::{
    Router,
    http::{Request, StatusCode},
};
use fastrand::Rng;
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rheo_core::{ErrorKind, Event, Position, Settled};
use rheo_tests::history::{Exit, Label, Outcome, Recorder, Seen, Via};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    time::{Instant, sleep, timeout},
};

use super::{LEASE, PUSHED, Run};
use crate::STREAM;

const KEYS: u32 = 200;
const PAUSE: Duration = Duration::from_millis(20);
/// The port of a killed replica can pass to a socket that never answers.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

impl Run {
    /// A request that gets no whole answer has an unknown outcome.
    async fn post(&self, random: &mut Rng, path: &str, body: Value) -> Result<Value, ErrorKind> {
        let address = self.replicas[random.usize(..2)].address.get();
        let request = Request::post(format!("http://{address}/v1/streams/{STREAM}/{path}"));
        let client = Client::builder(TokioExecutor::new()).build_http();
        let exchange = async {
            let answer = client.request(request.body(body.to_string()).unwrap()).await;
            let (head, body) = answer.ok()?.into_parts();
            Some((head, body.collect().await.ok()?.to_bytes()))
        };
        let answer = timeout(REQUEST_TIMEOUT, exchange).await.ok().flatten();
        let (head, body) = answer.ok_or(ErrorKind::OutcomeUnknown)?;
        let answer: Value = serde_json::from_slice(&body).unwrap();
        match answer["kind"].as_str() {
            _ if head.status.is_success() => Ok(answer),
            Some("Unavailable") => Err(ErrorKind::Unavailable),
            Some("OutcomeUnknown") => Err(ErrorKind::OutcomeUnknown),
            _ => panic!("{path} was answered with {answer}"),
        }
    }
}

fn position(object: &Value) -> Position {
    let number = |name| object[name].as_u64().unwrap();
    Position::new(number("partition") as u32, number("sequence"))
}

/// The payloads are plain numbers, which print as they were sent.
fn seen(record: &Value) -> Seen {
    let text = |name| record[name].as_str().unwrap();
    let event = Event::json(text("type"), &record["payload"]).unwrap();
    Seen(position(record), Label::of(&event.with_id(text("id")).with_key(text("key"))))
}

/// Sends each batch until it is acknowledged.
pub(super) async fn produce(run: &Run, mut random: Rng) {
    while run.producing.get() {
        let (mut events, mut forms) = (Vec::new(), Vec::new());
        for _ in 0..random.u32(1..8) {
            let (cents, key) = (random.u32(..), format!("account-{}", random.u32(..KEYS)));
            let event = Event::json("payment", &cents).unwrap().with_key(&key);
            forms
                .push(json!({ "type": "payment", "id": event.id(), "key": key, "payload": cents }));
            events.push(event);
        }
        loop {
            sleep(PAUSE * 4).await;
            let sending = run.recorder.sending(Via::Atomic, &events);
            match run.post(&mut random, "events", json!({ "events": forms })).await {
                Ok(answer) => {
                    let positions = answer["results"].as_array().unwrap().iter().map(position);
                    break sending.ended(Outcome::Ok, positions.collect());
                }
                Err(ErrorKind::Unavailable) => sending.ended(Outcome::Failed, Vec::new()),
                Err(_) => sending.ended(Outcome::Unknown, Vec::new()),
            }
        }
        run.events.update(|count| count + events.len() as u64);
    }
}

pub(super) async fn pull(run: &Run, group: &str, mut random: Rng) {
    while run.pulling.get() {
        let (asked, body) =
            (Instant::now(), json!({ "max": random.u32(1..50), "wait_seconds": 0.2 }));
        let Ok(answer) = run.post(&mut random, &format!("groups/{group}/receive"), body).await
        else {
            sleep(PAUSE).await;
            continue;
        };
        let mut held = Vec::new();
        for delivery in answer["deliveries"].as_array().unwrap() {
            // It was counted from some time after the request was sent.
            let until =
                asked + Duration::from_secs_f64(delivery["lease_seconds"].as_f64().unwrap());
            held.push((
                run.recorder.leased(group, seen(delivery), false, until),
                &delivery["receipt"],
            ));
        }
        let (verb, exit) = match random.u32(..400) {
            _ if held.is_empty() => continue,
            0 => {
                sleep(LEASE * 3 / 2).await;
                ("release", Exit::Back)
            }
            1 => ("reject", Exit::Reject),
            2..12 => ("retry", Exit::Back),
            12..22 => ("release", Exit::Back),
            _ => ("ack", Exit::Ack),
        };
        let (live, late): (Vec<_>, Vec<_>) = held.into_iter().partition(|it| it.0.settling(exit));
        // A stale receipt that got past the fence would take the event from its next holder.
        for (verb, held) in
            [(verb, live), ("release", late)].into_iter().filter(|it| !it.1.is_empty())
        {
            let (leases, receipts): (Vec<_>, Vec<_>) = held.into_iter().unzip();
            let (path, body) = (format!("groups/{group}/{verb}"), json!({ "receipts": receipts }));
            let answer = run.post(&mut random, &path, body).await;
            for (index, leased) in leases.into_iter().enumerate() {
                leased.answered(answer.as_ref().map_err(|&kind| kind).map(|answer| {
                    if answer["results"][index] == "ok" {
                        Settled::Applied
                    } else {
                        Settled::LeaseLost
                    }
                }));
            }
        }
    }
}

/// Starts an endpoint that fails one request in five, and all of them for a part of every ten seconds.
pub(super) async fn endpoint(recorder: Recorder) -> SocketAddr {
    let began = Instant::now();
    let answer = move |body: String| async move {
        let fails = fastrand::u8(..5) == 0 || began.elapsed().as_secs() % 10 == 3;
        let record = serde_json::from_str(&body).unwrap();
        // The endpoint is told nothing of the lease. It answers at once, and takes that to be in time.
        let leased = recorder.leased(PUSHED, seen(&record), false, Instant::now() + LEASE);
        leased.settling(if fails { Exit::Back } else { Exit::Ack });
        if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    address
}
