//! Sends a group's events to a URL.

mod client;
mod run;

use std::{
    fmt,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri, header};
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Body;
use rheo_core::{BoxError, Order, Record, Timestamp, jiff::fmt::rfc2822, json::Object};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, Sleep, sleep_until, timeout, timeout_at};
use tower::Service;

use crate::{
    problem::invalid,
    signature::{Keys, Scheme},
};

/// The most that a `Retry-After` counts for. Leases are held meanwhile, so it is well within a
/// group's longest hold.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// How much of an answer is read, and for how long, so that its connection can be used again.
const ANSWER_BYTES: usize = 64 << 10;
const ANSWER_TIME: Duration = Duration::from_secs(1);

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("rheo/", env!("CARGO_PKG_VERSION")));
const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");
const ID: HeaderName = HeaderName::from_static("webhook-id");
const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");

/// A tower [`Service`] that posts each [`Record`] to one URL, signed as Standard Webhooks.
///
/// [`run`](Self::run) drives it from a group. As a plain service it answers with the endpoint's
/// status and headers, follows no redirect, and is not ready while a `Retry-After` lasts. Clones share
/// their connections and that pause.
pub struct Push {
    endpoint: Arc<Endpoint>,
    timeout: Duration,
    concurrency: usize,
    order: Option<Order>,
    pause: Option<Pin<Box<Sleep>>>,
}

struct Endpoint {
    url: Uri,
    keys: Keys,
    client: client::Client,
    paused_until: Mutex<Option<Instant>>,
}

impl Push {
    /// Signs with each of `secrets`, so that an endpoint can move from one to the next.
    ///
    /// # Errors
    /// [`Invalid`](rheo_core::ErrorKind::Invalid) if `url` is not http or https, or a secret is not
    /// `whsec_` and then base64. No error quotes the URL, which may hold a secret.
    pub fn new(
        url: &str,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> rheo_core::Result<Self> {
        let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
        let Some(url) = url.parse().ok().filter(is_web) else {
            return Err(invalid("the URL must be absolute, and begin with http:// or https://"));
        };
        if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err(invalid(
                "the URL has a user name; remove it, and have the endpoint check the signature",
            ));
        }
        let (keys, client) = (Keys::new(Scheme::Standard, secrets)?, client::new(&url)?);
        let endpoint = Arc::new(Endpoint { url, keys, client, paused_until: Mutex::default() });
        let timeout = Duration::from_secs(30);
        Ok(Self { endpoint, timeout, concurrency: 16, order: None, pause: None })
    }

    /// How long the endpoint has to answer. The default is 30 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many requests [`run`](Self::run) has out at once. The default is 16.
    #[must_use]
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// The order that the group of [`run`](Self::run) must have.
    #[must_use]
    pub fn order(self, order: Order) -> Self {
        Self { order: Some(order), ..self }
    }
}

impl Endpoint {
    fn paused_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.paused_until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn post(&self, record: &Record, limit: Duration) -> Result<Response<()>, BoxError> {
        let mut body = Vec::with_capacity(record.payload().len() + 512);
        Object::new(&mut body).verbatim().record(record).end();
        let (id, time) = (webhook_id(record), Timestamp::now().as_second());
        let request = Request::post(self.url.clone())
            .header(header::CONTENT_TYPE, JSON)
            .header(header::USER_AGENT, USER_AGENT)
            .header(SIGNATURE, self.keys.sign(&id, time, &body))
            .header(ID, id)
            .header(TIMESTAMP, time)
            .body(Full::from(body))?;
        let Ok(answer) = timeout(limit, self.client.request(request)).await else {
            return Err(format!("the endpoint did not answer within {limit:?}").into());
        };
        let (head, body) = answer?.into_parts();
        let now = Instant::now();
        if let Some(pause) = retry_after(&head.headers).filter(|_| !head.status.is_success()) {
            let mut until = self.paused_until();
            *until = until.max(Some(now + pause));
        }
        if !body.is_end_stream() {
            drop(timeout_at(now + ANSWER_TIME, Limited::new(body, ANSWER_BYTES).collect()).await);
        }
        Ok(Response::from_parts(head, ()))
    }
}

/// The same for every attempt at one event. An event's own id is unique only in its partition, and may
/// hold any text.
fn webhook_id(record: &Record) -> String {
    let partition = record.position().partition();
    let hash = Sha256::digest(format!("{}\0{partition}\0{}", record.stream(), record.id()));
    format!("msg_{}", hex::encode(&hash[..16]))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let asked = text.parse().ok().map(Duration::from_secs).or_else(|| {
        let time = rfc2822::parse(text).ok()?.timestamp();
        time.duration_since(Timestamp::now()).try_into().ok()
    });
    Some(asked?.min(LONGEST_PAUSE))
}

impl Service<Record> for Push {
    type Response = Response<()>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<()>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        loop {
            let until = self.endpoint.paused_until().filter(|&until| until > Instant::now());
            let Some(until) = until else { return Poll::Ready(Ok(())) };
            ready!(self.pause.insert(Box::pin(sleep_until(until))).as_mut().poll(cx));
        }
    }

    fn call(&mut self, record: Record) -> Self::Future {
        let (endpoint, limit) = (self.endpoint.clone(), self.timeout);
        Box::pin(async move { endpoint.post(&record, limit).await })
    }
}

impl Clone for Push {
    fn clone(&self) -> Self {
        Self { endpoint: self.endpoint.clone(), pause: None, ..*self }
    }
}

impl fmt::Debug for Push {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Push").field("host", &self.endpoint.url.host()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        for (text, seconds) in [
            ("7", Some(7)),
            ("86400", Some(300)),
            ("Fri, 31 Dec 2100 23:59:59 GMT", Some(300)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", None),
            ("soon", None),
        ] {
            let headers =
                HeaderMap::from_iter([(header::RETRY_AFTER, HeaderValue::from_static(text))]);
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
