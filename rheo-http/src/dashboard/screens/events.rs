//! The part of a stream's screen that searches its events, and follows them.

use maud::{Markup, html};
use rheo_core::ErrorKind;

use crate::{
    dashboard::{
        figures::{Found, INDEXED, TESTS, payload_text},
        link::Link,
        view::*,
        visit::Visit,
    },
    problem::Result,
};

/// Each field's name, label and example.
const FIELDS: [(&str, &str, &str); 8] = [
    ("where", "Payload has", "text, or total>10"),
    ("key", "Key", ""),
    ("type", "Type", ""),
    ("id", "Event id", ""),
    ("from", "From (UTC)", "2026-04-03 13:00"),
    ("to", "Before (UTC)", "2026-04-03 14:00"),
    ("as_of", "Latest as of (UTC)", "2026-04-03 13:04"),
    ("correlation", "Correlation", ""),
];

const HOW_TO_SEARCH: &str = "Search payloads for any text, such as an order number. \
    “Latest as of” gives only the last match at or before that time.";

pub(super) async fn section(visit: &Visit) -> Result<Markup> {
    let (stream, follows) = (visit.stream()?, visit.link.get("follow").is_some());
    if visit.is_refresh() && !follows {
        return Ok(html! {});
    }
    let plain = Link::of_stream("stream", stream);
    let question = visit.link.only(&[&TESTS[..], &["stream"]].concat());
    let results = match visit.figures.search(&visit.link).await {
        Ok(found) => results(visit, &question, &found),
        Err(problem) if problem.kind == ErrorKind::Invalid => {
            html! { p.notice.bad role="alert" { (text(&problem.detail)) } }
        }
        Err(problem) => return Err(problem),
    };
    Ok(html! {
        section #events data-live=[follows.then_some("follow")] {
            header {
                h2 { "Events" }
                @if follows {
                    span.muted { "The list holds still while you point at it." }
                    a.button href={ (question) "#events" } { "Stop following" }
                } @else {
                    a.button href={ (question.clone().with("follow", 1)) "#events" } { "Follow live" }
                }
            }
            (note(HOW_TO_SEARCH))
            form.filters action="stream#events" role="search" {
                (hidden(&visit.link.only(&["stream", "follow"])))
                @for (name, label, example) in FIELDS { (field(&visit.link, name, label, example)) }
                div.buttons {
                    button.primary { "Search" }
                    @if question != plain { a.button href={ (plain) "#events" } { "Clear" } }
                }
            }
            div.body { (results) }
        }
    })
}

/// What to try after a search that found nothing.
fn advice(question: &Link) -> Markup {
    let exact = INDEXED.into_iter().find_map(|name| Some((name, question.get(name)?)));
    match (question.get("where"), exact) {
        (None, Some((name, value))) => {
            let in_payloads = question.clone().without(name).with("where", value);
            html! {
                "The " (name) " must be the event's own, in full. "
                a href={ (in_payloads) "#events" } { "Search the payloads for " q { (text(value)) } } " instead."
            }
        }
        (Some(_), _) if payload_text(question).is_some() => html! {
            "The payloads were searched for that text. To compare one field, write it as in "
            code { "total>10" } " or " code { "customer.country=Japan" } "."
        },
        (Some(comparison), _) => html! {
            code { (text(comparison)) } " was taken as a test of one field. To search for text, give only the value."
        },
        (None, None) => html! { "Times are in UTC." },
    }
}

fn results(visit: &Visit, question: &Link, Found { rows, read, next }: &Found) -> Markup {
    let is_search = TESTS.iter().any(|name| question.get(name).is_some());
    let cells = rows.iter().map(|row| {
        let cells = [
            event_link(row),
            time(row.time),
            text(&row.event_type),
            key_link(&row.stream, row.key.as_deref()),
            preview(&row.payload),
        ];
        (row.position.to_string(), cells)
    });
    let columns = [
        ("Event", "position"),
        ("Time (UTC)", "time"),
        ("Type", "word"),
        ("Key", "word"),
        ("Payload", "line"),
    ];
    let if_empty = match (is_search, next) {
        (false, _) => html! { "There are no events here." },
        (true, None) => html! { "No event matches. " (advice(question)) },
        (true, Some(_)) => {
            html! { "None of the events that were read matches. There are older ones." }
        }
    };
    html! {
        (table(columns, cells, if_empty))
        nav.pager aria-label="Pages" {
            span.muted {
                @if is_search && *read > 0 {
                    "Read " (count(*read as u64, "event"))
                    @if let Some(next) = next { ", back to " (time(next.time())) "," }
                    " and found " (rows.len()) "."
                }
            }
            @if visit.link.get("before").is_some() { a.button href={ (question) "#events" } { "Newest" } }
            @if let Some(next) = next {
                a.button href={ (question.clone().with("before", next)) "#events" } {
                    @if is_search { "Search older" } @else { "Older" }
                }
            }
        }
    }
}
