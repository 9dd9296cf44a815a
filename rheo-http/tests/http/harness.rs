//! A server on a free loopback port, and a client for it.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use axum::http::{HeaderMap, Request, Response};
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rheo_core::{Event, Log, store::MemoryStore};
use rheo_http::{Api, CancellationToken};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::wait::within;

/// The paths of the stream `s`, and of its group `g`.
pub(crate) const S: &str = "/v1/streams/s";
pub(crate) const G: &str = "/v1/streams/s/groups/g";

pub(crate) const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// The secret of the token called `name`.
pub(crate) fn secret_of(name: &str) -> String {
    format!("{name}-0123456789abcdef")
}

pub(crate) fn run(test: LocalBoxFuture<'_, ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

/// An empty database.
pub(crate) enum Database {
    Memory(Arc<MemoryStore>),
    Sqlite(TempDir),
}

impl Database {
    pub(crate) fn memory() -> Self {
        Self::Memory(Arc::default())
    }

    pub(crate) fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> PathBuf {
        let Self::Sqlite(folder) = self else { panic!("the memory store has no file") };
        folder.path().join("rheo.db")
    }

    /// Connects as another process would.
    pub(crate) async fn log(&self) -> Log {
        match self {
            Self::Memory(store) => Log::new(store.clone()),
            Self::Sqlite(_) => Log::clone(&rheo_sqlite::open(self.path()).await.unwrap()),
        }
    }

    pub(crate) async fn serve(&self) -> Served {
        self.serve_with(|api| api).await
    }

    pub(crate) async fn serve_with(&self, set_up: impl FnOnce(Api) -> Api) -> Served {
        let log = self.log().await;
        Served::new(set_up(Api::new(log.clone())), log)
    }

    /// A server whose stream `s` has `count` [`numbered`] events, and a group `g` with `settings`.
    pub(crate) async fn serve_group(&self, count: u64, settings: Value) -> Served {
        let served = self.serve().await;
        served.fill(count).await;
        served.call("PUT", G, settings).await.ok();
        served
    }
}

/// Events whose payload and id are their number, under the keys `k0`, `k1` and `k2` in turn.
pub(crate) fn numbered(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Event> {
    numbers.map(|n| {
        Event::json("t", &n).unwrap().with_id(n.to_string()).with_key(format!("k{}", n % 3))
    })
}

/// The member `name` of each of `objects`.
pub(crate) fn each(objects: &Value, name: &str) -> Value {
    objects.as_array().unwrap().iter().map(|object| object[name].clone()).collect()
}

/// A running server. Dropping it is like `kill -9`.
pub(crate) struct Served {
    pub(crate) address: SocketAddr,
    pub(crate) log: Log,
    pub(crate) stop: CancellationToken,
    pub(crate) task: JoinHandle<()>,
    /// Each request that [`call`](Self::call) has made, with its answer.
    pub(crate) exchanges: Mutex<Vec<Value>>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Served {
    pub(crate) fn new(api: Api, log: Log) -> Self {
        let stop = CancellationToken::new();
        let server = api.stop_on(stop.clone()).listen(([127, 0, 0, 1], 0).into()).unwrap();
        let (address, task) = (server.address(), tokio::spawn(server.run()));
        Self { address, log, stop, task, exchanges: Mutex::default() }
    }

    /// Creates the stream `s`, with `count` [`numbered`] events.
    pub(crate) async fn fill(&self, count: u64) {
        self.log.create_stream("s").await.unwrap();
        self.log.append("s", numbered(0..count)).await.unwrap();
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.call("GET", path, Value::Null).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, body).await
    }

    pub(crate) async fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let text = if body.is_null() { String::new() } else { body.to_string() };
        let reply = self.send(method, path, &[], &text).await;
        let (status, media) = (reply.status, reply.header("content-type"));
        let exchange = json!({ "method": method, "path": path, "request": body, "status": status, "media": media, "answer": reply.text });
        self.exchanges.lock().unwrap().push(exchange);
        reply
    }

    pub(crate) async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Reply {
        Reply::of(open(self.address, method, path, headers, body).await).await
    }

    /// The deliveries of one receive from the group `g`.
    pub(crate) async fn receive(&self, max: usize, wait_seconds: u64) -> Value {
        let body = json!({ "max": max, "wait_seconds": wait_seconds });
        self.post(&format!("{G}/receive"), body).await.ok()["deliveries"].take()
    }

    /// The results of `verb` on `deliveries`, with the members of `more` in the request.
    pub(crate) async fn settle(&self, verb: &str, deliveries: &Value, mut more: Value) -> Value {
        more["receipts"] = each(deliveries, "receipt");
        self.post(&format!("{G}/{verb}"), more).await.ok()["results"].take()
    }

    pub(crate) async fn ack(&self, deliveries: &Value) -> Value {
        self.settle("ack", deliveries, json!({})).await
    }

    pub(crate) async fn lag(&self) -> Value {
        self.get(&format!("{G}/lag")).await.ok()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Sends a request on a connection of its own, and returns once the headers of the answer have come.
pub(crate) async fn open(
    address: SocketAddr,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Response<Incoming> {
    let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let request = request.body(Full::new(Bytes::from(body.to_owned()))).unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http();
    within("an answer", client.request(request)).await.unwrap()
}

impl Reply {
    pub(crate) async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = within("a body", body.collect()).await.unwrap().to_bytes();
        let text = String::from_utf8(body.into()).unwrap();
        Self { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// Checks that it is a problem with this status and kind, whose detail has `words`.
    #[track_caller]
    pub(crate) fn fails(&self, status: u16, kind: &str, words: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.header("content-type"), Some("application/problem+json"));
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!(problem["kind"], kind, "{problem}");
        assert!(problem["detail"].as_str().unwrap().contains(words), "{problem}");
    }
}
