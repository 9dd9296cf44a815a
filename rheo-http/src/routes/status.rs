//! The server's own health, metrics and description.

use std::sync::LazyLock;

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use rheo_core::ErrorKind;
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use crate::{
    forms,
    problem::{Problem, Result},
    route::{Answer, Call, Input, Output, describe},
};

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
    const STATUSES: &'static [(&'static str, &'static str)] =
        &[("200", "Healthy"), ("503", "Not healthy")];

    fn describe(schemas: &mut SchemaGenerator) -> Value {
        Answer::<forms::Health>::describe(schemas)
    }
}

pub(super) async fn health(call: Call, _: Anything) -> Result<Health> {
    let problems = crate::health::problems(&call.state).await;
    let healthy = problems.is_empty();
    let shown = if call.grant.reads_everything() { &problems[..] } else { &[] };
    Ok(Health(healthy, call.answer(|it| it.member("healthy", &healthy).member("problems", shown))?))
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
        return Err(Problem::forbidden(
            "metrics name every stream, and the token gives no access to some streams",
        ));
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
