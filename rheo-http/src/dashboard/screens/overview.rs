//! The first screen: trouble, and then every stream.

use std::cmp::Reverse;

use axum::response::Response;
use maud::{Markup, html};
use rheo_core::Lag;

use crate::{
    dashboard::{
        figures::{Stream, Trend, Trouble},
        link::Link,
        view::*,
        visit::Visit,
    },
    problem::Result,
};

const STREAMS_IN_A_PAGE: usize = 100;

/// The troubles that are listed. The rest are counted, and a search finds them.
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
    let allowed = all.iter().filter(|stream| visit.grant.covers(&stream.info.name));
    let trend = |it: &Stream| visit.figures.history.trend(&it.info.name, None);
    let mut streams: Vec<_> = allowed.map(|stream| (stream, trend(stream))).collect();
    // A capture's fault names a table and a stream.
    let problems = problems.ok().filter(|_| visit.grant.reads_everything());
    let problems = problems.as_ref().map_or(&[][..], |it| &it[..]);
    if streams.is_empty() && problems.is_empty() {
        return Ok(screen.show(first_steps()));
    }
    let totals = totals(&streams);
    if let Some(wanted) = visit.link.get("name").map(|it| it.trim().to_lowercase()) {
        let fits = |name: &String| name.to_lowercase().contains(&wanted);
        streams.retain(|(it, _)| fits(&it.info.name) || it.info.groups.iter().any(fits));
    }
    let troubles = troubles(visit, &streams, problems);
    sort(&mut streams, visit.link.get("sort").unwrap_or_default());
    Ok(screen.show(html! {
        (totals)
        (live_section("trouble", "Needs attention", troubles))
        (list(visit, &streams))
    }))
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

fn totals(streams: &[(&Stream, Trend)]) -> Markup {
    let lags = || streams.iter().flat_map(|(stream, _)| &stream.lags);
    let troubled = lags().filter(|lag| Trouble::of(lag).next().is_some()).count() as u64;
    let rates = streams.iter().filter_map(|(_, trend)| trend.rate());
    // An event that is not due yet is not late.
    let lag = streams.iter().filter(|(it, _)| !it.is_schedule()).map(|(it, _)| sum(it, Lag::lag));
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

fn troubles(visit: &Visit, streams: &[(&Stream, Trend)], problems: &[String]) -> Markup {
    let damaged =
        streams.iter().filter_map(|(it, _)| Some((Some(&it.info.name), it.fault.as_ref()?)));
    let broken: Vec<_> = problems.iter().map(|problem| (None, problem)).chain(damaged).collect();
    let lags = streams.iter().flat_map(|(stream, _)| &stream.lags);
    let mut found: Vec<_> =
        lags.flat_map(|lag| Trouble::of(lag).map(move |it| (it, lag))).collect();
    found.sort_by_key(|&(trouble, lag)| (trouble, Reverse(lag.age())));
    html! {
        @if broken.is_empty() && found.is_empty() {
            div.card.empty data-key="none" { p { "No group is stalled, paused or behind, and none has dead letters." } }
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
                @for &(trouble, lag) in found.iter().take(TROUBLES) { (trouble_item(visit, lag, trouble)) }
                @if found.len() > TROUBLES {
                    li data-key="more" {
                        div.why.muted {
                            "And " (number((found.len() - TROUBLES) as u64)) " more. Search by name to narrow this list."
                        }
                    }
                }
            }
        }
    }
}

/// They come sorted by name, which breaks ties.
fn sort(streams: &mut [(&Stream, Trend)], by: &str) {
    streams.sort_by_cached_key(|(stream, trend)| match by {
        "name" => 0,
        "events" => u64::MAX - stream.info.events(),
        "rate" => u64::MAX - (trend.rate().unwrap_or(0.0) * 1000.0) as u64,
        "lag" => u64::MAX - sum(stream, Lag::lag),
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
            html! { a href=(Link::of_stream("stream", name)) { (text(name)) } },
            html! { @if stream.fault.is_some() { span.badge.bad { "Broken" } } @else { (badges(&stream.lags)) } },
            html! { (number(stream.info.events())) },
            html! { (sparkline(&trend.rates)) span { (rate(trend.rate())) } },
            html! { (number(stream.info.groups.len() as u64)) },
            html! { (number(sum(stream, Lag::lag))) },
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
    let chosen = visit.link.get("sort");
    html! {
        section #streams data-live {
            header { h2 { "Streams" } button.changes type="button" { "Show changes" } }
            form.filters action="overview#streams" role="search" {
                (field(&visit.link, "name", "Name of a stream or a group", ""))
                label {
                    span { "Sort by" }
                    select name="sort" {
                        @for (value, label) in SORTS { option value=(value) selected[chosen == Some(value)] { (label) } }
                    }
                }
                div.buttons { button { "Search" } }
            }
            div.body { (table(columns, rows, "No stream or group has such a name.")) (pager) }
        }
    }
}
