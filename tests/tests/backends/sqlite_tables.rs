//! What is in the file: the views, the indexes, and what is left after a delete.

use std::time::Duration;

use futures::FutureExt;
use rheo_sqlite::{Query, prelude::*};
use rheo_tests::wait::within;
use serde_json::json;

use crate::sqlite_file::{Folder, event};

#[tokio::test]
async fn the_views_show_names_and_readable_values() {
    let folder = Folder::new();
    let log = folder.log().await;
    log.create_stream("fx").partitions(8).await.unwrap();
    log.create_group("fx", "risk").await.unwrap();
    let rate = |id: &str, time: &str| {
        let event = Event::raw_json("rate", r#"{"rate": 1.10}"#).unwrap();
        event.with_id(id).with_key("abc").with_time(time.parse().unwrap())
    };
    let rates = [rate("a", "1969-12-31T23:59:59.25Z"), rate("b", "2008-09-15T13:04:00.000001Z")];
    log.append("fx", rates).await.unwrap();
    log.create_group("fx", "late").start(Start::End).await.unwrap();
    let mut consumer = log.consumer("fx", "risk").await.unwrap();
    consumer.next().await.unwrap().reject("too old");
    consumer.next().await.unwrap().snooze(Duration::from_secs(3600));
    log.close().await.unwrap();

    let rows = |columns: &str, from: &str| {
        let lines = format!("SELECT concat_ws(' ', {columns}) AS line FROM {from}");
        folder.value::<String>(&format!(
            "SELECT group_concat(line, '; ' ORDER BY line) FROM ({lines})"
        ))
    };
    assert_eq!(
        rows("stream, partition, sequence, id, time, payload", "rheo_events"),
        r#"fx 7 1 a 1969-12-31T23:59:59.250000Z {"rate": 1.10}; fx 7 2 b 2008-09-15T13:04:00.000001Z {"rate": 1.10}"#
    );
    assert_eq!(
        rows(
            "stream, group_name, partition, head, frontier, lag, dead",
            "rheo_partition_lag WHERE head > 0"
        ),
        "fx late 7 2 2 0 0; fx risk 7 2 1 1 1"
    );
    assert_eq!(
        rows("stream, group_name, sequence, id, reason, payload ->> 'rate'", "rheo_dead_letters"),
        "fx risk 1 a too old 1.1"
    );
}

#[tokio::test]
async fn a_deleted_stream_leaves_nothing_for_the_one_that_takes_its_numbers() {
    let folder = Folder::new();
    let log = folder.log().await;
    for name in ["large", "crashed", "kept"] {
        log.create_stream(name).partitions(2).await.unwrap();
        log.create_group(name, "g").await.unwrap();
        log.append(name, (0..5000).map(event)).await.unwrap();
    }
    let store = log.store();
    let large = store.load_stream("large").await.unwrap().unwrap().stream;
    store.index_field(&large, &Field::new("n")).await.unwrap();
    let mut consumer = log.consumer("large", "g").await.unwrap();
    consumer.next().await.unwrap().reject("no");
    consumer.control().begin_close(Duration::ZERO);
    consumer.control().closed().await.unwrap();
    // As a process leaves it that dies after the first step of a delete.
    let unname = "DELETE FROM rheo_groups WHERE stream = 3;
                  UPDATE rheo_streams SET id = NULL, name = NULL WHERE name = 'crashed'";
    folder.connect().execute_batch(unname).unwrap();

    log.delete_stream("large").await.unwrap();
    for (rows, expected) in [
        ("rheo_records", 5000),
        ("rheo_streams", 2),
        ("rheo_partitions", 3),
        ("rheo_groups", 1),
        ("rheo_ledgers", 0),
        ("rheo_dead", 0),
        ("sqlite_schema WHERE name LIKE 'rheo_records_by_field%'", 0),
    ] {
        assert_eq!(
            folder.value::<i64>(&format!("SELECT count(*) FROM {rows}")),
            expected,
            "{rows}"
        );
    }
    log.create_stream("next").partitions(4).await.unwrap();
    assert_eq!(folder.value::<i64>("SELECT number FROM rheo_streams WHERE name = 'next'"), 1);
    assert_eq!(log.query("next").count().await.unwrap(), 0);
}

#[tokio::test]
async fn another_process_wakes_only_the_streams_that_it_changed() {
    let folder = Folder::new();
    let (writer, reader) = (folder.log().await, folder.log().await.store());
    writer.create_stream("quiet").await.unwrap();
    let watch = async |name| {
        let mut watch = reader.watch(&reader.load_stream(name).await.unwrap().unwrap().stream);
        within("the hint that a new watcher gets", watch.changed()).await;
        watch
    };
    let (mut busy, mut quiet) = (watch("s").await, watch("quiet").await);
    writer.append("s", [event(1)]).await.unwrap();
    within("the hint of an append", busy.changed()).await;
    writer.create_group("s", "g").await.unwrap();
    within("the hint of a new group", busy.changed()).await;
    writer.delete_stream("s").await.unwrap();
    within("the hint of a delete", busy.changed()).await;
    assert!(quiet.changed().now_or_never().is_none());
}

/// The planner's choice depends on the page size and on how many rows match, so both vary.
#[tokio::test]
async fn every_plan_gives_the_answer_that_the_memory_store_gives() {
    let mut random = fastrand::Rng::with_seed(7);
    let at = |micros| Timestamp::from_microsecond(micros).unwrap();
    // Low numbers are common and high ones rare.
    let skewed = |random: &mut fastrand::Rng| random.u32(..8).min(random.u32(..8));
    let events: Vec<Event> = (0..400)
        .map(|n| {
            let payload = json!({ "n": skewed(&mut random), "m": skewed(&mut random).to_string() });
            Event::json(format!("t{}.x", skewed(&mut random)), &payload)
                .unwrap()
                .with_id(n.to_string())
                .with_key(format!("k{}.{}", skewed(&mut random), n % 2))
                .with_correlation(skewed(&mut random).to_string())
                .with_time(at(random.i64(-10..10)))
        })
        .collect();
    let folder = Folder::new();
    let (sqlite, memory) = (folder.log().await, Log::memory());
    for log in [&*sqlite, &memory] {
        log.create_stream("q").partitions(3).await.unwrap();
        log.append("q", events.clone()).await.unwrap();
    }
    let stream = sqlite.store().load_stream("q").await.unwrap().unwrap().stream;
    sqlite.store().index_field(&stream, &Field::new("n")).await.unwrap();

    let mut found = 0;
    for _ in 0..300 {
        let filter = (0..random.u8(..3)).fold(Filter::new(), |filter, _| {
            let n = random.u32(..8);
            let mut position = || Position::new(random.u32(..4), random.u64(..150));
            let positions = position()..=position();
            match random.u8(..11) {
                0 => filter.key(format!("k{n}.0")),
                1 => filter.key_like(format!("k{n}.*")),
                2 => filter.event_type(format!("t{n}.x")),
                3 => filter.type_like(format!("t{n}.>")),
                4 => filter.id(n.to_string()),
                5 => filter.correlation(n.to_string()),
                6 => filter.from(at(n.into())),
                7 => filter.to(at(-i64::from(n))),
                8 => filter.positions(positions),
                9 => filter.field(Field::new("n").ge(n)),
                _ => filter.field(Field::new("m").eq(n.to_string())),
            }
        });
        let (by_position, descending, size) = (random.bool(), random.bool(), random.usize(1..40));
        let query = |log: &Log| {
            let query = log.query("q").matching(filter.clone());
            let query = if by_position { query.by_position() } else { query };
            if descending { query.descending() } else { query }
        };
        let expected = first_pages(|| query(&memory), size).await;
        assert_eq!(first_pages(|| query(&sqlite), size).await, expected, "{filter}");
        found += expected.len();
    }
    assert!(found > 5000, "only {found} rows were compared");
}

async fn first_pages(query: impl Fn() -> Query, size: usize) -> Vec<Position> {
    let (mut positions, mut next) = (Vec::new(), query());
    for _ in 0..4 {
        let page = next.page(size).await.unwrap();
        positions.extend(page.records.iter().map(Record::position));
        let Some(bookmark) = page.next else { break };
        next = query().resume(bookmark);
    }
    positions
}
