//! Each backend's fixture of format 1: how it is loaded, and how it was made.
//!
//! A fixture is never made again. A new format gets a folder and tests of its own beside these.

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
use rheo_tests::servers::{Postgres, Scratch, shared};
use tokio::process::Command;

use crate::{
    file, is_recording,
    stored::{OUTBOX, begin, event, finish},
};

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_opens_format_1_and_finishes_its_work() {
    let fixture = file("format1/sqlite.db");
    if is_to_make(&fixture) {
        return dump_sqlite(&fixture).await;
    }
    let (_home, path) = load_sqlite();
    let log = rheo_sqlite::open(path).await.unwrap();
    finish(&log, &log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_opens_format_1_and_finishes_its_work() {
    // The dump names its schema, so it needs a server of its own.
    let (fixture, server) = (file("format1/postgres.sql"), Postgres::start().await);
    if is_to_make(&fixture) {
        return dump_postgres(&server, &fixture).await;
    }
    load_postgres(&server, &server.url()).await;
    let log = rheo_postgres::connect(&server.url()).await.unwrap();
    finish(&log, &log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mongo_opens_format_1_and_finishes_its_work() {
    let (fixture, url) =
        (file("format1/mongo.bson"), shared::mongo_url(&shared::unique_name()).await);
    if is_to_make(&fixture) {
        return dump_mongo(&url, &fixture).await;
    }
    let database = load_mongo(&url).await;
    let log = rheo_mongo::connect(&url).await.unwrap();
    finish(&log, &log).await;
    database.drop().await.unwrap();
}

/// A copy of the fixture, in a folder of its own.
pub(crate) fn load_sqlite() -> (Scratch, PathBuf) {
    let home = Scratch::new("released");
    let path = home.path().join("rheo.db");
    fs::copy(file("format1/sqlite.db"), &path).unwrap();
    (home, path)
}

pub(crate) async fn load_postgres(server: &Postgres, url: &str) {
    let mut psql = Command::new(server.program("psql"));
    psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", url, "-f"]).arg(file("format1/postgres.sql"));
    output(psql).await;
}

pub(crate) async fn load_mongo(url: &str) -> Database {
    let database = Client::with_uri_str(url).await.unwrap().default_database().unwrap();
    let durable = doc! { "w": "majority" };
    for (name, content) in
        Document::from_reader(&*fs::read(file("format1/mongo.bson")).unwrap()).unwrap()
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

fn is_to_make(fixture: &Path) -> bool {
    is_recording() && !fixture.exists() && fs::create_dir_all(fixture.parent().unwrap()).is_ok()
}

async fn dump_sqlite(fixture: &Path) {
    let home = Scratch::new("released");
    let log = rheo_sqlite::open(home.path().join("rheo.db")).await.unwrap();
    let _live = begin(&log, &log).await;
    let mut connection = rusqlite::Connection::open(log.path()).unwrap();
    let transaction = connection.transaction().unwrap();
    log.append_in(&transaction, OUTBOX, [event(0)]).unwrap();
    transaction.commit().unwrap();
    connection.execute("VACUUM INTO ?", [fixture.to_str()]).unwrap();
}

/// Every server can load the dump if this one is the oldest that Rheo supports.
async fn dump_postgres(server: &Postgres, fixture: &Path) {
    let log = rheo_postgres::connect(&server.url()).await.unwrap();
    let _live = begin(&log, &log).await;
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
    let (_live, database) = (begin(&log, &log).await, log.database());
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

async fn output(mut command: Command) -> String {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
