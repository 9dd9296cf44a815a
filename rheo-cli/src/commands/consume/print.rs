//! Consuming to stdout. An event is acked only once its line has been written.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt};
use rheo_core::{Delivery, Log};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Consume, End};
use crate::output::{Output, reader_gone};

impl Consume {
    pub(super) async fn print(
        &self,
        log: &Log,
        stop: &CancellationToken,
        output: &mut Output,
    ) -> Result<End> {
        let mut consumer = self.consumer(log).await?;
        let (mut left, mut held) = (self.limit.unwrap_or(u64::MAX), Vec::new());
        let mut gone = pin!(reader_gone());
        while left > 0 {
            let mut next = tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(End::Signal),
                () = &mut gone => break,
                next = timeout(self.timeout.unwrap_or(Duration::MAX), consumer.next()) => match next {
                    Ok(None) => break,
                    Ok(first) => first,
                    Err(_) => return Ok(End::Idle),
                },
            };
            // Whatever is ready shares one write, and nothing waits for more to come.
            while let Some(delivery) = next.take() {
                output.push(&delivery);
                held.push(delivery);
                left -= 1;
                if left > 0 && !output.is_full() {
                    next = consumer.next().now_or_never().flatten();
                }
            }
            let written = output.flush_unless_stalled(stop).await;
            if !matches!(written, Ok(true)) {
                held.into_iter().for_each(Delivery::release);
                return written.map(|_| End::Signal);
            }
            held.drain(..).for_each(Delivery::ack);
        }
        // A fault that ended the stream comes back when the log is closed.
        Ok(End::Done)
    }
}
