//! The sink.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::Sink;
use tokio::runtime::Handle;

use super::{
    progress::{Progress, Totals},
    writer::Writer,
};
use crate::{Appended, Error, Event, Result, store::Entry};

/// Appends to one stream: a [`Sink<Event>`], and [`append`](Self::append) for one event at a time.
///
/// Writing starts as soon as an event is sent, and whatever arrives during one commit shares the
/// next, across all clones. The buffer is bounded by count and by bytes. **An event is durable once
/// a flush has returned `Ok`**, and not before; `send`, `send_all`, `forward` and `close` all flush.
/// `send` flushes every event, so use `feed` or `forward` for speed.
///
/// ```
/// # use rheo_core::{prelude::*, futures::stream};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
/// # let log = Log::memory();
/// # log.create_stream("ticks").await?;
/// let appender = log.appender("ticks").await?;
/// stream::iter(1..=1000).map(|n| Event::json("tick", &n)).forward(appender).await?;
/// # assert_eq!(log.query("ticks").count().await?, 1000);
/// # Ok(()) }
/// ```
///
/// # Errors
/// Passing faults are ridden out for the log's [patience](crate::Log::set_patience). After an
/// error, this handle refuses every later event rather than store it out of order; a clone starts
/// afresh. Events sent before an invalid one are still written. After
/// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown), one partition may have got further than
/// another. Sending events again is safe.
///
/// # Cancel safety
/// Writing happens in a task of Rheo's, and goes on if the appender is dropped. A failure that
/// nobody saw then comes back from [`Log::close`](crate::Log::close).
pub struct Appender {
    writer: Arc<Writer>,
    runtime: Handle,
    progress: Arc<Progress>,
    sent: u64,
    /// Why an event was turned away before it was queued.
    refusal: Option<Error>,
}

impl Appender {
    pub(crate) fn new(writer: Arc<Writer>, runtime: Handle) -> Self {
        Self { writer, runtime, progress: Arc::new(Progress::new()), sent: 0, refusal: None }
    }

    /// The name of the stream.
    pub fn stream(&self) -> &str {
        &self.writer.stream.name
    }

    /// Appends one event, and returns once it is durable. Many tasks can call this at once, and
    /// share commits. A failure affects only its own call.
    ///
    /// # Cancel safety
    /// The event may still be stored. Sending it again stores nothing twice.
    pub async fn append(&self, event: Event) -> Result<Appended> {
        let answers = self.writer.append(vec![self.entry(event)?], None).await;
        answers.map(|answers| answers[0]).map_err(|refused| refused.error)
    }

    /// How many of the events sent through this handle's `Sink` are durable so far.
    pub fn totals(&self) -> Totals {
        self.progress.totals()
    }

    fn entry(&self, event: Event) -> Result<Entry> {
        Entry::new(&self.writer.stream, event)
            .map_err(|error| error.about(format_args!("an event for stream {:?}", self.stream())))
    }

    fn check(&self) -> Result<()> {
        self.progress.check(&self.writer.link)?;
        self.refusal.clone().map_or(Ok(()), Err)
    }
}

impl Sink<Event> for Appender {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.check()?;
        self.writer.poll_room(cx).map(Ok)
    }

    fn start_send(mut self: Pin<&mut Self>, event: Event) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let send = |entry| self.writer.send(&self.runtime, entry, &self.progress);
        let result = self.entry(event).and_then(send);
        self.sent += u64::from(result.is_ok());
        self.refusal = result.clone().err();
        result
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(self.progress.poll_finished(cx, self.sent));
        Poll::Ready(self.check())
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_flush(cx)
    }
}

/// A clone shares the stream's commits, and has its own flushes, totals and failures.
impl Clone for Appender {
    fn clone(&self) -> Self {
        Self::new(self.writer.clone(), self.runtime.clone())
    }
}

impl fmt::Debug for Appender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Appender")
            .field("stream", &self.stream())
            .field("totals", &self.totals())
            .finish_non_exhaustive()
    }
}
