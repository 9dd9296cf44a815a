//! `rheo append`.

mod destination;
mod fields;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use destination::Destination;
use fields::Fields;
use rheo_core::{Due, ErrorKind, Event, Timestamp, parse};
use tokio::sync::mpsc::Receiver;

use crate::{
    database::Database,
    exit,
    input::{self, Arrays, Chunk, Input},
    output::{Output, Row, note, progress, text},
    stop,
};

/// Enough for an outage of a minute, and for the reconnection after it.
const PATIENCE: Duration = Duration::from_secs(75);

/// Append each JSON value in a file, or on stdin, to a stream as an event
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A FIELD is a dotted path, such as customer.id. Each --...-field flag may be repeated, and the first
path that has a value is used.

Examples:
  rheo append fx rates.jsonl --type rate --key-field country --time-field date
  echo '{\"id\":7,\"kind\":\"placed\"}' | rheo append orders --type-field kind --id-field id")]
pub(crate) struct Append {
    /// The stream. It is created if it is missing
    stream: String,

    /// JSON Lines, one JSON array, or JSON values one after another [default: stdin]
    file: Option<PathBuf>,

    #[command(flatten)]
    fields: Fields,

    /// Whether a top-level JSON array is one event or a list of events
    #[arg(long, default_value = "auto")]
    arrays: Arrays,

    /// Schedule the events: they enter the stream after this long
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    #[arg(conflicts_with = "deliver_at")]
    delay: Option<Duration>,

    /// Schedule the events: they enter the stream at this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_negative_numbers = true)]
    deliver_at: Option<Timestamp>,
}

/// Events, each with the line that it came from.
type Events = Receiver<Result<Chunk<(u64, Event)>>>;

impl Append {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let Self { stream, file, mut fields, arrays, delay, deliver_at } = self;
        let input = Input::open(file.as_deref())?;
        let log = database.open_or_create_within(PATIENCE).await?;
        let limit = log.create_stream(&stream).await?.max_payload;
        let due = delay.map(Due::from).or(deliver_at.map(Due::from));
        let due = due.map(|due| if fields.has_times() { due.keep_times() } else { due });
        let mut appender = Destination::open(log, &stream, due).await?;

        // An array has no fields, so under a field flag it can only be a list of events.
        let is_list = arrays == Arrays::Auto && fields.looks_inside();
        let (name, length, has_ids) = (input.name().to_owned(), input.length(), fields.has_ids());
        let events =
            input.read(if is_list { Arrays::Split } else { arrays }, limit, move |value| {
                Ok((value.line, fields.event(value.json)?))
            });
        let sent = send(events, &mut appender, &name, length).await;
        let outcome = match appender.flush().await {
            // The appender repeats its refusal of an event, which `sent` has with the line.
            Err(error) if sent.is_ok() || error.kind() != ErrorKind::Invalid => Err(error.into()),
            _ => sent,
        };

        // An id made here can be a duplicate only of itself, sent again after a lost reply.
        let totals = appender.totals();
        let duplicates = if has_ids { totals.duplicates } else { 0 };
        let appended = totals.appended + totals.duplicates - duplicates;
        let counts = Row::new().with("appended", appended).with("duplicates", duplicates);
        output.push_json(&if due.is_some() { counts.with("scheduled", appended) } else { counts });
        if outcome.is_ok() && appended + duplicates == 0 {
            note(format!("{name} holds no JSON values"));
        }
        outcome.map_err(|error| with_count(&error, appended, duplicates))
    }
}

/// Feeds the appender until the input ends, something fails, or a signal comes.
async fn send(
    mut events: Events,
    appender: &mut Destination,
    name: &str,
    length: Option<u64>,
) -> Result<()> {
    let stop = stop::on_signal()?;
    // A bar would draw over what is being typed.
    let bar = (length.is_some() || !input::is_typed()).then(|| progress(length));
    let (mut is_stopped, mut is_flushed) = (false, true);
    loop {
        let chunk = tokio::select! {
            biased;
            () = stop.cancelled(), if !is_stopped => {
                // What has been read already still comes through.
                events.close();
                is_stopped = true;
                continue;
            }
            chunk = events.recv() => chunk,
            // While the input is quiet, this is how a failed write gets noticed.
            flushed = appender.flush(), if !is_flushed => {
                flushed?;
                is_flushed = true;
                Some(Ok(Chunk { items: Vec::new(), bytes: 0 }))
            }
        };
        let Some(Chunk { items, bytes }) = chunk.transpose()? else { break };
        is_flushed &= items.is_empty();
        appender.feed(items, name).await?;
        if let Some(bar) = &bar {
            bar.inc(bytes as u64);
            bar.set_message(format!("{} stored", text::count(appender.totals().appended, "event")));
        }
    }
    if is_stopped { Err(anyhow!("stopped before the end of {name}")) } else { Ok(()) }
}

/// Adds how far the input got, which is where to take it up again.
fn with_count(error: &anyhow::Error, appended: u64, duplicates: u64) -> anyhow::Error {
    let mut count = format!("{} stored before it", text::count(appended, "event"));
    if duplicates > 0 {
        count += &format!(", and {} skipped", text::count(duplicates, "duplicate"));
    }
    let kind = error.downcast_ref().map(rheo_core::Error::kind);
    if kind == Some(ErrorKind::OutcomeUnknown) {
        count += ", and later events may be stored too; with --id-field, running again is safe";
    }
    anyhow!("{}. {count}", exit::describe(error))
}
