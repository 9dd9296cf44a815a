//! Metrics and spans. Those of core are tested on the in-memory store.

use std::{
    collections::BTreeMap,
    io::{Read, Seek},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use rheo_core::prelude::*;
use rheo_tests::suite::data::{number, numbered, one};
use tracing_subscriber::fmt::format::FmtSpan;

/// Keeps each counter and gauge under its name and label values, and counts counters' look-ups.
#[derive(Default)]
pub(crate) struct Counters(Mutex<BTreeMap<String, Arc<AtomicU64>>>, AtomicU64);

impl Counters {
    pub(crate) fn gauge(&self, name: &str) -> f64 {
        f64::from_bits(self.0.lock().unwrap()[name].load(Ordering::Relaxed))
    }

    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let name = key.labels().fold(key.name().to_owned(), |name, it| name + " " + it.value());
        self.0.lock().unwrap().entry(name).or_default().clone()
    }
}

impl Recorder for Counters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.1.fetch_add(1, Ordering::Relaxed);
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

async fn log_with(events: impl IntoIterator<Item = Event>) -> Log {
    let log = Log::memory();
    log.create_stream("s").await.unwrap();
    log.create_group("s", "g").await.unwrap();
    log.append("s", events).await.unwrap();
    log
}

#[tokio::test(start_paused = true)]
async fn metrics_count_every_event_with_a_look_up_per_batch() {
    let counters = Counters::default();
    let _installed = metrics::set_default_local_recorder(&counters);
    let log = log_with(numbered(0..10_000)).await;
    log.append("s", [one(0)]).await.unwrap();
    let consumer = log.consumer("s", "g").until_caught_up().await.unwrap();
    let control = consumer.control();
    consumer.for_each(async |it| if number(&it) < 3 { it.reject("no") } else { it.ack() }).await;
    control.closed().await.unwrap();
    log.trim("s").keep(100).await.unwrap();

    let values = counters.0.lock().unwrap();
    for (name, expected) in [
        ("rheo_appended_total s", 10_000),
        ("rheo_duplicates_total s", 1),
        ("rheo_claimed_total s g", 10_000),
        ("rheo_verdicts_total s g ack", 9997),
        ("rheo_verdicts_total s g reject", 3),
        ("rheo_dead_letters_total s g", 3),
        ("rheo_trimmed_total s", 9900),
    ] {
        assert_eq!(values[name].load(Ordering::Relaxed), expected, "{name}");
    }
    assert!(counters.1.load(Ordering::Relaxed) < 1000);
}

#[tokio::test]
async fn a_traceparent_travels_from_the_append_to_the_handlers_span() {
    const PARENT: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
    let file = Arc::new(tempfile::tempfile().unwrap());
    let format = tracing_subscriber::fmt().with_ansi(false).with_span_events(FmtSpan::CLOSE);
    let _installed = tracing::subscriber::set_default(format.with_writer(file.clone()).finish());
    let log = log_with([one(7).with_header("traceparent", PARENT)]).await;
    let delivery = log.consumer("s", "g").await.unwrap().next().await.unwrap();
    assert_eq!(delivery.header("traceparent"), Some(PARENT));
    delivery.span().in_scope(|| delivery.ack());
    log.close().await.unwrap();

    let mut spans = String::new();
    (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut spans)).unwrap();
    for field in [
        "otel.name=send s",
        "messaging.batch.message_count=1",
        "otel.name=process s",
        "messaging.consumer.group.name=\"g\"",
        "messaging.message.id=\"7\"",
        PARENT,
    ] {
        assert!(spans.contains(field), "{field} is not in {spans}");
    }
}
