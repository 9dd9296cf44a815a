//! What stands around every screen.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use rheo_core::{ErrorKind, Timestamp};

use super::{
    assets::{ICON, SCRIPT, STYLE},
    count,
    format::visible,
    guide::Guide,
    text,
};
use crate::{
    dashboard::{link::Link, visit::Visit},
    problem::Problem,
};

/// A page, but for its body.
pub(crate) struct Screen<'a> {
    visit: &'a Visit,
    title: String,
    status: StatusCode,
    read_at: Option<Timestamp>,
    /// What the script does: `live` copies in new figures, and `retry` reloads once the page can be had.
    refresh: Option<&'static str>,
    buttons: Markup,
    guide: Markup,
}

impl<'a> Screen<'a> {
    pub(crate) fn new(visit: &'a Visit, title: impl Into<String>) -> Self {
        let (title, status) = (title.into(), StatusCode::OK);
        Self {
            visit,
            title,
            status,
            read_at: None,
            refresh: None,
            buttons: html! {},
            guide: html! {},
        }
    }

    pub(crate) fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn read_at(self, at: Timestamp) -> Self {
        Self { read_at: Some(at), ..self }
    }

    /// Its figures were read `at` that time, and its live sections are kept current.
    pub(crate) fn live(self, at: Timestamp) -> Self {
        Self { refresh: Some("live"), ..self.read_at(at) }
    }

    pub(crate) fn buttons(self, buttons: Markup) -> Self {
        Self { buttons, ..self }
    }

    pub(crate) fn guide(self, guide: &Guide) -> Self {
        Self { guide: guide.show(), ..self }
    }

    pub(crate) fn show(self, body: Markup) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (visible(&self.title, &[])) " · Rheo" }
                    link rel="icon" href=(ICON.url());
                    link rel="stylesheet" href=(STYLE.url());
                    script type="module" src=(SCRIPT.url()) {}
                }
                body data-refresh=[self.refresh] {
                    (self.bar())
                    main {
                        @if let Some(report) = report(&self.visit.link) {
                            p.notice #report role="status" { (report) }
                        }
                        div.heading { h1 { (text(&self.title)) } div.buttons { (self.buttons) } }
                        (self.guide)
                        (body)
                    }
                    p #outage role="alert" hidden {}
                }
            }
        };
        (self.status, [(header::CONTENT_TYPE, "text/html; charset=utf-8")], page.0).into_response()
    }

    fn bar(&self) -> Markup {
        let Visit { link, has_session, .. } = self.visit;
        let stream = link.get("stream").filter(|_| self.status != StatusCode::UNAUTHORIZED);
        html! {
            header.bar {
                nav aria-label="Where you are" {
                    a.brand href="overview" { img src=(ICON.url()) alt="" width="22" height="22"; "Rheo" }
                    @if let Some(stream) = stream {
                        a href=(Link::of_stream("stream", stream)) { (text(stream)) }
                        @if let Some(group) = link.get("group") {
                            a href=(Link::of_group("group", stream, group)) { (text(group)) }
                        }
                    }
                }
                @if self.visit.access().read_only { span.badge { "Read-only" } }
                @if let Some(at) = self.read_at {
                    span.clock.live[self.refresh.is_some()] #clock title="When the figures were read" {
                        (at.strftime("%H:%M:%S")) span.zone { " UTC" }
                    }
                }
                @if *has_session {
                    form method="post" action="sign-out" { button { "Sign out" } }
                }
            }
        }
    }
}

const AFTER_REDRIVE: &str = "Redriven events count in the group's lag until it has tried them again. \
    Any that it gives up on come back to this page, and the rest have succeeded.";

/// What an action did. The address carries only a word and numbers, so a link cannot put words here.
fn report(link: &Link) -> Option<String> {
    let number = |name| link.get(name).and_then(|it| it.parse().ok()).unwrap_or(0);
    let (events, left) = (count(number("count"), "event"), number("left"));
    let letters = count(number("count"), "dead letter");
    Some(match link.get("done")? {
        "pause" => "Paused. No more events are handed out.".to_owned(),
        "resume" => "Resumed.".to_owned(),
        "seek" => {
            format!("Moved the group: {events} replayed, and {} skipped.", super::number(left))
        }
        "reclaim" => format!("Took back {events}."),
        "reject" => "Rejected 1 event. It is now a dead letter.".to_owned(),
        "redrive" if left > 0 => format!(
            "Redrove {letters}, and left {}: the group is full, or is getting those events anyway. \
             {AFTER_REDRIVE}",
            super::number(left)
        ),
        "redrive" => format!("Redrove {letters}. {AFTER_REDRIVE}"),
        "discard" => format!("Discarded {letters}."),
        "append" => "Appended this event.".to_owned(),
        _ => return None,
    })
}

pub(crate) fn problem_page(visit: &Visit, problem: &Problem) -> Response {
    let title = match (problem.status, problem.kind) {
        (_, ErrorKind::OutcomeUnknown) => "It is not known whether that was done",
        (StatusCode::SERVICE_UNAVAILABLE, _) => "The database is not answering",
        (StatusCode::TOO_MANY_REQUESTS, _) => "The server is busy",
        (StatusCode::NOT_FOUND, _) => "Not found",
        (StatusCode::FORBIDDEN, _) => "Not allowed",
        (status, _) if status.is_server_error() => "The database reports a fault",
        _ => "That cannot be done",
    };
    let may_pass =
        problem.status.is_server_error() || problem.status == StatusCode::TOO_MANY_REQUESTS;
    // Reloading after a form would post it again.
    let refresh = (may_pass && !visit.is_post()).then_some("retry");
    Screen { refresh, ..Screen::new(visit, title).status(problem.status) }.show(html! {
        div.card.narrow {
            p #problem { (text(&problem.detail)) }
            @if refresh.is_some() {
                p.muted { "This page keeps trying, and loads by itself." }
            } @else {
                p { a href="overview" { "Go to the overview" } }
            }
        }
    })
}
