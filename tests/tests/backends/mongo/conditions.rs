//! A condition inside the caller's transaction.

use futures::{FutureExt, future::join_all};
use mongodb::{ClientSession, bson::doc};
use rheo_mongo::{ErrorKind, MongoLog, prelude::*};
use rheo_tests::wait::until;

use super::{
    events, finish, keyed, log_at,
    outbox::{commit, staging},
    spy::{Spy, Stall, name},
    stored, trim, url,
};

async fn begin(log: &MongoLog) -> ClientSession {
    staging(log, Vec::new()).await
}

#[tokio::test]
async fn it_sees_the_log_the_outbox_and_its_own_events() {
    let log = log_at(&url().await).await;
    commit(&log, keyed("k", 0..1)).await;
    let mut session = staging(&log, keyed("other", 5..6)).await;
    commit(&log, keyed("late", 1..2)).await;
    let at = |sequence| Some(Position::new(0, sequence));
    for (key, numbers, last, expected) in [
        ("k", 2..4, None, Err(ErrorKind::Conflict)),
        ("k", 2..4, at(2), Err(ErrorKind::Conflict)),
        ("late", 2..4, None, Err(ErrorKind::Conflict)),
        ("k", 1..3, at(1), Err(ErrorKind::Invalid)),
        ("k", 5..6, at(1), Err(ErrorKind::Invalid)),
        ("k", 0..1, None, Ok(1)),
        ("k", 2..4, at(1), Ok(2)),
        ("k", 2..4, at(1), Ok(2)),
        ("k", 4..5, at(1), Err(ErrorKind::Conflict)),
    ] {
        let ids = log.append_in_if(&mut session, "s", keyed(key, numbers.clone()), key, last).await;
        assert_eq!(ids.map(|ids| ids.len()).map_err(|it| it.kind()), expected, "{key} {numbers:?}");
    }
    session.commit_transaction().await.unwrap();
    assert_eq!(stored(&log).await, [0, 1, 5, 2, 3]);

    let outside = log.append_in(&mut session, "s", keyed("k", 9..10)).await.unwrap_err();
    assert!(outside.to_string().contains("start a transaction first"), "{outside}");
    finish(log).await;
}

#[tokio::test]
async fn it_holds_its_key_against_other_conditions_and_holds_up_nothing_else() {
    for commits in [true, false] {
        let url = url().await;
        let (log, (spy, other)) = (log_at(&url).await, Spy::open(&url).await);
        let (mut first, mut second) = (begin(&log).await, begin(&log).await);
        log.append_in_if(&mut first, "s", keyed("k", 0..1), "k", None).await.unwrap();
        let rival = log.append_in_if(&mut second, "s", keyed("k", 1..2), "k", None).await;
        assert!(rival.unwrap_err().is_transient());
        log.append("s", keyed("free", 2..3)).if_new("free").await.unwrap();

        let rival = tokio::spawn(other.append("s", keyed("k", 3..4)).if_new("k").into_future());
        until("the rival to find the key locked", async || {
            spy.take().iter().any(|command| name(command) == "abortTransaction")
        })
        .await;
        match commits {
            true => first.commit_transaction().await.unwrap(),
            false => first.abort_transaction().await.unwrap(),
        }
        let refusal = rival.await.unwrap().err().map(|error| error.kind());
        assert_eq!(refusal, commits.then_some(ErrorKind::Conflict));
        assert_eq!(stored(&log).await, if commits { [2, 0] } else { [2, 3] });
        finish(log).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_append_that_stalled_before_the_stream_had_locks_cannot_pass_one() {
    for (command, numbers) in [("insert", 1..2), ("update", 1..3)] {
        let url = url().await;
        let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
        log.append("s", keyed("old", 9..10)).await.unwrap();
        let mut stall = spy.stall(command);
        let stale = tokio::spawn(slow.append("s", keyed("k", numbers)).if_new("k").into_future());
        stall.reached().await;
        let mut session = begin(&log).await;
        log.append_in_if(&mut session, "s", keyed("k", 0..1), "k", None).await.unwrap();
        trim(&log, 1).await;
        session.commit_transaction().await.unwrap();
        drop(stall);

        assert_eq!(stale.await.unwrap().unwrap_err().kind(), ErrorKind::Conflict);
        assert_eq!(stored(&log).await, [0]);
        finish(log).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_append_whose_lock_has_lapsed_cannot_pass_the_next_holder() {
    // Before it reads the ends under its lock, and before it commits.
    for (skip, command) in [(1, "aggregate"), (0, "update")] {
        let url = url().await;
        let (log, (spy, slow)) = (log_at(&url).await, Spy::open(&url).await);
        let mut earlier = begin(&log).await;
        log.append_in_if(&mut earlier, "s", keyed("k", 9..10), "k", None).await.unwrap();
        earlier.abort_transaction().await.unwrap();
        let mut stall = spy.stall_after(skip, command);
        let stale = tokio::spawn(slow.append("s", keyed("k", 1..2)).if_new("k").into_future());
        stall.reached().await;
        let lock = spy.take().into_iter().find(|it| it.contains_key("startTransaction")).unwrap();
        let kill = doc! { "killSessions": [lock.get_document("lsid").unwrap()] };
        log.database().client().database("admin").run_command(kill).await.unwrap();

        let mut session = begin(&log).await;
        log.append_in_if(&mut session, "s", keyed("k", 0..1), "k", None).await.unwrap();
        drop(stall);
        until("the append to give up its lock", async || {
            spy.take().iter().any(|command| name(command) == "abortTransaction")
        })
        .await;
        session.commit_transaction().await.unwrap();
        assert_eq!(stale.await.unwrap().unwrap_err().kind(), ErrorKind::Conflict);
        assert_eq!(stored(&log).await, [0]);
        finish(log).await;
    }
}

#[tokio::test]
async fn it_holds_its_ids_against_conditions_on_other_keys() {
    let url = url().await;
    let (log, (spy, other)) = (log_at(&url).await, Spy::open(&url).await);
    let (mut first, mut second) = (begin(&log).await, begin(&log).await);
    log.append_in_if(&mut first, "s", keyed("a", 0..2), "a", None).await.unwrap();
    let rival = log.append_in_if(&mut second, "s", keyed("b", 1..2), "b", None).await;
    assert!(rival.unwrap_err().is_transient());

    let rival = tokio::spawn(other.append("s", keyed("c", 1..2)).if_new("c").into_future());
    until("the rival to find the id locked", async || {
        spy.take().iter().any(|command| name(command) == "abortTransaction")
    })
    .await;
    first.commit_transaction().await.unwrap();
    assert_eq!(rival.await.unwrap().unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(stored(&log).await, [0, 1]);
    finish(log).await;
}

/// Starts a shared commit of a first event for each key, and holds it back before its insert.
async fn stalled_in_shared_insert(
    (spy, slow): &(Spy, MongoLog),
    calls: &[(&str, u64)],
) -> (Stall, impl Future<Output = Vec<Option<ErrorKind>>> + use<>) {
    let mut ahead = spy.stall("insert");
    tokio::spawn(slow.append("s", keyed("old", 9..10)).into_future());
    ahead.reached().await;
    let open = |&(key, n): &(&str, u64)| slow.append("s", keyed(key, n..n + 1)).if_new(key);
    let mut calls = Vec::from_iter(calls.iter().map(|call| open(call).into_future()));
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    let mut stall = spy.stall("insert");
    drop(ahead);
    stall.reached().await;
    let insert = spy.take().into_iter().rfind(|command| name(command) == "insert").unwrap();
    assert_eq!(insert.get_array("documents").unwrap().len(), calls.len());
    let kind = |answer: rheo_mongo::Result<_>| answer.err().map(|error| error.kind());
    (stall, join_all(calls).map(move |answers| answers.into_iter().map(kind).collect()))
}

#[tokio::test(flavor = "multi_thread")]
async fn each_condition_of_a_shared_commit_is_checked_again_after_a_lost_race() {
    let url = url().await;
    let (log, slow) = (log_at(&url).await, Spy::open(&url).await);
    let (stall, answers) = stalled_in_shared_insert(&slow, &[("a", 1), ("k", 2), ("b", 3)]).await;
    log.append("s", keyed("k", 0..1)).await.unwrap();
    drop(stall);

    assert_eq!(answers.await, [None, Some(ErrorKind::Conflict), None]);
    assert_eq!(stored(&log).await, [9, 0, 1, 3]);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_commit_cannot_pass_a_lock_and_makes_no_earlier_call_wait_for_it() {
    let url = url().await;
    let (log, slow) = (log_at(&url).await, Spy::open(&url).await);
    let (stall, answers) = stalled_in_shared_insert(&slow, &[("a", 1), ("k", 2), ("b", 3)]).await;
    let mut session = begin(&log).await;
    log.append_in_if(&mut session, "s", keyed("k", 0..1), "k", None).await.unwrap();
    drop(stall);
    until("the earlier call to be stored", async || stored(&log).await == [9, 1]).await;
    session.commit_transaction().await.unwrap();

    assert_eq!(answers.await, [None, Some(ErrorKind::Conflict), None]);
    assert_eq!(stored(&log).await, [9, 1, 0, 3]);
    finish(log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fence_whose_position_a_conditional_row_has_taken_is_placed_again() {
    let url = url().await;
    let (log, slow) = (log_at(&url).await, Spy::open(&url).await);
    let (stall, answers) = stalled_in_shared_insert(&slow, &[("a", 1), ("b", 2)]).await;
    let (spy, locker) = Spy::open(&url).await;
    let mut session = begin(&locker).await;
    let mut before_fence = spy.stall("insert");
    let locking = tokio::spawn(async move {
        locker.append_in_if(&mut session, "s", keyed("k", 0..1), "k", None).await.unwrap();
        session.commit_transaction().await.unwrap();
    });
    before_fence.reached().await;
    drop(stall);
    assert_eq!(answers.await, [None, None]);
    drop(before_fence);
    locking.await.unwrap();

    let fences = events(log.database()).await.count_documents(doc! { "sequence": 0 }).await;
    assert_eq!((fences.unwrap(), stored(&log).await), (1, vec![9, 1, 2, 0]));
    finish(log).await;
}

#[tokio::test]
async fn conditions_share_their_commands_with_key_locks_and_without() {
    let url = url().await;
    let (log, (spy, other)) = (log_at(&url).await, Spy::open(&url).await);
    other.append("s", keyed("old", 0..1)).await.unwrap();
    for first in [100, 200] {
        spy.take();
        let open = |n: u64| {
            let key = if n == first + 5 { "old".to_owned() } else { format!("k{n}") };
            other.append("s", keyed(&key, n..n + 1)).if_new(key).into_future()
        };
        let answers = join_all((first..first + 30).map(open)).await;
        let commands = Vec::from_iter(spy.take().iter().map(|it| name(it).to_owned()));
        assert!(commands.len() <= 20, "{commands:?}");
        assert_eq!(answers.iter().flatten().count(), 29);

        let mut session = begin(&log).await;
        log.append_in_if(&mut session, "s", keyed("k", 1..2), "k", None).await.unwrap();
        session.abort_transaction().await.unwrap();
    }
    finish(log).await;
}
