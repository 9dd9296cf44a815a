//! `rheo import`.

use std::{path::PathBuf, pin::pin};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use rheo_core::{Error, ErrorKind, Manifest, Record, Totals, json, limits};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    database::Database,
    exit,
    input::{Arrays, Input},
    output::{Output, Row, progress},
};

/// The longest line: the largest payload in base64, and room to spare for every other field.
const LINE_BYTES: usize = limits::PAYLOAD_BYTES / 3 * 4 + (1 << 20);

/// Load the output of `rheo export`, keeping every position and time. It is safe to run again
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo --db postgres://localhost/shop import orders orders.jsonl
  rheo --db redis://localhost import orders --from-redis redis://localhost")]
pub(crate) struct Import {
    /// The stream. It is created if it is missing, and must hold no other events
    stream: String,

    /// The file that `rheo export` wrote [default: stdin]
    file: Option<PathBuf>,

    #[cfg(feature = "redis")]
    #[command(flatten)]
    redis: super::import_redis::FromRedis,
}

enum Item {
    Header(Manifest),
    Record(Record),
}

impl Import {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let totals = self.import(database).await?;
        let row =
            Row::new().with("appended", totals.appended).with("duplicates", totals.duplicates);
        output.push_json(&row);
        Ok(())
    }

    async fn import(self, database: &Database) -> Result<Totals> {
        #[cfg(feature = "redis")]
        if let Some(source) = self.redis.source(&self.stream)? {
            return Ok(source.copy_to(database.open_or_create().await?, &self.stream).await?);
        }
        let input = Input::open(self.file.as_deref())?;
        let name = input.name().to_owned();
        let mut is_first = true;
        let chunks = input.read(Arrays::Split, LINE_BYTES, move |value| {
            match std::mem::take(&mut is_first) {
                true => Ok(Item::Header(json::read_manifest(value.json)?)),
                false => Ok(Item::Record(json::read_record(value.json)?)),
            }
        });
        let chunks = ReceiverStream::new(chunks);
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
        let log = database.open_or_create().await?;
        Ok(log.import(&self.stream, manifest, records).await?)
    }
}
