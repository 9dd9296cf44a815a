//! What Rheo does on its connections, and what it leaves there.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use rheo_postgres::{
    Options,
    prelude::*,
    store::{Batch, Ledgers},
};
use rheo_tests::{
    servers::{Postgres, url},
    wait::{until, within},
};
use sqlx::{AssertSqlSafe, Executor, PgPool, postgres::PgPoolOptions};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{Db, G, S, drain, event, events, ids};

const HOUR: Duration = Duration::from_secs(3600);

/// A pool whose sessions have the least helpful defaults.
async fn strict_pool(db: &Db, connections: u32) -> PgPool {
    let options =
        "-c%20default_transaction_isolation%3Dserializable%20-c%20synchronous_commit%3Doff";
    let url = url::with_parameter(&db.server_url, "options", options);
    PgPoolOptions::new().max_connections(connections).connect(&url).await.unwrap()
}

#[tokio::test]
async fn appends_that_race_under_a_serializable_default_never_fail() {
    let db = Db::shared().await;
    db.log(1).await;
    let log = Options::new().schema(&db.schema).with_pool(strict_pool(&db, 8).await).await.unwrap();
    // Straight at the store, where no retry can hide a failure.
    let store = log.store();
    let stream = store.load_stream(S).await.unwrap().unwrap().stream;
    let batch = |id| Batch::new(&stream, [event(id)]).unwrap().into();
    try_join_all((0..100).map(|id| store.append(&stream, batch(id)))).await.unwrap();
    assert_eq!(store.snapshot(&stream, Ledgers::All, &[]).await.unwrap().heads, [100]);
    db.finish().await;
}

#[tokio::test]
async fn writes_are_synchronous_and_leave_nothing_on_a_pool_of_one() {
    let db = Db::shared().await;
    let pool = strict_pool(&db, 1).await;
    let state = "SELECT string_agg(name || '=' || setting, ',' ORDER BY name)
                        || (SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory')
                        || (SELECT count(*) FROM pg_listening_channels()) || pg_backend_pid()
                 FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'";
    let before: String = sqlx::query_scalar(state).fetch_one(&pool).await.unwrap();

    let log = Options::new().schema(&db.schema).with_pool(pool.clone()).await.unwrap();
    db.run(
        "CREATE TABLE rheo.seen (setting text);
         CREATE FUNCTION rheo.see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO rheo.seen VALUES (TG_TABLE_NAME || ' ' || current_setting('synchronous_commit')
                 || ' ' || current_setting('transaction_isolation'));
             RETURN NULL;
         END $$",
    )
    .await;
    for table in ["streams", "log", "ledgers", "dead"] {
        let on = format!("AFTER INSERT OR UPDATE OR DELETE ON rheo.{table}");
        db.run(&format!("CREATE TRIGGER see {on} EXECUTE FUNCTION rheo.see()")).await;
    }
    log.create_stream(S).await.unwrap();
    log.create_group(S, G).await.unwrap();
    log.append(S, events(0..2)).await.unwrap();
    let mut transaction = pool.begin().await.unwrap();
    log.append_in(&mut transaction, S, events(2..4)).await.unwrap();
    transaction.commit().await.unwrap();
    let consumer = log.consumer(S, G).until_caught_up().await.unwrap();
    assert_eq!(consumer.map(|delivery| delivery.reject("no")).count().await, 4);
    assert_eq!(log.query(S).id("3").count().await.unwrap(), 1);
    log.close().await.unwrap();

    let seen = db.all::<String>("SELECT DISTINCT setting FROM rheo.seen ORDER BY 1").await;
    assert_eq!(
        seen,
        ["dead", "ledgers", "log", "streams"].map(|at| format!("{at} on read committed"))
    );
    assert_eq!(sqlx::query_scalar::<_, String>(state).fetch_one(&pool).await.unwrap(), before);
    db.finish().await;
}

/// Asserts that a lease of `log`'s is renewed for three of its periods while `congestion` lasts.
async fn lease_holds_under<T>(db: &Db, log: &Log, congestion: impl AsyncFnOnce() -> T) {
    const LEASE: Duration = Duration::from_secs(2);
    log.create_stream(S).await.unwrap();
    log.create_group(S, G).lease(LEASE).await.unwrap();
    log.append(S, events(0..1)).await.unwrap();
    let mut consumer = log.consumer(S, G).await.unwrap();
    let delivery = within("a delivery", consumer.next()).await.unwrap();
    let rival = rheo_postgres::connect(&db.url).await.unwrap();
    let mut rival = rival.consumer(S, G).await.unwrap();

    let _congestion = congestion().await;
    tokio::select! {
        _ = delivery.guard().lost() => panic!("the lease was lost"),
        _ = rival.next() => panic!("the event ran twice at once"),
        () = sleep(LEASE * 3) => {}
    }
    within("the ack", delivery.ack_confirmed()).await.unwrap();
}

#[tokio::test]
async fn leases_hold_while_handlers_hold_the_whole_shared_pool() {
    let db = Db::shared().await;
    let name = format!("SET application_name = '{}'", db.schema);
    let pool = PgPoolOptions::new().max_connections(1).after_connect(move |connection, _| {
        let name = AssertSqlSafe(name.clone());
        Box::pin(async move { connection.execute(name).await.map(drop) })
    });
    let pool = pool.connect(&db.server_url).await.unwrap();
    let log = Options::new().schema(&db.schema).with_pool(pool.clone()).await.unwrap();
    let open =
        format!("SELECT count(*) FROM pg_stat_activity WHERE application_name = '{}'", db.schema);
    lease_holds_under(&db, &log, async || {
        let held = pool.acquire().await.unwrap();
        // A handler that waits for Rheo while it holds the connection is not stuck either.
        within("a search", log.query(S).id("0").count()).await.unwrap();
        assert!((2..=4).contains(&db.one::<i64>(&open).await), "spares get the pool's hooks");
        held
    })
    .await;
    log.close().await.unwrap();
    until("the spares to close", async || db.one::<i64>(&open).await == 1).await;
    db.finish().await;
}

#[tokio::test]
async fn leases_hold_while_appends_that_wait_want_every_connection() {
    let db = Db::shared().await;
    let log = rheo_postgres::connect(&db.url).await.unwrap();
    log.create_stream("held").await.unwrap();
    let stream = log.store().load_stream("held").await.unwrap().unwrap().stream;
    lease_holds_under(&db, &log, async || {
        let mut holder = db.pool.begin().await.unwrap();
        let lock = "SELECT FROM rheo.partitions p JOIN rheo.streams s ON s.number = p.stream
                    WHERE s.name = 'held' FOR UPDATE OF p";
        holder.execute(db.sql(lock)).await.unwrap();
        let mut appends = JoinSet::new();
        for id in 0..40 {
            let (store, stream) = (log.store(), stream.clone());
            let batch = Batch::new(&stream, [event(id)]).unwrap();
            appends.spawn(async move { store.append(&stream, batch.into()).await });
        }
        (holder, appends)
    })
    .await;
    db.finish().await;
}

#[tokio::test]
async fn other_processes_are_woken_by_appends_commits_and_a_bare_notify() {
    let db = Db::shared().await;
    let writer = db.log(1).await;
    let name = format!("{}_reader", db.schema);
    let reader = url::with_parameter(&db.url, "application_name", &name);
    let reader = rheo_postgres::connect(reader).await.unwrap();
    let mut consumer = reader.consumer(S, G).poll_interval(HOUR).await.unwrap();
    let mut next = async || {
        let delivery = within("a wake-up", consumer.next()).await.unwrap();
        let id = delivery.id().to_owned();
        delivery.ack_confirmed().await.unwrap();
        id
    };
    let listeners = format!(
        "FROM pg_stat_activity WHERE application_name = '{name}' AND query LIKE 'LISTEN%' \
         AND state = 'idle'"
    );
    until("the listener", async || {
        db.one::<i64>(&format!("SELECT count(*) {listeners}")).await == 1
    })
    .await;

    writer.append(S, [event("direct")]).await.unwrap();
    assert_eq!(next().await, "direct");

    db.run("SELECT rheo.append('orders', 'placed', '1', id => 'sql')").await;
    db.run(&format!("NOTIFY {}", db.schema)).await;
    assert_eq!(next().await, "sql");

    // A transaction is watched for only a second, which a busy machine can miss.
    let outbox = async {
        loop {
            let mut transaction = db.pool.begin().await.unwrap();
            writer.append_in(&mut transaction, S, [event("outbox")]).await.unwrap();
            transaction.commit().await.unwrap();
        }
    };
    tokio::select! { id = next() => assert_eq!(id, "outbox"), () = outbox => {} }

    db.run(&format!("SELECT pg_terminate_backend(pid) {listeners}")).await;
    writer.append(S, [event("unheard")]).await.unwrap();
    assert_eq!(next().await, "unheard");
    reader.close().await.unwrap();
    db.finish().await;
}

#[tokio::test]
async fn without_listen_an_idle_consumer_polls_once_a_second_and_writes_nothing() {
    let settings = [("log_statement", "all"), ("autovacuum", "off"), ("log_line_prefix", "%a ")];
    let server = Postgres::start_with(&settings).await;
    let db = Db::at(&server.url());
    let writer = db.log(8).await;
    writer.append(S, events(0..100)).await.unwrap();
    db.run("SELECT rheo.append('orders', 'placed', '1')").await;
    assert_eq!(drain(&writer).await, 101);

    let url = format!("{}&rheo_listen=false&application_name=idler", db.url);
    let log = rheo_postgres::connect(url).await.unwrap();
    let mut consumer = log.consumer(S, G).await.unwrap();
    let queries = || {
        let log = server.log();
        log.lines()
            .filter(|line| line.starts_with("idler LOG"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let polls = || queries().iter().filter(|line| line.contains("_snapshot")).count();
    // Any write, and any lock on a row, takes a transaction id.
    let next_xid =
        async || db.one::<String>("SELECT pg_snapshot_xmax(pg_current_snapshot())::text").await;

    let measure = async {
        until("the consumer to settle", async || polls() >= 3).await;
        until("the first check of captures", async || queries().concat().contains("_list_cap"))
            .await;
        let (xid, started, before) = (next_xid().await, Instant::now(), queries().len());
        until("three more polls", async || queries().len() >= before + 3).await;
        let made = queries().split_off(before);
        assert!(made.len() as u64 <= started.elapsed().as_secs() + 1, "{made:#?}");
        assert_eq!(next_xid().await, xid);
    };
    tokio::select! { _ = consumer.next() => panic!("nothing was left"), () = measure => {} }
    assert!(!queries().concat().contains("LISTEN"));

    writer.append(S, [event("late")]).await.unwrap();
    assert_eq!(within("a poll", consumer.next()).await.unwrap().id(), "late");
}

#[tokio::test]
async fn closing_releases_every_connection() {
    let db = Db::shared().await;
    db.log(1).await;
    let url = url::with_parameter(&db.url, "application_name", &db.schema);
    let log = rheo_postgres::connect(url).await.unwrap();
    let _consumer = log.consumer(S, G).await.unwrap();
    join_all((0..20).map(|_| ids(&log))).await;
    let open =
        format!("SELECT count(*) FROM pg_stat_activity WHERE application_name = '{}'", db.schema);
    assert!(db.one::<i64>(&open).await > 1);
    log.close().await.unwrap();
    until("the connections to close", async || db.one::<i64>(&open).await == 0).await;
    db.finish().await;
}

#[tokio::test]
async fn a_database_that_publishes_all_its_tables_can_still_move_staged_events() {
    let server = Postgres::start().await;
    let db = Db::at(&server.url());
    db.pool.execute("CREATE PUBLICATION everything FOR ALL TABLES").await.unwrap();
    let log = db.log(1).await;
    for _ in 0..2 {
        db.run("SELECT rheo.append('orders', 'placed', '1')").await;
        assert_eq!(drain(&log).await, 1);
    }
    log.delete_stream(S).await.unwrap();
}
