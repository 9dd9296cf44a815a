//! Seeing and mending what a group has not finished: pending events and dead letters.

use futures::TryStreamExt;
use rheo_core::{
    DeadLetter, DeadLetters, Filter, Position,
    builders::{Reclaim, Reject},
    json::Object,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::query::page;
use crate::{
    forms::{self, Seconds, Tests},
    problem::{Problem, Result},
    route::{Answer, Call, Input, Json, Parameter, Parameters},
};

pub(super) struct Limit(pub(super) usize);

impl Input for Limit {
    fn read(call: &Call) -> Result<Self> {
        let mut parameters = Parameters::of(call);
        let limit = parameters.limit()?;
        parameters.finish().map(|()| Self(limit))
    }

    fn parameters() -> Vec<Parameter> {
        vec![Parameters::LIMIT]
    }
}

pub(super) async fn list_pending(
    call: Call,
    Limit(limit): Limit,
) -> Result<Answer<forms::Pending>> {
    let (log, stream, group) = call.group();
    let _turn = call.state.search_turn().await?;
    // Each is written as it comes, since it holds a payload that is not shown.
    let events = log.pending(stream, group).limit(limit).into_stream().map_ok(|event| {
        let mut json = Vec::new();
        Object::new(&mut json).pending_event(&event).end();
        serde_json::from_slice::<Box<serde_json::value::RawValue>>(&json).ok()
    });
    let events: Vec<_> = events.try_collect().await?;
    call.answer(|it| it.member("pending", &events))
}

/// With neither `consumer` nor `idle_seconds`, every lease is taken back.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReclaimLeases {
    /// Only those of this consumer, as `pending` names it.
    consumer: Option<String>,
    /// Only those that have been held for this long.
    idle_seconds: Option<Seconds>,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn reclaim(
    call: Call,
    Json(given): Json<ReclaimLeases>,
) -> Result<Answer<forms::Count>> {
    let (log, stream, group) = call.group();
    let reclaim = given.consumer.into_iter().fold(log.reclaim(stream, group), Reclaim::consumer);
    let reclaim = given.idle_seconds.into_iter().fold(reclaim, |it, idle| it.idle(idle.0));
    let events = if given.dry_run { reclaim.dry_run().await? } else { reclaim.await? };
    call.answer(|it| it.member("events", &events))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RejectEvent {
    id: String,
    /// Which partition's event is meant, if several have the id.
    partition: Option<u32>,
    reason: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn reject_pending(
    call: Call,
    Json(given): Json<RejectEvent>,
) -> Result<Answer<forms::PendingEvent>> {
    let (log, stream, group) = call.group();
    let reject = log.reject(stream, group, &given.id);
    let reject = given.partition.into_iter().fold(reject, Reject::partition);
    let reject = given.reason.as_deref().into_iter().fold(reject, Reject::reason);
    let event = if given.dry_run { reject.dry_run().await? } else { reject.await? };
    call.answer(|it| it.pending_event(&event))
}

pub(super) struct Listing(Filter, usize);

impl Input for Listing {
    fn read(call: &Call) -> Result<Self> {
        let mut parameters = Parameters::of(call);
        let (limit, after) =
            (parameters.limit()?, parameters.take("after", str::parse::<Position>)?);
        let filter = after.into_iter().fold(parameters.filter()?, |filter, after| {
            let first = Position::new(after.partition(), after.sequence().saturating_add(1));
            filter.positions(first..=Position::new(u32::MAX, u64::MAX))
        });
        Ok(Self(filter, limit))
    }

    fn parameters() -> Vec<Parameter> {
        let own = [("after", "string", "The `next` of the page before"), Parameters::LIMIT];
        [&Parameters::FILTER[..], &own].concat()
    }
}

pub(super) async fn list_dead(
    call: Call,
    Listing(filter, limit): Listing,
) -> Result<Answer<forms::DeadLetters>> {
    let (log, stream, group) = call.group();
    let _turn = call.state.search_turn().await?;
    let letters = log.dead_letters(stream, group).matching(filter).into_stream();
    let (letters, more) = page(letters, limit, |letter: &DeadLetter| letter.event()).await?;
    let next = letters.last().filter(|_| more).map(|last| last.position().to_string());
    call.answer(|it| it.array("dead", &letters, Object::dead_letter).member("next", &next))
}

/// It needs a `filter`, a `limit` or `all`, unless it is a dry run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ChosenDeadLetters {
    filter: Option<Tests>,
    /// Only the first so many, by position.
    limit: Option<usize>,
    /// Says that every dead letter of the group is meant.
    #[serde(default)]
    all: bool,
    #[serde(default)]
    dry_run: bool,
}

impl ChosenDeadLetters {
    fn of(&self, call: &Call) -> Result<DeadLetters> {
        let is_everything =
            self.limit.is_none() && self.filter.as_ref().is_none_or(Tests::is_empty);
        if is_everything && !self.all && !self.dry_run {
            return Err(Problem::invalid(
                "say which dead letters with a filter or a limit, or send {\"all\":true}",
            ));
        }
        let (log, stream, group) = call.group();
        let filter = self.filter.as_ref().map(Tests::filter).transpose()?.unwrap_or_default();
        Ok(log.dead_letters(stream, group).matching(filter).limit(self.limit.unwrap_or(usize::MAX)))
    }
}

pub(super) async fn redrive(
    call: Call,
    Json(chosen): Json<ChosenDeadLetters>,
) -> Result<Answer<forms::Redriven>> {
    let letters = chosen.of(&call)?;
    let (redriven, no_room, already_due) = match chosen.dry_run {
        true => (letters.count().await?, 0, 0),
        false => letters.redrive().await.map(|it| (it.events, it.no_room, it.already_due))?,
    };
    call.answer(|it| {
        it.member("redriven", &redriven)
            .member("no_room", &no_room)
            .member("already_due", &already_due)
    })
}

pub(super) async fn discard(
    call: Call,
    Json(chosen): Json<ChosenDeadLetters>,
) -> Result<Answer<forms::Count>> {
    let letters = chosen.of(&call)?;
    let events = if chosen.dry_run { letters.count().await? } else { letters.discard().await? };
    call.answer(|it| it.member("events", &events))
}
