//! Appending one event by hand.

use axum::{http::StatusCode, response::Response};
use maud::html;
use rheo_core::Event;

use crate::{
    dashboard::{link::Link, view::*, visit::Visit},
    problem::{Problem, Result},
};

pub(crate) async fn ask(visit: &Visit) -> Result<Response> {
    form(visit, &Link::new("").with("type", "test").with("payload", "{}"), None)
}

pub(crate) async fn perform(visit: &Visit) -> Result<Response> {
    match append(visit).await {
        Ok(event) => Ok(event.with("done", "append").redirect()),
        Err(problem) => form(visit, &visit.form, Some(problem)),
    }
}

/// Returns the link to the new event.
async fn append(visit: &Visit) -> Result<Link> {
    let (stream, given) = (visit.stream()?, |name| visit.form.get(name).unwrap_or_default());
    // A browser sends each line break as two characters.
    let event = Event::raw_json(given("type"), given("payload").replace("\r\n", "\n"))?;
    let event = visit.form.get("key").into_iter().fold(event, Event::with_key);
    let id = event.id().to_owned();
    let appended = visit.log().append(stream, [event]).await?;
    visit.figures.forget();
    Ok(Link::event(stream, &id, appended[0].position().partition()))
}

fn form(visit: &Visit, given: &Link, problem: Option<Problem>) -> Result<Response> {
    let stream = Link::of_stream("stream", visit.stream()?);
    let status = problem.as_ref().map_or(StatusCode::OK, |it| it.status);
    Ok(Screen::new(visit, "Append a test event").status(status).show(html! {
        form.card.narrow method="post" action=(stream.on("append")) {
            p { "This is a real event. The stream's groups will handle it, and it stays in the log." }
            (field(given, "type", "Type", ""))
            (field(given, "key", "Key (optional)", ""))
            label {
                span { "Payload (JSON)" }
                textarea name="payload" rows="8" spellcheck="false" { (given.get("payload").unwrap_or_default()) }
            }
            @if let Some(problem) = problem { p.notice.bad role="alert" { (text(&problem.detail)) } }
            div.buttons { button.primary { "Append" } a.button href=(stream) { "Cancel" } }
        }
    }))
}
