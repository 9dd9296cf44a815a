//! Pushing to an endpoint.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use rheo_core::{Log, Order, Result};
use rheo_http::{CancellationToken, Config, Push};
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command, sync::Semaphore, task::JoinHandle, time::Instant};

use crate::{
    harness::{Database, SECRET, numbered},
    manual, python,
    wait::{until, within},
};

const SECRETS: [&str; 2] = [SECRET, "whsec_bmV4dA=="];

tests![
    every_failure_is_retried_in_order_under_one_id,
    a_410_pauses_the_group_and_spends_no_attempt,
    retry_after_slows_the_whole_endpoint,
    no_more_than_the_limit_are_out_and_a_stop_finishes_them,
    a_configured_push_goes_on_once_its_group_is_created_again,
];

#[derive(Clone, Debug)]
struct Arrival {
    at: Instant,
    number: u64,
    headers: BTreeMap<String, String>,
    body: String,
}

/// An endpoint, and a push to it from the group `g`.
struct Pushing {
    arrivals: Arc<Mutex<Vec<Arrival>>>,
    /// Each answer takes a permit.
    answers: Arc<Semaphore>,
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
}

impl Pushing {
    /// `status` is given the event's number, and how often that event has come before.
    async fn start(
        log: &Log,
        concurrency: usize,
        answers: usize,
        status: fn(u64, usize) -> u16,
    ) -> Self {
        let log = log.clone();
        let run = move |url: String, stop: CancellationToken| async move {
            let push = Push::new(&url, SECRETS).unwrap().concurrency(concurrency);
            push.run(&log, "s", "g", &stop).await
        };
        Self::start_with(answers, status, run).await
    }

    /// `run` pushes to the URL that it is given, until the token is cancelled.
    async fn start_with<F: Future<Output = Result<()>> + Send + 'static>(
        answers: usize,
        status: fn(u64, usize) -> u16,
        run: impl FnOnce(String, CancellationToken) -> F,
    ) -> Self {
        let (arrivals, answers) =
            (Arc::<Mutex<Vec<Arrival>>>::default(), Arc::new(Semaphore::new(answers)));
        let (seen, permits) = (arrivals.clone(), answers.clone());
        let endpoint = Router::new().fallback(move |headers: HeaderMap, body: String| async move {
            let number = serde_json::from_str::<Value>(&body).unwrap()["payload"].as_u64().unwrap();
            let headers =
                headers.iter().map(|(name, it)| (name.to_string(), it.to_str().unwrap().into()));
            let arrival = Arrival { at: Instant::now(), number, headers: headers.collect(), body };
            let before = seen.lock().unwrap().iter().filter(|it| it.number == number).count();
            seen.lock().unwrap().push(arrival);
            permits.acquire().await.unwrap().forget();
            let status = StatusCode::from_u16(status(number, before)).unwrap();
            let advice =
                if status == 429 { ("retry-after", "1") } else { ("location", "/elsewhere") };
            (status, [advice])
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/events", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, endpoint).into_future());

        let stop = CancellationToken::new();
        let task = tokio::spawn(run(url, stop.clone()));
        Self { arrivals, answers, stop, task }
    }

    async fn arrivals(&self, count: usize) -> Vec<Arrival> {
        until("the endpoint's requests", async || self.arrivals.lock().unwrap().len() >= count)
            .await;
        self.arrivals.lock().unwrap().clone()
    }
}

async fn log_with(database: &Database, events: u64, order: Order) -> Log {
    let log = database.log().await;
    log.create_stream("s").await.unwrap();
    let group = log.create_group("s", "g").order(order).max_attempts(4);
    group.retry_delay(Duration::from_millis(5)).await.unwrap();
    log.append("s", numbered(0..events)).await.unwrap();
    log
}

async fn settled(log: &Log) {
    until("the group to settle", async || log.lag("s", "g").await.unwrap().lag() == 0).await;
}

async fn every_failure_is_retried_in_order_under_one_id(database: Database) {
    let log = log_with(&database, 4, Order::PerKey).await;
    let pushing = Pushing::start(&log, 8, 100, |number, before| match number {
        0 => [404, 302, 500, 204][before],
        1 => 503,
        _ => 200,
    })
    .await;
    settled(&log).await;
    let arrivals = pushing.arrivals(10).await;
    let of_key: Vec<_> = arrivals.iter().filter(|it| it.number % 3 == 0).collect();
    assert_eq!(Vec::from_iter(of_key.iter().map(|it| it.number)), [0, 0, 0, 0, 3]);
    let ids: Vec<_> = of_key.iter().map(|it| &it.headers["webhook-id"]).collect();
    assert!(ids[..4] == [ids[0]; 4] && ids[4] != ids[0], "{ids:?}");
    let [dead] = &log.dead_letters("s", "g").await.unwrap()[..] else { panic!("not one") };
    assert_eq!((dead.id(), &*dead.reason), ("1", "the endpoint answered 503 Service Unavailable"));
}

async fn a_410_pauses_the_group_and_spends_no_attempt(database: Database) {
    let log = log_with(&database, 1, Order::Any).await;
    log.update_group("s", "g").max_attempts(1).await.unwrap();
    let pushing = Pushing::start(&log, 1, 100, |_, before| [410, 200][before]).await;
    until("the pause", async || log.group("s", "g").await.unwrap().paused).await;
    log.resume_group("s", "g").await.unwrap();
    settled(&log).await;
    assert_eq!((pushing.arrivals(2).await.len(), log.lag("s", "g").await.unwrap().dead()), (2, 0));
}

async fn retry_after_slows_the_whole_endpoint(database: Database) {
    let log = log_with(&database, 2, Order::Any).await;
    let pushing =
        Pushing::start(&log, 1, 100, |n, before| if (n, before) == (0, 0) { 429 } else { 200 })
            .await;
    let arrivals = pushing.arrivals(3).await;
    assert!(arrivals[1].at >= arrivals[0].at + Duration::from_secs(1));
}

async fn no_more_than_the_limit_are_out_and_a_stop_finishes_them(database: Database) {
    let log = log_with(&database, 20, Order::Any).await;
    let pushing = Pushing::start(&log, 3, 0, |_, _| 200).await;
    pushing.arrivals(3).await;
    pushing.stop.cancel();
    tokio::task::yield_now().await;
    pushing.answers.add_permits(100);
    within("the push to end", pushing.task).await.unwrap().unwrap();
    assert_eq!(pushing.arrivals.lock().unwrap().len(), 3);
    let lag = log.lag("s", "g").await.unwrap();
    assert_eq!((lag.lag(), lag.in_flight()), (17, 0));
}

async fn a_configured_push_goes_on_once_its_group_is_created_again(database: Database) {
    let log = log_with(&database, 1, Order::Any).await;
    let own = log.clone();
    let run = move |url: String, stop: CancellationToken| async move {
        let text = format!("[push.g]\nstream='s'\nurl='{url}'\nsecrets_env=['SECRET']");
        let config = Config::parse(&text, |_| Some(SECRET.into())).unwrap();
        config.push(&own, &stop).await
    };
    let pushing = Pushing::start_with(100, |_, _| 200, run).await;
    settled(&log).await;
    log.delete_group("s", "g").await.unwrap();
    log.create_group("s", "g").await.unwrap();
    settled(&log).await;
    assert_eq!(pushing.arrivals(2).await.len(), 2);
    pushing.stop.cancel();
    within("the push to end", pushing.task).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_dead_letter_holds_back_its_key_in_a_new_ordered_group() {
    for (order, blocks) in [(Order::Any, false), (Order::PerKey, true), (Order::Strict, true)] {
        let log = Log::memory();
        log.create_stream("s").await.unwrap();
        log.append("s", numbered(0..1)).await.unwrap();
        let own = log.clone();
        let run = move |url: String, stop: CancellationToken| async move {
            Push::new(&url, SECRETS).unwrap().order(order).run(&own, "s", "g", &stop).await
        };
        Pushing::start_with(1, |_, _| 200, run).await.arrivals(1).await;
        assert_eq!(log.group("s", "g").await.unwrap().block_on_dead, blocks, "{order:?}");
    }
}

#[tokio::test]
async fn the_check_in_the_manual_takes_a_push_and_no_other_body() {
    let log = log_with(&Database::memory(), 1, Order::Any).await;
    let pushing = Pushing::start(&log, 1, 1, |_, _| 200).await;
    let Arrival { headers, body, .. } = pushing.arrivals(1).await.remove(0);
    let trial = "import json, sys
_, secret, headers, body = sys.argv
signed = json.loads(headers)
cases = (signed, body), (signed, body + ' '), ({}, body)
print([is_signed(secret, given, it.encode()) for given, it in cases])";
    let code = [manual::block("python", "hmac"), trial].concat();
    let mut python = Command::new("python3");
    python.arg("-c").arg(code).arg(SECRETS[1]).arg(json!(headers).to_string()).arg(body);
    let output = within("python", python.output()).await.unwrap();
    assert_eq!(output.stdout, b"[True, False, False]\n", "{output:?}");
}

#[tokio::test]
async fn the_standard_webhooks_library_verifies_a_push_from_a_new_group() {
    let log = Log::memory();
    log.create_stream("s").await.unwrap();
    log.append("s", numbered(7..8)).await.unwrap();
    let pushing = Pushing::start(&log, 1, 1, |_, _| 200).await;
    let Arrival { headers, body, .. } = pushing.arrivals(1).await.remove(0);
    let bodies =
        python::client("verify", json!({ "headers": headers, "body": body, "secrets": SECRETS }))
            .await;
    assert_eq!((&bodies[0]["payload"], &bodies[1]["type"]), (&json!(7), &json!("t")));

    let group = log.group("s", "g").await.unwrap();
    let wait = |attempt| {
        group.retry_delay.saturating_mul(1 << u32::min(attempt, 30)).min(group.max_retry_delay)
    };
    let span: Duration = (0..group.max_attempts - 1).map(wait).sum();
    assert!((23..=25).contains(&(span.as_secs() / 3600)), "{span:?}");
}
