//! The baselines on MongoDB.

use std::hint::black_box;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::TryStreamExt;
use mongodb::{
    Client, Collection,
    bson::{Document, RawBsonRef, RawDocumentBuf, doc, oid::ObjectId, rawdoc},
    error::ErrorKind,
    options::{Acknowledgment, CollectionOptions, ReadConcern, WriteConcern},
};
use rheo_core::{Event, Log, Timestamp};

use super::{Database, STREAM};
use crate::{servers::url, tally::Tally};

/// The code of a command that the user may not run.
const UNAUTHORIZED: i32 = 13;

/// A log in a database of its own.
pub(crate) struct Mongo {
    log: Log,
    url: String,
    database: mongodb::Database,
}

impl Mongo {
    pub(crate) async fn create(url: &str, name: &str) -> Result<Self> {
        let database = Client::with_uri_str(url).await?.database(name);
        let log = rheo_mongo::Options::new().with_database(database.clone()).await?.into();
        Ok(Self { log, url: url.to_owned(), database })
    }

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
#[async_trait(?Send)]
impl Database for Mongo {
    fn log(&self) -> &Log {
        &self.log
    }

    fn address(&self) -> String {
        url::with_database(&self.url, self.database.name())
    }

    async fn describe(&self) -> Result<String> {
        let build = self.database.run_command(doc! { "buildInfo": 1 }).await?;
        Ok(format!("MongoDB {}", build.get_str("version")?))
    }

    async fn settle(&self) -> Result<()> {
        match self.database.client().database("admin").run_command(doc! { "fsync": 1 }).await {
            // A server that was given by URL may be reached as an ordinary user.
            Err(why) if matches!(*why.kind, ErrorKind::Command(ref it) if it.code == UNAUTHORIZED) => {
                Ok(())
            }
            done => Ok(done.map(drop)?),
        }
    }

    async fn bytes(&self) -> Result<u64> {
        // The files change only at a checkpoint.
        self.settle().await?;
        let stats = self.database.run_command(doc! { "dbStats": 1 }).await?;
        let size = stats.get("totalSize").context("dbStats has no totalSize")?;
        let size = size.as_f64().or(size.as_i64().map(|size| size as f64));
        Ok(size.context("totalSize is not a number")? as u64)
    }

    async fn remove(&self) -> Result<()> {
        let closed = self.log.close().await;
        self.database.drop().await?;
        Ok(closed?)
    }

    async fn plain_insert(&self, events: &[Event], batch: usize) -> Result<()> {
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

    async fn plain_select(&self, tally: &Tally) -> Result<()> {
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
