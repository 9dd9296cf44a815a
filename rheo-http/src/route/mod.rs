//! A route: who may call it, how its request is read, and how it is described.
//!
//! A route cannot be made without saying who may call it, and its description comes from the types of
//! its handler. So neither the checks nor the OpenAPI file can leave one out.

mod input;
mod json;
mod openapi;
mod output;

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{FromRequestParts, Path, Request},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt, future::BoxFuture};
pub(crate) use input::{Input, Json, Parameter, Parameters, content};
pub(crate) use json::{AnObject, AtMost, Members, parse_json};
use metrics::counter;
pub(crate) use openapi::describe;
pub(crate) use output::{Answer, Output};
use rheo_core::{ErrorKind, Log};
use schemars::SchemaGenerator;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    Limits, Right,
    access::Grant,
    limits::{Budget, Room},
    problem::{Problem, Result},
    state::State,
};

/// Who may call a route.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Caller {
    Anybody,
    /// The sender of a webhook. The handler checks its signature.
    Signer,
    With(Right),
}

pub(crate) struct Route {
    pub(crate) method: Method,
    pub(crate) path: String,
    /// Its name in the description, and in metrics.
    name: &'static str,
    summary: &'static str,
    caller: Caller,
    parameters: Vec<Parameter>,
    takes: fn(&mut SchemaGenerator) -> Option<Value>,
    gives: fn(&mut SchemaGenerator) -> Value,
    statuses: &'static [(&'static str, &'static str)],
    handler: Box<dyn Fn(Call) -> BoxFuture<'static, Result<Response>> + Send + Sync>,
}

/// A request that has been let in, and read whole.
pub(crate) struct Call {
    pub(crate) state: Arc<State>,
    pub(crate) grant: Arc<Grant>,
    pub(crate) names: Names,
    pub(crate) headers: HeaderMap,
    pub(crate) query: String,
    pub(crate) body: Bytes,
}

/// The parameters of a route's path. Those that it lacks are empty.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Names {
    pub(crate) stream: String,
    pub(crate) group: String,
    pub(crate) id: String,
    pub(crate) hook: String,
}

impl Route {
    pub(crate) fn new<I: Input, O: Output, F>(
        (method, path): (Method, impl Into<String>),
        caller: Caller,
        (name, summary): (&'static str, &'static str),
        handler: fn(Call, I) -> F,
    ) -> Self
    where
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let handler = move |call: Call| {
            async move {
                let input = I::read(&call)?;
                Ok(handler(call, input).await?.into_response())
            }
            .boxed()
        };
        let (path, handler, parameters) = (path.into(), Box::new(handler), I::parameters());
        let (takes, gives, statuses) = (I::describe, O::describe, O::STATUSES);
        Self { method, path, name, summary, caller, parameters, takes, gives, statuses, handler }
    }

    pub(crate) async fn serve(&self, state: Arc<State>, request: Request) -> Response {
        let mut response = self.try_serve(state, request).await.unwrap_or_else(|problem| {
            if problem.status.is_server_error() {
                tracing::warn!(operation = self.name, "{}", problem.detail);
            }
            problem.into_response()
        });
        let status = response.status().as_str().to_owned();
        counter!("rheo_http_requests_total", "operation" => self.name, "status" => status)
            .increment(1);
        let headers = response.headers_mut();
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }

    async fn try_serve(&self, state: Arc<State>, request: Request) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let names = Path::<Names>::from_request_parts(&mut head, &()).await;
        let Path(names) = names.map_err(|refusal| Problem::invalid(refusal.body_text()))?;
        let (access, hook) = (&state.settings.access, names.hook.clone());
        let (grant, budget) = match self.caller {
            Caller::Anybody => (access.identify(&head).unwrap_or_else(|_| Grant::none()), None),
            Caller::Signer if state.settings.hooks.contains_key(&hook) => {
                (Grant::none(), Some(&state.webhooks))
            }
            Caller::Signer => {
                let detail = format!("there is no hook called {hook:?}");
                let problem = Problem::new(StatusCode::NOT_FOUND, ErrorKind::NotFound, detail);
                // A read-only server may have been given no hooks.
                let problem = access.check_writable().err().unwrap_or(problem);
                // Anybody can make names up, so this one is no label.
                return Err(refuse_webhook(String::new(), problem));
            }
            Caller::With(right) => {
                let stream = self.path.contains("{stream}").then_some(&*names.stream);
                let grant = access.identify(&head)?;
                access.check(&grant, right, stream)?;
                (grant, Some(&state.requests))
            }
        };
        let answer = async {
            let body = match budget {
                Some(budget) => read_body(body, &state.settings.limits, budget).await?,
                None => Bytes::new(),
            };
            let (query, state) = (head.uri.query().unwrap_or_default().to_owned(), state.clone());
            let grant = grant.clone();
            (self.handler)(Call { state, grant, names, headers: head.headers, query, body }).await
        };
        match (answer.await, self.caller) {
            (Err(problem), Caller::Signer) => Err(refuse_webhook(hook, problem)),
            (answer, _) => answer.map_err(|problem| grant.redact(problem.with_routes())),
        }
    }
}

/// GitHub never sends a webhook again by itself, so the operator must hear of each refusal. The sender
/// is not told about the database.
fn refuse_webhook(hook: String, problem: Problem) -> Problem {
    tracing::warn!(hook, "a webhook was refused: {}", problem.detail);
    let status = problem.status.as_str().to_owned();
    counter!("rheo_webhook_refusals_total", "hook" => hook, "status" => status).increment(1);
    match problem.status.is_server_error() {
        true => {
            Problem { detail: "the webhook may not be stored; send it again".into(), ..problem }
        }
        false => problem,
    }
}

pub(crate) async fn read_body(body: Body, limits: &Limits, budget: &Budget) -> Result<Bytes> {
    let Limits { body_bytes, client_timeout, .. } = *limits;
    let check = |bytes: u64| match bytes > body_bytes as u64 {
        true => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Invalid,
            format!("the body has more than {body_bytes} bytes, which is the limit"),
        )),
        false => Ok(()),
    };
    check(hyper::body::Body::size_hint(&body).lower())?;
    let read = async {
        let (mut chunks, mut bytes, mut room) =
            (body.into_data_stream(), Vec::new(), Room::default());
        let broken = |why| Problem::invalid(format!("the body cannot be read: {why}"));
        while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
            check((bytes.len() + chunk.len()) as u64)?;
            budget.grow(&mut room, bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(room.fill(bytes))
    };
    timeout(client_timeout, read).await.unwrap_or_else(|_| {
        let detail = format!("the body did not arrive within {client_timeout:?}");
        Err(Problem::new(StatusCode::REQUEST_TIMEOUT, ErrorKind::Invalid, detail))
    })
}

impl Call {
    pub(crate) fn log(&self) -> &Log {
        &self.state.settings.log
    }

    /// The log, and the names of the stream and the group in the path.
    pub(crate) fn group(&self) -> (&Log, &str, &str) {
        (self.log(), &self.names.stream, &self.names.group)
    }
}
