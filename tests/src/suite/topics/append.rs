//! Appending: numbering, duplicates, atomicity and conditions.

use std::time::Duration;

use futures::future::join_all;
use rheo_core::{Appended, ErrorKind, limits, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, rows::heads, steps::*},
    wait::until,
};

tests![
    racing_writers_leave_no_gap_and_nothing_appears_below_what_was_seen,
    an_append_that_stalls_while_others_commit_arrives_above_them,
    a_refused_append_leaves_no_gap,
    a_known_id_is_answered_with_its_first_position,
    an_id_is_unique_within_its_partition_only,
    racing_copies_of_an_event_are_stored_once,
    an_append_whose_reply_was_lost_is_stored_once,
    an_error_tells_did_not_happen_from_unknown,
    the_partition_follows_from_the_key_or_else_the_id,
    a_batch_with_one_bad_event_stores_nothing,
    a_reader_sees_a_batch_whole_or_not_at_all,
    a_condition_holds_only_for_the_keys_last_position,
    a_conditional_batch_can_be_sent_again,
    a_conditional_append_refuses_an_id_that_another_key_has,
    one_of_many_racing_conditional_batches_wins_whole_beside_other_writers,
    one_of_many_racing_conditional_appends_wins,
    time_is_the_events_own_and_recorded_at_never_decreases,
    an_abandoned_append_leaves_the_log_usable,
];

fn flat(answers: &[Appended]) -> Vec<(u64, bool)> {
    answers.iter().map(|answer| (answer.position().sequence(), answer.is_duplicate())).collect()
}

async fn racing_writers_leave_no_gap_and_nothing_appears_below_what_was_seen(case: Case) {
    let reader = case.log_with(2, []).await;
    let writers = join_all((0..4).map(async |writer| {
        let log = case.log().await;
        let mut answers = Vec::new();
        for first in (writer * 60..).step_by(3).take(20) {
            answers.extend(log.append(STREAM, numbered(first..first + 3)).await.unwrap());
        }
        answers
    }));
    let watcher = until("every event to be seen", async || {
        let seen = records(&reader).await;
        assert_gapless(&seen);
        seen.len() == 240
    });
    let (answers, ()) = tokio::join!(writers, watcher);

    let mut stored = records(&reader).await;
    for pair in stored.windows(2).filter(|pair| pair[1].position().sequence() > 1) {
        assert!(pair[0].recorded_at() <= pair[1].recorded_at(), "{pair:?}");
    }
    stored.sort_by_key(|record| number(record));
    let told = answers.concat().into_iter().map(Appended::position);
    assert!(told.eq(stored.iter().map(Record::position)));
}

async fn an_append_that_stalls_while_others_commit_arrives_above_them(case: Case) {
    let log = case.log_with(1, []).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let mut consumer = consumer(&log).await;
    let (slow, store) = case.faulty_log().await;
    store.on_every(Call::Append, Fault::Freeze);
    let stalled = tokio::spawn(slow.append(STREAM, numbered(10..11)).into_future());
    until("the append to stall", async || store.frozen() == 1).await;

    for n in 0..10 {
        log.append(STREAM, numbered(n..n + 1)).await.unwrap();
    }
    assert_eq!(ack_next(&mut consumer, 10).await, Vec::from_iter(0..10));
    store.heal();
    assert_eq!(flat(&stalled.await.unwrap().unwrap()), [(11, false)]);
    assert_eq!(ack_next(&mut consumer, 1).await, [10]);
}

async fn a_refused_append_leaves_no_gap(case: Case) {
    let log = case.log_with(1, keyed("a", 0..1)).await;
    fails(ErrorKind::Conflict, log.append(STREAM, keyed("a", 1..4)).if_new("a").await);
    assert_eq!(flat(&log.append(STREAM, keyed("a", 1..2)).await.unwrap()), [(2, false)]);
}

async fn a_known_id_is_answered_with_its_first_position(case: Case) {
    let log = case.log_with(1, numbered(0..2)).await;
    let changed = Event::bytes("other", "payload").with_id("1");
    let batch = numbered(2..3).chain([changed]).chain(numbered(2..4));

    let answers = case.log().await.append(STREAM, batch).await.unwrap();
    assert_eq!(flat(&answers), [(3, false), (2, true), (3, true), (4, false)]);
    let stored = records(&log).await;
    assert_eq!(numbers(&stored), [0, 1, 2, 3]);
    assert_eq!(stored[1].payload(), br#"{"n":1}"#);
}

async fn an_id_is_unique_within_its_partition_only(case: Case) {
    let log = case.log_with(8, keyed("abc", 0..1)).await;
    log.create_stream("other").partitions(8).await.unwrap();

    assert_eq!(flat(&log.append(STREAM, keyed("a", 0..1)).await.unwrap()), [(1, false)]);
    assert_eq!(flat(&log.append("other", keyed("abc", 0..1)).await.unwrap()), [(1, false)]);
    assert_eq!(log.query(STREAM).id("0").count().await.unwrap(), 2);
}

async fn racing_copies_of_an_event_are_stored_once(case: Case) {
    let log = case.log_with(2, []).await;
    let answers = join_all((0..3).map(async |_| {
        let log = case.log().await;
        let mut answers = Vec::new();
        for first in (0..40).step_by(4) {
            answers.extend(log.append(STREAM, numbered(first..first + 4)).await.unwrap());
        }
        answers.into_iter().map(Appended::position).collect::<Vec<_>>()
    }))
    .await;

    assert!(answers.iter().all(|positions| *positions == answers[0]));
    let stored = records(&log).await;
    assert_gapless(&stored);
    assert_eq!(sorted(numbers(&stored)), Vec::from_iter(0..40));
}

async fn an_append_whose_reply_was_lost_is_stored_once(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    store.on_next(1, Call::Append, Fault::Fail(ErrorKind::Unavailable));
    store.on_next(2, Call::Append, Fault::LoseReply);

    let answers = log.append(STREAM, keyed("a", 0..2)).if_new("a").await.unwrap();
    assert_eq!(flat(&answers), [(1, true), (2, true)]);
    assert_eq!(numbers(&records(&log).await), [0, 1]);
}

async fn an_error_tells_did_not_happen_from_unknown(case: Case) {
    let reader = case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    log.append(STREAM, numbered(0..1)).await.unwrap();
    log.set_patience(Duration::from_millis(100));

    store.on_every(Call::Append, Fault::Fail(ErrorKind::Unavailable));
    fails(ErrorKind::Unavailable, log.append(STREAM, numbered(1..2)).await);
    assert_eq!(numbers(&records(&reader).await), [0]);

    // Later tries that surely fail do not clear the doubt about the first.
    for later in [ErrorKind::Unavailable, ErrorKind::Denied] {
        store.heal();
        store.on_next(1, Call::Append, Fault::LoseReply);
        store.on_every(Call::Append, Fault::Fail(later));
        fails(ErrorKind::OutcomeUnknown, log.append(STREAM, numbered(2..3)).await);
    }
    store.heal();
    assert_eq!(flat(&log.append(STREAM, numbered(2..3)).await.unwrap()), [(2, true)]);
}

async fn the_partition_follows_from_the_key_or_else_the_id(case: Case) {
    let log = case.log_with(251, []).await;
    let event = || Event::bytes("t", "");
    let events = [event().with_key("abc"), event().with_id("abc"), event().with_key("abc")];
    let answers = log.append(STREAM, events).await.unwrap();

    let expected = [1, 2, 3].map(|sequence| Position::new(3_128_432_319 % 251, sequence));
    assert!(answers.into_iter().map(Appended::position).eq(expected));
    assert!(records(&log).await.iter().map(Record::position).eq(expected));
}

async fn a_batch_with_one_bad_event_stores_nothing(case: Case) {
    let log = case.log_with(4, []).await;
    let oversized = Event::bytes("t", vec![0; limits::DEFAULT_PAYLOAD_BYTES + 1]);
    let batch = numbered(0..20).chain([oversized]).chain(numbered(20..30));

    let error = fails(ErrorKind::Invalid, log.append(STREAM, batch).await);
    assert_mentions(&error, ["event 20", "payload"]);
    assert_eq!(records(&log).await, []);
}

async fn a_reader_sees_a_batch_whole_or_not_at_all(case: Case) {
    const BATCH: u64 = 1500;
    let (log, reader) = (case.log_with(3, []).await, case.store().await);
    let stream = reader.load_stream(STREAM).await.unwrap().unwrap().stream;
    let writer = async {
        for first in [0, BATCH, 2 * BATCH] {
            log.append(STREAM, keyed("a", first..first + BATCH)).await.unwrap();
        }
    };
    let watcher = async {
        let mut head = 0;
        while head < 3 * BATCH {
            head = heads(&*reader, &stream).await.into_iter().sum();
            assert!(head % BATCH == 0 || !case.fixture().has_transactions(), "saw {head}");
            tokio::task::yield_now().await;
        }
    };
    tokio::join!(writer, watcher);
    assert!(numbers(&records(&log).await).into_iter().eq(0..3 * BATCH));
}

async fn a_condition_holds_only_for_the_keys_last_position(case: Case) {
    let log = case.log_with(1, []).await;
    let at = |sequence| Position::new(0, sequence);
    fails(ErrorKind::Conflict, log.append(STREAM, keyed("a", 0..2)).if_last("a", at(1)).await);
    log.append(STREAM, keyed("a", 0..2)).if_new("a").await.unwrap();
    // The last by position counts, whatever its time, and other keys do not.
    let backdated = keyed("a", 2..3).map(|event| event.with_time(Timestamp::UNIX_EPOCH));
    log.append(STREAM, backdated.chain(keyed("A", 3..4))).await.unwrap();

    let next = || log.append(STREAM, keyed("a", 4..6));
    assert_mentions(&fails(ErrorKind::Conflict, next().if_new("a").await), ["\"a\"", "0:3"]);
    for wrong in [at(0), at(2), at(4), at(u64::MAX), Position::new(1, 3)] {
        fails(ErrorKind::Conflict, next().if_last("a", wrong).await);
    }
    fails(ErrorKind::Invalid, next().if_last("A", at(4)).await);
    assert_eq!(flat(&next().if_last("a", at(3)).await.unwrap()), [(5, false), (6, false)]);
}

async fn a_conditional_batch_can_be_sent_again(case: Case) {
    let log = case.log_with(1, []).await;
    log.append(STREAM, keyed("a", 0..2)).if_new("a").await.unwrap();
    log.append(STREAM, keyed("a", 2..3)).await.unwrap();

    let again = log.append(STREAM, keyed("a", 0..2)).if_new("a").await.unwrap();
    assert_eq!(flat(&again), [(1, true), (2, true)]);
}

async fn a_conditional_append_refuses_an_id_that_another_key_has(case: Case) {
    let log = case.log_with(1, keyed("a", 1..2).chain([one(2)])).await;
    for (numbers, taken) in [(1..2, "\"1\""), (2..3, "\"2\""), (0..2, "\"1\"")] {
        let refused = log.append(STREAM, keyed("b", numbers)).if_new("b").await;
        assert_mentions(&fails(ErrorKind::Invalid, refused), [taken, "\"b\""]);
    }
    let last = log.append(STREAM, keyed("b", 3..4)).if_new("b").await.unwrap()[0].position();
    fails(ErrorKind::Invalid, log.append(STREAM, keyed("b", 0..2)).if_last("b", last).await);
    assert_eq!(numbers(&records(&log).await), [1, 2, 3]);
}

async fn one_of_many_racing_conditional_batches_wins_whole_beside_other_writers(case: Case) {
    let logs = [case.log_with(1, []).await, case.log().await, case.log().await];
    let racers = join_all((0..).zip(&logs).map(async |(racer, log)| {
        let mut won = Vec::new();
        for round in 0..8 {
            let (key, first) = (format!("k{round}"), round * 100 + racer * 10);
            match log.append(STREAM, keyed(&key, first..first + 3)).if_new(&key).await {
                Ok(_) => won.push(Vec::from_iter(first..first + 3)),
                lost => drop(fails(ErrorKind::Conflict, lost)),
            }
        }
        won
    }));
    let bystander = async {
        let log = case.log().await;
        for n in 1000..1020 {
            log.append(STREAM, [one(n)]).await.unwrap();
        }
    };
    let (won, ()) = tokio::join!(racers, bystander);

    let (won, stored) = (won.concat(), numbers(&records(&logs[0]).await));
    assert_eq!((won.len(), stored.len()), (8, 8 * 3 + 20));
    assert!(won.iter().all(|batch| stored.windows(3).any(|run| run == batch)), "{stored:?}");
}

async fn one_of_many_racing_conditional_appends_wins(case: Case) {
    let logs = [case.log_with(1, []).await, case.log().await, case.log().await];
    let mut last = None;
    for round in 0..8 {
        // Two racers share each client, where their appends could share a commit.
        let racers = logs.iter().cycle().zip(0..6).map(|(log, racer)| {
            let n = round * 10 + racer;
            let append = log.append(STREAM, keyed("a", n..n + 1));
            match last {
                Some(last) => append.if_last("a", last).into_future(),
                None => append.if_new("a").into_future(),
            }
        });
        let (won, lost): (Vec<_>, Vec<_>) =
            join_all(racers).await.into_iter().partition(Result::is_ok);
        let [Ok(winner)] = &won[..] else { panic!("not one winner: {won:?}") };
        for answer in lost {
            fails(ErrorKind::Conflict, answer);
        }
        last = Some(winner[0].position());
    }
    assert_eq!(records(&logs[0]).await.len(), 8);
}

async fn time_is_the_events_own_and_recorded_at_never_decreases(case: Case) {
    let times = [
        "9999-12-30T00:00:00.000001Z",
        "2024-02-29T13:04:05.123456Z",
        "1969-12-31T23:59:59.999999Z",
        "0001-01-01T00:00:00Z",
    ];
    let times = times.map(|time| time.parse::<Timestamp>().unwrap());
    let log = case.log_with(1, []).await;
    for time in times {
        log.append(STREAM, [Event::bytes("t", "").with_time(time)]).await.unwrap();
    }

    let stored = records(&log).await;
    assert!(stored.iter().map(|record| record.time()).eq(times));
    assert!(stored.is_sorted_by_key(Record::recorded_at));
    assert!(stored[0].recorded_at().duration_until(Timestamp::now()).abs().as_mins() < 10);
    assert!(found(log.query(STREAM)).await.iter().eq(stored.iter().rev()));
}

async fn an_abandoned_append_leaves_the_log_usable(case: Case) {
    let log = case.log_with(2, []).await;
    let appender = log.appender(STREAM).await.unwrap();
    let mut accepted = Vec::new();
    for polls in 1..=6 {
        let n = polls * 10;
        if let Some(answer) = abandon_after(polls, log.append(STREAM, numbered(n..n + 4))).await {
            accepted.extend((n..).take(answer.unwrap().len()));
        }
        let one = numbered(n + 4..n + 5).next().unwrap();
        if let Some(answer) = abandon_after(polls, appender.append(one)).await {
            accepted.extend(answer.map(|_| n + 4));
        }
    }
    log.append(STREAM, numbered(0..4)).await.unwrap();
    log.close().await.unwrap();

    let stored = records(&case.log().await).await;
    assert_gapless(&stored);
    let stored = numbers(&stored);
    assert!(!accepted.is_empty() && accepted.iter().all(|n| stored.contains(n)));
    for first in (0..=60).step_by(10) {
        let kept = stored.iter().filter(|n| (first..first + 4).contains(*n)).count();
        assert!(kept == 0 || kept == 4, "part of a batch is stored: {stored:?}");
    }
}
