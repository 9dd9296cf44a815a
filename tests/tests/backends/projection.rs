//! Exactly-once effects, which need each driver's own transactions.

use std::{process::Stdio, time::Duration};

use rheo_core::{ErrorKind, Result, prelude::*};
use rheo_tests::{
    fixtures::{MongoDatabase, MongoStandalone, PostgresSchema, SqliteFile},
    suite::Fixture,
    totals::{Database, RATES, TOTALS, sums},
    wait::{until, within},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::sleep,
};

/// Names a file of JSON lines, each with a `country` and a `rate`, to use instead of made-up ones.
const RATES_FILE: &str = "RHEO_TEST_RATES";

const KILLS: usize = 20;

/// On MongoDB, a kill inside a transaction costs this much waiting. A shorter lease would lapse by
/// itself on a busy machine, and after two lapses a whole slice goes out one event at a time.
const LEASE: Duration = Duration::from_secs(3);

fn made_up(count: usize) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(5);
    let line = |_| {
        let (country, rate) = (random.u8(..34), random.f64() * 100.0);
        format!(r#"{{"country":"land {country}","rate":{rate:.4}}}"#)
    };
    events((0..count).map(line))
}

fn all_rates() -> Vec<Event> {
    let Ok(path) = std::env::var(RATES_FILE) else { return made_up(17_237) };
    events(std::fs::read_to_string(path).unwrap().lines().map(Into::into))
}

fn events(lines: impl Iterator<Item = String>) -> Vec<Event> {
    let event = |line: String| {
        let event = Event::raw_json("rate", line).unwrap();
        let country = sums([&event]).into_keys().next().unwrap();
        event.with_key(country)
    };
    lines.map(event).collect()
}

async fn database<F: Fixture>() -> (F, Database) {
    let fixture = F::create().await;
    let database = Database::open(fixture.url().unwrap()).await;
    database.log().create_stream(RATES).partitions(2).await.unwrap();
    (fixture, database)
}

/// Feeds `rates` to workers in slices. One is killed at some point in each, and another recovers.
async fn work_through_kills(log: &Log, rates: &[Event], urls: &[&str]) {
    log.create_group(RATES, TOTALS).order(Order::Strict).lease(LEASE).await.unwrap();
    let worker = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rates-worker"));
        command.args(urls).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    };
    let mut random = fastrand::Rng::with_seed(7);
    for slice in rates.chunks(rates.len().div_ceil(KILLS)) {
        log.append(RATES, slice.to_vec()).await.unwrap();
        let mut doomed = worker();
        let mut ids = BufReader::new(doomed.stdout.take().unwrap()).lines();
        for _ in 0..random.usize(1..slice.len()) {
            within("the worker", ids.next_line()).await.unwrap().expect("the worker ended");
        }
        // Before the commit, during it, or between it and the ack.
        sleep(Duration::from_micros(random.u64(..8000))).await;
        doomed.kill().await.unwrap();
        log.reclaim(RATES, TOTALS).await.unwrap();
        assert!(
            within("the recovery", worker().wait_with_output()).await.unwrap().status.success()
        );
    }
    let lag = log.lag(RATES, TOTALS).await.unwrap();
    assert_eq!((lag.lag(), lag.dead()), (0, 0));
}

async fn a_projector_killed_twenty_times_is_exact<F: Fixture>() {
    let ((fixture, database), rates) = (database::<F>().await, all_rates());
    work_through_kills(database.log(), &rates, &[fixture.url().unwrap()]).await;
    assert_eq!(database.sums().await, sums(&rates));
    fixture.destroy().await;
}

async fn a_forward_killed_twenty_times_stores_each_event_once<F: Fixture>() {
    let ((source, from), (target, to)) = (database::<F>().await, database::<SqliteFile>().await);
    let rates = all_rates();
    work_through_kills(from.log(), &rates, &[source.url().unwrap(), target.url().unwrap()]).await;

    let originals = from.log().query(RATES).by_position().await.unwrap();
    let copies = to.log().query(RATES).by_position().await.unwrap();
    assert_eq!(copies.len(), rates.len());
    for (original, copy) in originals.iter().zip(&copies) {
        assert_eq!((copy.causation(), copy.payload()), (Some(original.id()), original.payload()));
    }
    source.destroy().await;
    target.destroy().await;
}

async fn run(log: &Log, projector: Processor) -> Result<()> {
    let runner = log.runner(RATES).with(projector).until_caught_up().await?;
    within("the projector", runner.finished()).await
}

async fn failures_roll_back_and_a_rebuild_starts_afresh<F: Fixture>() {
    let ((here, model), (there, source)) = (database::<F>().await, database::<SqliteFile>().await);
    let (log, rates) = (source.log(), made_up(60));
    log.append(RATES, rates.clone()).await.unwrap();
    let failing_at = |index: usize, failure: Failure| {
        let id = rates[index].id().to_owned();
        let answer = move |records: &[Record]| match records.iter().any(|it| it.id() == id) {
            true => Err(failure.clone()),
            false => Ok(()),
        };
        model.projector(answer).block_on_dead(false)
    };
    let sound = || model.projector(|_: &[Record]| Ok(()));

    run(log, failing_at(0, Failure::stop("not yet"))).await.unwrap_err();
    run(log, failing_at(0, Failure::reject("bad"))).await.unwrap();
    assert_eq!(model.sums().await, sums(&rates[1..]));

    log.dead_letters(RATES, TOTALS).redrive().await.unwrap();
    run(log, sound()).await.unwrap();
    log.seek_group(RATES, TOTALS, Start::Beginning).await.unwrap();
    run(log, sound()).await.unwrap();
    assert_eq!(model.sums().await, sums(&rates));

    run(log, failing_at(59, Failure::reject("bad")).rebuild()).await.unwrap();
    assert_eq!(model.sums().await, sums(&rates[..59]));
    here.destroy().await;
    there.destroy().await;
}

async fn two_processes_share_one_projector<F: Fixture>() {
    let ((fixture, one), rates) = (database::<F>().await, made_up(1000));
    let two = Database::open(fixture.url().unwrap()).await;
    one.log().append(RATES, rates.clone()).await.unwrap();
    one.log().create_group(RATES, TOTALS).await.unwrap();
    let work = async |it: &Database| run(it.log(), it.projector(|_: &[Record]| Ok(()))).await;
    tokio::try_join!(work(&one), work(&two)).unwrap();
    assert_eq!(one.sums().await, sums(&rates));
    fixture.destroy().await;
}

/// Asks in a transaction of its own, which it then commits or rolls back.
async fn first_time(
    database: &Database,
    group: &str,
    record: &Record,
    commit: bool,
) -> Result<bool> {
    let first;
    match database {
        Database::Sqlite(log) => {
            let mut connection = rusqlite::Connection::open(log.path()).unwrap();
            let tx = connection.transaction().unwrap();
            first = log.first_time(&tx, group, record)?;
            if commit { tx.commit() } else { tx.rollback() }.unwrap();
        }
        Database::Postgres(log) => {
            let mut tx = log.pool().begin().await.unwrap();
            first = log.first_time(&mut tx, group, record).await?;
            if commit { tx.commit().await } else { tx.rollback().await }.unwrap();
        }
        Database::Mongo(log) => {
            let mut tx = log.database().client().start_session().await.unwrap();
            tx.start_transaction().await.unwrap();
            first = log.first_time(&mut tx, group, record).await?;
            if commit { tx.commit_transaction().await } else { tx.abort_transaction().await }
                .unwrap();
        }
    }
    Ok(first)
}

async fn the_inbox_knows_what_was_committed_until_it_is_pruned<F: Fixture>() {
    let ((fixture, database), log) = (database::<F>().await, Log::memory());
    log.create_stream(RATES).await.unwrap();
    log.create_group(RATES, "$a'").await.unwrap();
    log.append(RATES, made_up(2)).await.unwrap();
    let records = log.query(RATES).by_position().await.unwrap();
    let first =
        async |group, at: usize, commit| first_time(&database, group, &records[at], commit).await;

    assert!(first("$a'", 0, false).await.unwrap());
    for (group, at) in [("$a'", 0), ("$a'", 1), ("b", 0)] {
        assert!(first(group, at, true).await.unwrap());
        assert!(!first(group, at, true).await.unwrap());
    }
    assert_eq!(first("\0", 0, true).await.unwrap_err().kind(), ErrorKind::Invalid);

    let settled = log.consumer(RATES, "$a'").await.unwrap().next().await.unwrap();
    settled.ack_confirmed().await.unwrap();
    let lag = log.lag(RATES, "$a'").await.unwrap();
    for (keep, expected) in [(Duration::MAX, 0), (Duration::ZERO, 1)] {
        let removed = match &database {
            Database::Sqlite(log) => log.prune_inbox(&lag, keep).await,
            Database::Postgres(log) => log.prune_inbox(&lag, keep).await,
            Database::Mongo(log) => log.prune_inbox(&lag, keep).await,
        };
        assert_eq!(removed.unwrap(), expected);
    }
    assert!(!first("$a'", 1, true).await.unwrap() && !first("b", 0, true).await.unwrap());
    fixture.destroy().await;
}

async fn the_inbox_levels_off_under_retention<F: Fixture>() {
    const HOLD: Duration = Duration::from_millis(100);
    let ((fixture, database), log) = (database::<F>().await, Log::memory());
    log.create_stream(RATES).await.unwrap();
    log.create_group(RATES, TOTALS).await.unwrap();
    log.append(RATES, made_up(5)).await.unwrap();
    let records = log.query(RATES).by_position().await.unwrap();
    // Says which events were new. The second is rejected after its work was done.
    let consume = async |rejected: u64| {
        let mut consumer = log.consumer(RATES, TOTALS).until_caught_up().await.unwrap();
        let mut new = Vec::new();
        while let Some(delivery) = consumer.next().await {
            let sequence = delivery.position().sequence();
            new.extend(
                first_time(&database, TOTALS, &delivery, true).await.unwrap().then_some(sequence),
            );
            if sequence == rejected { delivery.reject("bad") } else { delivery.ack() }
        }
        consumer.control().closed().await.unwrap();
        new
    };
    assert_eq!(consume(2).await, [1, 2, 3, 4, 5]);
    log.update_group(RATES, TOTALS).lease(HOLD).longest_hold(HOLD).await.unwrap();
    log.trim(RATES).keep(2).await.unwrap();
    sleep(HOLD * 2).await;

    // Noting any delivery sets the pruning off, even in a transaction that is rolled back.
    log.seek_group(RATES, TOTALS, Start::Beginning).await.unwrap();
    let delivery = log.consumer(RATES, TOTALS).await.unwrap().next().await.unwrap();
    first_time(&database, TOTALS, &delivery, false).await.unwrap();
    delivery.release();
    for trimmed in [&records[0], &records[2]] {
        let is_gone = async || first_time(&database, TOTALS, trimmed, false).await.unwrap_or(false);
        until("the row to go", is_gone).await;
    }
    let long = Duration::from_secs(30);
    log.update_group(RATES, TOTALS).lease(long).longest_hold(long).await.unwrap();
    log.dead_letters(RATES, TOTALS).redrive().await.unwrap();
    assert_eq!(consume(0).await, [0; 0]);
    log.close().await.unwrap();
    fixture.destroy().await;
}

/// Runs each test on a backend. Its second database, if it needs one, is a SQLite file.
macro_rules! on {
    ($backend:ident: $fixture:ty) => {
        mod $backend {
            use super::*;
            on! {
                @each $fixture:
                a_projector_killed_twenty_times_is_exact
                a_forward_killed_twenty_times_stores_each_event_once
                failures_roll_back_and_a_rebuild_starts_afresh
                two_processes_share_one_projector
                the_inbox_knows_what_was_committed_until_it_is_pruned
                the_inbox_levels_off_under_retention
            }
        }
    };
    (@each $fixture:ty: $($test:ident)+) => {
        $(#[tokio::test]
        async fn $test() {
            super::$test::<$fixture>().await;
        })+
    };
}

on!(sqlite: SqliteFile);
on!(postgres: PostgresSchema);
on!(mongo: MongoDatabase);

#[tokio::test]
async fn mongo_standalone_refuses_a_projector() {
    let (fixture, database) = database::<MongoStandalone>().await;
    let refused = run(database.log(), database.projector(|_: &[Record]| Ok(()))).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
    fixture.destroy().await;
}
