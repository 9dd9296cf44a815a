//! A workflow's journal: for each key, a chain of entries that each hold its whole state.
//!
//! | Type | Says |
//! |---|---|
//! | `decided` | The input in its causation has changed the state, and emits these events |
//! | `proposed` | The same, if its conditional events can be appended. Nothing else is decided meanwhile |
//! | `overtaken` | They could not be, so the state is back as it was and the input is not decided |
//!
//! A `sent` row says that all the emits of one entry have been stored. It has no key, so it is in no chain.

use std::sync::Arc;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::emit::{self, StoredEmit};
use crate::{
    ErrorKind, Event, Failure, Format, Log, Position, Record, Result,
    ext::processor::context::blame, limits, link::Link, store::Ledgers,
};

pub(super) const DECIDED: &str = "decided";
pub(super) const PROPOSED: &str = "proposed";
pub(super) const OVERTAKEN: &str = "overtaken";
const SENT: &str = "sent";

/// The payload of an entry.
#[derive(Serialize, Deserialize)]
pub(super) struct Decision {
    pub(super) state: Box<RawValue>,
    pub(super) emitted: Vec<StoredEmit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) condition: Option<Condition>,
}

/// What a proposal depends on.
#[derive(Serialize, Deserialize)]
pub(super) struct Condition {
    /// Where the key's last event must be, if it has any.
    pub(super) last: Option<Position>,
    /// What is appended if it is.
    pub(super) events: Vec<StoredEmit>,
    /// The state if it is not.
    pub(super) otherwise: Box<RawValue>,
}

pub(super) struct Journal<'a> {
    pub(super) log: &'a Log,
    pub(super) stream: String,
}

impl Journal<'_> {
    /// Makes the stream if need be, and marks it as one that holds state.
    pub(super) async fn create(&self) -> Result<()> {
        self.log.create_stream(&self.stream).max_payload(limits::PAYLOAD_BYTES).await?;
        let stream = self.stream.clone();
        let protect = |link: Arc<Link>| async move {
            loop {
                let view = link.view(&stream, Ledgers::None).await?;
                let mut next = view.catalog.clone();
                next.policy.holds_state = true;
                if next == view.catalog || link.swap_catalog(&view, &next).await? {
                    return Ok(());
                }
            }
        };
        self.log.link.run(protect).await
    }

    pub(super) async fn last(&self, key: &str) -> Result<Option<Record>, Failure> {
        // By position: times come from the workers' clocks, and need not ascend.
        let history = self.log.query(&self.stream).key(key).by_position();
        history.descending().first().await.map_err(blame)
    }

    /// The key's entries after the one at `position`.
    pub(super) async fn after(
        &self,
        key: &str,
        position: Position,
    ) -> Result<Vec<Record>, Failure> {
        self.log.query(&self.stream).key(key).by_position().after(position).await.map_err(blame)
    }

    /// The entry that decided `input`. It is found by the input's id, which unlike a derived id stays
    /// the same when the stream is imported under another name.
    pub(super) async fn decided(
        &self,
        key: &str,
        input: &Record,
    ) -> Result<Option<Record>, Failure> {
        let entries = self.log.query(&self.stream).causation(input.id()).key(key).await;
        Ok(entries.map_err(blame)?.into_iter().find(|entry| entry.event_type() == DECIDED))
    }

    /// Appends `entry` right after the key's `last`, and says where, unless another got in first.
    pub(super) async fn commit(
        &self,
        key: &str,
        entry: Event,
        last: Option<Position>,
    ) -> Result<Option<Position>, Failure> {
        append_after(self.log, &self.stream, key, vec![entry], last).await
    }

    /// Notes that all the emits of the entry at `position` have been stored.
    pub(super) async fn note_sent(&self, position: Position) -> Result<(), Failure> {
        let row = Event::bytes(SENT, "").with_id(sent_id(position));
        self.log.append(&self.stream, [row]).await.map(drop).map_err(blame)
    }

    pub(super) async fn is_sent(&self, position: Position) -> Result<bool, Failure> {
        let row = self.log.query(&self.stream).id(sent_id(position)).first().await;
        Ok(row.map_err(blame)?.is_some())
    }
}

fn sent_id(entry: Position) -> String {
    format!("{SENT}:{entry}")
}

/// Appends `events` if the last event of `key` is at `last`, and says where the first of them is.
pub(super) async fn append_after(
    log: &Log,
    stream: &str,
    key: &str,
    events: Vec<Event>,
    last: Option<Position>,
) -> Result<Option<Position>, Failure> {
    let append = match last {
        Some(last) => log.append(stream, events).if_last(key, last),
        None => log.append(stream, events).if_new(key),
    };
    match append.await {
        Ok(answers) => Ok(answers.first().map(|answer| answer.position())),
        Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
        Err(error) => Err(blame(error)),
    }
}

/// An entry of this type, with the key and the lineage of `like`.
pub(super) fn entry(entry_type: &str, decision: &Decision, like: &Event) -> Result<Event, Failure> {
    let entry = Event::json(entry_type, decision).map_err(Failure::reject)?;
    let entry = Event { key: like.key.clone(), extras: like.extras.clone(), ..entry };
    let entry = entry.with_schema(emit::SCHEMA);
    limits::check_event(&entry, limits::PAYLOAD_BYTES).map_err(|why| {
        Failure::reject(why.about("the key's new state and its emits cannot be stored"))
    })?;
    Ok(entry)
}

/// Reads an entry, unless it has been erased.
pub(super) fn read(entry: &Record) -> Result<Option<Decision>, Failure> {
    if entry.format() == Format::Erased {
        return Ok(None);
    }
    emit::check_schema(entry)?;
    entry.decode().map(Some).map_err(Failure::stop)
}

/// The state that `last` leaves its key in. A key that has been erased starts afresh.
pub(super) fn state<S: Default + DeserializeOwned>(last: Option<&Record>) -> Result<S, Failure> {
    let Some(entry) = last else { return Ok(S::default()) };
    let Some(decision) = read(entry)? else { return Ok(S::default()) };
    serde_json::from_str(decision.state.get()).map_err(|why| {
        let (position, stream) = (entry.position(), entry.stream());
        Failure::stop(format_args!(
            "the state at {position} of stream {stream:?} does not fit Workflow::State ({why}); \
             give new fields a default"
        ))
    })
}
