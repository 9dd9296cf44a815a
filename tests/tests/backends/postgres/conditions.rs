//! A condition inside the caller's transaction.

use futures::future::join_all;
use rheo_postgres::{ErrorKind, prelude::*};
use rheo_tests::wait::until;
use sqlx::{Executor, Postgres, Transaction};

use super::{Db, S, commit_through, event, ids};

const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];

fn keyed(key: &str, ids: &[u32]) -> Vec<Event> {
    ids.iter().map(|id| event(id).with_key(key)).collect()
}

/// A transaction that has taken its snapshot, if it keeps one.
async fn begin(db: &Db, level: &str) -> Transaction<'static, Postgres> {
    let mut tx = db.pool.begin().await.unwrap();
    tx.execute(db.sql(&format!("SET TRANSACTION ISOLATION LEVEL {level}; SELECT"))).await.unwrap();
    tx
}

#[tokio::test]
async fn it_sees_the_log_the_outbox_and_its_own_events_at_every_isolation_level() {
    for level in LEVELS {
        let db = Db::shared().await;
        let log = db.log(1).await;
        commit_through(&db.pool, &log, keyed("k", &[0])).await;
        assert_eq!(ids(&log).await, ["0"]);
        let mut tx = begin(&db, level).await;
        log.append_in(&mut tx, S, keyed("other", &[5])).await.unwrap();
        log.append(S, keyed("late", &[1])).await.unwrap();
        commit_through(&db.pool, &log, keyed("staged", &[6])).await;

        let at = |sequence| Some(Position::new(0, sequence));
        for (key, numbers, last, expected) in [
            ("k", &[2, 3][..], None, Err(ErrorKind::Conflict)),
            ("k", &[2, 3], at(2), Err(ErrorKind::Conflict)),
            ("late", &[2, 3], None, Err(ErrorKind::Conflict)),
            ("staged", &[2, 3], None, Err(ErrorKind::Conflict)),
            ("k", &[1, 2], at(1), Err(ErrorKind::Invalid)),
            ("k", &[5], at(1), Err(ErrorKind::Invalid)),
            ("k", &[0], None, Ok(1)),
            ("k", &[2, 3], at(1), Ok(2)),
            ("k", &[2, 3], at(1), Ok(2)),
            ("k", &[4], at(1), Err(ErrorKind::Conflict)),
        ] {
            let ids = log.append_in_if(&mut tx, S, keyed(key, numbers), key, last).await;
            let outcome = ids.map(|ids| ids.len()).map_err(|error| error.kind());
            assert_eq!(outcome, expected, "{level}: {key} {numbers:?}");
        }
        tx.commit().await.unwrap();
        let mut stored = ids(&log).await;
        stored.retain(|id| id != "6");
        assert_eq!(stored, ["0", "1", "5", "2", "3"]);
        db.finish().await;
    }
}

#[tokio::test]
async fn it_holds_its_key_against_other_conditions_and_holds_up_nothing_else() {
    for (level, commits) in LEVELS.into_iter().zip([true, true, false]) {
        let db = Db::shared().await;
        let (log, other) = (db.log(1).await, db.log(1).await);
        let (mut first, mut second) = (begin(&db, level).await, begin(&db, level).await);
        log.append_in_if(&mut first, S, keyed("k", &[0]), "k", None).await.unwrap();
        log.append(S, keyed("free", &[1])).if_new("free").await.unwrap();
        let pid: i32 =
            sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *first).await.unwrap();

        let in_transaction = async {
            let staged = log.append_in_if(&mut second, S, keyed("k", &[2]), "k", None).await;
            second.commit().await.unwrap();
            staged.map(drop)
        };
        let direct = async { other.append(S, keyed("k", &[3])).if_new("k").await.map(drop) };
        let holder = async {
            let waiting = format!(
                "SELECT count(*) FROM pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid))"
            );
            until("both to wait", async || db.one::<i64>(&waiting).await == 2).await;
            if commits { first.commit().await } else { first.rollback().await }.unwrap();
        };
        let (in_transaction, direct, ()) = tokio::join!(in_transaction, direct, holder);

        let refusals = [in_transaction, direct].into_iter().filter_map(Result::err);
        let refusals = Vec::from_iter(refusals.map(|error| error.kind()));
        assert_eq!(refusals, vec![ErrorKind::Conflict; if commits { 2 } else { 1 }], "{level}");
        assert_eq!(ids(&log).await.len(), 2);
        db.finish().await;
    }
}

#[tokio::test]
async fn it_holds_its_ids_against_conditions_on_other_keys() {
    // A large batch has one lock for all of its ids.
    let (small, large) = (vec![0], Vec::from_iter(0..100));
    for (held, wanted) in [(&small, &small), (&small, &large), (&large, &small)] {
        let db = Db::shared().await;
        let (log, other) = (db.log(1).await, db.log(1).await);
        let (mut first, mut second) = (begin(&db, LEVELS[0]).await, begin(&db, LEVELS[1]).await);
        log.append_in_if(&mut first, S, keyed("a", held), "a", None).await.unwrap();
        let pid: i32 =
            sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *first).await.unwrap();

        let in_transaction = async {
            let staged = log.append_in_if(&mut second, S, keyed("b", wanted), "b", None).await;
            second.commit().await.unwrap();
            staged.unwrap_err().kind()
        };
        let direct =
            async { other.append(S, keyed("c", wanted)).if_new("c").await.unwrap_err().kind() };
        let holder = async {
            let waiting = format!(
                "SELECT count(*) FROM pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid))"
            );
            until("both to wait", async || db.one::<i64>(&waiting).await == 2).await;
            first.commit().await.unwrap();
        };
        let (in_transaction, direct, ()) = tokio::join!(in_transaction, direct, holder);

        assert_eq!([in_transaction, direct], [ErrorKind::Invalid; 2]);
        assert_eq!(ids(&log).await.len(), held.len());
        db.finish().await;
    }
}

#[tokio::test]
async fn a_locked_key_or_id_holds_up_no_earlier_call_that_would_have_shared_its_commit() {
    for (key, id, refusal) in [("k", 5, ErrorKind::Conflict), ("other", 0, ErrorKind::Invalid)] {
        let db = Db::shared().await;
        let log = db.log(1).await;
        log.append(S, [event(9)]).await.unwrap();
        let mut tx = begin(&db, LEVELS[0]).await;
        log.append_in_if(&mut tx, S, keyed("k", &[0]), "k", None).await.unwrap();

        let earlier = async {
            log.append(S, keyed("free", &[1])).if_new("free").await.unwrap();
            // This would deadlock with a commit that waited for one key and held the other.
            let rival = log.append_in_if(&mut tx, S, keyed("free", &[2]), "free", None).await;
            assert_eq!(rival.unwrap_err().kind(), ErrorKind::Conflict);
            tx.commit().await.unwrap();
        };
        let locked = log.append(S, keyed(key, &[id])).if_new(key).into_future();
        let ((), locked) = tokio::join!(biased; earlier, locked);

        assert_eq!(locked.unwrap_err().kind(), refusal);
        assert_eq!(ids(&log).await, ["9", "1", "0"]);
        db.finish().await;
    }
}

#[tokio::test]
async fn a_shared_commit_sees_staged_events_and_not_trimmed_ones() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    log.append(S, keyed("trimmed", &[0])).await.unwrap();
    db.run("UPDATE rheo.partitions SET floor = 1").await;
    commit_through(&db.pool, &log, keyed("staged", &[1])).await;

    let calls = [("staged", 2), ("trimmed", 3), ("heir", 0)]
        .map(|(key, id)| log.append(S, keyed(key, &[id])).if_new(key).into_future());
    let answers = join_all(calls).await.into_iter();
    let answers =
        answers.map(|it| it.map(|it| it[0].position().sequence()).map_err(|it| it.kind()));
    assert_eq!(Vec::from_iter(answers), [Err(ErrorKind::Conflict), Ok(3), Ok(4)]);
    let commits = "SELECT count(DISTINCT recorded_at) FROM rheo.log WHERE sequence > 2";
    assert_eq!(db.one::<i64>(commits).await, 1);
    db.finish().await;
}
