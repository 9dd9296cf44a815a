//! Metrics, through the `metrics` facade, and spans, named by OpenTelemetry's messaging
//! conventions. `docs/metrics.md` lists them.
//!
//! Metrics are recorded once per commit or swap. An event costs about a microsecond in all, which
//! leaves no room for a look-up in the recorder.

use std::{sync::Arc, time::Duration};

use metrics::{Label, counter, gauge, histogram};
use tracing::{Span, field::Empty};

use crate::{
    Appended, Error, Record,
    ledger::{Intents, Outcome},
};

/// A span of one messaging operation on a stream.
macro_rules! messaging_span {
    ($operation:literal, $kind:literal, $stream:expr, $($fields:tt)*) => {
        tracing::info_span!(
            $operation,
            otel.name = format_args!("{} {}", $operation, $stream),
            otel.kind = $kind,
            messaging.system = "rheo",
            messaging.operation.name = $operation,
            "messaging.operation.type" = $operation,
            messaging.destination.name = $stream,
            $($fields)*
            "error.type" = Empty,
        )
    };
}

/// Covers one commit of `events`, with its retries.
pub(crate) fn send_span(stream: &str, events: usize) -> Span {
    messaging_span!("send", "producer", stream, messaging.batch.message_count = events,)
}

/// Covers the handling of one delivery.
pub(crate) fn process_span(record: &Record, group: &str, attempt: u32) -> Span {
    messaging_span!(
        "process",
        "consumer",
        record.stream(),
        messaging.consumer.group.name = group,
        messaging.destination.partition.id = %record.position().partition(),
        messaging.message.id = record.id(),
        messaging.message.conversation_id = record.correlation(),
        messaging.message.body.size = record.payload().len(),
        messaging.rheo.sequence = record.sequence(),
        messaging.rheo.attempt = attempt,
        traceparent = record.header("traceparent"),
    )
}

/// Covers the handling of `events` deliveries together.
pub(crate) fn batch_span(stream: &str, group: &str, events: usize) -> Span {
    messaging_span!(
        "process",
        "consumer",
        stream,
        messaging.consumer.group.name = group,
        messaging.batch.message_count = events,
    )
}

/// Ends a [`send_span`].
pub(crate) fn sent(
    span: Span,
    stream: &Arc<str>,
    took: Duration,
    outcome: Result<&[Result<Appended, Error>], &Error>,
) {
    let stream = [Label::new("stream", stream.clone())];
    match outcome {
        Ok(answers) => {
            let stored = answers.iter().flatten();
            let duplicates = stored.clone().filter(|answer| answer.is_duplicate()).count();
            let new = stored.count() - duplicates;
            counter!("rheo_appended_total", stream.iter()).increment(new as u64);
            counter!("rheo_duplicates_total", stream.iter()).increment(duplicates as u64);
            histogram!("rheo_append_seconds", stream.iter()).record(took);
        }
        Err(error) => {
            span.record("error.type", tracing::field::debug(error.kind()));
            counter!("rheo_append_failures_total", stream.iter()).increment(1);
        }
    }
}

pub(crate) fn trimmed(stream: &Arc<str>, rows: u64) {
    counter!("rheo_trimmed_total", "stream" => stream.clone()).increment(rows);
}

/// The metrics of one group of one stream.
#[derive(Debug)]
pub(crate) struct GroupMetrics([Label; 2]);

impl GroupMetrics {
    pub(crate) fn new(stream: &Arc<str>, group: &str) -> Self {
        Self([Label::new("stream", stream.clone()), Label::new("group", Arc::<str>::from(group))])
    }

    /// A swap has stored these verdicts and leased `claimed` events.
    pub(crate) fn swapped<'a>(
        &self,
        verdicts: impl IntoIterator<Item = <&'a Intents as IntoIterator>::Item>,
        claimed: usize,
        took: Duration,
    ) {
        counter!("rheo_claimed_total", self.0.iter()).increment(claimed as u64);
        histogram!("rheo_swap_seconds", self.0.iter()).record(took);
        for ((_, outcome), sequences) in verdicts {
            let verdict = match outcome {
                Outcome::Ack => "ack",
                Outcome::Reject(_) => "reject",
                Outcome::Retry(..) => "retry",
                Outcome::Release(_) | Outcome::Interrupt(_) => "release",
                Outcome::Expire => "expire",
                Outcome::Panic => "panic",
            };
            let labels = self.0.iter().cloned().chain([Label::new("verdict", verdict)]);
            counter!("rheo_verdicts_total", labels.collect::<Vec<_>>()).increment(sequences.len());
        }
    }

    pub(crate) fn collided(&self) {
        counter!("rheo_swap_conflicts_total", self.0.iter()).increment(1);
    }

    pub(crate) fn copied(&self, events: u64) {
        counter!("rheo_dead_letters_total", self.0.iter()).increment(events);
    }

    pub(crate) fn faulted(&self) {
        counter!("rheo_consumer_faults_total", self.0.iter()).increment(1);
    }

    pub(crate) fn stands_at(&self, lag: u64, in_flight: u64, missed: u64) {
        gauge!("rheo_lag", self.0.iter()).set(lag as f64);
        gauge!("rheo_in_flight", self.0.iter()).set(in_flight as f64);
        gauge!("rheo_missed", self.0.iter()).set(missed as f64);
    }
}
