//! A condition inside the caller's transaction.

use mongodb::ClientSession;
use rheo_mongo::{ErrorKind, MongoLog, prelude::*};
use rheo_tests::wait::until;

use super::{
    finish, keyed, log_at,
    outbox::{commit, staging},
    spy::{Spy, name},
    stored, url,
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
