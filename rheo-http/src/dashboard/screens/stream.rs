//! One stream: its size, groups, partitions and events.

use axum::response::Response;
use maud::{Markup, html};
use rheo_core::{Lag, StreamInfo};

use super::events;
use crate::{
    Right,
    dashboard::{link::Link, view::*, visit::Visit},
    problem::Result,
};

pub(crate) async fn show(visit: &Visit) -> Result<Response> {
    let name = visit.stream()?;
    let stream = visit.figures.stream(name).await?;
    let (info, trend) = (&stream.info, visit.figures.history.trend(name, None));
    let events = events::section(visit).await?;
    let groups = match &stream.fault {
        Some(fault) => html! { div.card data-key="fault" { p.alarm.sentence { (text(fault)) } } },
        None => groups(visit, &stream.lags),
    };
    let buttons = html! {
        a.button href=(Link::of_stream("scheduled", name)) { "Scheduled events" }
        @if visit.may(Right::Append) {
            a.button href=(Link::of_stream("append", name)) { "Append a test event" }
        }
    };
    let screen = Screen::new(visit, format!("Stream {name}")).guide(&guide::STREAM);
    Ok(screen.live(stream.at).buttons(buttons).show(html! {
        div.tiles #totals data-live {
            (tile("Events", fitted(info.events())))
            (tile("Appended", html! { (rate(trend.rate())) (sparkline(&trend.rates)) }))
            (tile("Partitions", info.partitions.len()))
            (tile("Retention", html! { span.words title=(retention(info)) { (retention(info)) } }))
        }
        (live_section("groups", "Groups", groups))
        (partitions(info))
        (events)
    }))
}

fn retention(info: &StreamInfo) -> String {
    let limits = [
        info.retention.max_age.map(duration),
        info.retention.max_events.map(|events| count(events, "event")),
        info.retention.max_bytes.map(size),
    ];
    let limits: Vec<_> = limits.into_iter().flatten().collect();
    if limits.is_empty() { "Keeps all".to_owned() } else { limits.join(", ") }
}

fn groups(visit: &Visit, lags: &[Lag]) -> Markup {
    let rows = lags.iter().map(|lag| {
        let link = Link::of_group("group", &lag.stream, &lag.group);
        let trend = visit.figures.history.trend(&lag.stream, Some(&lag.group));
        let cells = [
            html! { a href=(link) { (text(&lag.group)) } },
            badges(std::slice::from_ref(lag)),
            html! { (number(lag.lag())) },
            html! { span { (rate(trend.rate())) } (sparkline(&trend.rates)) },
            html! { (lag.age().map_or("–".to_owned(), duration)) },
            html! { @if lag.dead() > 0 { a href=(link.on("dead")) { (number(lag.dead())) } } @else { "0" } },
        ];
        (lag.group.clone(), cells)
    });
    let columns = [
        ("Group", "title"),
        ("State", "state"),
        ("Lag", "number"),
        ("Settled", "trend"),
        ("Oldest", "number"),
        ("Dead letters", "number"),
    ];
    let if_empty =
        html! { "No group consumes this stream. " code { "rheo group create" } " makes one." };
    table(columns, rows, if_empty)
}

fn partitions(info: &StreamInfo) -> Markup {
    let rows = info.partitions.iter().enumerate().map(|(index, it)| {
        let figures = [it.head.saturating_sub(it.floor), it.floor, it.head];
        let [events, floor, head] = figures.map(|it| html! { (number(it)) });
        (index.to_string(), [html! { "Partition " (index) }, events, floor, head])
    });
    let columns = [
        ("Partition", "title"),
        ("Events", "number"),
        ("Trimmed", "number"),
        ("Last sequence", "number"),
    ];
    html! {
        details #partitions data-live {
            summary { "Partitions" }
            (table(columns, rows, ""))
            p.muted { "A payload may have up to " (size(info.max_payload as u64)) "." }
        }
    }
}
