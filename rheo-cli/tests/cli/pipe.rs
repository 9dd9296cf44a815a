//! `consume` into a pipe whose reader is another program.

#![cfg(target_os = "linux")]

use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    consume::untouched_rest,
    harness::{Rheo, Running, numbers, until, whole_lines},
};

/// Runs `rheo consume s g | sh -c READER`, and gives the events that the reader printed.
fn consume_into(rheo: &Rheo, flags: &str, reader: &str) -> Vec<u64> {
    let (output, input) = std::io::pipe().unwrap();
    let consumer = Running::new(rheo.command(&format!("consume s g {flags}")).stdout(input));
    let mut shell = Command::new("sh");
    let reader = Running::new(shell.args(["-c", reader]).stdin(output).stdout(Stdio::piped()));
    // It holds a copy of the reading end.
    drop(shell);
    let printed = reader.wait().stdout;
    consumer.wait().lines();
    numbers(&whole_lines(&printed))
}

#[test]
fn what_a_reader_had_not_finished_with_goes_back_at_no_cost() {
    let dies = r#"for n in 1 2 3; do read -r line; echo "$line"; done; read -r line; kill -9 $$"#;
    let dies_later = dies.replace("1 2 3", "$(seq 50)");
    for (events, order, reader, used) in [
        (10, "any", "head -n 3", 3),
        (3000, "any", "head -n 1000", 1000),
        (10, "key", "head -n 3", 3),
        (10, "strict", "head -n 3", 3),
        (10, "any", dies, 3),
        (100, "strict", &dies_later, 50),
        (10, "any", "sleep 0.3", 0),
    ] {
        let rheo = Rheo::with_events(events);
        rheo.one(&format!("group create s g --order {order}"));
        let mut seen = consume_into(&rheo, "--until-caught-up", reader);
        assert_eq!(seen.len(), used, "{reader}");
        seen.extend(untouched_rest(&rheo));
        seen.sort_unstable();
        seen.dedup();
        assert_eq!(seen, Vec::from_iter(0..events), "{order}, {reader}");
    }
}

#[test]
fn a_reader_that_fails_slowly_on_a_quiet_stream_loses_nothing() {
    let rheo = Rheo::with_events(1);
    rheo.one("group create s g");
    consume_into(&rheo, "", "read -r line; sleep 1");
    assert_eq!(untouched_rest(&rheo), [0]);
}

#[test]
fn what_a_reader_has_finished_with_stays_acked() {
    let rheo = Rheo::with_events(3000);
    rheo.one("group create s g");
    consume_into(&rheo, "", "head -n 2500");
    assert!(untouched_rest(&rheo)[0] > 0);
}

#[test]
fn a_reader_that_stays_has_every_line_acked_in_any_order() {
    // At the full wait for each last line, the strict group would outlast the harness's patience.
    for order in ["any", "key", "strict"] {
        let rheo = Rheo::with_events(600);
        rheo.one(&format!("group create s g --order {order}"));
        assert_eq!(consume_into(&rheo, "--until-caught-up", "cat").len(), 600);
        assert_eq!(rheo.one("lag s g")["lag"], 0);
    }
}

#[test]
fn a_line_is_acked_only_after_it_is_taken() {
    let rheo = Rheo::with_events(1);
    rheo.one("group create s g");
    let mut consumer = rheo.start("consume s g");
    until("the event is held", || rheo.one("lag s g")["in_flight"] == 1);
    std::thread::sleep(std::time::Duration::from_millis(400));
    assert_eq!(rheo.one("lag s g")["lag"], 1);
    consumer.next_line();
    until("the event is acked", || rheo.one("lag s g")["lag"] == 0);
}

#[test]
fn a_suspect_is_not_acked_early_for_the_events_behind_it() {
    let rheo = Rheo::with_events(2);
    rheo.one("group create s g --lease 1s");
    for name in ["first", "second"] {
        let doomed = rheo.start(&format!("consume s g --name {name}"));
        let held = || rheo.lines("pending s g").iter().filter(|it| it["consumer"] == name).count();
        until("it holds both events", || held() == 2);
        doomed.signal(Signal::SIGKILL);
    }
    let mut consumer = rheo.start("consume s g");
    consumer.next_line();
    std::thread::sleep(std::time::Duration::from_millis(400));
    let lag = rheo.one("lag s g");
    assert_eq!(json!([lag["lag"], lag["in_flight"]]), json!([2, 1]));
    until("the suspect is acked", || rheo.one("lag s g")["lag"] == 1);
}
