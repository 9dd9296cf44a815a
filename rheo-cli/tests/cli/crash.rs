use std::{collections::BTreeSet, fs::File, thread, time::Duration};

use nix::sys::signal::Signal;

use crate::harness::{Rheo, Running, numbered, numbers, until, whole_lines};

const ROUNDS: u64 = 20;
const EVENTS_A_ROUND: u64 = 200;
const APPEND: &str = "append s --type t --id-field n --key-field key";

/// An event counts as acknowledged once its appender has said so, or any reader has been given it.
#[test]
fn kill_9_at_random_moments_loses_no_acknowledged_event() {
    let (rheo, mut random) = (Rheo::new(), fastrand::Rng::with_seed(9));
    rheo.one("stream create s --partitions 2");
    rheo.one("group create s g --lease 1s --max-attempts 1000");
    let (mut acknowledged, mut consumed) = (BTreeSet::new(), BTreeSet::new());

    for round in 0..ROUNDS {
        let first = round * EVENTS_A_ROUND;
        let (middle, end) = (first + EVENTS_A_ROUND / 4, first + EVENTS_A_ROUND);
        let printed = File::create(rheo.path("printed")).unwrap();
        let consumer = Running::new(rheo.command("consume s g").stdout(printed));
        let mut doomed = rheo.start(APPEND);
        let mut spared = rheo.start(APPEND);
        spared.write(&numbered(first..middle));
        spared.close_stdin();
        until("the consumer is at work", || !rheo.read("printed").is_empty());

        // Both are killed in mid-stream, each after a line of its own.
        let [appender_dies, consumer_dies] = [(); 2].map(|()| random.u64(middle..end));
        for n in middle..end {
            if n <= appender_dies {
                doomed.write(&numbered(n..n + 1));
                thread::sleep(Duration::from_micros(random.u64(..300)));
            }
            if n == appender_dies {
                doomed.signal(Signal::SIGKILL);
            }
            if n == consumer_dies {
                consumer.signal(Signal::SIGKILL);
            }
        }
        assert_eq!((doomed.wait().status, consumer.wait().status), (None, None));
        assert_eq!(spared.wait().line()["appended"], middle - first);
        acknowledged.extend(first..middle);
        consumed.extend(numbers(&whole_lines(&rheo.read("printed"))));
    }

    let stored = BTreeSet::from_iter(numbers(&rheo.lines("query s")));
    assert!(acknowledged.is_subset(&stored) && consumed.is_subset(&stored));

    // Sending everything again stores just what the kills cut off.
    let total = ROUNDS * EVENTS_A_ROUND;
    assert_eq!(rheo.feed(APPEND, numbered(0..total)).line()["duplicates"], stored.len());
    let records = rheo.lines("query s");
    assert_eq!(records.len() as u64, total);
    for partition in 0..2 {
        let within = records.iter().filter(|record| record["partition"] == partition);
        let sequences =
            BTreeSet::from_iter(within.map(|record| record["sequence"].as_u64().unwrap()));
        assert!(sequences.iter().copied().eq(1..=sequences.len() as u64), "a gap in {partition}");
    }

    // The kills leave up to a hundred suspects, each of which would wait seconds for a pipe's reader.
    let printed = File::create(rheo.path("printed")).unwrap();
    Running::new(rheo.command("consume s g --until-caught-up").stdout(printed)).wait().lines();
    consumed.extend(numbers(&whole_lines(&rheo.read("printed"))));
    assert!(consumed.into_iter().eq(0..total));
}
