//! Consuming to stdout. An event is acked only once its line is safe where stdout leads.

use std::{collections::VecDeque, pin::pin, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream::FusedStream};
use rheo_core::{Delivery, Log};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Consume, End,
    destination::{Destination, Pipe},
};
use crate::output::{BUFFER_BYTES, Output, reader_gone, reader_stalled};

/// About what a line has beside its payload.
const ENVELOPE_BYTES: usize = 200;

impl Consume {
    pub(super) async fn print(
        &self,
        log: &Log,
        stop: &CancellationToken,
        output: &mut Output,
    ) -> Result<End> {
        let limit = self.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX));
        let deliveries = self.consumer(log).await?.take(limit).take_until(stop.cancelled());
        let mut printer = Printer {
            deliveries: pin!(deliveries.fuse()),
            idle: self.timeout.unwrap_or(Duration::MAX),
            output,
            queued: VecDeque::new(),
            written: Vec::new(),
        };
        let end = tokio::select! {
            biased;
            () = reader_gone() => Ok(End::Done),
            end = printer.run(Destination::of_stdout()) => end,
            () = reader_stalled(stop) => Ok(End::Signal),
        };
        printer.written.into_iter().chain(printer.queued).for_each(Delivery::release);
        // A fault that ended the stream comes back when the log is closed.
        end.map(|end| if stop.is_cancelled() { End::Signal } else { end })
    }
}

/// Prints deliveries, and holds each until it can be acked. Its owner releases what is left.
struct Printer<'a, S> {
    deliveries: S,
    /// How long to wait for an event before giving up.
    idle: Duration,
    output: &'a mut Output,
    /// Deliveries whose lines have not all been written.
    queued: VecDeque<Delivery>,
    /// Deliveries whose lines are written, but not yet safe.
    written: Vec<Delivery>,
}

impl<S: FusedStream<Item = Delivery> + Unpin> Printer<'_, S> {
    async fn run(&mut self, mut destination: Destination) -> Result<End> {
        loop {
            match timeout(self.idle, self.deliveries.next()).await {
                Ok(Some(first)) => self.queued.push_back(first),
                Ok(None) => return Ok(End::Done),
                Err(_) => return Ok(End::Idle),
            }
            if let Destination::Pipe(pipe) = &mut destination {
                self.feed(pipe).await?;
            } else {
                self.queue_ready(usize::MAX);
                self.write(self.queued.len()).await?;
                destination.sync().await?;
            }
            self.written.drain(..).for_each(Delivery::ack);
        }
    }

    /// Writes to a pipe until no delivery is ready, and the reader has had time for the last line.
    ///
    /// A reader takes many lines at once, and may end without using them all, as `head` does. But
    /// it comes back for more only when it has used what it has. So each write waits for an empty
    /// pipe, and taking one write shows that the reader has finished with the write before.
    async fn feed(&mut self, pipe: &mut Pipe) -> Result<()> {
        pipe.resume();
        loop {
            // The last line that is ready gets a write of its own, which vouches for all the others.
            self.queue_ready(pipe.lines_per_write() + 1);
            let (earlier, began) = (self.written.len(), Instant::now());
            self.write((self.queued.len() - 1).max(1)).await?;
            pipe.emptied(began).await?;
            self.written.drain(..earlier).for_each(Delivery::ack);

            if self.queued.is_empty() {
                tokio::select! {
                    biased;
                    Some(next) = self.deliveries.next() => self.queued.push_back(next),
                    () = pipe.time_for_last_line() => return Ok(()),
                }
            }
        }
    }

    /// Queues the deliveries that are ready, up to `lines` in all, and waits for none.
    fn queue_ready(&mut self, lines: usize) {
        let mut bytes = 0;
        while self.queued.len() < lines
            && bytes < BUFFER_BYTES
            && let Some(Some(next)) = self.deliveries.next().now_or_never()
        {
            bytes += ENVELOPE_BYTES + next.payload().len();
            self.queued.push_back(next);
        }
    }

    async fn write(&mut self, lines: usize) -> Result<()> {
        self.queued.range(..lines).for_each(|delivery| self.output.push(delivery));
        self.output.flush().await?;
        self.written.extend(self.queued.drain(..lines));
        Ok(())
    }
}
