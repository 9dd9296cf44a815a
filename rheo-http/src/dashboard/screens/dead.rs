//! A group's dead letters, by reason and one by one.

use std::{cmp::Reverse, collections::BTreeMap};

use axum::response::Response;
use maud::{Markup, html};
use rheo_core::Lag;

use super::selection::Selection;
use crate::{
    Right,
    dashboard::{figures::Dead, link::Link, view::*, visit::Visit},
    problem::Result,
};

const REASONS: usize = 20;
const LETTERS_IN_A_PAGE: usize = 50;

pub(crate) async fn show(visit: &Visit) -> Result<Response> {
    let (stream, group) = visit.group()?;
    let lag = visit.figures.lag(stream, group).await?;
    let screen = Screen::new(visit, format!("Dead letters of {group}")).live(lag.at);
    let screen = screen.guide(&guide::DEAD_LETTERS);
    if visit.is_refresh() {
        return Ok(screen.show(totals(&lag, lag.dead())));
    }
    let (first, selection) =
        (visit.figures.dead(stream, group).await?, Selection::of(&visit.link)?);
    // The lag is another read, whose count could contradict the list.
    let listed = first.items.len() as u64;
    let totals = totals(&lag, if first.is_all { listed } else { lag.dead().max(listed) });
    // The figures are live, and the lists are not.
    let read_at = html! {
        " at " (first.at.strftime("%H:%M:%S")) " UTC. "
        a href=(visit.link.clone().without("done").without("count").without("left")) { "Look again" }
    };
    if first.items.is_empty() {
        let none = html! { p.card.empty { "This group had no dead letters" (read_at) } };
        return Ok(screen.show(html! { (totals) (none) }));
    }
    let letters: Vec<_> = first.items.iter().filter(|it| selection.has(it)).collect();
    let (base, tests) = (Link::of_group("dead", stream, group), selection.describe());
    let all = if tests.is_some() { " all that match" } else { " all" };
    let buttons = actions(visit, &selection.add_to(base.clone()), all, "primary");
    Ok(screen.buttons(buttons).show(html! {
        (totals)
        @if !first.is_all {
            p.notice.warn {
                "This page has read the first " (number(listed)) " dead letters. "
                "Redriving or discarding all that match reaches the others too."
            }
        }
        p.note { "The lists below were read" (read_at) }
        form.filters action="dead" role="search" {
            (hidden(&base))
            (field(&visit.link, "words", "Reason has", ""))
            (field(&visit.link, "key", "Key", ""))
            (field(&visit.link, "type", "Type", ""))
            div.buttons { button { "Filter" } }
        }
        @if let Some(tests) = tests { p #tests { (tests) " " a href=(base) { "Show all" } } }
        (section("reasons", "By reason", reasons(visit, &selection.add_to(base.clone()), &letters)))
        (section("letters", "One by one", list(visit, &base, &letters)))
    }))
}

fn totals(lag: &Lag, dead: u64) -> Markup {
    html! {
        div.tiles #totals data-live {
            (tile("Dead letters", fitted(dead)))
            (tile("Holding back a key", fitted(lag.blocking())))
            (tile("Lag of the group", fitted(lag.lag())))
        }
    }
}

/// The buttons that redrive and discard what `selection` names.
pub(super) fn actions(visit: &Visit, selection: &Link, suffix: &str, class: &str) -> Markup {
    html! {
        @if visit.may(Right::Admin) {
            a.button.(class) href=(selection.on("action").with("do", "redrive")) { "Redrive" (suffix) }
            a.button href=(selection.on("action").with("do", "discard")) { "Discard" (suffix) }
        }
    }
}

fn reason(reason: &str) -> Markup {
    html! { @if reason.is_empty() { "No reason is kept" } @else { (text(reason)) } }
}

fn reasons(visit: &Visit, selection: &Link, letters: &[&Dead]) -> Markup {
    let mut counts = BTreeMap::new();
    for letter in letters {
        let (count, latest) = counts.entry(&*letter.reason).or_insert((0, letter.died_at));
        (*count, *latest) = (*count + 1, letter.died_at.max(*latest));
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, (count, _))| Reverse(count));
    let rows = counts.iter().take(REASONS).map(|&(why, (count, latest))| {
        let link = selection.clone().with("reason", why);
        let cells = [
            html! { a.reason href=(link) { (reason(why)) } },
            html! { (number(count)) },
            time(latest),
            actions(visit, &link, "", ""),
        ];
        (why.to_owned(), cells)
    });
    let columns =
        [("Reason", "title text"), ("Count", "number"), ("Latest (UTC)", "time"), ("", "steps")];
    html! {
        (table(columns, rows, "No dead letter matches."))
        @if counts.len() > REASONS {
            p.muted {
                "These are the commonest of " (count(counts.len() as u64, "reason")) ". "
                "If reasons differ only in a detail, filter by the words that they share."
            }
        }
    }
}

fn list(visit: &Visit, base: &Link, letters: &[&Dead]) -> Markup {
    let ((page, pager), may_act) =
        (pager(&visit.link, letters, LETTERS_IN_A_PAGE), visit.may(Right::Admin));
    let rows = page.iter().map(|Dead { row, reason: why, attempts, died_at }| {
        let cells = [
            html! {
                @if may_act { input type="checkbox" name="pick" value=(row.position) aria-label={ "Select " (row.position) }; }
                (event_link(row))
            },
            key_link(&row.stream, row.key.as_deref()),
            html! { (attempts) },
            time(*died_at),
            html! { span.reason { (reason(why)) } div.preview.muted { (preview(&row.payload)) } },
            actions(visit, &base.clone().with("pick", row.position), "", ""),
        ];
        (row.position.to_string(), cells)
    });
    let columns = [
        ("Event", "position"),
        ("Key", "word short"),
        ("Attempts", "number small"),
        ("Died (UTC)", "time"),
        ("Reason and payload", "text"),
        ("", "steps"),
    ];
    html! {
        (note("An event dies when its attempts run out, or at once when a handler or a person rejects it."))
        form action="action" {
            (hidden(&base.clone().with("picked", 1)))
            @if may_act && !page.is_empty() {
                div.buttons.selection {
                    button name="do" value="redrive" { "Redrive selected" }
                    button name="do" value="discard" { "Discard selected" }
                }
            }
            (table(columns, rows, "No dead letter matches."))
        }
        (pager)
    }
}
