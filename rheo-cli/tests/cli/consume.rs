use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Rheo, numbers, until, whole_lines};

fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

/// Checks that the group `g` holds nothing back, and that its events are on their first attempt.
pub(crate) fn untouched_rest(rheo: &Rheo) -> Vec<u64> {
    let lag = rheo.one("lag s g");
    assert_eq!(json!([lag["in_flight"], lag["dead"]]), json!([0, 0]));
    let rest = rheo.lines("consume s g --until-caught-up");
    assert!(rest.iter().all(|record| record["attempt"] == 1));
    numbers(&rest)
}

#[test]
fn each_group_gets_every_event_once_and_the_history_stays() {
    let rheo = Rheo::with_events(1000);
    for group in ["a", "b"] {
        let first = rheo.run(&format!("consume s {group} --until-caught-up"));
        assert!(first.stderr.contains("created"), "{}", first.stderr);
        assert_eq!(numbers(&first.lines()), Vec::from_iter(0..1000));
        let second = rheo.run(&format!("consume s {group} --until-caught-up"));
        assert_eq!((second.lines().len(), second.stderr.as_str()), (0, ""));
    }
    assert_eq!(rheo.one("query s --count"), 1000);
}

#[test]
fn competing_processes_share_a_group_with_no_duplicate() {
    let rheo = Rheo::with_events(5000);
    let consume = || numbers(&rheo.lines("consume s g --until-caught-up"));
    let shares = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(consume)).map(|share| share.join().unwrap())
    });
    assert_eq!(sorted(shares.concat()), Vec::from_iter(0..5000));
}

#[test]
fn a_limit_leaves_the_rest_untouched() {
    let rheo = Rheo::with_events(10);
    assert_eq!(numbers(&rheo.lines("consume s g --limit 3")), [0, 1, 2]);
    assert_eq!(numbers(&rheo.lines("consume s g --limit 2 -- cat")), [3, 4]);
    assert_eq!(untouched_rest(&rheo), [5, 6, 7, 8, 9]);
    assert!(rheo.lines("consume s g --timeout 10ms").is_empty());
}

#[test]
fn nothing_is_acked_that_was_not_written() {
    let rheo = Rheo::with_events(10);
    rheo.one("group create s g");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ended = rheo.command("consume s g").stdout(writer).output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), vec![]));
    assert_eq!(untouched_rest(&rheo).len(), 10);
}

#[test]
fn a_signal_ends_a_consumer_whose_reader_has_stalled() {
    let rheo = Rheo::with_events(5000);
    let mut consumer = rheo.start("consume s g");
    let mut seen = numbers(&[consumer.next_line()]);
    consumer.signal(Signal::SIGTERM);
    until("it ends with its pipe full", || consumer.has_ended());
    seen.extend(numbers(&consumer.wait().lines()));
    seen.extend(untouched_rest(&rheo));
    seen = sorted(seen);
    seen.dedup();
    assert_eq!(seen, Vec::from_iter(0..5000));
}

#[test]
fn the_exit_status_is_the_verdict() {
    let rheo = Rheo::with_events(5);
    rheo.one("group create s g --max-attempts 2 --retry-delay 1ms");
    let script = r#"read -r line; echo "$line"
        case $line in
            *'"n":1'*) echo no such account >&2; exit 65 ;;
            *'"n":2'*'"attempt":1'*) exit 1 ;;
            *'"n":3'*) kill -9 $$ ;;
        esac"#;
    fs::write(rheo.path("handle"), script).unwrap();
    let ended = rheo.run("consume s g --until-caught-up -- sh handle");
    assert_eq!(sorted(numbers(&ended.lines())), [0, 1, 2, 2, 3, 3, 4]);
    assert!(ended.stderr.contains("no such account"));

    let dead = rheo.lines("dead list s g");
    assert_eq!(numbers(&dead), [1, 3]);
    assert_eq!(dead[0]["reason"], "exit status 65: no such account");
    assert_eq!(json!([dead[0]["attempts"], dead[1]["attempts"]]), json!([1, 2]));
    assert_eq!(numbers(&rheo.lines("dead list s g --key k0")), [3]);
    assert_eq!(rheo.one("dead list s g --key k1 --by-reason")["count"], 1);
    let lag = rheo.one("lag s g");
    assert_eq!(json!([lag["lag"], lag["dead"]]), json!([0, 2]));
}

#[test]
fn a_run_that_takes_too_long_is_killed_with_its_children() {
    let rheo = Rheo::with_events(1);
    rheo.one("group create s g --max-attempts 1");
    // The sleep holds the test's pipe, so this returns only once it has been killed.
    rheo.lines("consume s g --until-caught-up --timeout 50ms -- sh -c 'sleep 600; true'");
    assert_eq!(rheo.one("dead list s g")["reason"], "timed out after 50ms");
}

#[test]
fn a_program_that_cannot_start_spends_no_attempt() {
    let rheo = Rheo::with_events(3);
    rheo.run("consume s g -- true").fails(1, &["\"g\"", "does not exist"]);
    rheo.one("group create s g");
    rheo.run("consume s g -- 'echo hello'").fails(1, &["echo hello", "no shell"]);
    assert_eq!(untouched_rest(&rheo), [0, 1, 2]);
}

#[test]
fn a_signal_lets_runs_finish_and_spends_no_attempt() {
    let rheo = Rheo::with_events(5);
    rheo.one("group create s g");
    let script = r#"read -r line; echo "$line" >>started
        until [ -e go ]; do sleep 0.01; done
        case $line in *'"n":1'*) exit 1 ;; esac"#;
    fs::write(rheo.path("handle"), script).unwrap();
    let mut command = rheo.command("consume s g --concurrency 2 -- sh handle");
    command.stderr(fs::File::create(rheo.path("notes")).unwrap());
    let consumer = crate::harness::Running::new(&mut command);
    until("two runs have begun", || rheo.read("started").lines().count() == 2);
    consumer.signal(Signal::SIGINT);
    until("it says that it is waiting", || rheo.read("notes").contains("waiting"));
    fs::write(rheo.path("go"), "").unwrap();
    consumer.wait().lines();
    assert_eq!(untouched_rest(&rheo), [1, 2, 3, 4]);
}

#[test]
fn each_key_stays_in_order_across_processes() {
    let rheo = Rheo::with_events(60);
    rheo.one("group create s g --order key");
    let consume = "consume s g --until-caught-up --concurrency 2 -- sh -c 'cat >>seen'";
    for consumer in [(); 3].map(|()| rheo.start(consume)) {
        consumer.wait().lines();
    }
    let seen = numbers(&whole_lines(&rheo.read("seen")));
    for key in 0..3 {
        assert!(seen.iter().copied().filter(|n| n % 3 == key).eq((key..60).step_by(3)), "{seen:?}");
    }
}
