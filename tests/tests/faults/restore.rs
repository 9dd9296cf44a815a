//! An older backup is put back under clients that are still running.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use rheo_core::{ErrorKind, prelude::*};
use rheo_tests::{
    faulty::{Fault, FaultyStore},
    servers::{Mongo, Postgres, Redis, Scratch},
    suite::data::{numbered, numbers, one},
    wait::{until, within},
};

use crate::{STREAM, database::Backend};

const GROUP: &str = "billing";

/// A database on one server.
enum Server {
    Sqlite(Scratch),
    Postgres(Box<Postgres>),
    Mongo(Mongo),
    Redis(Box<Redis>),
}

pub(crate) async fn run(backend: Backend) {
    let (mut server, vault) = (Server::start(backend).await, Scratch::new("backup"));
    let (url, backup) = (server.url(), vault.path().join("backup"));
    let mut admin = backend.reach(&url).await;
    admin.create_stream(STREAM).await.unwrap();
    admin.create_group(STREAM, GROUP).lease(Duration::from_hours(1)).await.unwrap();
    admin.append(STREAM, numbered(0..10)).await.unwrap();
    server.back_up(&backup).await;

    // The second time, other events take the lost positions before the client looks again.
    for newer in [0..0, 100..130] {
        a_client_finds_out(backend, &admin, &mut server, &backup, newer).await;
        server.restore(&backup).await;
        // On Redis, a client that has only appended finds out too, and must be restarted.
        if backend == Backend::Redis {
            let appended = async || admin.append(STREAM, [one(1000)]).await.unwrap_err().kind();
            until("the producer to find out", async || appended().await == ErrorKind::Diverged)
                .await;
            admin = backend.reach(&url).await;
        }
    }
}

async fn a_client_finds_out(
    backend: Backend,
    admin: &Log,
    server: &mut Server,
    backup: &Path,
    newer: Range<u64>,
) {
    let store = FaultyStore::new(backend.reach(&server.url()).await.store());
    let log = Log::as_own_process(store.clone());
    let appender = log.appender(STREAM).await.unwrap();
    for event in numbered(10..20) {
        appender.append(event).await.unwrap();
    }
    let mut tail = log.tail(STREAM).start(Start::Beginning).await.unwrap();
    assert_eq!(within("the tail", tail.by_ref().take(20).count()).await, 20);
    let mut consumer = log.consumer(STREAM, GROUP).await.unwrap();
    within("deliveries", consumer.by_ref().take(19).for_each(async |it| it.ack())).await;
    let held = within("a delivery", consumer.next()).await.unwrap();
    until("the acks", async || admin.lag(STREAM, GROUP).await.unwrap().lag() == 1).await;

    store.on_all(Fault::Fail(ErrorKind::Unavailable));
    let control = consumer.control();
    until("the outage to be noticed", async || control.status().fault.is_some()).await;
    server.restore(backup).await;
    admin.append(STREAM, numbered(newer.clone())).await.unwrap();
    store.heal();

    within("the old lease's ack", held.ack_confirmed()).await.unwrap_err();
    let consumed = within("the consumer", consumer.results().next()).await.map(|it| it.map(drop));
    let tailed = within("the tail", tail.next()).await.map(|it| it.map(drop));
    for (who, first) in [("consumer", consumed), ("tail", tailed)] {
        let error = first.expect(who).expect_err(who);
        assert_eq!(error.kind(), ErrorKind::Diverged, "{who}: {error}");
        assert!(error.to_string().contains(STREAM) && error.to_string().contains("backup"));
    }
    assert_eq!(log.close().await.unwrap_err().kind(), ErrorKind::Diverged);

    // After a restart, the group goes on from where the backup had it, and skips nothing.
    admin.append(STREAM, [one(999)]).await.unwrap();
    let consumer = admin.consumer(STREAM, GROUP).until_caught_up().await.unwrap();
    let control = consumer.control();
    let acked = consumer.map(|delivery| {
        let (record, guard) = delivery.into_parts();
        guard.ack();
        record
    });
    let delivered: Vec<_> = within("the group to drain", acked.collect()).await;
    control.closed().await.unwrap();
    assert_eq!(numbers(&delivered), Vec::from_iter((0..10).chain(newer).chain([999])));
}

impl Server {
    async fn start(backend: Backend) -> Self {
        match backend {
            Backend::Sqlite => Self::Sqlite(Scratch::new("sqlite")),
            Backend::Postgres => Self::Postgres(Box::new(Postgres::start().await)),
            Backend::Mongo => Self::Mongo(Mongo::replica_set(1).await),
            Backend::MongoStandalone => Self::Mongo(Mongo::standalone().await),
            Backend::Redis => Self::Redis(Box::new(Redis::start().await)),
        }
    }

    fn url(&self) -> String {
        match self {
            Self::Sqlite(home) => home.path().join("rheo.db").display().to_string(),
            Self::Postgres(postgres) => postgres.url(),
            Self::Mongo(mongo) => mongo.url("restore"),
            Self::Redis(redis) => redis.url(),
        }
    }

    async fn back_up(&mut self, backup: &Path) {
        if let Self::Sqlite(_) = self {
            let connection = rusqlite::Connection::open(self.url()).unwrap();
            connection.execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
            return;
        }
        self.while_down(|data| copy(&data, backup)).await;
    }

    async fn restore(&mut self, backup: &Path) {
        if let Self::Sqlite(_) = self {
            return restore_tables(&self.url(), backup).unwrap();
        }
        self.while_down(|data| {
            fs::remove_dir_all(&data).unwrap();
            copy(backup, &data);
        })
        .await;
    }

    /// Calls `work` with the data directory, as a volume snapshot would find it.
    async fn while_down(&mut self, work: impl FnOnce(PathBuf)) {
        match self {
            Self::Sqlite(_) => unreachable!("SQLite has no server"),
            Self::Postgres(postgres) => {
                postgres.stop().await;
                work(postgres.data_dir());
                postgres.restart().await;
            }
            Self::Mongo(mongo) => {
                mongo.kill(0).await;
                work(mongo.data_dir(0));
                mongo.restart(0).await;
            }
            Self::Redis(redis) => {
                redis.kill().await;
                work(redis.data_dir());
                redis.restart().await;
            }
        }
    }
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

/// Puts the backup's rows into a file that others have open, as the shell's `.restore` does.
fn restore_tables(file: &str, backup: &Path) -> rusqlite::Result<()> {
    let connection = rusqlite::Connection::open(file)?;
    connection.execute("ATTACH ? AS backup", [backup.to_str()])?;
    connection.execute_batch("PRAGMA foreign_keys = OFF; BEGIN IMMEDIATE")?;
    let mut tables =
        connection.prepare("SELECT name FROM backup.sqlite_schema WHERE type = 'table'")?;
    for table in tables.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()? {
        connection.execute_batch(&format!(
            "DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM backup.{table}"
        ))?;
    }
    connection.execute_batch("COMMIT")
}
