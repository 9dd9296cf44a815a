//! What a handler answers.

use std::marker::PhantomData;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use rheo_core::json::Object;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Call, content};
use crate::{limits::Room, problem::Result};

pub(crate) trait Output: IntoResponse + 'static {
    /// Each status that it is sent with, and what that means.
    const STATUSES: &'static [(&'static str, &'static str)] = &[("200", "Done")];

    /// The `content` of OpenAPI's description of those responses.
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

/// A JSON object that has been written, and that has the form `T`.
pub(crate) struct Answer<T>(Bytes, PhantomData<fn() -> T>);

impl<T> Answer<T> {
    /// An answer that cannot be refused, since `room` has been reserved for it.
    pub(crate) fn within(room: Room, write: impl FnOnce(Object<'_>) -> Object<'_>) -> Self {
        Self(room.fill(written(write)), PhantomData)
    }
}

fn written(write: impl FnOnce(Object<'_>) -> Object<'_>) -> Vec<u8> {
    let mut body = Vec::new();
    write(Object::new(&mut body).verbatim()).end();
    body
}

impl Call {
    /// Fails if the answer is large, and others that are still being sent leave no room for it.
    pub(crate) fn answer<T>(
        &self,
        write: impl FnOnce(Object<'_>) -> Object<'_>,
    ) -> Result<Answer<T>> {
        let body = written(write);
        Ok(Answer(self.state.answers.reserve(body.len())?.fill(body), PhantomData))
    }
}

impl<T> IntoResponse for Answer<T> {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

impl<T: JsonSchema + 'static> Output for Answer<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({ "application/json": content::<T>(schemas) })
    }
}
