//! One event: its payload, what each group did with it, and its causes and effects.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use rheo_core::{ErrorKind, EventState, Explanation, Format, Record, Timestamp};

use super::{dead, pending::reject_button};
use crate::{
    capture::is_reader_group,
    dashboard::{figures::Row, link::Link, view::*, visit::Visit},
    problem::{Problem, Result},
};

/// The relatives in streams that the caller may not read are left out.
async fn explain(visit: &Visit) -> Result<Explanation> {
    let explain = visit.log().explain(visit.stream()?, visit.link.require("id")?);
    let explain =
        visit.link.parsed("partition")?.into_iter().fold(explain, |it, at| it.partition(at));
    let _turn = visit.figures.state.search_turn().await?;
    let mut explanation = explain.await?;
    for relatives in [&mut explanation.causes, &mut explanation.effects] {
        relatives.retain(|record| visit.grant.covers(record.stream()));
    }
    explanation.groups.retain(|group, _| !is_reader_group(group));
    Ok(explanation)
}

pub(crate) async fn show(visit: &Visit) -> Result<Response> {
    let explanation = explain(visit).await?;
    let (record, row) = (&explanation.record, Row::of(&explanation.record));
    let buttons = html! {
        @if !record.payload().is_empty() { a.button href=(row.link().on("payload")) { "Download the payload" } }
    };
    let title = format!("Event {}: {}", position_label(row.position), row.event_type);
    let headers = record.headers().map(|(name, value)| (text(name), text(value)));
    let screen = Screen::new(visit, title).guide(&guide::EVENT);
    Ok(screen.read_at(Timestamp::now()).buttons(buttons).show(html! {
        (describe(record))
        (section("groups", "In each group", groups(visit, &row, &explanation)))
        (section("payload", "Payload", payload(record)))
        @if record.headers().next().is_some() { (section("headers", "Headers", facts(headers))) }
        (section("lineage", "Causes and effects", lineage(&explanation)))
    }))
}

/// A browser saves it, and never shows it.
pub(crate) async fn download(visit: &Visit) -> Result<Response> {
    let record = explain(visit).await?.record;
    let extension = match record.format() {
        Format::Erased => {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                ErrorKind::NotFound,
                "the payload was erased",
            ));
        }
        Format::Json => "json",
        _ => "bin",
    };
    let (partition, sequence) = (record.position().partition(), record.position().sequence());
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=event-{partition}-{sequence}.{extension}"),
        ),
    ];
    let room = visit.figures.state.answers.reserve(record.payload().len())?;
    Ok((headers, room.fill(record.payload().to_vec())).into_response())
}

fn describe(record: &Record) -> Markup {
    let search = |name, value: &str| {
        let link = Link::of_stream("stream", record.stream()).with(name, value);
        html! { a href={ (link) "#events" } { (text(value)) } }
    };
    let all = [
        ("Id", Some(text(record.id()))),
        ("Type", Some(search("type", record.event_type()))),
        ("Key", Some(key_link(record.stream(), record.key()))),
        ("Time (when it happened)", Some(html! { (record.time()) })),
        ("Recorded (when it entered the stream)", Some(html! { (record.recorded_at()) })),
        ("Correlation", record.correlation().map(|it| search("correlation", it))),
        ("Caused by", record.causation().map(text)),
        ("Producer", record.producer().map(text)),
        ("Schema", record.schema().map(text)),
    ];
    facts(all.into_iter().filter_map(|(name, value)| Some((name, value?))))
}

fn groups(visit: &Visit, row: &Row, explanation: &Explanation) -> Markup {
    let rows = explanation.groups.iter().map(|(group, state)| {
        let link = Link::of_group("group", &row.stream, group);
        let reject = reject_button(visit, group, row);
        let (class, label, step) = match state {
            EventState::Settled => ("good", "Settled", html! {}),
            EventState::Skipped => ("", "Skipped", html! {}),
            EventState::Ahead => ("", "To come", html! {}),
            EventState::InFlight { .. } => ("", "In flight", reject),
            EventState::Parked { .. } => ("warn", "Held back", reject),
            EventState::Dead { .. } => (
                "dead",
                "Dead letter",
                dead::actions(visit, &link.clone().with("pick", row.position), "", ""),
            ),
            _ => ("warn", "Waiting", reject),
        };
        let name = html! { a href=(link) { (text(group)) } };
        (group.clone(), [name, html! { span.badge.(class) { (label) } }, story(state), step])
    });
    let columns =
        [("Group", "title word"), ("State", "state"), ("What happened", "text"), ("", "steps")];
    html! {
        (note("Rheo keeps no history of a settled event, only that the group is done with it."))
        (table(columns, rows, "This stream has no groups."))
    }
}

fn story(state: &EventState) -> Markup {
    let failures = |attempts: &u32, reason: Option<&String>| {
        html! {
            @if *attempts == 0 { "Rejected with no failed attempt" } @else { "Failed " (times(*attempts)) }
            @if let Some(reason) = reason.filter(|it| !it.is_empty()) { ": " q.reason { (text(reason)) } }
            ". "
        }
    };
    html! {
        @match state {
            EventState::Settled => "The group is done with it. Its handler reported success, unless a person discarded it.",
            EventState::Skipped => "It fails the group's filter, or lies before the group's start or last seek.",
            EventState::Ahead => "The group has not got to it yet.",
            EventState::InFlight { consumer, held, attempt, .. } => {
                (text(consumer)) " has had it for " (duration(*held)) ", on attempt " (attempt) "."
            }
            EventState::Waiting { attempts, reason, due_in, .. } => {
                @if *attempts > 0 { (failures(attempts, reason.as_ref())) }
                @if due_in.is_zero() { "It waits for its turn." } @else { "The next try is in " (duration(*due_in)) "." }
            }
            EventState::Parked { events, .. } => {
                "An earlier event of its key holds back " (count(*events, "event")) ", this one included."
            }
            EventState::Dead { attempts, reason, died_at, .. } => {
                (failures(attempts, Some(reason))) "The group gave up at " (time(*died_at)) " UTC."
            }
            other => (text(&other.to_string())),
        }
    }
}

fn lineage(Explanation { record, causes, effects, more, .. }: &Explanation) -> Markup {
    if causes.is_empty() && effects.is_empty() {
        return html! { p.card.empty { "No retained event caused this one, and it has caused none." } };
    }
    let mut unplaced: Vec<_> = effects.iter().collect();
    let mut branches = effects_of(record, &mut unplaced);
    // These descend from an event that the caller may not read.
    branches.extend(unplaced.into_iter().map(|effect| node(effect, false, &[])));
    let tree =
        causes.iter().fold(node(record, true, &branches), |tree, it| node(it, false, &[tree]));
    html! {
        div.card.tree { ul { (tree) } }
        @if let Some(root) = causes.last() {
            p.muted {
                "What else its causes led to is left out. "
                a href={ (Row::of(root).link()) "#lineage" } { "See the whole tree, from " (text(root.event_type())) } "."
            }
        }
        @if *more { p.muted { "There are more. Open an event at the edge of the tree to see them." } }
    }
}

/// Each effect is placed once, since ids may repeat or loop.
fn effects_of(cause: &Record, unplaced: &mut Vec<&Record>) -> Vec<Markup> {
    let own: Vec<_> = unplaced.extract_if(.., |it| it.causation() == Some(cause.id())).collect();
    own.into_iter().map(|effect| node(effect, false, &effects_of(effect, unplaced))).collect()
}

fn node(record: &Record, is_current: bool, effects: &[Markup]) -> Markup {
    let link = Link::event(record.stream(), record.id(), record.position().partition());
    html! {
        li {
            a href=(link) aria-current=[is_current.then_some("page")] {
                strong { (text(record.event_type())) }
                span.muted { (text(record.stream())) " " (position_label(record.position())) " · " (time(record.time())) }
            }
            @if !effects.is_empty() { ul { @for effect in effects { (effect) } } }
        }
    }
}
