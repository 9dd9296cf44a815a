//! What is wrong with a group, in words, with the way to mend it.

use maud::{Markup, html};
use rheo_core::{HeldUp, Lag};

use super::{count, duration, key_link, position_label, text, times};
use crate::{
    Right,
    dashboard::{
        figures::{Blocked, Trouble, stall},
        link::Link,
        visit::Visit,
    },
};

fn badge(trouble: Trouble) -> Markup {
    let (class, label) = match trouble {
        Trouble::Stalled => ("bad", "Stalled"),
        Trouble::Stuck => ("bad", "Stuck event"),
        Trouble::Paused => ("warn", "Paused"),
        Trouble::Behind => ("warn", "Behind"),
        Trouble::DeadLetters => ("dead", "Dead letters"),
    };
    html! { span.badge.(class) { (label) } }
}

/// The worst trouble of any of `lags`, or that there is none.
pub(crate) fn badges(lags: &[Lag]) -> Markup {
    match lags.iter().flat_map(Trouble::of).min() {
        Some(worst) => badge(worst),
        None if lags.is_empty() => html! { span.muted { "No groups" } },
        None => html! { span.badge.good { "Healthy" } },
    }
}

pub(crate) fn held_up(cause: &HeldUp) -> Markup {
    html! {
        @match cause {
            HeldUp::Retry { position, attempts: 0, due_in, .. } => {
                "Event " (position_label(*position)) " is snoozed for " (duration(*due_in)) "."
            }
            HeldUp::Retry { position, attempts, reason, due_in, .. } => {
                "Event " (position_label(*position)) " has failed " (times(*attempts))
                @if let Some(reason) = reason { ": " q.reason { (text(reason)) } }
                ". The next try is in " (duration(*due_in)) "."
            }
            HeldUp::Handler { position, consumer, held, .. } => {
                (text(consumer)) " has held event " (position_label(*position)) " for " (duration(*held)) "."
            }
            HeldUp::NoConsumer => "No consumer is taking events. Start one, or read its log.",
            other => span.sentence { (other) "." },
        }
    }
}

/// How much of the group a stuck event stops.
fn extent(stream: &str, blocked: &Blocked) -> Markup {
    html! {
        @match blocked {
            Blocked::Key(key) => {
                "Key " strong { (key_link(stream, Some(key.as_str()))) } " is stuck. Other keys do not wait for it."
            }
            Blocked::Partition => "Its whole partition waits for this event.",
            Blocked::Nothing => "Other events do not wait for this one.",
        }
    }
}

/// One item of a list of troubles. On the overview it also names the group.
pub(crate) fn trouble_item(
    visit: &Visit,
    lag: &Lag,
    trouble: Trouble,
    blocked: Option<&Blocked>,
) -> Markup {
    let (stream, group) = (&*lag.stream, &*lag.group);
    let (page, is_overview) =
        (Link::of_group("group", stream, group), visit.link.page == "overview");
    let behind = html! {
        (count(lag.lag(), "event")) " to go"
        @if let Some(age) = lag.age() { ", the oldest from " (duration(age)) " ago" }
        "."
    };
    let why = html! {
        @match (trouble, stall(lag)) {
            (Trouble::DeadLetters, _) => { "It gave up on " (count(lag.dead(), "event")) "." }
            (Trouble::Stalled, Some(cause)) => (held_up(cause)),
            (Trouble::Stuck, Some(cause)) => {
                @if let Some(blocked) = blocked { div { (extent(stream, blocked)) } }
                (held_up(cause))
            }
            (Trouble::Behind, _) => { (behind) " Its consumers are not keeping up." }
            _ => (behind),
        }
    };
    let step = match trouble {
        Trouble::DeadLetters => Some((page.on("dead"), "See why")),
        Trouble::Paused if visit.may(Right::Admin) => {
            Some((Link::action("resume", stream, group), "Resume"))
        }
        _ => is_overview.then(|| (page.clone(), "Look into it")),
    };
    html! {
        li data-key={ (page) " " (format!("{trouble:?}")) } {
            div { (badge(trouble)) }
            @if is_overview {
                div.name { a href=(page) { (text(group)) } span.muted { " on " (text(stream)) } }
            }
            div.why { (why) }
            div.step { @if let Some((link, label)) = step { a.button href=(link) { (label) } } }
        }
    }
}
