//! The stated limits, each at the most that is allowed and one past it. Those of one event's
//! payload, key, id, type and headers are in `content`.

use std::{sync::Arc, time::Duration};

use rheo_core::{
    ErrorKind, limits,
    prelude::*,
    store::{CatalogRow, GroupId, MemoryStore},
};

use crate::{
    faulty::{Call, FaultyStore},
    suite::{Case, data::*, rows, steps::*},
};

tests![
    lineage_and_a_headers_name_hold_512_bytes,
    times_run_from_the_year_1_to_9999,
    a_batch_holds_100_000_events,
    a_batch_holds_64_mib,
    a_consumers_name_holds_200_bytes,
    a_stream_has_up_to_256_partitions,
    a_stream_has_up_to_1000_groups,
    a_filter_has_up_to_64_tests_of_4_kib,
    leases_and_polls_have_a_shortest_length,
    a_length_of_time_counts_up_to_100_years,
    a_reason_is_whole_up_to_512_bytes,
];

/// Sees that a call was refused with the number of the limit.
#[track_caller]
fn refused<T: std::fmt::Debug>(limit: impl ToString, result: rheo_core::Result<T>) {
    assert_mentions(&fails(ErrorKind::Invalid, result), [&*limit.to_string()]);
}

async fn lineage_and_a_headers_name_hold_512_bytes(case: Case) {
    let log = case.log_with(1, []).await;
    let events = |bytes| {
        let text = "x".repeat(bytes);
        [
            one(0).with_correlation(&text),
            one(1).with_causation(&text),
            one(2).with_producer(&text),
            one(3).with_schema(&text),
            one(4).with_header(&text, ""),
        ]
    };
    for event in events(limits::LABEL_BYTES + 1) {
        refused(limits::LABEL_BYTES, log.append(STREAM, [event]).await);
    }
    let longest = events(limits::LABEL_BYTES);
    log.append(STREAM, longest.clone()).await.unwrap();
    assert!(records(&log).await.iter().map(Record::event).eq(&longest));
}

async fn times_run_from_the_year_1_to_9999(case: Case) {
    let first: Timestamp = "0001-01-01T00:00:00Z".parse().unwrap();
    // No later time can be written down.
    let last = Timestamp::from_microsecond(Timestamp::MAX.as_second() * 1_000_000).unwrap();
    let log = case.log_with(1, [one(0).with_time(last), one(1).with_time(first)]).await;
    let too_early = one(2).with_time(first - Duration::from_micros(1));
    refused("year 1", log.append(STREAM, [too_early]).await);

    let all = found(log.query(STREAM).from(Timestamp::MIN).to(Timestamp::MAX)).await;
    assert_eq!(all.iter().map(|record| record.time()).collect::<Vec<_>>(), [first, last]);
    log.append(STREAM, [one(3).with_time(Timestamp::MAX)]).await.unwrap();
    assert_eq!(numbers(&found(log.query(STREAM).from(last)).await), [0, 3]);
}

async fn a_batch_holds_100_000_events(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    let most = limits::BATCH_EVENTS as u64;
    refused(most, log.append(STREAM, numbered(0..most + 1)).await);
    assert_eq!(store.calls(Call::Append), 0);

    let answers = log.append(STREAM, numbered(0..most)).await.unwrap();
    assert!(answers.iter().map(|answer| answer.position().sequence()).eq(1..=most));
}

async fn a_batch_holds_64_mib(case: Case) {
    case.log_with(1, []).await;
    let (log, store) = case.faulty_log().await;
    // With its id and its type, each event is a thirty-second of the limit.
    let payload = bytes::Bytes::from(vec![7; limits::BATCH_BYTES / 32 - 3]);
    let events = |last_type| {
        let event = |n, kind| Event::bytes(kind, payload.clone()).with_id(format!("{n:02}"));
        (0..31).map(|n| event(n, "t")).chain([event(31, last_type)]).collect::<Vec<_>>()
    };
    refused(limits::BATCH_BYTES, log.append(STREAM, events("tt")).await);
    assert_eq!(store.calls(Call::Append), 0);

    log.append(STREAM, events("t")).await.unwrap();
    assert_eq!(log.stream(STREAM).await.unwrap().events(), 32);
    assert!(found(log.query(STREAM).id("31")).await[0].payload()[..] == payload[..]);
}

async fn a_consumers_name_holds_200_bytes(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let named = |bytes| log.consumer(STREAM, GROUP).name("x".repeat(bytes));
    refused(limits::NAME_BYTES, named(limits::NAME_BYTES + 1).await);
    next(&mut named(limits::NAME_BYTES).await.unwrap()).await.ack_confirmed().await.unwrap();
}

async fn a_stream_has_up_to_256_partitions(case: Case) {
    let log = case.log().await;
    refused(limits::PARTITIONS, log.create_stream(STREAM).partitions(limits::PARTITIONS + 1).await);

    // These ids reach every partition.
    let log = case.log_with(limits::PARTITIONS, numbered(0..2500)).await;
    assert!(log.stream(STREAM).await.unwrap().partitions.iter().all(|it| it.head > 0));
    log.create_group(STREAM, GROUP).await.unwrap();
    assert_eq!(sorted(numbers(&drain(&log).await)), Vec::from_iter(0..2500));
}

/// A catalogue with room for one more group. Creating each would rewrite it a thousand times, so one
/// group's bytes are repeated. They start with its id, follow a count, and leave only empty fields.
async fn nearly_full_catalog() -> CatalogRow {
    let store = FaultyStore::new(Arc::new(MemoryStore::default()));
    let log = Log::new(store.clone());
    log.create_stream(STREAM).await.unwrap();
    log.create_group(STREAM, "000").await.unwrap();
    let mut row = store.seen().catalog.unwrap();
    let (group, one) = (row.groups.remove(0), &row.blob.bytes);
    let at = one.windows(8).position(|bytes| bytes == group.id.0.to_le_bytes()).unwrap();

    let (empty, count) = ([0; 4], limits::GROUPS - 1);
    let mut bytes = [&one[..at - 1], &[count as u8 | 0x80, (count >> 7) as u8]].concat();
    for n in 0..count {
        let mut copy = group.clone();
        (copy.id, copy.name) = (GroupId(n as i64), format!("{n:03}"));
        let rest = &one[at + 12..one.len() - 4 - empty.len()];
        bytes.extend([&copy.id.0.to_le_bytes(), &[3][..], copy.name.as_bytes(), rest].concat());
        row.groups.push(copy);
    }
    bytes.extend(empty);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    row.blob.bytes = bytes.into();
    row
}

async fn a_stream_has_up_to_1000_groups(case: Case) {
    let (log, store) = (case.log().await, case.store().await);
    store.create_stream(&rows::stream(STREAM, 1), &nearly_full_catalog().await).await.unwrap();
    log.create_group(STREAM, GROUP).await.unwrap();
    refused(limits::GROUPS, log.create_group(STREAM, "one more").await);

    log.append(STREAM, [one(0)]).await.unwrap();
    assert_eq!(numbers(&drain(&log).await), [0]);
    let lags = log.lags(STREAM).await.unwrap();
    assert_eq!(lags.iter().filter(|lag| lag.lag() == 1).count(), limits::GROUPS - 1);
}

async fn a_filter_has_up_to_64_tests_of_4_kib(case: Case) {
    // A comparison is written `a="…"`.
    let text = |bytes: usize| "x".repeat(bytes - 4);
    let filter = |tests, bytes| {
        (0..tests).fold(Filter::new(), |filter, _| filter.field(Field::new("a").eq(text(bytes))))
    };
    let event = Event::json("t", &serde_json::json!({ "a": text(4096) })).unwrap().with_id("1");
    let log = case.log_with(1, [one(0), event]).await;
    for (limit, filter) in [(64, filter(65, 4096)), (4096, filter(1, 4097))] {
        refused(limit, log.query(STREAM).matching(filter.clone()).await);
        refused(limit, log.create_group(STREAM, GROUP).filter(filter).await);
    }

    assert_eq!(numbers(&found(log.query(STREAM).matching(filter(64, 4096))).await), [1]);
    log.create_group(STREAM, GROUP).filter(filter(64, 4096)).await.unwrap();
    assert_eq!(numbers(&drain(&log).await), [1]);
}

async fn leases_and_polls_have_a_shortest_length(case: Case) {
    let log = case.log_with(1, []).await;
    let (lease, poll, bit) =
        (Duration::from_millis(100), Duration::from_millis(1), Duration::from_micros(1));
    let group = || log.create_group(STREAM, GROUP);
    refused("100ms", group().lease(lease - bit).await);
    refused("100ms", group().longest_hold(lease - bit).await);
    group().lease(lease).longest_hold(lease).await.unwrap();

    refused("1ms", log.consumer(STREAM, GROUP).poll_interval(poll - bit).await);
    refused("1ms", log.tail(STREAM).poll_interval(poll - bit).await);
    drop(log.consumer(STREAM, GROUP).poll_interval(poll).await.unwrap());
    drop(log.tail(STREAM).poll_interval(poll).await.unwrap());
}

async fn a_length_of_time_counts_up_to_100_years(case: Case) {
    let log = case.log_with(1, []).await;
    let lease =
        async |name, asked| log.create_group(STREAM, name).lease(asked).await.unwrap().lease;
    let century = lease("longest", Duration::MAX).await;
    assert!((36_500..=36_525).contains(&(century.as_secs() / 86_400)), "{century:?}");
    assert_eq!(lease("under", century - MOMENT).await, century - MOMENT);
    assert_eq!(lease("over", century + MOMENT).await, century);
}

async fn a_reason_is_whole_up_to_512_bytes(case: Case) {
    let log = case.log_with(1, numbered(0..2)).await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let (mut consumer, whole) = (consumer(&log).await, "x".repeat(limits::REASON_BYTES));
    next(&mut consumer).await.reject(&whole);
    next(&mut consumer).await.reject(format!("{whole}x"));
    settled(&log).await;

    let cut = format!("{}…", &whole['…'.len_utf8()..]);
    assert_eq!(deaths(&log).await, [(0, 1, whole), (1, 1, cut)]);
}
