//! A workflow that cancels orders which are not paid in time.

use super::*;
use crate::{MemoryModel, Result};

/// The payload of `placed` is how many seconds there are to pay. The state is what has been decided.
struct Expiry;

impl Workflow for Expiry {
    type State = Vec<String>;

    fn decide(&self, seen: &mut Vec<String>, input: &Record) -> Result<Vec<Emit>, Failure> {
        let (event, is_open) = (|name| Event::json(name, &0), !seen.contains(&"paid".to_owned()));
        seen.push(input.event_type().to_owned());
        Ok(match input.event_type() {
            "placed" => vec![Emit::after(SECOND * input.decode()?, event("due")?)],
            "due" if is_open => {
                seen.push("cancelling".into());
                vec![Emit::now(event("sorry")?).to("mail"), Emit::if_latest(event("cancelled")?)]
            }
            _ => vec![],
        })
    }
}

fn of(key: &str, name: &str, seconds: u32) -> Event {
    Event::json(name, &seconds).unwrap().with_key(key)
}

async fn shop(events: impl IntoIterator<Item = Event>) -> Log {
    let log = stream_of(0..0).await;
    log.create_stream("mail").await.unwrap();
    log.append(STREAM, events).await.unwrap();
    log
}

async fn run(log: &Log, stream: &str, others: impl IntoIterator<Item = Processor>) {
    let runner = log.runner(stream).with(Processor::workflow("expiry", Expiry));
    let runner = others.into_iter().fold(runner, |runner, other| runner.with(other));
    timeout(SECOND * 60, runner.until_caught_up().await.unwrap().finished())
        .await
        .unwrap()
        .unwrap();
}

async fn types(log: &Log, stream: &str, key: &str) -> Vec<String> {
    let records = log.query(stream).key(key).by_position().await.unwrap();
    records.iter().map(|record| record.event_type().to_owned()).collect()
}

async fn state(log: &Log, stream: &str, key: &str) -> Vec<String> {
    let journal = log.query(&format!("{stream}.expiry.state")).key(key).by_position();
    let last = journal.descending().first().await.unwrap().unwrap();
    serde_json::from_value(last.decode::<serde_json::Value>().unwrap()["state"].take()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_order_that_is_paid_just_after_its_timeout_is_not_cancelled() {
    let log = shop(["placed", "due", "paid"].map(|name| of("a", name, 900))).await;
    run(&log, STREAM, []).await;
    assert_eq!(types(&log, STREAM, "a").await, ["placed", "due", "paid"]);
    assert_eq!(state(&log, STREAM, "a").await, ["placed", "paid", "due"]);
    assert!(types(&log, "mail", "a").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_not_lost_to_another_event_even_one_that_the_group_does_not_get() {
    for filter in [Filter::new(), Filter::new().event_type("due")] {
        let log = shop(["due", "noted", "noted"].map(|name| of("a", name, 0))).await;
        log.create_group(STREAM, "expiry").order(Order::PerKey).filter(filter).await.unwrap();
        for _ in 0..2 {
            run(&log, STREAM, []).await;
            assert_eq!(types(&log, STREAM, "a").await, ["due", "noted", "noted", "cancelled"]);
            assert_eq!(types(&log, "mail", "a").await, ["sorry"]);
            log.seek_group(STREAM, "expiry", Start::Beginning).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn overdue_timers_fire_in_the_order_that_they_were_due() {
    let log = shop([("a", 300), ("b", 100), ("c", 200)].map(|it| of(it.0, "placed", it.1))).await;
    run(&log, STREAM, []).await;
    sleep(HOUR).await;
    run(&log, STREAM, []).await;
    let fired = log.query(STREAM).event_type("due").by_position().await.unwrap();
    assert_eq!(Vec::from_iter(fired.iter().filter_map(|it| it.key())), ["b", "c", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_runner_finishes_only_once_its_projector_has_what_its_workflow_emitted() {
    struct Types;
    impl Projector<Vec<String>> for Types {
        async fn apply(
            &mut self,
            list: &mut Vec<String>,
            records: &[Record],
        ) -> Result<(), Failure> {
            list.extend(records.iter().map(|record| record.event_type().to_owned()));
            Ok(())
        }
    }
    let (log, model) = (shop([of("a", "placed", 0)]).await, MemoryModel::default());
    run(&log, STREAM, [Processor::projector("types", &model, Types)]).await;
    assert_eq!(model.get().await, ["placed", "due", "cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_stream_does_not_inherit_a_workflows_state() {
    let log = shop([of("a", "paid", 0)]).await;
    run(&log, STREAM, []).await;
    log.delete_stream(STREAM).await.unwrap();
    log.create_stream(STREAM).await.unwrap();
    log.append(STREAM, [of("a", "due", 0)]).await.unwrap();
    run(&log, STREAM, []).await;
    assert_eq!(types(&log, STREAM, "a").await, ["due", "cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn it_goes_on_under_another_name_in_another_database() {
    let (old, new) = (shop([of("a", "placed", 900)]).await, shop([]).await);
    run(&old, STREAM, []).await;
    let export = old.export(STREAM).await.unwrap();
    new.import("moved", export.manifest(), export).await.unwrap();
    new.seek_group("moved", "expiry", Start::Beginning).await.unwrap();
    sleep(HOUR).await;
    run(&new, "moved", []).await;
    assert_eq!(state(&new, "moved", "a").await, ["placed", "due", "cancelling", "cancelled"]);
}

/// Ships and cancels on condition. If it is `exclusive`, each rules the other out.
struct Shipping {
    exclusive: bool,
}

impl Workflow for Shipping {
    type State = bool; // Closed?

    fn decide(&self, closed: &mut bool, input: &Record) -> Result<Vec<Emit>, Failure> {
        let (event, is_open) = (|name| Event::json(name, &0), !*closed);
        Ok(match input.event_type() {
            "paid" if is_open => {
                *closed = true;
                vec![Emit::if_latest(event("shipped")?)]
            }
            "due" if is_open => {
                *closed = self.exclusive;
                vec![Emit::if_latest(event("cancelled")?)]
            }
            "remind" if is_open => vec![Emit::now(event("reminded")?)],
            "junk" => return Err(Failure::reject("junk")),
            "flaky" => return Err(Failure::retry("flaky")),
            _ => vec![],
        })
    }
}

/// The types of what [`Shipping`] emits after `inputs`, and those of its dead letters.
async fn shipping(exclusive: bool, inputs: &[&str]) -> [Vec<String>; 2] {
    let event = |&name: &&str| match name {
        "due" => of("a", name, 0).with_producer(GROUP),
        _ => of("a", name, 0),
    };
    let log = shop(inputs.iter().map(event)).await;
    let workflow = Processor::workflow(GROUP, Shipping { exclusive }).max_attempts(2);
    super::projector::run(&log, workflow).await.unwrap();
    let dead = log.dead_letters(STREAM, GROUP).await.unwrap();
    let dead = dead.iter().map(|letter| letter.event_type().to_owned()).collect();
    [types(&log, STREAM, "a").await.split_off(inputs.len()), dead]
}

#[tokio::test(start_paused = true)]
async fn a_payment_counts_even_while_its_own_decision_is_overtaken() {
    let long = [&["due", "paid"][..], &["note"; 1030]].concat();
    for inputs in [
        &["paid", "due"][..],
        &["due", "paid"],
        &["due", "paid", "note"],
        &["due", "note", "paid", "remind"],
        &["paid", "remind"],
        &["paid", "due", "remind"],
        &long,
    ] {
        for exclusive in [false, true] {
            let [emitted, _] = shipping(exclusive, inputs).await;
            assert_eq!(emitted, ["shipped"], "{:?}, {exclusive}", &inputs[..2]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_event_that_is_rejected_counts_for_nothing() {
    assert_eq!(shipping(true, &["due", "junk"]).await, [["cancelled"], ["junk"]]);
    assert_eq!(shipping(true, &["due", "junk", "paid"]).await, [["shipped"], ["junk"]]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_waits_for_a_newer_event_that_may_yet_call_it_off() {
    for inputs in [&["due", "flaky"][..], &["due", "flaky", "paid"]] {
        assert_eq!(shipping(true, inputs).await, [vec![], vec!["due"]]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_needs_the_payment_does_not_make_the_timeout_wait() {
    struct Packing;

    impl Workflow for Packing {
        type State = Option<bool>; // Paid, or cancelled?

        fn decide(&self, paid: &mut Option<bool>, input: &Record) -> Result<Vec<Emit>, Failure> {
            match (input.event_type(), *paid) {
                ("paid", None) => *paid = Some(true),
                ("due", None) => {
                    *paid = Some(false);
                    return Ok(vec![Emit::if_latest(Event::json("cancelled", &0)?)]);
                }
                ("packed", None | Some(false)) => return Err(Failure::retry("it is not paid")),
                _ => {}
            }
            Ok(vec![])
        }
    }

    let log = shop(["due", "paid", "packed"].map(|name| of("a", name, 0))).await;
    super::projector::run(&log, Processor::workflow(GROUP, Packing)).await.unwrap();
    assert_eq!(types(&log, STREAM, "a").await, ["due", "paid", "packed"]);
    assert!(log.dead_letters(STREAM, GROUP).await.unwrap().is_empty());
}
