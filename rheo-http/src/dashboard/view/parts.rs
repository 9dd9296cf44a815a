//! Sections, tables, tiles and fields.
//!
//! In a live section, the script keeps current each element that has a `data-key`, child by child. It
//! adds and removes such elements only when the reader asks.

use maud::{Markup, Render, html};

use super::{number, position_label, text};
use crate::dashboard::{figures::Row, link::Link};

/// A column's heading, and its classes in the style sheet.
type Column = (&'static str, &'static str);

pub(crate) fn section(id: &str, title: &str, body: Markup) -> Markup {
    html! { section id=(id) { header { h2 { (title) } } (body) } }
}

pub(crate) fn live_section(id: &str, title: &str, body: Markup) -> Markup {
    html! {
        section id=(id) data-live {
            header { h2 { (title) } button.changes type="button" { "Show changes" } }
            div.body { (body) }
        }
    }
}

/// A line that explains what comes under it.
pub(crate) fn note(words: &str) -> Markup {
    html! { p.note { (words) } }
}

/// Each row has a key that it keeps from one refresh to the next. With no rows, it says `if_empty`.
pub(crate) fn table<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = (String, [Markup; N])>,
    if_empty: impl Render,
) -> Markup {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return html! { div.card.empty data-key="none" { p { (if_empty) } } };
    }
    html! {
        div.card.flush {
            table {
                thead { tr { @for (heading, class) in columns { th scope="col" class=(class) { (heading) } } } }
                tbody {
                    @for (key, cells) in rows {
                        tr data-key=(key) {
                            @for ((heading, class), cell) in columns.iter().zip(cells) {
                                td class=(class) data-label=(heading) { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// One large figure.
pub(crate) fn tile(label: &str, figure: impl Render) -> Markup {
    html! { div.tile data-key=(label) { span.muted { (label) } strong { (figure) } } }
}

/// A count for a tile. One with many digits is set smaller, so that none is cut off.
pub(crate) fn fitted(count: u64) -> Markup {
    let (is_long, is_longer) = (count >= 1_000_000, count >= 1_000_000_000);
    html! { span.long[is_long].longer[is_longer] { (number(count)) } }
}

/// Names and their values.
pub(crate) fn facts<N: Render>(facts: impl IntoIterator<Item = (N, Markup)>) -> Markup {
    html! { dl.card.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

/// A text field, with the value that `given` has for it.
pub(crate) fn field(given: &Link, name: &str, label: &str, example: &str) -> Markup {
    html! {
        label {
            span { (label) }
            input name=(name) value=[given.get(name)] placeholder=(example)
                autocomplete="off" autocapitalize="off" spellcheck="false";
        }
    }
}

/// Has a form that is sent by `GET` keep the parameters of `link`.
pub(crate) fn hidden(link: &Link) -> Markup {
    html! { @for (name, value) in link.parameters() { input type="hidden" name=(name) value=(value); } }
}

pub(crate) fn event_link(row: &Row) -> Markup {
    html! { a.code href=(row.link()) { (position_label(row.position)) } }
}

/// A key, which leads to its events.
pub(crate) fn key_link(stream: &str, key: Option<&str>) -> Markup {
    html! {
        @if let Some(key) = key {
            a href={ (Link::of_stream("stream", stream).with("key", key)) "#events" } { (text(key)) }
        } @else {
            span.muted { "–" }
        }
    }
}

/// The part of `items` that the parameter `page` asks for, and the links to the other parts.
pub(crate) fn pager<'a, T>(link: &Link, items: &'a [T], size: usize) -> (&'a [T], Markup) {
    let pages = items.len().div_ceil(size).max(1);
    let page =
        link.get("page").and_then(|it| it.parse::<usize>().ok()).unwrap_or(1).clamp(1, pages);
    let (first, end) = ((page - 1) * size, items.len().min(page * size));
    let to = |page: usize| link.clone().without("done").with("page", page);
    let links = html! {
        @if pages > 1 {
            nav.pager aria-label="Pages" {
                span.muted {
                    (number(first as u64 + 1)) " to " (number(end as u64)) " of " (number(items.len() as u64))
                }
                @if page > 1 { a.button href=(to(page - 1)) { "Previous" } }
                @if page < pages { a.button href=(to(page + 1)) { "Next" } }
            }
        }
    };
    (&items[first..end], links)
}
