//! A batch is all or nothing, wherever its writer freezes or dies.

use mongodb::{
    bson::{Document, doc},
    options::WriteConcern,
};
use rheo_mongo::{ErrorKind, MongoLog, prelude::*, store::Ledgers};
use rheo_tests::wait::until;

use super::{
    faults::Failing, finish, keyed, log_at, numbered, spy::Spy, standalone_url, stored, stream,
    trim, url,
};

/// Events of key `k` that are staged in two chunks, and inserted by two commands.
fn large() -> [Event; 3] {
    ["0", "1", "2"].map(|id| Event::bytes("t", vec![0; 3 << 20]).with_id(id).with_key("k"))
}

/// How many documents hold staged events.
async fn leftovers(log: &MongoLog) -> u64 {
    let count = async |name, filter| {
        log.database().collection::<Document>(name).count_documents(filter).await.unwrap()
    };
    count("rheo_batches", doc! {}).await
        + count("rheo_streams", doc! { "open_events": { "$exists": true } }).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_sees_no_part_of_a_frozen_writers_batch_and_finishes_it() {
    for url in [standalone_url().await, url().await] {
        let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
        let mut stall = spy.stall_after(3, "insert");
        let append = tokio::spawn(slow.append("s", large()).into_future());
        stall.reached().await;
        until("the batch to be finished", async || {
            let count = log.query("s").count().await.unwrap();
            assert!(count == 0 || count == 3, "{count} events were seen");
            count == 3
        })
        .await;
        assert_eq!(leftovers(&log).await, 0);

        drop(stall);
        let answers = append.await.unwrap().unwrap().into_iter();
        let answers = answers.map(|it| (it.position().sequence(), it.is_duplicate()));
        assert_eq!(Vec::from_iter(answers), [(1, false), (2, false), (3, false)]);
        finish(log).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rival_comes_after_the_whole_of_a_conditional_batch() {
    // Before its first event, between its two commands, and before it is closed.
    for (skip, command) in [(2, "insert"), (3, "insert"), (1, "update")] {
        let url = standalone_url().await;
        let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
        let mut stall = spy.stall_after(skip, command);
        let append = tokio::spawn(slow.append("s", large()).if_new("k").into_future());
        stall.reached().await;
        log.append("s", keyed("k", 9..10)).await.unwrap();
        drop(stall);

        append.await.unwrap().unwrap();
        assert_eq!(stored(&log).await, [0, 1, 2, 9]);
        finish(log).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conditional_batch_that_has_lost_its_place_is_not_finished_by_others() {
    let url = standalone_url().await;
    let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
    let mut before_opening = spy.stall("update");
    let append = tokio::spawn(slow.append("s", keyed("k", 0..2)).if_new("k").into_future());
    before_opening.reached().await;
    log.append("s", keyed("k", 8..9)).await.unwrap();
    let mut before_insert = spy.stall("insert");
    drop(before_opening);
    before_insert.reached().await;
    log.append("s", numbered(9..10)).await.unwrap();
    drop(before_insert);

    assert_eq!(append.await.unwrap().unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!((stored(&log).await, leftovers(&log).await), (vec![8, 9], 0));
    finish(log).await;
}

#[tokio::test]
async fn a_batch_of_several_partitions_outlives_its_writer() {
    let server = Failing::take().await;
    let log = rheo_mongo::connect(&server.url).await.unwrap();
    log.create_stream("s").partitions(4).await.unwrap();
    log.set_patience(std::time::Duration::ZERO);
    server.fail(&["insert"], doc! { "errorCode": 13 }).await;
    assert_eq!(
        log.append("s", numbered(0..20)).await.unwrap_err().kind(),
        ErrorKind::OutcomeUnknown
    );
    assert!(stored(&log).await.is_empty());

    server.heal().await;
    until("the batch to be finished", async || !stored(&log).await.is_empty()).await;
    assert_eq!((stored(&log).await.len(), leftovers(&log).await), (20, 0));
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn erasing_and_deleting_leave_nothing_staged() {
    for (command, skip, deletes) in
        [("update", 0, false), ("insert", 2, false), ("update", 0, true)]
    {
        let url = standalone_url().await;
        let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
        let mut stall = spy.stall_after(skip, command);
        let append = tokio::spawn(slow.append("s", large()).into_future());
        stall.reached().await;
        assert!(leftovers(&log).await >= 2);
        match deletes {
            true => log.delete_stream("s").await.unwrap(),
            false => drop(log.erase("s", "k").await.unwrap()),
        }
        assert_eq!(leftovers(&log).await, 0);

        drop(stall);
        assert_eq!(append.await.unwrap().is_err(), deletes);
        assert!(deletes || stored(&log).await == [0, 1, 2]);
        finish(log).await;
    }
}

#[tokio::test]
async fn events_that_a_dump_has_from_after_the_streams_document_are_shown() {
    let log = log_at(&standalone_url().await).await;
    log.append("s", numbered(0..2)).await.unwrap();
    let streams = log.database().collection::<Document>("rheo_streams");
    streams.update_one(doc! {}, doc! { "$unset": { "batches": 1 } }).await.unwrap();

    assert_eq!(stored(&log).await, [0, 1]);
    log.append("s", numbered(2..4)).await.unwrap();
    assert_eq!(stored(&log).await, [0, 1, 2, 3]);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conditional_batch_gets_a_turn_beside_a_steady_rival() {
    let url = standalone_url().await;
    let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
    let streams = log.database().collection::<Document>("rheo_streams");
    let mut stall = spy.stall("update");
    let mut append = tokio::spawn(slow.append("s", keyed("k", 0..2)).if_new("k").into_future());
    let mut rival = 10;
    let appended = loop {
        tokio::select! {
            appended = &mut append => break appended,
            () = stall.reached() => {}
        }
        // The rival gets in before every try, unless it would have to wait.
        let free = doc! { "turn": { "$exists": false }, "open_batch": { "$exists": false } };
        let opens = spy.take().pop().unwrap().to_string().contains("open_events");
        if opens && streams.count_documents(free).await.unwrap() == 1 {
            log.append("s", numbered(rival..rival + 1)).await.unwrap();
            rival += 1;
            assert!(rival < 20, "the batch never asks for a turn");
        }
        stall = spy.stall("update");
    };
    appended.unwrap().unwrap();
    assert_eq!(stored(&log).await, [10, 11, 12, 0, 1]);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_closes_during_a_snapshot_is_shown_in_every_partition() {
    for url in [standalone_url().await, url().await] {
        let (spy, reader) = Spy::open(&url).await;
        let log = rheo_mongo::connect(&url).await.unwrap();
        log.create_stream("s").partitions(2).await.unwrap();
        log.append("s", numbered(0..20)).await.unwrap();
        log.append("s", numbered(20..21)).await.unwrap();
        // What a read finds if it has the stream's document from before the batch was closed.
        let open = doc! {
            "number": 1, "since": 0, "until": i64::MAX, "partitions": [0, 1], "chunks": 0, "nonce": 0,
        };
        edit_stream(&log, doc! { "$set": { "open_batch": open } }).await;

        let (stream, mut stall) = (stream(&log).await, spy.stall_after(1, "aggregate"));
        let snapshot =
            tokio::spawn(async move { reader.store().snapshot(&stream, Ledgers::None, &[]).await });
        stall.reached().await;
        edit_stream(&log, doc! { "$unset": { "open_batch": 1 } }).await;
        drop(stall);
        assert_eq!(snapshot.await.unwrap().unwrap().heads.iter().sum::<u64>(), 21);
        finish(log).await;
    }
}

async fn edit_stream(log: &MongoLog, change: Document) {
    let streams = log.database().collection::<Document>("rheo_streams");
    let edit = streams.update_one(doc! { "_id": "s" }, change);
    edit.write_concern(WriteConcern::majority()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trim_deletes_the_chunks_that_a_dead_writer_left() {
    // Before its batch is opened, and after it is closed.
    for (command, is_closed) in [("update", false), ("delete", true)] {
        let url = standalone_url().await;
        let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
        log.append("s", numbered(9..10)).await.unwrap();
        let mut stall = spy.stall(command);
        let append = tokio::spawn(slow.append("s", large()).into_future());
        stall.reached().await;
        trim(&log, 1).await;
        assert_eq!(leftovers(&log).await, if is_closed { 0 } else { 2 });

        let chunks = log.database().collection::<Document>("rheo_batches");
        chunks.update_many(doc! {}, doc! { "$set": { "staged_at": 0 } }).await.unwrap();
        trim(&log, 1).await;
        assert_eq!(leftovers(&log).await, 0);

        drop(stall);
        append.await.unwrap().unwrap();
        assert_eq!(stored(&log).await, [0, 1, 2]);
        finish(log).await;
    }
}

#[tokio::test]
async fn a_shared_batch_outlives_its_writer_without_the_calls_that_were_refused() {
    let server = Failing::take().await;
    let log = log_at(&server.url).await;
    log.append("s", keyed("moved", 0..1)).await.unwrap();
    log.set_patience(std::time::Duration::ZERO);
    server.fail(&["insert"], doc! { "errorCode": 13 }).await;
    let calls = [("a", 1..3), ("moved", 3..5), ("b", 5..6)]
        .map(|(key, numbers)| log.append("s", keyed(key, numbers)).if_new(key).into_future());
    for answer in futures::future::join_all(calls).await {
        assert_eq!(answer.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    }

    server.heal().await;
    until("the batch to be finished", async || stored(&log).await.len() > 1).await;
    assert_eq!((stored(&log).await, leftovers(&log).await), (vec![0, 1, 2, 5], 0));
    finish(log).await;
}
