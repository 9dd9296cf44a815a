//! A cluster of two shards, and a database there whose every stream spans both.

use std::{
    sync::{Arc, Mutex},
    thread,
};

use futures::TryStreamExt;
use mongodb::{
    Client, Collection, Database,
    bson::{Document, doc},
    event::{EventHandler, command::CommandEvent},
    options::ClientOptions,
};
use rheo_mongo::{
    Options, Result,
    store::{Store, async_trait},
};
use rheo_tests::{
    fixtures::documents_examined,
    servers::{Mongo, shared::unique_name},
    suite::Fixture,
    wait::until_some,
};
use tokio::{runtime::Builder, sync::OnceCell};

/// A shard takes part in one move at a time, and gives one up if it cannot soon get its locks.
const BUSY: [&str; 2] = ["ConflictingOperationInProgress", "LockTimeout"];

pub(crate) async fn cluster() -> &'static Mongo {
    static CLUSTER: OnceCell<Mongo> = OnceCell::const_new();
    CLUSTER
        .get_or_init(async || {
            let cluster = Mongo::sharded().await;
            // Moving a collection otherwise takes five minutes, however small it is.
            let hurry = doc! { "setParameter": 1, "reshardingMinimumOperationDurationMillis": 0 };
            cluster.admin(1, hurry).await.unwrap();
            cluster
        })
        .await
}

/// Runs a command on the router.
pub(crate) async fn admin(command: Document) {
    until_some("a shard to be free", async || {
        match cluster().await.admin(0, command.clone()).await {
            Err(error) if BUSY.iter().any(|name| error.to_string().contains(name)) => None,
            result => Some(result.unwrap()),
        }
    })
    .await;
}

pub(crate) async fn events(database: &Database, stream: &str) -> Collection<Document> {
    let streams = database.collection::<Document>("rheo_streams");
    let stream = streams.find_one(doc! { "_id": stream }).await.unwrap().unwrap();
    database.collection(stream.get_str("events").unwrap())
}

/// The shard that has the database's unsharded collections, and the other.
pub(crate) async fn home_and_away(database: &Database) -> [String; 2] {
    let databases = database.client().database("config").collection::<Document>("databases");
    let found = databases.find_one(doc! { "_id": database.name() }).await.unwrap().unwrap();
    let mut shards = ["shard0", "shard1"];
    shards.sort_by_key(|&shard| found.get_str("primary") != Ok(shard));
    shards.map(String::from)
}

/// Shards a stream's collection as the manual says to, with partitions from `first` on at `shard`.
pub(crate) async fn split(namespace: String, first: u32, shard: &str) {
    let first = doc! { "partition": first.cast_signed() };
    admin(doc! { "shardCollection": &namespace, "key": { "partition": 1 } }).await;
    admin(doc! { "split": &namespace, "middle": &first }).await;
    admin(doc! { "moveChunk": &namespace, "find": first, "to": shard }).await;
}

/// The shards that have some of the collection's documents, in order.
pub(crate) async fn holders(events: &Collection<Document>) -> Vec<String> {
    let stages = [
        doc! { "$collStats": { "count": {} } },
        doc! { "$match": { "count": { "$gt": 0 } } },
        doc! { "$sort": { "shard": 1 } },
    ];
    let shards = events.aggregate(stages).await.unwrap();
    shards.map_ok(|stats| stats.get_str("shard").unwrap().to_owned()).try_collect().await.unwrap()
}

/// A database in which each new stream has the upper half of its partitions, or its only one, on
/// the other shard from its ledgers.
#[derive(Debug)]
pub(crate) struct Sharded {
    name: String,
    url: String,
    clients: Mutex<Vec<Client>>,
}

#[async_trait(?Send)]
impl Fixture for Sharded {
    async fn create() -> Self {
        let name = unique_name();
        Self { url: cluster().await.url(&name), name, clients: Mutex::default() }
    }

    async fn open(&self) -> Result<Arc<dyn Store>> {
        let (mut options, url) = (ClientOptions::parse(&self.url).await.unwrap(), self.url.clone());
        // A stream's collection is ready just before the command that publishes the stream.
        options.command_event_handler = Some(EventHandler::callback(move |event| {
            if let CommandEvent::Started(event) = event
                && event.command.get_str("insert") == Ok("rheo_streams")
            {
                let stream = event.command.get_array("documents").unwrap()[0].as_document();
                let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
                thread::scope(|scope| {
                    scope.spawn(|| runtime().block_on(spread(&url, stream.unwrap())));
                });
            }
        }));
        let database = Client::with_options(options).unwrap().default_database().unwrap();
        self.clients.lock().unwrap().push(database.client().clone());
        Ok(Options::new().with_database(database).await?.store())
    }

    fn url(&self) -> Option<&str> {
        Some(&self.url)
    }

    async fn rows_examined(&self) -> Option<u64> {
        let on = async |node| documents_examined(&cluster().await.node_url(node, &self.name)).await;
        Some(on(2).await.unwrap() + on(3).await.unwrap())
    }

    async fn destroy(&self) {
        let database = database(&self.url).await;
        database.drop().await.unwrap();
        // A client that is only dropped goes on in a task, which can panic as its runtime ends.
        let clients = std::mem::take(&mut *self.clients.lock().unwrap());
        for client in clients.into_iter().chain([database.client().clone()]) {
            client.shutdown().immediate(true).await;
        }
    }
}

async fn database(url: &str) -> Database {
    Client::with_uri_str(url).await.unwrap().default_database().unwrap()
}

async fn spread(url: &str, stream: &Document) {
    let database = database(url).await;
    let namespace = format!("{}.{}", database.name(), stream.get_str("events").unwrap());
    let [_, away] = home_and_away(&database).await;
    split(namespace, stream.get_i32("partitions").unwrap().cast_unsigned() / 2, &away).await;
}
