//! The first screen: trouble, and then every stream.

use std::cmp::Reverse;

use axum::response::Response;
use maud::{Markup, html};
use rheo_core::Lag;

use crate::{
    CaptureStatus,
    dashboard::{
        figures::{Stream, Trend, Trouble},
        link::Link,
        view::*,
        visit::Visit,
    },
    problem::Result,
};

const STREAMS_IN_A_PAGE: usize = 100;

/// The troubles that are listed. The rest are counted.
const TROUBLES: usize = 20;

const SORTS: [(&str, &str); 6] = [
    ("trouble", "Trouble first"),
    ("name", "Name"),
    ("events", "Most events"),
    ("rate", "Highest rate"),
    ("lag", "Largest lag"),
    ("dead", "Most dead letters"),
];

pub(crate) async fn show(visit: &Visit) -> Result<Response> {
    let all = visit.figures.streams().await?;
    // Only once the database has answered. A check from an outage would stand after its end.
    let problems = visit.figures.problems().await;
    let screen = Screen::new(visit, "Overview").live(all.at);
    let streams: Vec<_> = all.iter().filter(|it| visit.grant.covers(&it.info.name)).collect();
    // A capture's fault names a table and a stream.
    let problems = problems.ok().filter(|_| visit.grant.reads_everything());
    let mut problems = problems.map_or_else(Vec::new, |it| it.to_vec());
    let captures = captures(visit);
    problems.extend(captures.iter().filter_map(CaptureStatus::problem));
    if streams.is_empty() && problems.is_empty() {
        return Ok(screen.show(first_steps()));
    }
    let troubles = troubles(visit, &streams, &problems).await?;
    let totals = totals(&chosen(visit, &streams, None));
    let mut listed = chosen(visit, &streams, visit.link.get("name"));
    sort(&mut listed, visit.link.get("sort").unwrap_or_default());
    Ok(screen.guide(&guide::OVERVIEW).show(html! {
        (totals)
        (live_section("trouble", "Needs attention", troubles))
        (super::captures::list(&captures))
        (list(visit, &listed))
    }))
}

/// The WAL captures that the caller may see. A fault names the source, so not all may see that.
fn captures(visit: &Visit) -> Vec<CaptureStatus> {
    let mut captures = visit.figures.captures();
    captures.retain(|capture| visit.grant.covers(&capture.stream));
    if !visit.grant.reads_everything() {
        for fault in captures.iter_mut().filter_map(|capture| capture.fault.as_mut()) {
            "`rheo capture list` says why".clone_into(fault);
        }
    }
    captures
}

/// The streams that a search for `name` finds. With no search, all but the healthy companions.
fn chosen<'a>(
    visit: &Visit,
    streams: &[&'a Stream],
    name: Option<&str>,
) -> Vec<(&'a Stream, Trend)> {
    let wanted = name.map(|it| it.trim().to_lowercase());
    let is_chosen = |stream: &Stream| match &wanted {
        Some(wanted) => {
            let fits = |name: &String| name.to_lowercase().contains(wanted.as_str());
            fits(&stream.info.name) || stream.info.groups.iter().any(fits)
        }
        None => stream.companion_for().is_none() || stream.is_in_trouble(),
    };
    let streams = streams.iter().copied().filter(|&stream| is_chosen(stream));
    streams.map(|stream| (stream, visit.figures.history.trend(&stream.info.name, None))).collect()
}

fn first_steps() -> Markup {
    html! {
        div.card.narrow #first-steps {
            h2 { "There are no streams yet" }
            p { "A stream holds events, and a group hands them to your workers. Make one of each:" }
            pre { code {
                "echo '{\"total\": 12.5}' | rheo append orders --type placed\n"
                "rheo group create orders billing"
            } }
            p.muted {
                "Give these commands the same " code { "--db" } " as this server. "
                "Programs can use the " a href="openapi.json" { "HTTP API" } " or the Rust library. "
                "This page shows the first stream when it comes."
            }
        }
    }
}

fn sum(stream: &Stream, of: fn(&Lag) -> u64) -> u64 {
    stream.lags.iter().map(of).fold(0, u64::saturating_add)
}

/// A scheduled event that is not due yet is not late.
fn total_lag(stream: &Stream) -> u64 {
    if stream.is_schedule() { 0 } else { sum(stream, Lag::lag) }
}

fn totals(streams: &[(&Stream, Trend)]) -> Markup {
    let lags = || streams.iter().flat_map(|(stream, _)| &stream.lags);
    let troubled = lags().filter(|lag| Trouble::of(lag).next().is_some()).count() as u64;
    let rates = streams.iter().filter_map(|(_, trend)| trend.rate());
    let lag = streams.iter().map(|(stream, _)| total_lag(stream));
    let dead = lags().map(Lag::dead);
    html! {
        div.tiles #totals data-live {
            (tile("Groups in trouble", html! {
                span.alarm[troubled > 0] { (number(troubled)) }
                small { " of " (number(lags().count() as u64)) }
            }))
            (tile("Appended", rate(rates.reduce(|a, b| a + b))))
            (tile("Total lag", fitted(lag.fold(0, u64::saturating_add))))
            (tile("Dead letters", fitted(dead.fold(0, u64::saturating_add))))
        }
    }
}

fn worst_first<'a>(streams: &[&'a Stream]) -> Vec<(Trouble, &'a Lag)> {
    let lags = streams.iter().copied().flat_map(|stream| &stream.lags);
    let mut found: Vec<_> =
        lags.flat_map(|lag| Trouble::of(lag).map(move |it| (it, lag))).collect();
    found.sort_by_key(|&(trouble, lag)| (trouble, Reverse(lag.age())));
    found
}

async fn troubles(visit: &Visit, streams: &[&Stream], problems: &[String]) -> Result<Markup> {
    let (found, mut items) = (worst_first(streams), Vec::new());
    for &(trouble, lag) in found.iter().take(TROUBLES) {
        let blocked =
            if trouble == Trouble::Stuck { visit.figures.blocked(lag).await? } else { None };
        items.push(trouble_item(visit, lag, trouble, blocked.as_ref()));
    }
    let damaged = streams.iter().filter_map(|it| Some((Some(&it.info.name), it.fault.as_ref()?)));
    let broken: Vec<_> = problems.iter().map(|problem| (None, problem)).chain(damaged).collect();
    Ok(html! {
        @if broken.is_empty() && found.is_empty() {
            div.card.empty data-key="none" { p { "No group is stalled, stuck, paused or behind, and none has dead letters." } }
        } @else {
            ul.card.flush.troubles {
                @for (stream, problem) in broken {
                    li data-key={ "broken " (stream.unwrap_or(problem)) } {
                        div { span.badge.bad { "Broken" } }
                        @if let Some(name) = stream {
                            div.name { a href=(Link::of_stream("stream", name)) { (text(name)) } }
                        }
                        div.why.sentence { (text(problem)) }
                    }
                }
                @for item in &items { (item) }
                @if found.len() > TROUBLES {
                    li data-key="more" {
                        div.why.muted {
                            "And " (number((found.len() - TROUBLES) as u64)) " more. The list of streams shows the state of each."
                        }
                    }
                }
            }
        }
    })
}

/// They come sorted by name, which breaks ties.
fn sort(streams: &mut [(&Stream, Trend)], by: &str) {
    streams.sort_by_cached_key(|(stream, trend)| match by {
        "name" => 0,
        "events" => u64::MAX - stream.info.events(),
        "rate" => u64::MAX - (trend.rate().unwrap_or(0.0) * 1000.0) as u64,
        "lag" => u64::MAX - total_lag(stream),
        "dead" => u64::MAX - sum(stream, Lag::dead),
        _ if stream.fault.is_some() => 0,
        _ => stream.lags.iter().flat_map(Trouble::of).min().map_or(u64::MAX, |it| it as u64 + 1),
    });
}

fn list(visit: &Visit, streams: &[(&Stream, Trend)]) -> Markup {
    let (page, pager) = pager(&visit.link, streams, STREAMS_IN_A_PAGE);
    let rows = page.iter().map(|(stream, trend)| {
        let name = &stream.info.name;
        let cells = [
            html! {
                a href=(Link::of_stream("stream", name)) { (text(name)) }
                @if let Some(what) = stream.companion_for() { div.muted { "Rheo's own, for " (what) } }
            },
            html! { @if stream.fault.is_some() { span.badge.bad { "Broken" } } @else { (badges(&stream.lags)) } },
            html! { (number(stream.info.events())) },
            html! { span { (rate(trend.rate())) } (sparkline(&trend.rates)) },
            html! { (number(stream.info.groups.len() as u64)) },
            html! { (number(total_lag(stream))) },
            html! { (number(sum(stream, Lag::dead))) },
        ];
        (name.clone(), cells)
    });
    let columns = [
        ("Stream", "title"),
        ("State", "state"),
        ("Events", "number"),
        ("Appended", "trend"),
        ("Groups", "number small"),
        ("Lag", "number"),
        ("Dead letters", "number"),
    ];
    let if_empty = html! {
        "No stream or group has such a name. To search for an event, "
        a href="overview#streams" { "open its stream" } " first."
    };
    let sorted_by = visit.link.get("sort");
    html! {
        section #streams data-live {
            header { h2 { "Streams" } button.changes type="button" { "Show changes" } }
            form.filters action="overview#streams" role="search" {
                (field(&visit.link, "name", "Name of a stream or a group", ""))
                label {
                    span { "Sort by" }
                    select name="sort" {
                        @for (value, label) in SORTS { option value=(value) selected[sorted_by == Some(value)] { (label) } }
                    }
                }
                div.buttons { button { "Search" } }
            }
            div.body { (table(columns, rows, if_empty)) (pager) }
        }
    }
}
