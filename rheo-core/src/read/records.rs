//! The stream that queries and tails give.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use crate::{Record, Result};

/// A [`Stream`] of records, read a page at a time as it is polled. An error is its last item.
#[must_use = "nothing is read until this is polled"]
pub struct Records(BoxStream<'static, Result<Record>>);

impl Records {
    pub(super) fn new(pages: impl Stream<Item = Result<Vec<Record>>> + Send + 'static) -> Self {
        Self(pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().fuse().boxed())
    }
}

impl Stream for Records {
    type Item = Result<Record>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").finish_non_exhaustive()
    }
}
