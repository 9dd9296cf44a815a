//! A stream that has one companion of each kind.

use rheo_core::{Entities, prelude::*};
use serde::{Deserialize, Serialize};

use super::steps::*;
use crate::wait::within;

/// Keeps every payload of a key. For each, it emits the count now and the payload in an hour.
struct Collector;

impl Workflow for Collector {
    type State = Vec<String>;

    fn decide(&self, seen: &mut Vec<String>, input: &Record) -> Result<Vec<Emit>, Failure> {
        let text = String::from_utf8_lossy(input.payload()).into_owned();
        let later = Emit::after(HOUR, Event::json("later", &text)?);
        seen.push(text);
        Ok(vec![Emit::now(Event::json("count", &seen.len())?).to(COUNTS), later])
    }
}

/// The stream that the workflow emits its counts to.
pub(super) const COUNTS: &str = "counts";

/// Runs the workflow on the events of `stream` that have the type `Noted`.
pub(super) async fn run_workflow(log: &Log, stream: &str) {
    log.create_stream(COUNTS).await.unwrap();
    let workflow =
        Processor::workflow("collector", Collector).filter(Filter::new().event_type("Noted"));
    let runner = log.runner(stream).with(workflow).until_caught_up().await.unwrap();
    within("the workflow", runner.finished()).await.unwrap();
    runner.close().await.unwrap();
}

/// An entity that keeps what it is told.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Notes(pub(super) Vec<String>);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Note {
    Noted(String),
}

impl Entity for Notes {
    type Command = String;
    type Event = Note;
    type Error = ();

    fn decide(&self, text: &String) -> Result<Vec<Note>, ()> {
        Ok(vec![Note::Noted(text.clone())])
    }

    fn evolve(&mut self, Note::Noted(text): &Note) {
        self.0.push(text.clone());
    }
}

pub(super) fn notes(log: &Log, stream: &str) -> Entities<Notes> {
    log.entities::<Notes>(stream).with_snapshots("notes", 1)
}

/// Puts `text` under `key` in two events, a snapshot, a workflow's state, two timers and a scheduled event.
pub(super) async fn fill(log: &Log, stream: &str, key: &str, text: &str) {
    for _ in 0..2 {
        notes(log, stream).execute(key, text.to_owned()).await.unwrap().unwrap();
    }
    run_workflow(log, stream).await;
    let event = Event::json("later", text).unwrap().with_key(key).with_header("about", text);
    log.schedule(stream, HOUR, [event]).await.unwrap();
}
