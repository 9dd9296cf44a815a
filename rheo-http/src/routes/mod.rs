//! Every route, and a file of handlers for each family.

mod append;
mod cloudevents;
mod groups;
mod mending;
mod pull;
mod query;
mod scheduled;
mod status;
mod streams;
mod tail;

use axum::http::Method;

use crate::{
    Right::{Admin, Append, Consume, Read},
    route::{
        Caller::{Anybody, Signer, With},
        Route,
    },
};

const STREAM: &str = "/v1/streams/{stream}";
const GROUP: &str = "/v1/streams/{stream}/groups/{group}";

/// Each row is a method, the two parts of a path, who may call it, a handler and a summary. The
/// handler's name is the operation's.
macro_rules! routes {
    ($($method:ident $base:tt $rest:literal, $caller:expr, $file:ident::$name:ident, $summary:literal;)+) => {
        vec![$(Route::new(
            (Method::$method, [$base, $rest].concat()),
            $caller,
            (stringify!($name), $summary),
            $file::$name,
        )),+]
    };
}

pub(crate) fn all() -> Vec<Route> {
    routes![
        POST STREAM "/events", With(Append), append::append, "Append events, all or none";
        POST "/v1" "/hooks/{hook}", Signer, append::take_webhook, "Store a signed webhook";
        GET STREAM "/scheduled", With(Read), scheduled::list_scheduled, "List the events that are not due yet";
        DELETE STREAM "/scheduled/{id}", With(Append), scheduled::cancel_scheduled, "Cancel a scheduled event";

        GET STREAM "/events", With(Read), query::query, "Search a stream's history";
        GET STREAM "/count", With(Read), query::count, "Count the events that match";
        GET STREAM "/events/{id}", With(Read), query::explain, "An event, its causes and effects, and its state in each group";
        GET STREAM "/tail", With(Read), tail::tail, "Follow a stream as server-sent events";

        POST GROUP "/receive", With(Consume), pull::receive, "Lease events, waiting for the first if need be";
        POST GROUP "/ack", With(Consume), pull::ack, "Settle events as done";
        POST GROUP "/retry", With(Consume), pull::retry, "Spend an attempt, and deliver events again later";
        POST GROUP "/reject", With(Consume), pull::reject, "Make events dead letters";
        POST GROUP "/release", With(Consume), pull::release, "Hand events back at no cost";
        POST GROUP "/extend", With(Consume), pull::extend, "Make leases last longer";

        GET "/v1" "/streams", With(Read), streams::list_streams, "List the streams";
        GET STREAM "", With(Read), streams::show_stream, "Describe a stream";
        PUT STREAM "", With(Admin), streams::create_stream, "Create a stream, unless it exists";
        DELETE STREAM "", With(Admin), streams::delete_stream, "Delete a stream, with its events and groups";
        PUT STREAM "/retention", With(Admin), streams::retain, "Replace a stream's retention policy";
        POST STREAM "/trim", With(Admin), streams::trim, "Remove old events now";
        POST STREAM "/erase", With(Admin), streams::erase, "Empty the payloads of one key";

        GET STREAM "/groups", With(Read), groups::list_groups, "List a stream's groups";
        GET STREAM "/lag", With(Read), groups::list_lags, "How far behind each group is";
        GET GROUP "", With(Read), groups::show_group, "Describe a group";
        PUT GROUP "", With(Admin), groups::create_group, "Create a group, unless it exists";
        PATCH GROUP "", With(Admin), groups::update_group, "Change a group's settings";
        DELETE GROUP "", With(Admin), groups::delete_group, "Delete a group, with its dead letters";
        GET GROUP "/lag", With(Read), groups::show_lag, "How far behind a group is";
        POST GROUP "/pause", With(Admin), groups::pause, "Stop handing out events";
        POST GROUP "/resume", With(Admin), groups::resume, "Undo a pause";
        POST GROUP "/seek", With(Admin), groups::seek, "Move a group, to replay events or to skip them";

        GET GROUP "/pending", With(Read), mending::list_pending, "What is in flight, waiting or parked";
        POST GROUP "/pending/reclaim", With(Admin), mending::reclaim, "Take leases back";
        POST GROUP "/pending/reject", With(Admin), mending::reject_pending, "Make one event a dead letter, by its id";
        GET GROUP "/dead", With(Read), mending::list_dead, "List dead letters";
        POST GROUP "/dead/redrive", With(Admin), mending::redrive, "Give dead letters back to the group";
        POST GROUP "/dead/discard", With(Admin), mending::discard, "Remove dead letters for good";

        GET "" "/healthz", Anybody, status::health, "Whether the database answers; 503 if not";
        GET "" "/metrics", With(Read), status::metrics, "Metrics, in Prometheus's text format";
        GET "" "/openapi.json", Anybody, status::openapi, "This description";
    ]
}
