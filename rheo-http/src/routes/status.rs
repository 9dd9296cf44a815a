//! The server's own health, metrics and description.

use std::{sync::LazyLock, time::Duration};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::FutureExt;
use rheo_core::ErrorKind;
use schemars::SchemaGenerator;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::{
    forms,
    problem::{Problem, Result},
    route::{Answer, Call, Input, Output, describe},
    state::Settings,
};

/// How long a check of health stands. Anybody may ask, and a check is a write.
const FRESH: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// Probes and scrapers add parameters of their own.
pub(super) struct Anything;

impl Input for Anything {
    fn read(_: &Call) -> Result<Self> {
        Ok(Self)
    }
}

pub(super) struct Health(bool, Answer<forms::Health>);

impl IntoResponse for Health {
    fn into_response(self) -> Response {
        let Self(false, answer) = self else { return self.1.into_response() };
        (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], answer).into_response()
    }
}

impl Output for Health {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        Answer::<forms::Health>::describe(schemas)
    }
}

pub(super) async fn health(call: Call, _: Anything) -> Result<Health> {
    let mut last = call.state.health.lock().await;
    let (_, problems) = match last.take().filter(|(checked, _)| checked.elapsed() < FRESH) {
        Some(fresh) => last.insert(fresh),
        None => {
            let silent = |_| vec![format!("the database did not answer within {CHECK_TIMEOUT:?}")];
            let problems = timeout(CHECK_TIMEOUT, problems(&call.state.settings)).await;
            last.insert((Instant::now(), problems.unwrap_or_else(silent)))
        }
    };
    let healthy = problems.is_empty();
    let shown = if call.grant.reads_everything() { &problems[..] } else { &[] };
    Ok(Health(healthy, call.answer(|it| it.member("healthy", &healthy).member("problems", shown))?))
}

async fn problems(Settings { log, access, .. }: &Settings) -> Vec<String> {
    let mut problems: Vec<_> = match access.read_only {
        true => log.streams().await.err().iter().map(ToString::to_string).collect(),
        false => log.health().await.problems().iter().map(ToString::to_string).collect(),
    };
    let diverged = log.failed().now_or_never().filter(|it| it.kind() == ErrorKind::Diverged);
    problems.extend(diverged.map(|error| error.to_string()));
    problems
}

pub(super) struct Metrics(String);

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.0)
            .into_response()
    }
}

impl Output for Metrics {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({ "text/plain": { "schema": { "type": "string" } } })
    }
}

pub(super) async fn metrics(call: Call, _: Anything) -> Result<Metrics> {
    if !call.grant.reads_everything() {
        return Err(Problem::forbidden("metrics name every stream, and the token is not for all"));
    }
    let render = call.state.settings.metrics.as_ref().ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, ErrorKind::NotFound, "this server shows no metrics")
    })?;
    Ok(Metrics(render()))
}

pub(super) struct Description(&'static str);

impl IntoResponse for Description {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

impl Output for Description {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({ "application/json": { "schema": { "type": "object" } } })
    }
}

static DESCRIPTION: LazyLock<String> = LazyLock::new(|| describe(&super::all()).to_string());

pub(super) async fn openapi(_: Call, _: Anything) -> Result<Description> {
    Ok(Description(&DESCRIPTION))
}
