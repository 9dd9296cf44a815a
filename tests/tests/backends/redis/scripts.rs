//! What can go wrong in Lua.

use std::{process::Command, sync::Arc, time::Duration};

use rheo_core::{
    ErrorKind,
    prelude::*,
    store::{Batch, Ledgers, StreamId, StreamRef, Swap, Tag},
};
use rheo_tests::{
    faulty::FaultyStore,
    servers::{Redis, redis_connection},
    suite::data::{at, keyed, numbered, one, sequences},
    wait::{until, within},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{G, S, drain, fails, log_at};

#[tokio::test]
async fn an_append_that_would_fail_halfway_writes_nothing() {
    let server = Redis::start().await;
    let log = log_at(&server.url()).await;
    // Its first writes would work, and would make the events look like duplicates afterwards.
    server.run("ACL SETUSER default -zadd").await;
    fails(ErrorKind::Denied, "ZADD", log.append(S, numbered(0..3)).await);

    server.run("ACL SETUSER default +zadd").await;
    let answers = log.append(S, numbered(0..3)).await.unwrap();
    assert!(answers.iter().all(|answer| !answer.is_duplicate()));
    assert_eq!(drain(&log, Delivery::ack).await, [0, 1, 2]);
}

#[tokio::test]
async fn ids_and_tags_that_are_one_double_are_told_apart() {
    let server = Redis::start().await;
    let store = rheo_redis::connect(server.url()).await.unwrap().store();
    let spy = FaultyStore::new(store.clone());
    let log = Log::new(spy.clone());
    log.create_stream(S).await.unwrap();
    log.create_group(S, G).await.unwrap();
    log.append(S, [one(0)]).await.unwrap();
    drain(&log, Delivery::ack).await;
    let (mut catalog, mut ledger) = (spy.seen().catalog.unwrap(), spy.seen().ledger.unwrap());

    let (highest, next) = (i64::MAX, i64::MAX - 1);
    (catalog.blob.tag, ledger.blob.tag) = (Tag(highest), Tag(highest));
    let stream =
        StreamRef { id: StreamId(highest), name: "t".into(), partitions: 1, max_payload: 9 };
    store.create_stream(&stream, &catalog).await.unwrap();
    assert_eq!(store.swap_ledger(&stream, None, &ledger).await.unwrap(), Swap::Applied);

    assert_ne!(store.swap_catalog(&stream, Tag(next), &catalog).await.unwrap(), Swap::Applied);
    assert_ne!(store.swap_ledger(&stream, Some(Tag(next)), &ledger).await.unwrap(), Swap::Applied);
    let snapshot = store.snapshot(&stream, Ledgers::All, &[Tag(next)]).await.unwrap();
    assert_eq!((snapshot.catalog, &snapshot.ledgers[0].blob), (catalog.blob, &ledger.blob));
    let other = StreamRef { id: StreamId(next), ..stream };
    let batch = Arc::new(Batch::new(&other, [one(0)]).unwrap());
    fails(ErrorKind::NotFound, "deleted", store.append(&other, batch).await);
}

#[tokio::test]
async fn a_stream_that_starts_at_the_highest_sequence_is_numbered_and_trimmed_exactly() {
    const FLOOR: u64 = 1 << 52;
    let server = Redis::start().await;
    let store = rheo_redis::connect(server.url()).await.unwrap().store();
    let spy = FaultyStore::new(store.clone());
    Log::new(spy.clone()).create_stream(S).await.unwrap();
    let mut catalog = spy.seen().catalog.unwrap();
    let stream = StreamRef { id: StreamId(1), name: "t".into(), partitions: 1, max_payload: 9 };

    catalog.floors = vec![FLOOR + 1];
    fails(ErrorKind::Invalid, "the limit", store.create_stream(&stream, &catalog).await);
    catalog.floors = vec![FLOOR];
    store.create_stream(&stream, &catalog).await.unwrap();
    store.append(&stream, Arc::new(Batch::new(&stream, numbered(0..3)).unwrap())).await.unwrap();

    catalog.floors = vec![FLOOR + 1];
    store.swap_catalog(&stream, catalog.blob.tag, &catalog).await.unwrap();
    assert_eq!(store.delete_events(&stream, Position::new(0, FLOOR + 1), 9).await.unwrap(), 1);
    let left = store.scan(&stream, 0, &[1..=FLOOR * 4], usize::MAX).await.unwrap();
    assert_eq!(sequences(&left), [FLOOR + 2, FLOOR + 3]);
}

/// The index has a key's events by their times, and only those that are out of order are noted apart.
#[tokio::test]
async fn a_condition_finds_a_keys_last_event_whatever_the_times_were() {
    let server = Redis::start().await;
    let log = log_at(&server.url()).await;
    let mut last: [Option<Position>; 2] = [None; 2];
    let far = at(200_000_000_000);
    // No double tells the last two apart.
    let times = [at(5), at(5), at(9), at(-7), at(9), at(8), far + Duration::from_micros(1), far];
    for (time, n) in times.into_iter().flat_map(|time| [time; 2]).zip(0u64..) {
        let (key, last) = (["a", "a\u{1}"][n as usize % 2], &mut last[n as usize % 2]);
        let append = log.append(S, [one(n).with_key(key).with_time(time)]);
        let answers = match *last {
            Some(position) => append.if_last(key, position).await,
            None => append.if_new(key).await,
        };
        *last = Some(answers.unwrap()[0].position());
    }

    log.delete_group(S, G).await.unwrap();
    log.trim(S).keep(1).await.unwrap();
    log.append(S, keyed("a", 100..101)).if_new("a").await.unwrap();
    log.append(S, keyed("a\u{1}", 101..102)).if_last("a\u{1}", last[1].unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_program_that_starts_while_memory_is_full_can_do_all_that_makes_room() {
    let server = Redis::start().await;
    log_at(&server.url()).await.append(S, keyed("ann", 0..9)).await.unwrap();
    server.run("CONFIG SET maxmemory 1").await;

    let log = log_at(&server.url()).await;
    fails(ErrorKind::Full, "memory", log.create_stream("another").await);
    assert_eq!(drain(&log, |it| it.reject("no")).await.len(), 9);
    assert_eq!(log.erase(S, "ann").await.unwrap(), 9);
    assert_eq!(log.dead_letters(S, G).limit(4).discard().await.unwrap(), 4);
    log.delete_group(S, G).await.unwrap();
    assert_eq!(log.trim(S).keep(0).await.unwrap().events, 9);
    log.delete_stream(S).await.unwrap();
    assert_eq!(server.ask::<Vec<String>>("KEYS *").await, ["rheo:log"]);
}

#[tokio::test]
async fn a_key_that_somebody_else_has_changed_is_reported() {
    let server = Redis::start().await;
    let key = "rheo:{s}:ids";
    for harm in
        [vec![format!("DEL {key}")], vec![format!("DEL {key}"), format!("XADD {key} * a b")]]
    {
        let log = log_at(&server.url()).await;
        log.append(S, [one(0)]).await.unwrap();
        for command in &harm {
            server.run(command).await;
        }
        fails(ErrorKind::Diverged, key, log.append(S, [one(0)]).await);
        fails(ErrorKind::Diverged, key, log.query(S).await);
        log.delete_stream(S).await.unwrap();
    }
    assert_eq!(server.ask::<Vec<String>>("KEYS *").await, ["rheo:log"]);
}

#[tokio::test]
async fn an_erased_payload_is_in_no_file_that_redis_writes_afterwards() {
    let server = Redis::start_with("rdbcompression no").await;
    let log = log_at(&server.url()).await;
    let event = |n: u64| {
        let key = if n.is_multiple_of(2) { "ann" } else { "bob" };
        Event::bytes("t", format!("secret-of-{key}")).with_id(n.to_string()).with_key(key)
    };
    log.append(S, (0..100).map(event)).await.unwrap();
    drain(&log, |it| it.reject("no")).await;
    assert!(log.erase(S, "ann").with_report().await.unwrap().in_journal);

    server.run("BGREWRITEAOF").await;
    let is_found = |text: &str| {
        let grep = Command::new("grep").args(["-rqaF", text]).arg(server.data_dir()).output();
        grep.unwrap().status.success()
    };
    until("the rewrite", async || server.info("aof_rewrite_in_progress").await == "0").await;
    until("the old files to go", async || !is_found("secret-of-ann")).await;
    assert!(is_found("secret-of-bob"));
}

/// The time that a script takes would be a matter of luck, so this counts its commands.
#[tokio::test]
async fn no_script_does_more_because_the_stream_is_long() {
    const EVENTS: u64 = 20_000;
    const MOST_COMMANDS: usize = 8000;
    let server = Redis::start().await;
    let log = log_at(&server.url()).await;
    let key = |n: u64| if n.is_multiple_of(2) { "hot".to_owned() } else { n.to_string() };
    log.append(S, (0..EVENTS).map(|n| one(n).with_key(key(n)))).await.unwrap();

    let mut monitor = BufReader::new(TcpStream::connect(server.address()).await.unwrap());
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut lines = monitor.lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "+OK");

    let query = || log.query(S);
    assert_eq!(query().event_type("rare").count().await.unwrap(), 0);
    assert_eq!(query().key("hot").by_position().count().await.unwrap(), EVENTS / 2);
    assert_eq!(query().by_position().descending().await.unwrap().len() as u64, EVENTS);
    assert_eq!(query().per_key().count().await.unwrap(), EVENTS / 2 + 1);
    drain(&log, |it| it.reject("no")).await;
    assert_eq!(log.erase(S, "hot").await.unwrap(), EVENTS / 2);
    log.delete_group(S, G).await.unwrap();
    assert_eq!(log.trim(S).keep(0).await.unwrap().events, EVENTS);
    // Each key is left with only the empty entry that keeps it in being.
    let mut connection = redis_connection(&server.url()).await;
    for (count, part) in [("HLEN", "events"), ("HLEN", "ids"), ("ZCARD", "index")] {
        let mut command = redis::cmd(count);
        let left = command.arg(format!("rheo:{{s}}:{part}")).query_async::<u64>(&mut connection);
        assert_eq!(left.await.unwrap(), 1, "{part}");
    }
    server.run("ECHO the-end").await;

    let (mut commands, mut most) = (0, 0);
    loop {
        let line = within("a command", lines.next_line()).await.unwrap().unwrap();
        if line.contains("the-end") {
            break;
        }
        commands = if line.contains(" lua] ") { commands + 1 } else { 0 };
        most = most.max(commands);
    }
    assert!((1..=MOST_COMMANDS).contains(&most), "one script ran {most} commands");
}
