//! Consuming to stdout. An event is acked only once its line is safe where stdout leads.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use futures::{FutureExt, stream::FusedStream};
use rheo_core::{Batch, Consumer, Delivery, Log};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Consume, End,
    destination::{Destination, LAST_LINE_AT_MOST, Pipe},
};
use crate::output::{BUFFER_BYTES, Output, reader_gone, reader_stalled};

/// About what a line has beside its payload.
const ENVELOPE_BYTES: usize = 200;

/// The most events that are taken at a time.
const BATCH: usize = 8192;

/// The writes to a pipe that are taken ahead. In an ordered group, a key's next events come only once
/// all that are out have been acked, which means a wait for the last line.
const WRITES_AHEAD: usize = 4;

impl Consume {
    pub(super) async fn print(
        &self,
        log: &Log,
        stop: &CancellationToken,
        output: &mut Output,
    ) -> Result<End> {
        let left = self.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX));
        let mut printer = Printer {
            source: Source { consumer: self.consumer(log).await?, left, stop },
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
        // The latest first, since an event that goes back ends the leases of its key's later ones.
        printer.written.into_iter().chain(printer.queued).rev().for_each(Delivery::release);
        // A fault that ended the stream comes back when the log is closed.
        end.map(|end| if stop.is_cancelled() { End::Signal } else { end })
    }
}

/// A consumer that ends at the limit, or at a signal.
struct Source<'a> {
    consumer: Consumer,
    left: usize,
    stop: &'a CancellationToken,
}

impl Source<'_> {
    fn is_over(&self) -> bool {
        self.left == 0 || self.consumer.is_terminated() || self.stop.is_cancelled()
    }

    async fn next(&mut self, max: usize) -> Option<Batch> {
        if self.is_over() {
            return None;
        }
        let next = self.consumer.next_batch(max.min(self.left).min(BATCH));
        self.stop.run_until_cancelled(next).await?.inspect(|batch| self.left -= batch.len())
    }
}

/// Prints deliveries, and holds each until it can be acked. Its owner releases what is left.
struct Printer<'a> {
    source: Source<'a>,
    /// How long to wait for an event before giving up.
    idle: Duration,
    output: &'a mut Output,
    /// Deliveries whose lines have not all been written.
    queued: VecDeque<Delivery>,
    /// Deliveries whose lines are written, but not yet safe.
    written: Vec<Delivery>,
}

impl Printer<'_> {
    async fn run(&mut self, mut destination: Destination) -> Result<End> {
        loop {
            let wanted = match &destination {
                Destination::Pipe(pipe) => WRITES_AHEAD * pipe.lines_per_write(),
                _ => BATCH,
            };
            match timeout(self.idle, self.source.next(wanted)).await {
                Ok(Some(batch)) => self.queued.extend(batch),
                Ok(None) => return Ok(End::Done),
                Err(_) => return Ok(End::Idle),
            }
            if let Destination::Pipe(pipe) = &mut destination {
                self.feed(pipe).await?;
            } else {
                while !self.queued.is_empty() {
                    self.write(self.queued.len()).await?;
                }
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
        let mut lines = 0;
        loop {
            let wanted = WRITES_AHEAD * pipe.lines_per_write();
            if self.queued.len() <= pipe.lines_per_write() {
                self.queued.extend(
                    self.source.next(wanted).now_or_never().flatten().into_iter().flatten(),
                );
            }
            // The last line that is ready gets a write of its own, which vouches for all the others.
            let (earlier, began) = (self.written.len(), Instant::now());
            self.write((self.queued.len() - 1).clamp(1, pipe.lines_per_write())).await?;
            pipe.emptied(began).await?;
            self.written.drain(..earlier).for_each(Delivery::ack);
            lines += self.written.len();

            if self.queued.is_empty() {
                let (control, began) = (self.source.consumer.control(), Instant::now());
                loop {
                    tokio::select! {
                        biased;
                        Some(batch) = self.source.next(wanted) => break self.queued.extend(batch),
                        () = pipe.time_for_last_line(lines) => {}
                    }
                    // On a quiet stream nothing waits for the ack, and the reader gets longer. So it
                    // does with a suspect that is out alone, which may yet kill the whole pipeline.
                    let is_awaited = self.source.is_over() || control.status().prefetched > 0;
                    if is_awaited || began.elapsed() >= LAST_LINE_AT_MOST.min(self.idle) {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Writes up to `lines` of those that are queued, and at least one.
    async fn write(&mut self, lines: usize) -> Result<()> {
        let (mut count, mut bytes) = (0, 0);
        while count < lines && bytes < BUFFER_BYTES {
            self.output.push(&self.queued[count]);
            bytes += ENVELOPE_BYTES + self.queued[count].payload().len();
            count += 1;
        }
        self.output.flush().await?;
        self.written.extend(self.queued.drain(..count));
        Ok(())
    }
}
