//! Creating, describing and steering groups.

use rheo_core::{GroupInfo, json::Object, parse};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    forms::{self, Order, Seconds, Tests},
    problem::{Problem, Result},
    route::{Answer, Call, Json},
};

type Described = Result<Answer<forms::Group>>;

/// A setting that is not given has its default in a new group, and otherwise stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupSettings {
    order: Option<Order>,
    max_attempts: Option<u32>,
    lease_seconds: Option<Seconds>,
    longest_hold_seconds: Option<Seconds>,
    retry_delay_seconds: Option<Seconds>,
    max_retry_delay_seconds: Option<Seconds>,
    filter: Option<Tests>,
    /// Whether the later events of a dead letter's key wait until it is redriven or discarded.
    block_on_dead: Option<bool>,
    /// Where a new group begins: `beginning`, `end` or a time.
    start: Option<String>,
}

/// Gives `$builder` the settings that creating and updating share.
macro_rules! with_settings {
    ($builder:expr, $given:expr) => {{
        let (mut it, given) = ($builder, $given);
        it = given.order.into_iter().fold(it, |it, order| it.order(order.into()));
        it = given.max_attempts.into_iter().fold(it, |it, most| it.max_attempts(most));
        it = given.lease_seconds.into_iter().fold(it, |it, time| it.lease(time.0));
        it = given.longest_hold_seconds.into_iter().fold(it, |it, time| it.longest_hold(time.0));
        it = given.retry_delay_seconds.into_iter().fold(it, |it, time| it.retry_delay(time.0));
        it = given
            .max_retry_delay_seconds
            .into_iter()
            .fold(it, |it, time| it.max_retry_delay(time.0));
        it = given.block_on_dead.into_iter().fold(it, |it, block| it.block_on_dead(block));
        let filter = given.filter.as_ref().map(Tests::filter).transpose()?;
        filter.into_iter().fold(it, |it, filter| it.filter(filter))
    }};
}

fn described(call: &Call, group: &GroupInfo) -> Described {
    call.answer(|it| it.group(group))
}

pub(super) async fn list_groups(call: Call, (): ()) -> Result<Answer<forms::Groups>> {
    let groups = call.log().groups(&call.names.stream).await?;
    call.answer(|it| it.array("groups", &groups, Object::group))
}

pub(super) async fn show_group(call: Call, (): ()) -> Described {
    let (log, stream, group) = call.group();
    described(&call, &log.group(stream, group).await?)
}

pub(super) async fn create_group(call: Call, Json(given): Json<GroupSettings>) -> Described {
    let (log, stream, group) = call.group();
    let start = given.start.as_deref().map(parse::start).transpose()?;
    let create = with_settings!(log.create_group(stream, group), &given);
    described(&call, &start.into_iter().fold(create, |it, start| it.start(start)).await?)
}

pub(super) async fn update_group(call: Call, Json(given): Json<GroupSettings>) -> Described {
    if given.start.is_some() {
        return Err(Problem::invalid("a group's start cannot be changed; seek it instead"));
    }
    let (log, stream, group) = call.group();
    described(&call, &with_settings!(log.update_group(stream, group), &given).await?)
}

pub(super) async fn delete_group(call: Call, (): ()) -> Result<Answer<forms::Nothing>> {
    let (log, stream, group) = call.group();
    log.delete_group(stream, group).await?;
    call.answer(|it| it)
}

pub(super) async fn pause(call: Call, (): ()) -> Described {
    let (log, stream, group) = call.group();
    described(&call, &log.pause_group(stream, group).await?)
}

pub(super) async fn resume(call: Call, (): ()) -> Described {
    let (log, stream, group) = call.group();
    described(&call, &log.resume_group(stream, group).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Seek {
    /// `beginning`, `end`, a time, or positions such as `0:42,1:17`.
    to: String,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn seek(call: Call, Json(given): Json<Seek>) -> Result<Answer<forms::Sought>> {
    let (log, stream, group) = call.group();
    let seek = log.seek_group(stream, group, parse::seek_target(&given.to)?);
    let sought = if given.dry_run { seek.dry_run().await? } else { seek.await? };
    call.answer(|it| it.member("replayed", &sought.replayed).member("skipped", &sought.skipped))
}

pub(super) async fn list_lags(call: Call, (): ()) -> Result<Answer<forms::Lags>> {
    let lags = call.log().lags(&call.names.stream).await?;
    call.answer(|it| it.array("groups", &lags, Object::lag))
}

pub(super) async fn show_lag(call: Call, (): ()) -> Result<Answer<forms::Lag>> {
    let (log, stream, group) = call.group();
    let lag = log.lag(stream, group).await?;
    call.answer(|it| it.lag(&lag))
}
