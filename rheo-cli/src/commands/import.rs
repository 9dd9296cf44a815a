//! `rheo import`.

use std::{borrow::Cow, collections::BTreeMap, path::PathBuf, pin::pin};

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use rheo_core::{
    Error, ErrorKind, Format, Manifest, Position, Record, Timestamp, limits,
    store::{self, StreamId, StreamRef},
};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{
    database::Database,
    exit,
    input::{Arrays, Input},
    output::{Output, Row, progress},
    parse,
};

/// The longest line: the largest payload in base64, and room to spare for every other field.
const LINE_BYTES: usize = limits::PAYLOAD_BYTES / 3 * 4 + (1 << 20);

/// Store what `export` printed, with every position and time unchanged. It can be run again
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  rheo --db postgres://localhost/shop import orders orders.jsonl"
)]
pub(crate) struct Import {
    /// The stream. It is created if it is missing, and must hold no other events
    stream: String,

    /// The export [default: stdin]
    file: Option<PathBuf>,
}

enum Item {
    Header(Manifest),
    Record(Record),
}

impl Import {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let input = Input::open(self.file.as_deref())?;
        let name = input.name().to_owned();
        // A record needs only a name from its stream, and the import ignores even that.
        let source = StreamRef { id: StreamId(0), name: "".into(), partitions: 0, max_payload: 0 };
        let mut is_first = true;
        let mut chunks = input.read(Arrays::Split, LINE_BYTES, move |value| {
            match std::mem::take(&mut is_first) {
                true => header(value.json).map(Item::Header),
                false => record(value.json, &source).map(Item::Record),
            }
        });
        let chunks = stream::poll_fn(|cx| chunks.poll_recv(cx));
        let mut items =
            pin!(chunks.map_ok(|chunk| stream::iter(chunk.items).map(anyhow::Ok)).try_flatten());

        let Some(Item::Header(manifest)) = items.try_next().await? else {
            bail!("{name} is empty; give it what `rheo export` printed");
        };
        let bar = progress(Some(manifest.events())).with_message("imported");
        let records = items.filter_map(async |item| match item {
            Ok(Item::Record(record)) => Some(Ok(record)).inspect(|_| bar.inc(1)),
            Ok(Item::Header(_)) => None,
            Err(error) => Some(Err(Error::new(ErrorKind::Invalid, exit::describe(&error)))),
        });
        let totals =
            database.open_or_create().await?.import(&self.stream, manifest, records).await?;
        let row =
            Row::new().with("appended", totals.appended).with("duplicates", totals.duplicates);
        output.push_json(&row);
        Ok(())
    }
}

fn header(json: &str) -> Result<Manifest> {
    serde_json::from_str(json).map_err(|error| {
        anyhow!(
            "this is not the header that `rheo export` prints first ({}); to store plain JSON \
             values, use `rheo append`",
            cause(&error)
        )
    })
}

/// A record's line. A member that is not known may be a misspelt one, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a record's line")]
struct RecordLine<'a> {
    id: String,
    #[serde(rename = "stream")]
    _stream: Option<String>,
    partition: u32,
    sequence: u64,
    #[serde(rename = "type")]
    event_type: String,
    key: Option<String>,
    time: String,
    recorded_at: String,
    #[serde(borrow, default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
    payload_base64: Option<String>,
    /// Whether `payload_base64` is JSON.
    #[serde(default)]
    json: bool,
    #[serde(default)]
    erased: bool,
    correlation: Option<String>,
    causation: Option<String>,
    producer: Option<String>,
    schema: Option<String>,
    headers: Option<BTreeMap<String, String>>,
}

fn even_null<'a, D: Deserializer<'a>>(json: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

fn record(json: &str, source: &StreamRef) -> Result<Record> {
    let line: RecordLine<'_> = serde_json::from_str(json).map_err(|error| {
        anyhow!("this is not a record as `rheo export` prints it: {}", cause(&error))
    })?;
    let (format, payload) = match (line.payload.map(RawValue::get), &line.payload_base64) {
        (None | Some("null"), None) if line.erased => (Format::Erased, Cow::from(&[][..])),
        _ if line.erased => bail!("the record is marked as erased, but has a payload"),
        (Some(json), None) => (Format::Json, json.as_bytes().into()),
        (None, Some(text)) => {
            let bytes = BASE64_STANDARD.decode(text).context("payload_base64 is not base64")?;
            (if line.json { Format::Json } else { Format::Bytes }, bytes.into())
        }
        _ => bail!("a record has either payload or payload_base64"),
    };
    let headers = line.headers.as_ref().map(serde_json::to_string).transpose()?;
    let row = store::Row {
        position: Position::new(line.partition, line.sequence),
        recorded_at: micros("recorded_at", &line.recorded_at)?,
        id: &line.id,
        event_type: &line.event_type,
        key: line.key.as_deref(),
        time: micros("time", &line.time)?,
        format,
        payload: &payload,
        correlation: line.correlation.as_deref(),
        causation: line.causation.as_deref(),
        producer: line.producer.as_deref(),
        schema: line.schema.as_deref(),
        headers: headers.as_deref(),
    };
    Ok(row.into_record(source)?)
}

fn micros(member: &str, text: &str) -> Result<i64> {
    let time = text.parse::<Timestamp>().or_else(|_| parse::time(text));
    Ok(time.with_context(|| format!("{member} is {text:?}"))?.as_microsecond())
}

/// What serde says, without a place that counts from the start of the value.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}
