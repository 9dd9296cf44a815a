//! The parts of a group's screen that list what it has begun and not finished.

use std::{collections::BTreeMap, time::Duration};

use maud::{Markup, html};
use rheo_core::{EventState, Order};

use crate::{
    Right,
    dashboard::{
        figures::{Row, Unfinished},
        link::Link,
        view::*,
        visit::Visit,
    },
};

/// The rows of one list.
const SHOWN: usize = 20;

/// The button that makes an event a dead letter of `group`.
pub(super) fn reject_button(visit: &Visit, group: &str, row: &Row) -> Markup {
    let link = Link::action("reject", &row.stream, group).with("id", &row.id);
    let link = link.with("partition", row.position.partition());
    html! { @if visit.may(Right::Admin) { a.button href=(link) { "Reject to dead letters" } } }
}

fn reason(reason: Option<&str>) -> Markup {
    html! { @if let Some(reason) = reason { span.reason { (text(reason)) } } @else { span.muted { "No reason is kept" } } }
}

fn next_try(due_in: Duration) -> Markup {
    html! { @if due_in.is_zero() { "now" } @else { "in " (duration(due_in)) } }
}

fn more(is_all: bool) -> Markup {
    html! {
        p.muted.footnote data-key="more" {
            span { @if !is_all { "These are the first. " code { "rheo pending" } " lists them all." } }
        }
    }
}

/// The keys whose first event has failed, so that their later events wait.
pub(super) fn stuck_keys(visit: &Visit, unfinished: &Unfinished) -> Markup {
    let Unfinished { settings, waiting, blocking, .. } = unfinished;
    let (stream, group) = (&*settings.stream, &*settings.name);
    let parked = waiting.items.iter().filter_map(|(row, state)| match state {
        EventState::Parked { events, .. } => Some((row.key.as_deref()?, *events)),
        _ => None,
    });
    let parked: BTreeMap<_, _> = parked.collect();
    let dead = blocking.iter().map(|dead| {
        let link = Link::of_group("dead", stream, group);
        let link = dead.row.key.iter().fold(link, |link, key| link.with("key", key));
        (
            &dead.row,
            html! { "–" },
            Some(&*dead.reason),
            html! { a.button href=(link) { "Dead letter" } },
        )
    });
    let failing = waiting.items.iter().filter_map(|(row, state)| match state {
        EventState::Waiting { attempts: 1.., reason, due_in, .. } => {
            Some((row, next_try(*due_in), reason.as_deref(), reject_button(visit, group, row)))
        }
        _ => None,
    });
    let is_strict = settings.order == Order::Strict;
    let stuck: Vec<_> =
        dead.chain(failing).filter(|(row, ..)| is_strict || row.key.is_some()).collect();
    let is_all = waiting.is_all && stuck.len() <= SHOWN;
    let rows = stuck.into_iter().take(SHOWN).map(|(row, next, why, step)| {
        let behind = match row.key.as_deref().and_then(|key| parked.get(key)) {
            _ if is_strict => "Its partition".to_owned(),
            Some(&events) => number(events),
            None => if waiting.is_all { "0" } else { "–" }.to_owned(),
        };
        let key = key_link(stream, row.key.as_deref());
        let cells = [key, event_link(row), html! { (behind) }, next, reason(why), step];
        (row.position.to_string(), cells)
    });
    let columns = [
        ("Key", "word"),
        ("Stuck on", "position"),
        ("Held back", "number"),
        ("Next try", "number"),
        ("Reason", "text"),
        ("", "steps"),
    ];
    html! {
        (note("A key's events are handled in order, so one that fails holds back the rest."))
        (table(columns, rows, "No key is stuck."))
        (more(is_all))
    }
}

pub(super) fn retries(visit: &Visit, Unfinished { settings, waiting, .. }: &Unfinished) -> Markup {
    let rows = waiting.items.iter().filter_map(|(row, state)| {
        let EventState::Waiting { attempts, reason: why, due_in, .. } = state else { return None };
        if *attempts == 0 && due_in.is_zero() {
            return None;
        }
        let cells = [
            event_link(row),
            key_link(&row.stream, row.key.as_deref()),
            html! { (attempts) " of " (settings.max_attempts) },
            next_try(*due_in),
            if *attempts == 0 {
                html! { span.muted { "Snoozed" } }
            } else {
                reason(why.as_deref())
            },
            reject_button(visit, &settings.name, row),
        ];
        Some((row.position.to_string(), cells))
    });
    let rows: Vec<_> = rows.take(SHOWN + 1).collect();
    let is_all = waiting.is_all && rows.len() <= SHOWN;
    let columns = [
        ("Event", "position"),
        ("Key", "word"),
        ("Failed", "number"),
        ("Next try", "number"),
        ("Reason", "text"),
        ("", "steps"),
    ];
    let rows = rows.into_iter().take(SHOWN);
    html! {
        (note("Each is tried again by itself, so fixing the cause is enough. Rejecting one only ends this group's tries."))
        (table(columns, rows, "No event is waiting for a retry."))
        (more(is_all))
    }
}

pub(super) fn leases(visit: &Visit, Unfinished { settings, in_flight, .. }: &Unfinished) -> Markup {
    let rows = in_flight.items.iter().filter_map(|(row, state)| {
        let EventState::InFlight { consumer, held, attempt, expired, .. } = state else {
            return None;
        };
        let cells = [
            event_link(row),
            key_link(&row.stream, row.key.as_deref()),
            html! { (attempt) },
            html! { (duration(*held)) },
            html! { @if *expired { span.badge.warn { "Expired" } " " } (text(consumer)) },
            reject_button(visit, &settings.name, row),
        ];
        Some((row.position.to_string(), cells))
    });
    let columns = [
        ("Event", "position"),
        ("Key", "word"),
        ("Attempt", "number"),
        ("Held for", "number"),
        ("Consumer", "line"),
        ("", "steps"),
    ];
    // The figure at the top of the screen is from another read.
    let if_empty =
        "None at the instant that this list was read. Quick events come and go between reads.";
    html! {
        (note("The events that are in flight: a consumer has them, and has not finished."))
        (table(columns, rows, if_empty))
        (more(in_flight.is_all))
    }
}
