//! A webhook relay. It answers only once a webhook is durable, ignores repeats, and pushes each on to
//! a subscriber, with retries and dead letters. The sender and the subscriber are played here too.
//!
//! ```text
//! cargo run --example webhooks --features http [-- DATABASE]
//! ```

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, Request, StatusCode},
    routing::post,
};
use futures::FutureExt;
use http_body_util::Full;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rheo_examples::{Database, fresh_name, shutdown};
use rheo_sqlite::{BoxError, ErrorKind, prelude::*};
use tokio::{net::TcpListener, time::sleep};
use tower::ServiceBuilder;

const ID: &str = "webhook-id";

#[tokio::main]
async fn main() -> Result<()> {
    let interrupted = shutdown()?;
    let database = Database::from_args()?;
    let log = database.open().await?;
    let hooks = &fresh_name("webhooks");
    log.create_stream(hooks).await?;
    log.create_group(hooks, "push").max_attempts(4).retry_delay(Duration::from_millis(200)).await?;

    let (relay_socket, relay) = listen().await?;
    let (subscriber_socket, subscriber) = listen().await?;
    tokio::spawn(
        axum::serve(subscriber_socket, Router::new().route("/", post(subscribe))).into_future(),
    );
    println!("Taking webhooks at {relay}");

    let stop = async {
        tokio::select! {
            () = interrupted => {}
            sent = play_the_sender(&relay, &log, hooks) => sent.unwrap_or_else(|error| eprintln!("{error}")),
        }
    };

    let (stopping, stopped) = tokio::sync::oneshot::channel::<()>();
    let app = Router::new().route("/", post(receive)).with_state(log.appender(hooks).await?);
    let server = axum::serve(relay_socket, app).with_graceful_shutdown(stopped.map(drop));
    let server = tokio::spawn(server.into_future());

    let client = ServiceBuilder::new()
        .timeout(Duration::from_secs(5))
        .map_request(|hook: Record| request(&subscriber, hook.id(), hook.payload()))
        .service(Client::builder(TokioExecutor::new()).build_http());
    let consumer = log.consumer(hooks, "push").await?;
    let control = consumer.control();
    let pushing = consumer
        .breaker(10, Duration::from_secs(5))
        .serve(16, client, |reply| judge(reply.map(|reply| reply.status())));
    let pushed = control.run_until(pushing, stop, Duration::from_secs(5)).await;
    drop(stopping);
    server.await??;
    pushed?.transpose()?;

    println!("{} webhooks are stored", log.query(hooks).count().await?);
    for dead in log.dead_letters(hooks, "push").await? {
        println!(
            "{} is a dead letter, after attempt {}: {}",
            dead.id(),
            dead.attempts,
            dead.reason
        );
    }
    Ok(log.close().await?)
}

/// The sender's own id makes a repeat a duplicate, whenever it comes.
async fn receive(
    State(hooks): State<Appender>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, String) {
    let Some(id) = headers.get(ID).and_then(|id| id.to_str().ok()) else {
        return (StatusCode::BAD_REQUEST, format!("the {ID} header is missing"));
    };
    match async { hooks.append(Event::raw_json("webhook", body)?.with_id(id)).await }.await {
        Ok(stored) if stored.is_duplicate() => (StatusCode::OK, "already stored".into()),
        Ok(_) => (StatusCode::ACCEPTED, "stored".into()),
        Err(error) if error.kind() == ErrorKind::Invalid => {
            (StatusCode::BAD_REQUEST, error.to_string())
        }
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "send it again".into()),
    }
}

fn judge(reply: Result<StatusCode, BoxError>) -> Verdict {
    match reply {
        Ok(status) if status.is_success() => Verdict::Ack,
        Ok(StatusCode::TOO_MANY_REQUESTS) => Verdict::Snooze(Duration::from_secs(1)),
        Ok(status) if status.is_client_error() => Verdict::Reject(status.to_string()),
        Ok(status) => Verdict::Retry(status.to_string()),
        Err(error) => Verdict::Retry(error.to_string()),
    }
}

fn request(url: &str, id: &str, body: &[u8]) -> Request<Full<Bytes>> {
    let request = Request::post(url).header(ID, id).body(Bytes::copy_from_slice(body).into());
    request.expect("the URL is this program's, and the id came in a header")
}

async fn listen() -> Result<(TcpListener, String)> {
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", socket.local_addr()?);
    Ok((socket, url))
}

/// Fails its first two calls, and never takes to the third webhook or the fourth.
async fn subscribe(body: String) -> StatusCode {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let status = match &*body {
        _ if CALLS.fetch_add(1, Ordering::Relaxed) < 2 => StatusCode::SERVICE_UNAVAILABLE,
        r#"{"order":3}"# => StatusCode::UNPROCESSABLE_ENTITY,
        r#"{"order":4}"# => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::NO_CONTENT,
    };
    println!("  The subscriber answers {body} with {status}");
    status
}

/// Sends five webhooks, one of them twice, and waits until all have been dealt with.
async fn play_the_sender(relay: &str, log: &Log, hooks: &str) -> Result<()> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    for order in [1, 2, 2, 3, 4, 5] {
        let (id, body) = (format!("hook-{order}"), format!(r#"{{"order":{order}}}"#));
        let reply = client.request(request(relay, &id, body.as_bytes())).await?;
        println!("The relay answers {id} with {}", reply.status());
    }
    while log.lag(hooks, "push").await?.lag() > 0 {
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
