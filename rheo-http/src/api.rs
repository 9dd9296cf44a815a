//! Setting up the routes of one log.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    extract::Request,
    http::StatusCode,
    routing::{MethodFilter, on},
};
use rheo_core::{ErrorKind, Log};
use tokio_util::sync::CancellationToken;

use crate::{
    CaptureStatus, Hook, Limits, Token,
    access::Access,
    dashboard,
    problem::Problem,
    routes,
    state::{Settings, State},
};

/// The HTTP API of one log. Finish it with [`router`](Self::router) or [`listen`](Self::listen).
///
/// With no [token](Self::token) it allows everything, but only to requests that name it as
/// `localhost`. A page on another site can never call it through a browser.
///
/// A request waits for a database that is down for as long as [`Log::set_patience`] says, and is then
/// answered with 503.
#[derive(Debug)]
#[must_use]
pub struct Api(pub(crate) Settings);

impl Api {
    /// The API of `log`, with no tokens and no hooks.
    pub fn new(log: Log) -> Self {
        Self(Settings {
            log,
            access: Access::default(),
            hooks: BTreeMap::new(),
            limits: Limits::default(),
            stop: CancellationToken::new(),
            metrics: None,
            captures: Box::new(Vec::new),
        })
    }

    /// Lets in the bearer of `token`. From the first token on, a request needs one.
    pub fn token(mut self, token: Token) -> Self {
        self.0.access.tokens.push(token);
        self
    }

    /// Takes webhooks at `/v1/hooks/{name}`. They need their signature, and no token.
    pub fn hook(mut self, name: impl Into<String>, hook: Hook) -> Self {
        self.0.hooks.insert(name.into(), hook);
        self
    }

    /// Refuses everything that writes, which includes receiving and webhooks.
    pub fn read_only(mut self) -> Self {
        self.0.access.read_only = true;
        self
    }

    /// Says that a proxy, or a layer of your own, decides who gets in. With no tokens, the API then
    /// answers under any host name and listens on any address.
    pub fn behind_proxy(mut self) -> Self {
        self.0.access.behind_proxy = true;
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.0.limits = limits;
        self
    }

    /// Answers `/metrics` with what `render` gives, such as the text of a Prometheus exporter.
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.0.metrics = Some(Box::new(render));
        self
    }

    /// Shows what `latest` gives on the dashboard, and fails `/healthz` while any of it has a fault.
    /// It must answer at once, with a list that something like `rheo_wal::Captures::watch` keeps.
    pub fn captures(
        mut self,
        latest: impl Fn() -> Vec<CaptureStatus> + Send + Sync + 'static,
    ) -> Self {
        self.0.captures = Box::new(latest);
        self
    }

    /// Once `stop` is cancelled, long polls answer at once and tails end, so that a graceful shutdown
    /// need not wait for them. A [`Server`](crate::Server) begins its own shutdown then too.
    pub fn stop_on(mut self, stop: CancellationToken) -> Self {
        self.0.stop = stop;
        self
    }

    /// The routes and the dashboard, to be served or mounted under a prefix. Limits on connections, on
    /// headers and on clients that stop reading are then your server's to set.
    pub fn router(self) -> Router {
        let state = Arc::new(State::new(self.0));
        let mut router = dashboard::router(state.clone());
        for route in routes::all().into_iter().map(Arc::new) {
            let method = MethodFilter::try_from(route.method.clone()).expect("axum has the method");
            let (path, state) = (route.path.clone(), state.clone());
            let serve = move |request: Request| async move { route.serve(state, request).await };
            router = router.route(&path, on(method, serve));
        }
        router.method_not_allowed_fallback(async || {
            let detail = "this route does not take that method; see /openapi.json";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, ErrorKind::Invalid, detail)
        })
    }
}
