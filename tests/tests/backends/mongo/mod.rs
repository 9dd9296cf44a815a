//! What only MongoDB does, or can get wrong.

mod append;
mod batches;
mod conditions;
mod faults;
mod open;
mod outbox;
mod polls;
mod query;
mod servers;
mod spy;
mod standalone;

use std::ops::Range;

use mongodb::{
    Collection, Database,
    bson::{Document, doc},
    options::WriteConcern,
};
use rheo_mongo::{MongoLog, prelude::*, store::StreamRef};
use rheo_tests::servers::shared;

/// A new database on the shared replica set.
async fn url() -> String {
    shared::mongo_url(&shared::unique_name()).await
}

/// A new database on the shared standalone server.
async fn standalone_url() -> String {
    shared::mongo_standalone_url(&shared::unique_name()).await
}

/// A log with the stream `s`, of one partition.
async fn log_at(url: &str) -> MongoLog {
    let log = rheo_mongo::connect(url).await.unwrap();
    log.create_stream("s").await.unwrap();
    log
}

async fn stream(log: &MongoLog) -> StreamRef {
    log.store().load_stream("s").await.unwrap().unwrap().stream
}

/// The collection of the stream `s`, found as the manual says to.
async fn events(database: &Database) -> Collection<Document> {
    let streams = database.collection::<Document>("rheo_streams");
    let stream = streams.find_one(doc! { "_id": "s" }).await.unwrap().unwrap();
    database.collection(stream.get_str("events").unwrap())
}

/// Does to the store what a trim of `s` through `floor` does.
async fn trim(log: &MongoLog, floor: u32) {
    let streams = log.database().collection::<Document>("rheo_streams");
    let raise = doc! { "$set": { "floors": [i64::from(floor)] } };
    let raised = streams.update_one(doc! { "_id": "s" }, raise);
    raised.write_concern(WriteConcern::majority()).await.unwrap();
    let through = Position::new(0, floor.into());
    log.store().delete_events(&stream(log).await, through, usize::MAX).await.unwrap();
}

/// An event for each number, which is its id.
fn numbered(numbers: Range<u64>) -> Vec<Event> {
    let event =
        |n| Event::raw_json("t", format!(r#"{{"n":{n}}}"#)).unwrap().with_id(format!("{n}"));
    numbers.map(event).collect()
}

fn keyed(key: &str, numbers: Range<u64>) -> Vec<Event> {
    numbered(numbers).into_iter().map(|event| event.with_key(key)).collect()
}

/// The numbers of the events of `s`, by position.
async fn stored(log: &Log) -> Vec<u64> {
    let records = log.query("s").by_position().into_stream();
    records.map_ok(|record| record.id().parse::<u64>().unwrap()).try_collect().await.unwrap()
}

/// Drops the test's database. One that a failure leaves is there to be looked at.
async fn finish(log: MongoLog) {
    log.database().drop().await.unwrap();
    log.close().await.unwrap();
}
