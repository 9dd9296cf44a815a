//! Races between writers that hold no lock.

use futures::future::join_all;
use mongodb::bson::{Document, doc};
use rheo_mongo::{ErrorKind, MongoLog, limits, prelude::*};

use super::{events, finish, keyed, log_at, numbered, spy::Spy, standalone_url, stored, trim, url};

/// Appends 100 to 119, and trims all but the last five events.
async fn fill_and_trim(log: &MongoLog) {
    log.append("s", numbered(100..120)).await.unwrap();
    trim(log, 15).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writer_that_stalls_into_a_trimmed_range_loses_nothing() {
    // Two events fit below the floor, and thirty run into the row that the trim left there.
    for count in [1, 2, 30] {
        for url in [url().await, standalone_url().await] {
            let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
            let mut stall = spy.stall("insert");
            let sink = slow.appender("s").await.unwrap();
            let append =
                tokio::spawn(futures::stream::iter(numbered(0..count)).map(Ok).forward(sink));
            stall.reached().await;
            fill_and_trim(&log).await;
            drop(stall);

            append.await.unwrap().unwrap();
            let last = log.query("s").by_position().descending().first().await.unwrap().unwrap();
            assert_eq!(last.position().sequence(), 20 + count);
            assert_eq!(stored(&log).await, Vec::from_iter((115..120).chain(0..count)));
            finish(log).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn row_left_in_a_trimmed_range_is_no_duplicate() {
    let url = url().await;
    let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
    let mut before_insert = spy.stall("insert");
    let append = tokio::spawn(slow.append("s", numbered(0..1)).into_future());
    before_insert.reached().await;
    fill_and_trim(&log).await;
    // The writer inserts below the floor, and freezes again before it can find that out.
    let mut before_check = spy.stall("find");
    drop(before_insert);
    before_check.reached().await;

    let resent = log.append("s", numbered(0..1)).await.unwrap()[0];
    assert_eq!((resent.position().sequence(), resent.is_duplicate()), (21, false));
    drop(before_check);
    assert_eq!(append.await.unwrap().unwrap()[0].position(), resent.position());
    assert_eq!(stored(&log).await, [115, 116, 117, 118, 119, 0]);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn batch_that_is_partly_trimmed_at_once_is_not_appended_again() {
    let url = url().await;
    let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
    slow.append("s", numbered(0..1)).await.unwrap();
    let mut before_check = spy.stall("find");
    let append = tokio::spawn(slow.append("s", numbered(1..20)).into_future());
    before_check.reached().await;
    trim(&log, 17).await;
    drop(before_check);

    append.await.unwrap().unwrap();
    assert_eq!(stored(&log).await, [17, 18, 19]);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn condition_is_checked_again_after_a_lost_race() {
    for (rival, expected) in [("k", Err(ErrorKind::Conflict)), ("other", Ok(2))] {
        for url in [url().await, standalone_url().await] {
            let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
            let mut stall = spy.stall("update");
            let append = tokio::spawn(slow.append("s", keyed("k", 0..2)).if_new("k").into_future());
            stall.reached().await;
            log.append("s", keyed(rival, 9..10)).await.unwrap();
            drop(stall);

            let outcome = append.await.unwrap();
            let first = outcome.map(|answers| answers[0].position().sequence());
            assert_eq!(first.map_err(|error| error.kind()), expected);
            assert_eq!(stored(&log).await, if expected.is_ok() { &[9, 0, 1][..] } else { &[9] });
            finish(log).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writer_of_a_deleted_stream_leaves_no_collection() {
    let url = url().await;
    let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
    let name = events(log.database()).await.name().to_owned();
    let mut stall = spy.stall("insert");
    let append = tokio::spawn(slow.append("s", numbered(0..1)).into_future());
    stall.reached().await;
    log.delete_stream("s").await.unwrap();
    drop(stall);

    assert_eq!(append.await.unwrap().unwrap_err().kind(), ErrorKind::NotFound);
    assert!(!log.database().list_collection_names().await.unwrap().contains(&name));
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn batches_and_sinks_share_a_partition() {
    let url = url().await;
    let mut logs = join_all((0..4).map(|_| log_at(&url))).await;
    let writers = (0..).zip(&logs).map(async |(writer, log)| {
        for first in (writer * 1000..).step_by(10).take(20) {
            let batch = numbered(first..first + 10);
            if writer % 2 == 0 {
                log.append("s", batch).await.unwrap();
            } else {
                let sink = log.appender("s").await.unwrap();
                futures::stream::iter(batch).map(Ok).forward(sink).await.unwrap();
            }
        }
    });
    join_all(writers).await;

    let all = stored(&logs[0]).await;
    for writer in 0..4 {
        let own = all.iter().copied().filter(|number| number / 1000 == writer);
        assert!(own.eq(writer * 1000..writer * 1000 + 200));
    }
    let last = doc! { "sequence": { "$gte": 800 } };
    assert_eq!(events(logs[0].database()).await.count_documents(last).await.unwrap(), 1);
    finish(logs.remove(0)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writer_that_keeps_losing_gets_a_turn_which_lapses_if_it_freezes() {
    let url = url().await;
    let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
    let streams = log.database().collection::<Document>("rheo_streams");
    let turns =
        async || streams.count_documents(doc! { "turn": { "$exists": true } }).await.unwrap();
    let mut stall = spy.stall("insert");
    let append = tokio::spawn(slow.append("s", numbered(100..101)).into_future());
    for lost in 0..4 {
        stall.reached().await;
        assert_eq!(turns().await, u64::from(lost == 3));
        let rival = log.append("s", numbered(lost..lost + 1)).await.unwrap()[0];
        if lost == 3 {
            let stream = streams.find_one(doc! {}).await.unwrap().unwrap();
            let until = stream.get_document("turn").unwrap().get_i64("until").unwrap();
            let at = rival.position();
            let record = log.query("s").positions(at..=at).first().await.unwrap().unwrap();
            assert!(record.recorded_at().as_microsecond() > until, "the rival did not wait");
        }
        stall = spy.stall("insert");
    }
    drop(stall);

    append.await.unwrap().unwrap();
    assert_eq!((stored(&log).await, turns().await), (vec![0, 1, 2, 3, 100], 0));
    finish(log).await;
}

#[tokio::test]
async fn largest_payloads_fit_in_documents_and_commands() {
    let log = rheo_mongo::connect(&url().await).await.unwrap();
    log.create_stream("s").max_payload(limits::PAYLOAD_BYTES).await.unwrap();
    let json = format!(r#"{{"a":"{}"}}"#, "x".repeat(limits::PAYLOAD_BYTES - 8));
    let large = || Event::raw_json("t", json.clone()).unwrap().with_key("k".repeat(1024));
    log.append("s", [large(), large()]).await.unwrap();

    let found = log.query("s").field(Field::new("a").exists()).into_stream();
    let whole = found.map_ok(|record| record.payload() == json.as_bytes());
    assert_eq!(whole.try_collect::<Vec<_>>().await.unwrap(), [true, true]);
    finish(log).await;
}

#[tokio::test]
async fn append_is_refused_while_a_unique_index_is_missing() {
    for (name, field) in [("position", "sequence"), ("id", "id")] {
        let log = log_at(&url().await).await;
        let events = events(log.database()).await;
        events.drop_index(name).await.unwrap();

        let error = log.append("s", numbered(0..1)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        let remedy = format!("createIndex({{ partition: 1, {field}: 1 }}, {{ name: {name:?},");
        assert!(error.to_string().contains(&remedy), "{error}");
        assert_eq!(events.count_documents(doc! {}).await.unwrap(), 0);

        let index = doc! { "key": { "partition": 1, field: 1 }, "name": name, "unique": true };
        let create = doc! { "createIndexes": events.name(), "indexes": [index] };
        log.database().run_command(create).await.unwrap();
        log.append("s", numbered(0..1)).await.unwrap();
        assert_eq!(stored(&log).await, [0]);
        finish(log).await;
    }
}
