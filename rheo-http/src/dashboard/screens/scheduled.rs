//! A stream's events that are not due yet.

use axum::response::Response;
use maud::html;

use crate::{
    dashboard::{figures::Scheduled, view::*, visit::Visit},
    problem::Result,
};

pub(crate) async fn show(visit: &Visit) -> Result<Response> {
    let stream = visit.stream()?;
    let found = visit.figures.scheduled(stream).await?;
    let screen = Screen::new(visit, "Scheduled events").read_at(found.at);
    let command = html! { code { "rheo scheduled list" } " gives them all." };
    let Some(found) = &*found else {
        return Ok(
            screen.show(html! { p.card.empty { "There are too many to read here. " (command) } })
        );
    };
    let rows = found.items.iter().map(|Scheduled { id, event_type, key, due, payload }| {
        let key = key_link(stream, key.as_deref());
        (
            id.clone(),
            [time(*due), html! { code { (text(id)) } }, text(event_type), key, preview(payload)],
        )
    });
    let columns = [
        ("Due (UTC)", "time"),
        ("Id", "id"),
        ("Type", "word"),
        ("Key", "word short"),
        ("Payload", "line"),
    ];
    Ok(screen.show(html! {
        p.note { "Each enters the stream when it is due. To stop one, give its id to " code { "rheo scheduled cancel" } "." }
        (table(columns, rows, "No event is waiting to enter this stream."))
        @if !found.is_all { p.muted { "These are the soonest " (found.items.len()) ". " (command) } }
    }))
}
