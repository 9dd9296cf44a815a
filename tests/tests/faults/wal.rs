//! A table is backfilled and captured from the WAL under a random workload, while its readers and its
//! server are killed. Replaying the stream must then give exactly the table.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    env, process,
    time::Duration,
};

use fastrand::Rng;
use rheo_core::prelude::*;
use rheo_tests::{
    servers::{Postgres, Scratch, shared},
    wait::{until, within},
};
use rheo_wal::Captures;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use crate::{database::Backend, storm};

/// The variable that makes this binary a reader.
const ORDERS: &str = "RHEO_FAULTS_WAL_READER";

const STREAM: &str = "items";

/// The rows at the start. The workload uses a tenth more keys.
const ROWS: u32 = 10_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    backend: Backend,
    log: String,
    source: String,
}

impl Orders {
    pub(crate) fn given() -> Option<Self> {
        Some(serde_json::from_str(&env::var(ORDERS).ok()?).unwrap())
    }

    /// Reads until it is killed. It ends by itself only if the capture breaks.
    pub(crate) fn read(self) -> ! {
        let ended = crate::runtime(None).block_on(async {
            let log = self.backend.reach(&self.log).await;
            self.captures(&log).run().until_all_have_failed().await
        });
        eprintln!("a reader ended with {ended:?}");
        process::exit(1)
    }

    fn captures(&self, log: &Log) -> Captures {
        Captures::new(log.clone()).source(&self.source).unwrap()
    }

    fn spawn(&self) -> Child {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .env(ORDERS, serde_json::to_string(self).unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }
}

/// A log on Postgres is in the source's own database, and so is killed with it.
pub(crate) async fn run(backend: Backend) {
    let seed = shared::given("RHEO_FAULTS_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (faults, mut random) = (if storm::is_long() { 500 } else { 12 }, Rng::with_seed(seed));
    let settings = [("wal_level", "logical"), ("max_prepared_transactions", "1")];
    let (mut server, scratch) = (Postgres::start_with(&settings).await, Scratch::new("wal"));
    server
        .sql(&format!(
            "CREATE TABLE items (id integer PRIMARY KEY, version integer, note text, tags text[]); \
             ALTER TABLE items REPLICA IDENTITY FULL; \
             INSERT INTO items SELECT generate_series(1, {ROWS}), 0, 'first'"
        ))
        .await;
    let (source, file) = (server.url(), scratch.path().join("rheo.db").display().to_string());
    let log = if backend == Backend::Sqlite { file } else { source.clone() };
    let orders = Orders { backend, log, source };
    let log = backend.reach(&orders.log).await;
    log.create_stream(STREAM).partitions(3).await.unwrap();
    orders.captures(&log).add("items", STREAM).backfill().await.unwrap();
    // A lock that outlives the server keeps the backfill from ending before half the faults have come.
    let gate = format!("BEGIN; SELECT FROM items WHERE id = {} FOR UPDATE", ROWS / 2);
    server.sql(&format!("{gate}; PREPARE TRANSACTION 'gate'")).await;

    let (is_over, seeds) = (Cell::new(false), [random.fork(), random.fork()]);
    let strike = async {
        let mut readers = [orders.spawn(), orders.spawn()];
        for fault in 0..faults {
            let stored = async || log.stream(STREAM).await.unwrap().events();
            let before = stored().await;
            until("more events", async || stored().await > before).await;
            // Some kills come before a reader's first checkpoint, and some after.
            sleep(Duration::from_millis(random.u64(..[50, 1500][fault % 2]))).await;
            if fault % 4 == 3 {
                server.kill().await;
                server.restart().await;
            } else {
                // One of the two has the slot, and the other is its standby.
                let doomed = [0..1, 1..2, 0..2][random.usize(..3)].clone();
                for reader in &mut readers[doomed] {
                    assert!(reader.try_wait().unwrap().is_none(), "a reader had ended by itself");
                    reader.kill().await.unwrap();
                    *reader = orders.spawn();
                }
            }
            if fault == faults / 2 {
                assert!(orders.captures(&log).list().await.unwrap()[0].backfill.is_some());
                server.sql("COMMIT PREPARED 'gate'").await;
            }
        }
        is_over.set(true);
        for reader in &mut readers {
            reader.kill().await.unwrap();
        }
    };
    let [first, second] = seeds.map(|random| write(&orders.source, random, &is_over));
    tokio::join!(strike, first, second);

    within("the capture to catch up", orders.captures(&log).run().until_caught_up()).await.unwrap();
    let records = log.query(STREAM).by_position().await.unwrap();
    let table = server.sql("SELECT jsonb_object_agg(id, items) FROM items").await;
    let table: BTreeMap<String, Value> = serde_json::from_str(&table).unwrap();
    let replayed = replay(&records);
    for key in table.keys().chain(replayed.keys()) {
        assert_eq!(replayed.get(key), table.get(key), "row {key}");
    }
    eprintln!("seed {seed}: {faults} faults, {} events, {} rows", records.len(), table.len());
    log.close().await.unwrap();
}

/// One writer of the application. Any of its transactions may fail.
async fn write(url: &str, mut random: Rng, is_over: &Cell<bool>) {
    let mut connection = None::<PgConnection>;
    while !is_over.get() {
        sleep(Duration::from_millis(10)).await;
        let Some(open) = &mut connection else {
            connection = PgConnection::connect(url).await.ok();
            continue;
        };
        let statements = Vec::from_iter((0..random.usize(1..4)).map(|_| statement(&mut random)));
        let sql =
            format!("BEGIN; SET LOCAL lock_timeout = '100ms'; {}; COMMIT", statements.join("; "));
        if open.execute(AssertSqlSafe(sql)).await.is_err()
            && open.execute("ROLLBACK").await.is_err()
        {
            connection = None;
        }
    }
}

fn statement(random: &mut Rng) -> String {
    // Half of the changes are to a few rows, so that their order matters.
    let keys = if random.bool() { 1..20 } else { 1..ROWS + ROWS / 10 };
    let (from, other) = (random.u32(keys.clone()), random.u32(keys));
    let to = from + random.u32(..8);
    let rows = format!("id BETWEEN {from} AND {to}");
    match random.u8(..8) {
        0 => format!("DELETE FROM items WHERE {rows}"),
        1 => format!("UPDATE items SET id = {other}, version = version + 1 WHERE id = {from}"),
        2 => format!("SAVEPOINT s; UPDATE items SET note = 'undone' WHERE {rows}; ROLLBACK TO s"),
        3 => format!(
            "UPDATE items SET note = 'undone' WHERE {rows}; ROLLBACK; BEGIN; SET LOCAL lock_timeout = '100ms'"
        ),
        4 | 5 => format!(
            "INSERT INTO items SELECT generate_series({from}, {to}), 0, 'added' \
             ON CONFLICT (id) DO UPDATE SET version = items.version + 1"
        ),
        _ => format!("UPDATE items SET version = version + 1, tags = '{{{other}}}' WHERE {rows}"),
    }
}

/// The table that `records` give. Each change must start from the row as the one before left it, which
/// a change that was lost, doubled or out of order would not.
fn replay(records: &[Record]) -> BTreeMap<String, Value> {
    let (mut rows, mut backfilled) = (BTreeMap::<String, Value>::new(), BTreeSet::new());
    for record in records {
        let (key, change) = (record.key().unwrap(), record.decode::<Value>().unwrap());
        let (old, new) = (&change["old"], &change["new"]);
        assert_ne!(new["note"], "undone", "{record:?} was rolled back");
        let is_backfill = record.header("backfill").is_some();
        assert!(!is_backfill || backfilled.insert(key), "row {key} was backfilled twice");
        // A deleted row stays, as null.
        if let Some(known) = rows.insert(key.to_owned(), new.clone()) {
            assert_eq!(&known, if is_backfill { new } else { old }, "before {record:?}: {change}");
        }
    }
    rows.retain(|_, row| !row.is_null());
    rows
}
