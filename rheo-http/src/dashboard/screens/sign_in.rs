//! Signing in with a token, and out again.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use maud::html;

use crate::{
    Right,
    dashboard::{link::Link, session, view::Screen, visit::Visit},
    problem::Result,
};

/// The pages that signing in can lead on to. No other address is followed.
const DESTINATIONS: [&str; 8] =
    ["overview", "stream", "scheduled", "group", "dead", "event", "append", "action"];

/// Stands in for a page that needs a token, and leads on to that page.
pub(crate) fn demand(visit: &Visit) -> Response {
    form(visit, &visit.link.on("sign-in").with("next", visit.link.page), None)
}

pub(crate) async fn ask(visit: &Visit) -> Result<Response> {
    Ok(match visit.access().tokens.is_empty() {
        true => destination(&visit.link).redirect(),
        false => form(visit, &visit.link, None),
    })
}

pub(crate) async fn perform(visit: &Visit) -> Result<Response> {
    let mistake = match visit.access().find_token(visit.form.get("token").unwrap_or_default()) {
        Ok(token) if token.grant.has(Right::Read) => {
            let cookie = session::set_cookie(Some(token), &visit.request.headers);
            let next = destination(&visit.link).redirect();
            return Ok(([(header::SET_COOKIE, cookie)], next).into_response());
        }
        Ok(_) => "This token lacks the right to read, which the dashboard needs.",
        Err(_) => "This token is not known.",
    };
    Ok(form(visit, &visit.link, Some(mistake)))
}

pub(crate) async fn sign_out(visit: &Visit) -> Result<Response> {
    let cookie = session::set_cookie(None, &visit.request.headers);
    Ok(([(header::SET_COOKIE, cookie)], Link::new("overview").redirect()).into_response())
}

fn destination(link: &Link) -> Link {
    let page = DESTINATIONS.into_iter().find(|&page| Some(page) == link.get("next"));
    page.map_or(Link::new("overview"), |page| link.on(page).without("next"))
}

fn form(visit: &Visit, target: &Link, mistake: Option<&str>) -> Response {
    let page = Screen::new(visit, "Sign in").status(StatusCode::UNAUTHORIZED).show(html! {
        form.card.narrow method="post" action=(target) {
            p { "Give one of this server's tokens. Whoever runs the server can tell you which." }
            label {
                span { "Token" }
                input type="password" name="token" autocomplete="current-password" required autofocus;
            }
            @if let Some(mistake) = mistake { p.notice.bad role="alert" { (mistake) } }
            div.buttons { button.primary { "Sign in" } }
        }
    });
    ([(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}
