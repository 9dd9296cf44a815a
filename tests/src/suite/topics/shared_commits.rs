//! Calls that share a commit, and a commit that is spread over connections.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{join_all, try_join_all},
};
use rheo_core::{Appended, ErrorKind, Result, builders::Append, prelude::*, store::Store};

use crate::{
    faulty::{Call, Fault, FaultyStore},
    suite::{Case, data::*, steps::*},
    wait::until,
};

tests![
    awaited_appends_of_one_or_two_events_take_few_commits,
    conditional_appends_to_different_keys_take_few_commits,
    a_refusal_or_a_duplicate_is_only_its_own_calls,
    calls_are_answered_as_if_each_had_a_commit_of_its_own,
    each_call_gets_a_true_answer_after_a_lost_reply,
    a_call_that_the_database_refuses_fails_alone,
    a_call_is_not_failed_by_another_connections_part_of_its_commit,
    a_sinks_partitions_are_written_at_once_and_each_in_order,
    a_sink_that_fails_in_one_partition_stores_a_prefix_of_each,
];

const TASKS: u64 = 32;
const CALLS: u64 = 1600;
const MOST_COMMITS: usize = 200;

/// The most events that a writer puts in one commit.
const COMMIT: u64 = 4096;

/// The id of the event behind which [`together`] gathers calls.
const FIRST: u64 = 1_000_000;

/// A client of a new stream, whose commits take some time on any store.
async fn counted(case: &Case, partitions: u32) -> (Log, Arc<FaultyStore>) {
    case.log_with(partitions, []).await;
    let (log, store) = case.faulty_log().await;
    if case.fixture().is_in_memory() {
        store.on_every(Call::Append, Fault::Delay(Duration::from_millis(2)));
    }
    (log, store)
}

/// Queues `calls` in order while a commit is held up, so that they share all that they can. The next
/// commits meet `faults`.
async fn together(
    (log, store): &(Log, Arc<FaultyStore>),
    calls: impl IntoIterator<Item = Append>,
    faults: &[Fault],
) -> Vec<Result<Vec<Appended>>> {
    store.on_next(1, Call::Append, Fault::Freeze);
    let first = tokio::spawn(log.append(STREAM, [one(FIRST)]).into_future());
    until("a commit to stall", async || store.frozen() == 1).await;
    let mut calls = Vec::from_iter(calls.into_iter().map(IntoFuture::into_future));
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    faults.iter().for_each(|&fault| store.on_next(1, Call::Append, fault));
    store.thaw();
    first.await.unwrap().unwrap();
    join_all(calls).await
}

fn after(append: Append, key: &str, last: Option<Position>) -> Append {
    match last {
        Some(last) => append.if_last(key, last),
        None => append.if_new(key),
    }
}

fn kinds(answers: &[Result<Vec<Appended>>]) -> Vec<Option<ErrorKind>> {
    answers.iter().map(|answer| answer.as_ref().err().map(|error| error.kind())).collect()
}

/// Makes [`CALLS`] calls of one or two events from [`TASKS`] tasks, each with a key of its own.
async fn count_commits(case: Case, is_conditional: bool) {
    let (log, store) = counted(&case, 2).await;
    let tasks = (0..TASKS).map(|task| {
        let (log, key) = (log.clone(), format!("k{task}"));
        tokio::spawn(async move {
            let mut told: Vec<(Position, u64)> = Vec::new();
            for call in (task..CALLS).step_by(TASKS as usize) {
                let numbers = 2 * call..2 * call + 1 + u64::from(call % 3 == 0);
                let append = log.append(STREAM, keyed(&key, numbers.clone()));
                let last = told.last().map(|last| last.0);
                let append = if is_conditional { after(append, &key, last) } else { append };
                told.extend(append.await.unwrap().into_iter().map(Appended::position).zip(numbers));
            }
            told
        })
    });
    let told = sorted(try_join_all(tasks).await.unwrap().concat());

    let commits = store.calls(Call::Append);
    assert!(commits <= MOST_COMMITS, "{commits} commits");
    let stored = records(&log).await;
    assert_gapless(&stored);
    assert!(stored.iter().map(|record| (record.position(), number(record))).eq(told));
}

async fn awaited_appends_of_one_or_two_events_take_few_commits(case: Case) {
    count_commits(case, false).await;
}

async fn conditional_appends_to_different_keys_take_few_commits(case: Case) {
    count_commits(case, true).await;
}

async fn a_refusal_or_a_duplicate_is_only_its_own_calls(case: Case) {
    let earlier = [("moved", 0), ("owner", 1), ("resent", 2), ("held", 3)];
    case.log_with(1, earlier.map(|(key, n)| one(n).with_key(key))).await;
    let client @ (log, store) = &case.faulty_log().await;
    let calls = [
        log.append(STREAM, keyed("moved", 10..12)).if_new("moved"),
        log.append(STREAM, keyed("new", 12..14).chain(keyed("new", 12..13))).if_new("new"),
        log.append(STREAM, keyed("thief", 14..15).chain(keyed("thief", 1..2))).if_new("thief"),
        log.append(STREAM, [one(0), one(15)]),
        log.append(STREAM, keyed("resent", 2..3)).if_new("resent"),
        log.append(STREAM, keyed("held", 16..17)).if_last("held", Position::new(0, 4)),
    ];
    let answers = together(client, calls, &[]).await;

    assert_eq!(store.calls(Call::Append), 2);
    assert_mentions(&fails(ErrorKind::Conflict, answers[0].clone()), ["\"moved\"", "0:1"]);
    assert_mentions(&fails(ErrorKind::Invalid, answers[2].clone()), ["\"thief\"", "\"1\""]);
    let told = answers.into_iter().flatten().flatten();
    assert_eq!(
        Vec::from_iter(told.map(|it| (it.position().sequence(), it.is_duplicate()))),
        [(6, false), (7, false), (6, true), (1, true), (8, false), (3, true), (9, false)]
    );
    let stored = records(log).await;
    assert_eq!(numbers(&stored), [0, 1, 2, 3, FIRST, 12, 13, 15, 16]);
    assert!(stored[5..].iter().all(|record| record.recorded_at() == stored[5].recorded_at()));
}

async fn calls_are_answered_as_if_each_had_a_commit_of_its_own(case: Case) {
    case.log_with(3, []).await;
    let (client, model) = (case.faulty_log().await, Log::memory());
    model.create_stream(STREAM).partitions(3).await.unwrap();
    model.append(STREAM, [one(FIRST)]).await.unwrap();
    let (mut random, mut lasts) = (fastrand::Rng::with_seed(1), HashMap::new());
    let (rounds, mut made) = (case.size(200, 12), 0);
    for round in 0..rounds {
        let (mut calls, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..20 {
            let (key, is_conditional) = (format!("k{}", random.u8(..60)), random.u8(..4) > 0);
            // Some rounds have only single events, which a store may write in another way.
            let events = Vec::from_iter((0..random.u64(1..=1 + round % 3)).map(|_| {
                made += 1;
                let event = one(if random.u8(..8) == 0 { random.u64(..=made) } else { made });
                if is_conditional || random.u8(..4) > 0 { event.with_key(&key) } else { event }
            }));
            let last = lasts.get(&key).copied().filter(|_| random.u8(..5) > 0);
            let call = |log: &Log| {
                let append = log.append(STREAM, events.clone());
                if is_conditional { after(append, &key, last) } else { append }
            };
            calls.push(call(&client.0));
            let answers = call(&model).await.map_err(|error| error.kind());
            for (event, answer) in events.iter().zip(answers.iter().flatten()) {
                if event.key().is_some() && !answer.is_duplicate() {
                    lasts.insert(key.clone(), answer.position());
                }
            }
            expected.push(answers);
        }
        let answers = together(&client, calls, &[]).await;
        let answers = answers.into_iter().map(|answer| answer.map_err(|error| error.kind()));
        assert_eq!(Vec::from_iter(answers), expected, "round {round}");
    }

    assert!(client.1.calls(Call::Append) < 10 * rounds as usize, "few commits were shared");
    assert_eq!(numbers(&records(&client.0).await), numbers(&records(&model).await));
}

async fn each_call_gets_a_true_answer_after_a_lost_reply(case: Case) {
    case.log_with(1, keyed("moved", 0..1)).await;
    let client @ (log, _) = &case.faulty_log().await;
    let faults = [
        // A commit that is in doubt might be stored at any later time, when the condition may hold.
        (Fault::LoseReply, ErrorKind::OutcomeUnknown),
        (Fault::Fail(ErrorKind::OutcomeUnknown), ErrorKind::OutcomeUnknown),
        (Fault::Fail(ErrorKind::Unavailable), ErrorKind::Conflict),
    ];
    for (n, (fault, refusal)) in (10..).step_by(10).zip(faults) {
        let key = format!("k{n}");
        let calls = [
            log.append(STREAM, keyed(&key, n..n + 2)).if_new(&key),
            log.append(STREAM, keyed("moved", n + 2..n + 3)).if_new("moved"),
            log.append(STREAM, numbered(n + 3..n + 5)),
        ];
        let answers = together(client, calls, &[fault]).await;

        assert_eq!(kinds(&answers), [None, Some(refusal), None], "{fault:?}");
        let mut stored = records(log).await;
        stored.retain(|record| (n..FIRST).contains(&number(record)));
        assert_eq!(numbers(&stored), [n, n + 1, n + 3, n + 4]);
        let told = answers.into_iter().flatten().flatten().map(Appended::position);
        assert!(told.eq(stored.iter().map(Record::position)));
    }
}

async fn a_call_that_the_database_refuses_fails_alone(case: Case) {
    case.log_with(1, []).await;
    let client @ (log, _) = &case.faulty_log().await;
    let good = Event::bytes("good", "").with_id("1");
    let calls = [log.append(STREAM, numbered(0..2)), log.append(STREAM, [good, one(2)])];
    let answers = together(client, calls, &[Fault::Fail(ErrorKind::Database); 2]).await;

    assert_eq!(kinds(&answers), [Some(ErrorKind::Database), None]);
    let stored = records(log).await;
    assert_eq!((numbers(&stored), stored[1].event_type()), (vec![FIRST, 1, 2], "good"));
}

async fn a_call_is_not_failed_by_another_connections_part_of_its_commit(case: Case) {
    case.log_with(4, []).await;
    let client @ (log, store) = &case.faulty_log().await;
    let calls = Vec::from_iter(numbered(0..CALLS).map(|event| log.append(STREAM, [event])));
    let answers = together(client, calls, &[Fault::Fail(ErrorKind::Full)]).await;

    let mut accepted = vec![FIRST];
    for (n, answer) in (0..).zip(answers) {
        match answer {
            Ok(_) => accepted.push(n),
            failed => drop(fails(ErrorKind::Full, failed)),
        }
    }
    let is_spread = store.append_concurrency(CALLS as usize) > 1;
    assert_eq!(accepted.len() > 1, is_spread);
    assert_eq!(sorted(numbers(&records(log).await)), sorted(accepted));
}

/// A sink that has stalled on the event 0, and has been fed more than one commit's events behind it.
async fn sink_with_backlog(case: &Case) -> (Log, Arc<FaultyStore>, Appender) {
    case.log_with(4, []).await;
    let (log, store) = case.faulty_log().await;
    let mut appender = log.appender(STREAM).await.unwrap();
    store.on_next(1, Call::Append, Fault::Freeze);
    appender.feed(one(0)).await.unwrap();
    until("a commit to stall", async || store.frozen() == 1).await;
    for event in dealt(100, 1..2 * COMMIT + 2) {
        appender.feed(event).await.unwrap();
    }
    (log, store, appender)
}

async fn a_sinks_partitions_are_written_at_once_and_each_in_order(case: Case) {
    let (log, store, mut appender) = sink_with_backlog(&case).await;
    let concurrency = store.append_concurrency(COMMIT as usize).min(4);
    store.on_next(concurrency, Call::Append, Fault::Freeze);
    store.on_next(1, Call::Append, Fault::LoseReply);
    store.thaw();
    until("each part of a commit to be sent", async || store.frozen() == concurrency).await;
    assert_eq!(store.calls(Call::Append), 1 + concurrency);
    store.thaw();
    appender.close().await.unwrap();

    let stored = records(&log).await;
    assert_gapless(&stored);
    assert!(stored.is_sorted_by_key(|record| (record.position().partition(), number(record))));
    assert_eq!(sorted(numbers(&stored)), Vec::from_iter(0..2 * COMMIT + 2));
    let totals = appender.totals();
    assert_eq!(totals.appended + totals.duplicates, 2 * COMMIT + 2);
}

async fn a_sink_that_fails_in_one_partition_stores_a_prefix_of_each(case: Case) {
    let (log, store, mut appender) = sink_with_backlog(&case).await;
    store.on_next(1, Call::Append, Fault::Fail(ErrorKind::Full));
    store.thaw();
    let error = appender.flush().await.unwrap_err();

    // Only an error that admits to doubt may leave events after those that the totals count.
    let is_spread = store.append_concurrency(COMMIT as usize) > 1;
    assert_eq!(error.kind(), if is_spread { ErrorKind::OutcomeUnknown } else { ErrorKind::Full });
    assert_eq!((appender.totals().appended, records(&log).await.len() > 1), (1, is_spread));
    log.append(STREAM, dealt(100, 1..2 * COMMIT + 2)).await.unwrap();
    let stored = records(&log).await;
    assert!(stored.is_sorted_by_key(|record| (record.position().partition(), number(record))));
}
