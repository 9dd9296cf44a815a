//! Taking over a Redis Stream.

use rheo_core::{ErrorKind, prelude::*};
use rheo_redis::NativeStream;
use rheo_tests::{
    servers::{Redis, redis_connection},
    wait::within,
};

use super::{S, add_the_manuals_user, fails, the_manuals_command};

/// The ids of all that a group has.
async fn owed(log: &Log, group: &str) -> Vec<String> {
    let consumer = log.consumer(S, group).until_caught_up().await.unwrap();
    let acked = consumer.map(|delivery| (delivery.id().to_owned(), delivery.ack()).0);
    within("the group to drain", acked.collect()).await
}

#[tokio::test]
async fn entries_become_events_with_all_their_fields() {
    let server = Redis::start_with("appendonly no").await;
    server.run("XADD old 1700000000123-0 who ann z 1 kind placed z 2").await;
    let mut binary = redis::cmd("XADD");
    binary.arg("old").arg("18446744073709551615-0").arg("é\"").arg(&[0_u8, 255][..]);
    binary.exec_async(&mut redis_connection(&server.url()).await).await.unwrap();
    let source =
        NativeStream::new(server.url(), "old").unwrap().key_field("who").type_field("kind");
    let log = Log::memory();
    assert_eq!(source.copy_to(&log, S).await.unwrap().appended, 2);

    let records = log.query(S).by_position().await.unwrap();
    let shown = Vec::from_iter(records.iter().map(|it| (it.id(), it.event_type(), it.key())));
    let expected = [
        ("old/1700000000123-0", "placed", Some("ann")),
        ("old/18446744073709551615-0", "old", None),
    ];
    assert_eq!(shown, expected);
    assert_eq!(records[0].time().as_millisecond(), 1_700_000_000_123);
    assert_eq!(records[0].payload(), br#"{"who":"ann","z":"1","kind":"placed","z":"2"}"#);
    assert_eq!(records[1].payload(), r#"{"é\"":{"base64":"AP8="}}"#.as_bytes());

    let missing = NativeStream::new(server.url(), "none").unwrap();
    fails(ErrorKind::NotFound, "\"none\"", missing.copy_to(&log, "other").await);
    assert_eq!(log.streams().await.unwrap().len(), 1);
}

#[tokio::test]
async fn each_group_goes_on_from_the_first_entry_that_it_has_not_acked() {
    let server = Redis::start().await;
    let mut entries = redis::pipe();
    for n in 1..=2500 {
        entries.cmd("XADD").arg("old").arg(format!("5-{n}")).arg("n").arg(n);
    }
    entries.exec_async(&mut redis_connection(&server.url()).await).await.unwrap();
    let source = || NativeStream::new(server.url(), "old").unwrap();
    let log = rheo_redis::connect(server.url()).await.unwrap();
    for command in [
        "XGROUP CREATE old new 0",
        "XGROUP CREATE old busy 5-2490",
        "XREADGROUP GROUP busy worker COUNT 5 STREAMS old >",
        "XACK old busy 5-2491 5-2492 5-2494",
    ] {
        server.run(command).await;
    }
    assert_eq!(source().events_only().copy_to(&log, S).await.unwrap().appended, 2500);
    assert!(log.groups(S).await.unwrap().is_empty());

    server.run("XADD old 5-2501 n 2501").await;
    server.run("XTRIM old MAXLEN 2001").await;
    server.run("XGROUP CREATE old done $").await;
    let totals = source().copy_to(&log, S).await.unwrap();
    assert_eq!((totals.appended, totals.duplicates), (1, 2000));
    for (group, first) in [("new", 1), ("busy", 2493), ("done", 2502)] {
        let expected = Vec::from_iter((first..=2501).map(|n| format!("old/5-{n}")));
        assert_eq!(owed(&log, group).await, expected, "{group}");
    }
    // A group that has gone on in its new home is left alone.
    source().copy_to(&log, S).await.unwrap();
    assert!(owed(&log, "busy").await.is_empty());
    assert_eq!(server.ask::<u64>("XLEN old").await, 2001);
}

#[tokio::test]
async fn a_user_who_may_not_read_the_stream_is_told_the_rights_that_are_enough() {
    let server = Redis::start().await;
    server.run("XADD orders 1-1 n 1").await;
    server.run("XGROUP CREATE orders billing 0").await;
    add_the_manuals_user(&server).await;
    let url = format!("redis://rheo:secret@{}", server.address());
    let (source, log) = (NativeStream::new(url, "orders").unwrap(), Log::memory());
    let rights = the_manuals_command("%R~").strip_prefix("ACL SETUSER rheo ").unwrap();
    fails(ErrorKind::Denied, &format!("`{rights}`"), source.copy_to(&log, S).await);

    server.run(&format!("ACL SETUSER rheo resetkeys -@all {rights}")).await;
    source.copy_to(&log, S).await.unwrap();
    assert_eq!(owed(&log, "billing").await, ["orders/1-1"]);
}
