//! What each call costs, as Postgres's own `EXPLAIN` of the statements that really ran shows it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rheo_postgres::{
    Options,
    prelude::*,
    store::{Batch, GroupId, LastSeen, Ledgers},
};
use rheo_tests::{
    servers::Postgres,
    wait::{until, until_some},
};
use serde_json::{Value, json};
use sqlx::{Executor, PgConnection, PgPool, postgres::PgPoolOptions};

use super::{Db, G, S, commit_through, drain, event, events};
use crate::parked;

const EVENTS: u32 = 30_000;

/// The most pages that one step of a plan may touch. A walk of the smallest index takes 120.
const PAGES: u64 = 70;

/// A log with a pool of one connection, whose plans stay cached, on a server that never analyses.
struct Watched {
    server: Postgres,
    db: Db,
    pool: PgPool,
    log: PostgresLog,
    /// The pool's hooks read this, so it also reaches the log's spare connections.
    explaining: Arc<AtomicBool>,
}

async fn explain(connection: &mut PgConnection, on: bool) -> sqlx::Result<()> {
    let set = "SELECT set_config('auto_explain.log_min_duration', $1, false)";
    sqlx::query(set).bind(if on { "0" } else { "-1" }).execute(connection).await.map(drop)
}

impl Watched {
    async fn start() -> Self {
        let server = Postgres::start_with(&[
            ("autovacuum", "off"),
            ("fsync", "off"),
            ("shared_preload_libraries", "auto_explain"),
            ("auto_explain.log_nested_statements", "on"),
            ("auto_explain.log_analyze", "on"),
            ("auto_explain.log_timing", "off"),
            ("auto_explain.log_buffers", "on"),
            ("auto_explain.log_format", "json"),
            ("plan_cache_mode", "force_generic_plan"),
        ])
        .await;
        let db = Db::at(&server.url());
        db.log(2).await;
        let explaining = Arc::new(AtomicBool::new(false));
        let (new, idle) = (explaining.clone(), explaining.clone());
        let pool = (PgPoolOptions::new().max_connections(1))
            .after_connect(move |connection, _| Box::pin(explain(connection, new.load(Relaxed))))
            .before_acquire(move |connection, _| {
                let on = idle.load(Relaxed);
                Box::pin(async move { explain(connection, on).await.map(|()| true) })
            });
        let pool = pool.connect(&server.url()).await.unwrap();
        let log = Options::new().schema(&db.schema).with_pool(pool.clone()).await.unwrap();
        Self { server, db, pool, log, explaining }
    }

    /// Every scan of `table` that `work` causes: its index, and the pages and rows that it touched.
    async fn scans<T>(
        &self,
        table: &str,
        work: impl IntoFuture<Output = T>,
    ) -> Vec<(String, u64, f64)> {
        until("the pool's connection is back", async || self.pool.num_idle() == 1).await;
        let before = self.server.log().len();
        self.explaining.store(true, Relaxed);
        work.await;
        self.explaining.store(false, Relaxed);

        // A background call may be halfway through logging its plan.
        let mut nodes: Vec<Value> = until_some("whole plans", async || {
            let plan = |text| serde_json::Deserializer::from_str(text).into_iter::<Value>().next();
            let log = self.server.log();
            let texts = log[before..].split("plan:\n").skip(1);
            texts.map(|text| Some(plan(text)?.ok()?["Plan"].take())).collect()
        })
        .await;
        let mut scans = Vec::new();
        while let Some(mut node) = nodes.pop() {
            let number = |name: &str| node[name].as_u64().unwrap();
            let kind = node["Node Type"].as_str().unwrap();
            if node["Relation Name"] == table
                && kind.ends_with("Scan")
                && number("Actual Loops") > 0
            {
                let index = node["Index Name"].as_str().unwrap_or(kind).to_owned();
                let rows =
                    ["Actual Rows", "Rows Removed by Filter"].map(|name| node[name].as_f64());
                let pages = number("Shared Hit Blocks") + number("Shared Read Blocks");
                scans.push((index, pages, rows.into_iter().flatten().sum()));
            }
            nodes.extend(node["Plans"].as_array_mut().map(std::mem::take).unwrap_or_default());
        }
        scans
    }

    /// Asserts that `work` reads `table`, and only a few pages of it. Returns the indexes used.
    async fn is_cheap<T>(
        &self,
        what: &str,
        table: &str,
        work: impl IntoFuture<Output = T>,
    ) -> String {
        let scans = self.scans(table, work).await;
        assert!(!scans.is_empty() && scans.iter().all(|scan| scan.1 <= PAGES), "{what}: {scans:?}");
        scans.into_iter().map(|scan| scan.0 + " ").collect()
    }

    async fn fill(&self, numbers: std::ops::Range<u32>) {
        let events = numbers.map(|n| {
            let event = Event::json(format!("type-{}", n % 3), &json!({ "n": n })).unwrap();
            let event = event.with_id(format!("id-{n}")).with_key(format!("key-{}", n % 1500));
            event
                .with_correlation(format!("flow-{}", n / 5))
                .with_causation(format!("id-{}", n / 2))
                .with_time(time(n))
        });
        self.log.append(S, events).await.unwrap();
    }

    async fn check_queries(&self) {
        let (all, middle) = (|| self.log.query(S), time(EVENTS / 2));
        for (index, query) in [
            ("log_id", all().id("id-77")),
            ("log_key", all().key("key-7")),
            ("log_key", all().key("key-7").event_type("type-1").from(middle).descending()),
            ("log_type", all().event_type("type-2").from(middle)),
            ("log_correlation", all().correlation("flow-900")),
            ("log_causation", all().causation("id-900")),
            ("log_time", all().from(middle)),
            ("log_time", all().descending()),
            ("log_pkey", all().by_position().after(Position::new(1, 9000))),
            ("log_pkey", all().partition(1).by_position().descending()),
            // With a sort of only the events that match.
            ("", all().key("key-7").by_position()),
            ("", all().correlation("flow-5000").by_position()),
            ("", all().field(Field::new("n").eq(20_000))),
        ] {
            let what = format!("{query:?}");
            // The second page starts from a bookmark.
            let pages = async {
                let first = query.clone().first().await.unwrap().expect(&what);
                query.resume((&first).into()).page(5).await.unwrap()
            };
            // Postgres may find a type's events as quickly by time, once it knows how common they are.
            let used = self.is_cheap(&what, "log", pages).await;
            assert!(used.contains(index) || index == "log_type", "{what}: {used}");
        }
        let as_of = async { all().key("key-7").as_of(middle).await.unwrap().unwrap() };
        assert!(self.is_cheap("as_of", "log", as_of).await.contains("log_key"));
        let absent = async { all().event_type("absent").first().await.unwrap() };
        assert!(self.is_cheap("a rare type", "log", absent).await.contains("log_type"));
    }

    async fn check_store(&self, round: u32) {
        let (log, store) = (&self.log, self.log.store());
        let stream = store.load_stream(S).await.unwrap().unwrap().stream;
        let (key, once) = (format!("new-{round}"), [event(format!("once-{round}"))]);
        let appends = async {
            for _ in 0..2 {
                store
                    .append(&stream, Batch::new(&stream, once.clone()).unwrap().into())
                    .await
                    .unwrap();
            }
            log.append(S, [event(&key).with_key(&key)]).if_new(&key).await.unwrap();
            let open = |key: String| log.append(S, [event(&key).with_key(&key)]).if_new(key);
            let shared = tokio::join!(open(format!("a-{round}")), open(format!("b-{round}")));
            shared.0.and(shared.1).unwrap();
        };
        self.is_cheap("append", "log", appends).await;
        let reads = async {
            store.scan(&stream, 1, &[1..=2, 4..=5], 1 << 20).await.unwrap();
            store.scan(&stream, 1, &[1..=u64::MAX], 10).await.unwrap();
            store.marks(&stream, &[Position::new(1, 2)]).await.unwrap();
            let now = store.snapshot(&stream, Ledgers::All, &[]).await.unwrap();
            let (group, catalog, ledgers) = (GroupId(1), now.catalog.tag, vec![None; 2]);
            let seen =
                LastSeen { stream: stream.clone(), group, catalog, heads: now.heads, ledgers };
            assert_eq!(store.unchanged(&[seen]).await.unwrap().holds, [true]);
            store.erase(&stream, &key).await.unwrap();
        };
        self.is_cheap("reads by position", "log", reads).await;
    }
}

fn time(number: u32) -> Timestamp {
    Timestamp::from_second(number.into()).unwrap()
}

#[tokio::test]
async fn look_ups_use_their_indexes_with_no_statistics_and_with_fresh_ones() {
    let watched = Watched::start().await;
    let stream = watched.log.store().load_stream(S).await.unwrap().unwrap().stream;
    watched.log.store().index_field(&stream, &Field::new("n")).await.unwrap();
    watched.check_store(0).await;
    watched.fill(0..EVENTS).await;
    for round in 1..3 {
        watched.check_queries().await;
        watched.check_store(round).await;
        watched.db.run("ANALYZE").await;
    }
}

#[tokio::test]
async fn a_keys_next_events_by_position_cost_little_however_many_or_far_apart_they_are() {
    let watched = Watched::start().await;
    watched.log.create_stream("one").await.unwrap();
    watched.log.append("one", parked::events()).await.unwrap();
    let store = watched.log.store();
    let stream = store.load_stream("one").await.unwrap().unwrap().stream;
    for upkeep in ["SELECT", "VACUUM ANALYZE"] {
        watched.db.run(upkeep).await;
        for (select, count) in parked::queries() {
            let query = async {
                assert_eq!(store.query(&stream, &select).await.unwrap().records.len(), count)
            };
            let scans = watched.scans("log", query).await;
            let rows: f64 = scans.iter().map(|scan| scan.2).sum();
            let few = rows > 0.0 && rows <= parked::ROWS as f64;
            assert!(few && scans.iter().all(|scan| scan.1 <= PAGES), "{select:?}: {scans:?}");
        }
    }
}

#[tokio::test]
async fn the_latest_event_of_every_key_takes_a_few_seeks_for_each() {
    let watched = Watched::start().await;
    let log = &watched.log;
    let tick = |n| event(n).with_key(format!("key-{}", n % 20)).with_time(time(n));
    log.append(S, (0..EVENTS).map(tick)).await.unwrap();
    // Another stream has the same keys, and others between them.
    log.create_stream("other").await.unwrap();
    let between = (100..1100).map(|n| event(n).with_key(format!("key-3-{n}")));
    log.append("other", (0..100).map(tick).chain(between)).await.unwrap();

    for upkeep in ["SELECT", "VACUUM ANALYZE"] {
        watched.db.run(upkeep).await;
        let query = async {
            let latest = log.query(S).per_key().as_of(time(EVENTS / 2)).await.unwrap();
            assert_eq!(latest.len(), 20);
        };
        let mut scans = watched.scans("log", query).await;
        // The snapshot reads the heads.
        scans.retain(|scan| scan.0 != "log_pkey" || scan.1 > PAGES);
        let pages: u64 = scans.iter().map(|scan| scan.1).sum();
        let by_key = scans.iter().all(|scan| scan.0 == "log_key" && scan.2 <= 128.0);
        assert!(by_key && (1..=20 * 25).contains(&pages), "{upkeep}: {scans:?}");
    }
}

#[tokio::test]
async fn plans_made_for_a_tiny_table_stay_good_when_it_grows() {
    let watched = Watched::start().await;
    let stream = watched.log.store().load_stream(S).await.unwrap().unwrap().stream;
    watched.log.store().index_field(&stream, &Field::new("n")).await.unwrap();
    watched.fill(0..10).await;
    watched.db.run("VACUUM ANALYZE").await;
    watched.check_store(0).await;
    watched.fill(10..EVENTS).await;
    watched.check_store(1).await;
    watched.check_queries().await;
}

#[tokio::test]
async fn a_packed_scan_keeps_to_the_index_whatever_the_statistics_say() {
    for upkeep in ["SELECT", "VACUUM ANALYZE"] {
        let watched = Watched::start().await;
        let store = watched.log.store();
        let stream = store.load_stream(S).await.unwrap().unwrap().stream;
        let scan = async |ranges: &[_]| {
            let work = async {
                assert_eq!(store.scan(&stream, 1, ranges, 1 << 20).await.unwrap().len(), 1024);
            };
            let used = watched.is_cheap(upkeep, "log", work).await;
            assert!(used.split_whitespace().all(|index| index == "log_pkey"), "{upkeep}: {used}");
        };
        watched.fill(0..10).await;
        watched.db.run(upkeep).await;
        // The plan is made for the smallest table that it can meet.
        watched.fill(10..2200).await;
        scan(&[1..=1024]).await;
        watched.fill(2200..EVENTS).await;
        scan(&[9001..=10_024]).await;
        watched.db.run("ANALYZE").await;
        scan(&[1..=24, 9001..=10_000]).await;
    }
}

#[tokio::test]
async fn an_old_snapshot_and_an_open_transaction_slow_neither_ledgers_nor_the_outbox() {
    let watched = Watched::start().await;
    let Watched { db, log, .. } = &watched;
    let mut old = db.pool.begin().await.unwrap();
    old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await.unwrap();
    log.append_in(&mut old, S, events(0..EVENTS)).await.unwrap();
    commit_through(&db.pool, log, events(0..EVENTS)).await;
    assert_eq!(drain(log).await, EVENTS as usize);

    // Thousands of versions that the snapshot keeps, made without the round trips.
    let swaps = "DO $$ DECLARE
                     l rheo.ledgers := (SELECT l FROM rheo.ledgers l WHERE partition = 1);
                     id bigint := (SELECT id FROM rheo.streams);
                     tag bigint; bytes bytea; applied boolean;
                 BEGIN FOR n IN 1..3000 LOOP
                     tag := l.tag; bytes := l.ledger;
                     CALL rheo._swap_ledger(id, l.group_id, l.partition, l.tag, l.epoch, l.cursor,
                         l.frontier, l.unsettled, l.in_flight, tag, bytes, applied);
                     ASSERT applied;
                 END LOOP; END $$";
    db.run(swaps).await;
    for table in ["ledgers", "staged"] {
        let work = async {
            let event = event(table).with_key("abc");
            commit_through(&db.pool, log, [event]).await;
            assert_eq!(drain(log).await, 1);
        };
        watched.is_cheap(table, table, work).await;
    }
}

#[tokio::test]
async fn most_ledger_swaps_are_hot_updates() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    log.append(S, events(0..100)).await.unwrap();
    let mut consumer = log.consumer(S, G).until_caught_up().await.unwrap();
    while let Some(delivery) = consumer.next().await {
        delivery.ack_confirmed().await.unwrap();
    }
    // A session reports its counts when it ends, if not before.
    log.close().await.unwrap();
    let hot = "SELECT pg_stat_get_tuples_hot_updated('rheo.ledgers'::regclass)";
    until("the counts", async || db.one::<i64>(hot).await >= 80).await;
    db.finish().await;
}
