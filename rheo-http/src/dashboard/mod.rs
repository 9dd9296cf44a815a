//! The web dashboard.
//!
//! Each screen is rendered here, whole, and works without its script. The script only asks for the same
//! URL again and again, and copies the new figures into the page. So no payload is parsed in a browser.
//!
//! Every page lies directly under the root and takes names as parameters. Links are then relative, and
//! hold under any prefix and for any name.

// Each module imports only from the paragraphs above its own.
mod link;
mod session;

mod figures;

mod visit;

mod view;

mod screens;

use std::sync::Arc;

use axum::{
    Router,
    extract::{OriginalUri, Request},
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use figures::Figures;
use futures::{FutureExt, future::BoxFuture};
use link::Link;
use metrics::counter;
use screens::{actions, append, dead, event, group, overview, scheduled, sign_in, stream};
use visit::Visit;

use crate::{
    Right::{self, Admin, Append, Read},
    problem::Result,
    state::State,
};

/// Nothing comes from another host, and nothing inline runs.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'";

/// A page's method and name, the right that it needs unless anybody may ask, and its handler.
type Page = (Method, &'static str, Option<Right>, Handler);
type Handler = for<'a> fn(&'a Visit) -> BoxFuture<'a, Result<Response>>;

macro_rules! pages {
    ($($method:ident $name:literal, $right:expr, $handler:path;)+) => {
        &[$((Method::$method, $name, $right, |visit| $handler(visit).boxed())),+]
    };
}

static PAGES: &[Page] = pages![
    GET "overview", Some(Read), overview::show;
    GET "stream", Some(Read), stream::show;
    GET "scheduled", Some(Read), scheduled::show;
    GET "group", Some(Read), group::show;
    GET "dead", Some(Read), dead::show;
    GET "event", Some(Read), event::show;
    GET "payload", Some(Read), event::download;

    GET "append", Some(Append), append::ask;
    POST "append", Some(Append), append::perform;
    GET "action", Some(Admin), actions::ask;
    POST "action", Some(Admin), actions::perform;

    GET "sign-in", None, sign_in::ask;
    POST "sign-in", None, sign_in::perform;
    POST "sign-out", None, sign_in::sign_out;
];

pub(crate) fn router(state: Arc<State>) -> Router {
    let (figures, mut router) = (Arc::new(Figures::new(state)), Router::new());
    for page in PAGES {
        let method = MethodFilter::try_from(page.0.clone()).expect("axum has the method");
        let figures = figures.clone();
        let handler = move |request: Request| serve(page, figures, request);
        router = router.route(&format!("/{}", page.1), on(method, handler));
    }
    for asset in view::ASSETS {
        router =
            router.route(&format!("/{}", asset.name), get(move || async move { asset.response() }));
    }
    router.route("/", get(move |request: Request| serve_root(figures, request)))
}

/// At `/prefix`, with no final slash, relative links would leave the prefix.
async fn serve_root(figures: Arc<Figures>, request: Request) -> Response {
    let uri = request.extensions().get::<OriginalUri>().map_or(request.uri(), |it| &it.0).clone();
    match uri.path().rsplit('/').next().unwrap_or_default() {
        "" => serve(&PAGES[0], figures, request).await,
        prefix => {
            let overview = Link::parse("overview", uri.query().unwrap_or_default());
            let location = [(header::LOCATION, format!("./{prefix}/{overview}"))];
            (StatusCode::SEE_OTHER, location).into_response()
        }
    }
}

async fn serve(page: &'static Page, figures: Arc<Figures>, request: Request) -> Response {
    let ((head, body), (_, name, right, handler)) = (request.into_parts(), page);
    let mut visit = Visit::new(figures, name, head);
    let answer = async {
        visit.admit(*right, body).await?;
        handler(&visit).await
    };
    let mut response = match answer.await {
        Ok(response) => response,
        Err(problem) if problem.status == StatusCode::UNAUTHORIZED => sign_in::demand(&visit),
        Err(problem) => view::problem_page(&visit, &visit.grant.redact(problem)),
    };
    let status = response.status().as_str().to_owned();
    counter!("rheo_http_requests_total", "operation" => "dashboard", "status" => status)
        .increment(1);
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        // With `no-referrer`, a browser would hide a form's origin from this server too.
        (header::REFERRER_POLICY, "same-origin"),
    ];
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}
