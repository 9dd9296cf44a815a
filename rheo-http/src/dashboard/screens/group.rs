//! One group: how far behind it is, why, and the ways to steer it.

use axum::response::Response;
use maud::{Markup, html};
use rheo_core::{GroupInfo, Lag, Order};

use super::pending;
use crate::{
    Right,
    dashboard::{
        figures::{Blocked, Trouble},
        link::Link,
        view::*,
        visit::Visit,
    },
    problem::Result,
};

pub(crate) async fn show(visit: &Visit) -> Result<Response> {
    let (stream, group) = visit.group()?;
    let lag = visit.figures.lag(stream, group).await?;
    let unfinished = visit.figures.unfinished(&lag).await?;
    let blocked = visit.figures.blocked(&lag).await?;
    let trend = visit.figures.history.trend(stream, Some(group));
    let (settings, dead) = (&unfinished.settings, Link::of_group("dead", stream, group));
    let action = |name| Link::action(name, stream, group);
    let buttons = html! {
        a.button href=(dead) { "Dead letters" }
        @if visit.may(Right::Admin) {
            a.button href=(action("seek")) { "Seek" }
            a.button href=(action("reclaim")) { "Reclaim" }
            @let (name, label) = if settings.paused { ("resume", "Resume") } else { ("pause", "Pause") };
            form method="post" action=(action(name)) { button { (label) } }
        }
    };
    let screen = Screen::new(visit, format!("Group {group}")).guide(&guide::GROUP);
    Ok(screen.live(lag.at).buttons(buttons).show(html! {
        div.tiles #totals data-live {
            (tile("Lag", fitted(lag.lag())))
            (tile("Oldest event", lag.age().map_or("–".to_owned(), duration)))
            (tile("Settled", rate(trend.rate())))
            (tile("In flight", fitted(lag.in_flight())))
            (tile("Waiting", fitted(lag.waiting())))
            (tile("Dead letters", html! { a href=(dead) { (fitted(lag.dead())) } }))
        }
        (live_section("trouble", "State", state(visit, &lag, blocked.as_ref())))
        div.charts #charts data-live {
            (chart("Lag", &trend.lags, |lag| number(lag as u64)))
            (chart("Settled a second", &trend.rates, |it| rate(Some(it))))
        }
        @if settings.order != Order::Any {
            (live_section("stuck", "Stuck keys", pending::stuck_keys(visit, &unfinished)))
        }
        (live_section("retries", "Retries", pending::retries(visit, &unfinished)))
        (live_section("consumers", "Consumers", consumers(visit, &lag)))
        (live_section("leases", "Leases", pending::leases(visit, &unfinished)))
        (partitions(&lag))
        (section("settings", "Settings", describe(settings)))
    }))
}

fn state(visit: &Visit, lag: &Lag, blocked: Option<&Blocked>) -> Markup {
    html! {
        ul.card.flush.troubles {
            @for trouble in Trouble::of(lag) { (trouble_item(visit, lag, trouble, blocked)) }
            @if Trouble::of(lag).next().is_none() {
                li data-key="none" {
                    div { span.badge.good { "Healthy" } }
                    div.why { "Nothing has been holding this group up." }
                }
            }
            @if lag.missed() > 0 {
                li data-key="missed" {
                    div { span.badge { "Missed" } }
                    div.why { "A forced trim removed " (count(lag.missed(), "event")) " before this group had settled them." }
                }
            }
        }
    }
}

fn consumers(visit: &Visit, lag: &Lag) -> Markup {
    let rows = lag.consumers.iter().map(|(name, &held)| {
        let reclaim = Link::action("reclaim", &lag.stream, &lag.group).with("consumer", name);
        let cells = [
            html! { (text(name)) @if name == "receipt" { span.muted { " (all that pull over HTTP)" } } },
            html! { (number(held)) },
            html! { @if visit.may(Right::Admin) { a.button href=(reclaim) { "Reclaim" } } },
        ];
        (name.clone(), cells)
    });
    let columns = [("Consumer", "title"), ("Events held", "number"), ("", "step")];
    table(
        columns,
        rows,
        "No consumer has taken events lately. One that is idle does not show here.",
    )
}

fn partitions(lag: &Lag) -> Markup {
    let rows = lag.partitions.iter().enumerate().map(|(index, it)| {
        let cells = [
            html! { "Partition " (index) },
            html! { (number(it.lag)) },
            html! { (it.age.map_or("–".to_owned(), duration)) },
            html! { @if let Some(cause) = &it.held_up { (held_up(cause)) } @else { span.muted { "–" } } },
        ];
        (index.to_string(), cells)
    });
    let columns =
        [("Partition", "word"), ("Lag", "number"), ("Oldest", "number"), ("Held up by", "line")];
    html! { details #partitions data-live { summary { "Partitions" } (table(columns, rows, "")) } }
}

fn describe(group: &GroupInfo) -> Markup {
    let order = match group.order {
        Order::PerKey => "One event of each key at a time",
        Order::Strict => "One event of each partition at a time",
        _ => "Any",
    };
    let backoff =
        html! { (duration(group.retry_delay)) ", growing to " (duration(group.max_retry_delay)) };
    facts([
        ("Order", html! { (order) }),
        (
            "Attempts at an event",
            html! { (number(group.max_attempts.into())) ", unless it is rejected sooner" },
        ),
        ("Retry delay", backoff),
        (
            "A dead letter",
            html! { @if group.block_on_dead { "Holds back its key" } @else { "Holds back nothing" } },
        ),
        ("Lease", html! { (duration(group.lease)) }),
        ("Longest hold", html! { (duration(group.longest_hold)) }),
        ("Filter", text(&group.filter.to_string())),
        ("Started at", html! { (group.start) }),
    ])
}
