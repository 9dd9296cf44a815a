//! One request to the dashboard: who makes it, and what it asks for.

use std::sync::Arc;

use axum::{
    body::Body,
    http::{Method, request::Parts},
};
use rheo_core::Log;

use super::{figures::Figures, link::Link, session};
use crate::{
    Limits, Right,
    access::{Access, Grant, check_site},
    capture::is_reader_group,
    problem::{Problem, Result},
    route::read_body,
};

/// The most that may be posted by somebody who has not signed in.
const SIGN_IN_BYTES: usize = 16 << 10;

pub(crate) struct Visit {
    pub(super) figures: Arc<Figures>,
    pub(super) request: Parts,
    pub(super) link: Link,
    /// The fields of a form that was posted.
    pub(super) form: Link,
    pub(super) grant: Arc<Grant>,
    pub(super) has_session: bool,
}

impl Visit {
    /// It may do nothing until it has been admitted.
    pub(super) fn new(figures: Arc<Figures>, page: &'static str, request: Parts) -> Self {
        let link = Link::parse(page, request.uri.query().unwrap_or_default());
        let (form, grant) = (Link::new(page), Grant::none());
        Self { figures, request, link, form, grant, has_session: false }
    }

    /// Checks that the caller has `right`, on the stream that the address names, and reads its form.
    pub(super) async fn admit(&mut self, right: Option<Right>, body: Body) -> Result<()> {
        let state = self.figures.state.clone();
        let (access, mut limits) = (&state.settings.access, state.settings.limits);
        if !self.follows_a_link() {
            check_site(&self.request)?;
        }
        if let Some(right) = right {
            let session = session::find(&access.tokens, &self.request.headers);
            self.has_session = session.is_some();
            self.grant = session.map_or_else(|| access.identify_on_any_site(&self.request), Ok)?;
            access.check(&self.grant, right, self.link.get("stream"))?;
        } else {
            limits = Limits { body_bytes: SIGN_IN_BYTES, ..limits };
        }
        if self.is_post() {
            let body = read_body(body, &limits, &state.requests).await?;
            self.form = Link::parse(self.link.page, body);
        }
        Ok(())
    }

    /// A link that is shared in a chat is followed from another site, which cannot read the answer.
    fn follows_a_link(&self) -> bool {
        let destination = self.request.headers.get("sec-fetch-dest");
        !self.is_post() && destination.is_some_and(|it| it == "document")
    }

    pub(super) fn is_post(&self) -> bool {
        self.request.method == Method::POST
    }

    /// Whether the script asks, and needs only the parts of the page that are live.
    pub(super) fn is_refresh(&self) -> bool {
        self.request.headers.contains_key("rheo-refresh")
    }

    /// Whether to offer what needs `right`.
    pub(super) fn may(&self, right: Right) -> bool {
        self.access().check(&self.grant, right, None).is_ok()
    }

    pub(super) fn access(&self) -> &Access {
        &self.figures.state.settings.access
    }

    pub(super) fn log(&self) -> &Log {
        &self.figures.state.settings.log
    }

    pub(super) fn stream(&self) -> Result<&str> {
        self.link.require("stream")
    }

    /// The names of the stream and the group.
    pub(super) fn group(&self) -> Result<(&str, &str)> {
        let (stream, group) = (self.stream()?, self.link.require("group")?);
        if is_reader_group(group) {
            return Err(Problem::forbidden("that group is Rheo's own, for a WAL capture's reader"));
        }
        Ok((stream, group))
    }
}
