//! The overview's list of the captures from the WAL.

use maud::{Markup, html};

use crate::{
    CaptureStatus,
    dashboard::{link::Link, view::*},
};

pub(super) fn list(captures: &[CaptureStatus]) -> Markup {
    if captures.is_empty() {
        return Markup::default();
    }
    let or_dash = |figure: Option<String>| html! { (figure.as_deref().unwrap_or("–")) };
    let rows = captures.iter().enumerate().map(|(place, capture)| {
        let cells = [
            text(&capture.table),
            state(capture),
            html! { a href=(Link::of_stream("stream", &capture.stream)) { (text(&capture.stream)) } },
            or_dash(capture.delay.map(duration)),
            or_dash(capture.retained_bytes.map(size)),
        ];
        // Tables of one name in several databases may feed one stream.
        (format!("{place} {}", capture.table), cells)
    });
    let columns = [
        ("Table", "title"),
        ("State", "state"),
        ("Stream", ""),
        ("Delay", "number"),
        ("WAL retained", "number"),
    ];
    live_section("captures", "Captures from the WAL", table(columns, rows, ""))
}

fn state(capture: &CaptureStatus) -> Markup {
    html! {
        @if capture.fault.is_some() {
            span.badge.bad { "Broken" }
        } @else if !capture.has_reader {
            span.badge.warn { "No reader" }
        } @else if let Some(rows) = capture.backfilled {
            span.badge { "Backfilling" } " " span.muted { (count(rows, "row")) }
        } @else {
            span.badge.good { "Running" }
        }
    }
}
