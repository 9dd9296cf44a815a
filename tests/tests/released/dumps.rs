//! Each backend's fixture of each format: how it is loaded, and how it was made.
//!
//! A released fixture is never made again. A new format gets a folder and tests of its own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use futures::TryStreamExt;
use mongodb::{
    Client, Database,
    bson::{Document, doc},
    options::WriteConcern,
};
use rheo_core::{
    Consumer, Delivery, Log,
    store::{ReadModel, Store},
};
use rheo_tests::{
    fixtures::{is_sorted_set, read_redis_key, redis_keys},
    servers::{Postgres, Redis, Scratch, redis_bin, redis_connection, shared},
};
use tokio::process::Command;

use crate::{
    file, is_recording,
    stored::{self, OUTBOX, event},
    stored_pages,
};

/// The newest format that has been released. Recording writes only the fixtures of later ones.
const RELEASED: u8 = 2;

const SQLITE: &str = "sqlite.db";
const POSTGRES: &str = "postgres.sql";
const MONGO: &str = "mongo.bson";
const REDIS: &str = "redis.resp";
/// The read model of the projector in [`REDIS`], which must be in another database.
const REDIS_MODEL: &str = "redis-model.db";

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_opens_format_1_and_finishes_its_work() {
    sqlite(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_opens_format_2_and_finishes_its_work() {
    sqlite(2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_opens_format_1_and_finishes_its_work() {
    postgres(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_opens_format_2_and_finishes_its_work() {
    postgres(2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mongo_opens_format_1_and_finishes_its_work() {
    mongo(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mongo_opens_format_2_and_finishes_its_work() {
    mongo(2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_opens_format_2_and_finishes_its_work() {
    redis(2).await;
}

async fn sqlite(format: u8) {
    if let Some(fixture) = to_record(format, SQLITE) {
        return dump_sqlite(&fixture).await;
    }
    let (_home, path) = load_sqlite(format);
    let log = rheo_sqlite::open(path).await.unwrap();
    finish(format, &log, &log, &*log.store()).await;
}

async fn postgres(format: u8) {
    // The dump names its schema, so it needs a server of its own.
    let server = Postgres::start().await;
    if let Some(fixture) = to_record(format, POSTGRES) {
        return dump_postgres(&server, &fixture).await;
    }
    load_postgres(format, &server, &server.url()).await;
    let log = rheo_postgres::connect(&server.url()).await.unwrap();
    finish(format, &log, &log, &*log.store()).await;
}

async fn mongo(format: u8) {
    let url = shared::mongo_url(&shared::unique_name()).await;
    if let Some(fixture) = to_record(format, MONGO) {
        return dump_mongo(&url, &fixture).await;
    }
    let database = load_mongo(format, &url).await;
    let log = rheo_mongo::connect(&url).await.unwrap();
    finish(format, &log, &log, &*log.store()).await;
    database.drop().await.unwrap();
}

async fn redis(format: u8) {
    let (server, home) = (Redis::start().await, Scratch::new("released"));
    let path = home.path().join("model.db");
    if let Some(dump) = to_record(format, REDIS) {
        return dump_redis(&server, &path, &dump, &fixture(format, REDIS_MODEL)).await;
    }
    let mut load = Command::new(redis_bin().unwrap().join("redis-cli"));
    load.args(["-h", "127.0.0.1", "-p", &server.address().port().to_string(), "--pipe"]);
    load.stdin(fs::File::open(fixture(format, REDIS)).unwrap());
    output(load).await;
    fs::copy(fixture(format, REDIS_MODEL), &path).unwrap();
    let log = rheo_redis::connect(server.url()).await.unwrap();
    finish(format, &log, &rheo_sqlite::open(path).await.unwrap(), &*log.store()).await;
}

/// Does the first half of the work. What it returns must live until the dump is made.
async fn begin(log: &Log, model: &impl ReadModel, store: &dyn Store) -> (Consumer, Delivery) {
    stored_pages::begin(log, store).await;
    stored::begin(log, model).await
}

async fn finish(format: u8, log: &Log, model: &impl ReadModel, store: &dyn Store) {
    if format >= 2 {
        stored_pages::finish(log, store).await;
    }
    stored::finish(log, model).await;
}

/// A copy of the fixture, in a folder of its own.
pub(crate) fn load_sqlite(format: u8) -> (Scratch, PathBuf) {
    let home = Scratch::new("released");
    let path = home.path().join("rheo.db");
    fs::copy(fixture(format, SQLITE), &path).unwrap();
    (home, path)
}

pub(crate) async fn load_postgres(format: u8, server: &Postgres, url: &str) {
    let mut psql = Command::new(server.program("psql"));
    psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", url, "-f"]).arg(fixture(format, POSTGRES));
    output(psql).await;
}

pub(crate) async fn load_mongo(format: u8, url: &str) -> Database {
    let database = Client::with_uri_str(url).await.unwrap().default_database().unwrap();
    let durable = doc! { "w": "majority" };
    for (name, content) in
        Document::from_reader(&*fs::read(fixture(format, MONGO)).unwrap()).unwrap()
    {
        let part = |part| content.as_document().unwrap().get_array(part).unwrap();
        let indexes =
            doc! { "createIndexes": &name, "indexes": part("indexes"), "writeConcern": &durable };
        database.run_command(indexes).await.unwrap();
        if !part("documents").is_empty() {
            let insert =
                doc! { "insert": &name, "documents": part("documents"), "writeConcern": &durable };
            database.run_command(insert).await.unwrap();
        }
    }
    database
}

fn fixture(format: u8, name: &str) -> PathBuf {
    file(&format!("format{format}/{name}"))
}

/// Where to write the fixture, if this run is to record it.
fn to_record(format: u8, name: &str) -> Option<PathBuf> {
    let path = Some(fixture(format, name)).filter(|_| is_recording() && format > RELEASED)?;
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    Some(path)
}

async fn dump_sqlite(fixture: &Path) {
    let home = Scratch::new("released");
    let log = rheo_sqlite::open(home.path().join("rheo.db")).await.unwrap();
    let _live = begin(&log, &log, &*log.store()).await;
    let mut connection = rusqlite::Connection::open(log.path()).unwrap();
    let transaction = connection.transaction().unwrap();
    log.append_in(&transaction, OUTBOX, [event(0)]).unwrap();
    transaction.commit().unwrap();
    let dump = home.path().join("dump.db");
    connection.execute("VACUUM INTO ?", [dump.to_str()]).unwrap();
    fs::copy(dump, fixture).unwrap();
}

/// Every server can load the dump if this one is the oldest that Rheo supports.
async fn dump_postgres(server: &Postgres, fixture: &Path) {
    let log = rheo_postgres::connect(&server.url()).await.unwrap();
    let _live = begin(&log, &log, &*log.store()).await;
    let mut transaction = log.pool().begin().await.unwrap();
    log.append_in(&mut transaction, OUTBOX, [event(0)]).await.unwrap();
    transaction.commit().await.unwrap();
    let mut dump = Command::new(server.program("pg_dump"));
    dump.args(["--schema=rheo", "--no-owner", &server.url()]);
    let dump = output(dump).await;
    // An older psql does not know these two.
    let is_guard = |line: &str| line.starts_with("\\restrict") || line.starts_with("\\unrestrict");
    let lines = dump.split_inclusive('\n').filter(|line| !is_guard(line));
    fs::write(fixture, lines.collect::<String>()).unwrap();
}

/// One BSON document, which has each collection's indexes and documents under its name.
async fn dump_mongo(url: &str, fixture: &Path) {
    let log = rheo_mongo::connect(url).await.unwrap();
    let (_live, database) = (begin(&log, &log, &*log.store()).await, log.database());
    let mut session = database.client().start_session().await.unwrap();
    session.start_transaction().write_concern(WriteConcern::majority()).await.unwrap();
    log.append_in(&mut session, OUTBOX, [event(0)]).await.unwrap();
    session.commit_transaction().await.unwrap();
    let mut dump = Document::new();
    for name in database.list_collection_names().await.unwrap() {
        let mut content = Document::new();
        for (part, command) in [("indexes", "listIndexes"), ("documents", "find")] {
            let found = database.run_cursor_command(doc! { command: &name }).await.unwrap();
            content.insert(part, found.try_collect::<Vec<Document>>().await.unwrap());
        }
        dump.insert(name, content);
    }
    dump.to_writer(fs::File::create(fixture).unwrap()).unwrap();
}

/// The commands that make each key again. Unlike Redis's own dumps, they load into any version.
async fn dump_redis(server: &Redis, model: &Path, fixture: &Path, model_fixture: &Path) {
    let log = rheo_redis::connect(server.url()).await.unwrap();
    let _live = begin(&log, &rheo_sqlite::open(model).await.unwrap(), &*log.store()).await;
    // Redis has no outbox.
    log.append(OUTBOX, [event(0)]).await.unwrap();

    let mut connection = redis_connection(&server.url()).await;
    let (keys, mut read) = (redis_keys(&mut connection, "").await, redis::pipe());
    for key in &keys {
        read.add_command(read_redis_key(key));
    }
    let contents: Vec<Vec<Vec<u8>>> = read.atomic().query_async(&mut connection).await.unwrap();
    let mut write = redis::pipe();
    for (key, values) in keys.iter().zip(contents) {
        write.cmd(if is_sorted_set(key) { "ZADD" } else { "HSET" }).arg(key);
        for value in values {
            write.arg(is_sorted_set(key).then_some(0)).arg(value);
        }
    }
    fs::write(fixture, write.get_packed_pipeline()).unwrap();

    let copy = model.with_extension("copy");
    rusqlite::Connection::open(model).unwrap().execute("VACUUM INTO ?", [copy.to_str()]).unwrap();
    fs::copy(copy, model_fixture).unwrap();
}

async fn output(mut command: Command) -> String {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
