//! Servers and networks that misbehave.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use futures::future::join_all;
use rheo_postgres::{
    ErrorKind, Options,
    prelude::*,
    store::{Batch, Ledgers},
};
use rheo_tests::{
    proxy::{Mode, Proxy},
    servers::{Postgres, url},
    wait::{PATIENCE, until, within},
};
use sqlx::{Executor, postgres::PgPoolOptions};
use tokio::time::Instant;

use super::{Db, G, S, drain, event, events, ids, load_time, records, refused};

#[tokio::test]
async fn appender_and_consumer_carry_on_through_immediate_restarts() {
    // The role asks for commits that a crash would lose, and must not get them.
    let mut server = Postgres::start_with(&[("synchronous_commit", "off")]).await;
    let db = Db::at(&server.url());
    let log = db.log(4).await;
    log.set_patience(PATIENCE);
    let appender = log.appender(S).await.unwrap();
    let mut consumer = log.consumer(S, G).await.unwrap();
    let (stop, appended, settled) = (Cell::new(false), Cell::new(0), Cell::new(0));

    let appending = join_all((0..8).map(async |writer| {
        let mut acknowledged = Vec::new();
        while !stop.get() {
            let id = format!("{writer}-{}", acknowledged.len());
            acknowledged.push((appender.append(event(&id)).await.unwrap().position(), id));
            appended.set(appended.get() + 1);
        }
        acknowledged
    }));
    let restarting = async {
        let (started, mut restarts) = (Instant::now(), 0);
        loop {
            let goal = appended.get() + 300;
            until("both to get on", async || settled.get() > goal).await;
            if restarts >= 2 && started.elapsed() >= load_time() {
                break;
            }
            server.restart().await;
            restarts += 1;
        }
        stop.set(true);
        restarts
    };
    let mut seen = BTreeSet::new();
    let consuming = consumer.by_ref().for_each(|delivery| {
        seen.insert((delivery.position(), delivery.id().to_owned()));
        settled.set(seen.len());
        delivery.ack();
        async {}
    });
    let work = async {
        let done = tokio::join!(appending, restarting);
        until("the last events", async || settled.get() >= appended.get()).await;
        done
    };
    let (acknowledged, restarts) = tokio::select! {
        () = consuming => panic!("the consumer ended"),
        done = work => done,
    };

    let acknowledged: BTreeSet<_> = acknowledged.into_iter().flatten().collect();
    let stored = records(&log, S).await;
    let stored = stored.iter().map(|record| (record.position(), record.id().to_owned()));
    assert_eq!(stored.collect::<BTreeSet<_>>(), acknowledged);
    assert_eq!(seen, acknowledged);
    log.close().await.unwrap();
    println!("{} events through {restarts} restarts", seen.len());
}

#[tokio::test]
async fn staged_events_survive_a_crash_and_a_dump_into_a_younger_server() {
    let (mut old, new) = tokio::join!(Postgres::start(), Postgres::start());
    let db = Db::at(&old.url());
    let log = db.log(1).await;
    let stage = |id| format!("SELECT rheo.append('orders', 'placed', '1', id => '{id}')");
    // The old server's transaction ids get far ahead of the new one's.
    db.run(
        "DO $$ BEGIN FOR i IN 1..3000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$",
    )
    .await;
    db.run(&stage("moved")).await;
    assert_eq!(drain(&log).await, 1);
    db.run(&stage("crashed")).await;
    old.restart().await;
    assert_eq!(drain(&log).await, 1);
    db.run(&stage("dumped")).await;

    let dump = tempfile::NamedTempFile::new().unwrap();
    let mut save = db.program("pg_dump");
    assert!(save.arg("-f").arg(dump.path()).arg(old.url()).status().await.unwrap().success());
    let mut restore = db.program("psql");
    restore.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f"]).arg(dump.path()).arg(new.url());
    assert!(restore.output().await.unwrap().status.success());

    let log = Options::new().schema(&db.schema).create(false).connect(new.url()).await.unwrap();
    for (id, waiting) in [("first", 2), ("second", 1)] {
        new.sql(&db.qualify(&stage(id))).await;
        assert_eq!(drain(&log).await, waiting);
    }
    assert_eq!(ids(&log).await, ["moved", "crashed", "dumped", "first", "second"]);
}

#[tokio::test]
async fn swallowed_calls_time_out_and_both_kinds_of_pool_recover() {
    let db = Db::shared().await;
    db.log(1).await;
    let (proxy, url) = Proxy::for_url(&db.server_url).await;
    let options = Options::new().schema(&db.schema).timeout(Duration::from_millis(500));
    let pool = PgPoolOptions::new().max_connections(2).connect_lazy(&url).unwrap();
    for shared in [false, true] {
        let log = rheo_tests::wait::until_some("a connection", async || match shared {
            true => options.with_pool(pool.clone()).await.ok(),
            false => options.connect(&url).await.ok(),
        })
        .await;
        let store = log.store();
        for _ in 0..3 {
            let loads = async || join_all((0..12).map(|_| store.load_stream(S))).await;
            until("the pool to recover", async || loads().await.iter().all(Result::is_ok)).await;
            proxy.set(Mode::Swallow);
            for load in within("the timeouts", loads()).await {
                refused(load, ErrorKind::Unavailable, "within 500ms");
            }
            proxy.set(Mode::Pass);
        }
        until("the pool to recover", async || store.load_stream(S).await.is_ok()).await;
    }
    db.finish().await;
}

#[tokio::test]
async fn a_write_is_in_doubt_only_once_it_was_sent_and_a_deaf_client_holds_no_lock() {
    let db = Db::shared().await;
    let direct = db.log(1).await;
    let (proxy, url) = Proxy::for_url(&db.url).await;
    let store = rheo_postgres::connect(url).await.unwrap().store();
    let stream = store.load_stream(S).await.unwrap().unwrap().stream;
    let append = |id| store.append(&stream, Batch::new(&stream, [event(id)]).unwrap().into());
    append("heard").await.unwrap();

    proxy.set(Mode::SwallowReplies);
    let meanwhile = async {
        until("the write to happen", async || ids(&direct).await.len() == 2).await;
        direct.append(S, [event("other")]).await.unwrap();
        proxy.set(Mode::Refuse);
        proxy.cut();
    };
    let (unheard, ()) = tokio::join!(append("unheard"), meanwhile);
    refused(unheard, ErrorKind::OutcomeUnknown, "may or may not");
    refused(append("unsent").await, ErrorKind::Unavailable, "server is running");

    proxy.set(Mode::Pass);
    assert!(append("unheard").await.unwrap()[0].as_ref().unwrap().is_duplicate());
    assert_eq!(ids(&direct).await, ["heard", "unheard", "other"]);
    db.finish().await;
}

#[tokio::test]
async fn connections_to_a_primary_turned_read_only_are_dropped_and_work_resumes() {
    let db = Db::shared().await;
    db.log(1).await;
    let pool = PgPoolOptions::new().max_connections(1).connect(&db.server_url).await.unwrap();
    let log = Options::new().schema(&db.schema).with_pool(pool.clone()).await.unwrap();
    // Only this session is affected, as only the old primary's are after a failover.
    let turn = "SET default_transaction_read_only = on";
    pool.execute(turn).await.unwrap();
    log.append(S, events(0..3)).await.unwrap();
    pool.execute(turn).await.unwrap();
    assert_eq!(within("the consumer", drain(&log)).await, 3);
    db.finish().await;
}

#[tokio::test]
async fn a_standby_that_has_yet_to_replay_is_not_taken_for_lost_data() {
    let mut primary = Postgres::start().await;
    let standby = primary.synchronous_standby().await;
    let proxy = Proxy::start(primary.address()).await;
    let log = Db::at(&format!("postgres://postgres@{}/postgres", proxy.address())).log(1).await;
    let store = log.store();
    let stream = store.load_stream(S).await.unwrap().unwrap().stream;
    let written = primary.sql("SELECT pg_current_wal_flush_lsn()").await;
    let replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
    until("the standby", async || standby.sql(&replayed).await == "t").await;
    standby.sql("SELECT pg_wal_replay_pause()").await;
    log.append(S, events(0..2)).await.unwrap();

    proxy.redirect(standby.address());
    primary.kill().await;
    let scan = async || store.scan(&stream, 0, &[1..=2], usize::MAX).await;
    until("the standby to answer", async || {
        scan().await.unwrap_err().to_string().contains("standby")
    })
    .await;
    refused(store.snapshot(&stream, Ledgers::All, &[]).await, ErrorKind::Unavailable, "standby");
    standby.promote().await;
    assert_eq!(ids(&log).await, ["0", "1"]);
}

#[tokio::test]
async fn a_standby_serves_reads_and_a_commit_that_it_never_got_is_not_acknowledged() {
    let primary = Postgres::start().await;
    let db = Db::at(&primary.url());
    let log = db.log(1).await;
    let mut standby = primary.synchronous_standby().await;
    log.append(S, events(0..2)).await.unwrap();
    db.run("SELECT rheo.append('orders', 'placed', '1')").await;

    let reader = Options::new().schema(&db.schema).connect(standby.url()).await.unwrap();
    until("the standby", async || reader.lag(S, G).await.unwrap().lag() == 3).await;
    assert_eq!(ids(&reader).await, ["0", "1"]);
    // In a failover, writers can get here before it is promoted. They must try again.
    reader.set_patience(Duration::ZERO);
    refused(reader.append(S, [event("early")]).await, ErrorKind::Unavailable, "primary");
    assert_eq!(ids(&log).await.len(), 3);

    standby.stop().await;
    let impatient = url::with_parameter(&db.url, "options", "-c%20statement_timeout%3D1000");
    let store = rheo_postgres::connect(impatient).await.unwrap().store();
    let stream = store.load_stream(S).await.unwrap().unwrap().stream;
    // The second try finds a duplicate, which is no safer than the first copy was.
    for _ in 0..2 {
        let batch = Batch::new(&stream, [event("unsafe")]).unwrap().into();
        refused(store.append(&stream, batch).await, ErrorKind::OutcomeUnknown, "timeout");
    }
}

#[tokio::test]
async fn a_deleted_streams_rows_all_go_even_if_its_deleter_died() {
    let db = Db::shared().await;
    let log = db.log(3).await;
    log.append(S, events(0..11_000)).await.unwrap();
    let mut consumer = log.consumer(S, G).until_caught_up().await.unwrap();
    consumer.next().await.unwrap().settle_confirmed(Verdict::Reject("no".into())).await.unwrap();
    consumer.control().begin_close(Duration::ZERO);
    consumer.control().closed().await.unwrap();
    let store = log.store();
    let stream = store.load_stream(S).await.unwrap().unwrap().stream;
    store.index_field(&stream, &Field::new("a")).await.unwrap();
    db.run("SELECT rheo.append('orders', 'placed', '1')").await;

    // The first step alone, as if the process had ended after it.
    db.run(&format!("CALL rheo._delete_stream({})", stream.id.0)).await;
    refused(store.snapshot(&stream, Ledgers::None, &[]).await, ErrorKind::NotFound, "deleted");
    log.create_stream("other").await.unwrap();
    log.delete_stream("other").await.unwrap();
    for table in ["streams", "partitions", "log", "staged", "ledgers", "dead", "_field_indexes"] {
        assert_eq!(
            db.one::<i64>(&format!("SELECT count(*) FROM rheo.{table}")).await,
            0,
            "{table}"
        );
    }
    db.finish().await;
}
