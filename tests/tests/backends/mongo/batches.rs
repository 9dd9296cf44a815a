//! A batch is all or nothing, wherever its writer freezes or dies.

use mongodb::bson::{Document, doc};
use rheo_mongo::{ErrorKind, MongoLog, prelude::*};
use rheo_tests::wait::until;

use super::{
    faults::Failing, finish, keyed, log_at, numbered, spy::Spy, standalone_url, stored, url,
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
