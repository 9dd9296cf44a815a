//! Appending inside the application's transaction.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    future::poll_fn,
    pin::pin,
    process::Stdio,
    task::Poll,
    time::Duration,
};

use futures::future::join_all;
use rheo_postgres::{ErrorKind, prelude::*};
use rheo_tests::wait::{until, within};
use sqlx::Executor;
use tokio::{
    io::AsyncWriteExt,
    time::{Instant, sleep},
};

use super::{Db, G, S, drain, event, events, ids, load_time, records, refused};

#[tokio::test]
async fn events_commit_and_roll_back_with_the_callers_rows_at_every_isolation_level() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    db.run("CREATE TABLE rheo.orders (id text)").await;
    let levels = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
    let mut expected = Vec::new();
    for (level, commit) in levels.into_iter().flat_map(|level| [(level, true), (level, false)]) {
        let (id, other) = (format!("{level} {commit}"), format!("beside {level} {commit}"));
        let mut tx = db.pool.begin().await.unwrap();
        tx.execute(db.sql(&format!("SET TRANSACTION ISOLATION LEVEL {level}"))).await.unwrap();
        tx.execute(db.sql(&format!("INSERT INTO rheo.orders VALUES ('{id}')"))).await.unwrap();
        // The log moves on after the transaction's snapshot, and again after its append.
        log.append(S, [event(&other)]).await.unwrap();
        let given = log.append_in(&mut tx, S, [event(&id), event(&other)]).await.unwrap();
        assert_eq!(given, [id.clone(), other.clone()]);
        expected.push(other);
        assert_eq!(ids(&log).await, expected);
        if commit {
            tx.commit().await.unwrap();
            expected.push(id);
        } else {
            tx.rollback().await.unwrap();
        }
        assert_eq!(ids(&log).await, expected);
    }
    assert_eq!(db.one::<i64>("SELECT count(*) FROM rheo.orders").await, 3);
    db.finish().await;
}

#[tokio::test]
async fn an_open_transaction_holds_up_nobody_and_arrives_after_what_was_seen() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    let mut slow = db.pool.begin().await.unwrap();
    log.append_in(&mut slow, S, [event("slow")]).await.unwrap();
    // Each move leaves a horizon that the slow transaction is older than.
    for id in 0..10 {
        let mut quick = db.pool.begin().await.unwrap();
        log.append_in(&mut quick, S, [event(id)]).await.unwrap();
        quick.commit().await.unwrap();
        assert_eq!(drain(&log).await, 1);
    }
    slow.commit().await.unwrap();
    log.append(S, [event("direct")]).await.unwrap();
    assert_eq!(ids(&log).await[9..], ["9", "slow", "direct"]);
    db.finish().await;
}

#[tokio::test]
async fn the_outbox_stores_the_same_records_as_an_append() {
    let db = Db::shared().await;
    let log = db.log(3).await;
    log.create_stream("direct").partitions(3).await.unwrap();
    let rich = event("rich").with_key("k").with_correlation("c").with_causation("d");
    let rich = rich.with_producer("p").with_schema("s").with_header("h", "\"v\"");
    let odd = Event::raw_json("odd", r#" {"a":1.10, "a":"\u0000"}"#).unwrap();
    // Each of the last two takes several steps to move: one for its bytes and one for its count.
    let large = (0..6).map(|n| Event::bytes("large", vec![n; 4 << 20])).collect();
    let many = events(0..70_000).chain(events(5..6)).collect();
    for batch in [vec![], vec![rich], vec![odd, Event::bytes("empty", "")], large, many] {
        let mut tx = db.pool.begin().await.unwrap();
        assert_eq!(log.append_in(&mut tx, S, batch.clone()).await.unwrap().len(), batch.len());
        tx.commit().await.unwrap();
        log.append("direct", batch).await.unwrap();
    }
    let (staged, direct) = tokio::join!(records(&log, S), records(&log, "direct"));
    let parts = |record: &Record| (record.position(), record.event().clone());
    assert_eq!(staged.len(), 70_009);
    assert!(staged.iter().map(parts).eq(direct.iter().map(parts)));
    db.finish().await;
}

#[tokio::test]
async fn of_staged_duplicates_the_first_is_kept() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    db.run("SELECT rheo.append('orders', 'placed', n::text, id => 'same') FROM generate_series(1, 3) n")
        .await;
    let records = records(&log, S).await;
    assert_eq!(records.iter().map(|record| record.payload()).collect::<Vec<_>>(), [b"1"]);
    db.finish().await;
}

#[tokio::test]
async fn erasing_a_key_reaches_its_staged_events() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    let stream = log.store().load_stream(S).await.unwrap().unwrap().stream;
    db.run("SELECT rheo.append('orders', 'placed', '1', key) FROM unnest('{a,b}'::text[]) key")
        .await;
    log.store().erase(&stream, "a").await.unwrap();
    let records = records(&log, S).await;
    assert_eq!(records.iter().map(|record| record.payload()).collect::<Vec<_>>(), [&b""[..], b"1"]);
    db.finish().await;
}

#[tokio::test]
async fn a_refused_or_dropped_append_leaves_the_transaction_usable() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    let mut tx = db.pool.begin().await.unwrap();
    for name in ["absent", "nul\0"] {
        refused(log.append_in(&mut tx, name, events(0..1)).await, ErrorKind::NotFound, "not exist");
    }
    let bad = [event("good"), event("bad").with_key("")];
    refused(log.append_in(&mut tx, S, bad).await, ErrorKind::Invalid, "key is empty");

    // Dropped after one poll, then after two, until one gets to its end.
    for polls in 1.. {
        let (mut append, mut left) = (pin!(log.append_in(&mut tx, S, events(0..2))), polls);
        let outcome = poll_fn(|context| {
            left -= 1;
            match append.as_mut().poll(context) {
                Poll::Pending if left > 0 => Poll::Pending,
                outcome => Poll::Ready(outcome),
            }
        });
        if let Poll::Ready(outcome) = outcome.await {
            outcome.unwrap();
            break;
        }
    }
    tx.commit().await.unwrap();
    assert_eq!(ids(&log).await, ["0", "1"]);
    db.finish().await;
}

/// A transaction, in Rust or in `psql`, that stages one event and ends once `wait` has.
async fn transact(
    db: &Db,
    log: &PostgresLog,
    psql: bool,
    id: &str,
    wait: impl Future,
    commit: bool,
) {
    if psql {
        let mut command = db.program("psql");
        command.args(["-Xq", "-v", "ON_ERROR_STOP=1", &db.server_url]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let begin = format!("BEGIN; SELECT append('orders', 'placed', '1', id => '{id}');\n");
        input.write_all(begin.as_bytes()).await.unwrap();
        wait.await;
        input.write_all(if commit { b"COMMIT;" } else { b"ABORT; " }).await.unwrap();
        drop(input);
        assert!(child.wait().await.unwrap().success());
    } else {
        let mut tx = db.pool.begin().await.unwrap();
        log.append_in(&mut tx, S, [event(id)]).await.unwrap();
        wait.await;
        if commit { tx.commit().await } else { tx.rollback().await }.unwrap();
    }
}

#[tokio::test]
async fn a_consumer_gets_exactly_what_sixteen_mixed_writers_commit_and_never_stalls() {
    let db = Db::shared().await;
    db.log(4).await;
    let connect = async |_| rheo_postgres::connect(&db.url).await.unwrap();
    let logs = join_all((0..5).map(connect)).await;
    let (committed, seen) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeSet::new()));
    let (started, caught_up) = (Instant::now(), Cell::new(false));
    let catch_up = || until("the consumer", async || committed.borrow().is_subset(&seen.borrow()));

    let busy = join_all((0..12).map(async |writer| {
        let (log, mut random) = (&logs[writer % 4], fastrand::Rng::with_seed(writer as u64));
        for turn in (0..).take_while(|&turn| turn < 5 || started.elapsed() < load_time()) {
            let (id, commit) = (format!("{writer}-{turn}"), writer % 3 == 0 || random.u8(..4) > 0);
            // Pauses of different lengths make the commits overtake one another.
            let pause = async { sleep(Duration::from_millis(random.u64(..40))).await };
            match writer % 3 {
                0 => drop(log.append(S, [event(&id)]).await.unwrap()),
                kind => transact(&db, log, kind == 2, &id, pause, commit).await,
            }
            committed.borrow_mut().extend(commit.then_some(id));
        }
    }));
    let busy = async {
        busy.await;
        catch_up().await;
        caught_up.set(true);
    };
    // These stay open until the consumer has all that the others wrote, so a stall is a deadlock.
    let slow = join_all((12..16).map(async |writer| {
        let (id, commit) = (format!("{writer}-slow"), writer < 14);
        let wait = async {
            sleep(load_time()).await;
            until("the other writers", async || caught_up.get()).await;
        };
        transact(&db, &logs[0], writer % 2 == 0, &id, wait, commit).await;
        committed.borrow_mut().extend(commit.then_some(id));
    }));

    let (mut last, mut longest_gap) = (Instant::now(), Duration::ZERO);
    let consuming = logs[4].consumer(S, G).await.unwrap().for_each(|delivery| {
        assert!(seen.borrow_mut().insert(delivery.id().to_owned()), "{delivery:?} came twice");
        if started.elapsed() < load_time() {
            (longest_gap, last) = (longest_gap.max(last.elapsed()), Instant::now());
        }
        delivery.ack();
        async {}
    });
    let writing = async {
        tokio::join!(busy, slow);
        catch_up().await;
    };
    tokio::select! { () = consuming => panic!("the consumer ended"), () = writing => {} }

    assert_eq!(*seen.borrow(), *committed.borrow());
    assert_eq!(within("the log", ids(&logs[0])).await.len(), committed.borrow().len());
    println!("{} events; at most {longest_gap:?} between two", seen.borrow().len());
    logs[4].close().await.unwrap();
    db.finish().await;
}

#[tokio::test]
async fn a_connection_with_no_transaction_is_refused() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    let mut connection = db.pool.acquire().await.unwrap();
    let error = log.append_in(&mut connection, S, [event(0)]).await.unwrap_err();
    assert!(error.to_string().contains("begin a transaction"), "{error}");
    assert_eq!(log.query(S).count().await.unwrap(), 0);
}
