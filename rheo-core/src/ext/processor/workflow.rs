//! Processors that keep state for each key, decide, and emit events.
//!
//! Each input leads to one event in a journal, which holds the new state and all that was emitted.
//! That append is the commit. What it holds is sent afterwards, under derived ids, and is simply
//! sent again if the input comes again.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    Emit, Job, ProcessorContext,
    context::blame,
    emit::{self, StoredEmit},
    halting_on_panic,
    timers::{self, Timers},
};
use crate::{
    ErrorKind, Event, Failure, Format, Record, Result, ext::pipe::check_emitted, limits,
    link::Link, log::DEFAULT_GRACE, model::derive::derived_id, store::Ledgers,
};

/// How many keys are worked on at once, unless the user says. Their appends share commits.
pub(super) const KEYS: usize = 32;

/// Keeps state for each key, decides, and emits events, at once or after a delay.
///
/// **Each input changes the state once, and what it emits is stored once**, through crashes and
/// redeliveries. An input with no key becomes a dead letter.
///
/// A workflow `w` on stream `s` keeps its state in the stream `s.w.state`, which only a forced trim
/// may touch, and its delayed events in `s.w.timers`. It creates both. They outlive `s`: delete
/// them with it, or a new stream of that name inherits the state, and its events are taken as
/// decided where they repeat an old id.
///
/// ```
/// # use {rheo_core::prelude::*, std::time::Duration};
/// struct Expiry;
///
/// impl Workflow for Expiry {
///     type State = bool; // Paid?
///
///     fn decide(&self, paid: &mut bool, input: &Record) -> Result<Vec<Emit>, Failure> {
///         let event = |name| Event::json(name, &());
///         *paid |= input.event_type() == "paid";
///         Ok(match input.event_type() {
///             "placed" => vec![Emit::after(Duration::from_secs(900), event("overdue")?)],
///             "overdue" if !*paid => vec![Emit::now(event("cancelled")?)],
///             _ => vec![],
///         })
///     }
/// }
///
/// let emitted = Expiry.test(["placed", "overdue"].map(|it| Event::bytes(it, "").with_key("7")))?;
/// assert_eq!(emitted[1].event().event_type(), "cancelled");
/// # Ok::<(), Failure>(())
/// ```
pub trait Workflow: Send + Sync + 'static {
    /// What it remembers of one key. It is stored as JSON, and a new key has the default.
    type State: Default + Serialize + DeserializeOwned + Send;

    /// Changes the state, and says what to emit. After a [`Failure`], the change is thrown away.
    /// A panic halts the processor, as a stop does.
    ///
    /// It may be called again for an input if its decision was not stored, so it should have no side
    /// effects.
    fn decide(&self, state: &mut Self::State, input: &Record) -> Result<Vec<Emit>, Failure>;

    /// Decides on a plain list of events, with no database, and returns all that was emitted.
    /// Nothing is fed back, so put in the list the delayed events that should come due.
    fn test(&self, inputs: impl IntoIterator<Item = Event>) -> Result<Vec<Emit>, Failure> {
        let (mut states, mut emitted) = (BTreeMap::new(), Vec::new());
        for input in Record::test(inputs) {
            let state = states.entry(key_of(&input)?.to_owned()).or_default();
            emitted.extend(self.decide(state, &input)?);
        }
        Ok(emitted)
    }
}

fn key_of(input: &Record) -> Result<&str, Failure> {
    input.key().ok_or_else(|| Failure::reject("a workflow keeps state by key, and this has none"))
}

/// The payload of an event in the journal.
#[derive(Serialize, Deserialize)]
struct Decision<S> {
    state: S,
    emitted: Vec<StoredEmit>,
}

pub(super) struct Deciding<W>(pub(super) W);

struct Flow<'a, W> {
    workflow: &'a W,
    context: &'a ProcessorContext,
    journal: String,
    timers: String,
}

#[async_trait]
impl<W: Workflow> Job for Deciding<W> {
    async fn run(&mut self, context: &ProcessorContext) -> Result<()> {
        let name = |part| format!("{}.{}.{part}", context.stream(), context.name);
        let flow =
            &Flow { workflow: &self.0, context, journal: name("state"), timers: name("timers") };
        flow.create_streams().await?;
        let (timers, waiting) = Timers::start(context, &flow.timers).await?;
        let inputs = context.join().await?;
        let (deciding, forwarding) = (inputs.control(), waiting.control());
        let decide = async {
            let result = context.handle(inputs, |input| flow.process(input)).await;
            if result.is_ok() && context.runner.until_caught_up {
                tokio::select! {
                    biased;
                    () = timers.none_due() => {}
                    () = forwarding.ending() => {}
                }
            }
            forwarding.begin_close(DEFAULT_GRACE);
            result
        };
        let forward = async {
            let result = timers.forward(waiting).await;
            deciding.begin_close(DEFAULT_GRACE);
            result
        };
        let (decided, forwarded) = tokio::join!(decide, forward);
        decided.and(forwarded)
    }
}

impl<W: Workflow> Flow<'_, W> {
    async fn create_streams(&self) -> Result<()> {
        let log = self.context.log();
        for stream in [&self.journal, &self.timers] {
            log.create_stream(stream).max_payload(limits::PAYLOAD_BYTES).await?;
        }
        let journal = self.journal.clone();
        log.link.run(|link| protect(link, journal)).await
    }

    async fn process(&self, input: Record) -> Result<(), Failure> {
        let key = key_of(&input)?;
        let emitted = loop {
            if let Some(emitted) = self.decide_once(key, &input).await? {
                break emitted;
            }
        };
        let mut sends: BTreeMap<String, Vec<Event>> = BTreeMap::new();
        for emit in emitted {
            let (to, event) = match emit.delay_micros {
                0 => (emit.to.clone(), emit.into_event()?),
                _ => (self.timers.clone(), timers::timer(key, &emit)?),
            };
            sends.entry(to).or_default().push(event);
        }
        for (stream, events) in sends {
            self.context.log().append(&stream, events).await.map_err(blame)?;
        }
        Ok(())
    }

    /// What the journal says that `input` emits, or `None` if another writer got in first.
    async fn decide_once(
        &self,
        key: &str,
        input: &Record,
    ) -> Result<Option<Vec<StoredEmit>>, Failure> {
        let log = self.context.log();
        // By position: times come from the workers' clocks, and need not ascend.
        let history = log.query(&self.journal).key(key).by_position();
        let last = history.clone().descending().first().await.map_err(blame)?;
        // Looked for before deciding, since the state has moved on if it is there.
        if last.is_some() {
            let id = derived_id(input, &self.context.name, 0);
            if let Some(earlier) = log.query(&self.journal).id(id).first().await.map_err(blame)? {
                return Ok(Some(read::<IgnoredAny>(&earlier)?.emitted));
            }
        }
        let state = last.as_ref().map(read).transpose()?.map(|it| it.state).unwrap_or_default();
        let entry = halting_on_panic(async { self.decide(state, key, input) }).await?;
        // A state that cannot be read back, such as one with a NaN in it, would halt every later input.
        let decision = entry.decode::<Decision<W::State>>();
        let emitted = decision.map_err(|why| Failure::reject(why.about("the new state")))?.emitted;

        self.check_sendable(&entry).await?;

        let append = log.append(&self.journal, [entry]);
        let append = match last {
            Some(last) => append.if_last(key, last.position()),
            None => append.if_new(key),
        };
        match append.await {
            Ok(answers) => Ok(answers.iter().all(|it| !it.is_duplicate()).then_some(emitted)),
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
            Err(error) => Err(blame(error)),
        }
    }

    /// A decision cannot be taken back once it is in the journal, so its streams must exist and
    /// accept its events before then.
    async fn check_sendable(&self, entry: &Event) -> Result<(), Failure> {
        for emit in entry.decode::<Decision<IgnoredAny>>()?.emitted {
            let to = emit.to.clone();
            let find = |link: Arc<Link>| async move { link.known_stream(&to).await };
            let stream = self.context.log().link.run(find).await.map_err(blame)?;
            limits::check_event(&emit.into_event()?, stream.max_payload)
                .map_err(Failure::reject)?;
        }
        Ok(())
    }

    /// The journal's entry for `input`.
    fn decide(&self, mut state: W::State, key: &str, input: &Record) -> Result<Event, Failure> {
        let name = &self.context.name;
        let emits = self.workflow.decide(&mut state, input)?.into_iter().enumerate();
        let emitted = emits.map(|(index, Emit { mut event, stream, delay })| {
            event.key.get_or_insert_with(|| key.into());
            let event = event.derived_from(input, name, index);
            check_emitted(&event)?;
            Ok(StoredEmit::new(event, stream.unwrap_or_else(|| input.stream().into()), delay))
        });
        let decision = Decision { emitted: emitted.collect::<Result<_, Failure>>()?, state };
        let entry = Event::json("decided", &decision).map_err(Failure::reject)?;
        let entry = entry.with_key(key).with_schema(emit::SCHEMA).derived_from(input, name, 0);
        check_emitted(&entry).map(|()| entry)
    }
}

/// Reads an entry of the journal. A key that has been erased starts afresh.
fn read<S: Default + DeserializeOwned>(entry: &Record) -> Result<Decision<S>, Failure> {
    if entry.format() == Format::Erased {
        return Ok(Decision { state: S::default(), emitted: Vec::new() });
    }
    emit::check_schema(entry)?;
    entry.decode().map_err(|why| {
        let (position, stream) = (entry.position(), entry.stream());
        Failure::stop(format_args!(
            "the state at {position} of stream {stream:?} does not fit Workflow::State ({why}); \
             give new fields a default"
        ))
    })
}

/// Marks a stream as one that holds state.
async fn protect(link: Arc<Link>, stream: String) -> Result<()> {
    loop {
        let view = link.view(&stream, Ledgers::None).await?;
        let mut next = view.catalog.clone();
        next.policy.holds_state = true;
        if next == view.catalog || link.swap_catalog(&view, &next).await? {
            return Ok(());
        }
    }
}
