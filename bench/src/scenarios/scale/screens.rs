//! The dashboard's screens, each rendered by a server that has nothing cached.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::{
    body::{Body, to_bytes},
    http::Request,
};
use rheo_core::{Event, Log};
use rheo_http::Api;
use tower::ServiceExt;

use super::subject::READER;
use crate::databases::STREAM;

#[derive(Clone, Copy, Debug)]
pub(super) enum Screen {
    Overview,
    Stream,
    Group,
    DeadLetters,
    Event,
}

impl Screen {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Overview => "The dashboard's overview",
            Self::Stream => "The screen of a stream",
            Self::Group => "The screen of a group",
            Self::DeadLetters => "The screen of dead letters",
            Self::Event => "The screen of an event",
        }
    }

    pub(super) async fn time(self, log: &Log, event: &Event) -> Result<Duration> {
        let (page, expected) = match self {
            Self::Overview => ("overview", "later"),
            Self::Stream => ("stream", "Older"),
            Self::Group => ("group", "later"),
            Self::DeadLetters => ("dead", "never"),
            Self::Event => ("event", event.id()),
        };
        let id = if matches!(self, Self::Event) { event.id() } else { "" };
        let request = Request::get(format!("/{page}?stream={STREAM}&group={READER}&id={id}"));
        let (dashboard, began) = (Api::new(log.clone()).router(), Instant::now());
        let (head, body) = dashboard.oneshot(request.body(Body::empty())?).await?.into_parts();
        let (body, took) = (to_bytes(body, usize::MAX).await?, began.elapsed());
        let is_right = head.status.is_success() && str::from_utf8(&body)?.contains(expected);
        ensure!(is_right, "/{page} answered {}, or lacks {expected:?}", head.status);
        Ok(took)
    }
}
