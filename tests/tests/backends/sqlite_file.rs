//! Opening a SQLite file, sharing it, and what can go wrong with it.

use std::{error::Error, fs, path::PathBuf, time::Duration};

use futures::future::{join_all, try_join_all};
use rheo_sqlite::{ErrorKind, Options, prelude::*};
use rheo_tests::wait::within;
use rusqlite::Connection;
use tempfile::TempDir;

/// A folder of its own for one database.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.0.path().join("events.db")
    }

    /// Opens the log, with a stream called `s`.
    pub(crate) async fn log(&self) -> SqliteLog {
        let log = rheo_sqlite::open(self.file()).await.unwrap();
        log.create_stream("s").await.unwrap();
        log
    }

    /// A connection of the application's own.
    pub(crate) fn connect(&self) -> Connection {
        Connection::open(self.file()).unwrap()
    }

    /// The one value that `sql` selects.
    pub(crate) fn value<T: rusqlite::types::FromSql>(&self, sql: &str) -> T {
        self.connect().query_row(sql, [], |row| row.get(0)).unwrap()
    }
}

pub(crate) fn event(id: impl ToString) -> Event {
    Event::raw_json("t", "{}").unwrap().with_id(id.to_string())
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: rheo_sqlite::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.map(drop).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[tokio::test]
async fn what_is_not_a_database_is_refused_by_name_and_left_alone() {
    let folder = Folder::new();
    for text in ["\n", "{}\n", &"id,rate\n".repeat(1000)] {
        fs::write(folder.file(), text).unwrap();
        assert_fails(
            rheo_sqlite::open(folder.file()).await,
            ErrorKind::Invalid,
            "not a SQLite file",
        );
        assert_eq!(fs::read_to_string(folder.file()).unwrap(), text);
    }
    let nowhere = folder.0.path().join("missing/events.db");
    assert_fails(rheo_sqlite::open(nowhere).await, ErrorKind::NotFound, "folder that does not");
    assert_fails(rheo_sqlite::open(folder.0.path()).await, ErrorKind::Invalid, "is a folder");
    for (name, words) in [(":memory:", ":memory:"), ("", "empty"), ("file:a.db", "plain path")] {
        assert_fails(rheo_sqlite::open(name).await, ErrorKind::Invalid, words);
    }
}

#[tokio::test]
async fn without_create_nothing_is_made() {
    let (folder, options) = (Folder::new(), Options::new().create(false));
    assert_fails(options.open(folder.file()).await, ErrorKind::NotFound, "does not exist");
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 0);

    folder.connect().execute_batch("CREATE TABLE orders (id)").unwrap();
    let before = fs::read(folder.file()).unwrap();
    assert_fails(options.open(folder.file()).await, ErrorKind::NotFound, "no Rheo tables");
    assert_eq!(fs::read(folder.file()).unwrap(), before);

    folder.connect().execute_batch(&options.setup_script().unwrap()).unwrap();
    options.open(folder.file()).await.unwrap().create_stream("s").await.unwrap();
}

#[tokio::test]
async fn a_newer_format_and_utf16_are_refused_by_name() {
    let folder = Folder::new();
    folder.log().await.close().await.unwrap();
    folder.connect().execute_batch("UPDATE rheo_format SET version = 99").unwrap();
    assert_fails(rheo_sqlite::open(folder.file()).await, ErrorKind::Unsupported, "format 99");

    let folder = Folder::new();
    folder.connect().execute_batch("PRAGMA encoding = 'UTF-16'; CREATE TABLE t (x)").unwrap();
    assert_fails(rheo_sqlite::open(folder.file()).await, ErrorKind::Unsupported, "UTF-16");
}

#[tokio::test]
async fn sixteen_open_one_new_database_at_once() {
    for round in 0..6 {
        let folder = Folder::new();
        if round % 2 == 0 {
            let theirs = "CREATE TABLE _sqlx_migrations (version); PRAGMA user_version = 7";
            folder.connect().execute_batch(theirs).unwrap();
        }
        let logs = join_all((0..16).map(|_| folder.log())).await;
        try_join_all(
            logs.iter().zip(0..).map(|(log, id)| log.append("s", [event(id)]).into_future()),
        )
        .await
        .unwrap();
        assert_eq!(folder.value::<i64>("SELECT count(DISTINCT sequence) FROM rheo_events"), 16);
        assert_eq!(folder.value::<i64>("PRAGMA user_version"), if round % 2 == 0 { 7 } else { 0 });
    }
}

#[tokio::test]
async fn a_held_lock_stops_writes_clearly_but_not_opening_or_reading() {
    let folder = Folder::new();
    folder.log().await.append("s", [event(1)]).await.unwrap();
    let holder = folder.connect();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();

    let log = Options::new().timeout(Duration::from_millis(50)).open(folder.file()).await.unwrap();
    assert_eq!(log.query("s").count().await.unwrap(), 1);
    let stream = log.store().load_stream("s").await.unwrap().unwrap().stream;
    let erased = within("the write to give up", log.store().erase(&stream, "k")).await;
    let error = erased.clone().unwrap_err();
    let driver = error.source().unwrap().downcast_ref::<rusqlite::Error>().unwrap();
    assert_eq!(driver.sqlite_error_code(), Some(rusqlite::ErrorCode::DatabaseBusy));
    assert_fails(erased, ErrorKind::Unavailable, "locked by another connection");

    holder.execute_batch("COMMIT").unwrap();
    assert_eq!(log.append("s", [event(2)]).await.unwrap()[0].position(), Position::new(0, 2));
}

#[tokio::test]
async fn a_write_that_sqlite_refuses_does_not_fail_those_that_share_its_commit() {
    let folder = Folder::new();
    let log = folder.log().await;
    let store = log.store();
    let stream = store.load_stream("s").await.unwrap().unwrap().stream;
    let holder = folder.connect();
    // The lock is kept until all three are queued, so they are taken as one group.
    let sql = "CREATE TRIGGER poison BEFORE INSERT ON rheo_records WHEN new.id = 'bad'
               BEGIN SELECT raise(ABORT, 'poisoned'); END; BEGIN IMMEDIATE";
    holder.execute_batch(sql).unwrap();
    let appends = [["a", "b"], ["c", "bad"], ["d", "e"]].map(|ids| {
        store.append(
            &stream,
            rheo_sqlite::store::Batch::new(&stream, ids.map(event)).unwrap().into(),
        )
    });
    let (outcomes, ()) =
        futures::join!(join_all(appends), async { holder.execute_batch("COMMIT").unwrap() });

    assert!(outcomes[0].is_ok() && outcomes[2].is_ok(), "{outcomes:?}");
    assert_fails(outcomes[1].clone(), ErrorKind::Database, "poisoned");
    let stored = "SELECT group_concat(id || sequence, '' ORDER BY sequence) FROM rheo_events";
    assert_eq!(folder.value::<String>(stored), "a1b2d3e4");
}

#[tokio::test]
async fn appends_to_a_deleted_file_are_refused() {
    let folder = Folder::new();
    let log = folder.log().await;
    log.append("s", [event(1)]).await.unwrap();
    fs::remove_file(folder.file()).unwrap();
    assert_fails(log.append("s", [event(2)]).await, ErrorKind::NotFound, "moved or replaced");
}

#[tokio::test]
async fn closing_leaves_one_whole_file() {
    let folder = Folder::new();
    let log = folder.log().await;
    log.append("s", [event(1)]).await.unwrap();
    log.create_group("s", "g").await.unwrap();
    log.consumer("s", "g").await.unwrap().next().await.unwrap().ack();
    log.close().await.unwrap();
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
    assert_eq!(folder.value::<i64>("SELECT lag FROM rheo_lag"), 0);
}

#[tokio::test]
async fn the_wal_shrinks_once_a_long_read_ends() {
    let folder = Folder::new();
    let log = folder.log().await;
    let wal_mib = || fs::metadata(folder.file().with_extension("db-wal")).unwrap().len() >> 20;
    let append = async || log.append("s", [Event::bytes("t", vec![7; 4 << 20])]).await.unwrap();
    let reader = folder.connect();
    reader.execute_batch("BEGIN; SELECT * FROM rheo_streams").unwrap();
    while wal_mib() <= 96 {
        append().await;
    }
    reader.execute_batch("COMMIT").unwrap();
    append().await;
    append().await;
    assert!(wal_mib() <= 96, "{} MiB", wal_mib());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_wal_stays_small_under_writers_that_never_pause_together() {
    let folder = Folder::new();
    let logs = join_all((0..4).map(|_| folder.log())).await;
    let wal_mib = || fs::metadata(folder.file().with_extension("db-wal")).unwrap().len() >> 20;
    // Together they write 400 MiB.
    let writers = logs.iter().map(async |log| {
        let mut largest = 0;
        for _ in 0..50 {
            log.append("s", [Event::bytes("t", vec![7; 2 << 20])]).await.unwrap();
            largest = largest.max(wal_mib());
        }
        largest
    });
    let largest = join_all(writers).await;
    assert!(largest.iter().all(|&mib| mib <= 100), "{largest:?} MiB");
}
