//! What the server does to answer a read, and what people see there.

use mongodb::{
    Database,
    bson::{Document, doc},
};
use rheo_mongo::{
    MongoLog,
    prelude::*,
    store::{DeadRow, DeadSource, DeathId, GroupId, Ledgers},
};

use super::{
    events, finish, log_at,
    spy::{Spy, name},
    stream, url,
};
use crate::parked;

const EVENTS: i64 = 2000;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Four partitions, and five hundred events at each of four times.
async fn filled() -> (Spy, MongoLog) {
    let (spy, log) = Spy::open(&url().await).await;
    log.create_stream("s").partitions(4).await.unwrap();
    let event = |n| {
        Event::raw_json(format!("t{}", n % 5), format!(r#"{{"a":{{"n":{n}}}}}"#))
            .unwrap()
            .with_id(format!("{n}"))
            .with_key(format!("k{}", n % 11))
            .with_correlation(format!("c{}", n % 7))
            .with_causation(format!("d{}", n % 3))
            .with_time(at(n / 500))
    };
    log.append("s", (0..EVENTS).map(event)).await.unwrap();
    (spy, log)
}

/// The server's account of running the last read of events again.
async fn explain(database: &Database, spy: &Spy) -> Document {
    let is_read =
        |command: &Document| command.get_str("find").is_ok_and(|of| of.contains("events"));
    explain_find(database, spy.take().into_iter().rfind(is_read).unwrap()).await
}

async fn explain_find(database: &Database, sent: Document) -> Document {
    let kept = ["find", "filter", "sort", "skip", "limit", "hint", "projection"];
    let find: Document =
        sent.into_iter().filter(|(name, _)| kept.contains(&name.as_str())).collect();
    let explain = doc! { "explain": find, "verbosity": "executionStats" };
    database.run_command(explain).await.unwrap().get_document("executionStats").unwrap().clone()
}

/// Asserts that the last read looked at little that it did not return, and says if it sorted.
async fn sorted_in_memory(log: &MongoLog, spy: &Spy) -> bool {
    let stats = explain(log.database(), spy).await;
    let count = |name| stats.get_i32(name).unwrap();
    let examined = count("totalKeysExamined").max(count("totalDocsExamined"));
    assert!(count("nReturned") > 0 && examined <= count("nReturned") + 10, "{stats}");
    stats.to_string().contains(r#""stage": "SORT""#)
}

#[tokio::test]
async fn look_ups_walk_an_index_in_order() {
    let (spy, log) = filled().await;
    for filter in [
        Filter::new(),
        Filter::new().key("k3"),
        Filter::new().event_type("t2"),
        Filter::new().correlation("c1"),
        Filter::new().causation("d1"),
        Filter::new().from(at(1)).to(at(3)),
        Filter::new().key("k3").from(at(1)),
    ] {
        let oldest_first = || log.query("s").matching(filter.clone());
        for query in [&oldest_first as &dyn Fn() -> _, &|| oldest_first().descending()] {
            let first = query().page(30).await.unwrap();
            assert!(!sorted_in_memory(&log, &spy).await, "{filter}");
            // The second page starts amid events of one time.
            query().resume(first.next.unwrap()).page(30).await.unwrap();
            assert!(!sorted_in_memory(&log, &spy).await, "{filter}");
        }
        oldest_first().as_of(at(2)).await.unwrap().unwrap();
        assert!(!sorted_in_memory(&log, &spy).await, "{filter}");
    }
    finish(log).await;
}

#[tokio::test]
async fn a_keys_next_events_by_position_cost_little_however_many_or_far_apart_they_are() {
    let (spy, log) = Spy::open(&url().await).await;
    log.create_stream("s").await.unwrap();
    let mut events = futures::stream::iter(parked::events().map(Ok));
    log.appender("s").await.unwrap().send_all(&mut events).await.unwrap();
    let stream = stream(&log).await;
    for (select, count) in parked::queries() {
        spy.take();
        assert_eq!(log.store().query(&stream, &select).await.unwrap().records.len(), count);
        let mut examined = 0;
        for sent in spy.take().into_iter().filter(|sent| name(sent) == "find") {
            let stats = explain_find(log.database(), sent).await;
            let count = |name| stats.get_i32(name).unwrap();
            examined += count("totalKeysExamined").max(count("totalDocsExamined"));
        }
        assert!((1..=parked::ROWS as i32).contains(&examined), "{select:?}: {examined}");
    }
    finish(log).await;
}

#[tokio::test]
async fn look_up_by_id_probes_each_partition_once() {
    let (spy, log) = filled().await;
    assert_eq!(log.query("s").id("77").count().await.unwrap(), 1);
    // It sorts, but a partition has at most one event to sort.
    sorted_in_memory(&log, &spy).await;
    finish(log).await;
}

#[tokio::test]
async fn indexed_field_is_found_without_a_scan() {
    let (spy, log) = filled().await;
    let (store, stream) = (log.store(), stream(&log).await);
    for _ in 0..2 {
        store.index_field(&stream, &Field::new("a.n")).await.unwrap();
    }
    // The server cannot copy this one, and the index must not hide it.
    let opaque = Event::raw_json("t", r#"{"a":{"n":1e999,"n":1500}}"#).unwrap();
    log.append("s", [opaque]).await.unwrap();

    assert_eq!(log.query("s").field(Field::new("a.n").eq(1500)).count().await.unwrap(), 2);
    sorted_in_memory(&log, &spy).await;
    finish(log).await;
}

#[tokio::test]
async fn no_payload_makes_an_index_refuse_an_event() {
    let log = log_at(&url().await).await;
    log.store().index_field(&stream(&log).await, &Field::new("a.0")).await.unwrap();
    let many = format!(r#"{{"a":{{"0":{:?}}}}}"#, Vec::from_iter(0..110_000));
    let payloads = [r#"{"a":[{"0":1}]}"#.to_owned(), r#"{"a":{"0":1}}"#.to_owned(), many];
    log.append("s", payloads.map(|json| Event::raw_json("t", json).unwrap())).await.unwrap();

    assert_eq!(log.query("s").field(Field::new("a.0").exists()).count().await.unwrap(), 2);
    finish(log).await;
}

#[tokio::test]
async fn poll_is_one_command_that_reads_one_event_a_partition() {
    let (spy, log) = filled().await;
    let (database, stream) = (log.database(), stream(&log).await);
    let collection = events(database).await;
    spy.take();
    let snapshot = log.store().snapshot(&stream, Ledgers::All, &[]).await.unwrap();
    assert_eq!(snapshot.heads.iter().sum::<u64>(), EVENTS as u64);

    // The hint that follows an append may still be on its way.
    let sent: Vec<_> = spy.take().into_iter().filter(|command| name(command) != "update").collect();
    let [poll] = &sent[..] else { panic!("{sent:?}") };
    let heads = poll.get_array("pipeline").unwrap().last().unwrap().as_document().unwrap();
    let heads = heads.get_document("$unionWith").unwrap().get("pipeline").unwrap();
    let aggregate = doc! { "aggregate": collection.name(), "pipeline": heads, "cursor": {} };
    let plan = database.run_command(doc! { "explain": aggregate }).await.unwrap().to_string();
    assert!(plan.contains("DISTINCT_SCAN"), "{plan}");
    finish(log).await;
}

#[tokio::test]
async fn events_can_be_read_and_searched_with_plain_commands() {
    let log = log_at(&url().await).await;
    let json = r#"{"quote": {"rate": 2.50}, "a.b": 1}"#;
    log.append("s", [Event::raw_json("tick", json).unwrap().with_key("EUR")]).await.unwrap();

    let filter = doc! { "key": "EUR", "data.quote.rate": { "$gt": 2 }, "data.a%2Eb": 1 };
    let found = events(log.database()).await.find_one(filter).await.unwrap().unwrap();
    assert_eq!((found.get_str("type"), found.get_str("payload")), (Ok("tick"), Ok(json)));
    finish(log).await;
}

#[tokio::test]
async fn dead_letters_are_listed_and_counted_without_reading_tombstones() {
    let (spy, log) = filled().await;
    let (store, stream, group) = (log.store(), stream(&log).await, GroupId(1));
    let dead = |record| DeadRow {
        record,
        death: DeathId(1),
        attempts: 0,
        reason: "".into(),
        died_at: 0,
        source: DeadSource::Listed,
    };
    let letters: Vec<_> =
        log.query("s").by_position().await.unwrap().into_iter().map(dead).collect();
    store.put_dead(&stream, group, &letters).await.unwrap();
    let removed: Vec<_> = letters[..letters.len() - 1].iter().map(DeadRow::key).collect();
    store.remove_dead(&stream, group, &removed).await.unwrap();

    spy.take();
    assert_eq!(store.list_dead(&stream, group, None, 10, 1 << 20).await.unwrap().len(), 1);
    assert_eq!(store.count_dead(&stream).await.unwrap()[0].count, 1);
    let reads: Vec<_> = spy.take().into_iter().filter(|sent| name(sent) != "update").collect();
    assert_eq!(reads.len(), 2);
    // The count needs no document at all.
    for (sent, documents) in reads.into_iter().zip([1, 0]) {
        let kept = ["find", "aggregate", "filter", "pipeline", "cursor", "sort", "limit", "hint"];
        let read: Document = sent.into_iter().filter(|(name, _)| kept.contains(&&**name)).collect();
        let explain = doc! { "explain": read, "verbosity": "executionStats" };
        let plan = log.database().run_command(explain).await.unwrap().to_string();
        assert!(plan.contains(r#""totalKeysExamined": 1,"#), "{plan}");
        assert!(plan.contains(&format!(r#""totalDocsExamined": {documents},"#)), "{plan}");
    }
    finish(log).await;
}
