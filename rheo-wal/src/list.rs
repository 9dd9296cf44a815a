//! How each capture stands, for people and for metrics.

use std::time::Duration;

use futures::future::try_join_all;
use metrics::{Label, gauge};
use rheo_core::{Error, Problem, Result};
use tokio::time::sleep;

use crate::{
    Captures,
    remedy::Commands,
    state::{self, Cursor, Definition, Saved},
    status::Status,
};

/// Sources that are asked at once, each over a connection of its own.
const AT_ONCE: usize = 8;

/// The waits between lists double from the first, since the readers often start at the same time.
const FIRST_WATCH: Duration = Duration::from_millis(100);
const WATCH_EVERY: Duration = Duration::from_secs(5);

/// A table whose changes go from the WAL to a stream, and how that stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capture {
    /// The table with its schema, as it was spelled in SQL when the capture was added.
    pub table: String,
    /// The stream.
    pub stream: String,
    /// The hosts and the name of the table's database, unless that is the log's own.
    pub source: Option<String>,
    /// The name of its replication slot, and of its publication.
    pub slot: String,
    /// The columns that are left out, sorted. They have today's names, if the source can be asked.
    pub omitted: Vec<String>,
    /// Whether it is being read.
    pub state: State,
    /// Every change that is older than this is in the stream. It is up to about five seconds when all
    /// is well. `None` if the source cannot be asked.
    pub delay: Option<Duration>,
    /// Bytes of WAL that the source keeps for the slot. `None` if it cannot be asked, or has no slot.
    pub retained_bytes: Option<u64>,
    /// Its backfill, until that has finished.
    pub backfill: Option<Backfill>,
    /// Why it is [broken](State::Broken), and the remedy.
    pub fault: Option<String>,
}

/// Whether a capture is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// A reader has its slot.
    Running,
    /// The same, and its backfill has not finished.
    Backfilling,
    /// No reader is running. Nothing is lost, but the source keeps its WAL until one does.
    NoReader,
    /// It needs an operator; see [`Capture::fault`].
    Broken,
}

/// How far a backfill has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backfill {
    /// The rows that have been read.
    pub rows: u64,
    /// About how many the table has, if Postgres has analysed it.
    pub estimate: Option<u64>,
}

impl Captures {
    /// Every capture, sorted by table. It asks each one's source, and writes nothing.
    ///
    /// # Errors
    /// The log's. A source that cannot be reached is a [fault](Capture::fault) of its captures.
    pub async fn list(&self) -> Result<Vec<Capture>> {
        let (definitions, mut all) = (state::definitions(&self.log).await?, Vec::new());
        for some in definitions.chunks(AT_ONCE) {
            let mut inspections = Vec::new();
            for definition in some {
                inspections.push(self.inspect(definition));
            }
            all.extend(try_join_all(inspections).await?);
        }
        Ok(all)
    }

    /// Every five seconds, and more often at first, [lists](Self::list) the captures, sets their
    /// gauges, and shows the list to `look`. It never returns, so drop it to end it.
    pub async fn watch(&self, mut look: impl FnMut(&[Capture])) {
        let (mut known, mut pause) = (Vec::<Capture>::new(), FIRST_WATCH);
        loop {
            match self.list().await {
                Ok(captures) => {
                    let is_gone = |old: &&Capture| captures.iter().all(|it| it.slot != old.slot);
                    known.iter().filter(is_gone).for_each(|gone| gone.set_gauges(false));
                    captures.iter().for_each(|capture| capture.set_gauges(true));
                    look(&captures);
                    known = captures;
                }
                Err(error) => tracing::debug!("the WAL captures cannot be listed: {error}"),
            }
            sleep(pause).await;
            pause = (pause * 2).min(WATCH_EVERY);
        }
    }

    pub(crate) async fn inspect(&self, definition: &Definition) -> Result<Capture> {
        const UNFINISHED: &str = "adding it has not finished. If that was cut short";
        let mut capture = Capture {
            table: definition.table.clone(),
            stream: definition.stream.clone(),
            source: definition.source.as_ref().map(|address| address.place.clone()),
            slot: definition.slot(),
            omitted: definition.omitted_names(),
            state: State::Broken,
            delay: None,
            retained_bytes: None,
            backfill: None,
            fault: Some(format!("{UNFINISHED}, remove it")),
        };
        // A reader may move on meanwhile, so the status is compared with a checkpoint on each side.
        let before = definition.load(&self.log).await?;
        if before.is_none() && !self.may_ask(definition).await? {
            return Ok(capture);
        }
        let status = self.ask_source(definition).await;
        // Even a capture that is half made can have a slot.
        capture.retained_bytes = status.as_ref().ok().and_then(Status::retained_bytes);
        let Some(before) = before else {
            // The URL in one that is not registered may be forged.
            if definition.is_registered(&self.log).await? {
                let add = commands(definition, status.as_ref().ok()).add(true);
                capture.fault = Some(format!("{UNFINISHED}, add it again: {add}"));
            }
            return Ok(capture);
        };
        let Saved { checkpoint, .. } = definition.load(&self.log).await?.unwrap_or(before.clone());
        let amended = definition.amended(&checkpoint);
        let commands = commands(&amended, status.as_ref().ok());

        capture.omitted.clone_from(&commands.omitted);
        capture.backfill = checkpoint.backfill.as_ref().map(Backfill::of);
        let slot = status.as_ref().map_err(Error::clone).and_then(|status| {
            let age = Duration::try_from(status.now.duration_since(checkpoint.as_of));
            let is_level = checkpoint.position == status.end;
            capture.delay = Some(if is_level { Duration::ZERO } else { age.unwrap_or_default() });

            let slot = status.usable_slot(definition)?;
            status.check_not_behind(before.checkpoint.position)?;
            status.check_not_ahead(checkpoint.position)?;
            status.mismatch(definition, &checkpoint).map_or(Ok(slot), Err)
        });
        let fault = match &slot {
            _ if checkpoint.is_removed => Some(
                "removing it has not finished. If that was cut short, remove it again".to_owned(),
            ),
            Ok(_) => checkpoint.fault,
            Err(error) => Some(error.to_string()),
        };
        capture.fault = fault.map(|fault| commands.complete(&fault));
        capture.state = match slot.ok().and_then(|slot| slot.reader) {
            _ if capture.fault.is_some() => State::Broken,
            None => State::NoReader,
            Some(_) if capture.backfill.is_some() => State::Backfilling,
            Some(_) => State::Running,
        };
        Ok(capture)
    }

    async fn ask_source(&self, definition: &Definition) -> Result<Status> {
        Status::ask(&self.source_of(definition)?, definition).await
    }
}

/// With no `status`, they have the names that were given.
fn commands<'a>(capture: &'a Definition, status: Option<&'a Status>) -> Commands<'a> {
    match status {
        Some(status) => status.commands(capture),
        None => Commands { capture, table: &capture.table, omitted: capture.omitted_names() },
    }
}

impl Capture {
    /// Its [fault](Self::fault), as [`Log::health`](rheo_core::Log::health) gives a trigger capture's.
    pub fn problem(&self) -> Option<Problem> {
        let (table, stream) = (self.table.clone(), self.stream.clone());
        Some(Problem::Capture { table, stream, fault: self.fault.clone()? })
    }

    /// A gauge cannot be taken away, so those of a capture that has been removed are set to 0.
    fn set_gauges(&self, exists: bool) {
        // Tables of one name in several databases may feed one stream, and then only the slots differ.
        let labels = [("table", &self.table), ("stream", &self.stream), ("slot", &self.slot)];
        let labels = Vec::from(labels.map(|(name, value)| Label::new(name, value.clone())));
        let figures = [
            ("rheo_capture_delay_seconds", self.delay.map(|delay| delay.as_secs_f64())),
            ("rheo_capture_retained_wal_bytes", self.retained_bytes.map(|bytes| bytes as f64)),
        ];
        for (name, figure) in figures {
            let figure = if exists { figure.unwrap_or(f64::NAN) } else { 0.0 };
            gauge!(name, labels.clone()).set(figure);
        }
        for state in [State::Running, State::Backfilling, State::NoReader, State::Broken] {
            let mut labels = labels.clone();
            labels.push(Label::new("state", state.name()));
            gauge!("rheo_capture_state", labels)
                .set(f64::from(u8::from(exists && state == self.state)));
        }
    }
}

impl State {
    /// `running`, `backfilling`, `no_reader` or `broken`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Backfilling => "backfilling",
            Self::NoReader => "no_reader",
            Self::Broken => "broken",
        }
    }
}

impl Backfill {
    pub(crate) fn of(cursor: &Cursor) -> Self {
        Self { rows: cursor.rows, estimate: Some(cursor.estimate).filter(|&rows| rows > 0) }
    }
}
