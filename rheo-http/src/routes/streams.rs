//! Creating, describing and trimming streams.

use rheo_core::{
    Trimmed,
    builders::{CreateStream, Retain, Trim},
    json::Object,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    forms::{self, Seconds},
    problem::Result,
    route::{Answer, Call, Json},
};

pub(super) async fn list_streams(call: Call, (): ()) -> Result<Answer<forms::Streams>> {
    let streams = call.log().streams().await?;
    let allowed = streams.iter().filter(|stream| call.grant.covers(&stream.name));
    call.answer(|it| it.array("streams", allowed, Object::stream))
}

pub(super) async fn show_stream(call: Call, (): ()) -> Result<Answer<forms::Stream>> {
    let stream = call.log().stream(&call.names.stream).await?;
    call.answer(|it| it.stream(&stream))
}

/// A stream that exists will do, unless a setting that is given differs from its own.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewStream {
    partitions: Option<u32>,
    /// The most bytes that a payload may have.
    max_payload: Option<usize>,
}

pub(super) async fn create_stream(
    call: Call,
    Json(given): Json<NewStream>,
) -> Result<Answer<forms::Stream>> {
    let mut create = call.log().create_stream(&call.names.stream);
    create = given.partitions.into_iter().fold(create, CreateStream::partitions);
    let stream = given.max_payload.into_iter().fold(create, CreateStream::max_payload).await?;
    call.answer(|it| it.stream(&stream))
}

pub(super) async fn delete_stream(call: Call, (): ()) -> Result<Answer<forms::Nothing>> {
    call.log().delete_stream(&call.names.stream).await?;
    call.answer(|it| it)
}

/// With no limit, the stream keeps everything.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Retention {
    max_age_seconds: Option<Seconds>,
    max_events: Option<u64>,
    max_bytes: Option<u64>,
}

pub(super) async fn retain(
    call: Call,
    Json(given): Json<Retention>,
) -> Result<Answer<forms::Stream>> {
    let mut retain = call.log().retain(&call.names.stream);
    retain = given.max_age_seconds.into_iter().fold(retain, |retain, age| retain.max_age(age.0));
    retain = given.max_events.into_iter().fold(retain, Retain::max_events);
    given.max_bytes.into_iter().fold(retain, Retain::max_bytes).await?;
    show_stream(call, ()).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TrimStream {
    /// How many events to keep. The default is what the stream's policy says.
    keep: Option<u64>,
    /// Also remove events that a group has yet to settle.
    #[serde(default)]
    force: bool,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn trim(
    call: Call,
    Json(given): Json<TrimStream>,
) -> Result<Answer<forms::Trimmed>> {
    let trim = given.keep.into_iter().fold(call.log().trim(&call.names.stream), Trim::keep);
    let trim = if given.force { trim.force() } else { trim };
    let Trimmed { events, retained, held_back, overtaken, .. } =
        if given.dry_run { trim.dry_run().await? } else { trim.await? };
    call.answer(|it| {
        it.member("removed", &events)
            .member("retained", &retained)
            .member("held_back", &held_back)
            .member("overtaken", &overtaken)
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EraseKey {
    key: String,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn erase(call: Call, Json(given): Json<EraseKey>) -> Result<Answer<forms::Count>> {
    let erase = call.log().erase(&call.names.stream, &given.key);
    let events = if given.dry_run { erase.dry_run().await? } else { erase.await? };
    call.answer(|it| it.member("events", &events))
}
