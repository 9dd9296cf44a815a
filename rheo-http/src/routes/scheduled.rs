//! Events that are yet to enter their stream.

use rheo_core::{ScheduledEvent, json::Object};

use super::{mending::Limit, query::page};
use crate::{
    forms,
    problem::Result,
    route::{Answer, Call},
};

pub(super) async fn list_scheduled(
    call: Call,
    Limit(limit): Limit,
) -> Result<Answer<forms::Scheduled>> {
    let _turn = call.state.search_turn().await?;
    let events = call.log().scheduled(&call.names.stream);
    let (events, more) = page(events, limit, |it: &ScheduledEvent| &it.event).await?;
    call.answer(|it| it.array("scheduled", &events, Object::scheduled_event).member("more", &more))
}

pub(super) async fn cancel_scheduled(call: Call, (): ()) -> Result<Answer<forms::Cancelled>> {
    let cancelled = call.log().unschedule(&call.names.stream, &call.names.id).await?;
    call.answer(|it| it.member("cancelled", &cancelled))
}
