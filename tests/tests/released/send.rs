//! Public futures and streams are `Send`. A signature need not say so, so the listing cannot see it.
//! These functions are checked by compiling them.

#![expect(dead_code, reason = "nothing here is meant to run")]

use std::{future::ready, time::Duration};

use rheo_core::{Error, Manifest, Result, Runner, prelude::*};
use rheo_mongo::MongoLog;
use rheo_postgres::PostgresLog;
use rheo_sqlite::SqliteLog;

/// Each is awaited in a task, so that what it yields is held to the rule as well.
macro_rules! spawnable {
    ($($future:expr),+ $(,)?) => { $(is_send(async { $future.await });)+ };
}

fn is_send(_: impl Future<Output: Send> + Send) {}

fn handle(log: Log, appender: Appender, runner: Runner, manifest: Manifest, event: fn() -> Event) {
    let (query, dead) = (|| log.query(""), || log.dead_letters("", ""));
    spawnable![log.create_stream(""), log.stream(""), log.streams(), log.delete_stream("")];
    spawnable![log.create_group("", ""), log.group("", ""), log.groups("")];
    spawnable![log.update_group("", ""), log.delete_group("", ""), log.lag("", ""), log.lags("")];
    spawnable![log.pause_group("", ""), log.resume_group("", ""), log.explain("", "")];
    spawnable![log.append("", [event()]), log.appender(""), appender.append(event())];
    spawnable![log.consumer("", ""), log.tail(""), log.runner(""), log.export("")];
    spawnable![log.import("", manifest, futures::stream::empty::<Result<Record>>())];
    spawnable![
        log.retain(""),
        log.trim(""),
        log.erase("", ""),
        log.index_field("", Field::new(""))
    ];
    spawnable![log.retain("").dry_run(), log.trim("").dry_run(), log.erase("", "").dry_run()];
    spawnable![log.seek_group("", "", Start::End), log.seek_group("", "", Start::End).dry_run()];
    spawnable![log.reclaim("", ""), log.reclaim("", "").dry_run(), log.pending("", "")];
    spawnable![log.reject("", "", ""), log.reject("", "", "").dry_run()];
    spawnable![query(), query().page(1), query().first(), query().as_of(Timestamp::MIN)];
    spawnable![query().count(), query().into_stream().next()];
    spawnable![dead(), dead().count(), dead().redrive(), dead().discard()];
    spawnable![log.failed(), log.close(), log.close_within(Duration::ZERO)];
    spawnable![runner.halted(), runner.finished(), runner.close()];
}

fn pipelines(consumer: fn() -> Consumer, batch: Batch, appender: Appender) {
    let (control, long) = (consumer().control(), Duration::ZERO);
    let derive = |(), _: &Record| Ok(None);
    let service = tower::service_fn(|_: Record| ready(Ok::<(), Error>(())));
    spawnable![control.closed(), control.run_until(ready(()), ready(()), long)];
    spawnable![consumer().decode::<u8>().map_value(drop).filter_or_ack(|_| true).count()];
    spawnable![consumer().breaker(1, long).handle(1, |(), _| ready(Ok(())))];
    spawnable![consumer().route(1, Routes::new()), consumer().serve(1, service, Verdict::from)];
    spawnable![consumer().pipe(appender.clone(), "", derive), batch.pipe(&appender, "", derive)];
    spawnable![consumer().batches(1, long).pipe(appender.clone(), "", derive)];
    spawnable![consumer().in_batches(1).handle(1, |_| ready(Ok(())))];
}

fn sqlite(log: SqliteLog, lag: rheo_core::Lag) {
    spawnable![rheo_sqlite::open(""), log.prune_inbox(&lag, Duration::ZERO)];
}

fn postgres(log: PostgresLog, mut tx: sqlx::PgConnection, record: Record, lag: rheo_core::Lag) {
    spawnable![
        rheo_postgres::connect(""),
        rheo_postgres::Options::new().with_pool(log.pool().clone())
    ];
    spawnable![log.append_in(&mut tx, "", []), log.first_time(&mut tx, "", &record)];
    spawnable![log.add_capture("", ""), log.captures(), log.remove_capture("")];
    spawnable![log.prune_inbox(&lag, Duration::ZERO)];
}

fn wal(captures: rheo_wal::Captures) {
    spawnable![captures.add("", ""), captures.list(), captures.remove("")];
    spawnable![captures.run(), captures.watch(|_| {})];
}

fn mongo(log: MongoLog, mut tx: mongodb::ClientSession, record: Record, lag: rheo_core::Lag) {
    let database = log.database().clone();
    spawnable![rheo_mongo::connect(""), rheo_mongo::Options::new().with_database(database)];
    spawnable![log.append_in(&mut tx, "", []), log.first_time(&mut tx, "", &record)];
    spawnable![log.prune_inbox(&lag, Duration::ZERO)];
}

fn redis(log: Log, source: rheo_redis::NativeStream) {
    spawnable![rheo_redis::connect(""), source.copy_to(&log, "")];
}
