//! The baselines on MongoDB.

use std::hint::black_box;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use rheo_core::{Event, Log, Timestamp};
use rheo_mongo::mongodb::{
    Client, Collection, Database,
    bson::{Document, RawBsonRef, RawDocumentBuf, doc, oid::ObjectId, rawdoc},
    options::{Acknowledgment, CollectionOptions, ReadConcern, WriteConcern},
};

use crate::{
    backend::{Backend, STREAM},
    measure::{self, Settings},
    report::Report,
    workload::Tally,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The server to measure. The run makes a database of its own there, and drops it.
    /// `tests/run --with-servers` starts a throwaway one.
    #[arg(long, env = "RHEO_TEST_MONGO_URL", hide_env_values = true)]
    url: String,
}

impl Arguments {
    pub(crate) async fn run(self, settings: &Settings) -> Result<Report> {
        let client = Client::with_uri_str(&self.url).await?;
        let database = client.database(&format!("rheo_bench_{:016x}", fastrand::u64(..)));
        let build = database.run_command(doc! { "buildInfo": 1 }).await?;
        let version = build.get_str("version")?.to_owned();
        let report = measure::run(Mongo { database: database.clone(), version }, settings).await;
        database.drop().await?;
        report
    }
}

#[derive(Debug)]
struct Mongo {
    database: Database,
    version: String,
}

impl Mongo {
    /// The stream's collection, with Rheo's concerns.
    async fn events(&self) -> Result<Collection<RawDocumentBuf>> {
        let streams = self.database.collection::<Document>("rheo_streams");
        let stream = streams.find_one(doc! { "_id": STREAM }).await?.context("no stream")?;
        let options = CollectionOptions::builder()
            .read_concern(ReadConcern::majority())
            .write_concern(
                WriteConcern::builder().w(Acknowledgment::Majority).journal(true).build(),
            )
            .build();
        Ok(self.database.collection_with_options(stream.get_str("events")?, options))
    }
}

// Both baselines use raw documents, which are several times as fast as the driver's usual ones.
impl Backend for Mongo {
    fn describe(&self) -> String {
        format!("MongoDB {}", self.version)
    }

    async fn fresh(&mut self) -> Result<Log> {
        self.database.drop().await?;
        Ok(rheo_mongo::Options::new().with_database(self.database.clone()).await?.into())
    }

    async fn plain_insert(&mut self, events: &[Event], batch: usize) -> Result<()> {
        let collection = self.events().await?;
        let (mut sequence, mut offset) = (0_i64, 0_i64);
        for events in events.chunks(batch) {
            let now = Timestamp::now().as_microsecond();
            let mut documents = Vec::with_capacity(events.len());
            for event in events {
                let json = str::from_utf8(event.payload())?;
                sequence += 1;
                let mut document = rawdoc! {
                    "_id": ObjectId::new(),
                    "partition": 0,
                    "sequence": sequence,
                    "recorded_at": now,
                    "offset": offset,
                    "bytes": json.len() as i32,
                    "time": event.time().as_microsecond(),
                };
                document.append_ref("id", event.id());
                document.append_ref("type", event.event_type());
                document.append_ref("key", event.key().unwrap_or_default());
                document.append_ref("payload", json);
                document.append_ref("data", &serde_json::from_str::<RawDocumentBuf>(json)?);
                documents.push(document);
                offset += json.len() as i64;
            }
            collection.insert_many(documents).await?;
        }
        Ok(())
    }

    async fn plain_select(&mut self, tally: &mut Tally) -> Result<()> {
        let collection = self.events().await?;
        let find = (collection.find(doc! { "partition": 0 }))
            .sort(doc! { "sequence": 1 })
            .projection(doc! { "_id": 0, "offset": 0, "bytes": 0, "data": 0 });
        let mut batches = find.batch().await?;
        while let Some(batch) = batches.try_next().await? {
            for document in batch.doc_slices()? {
                for field in document?.as_document().context("not a document")? {
                    match field? {
                        ("payload", RawBsonRef::String(json)) => {
                            tally.see(black_box(json.to_owned()).as_bytes());
                        }
                        (_, value) => drop(black_box(value.to_raw_bson())),
                    }
                }
            }
        }
        Ok(())
    }
}
