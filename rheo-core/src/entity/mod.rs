//! Entities: a key's events, folded into a state that decides what may happen next.

mod history;
mod scenario;
mod snapshot;

use std::{fmt, time::Duration};

use history::{History, VERSION};
pub use scenario::{Given, When};
use serde::{Serialize, de::DeserializeOwned};
use snapshot::Snapshots;
use tokio::time::{Instant, sleep};

use crate::{
    Error, ErrorKind, Event, Log, Result,
    backoff::Backoff,
    model::{limits, partition_of},
};

/// The state of one key, and the rules for changing it. A key with no events has the default.
///
/// ```
/// # use {rheo_core::prelude::*, serde::{Deserialize, Serialize}};
/// #[derive(Default)]
/// struct Account {
///     cents: i64,
/// }
///
/// #[derive(Debug, PartialEq, Serialize, Deserialize)]
/// enum Change {
///     Moved(i64),
/// }
///
/// impl Entity for Account {
///     type Command = i64;
///     type Event = Change;
///     type Error = &'static str;
///
///     fn decide(&self, &cents: &i64) -> Result<Vec<Change>, &'static str> {
///         if self.cents + cents < 0 { Err("overdrawn") } else { Ok(vec![Change::Moved(cents)]) }
///     }
///
///     fn evolve(&mut self, Change::Moved(cents): &Change) {
///         self.cents += cents;
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), rheo_core::BoxError> {
/// Account::given([Change::Moved(5)]).when(-6).then_refuses("overdrawn");
///
/// # let log = Log::memory();
/// # log.create_stream("accounts").await?;
/// let accounts = log.entities::<Account>("accounts");
/// assert_eq!(accounts.execute("ada", 5).await??.state.cents, 5);
/// # Ok(()) }
/// ```
pub trait Entity: Default {
    /// What it can be asked to do.
    type Command;
    /// What can happen to it: an enum, stored as by [`Event::typed`].
    type Event: Serialize + DeserializeOwned;
    /// Why it refuses a command.
    type Error;

    /// Says what a command leads to, which may be nothing. It is called again if a rival gets in
    /// first, so it should have no side effects.
    fn decide(&self, command: &Self::Command) -> Result<Vec<Self::Event>, Self::Error>;

    /// Takes in an event. That has happened, so it cannot be refused.
    fn evolve(&mut self, event: &Self::Event);

    /// Begins a test that needs no database: given these events, when a command comes, then what?
    fn given(events: impl IntoIterator<Item = Self::Event>) -> Given<Self> {
        Given::new(events)
    }
}

/// The entities of one stream, each under its key, from [`Log::entities`]. Cheap to clone.
///
/// Events that others append under a key count too, in the order of appending. Erased ones are left out.
pub struct Entities<E> {
    log: Log,
    stream: String,
    snapshots: Option<Snapshots<E>>,
}

/// What a command did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Executed<E: Entity> {
    /// The entity afterwards.
    pub state: E,
    /// The events that the command led to.
    pub events: Vec<E::Event>,
    /// Whether an earlier call with the same command id had stored them.
    pub is_duplicate: bool,
}

impl Log {
    /// The [entities](Entity) whose events are in `stream`.
    pub fn entities<E: Entity>(&self, stream: &str) -> Entities<E> {
        Entities { log: self.clone(), stream: stream.to_owned(), snapshots: None }
    }
}

impl<E: Entity> Entities<E> {
    /// Stores a key's state after every so many events, so that loading it reads only those since.
    ///
    /// Snapshots are a cache, and are kept for a week. **Give a new `name` whenever the state or
    /// [`evolve`](Entity::evolve) changes its meaning**: only snapshots of this name are used.
    #[must_use]
    pub fn with_snapshots(self, name: &str, every: u64) -> Self
    where
        E: Serialize + DeserializeOwned,
    {
        Self { snapshots: Some(Snapshots::new(name, every)), ..self }
    }

    /// The entity under `key`, as it stands.
    ///
    /// # Errors
    /// [`Conflict`](ErrorKind::Conflict) if a trim may have removed some of the key's events, and
    /// [`Invalid`](ErrorKind::Invalid) if one does not decode.
    pub async fn load(&self, key: &str) -> Result<E> {
        Ok(History::read(self, key, None, true).await?.state)
    }

    /// Loads the entity under `key`, lets it decide, and appends its events if the key has not moved on.
    /// If it has, it starts again. The inner error is the entity's refusal. A log's commands on one key
    /// take turns, so only other logs are rivals.
    ///
    /// # Errors
    /// As for [`load`](Self::load) and [`Log::append`], and [`Conflict`](ErrorKind::Conflict) if rivals
    /// keep winning for the log's whole patience.
    ///
    /// # Cancel safety
    /// The events may still be appended. To be able to try again, use [`execute_once`](Self::execute_once).
    pub async fn execute(
        &self,
        key: &str,
        command: E::Command,
    ) -> Result<Result<Executed<E>, E::Error>> {
        self.run(key, None, command).await
    }

    /// As [`execute`](Self::execute), for a command with an id of its own, which becomes the causation
    /// of its events. If the key has the events of that id, it answers with them and decides nothing.
    /// So it is safe to call again after any error. A command that led to no event leaves no trace.
    pub async fn execute_once(
        &self,
        key: &str,
        command_id: &str,
        command: E::Command,
    ) -> Result<Result<Executed<E>, E::Error>> {
        limits::check_text("the command's id", command_id, limits::LABEL_BYTES)?;
        self.run(key, Some(command_id), command).await
    }

    async fn run(
        &self,
        key: &str,
        id: Option<&str>,
        command: E::Command,
    ) -> Result<Result<Executed<E>, E::Error>> {
        let link = &self.log.link;
        let _turn = link.key_locks.lock(&self.stream, key, link.patience()).await;
        let (began, mut rest) = (Instant::now(), None);
        // An append's condition proves that the history was current, so the first try reads no more.
        let mut exact = false;
        loop {
            let mut history = History::read(self, key, id, exact).await?;
            if !history.of_command.is_empty() {
                let History { state, of_command: events, .. } = history;
                return Ok(Ok(Executed { state, events, is_duplicate: true }));
            }
            let events = match history.state.decide(&command) {
                Ok(events) if !events.is_empty() => events,
                _ if !std::mem::replace(&mut exact, true) => continue,
                Ok(events) => {
                    return Ok(Ok(Executed { state: history.state, events, is_duplicate: false }));
                }
                Err(refusal) => return Ok(Err(refusal)),
            };
            let stored = stored(key, id, history.version, &events)?;
            let (last_id, append) =
                (stored[stored.len() - 1].id().to_owned(), self.log.append(&self.stream, stored));
            let append = match &history.last {
                Some((last, _)) => append.if_last(key, *last),
                None => append.if_new(key),
            };
            match append.await {
                Ok(answers) => {
                    events.iter().for_each(|event| history.state.evolve(event));
                    history.version += events.len() as u64;
                    history.last = answers.last().map(|answer| (answer.position(), last_id));
                    if let Some(snapshot) =
                        self.snapshots.as_ref().and_then(|it| it.due(key, &history))
                    {
                        let after = (key, history.last_snapshot);
                        snapshot::store(&self.log, &self.stream, after, snapshot).await;
                    }
                    return Ok(Ok(Executed { state: history.state, events, is_duplicate: false }));
                }
                Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
                Err(error) if exact && began.elapsed() > link.patience() => {
                    return Err(contended(key, link.patience()).with_source(error));
                }
                Err(_) if !std::mem::replace(&mut exact, true) => {}
                Err(_) => sleep(rest.get_or_insert_with(Backoff::for_rivals).next()).await,
            }
        }
    }
}

fn contended(key: &str, patience: Duration) -> Error {
    let message = format!(
        "other writers kept changing key {key:?} for {patience:?}, so the command was not carried \
         out; try again, or send that key's commands through one process"
    );
    Error::new(ErrorKind::Conflict, message)
}

/// The events as they are appended after the first `version` of `key`.
fn stored<T: Serialize + DeserializeOwned>(
    key: &str,
    command_id: Option<&str>,
    version: u64,
    events: &[T],
) -> Result<Vec<Event>> {
    let events = events.iter().zip(version + 1..).map(|(event, version)| {
        let event = Event::typed(event)?.with_key(key).with_header(VERSION, version.to_string());
        Ok(command_id.into_iter().fold(event, Event::with_causation))
    });
    events.collect()
}

fn partition(key: &str, partitions: u32) -> u32 {
    partition_of(&Event::bytes("", "").with_key(key), partitions)
}

impl<E> Clone for Entities<E> {
    fn clone(&self) -> Self {
        Self {
            log: self.log.clone(),
            stream: self.stream.clone(),
            snapshots: self.snapshots.clone(),
        }
    }
}

impl<E> fmt::Debug for Entities<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entities").field("stream", &self.stream).finish_non_exhaustive()
    }
}
