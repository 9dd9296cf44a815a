//! Queries and tails.

use std::cmp::Reverse;

use futures::future::BoxFuture;
use rheo_core::{Bookmark, Comparison, ErrorKind, prelude::*};

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::within,
};

tests![
    each_test_of_a_filter_picks_what_it_should,
    wildcards_stand_for_whole_parts_and_nothing_else_is_special,
    a_comparison_holds_within_one_json_type,
    random_queries_agree_with_cores_evaluator,
    pages_neither_skip_nor_repeat_while_events_arrive,
    as_of_gives_the_latest_match_at_or_before_a_time,
    several_keys_or_types_are_merged_in_order_and_nothing_else_is_read,
    a_group_and_a_tail_take_any_of_several_types_or_keys,
    per_key_gives_every_key_as_it_stood,
    per_key_sees_only_what_was_retained_when_it_began,
    per_key_reads_one_event_of_each_key_in_few_calls,
    polls_and_look_ups_examine_few_rows_of_a_long_stream,
    an_event_is_at_its_own_time_to_the_nanosecond,
    a_rare_match_is_found_behind_many_near_misses,
    a_broken_filter_is_refused,
    a_tail_follows_by_position_with_no_group,
];

async fn each_test_of_a_filter_picks_what_it_should(case: Case) {
    let events = [
        one(0).with_key("a").with_time(at(30)).with_correlation("c").with_producer("p"),
        one(1).with_key("b").with_time(at(10)).with_correlation("c").with_causation("0"),
        one(2).with_key("a").with_time(at(20)).with_schema("v2"),
        Event::bytes("other", "").with_id("3").with_time(at(20)),
    ];
    let log = case.log_with(1, events).await;
    let all = Filter::new;
    let sequence = |n| Position::new(0, n);

    for (filter, expected) in [
        (all(), &[1, 2, 3, 0][..]),
        (all().key("a"), &[2, 0]),
        (all().key("a").key("b"), &[1, 2, 0]),
        (all().key("a").key("a"), &[2, 0]),
        (all().key("a").matching(all().key("b")), &[]),
        (all().matching(all().key("a")).key("b").key("a"), &[2, 0]),
        (all().event_type("other").event_type("numbered").event_type("none"), &[1, 2, 3, 0]),
        (all().event_type("other").key("b").event_type("numbered").key("c"), &[1]),
        (all().event_type("other"), &[3]),
        (all().id("1"), &[1]),
        (all().correlation("c"), &[1, 0]),
        (all().causation("0"), &[1]),
        (all().producer("p"), &[0]),
        (all().schema("v2"), &[2]),
        (all().from(at(20)), &[2, 3, 0]),
        (all().to(at(20)), &[1]),
        (all().from(Timestamp::MIN).to(Timestamp::MAX), &[1, 2, 3, 0]),
        (all().from(at(30)).to(at(10)), &[]),
        (all().positions(sequence(2)..=sequence(3)), &[1, 2]),
        (all().positions(sequence(4)..=Position::new(u32::MAX, u64::MAX)), &[3]),
        (all().partition(1), &[]),
        (all().key("a").from(at(21)).field(Field::new("n").lt(9)), &[0]),
    ] {
        let query = || log.query(STREAM).matching(filter.clone());
        assert_eq!(numbers(&found(query()).await), expected, "{filter}");
        assert_eq!(query().count().await.unwrap(), expected.len() as u64, "{filter}");
    }
}

async fn wildcards_stand_for_whole_parts_and_nothing_else_is_special(case: Case) {
    let names =
        ["fx", "fx.eur", "fx.eur.spot", "fxx.eur", "FX.eur", "f_.eur", "fx.*", "fx.😀", "fx/a"];
    let event =
        |(name, n): (&str, u64)| Event::bytes(name, "").with_key(name).with_id(n.to_string());
    let log = case.log_with(1, names.into_iter().zip(0..).map(event)).await;

    for (pattern, expected) in [
        ("fx", &[0][..]),
        ("fx.*", &[1, 6, 7]),
        ("fx.>", &[1, 2, 6, 7]),
        ("*.eur", &[1, 3, 4, 5]),
        ("*.*.spot", &[2]),
        ("f_.*", &[5]),
        ("f%.*", &[]),
    ] {
        let all = || log.query(STREAM).by_position();
        for query in [all().key_like(pattern), all().type_like(pattern)] {
            assert_eq!(numbers(&found(query).await), expected, "{pattern}");
        }
    }
    assert_eq!(numbers(&found(log.query(STREAM).key("fx.*")).await), [6]);
}

async fn a_comparison_holds_within_one_json_type(case: Case) {
    let values = ["5", "5.0", "6", r#""5""#, "true", "null", "[5]", r#"{"r":5}"#];
    let payloads = values.map(|value| format!(r#"{{"q":{{"r":{value}}}}}"#));
    let others = [r#"{"q":[{"r":5}]}"#, r#"{"q.r":5}"#, "{}"].map(String::from);
    let event =
        |(json, n): (String, u64)| Event::raw_json("t", json).unwrap().with_id(n.to_string());
    let log = case.log_with(1, payloads.into_iter().chain(others).zip(0..).map(event)).await;

    for (comparison, expected) in [
        ("q.r=5", &[0, 1][..]),
        ("q.r!=5", &[2]),
        ("q.r>5", &[2]),
        ("q.r<=6", &[0, 1, 2]),
        (r#"q.r="5""#, &[3]),
        (r#"q.r>"""#, &[3]),
        ("q.r!=false", &[4]),
        ("q.r=null", &[5]),
        ("q.r=[5]", &[6]),
        ("q.r.r=5", &[7]),
        (r#""q.r"=5"#, &[9]),
        ("q.r exists", &[0, 1, 2, 3, 4, 5, 6, 7]),
        ("q.0 exists", &[]),
    ] {
        let query = log.query(STREAM).by_position().field(comparison.parse().unwrap());
        assert_eq!(numbers(&found(query).await), expected, "{comparison}");
    }
}

/// Member names as JSON text. The last is the first, escaped.
const NAMES: &[&str] = &[
    r#""a""#,
    r#""b""#,
    r#""a.b""#,
    r#""$a""#,
    r#""é""#,
    r#""""#,
    r#""0""#,
    r#""'\"""#,
    r#""\u0061""#,
];
const VALUES: &[&str] = &[
    "0",
    "-0.0",
    "1",
    "1.10",
    "-1",
    "1e100",
    "1e-320",
    "1e999",
    "9007199254740993",
    "9007199254740992",
    "18446744073709551615",
    r#""""#,
    r#""1""#,
    r#""Z""#,
    r#""a""#,
    r#""\u0061""#,
    r#""é""#,
    r#""$a""#,
    r#""\u0000""#,
    r#""😀""#,
    "true",
    "false",
    "null",
    "[1]",
    "[]",
];
const KEYS: &[&str] = &["a", "a.b", "a.é", "A", "ü.a.b"];

fn pick(random: &mut fastrand::Rng, from: &[&'static str]) -> &'static str {
    from[random.usize(..from.len())]
}

fn random_object(random: &mut fastrand::Rng, depth: u32) -> String {
    let members = (0..random.usize(..6)).map(|_| {
        let value = match depth > 0 && random.u8(..4) == 0 {
            true => random_object(random, depth - 1),
            false => pick(random, VALUES).to_owned(),
        };
        format!("{}:{value}", pick(random, NAMES))
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

fn random_comparison(random: &mut fastrand::Rng) -> Comparison {
    let mut path = pick(random, NAMES).to_owned();
    if random.u8(..4) == 0 {
        path = format!("{path}.{}", pick(random, NAMES));
    }
    let text = match pick(random, &["=", "=", "!=", "<", "<=", ">", ">=", "exists"]) {
        "exists" => format!("{path} exists"),
        operator => format!("{path}{operator}{}", pick(random, VALUES)),
    };
    text.parse().unwrap()
}

/// The seed is fixed and the expected rows are worked out here, so every backend that passes gives
/// the same rows in the same order.
async fn random_queries_agree_with_cores_evaluator(case: Case) {
    let random = &mut fastrand::Rng::with_seed(1);
    let events = (0..300).map(|n| {
        let event = Event::raw_json(pick(random, KEYS), random_object(random, 1)).unwrap();
        event.with_id(n.to_string()).with_key(pick(random, KEYS)).with_time(at(random.i64(-9..9)))
    });
    let log = case.log_with(3, events).await;
    let all = records(&log).await;
    assert_eq!(all.len(), 300);

    let mut matched = 0;
    for round in 0..300 {
        if round == 150 {
            for name in NAMES {
                log.index_field(STREAM, name.parse().unwrap()).await.unwrap();
            }
        }
        let filter = Filter::new().field(random_comparison(random));
        let filter = match random.u8(..8) {
            0 => filter.key(pick(random, KEYS)),
            1 => filter.type_like(pick(random, &["a.*", "*.a.>", ">"])),
            2 => filter.from(at(random.i64(-9..3))).to(at(random.i64(-3..9))),
            3 => filter.positions(Position::new(0, 30)..=Position::new(2, 30)),
            4 => filter.key(pick(random, KEYS)).key(pick(random, KEYS)),
            5 => filter.event_type(pick(random, KEYS)).event_type(pick(random, KEYS)),
            _ => filter,
        };
        let mut query = log.query(STREAM).matching(filter.clone());
        let mut expected: Vec<_> = all.iter().filter(|it| filter.matches(it)).cloned().collect();
        let mut latest = expected.clone();
        latest.sort_by_key(|it| (it.key().map(String::from), Reverse(Bookmark::from(it))));
        latest.dedup_by(|a, b| a.key() == b.key());
        if round % 5 == 0 {
            assert_eq!(query.clone().per_key().await.unwrap(), latest, "round {round}: {filter}");
        }
        match random.bool() {
            true => query = query.by_position(),
            false => expected.sort_by_key(|record| Bookmark::from(record)),
        }
        if random.bool() {
            query = query.descending();
            expected.reverse();
        }
        assert_eq!(numbers(&found(query).await), numbers(&expected), "round {round}: {filter}");
        matched += usize::from(!expected.is_empty());
    }
    assert!(matched > 100, "only {matched} queries matched anything");
}

async fn pages_neither_skip_nor_repeat_while_events_arrive(case: Case) {
    let at_once = |numbers| numbered(numbers).map(|event| event.with_time(at(5)));
    let log = case.log_with(4, at_once(0..50)).await;
    let expected = found(log.query(STREAM)).await;

    let (mut seen, mut query) = (Vec::new(), log.query(STREAM));
    for early in 100.. {
        let page = query.page(7).await.unwrap();
        assert!(page.records.len() <= 7);
        seen.extend(page.records);
        let Some(next) = page.next else { break };
        // It would shift every later page, if pages were counted from the start.
        log.append(STREAM, [one(early).with_time(at(1))]).await.unwrap();
        query = log.query(STREAM).resume(next.to_string().parse::<Bookmark>().unwrap());
    }
    assert_eq!((seen.len(), seen), (50, expected));
}

async fn as_of_gives_the_latest_match_at_or_before_a_time(case: Case) {
    let ticks = [("eur", 10), ("eur", 30), ("usd", 25), ("eur", 20), ("eur", 20)];
    let tick = |(event, (key, time)): (Event, _)| event.with_key(key).with_time(at(time));
    let log = case.log_with(4, numbered(0..5).zip(ticks).map(tick)).await;

    let nanosecond = jiff::SignedDuration::from_nanos(1);
    for (time, expected) in [
        (Timestamp::MIN, None),
        (at(10) - nanosecond, None),
        (at(10), Some(0)),
        // The later of two with one time is a correction.
        (at(29), Some(4)),
        (Timestamp::MAX, Some(1)),
    ] {
        let tick = log.query(STREAM).key("eur").as_of(time).await.unwrap();
        assert_eq!(tick.map(|tick| number(&tick)), expected, "as of {time}");
    }
}

async fn several_keys_or_types_are_merged_in_order_and_nothing_else_is_read(case: Case) {
    let event = |n: u64| {
        let event = Event::bytes(format!("t{}", n % 20), "").with_key(format!("k{}", n % 20));
        event.with_id(n.to_string()).with_time(at((n * 7 % 50).cast_signed()))
    };
    case.log_with(3, (0..4000).map(event)).await;
    let (log, store) = case.faulty_log().await;
    let all = records(&log).await;
    let keys = Filter::new().key("k1").key("k2").key("k13");
    let types = Filter::new().event_type("t1").event_type("t2").event_type("t13");

    for filter in [keys, types] {
        let query = || log.query(STREAM).matching(filter.clone());
        let mut expected: Vec<_> = all.iter().filter(|it| filter.matches(it)).cloned().collect();
        assert_eq!((expected.len(), found(query().by_position()).await), (600, expected.clone()));
        expected.sort_by_key(|record| Reverse(Bookmark::from(record)));
        let before = store.traffic().rows_read;
        assert_eq!(found(query().descending()).await, expected);
        assert!(store.traffic().rows_read - before <= 610, "{:?}", store.traffic());

        let first = query().descending().page(250).await.unwrap();
        let rest = found(query().descending().resume(first.next.unwrap())).await;
        assert_eq!([first.records, rest].concat(), expected);
    }
}

async fn a_group_and_a_tail_take_any_of_several_types_or_keys(case: Case) {
    let event = |n: u64| Event::bytes(format!("t{}", n % 3), "").with_id(n.to_string());
    let log = case.log_with(1, (0..12).map(|n| event(n).with_key(format!("k{}", n % 4)))).await;
    let filter = |[a, b]: [&str; 2]| Filter::new().event_type(a).event_type(b).key("k0").key("k1");
    log.create_group(STREAM, GROUP).filter(filter(["t0", "t2"])).await.unwrap();

    let other = case.log().await;
    other.create_group(STREAM, GROUP).filter(filter(["t2", "t0"])).await.unwrap();
    assert_eq!(numbers(&drain(&other).await), [0, 5, 8, 9]);
    let tail = log.tail(STREAM).start(Start::Beginning).key("k2").key("k3").await.unwrap();
    let tail: Vec<_> = within("the tail", tail.take(4).try_collect()).await.unwrap();
    assert_eq!(numbers(&tail), [2, 3, 6, 7]);

    let too_many = (0..65).fold(Filter::new(), |filter, n| filter.key(n.to_string()));
    assert_mentions(&fails(ErrorKind::Invalid, log.query(STREAM).matching(too_many).await), ["64"]);
}

async fn per_key_gives_every_key_as_it_stood(case: Case) {
    let ticks = [("fx.é", 10), ("fx.é", 30), ("fx.z", 25), ("fx.é", 20), ("fx.é", 20), ("fx", 40)];
    let tick = |(event, (key, time)): (Event, _)| event.with_key(key).with_time(at(time));
    let others = [one(6).with_key("fx\u{1}").with_time(at(5)), one(7)];
    let log = case.log_with(4, numbered(0..6).zip(ticks).map(tick).chain(others)).await;
    log.create_stream("other").await.unwrap();
    let others =
        ["a", "fx.z", "zz"].map(|key| Event::bytes("t", "").with_key(key).with_time(at(26)));
    log.append("other", others).await.unwrap();

    let all = || log.query(STREAM);
    for (latest, expected) in [
        (all().per_key(), &[5, 6, 2, 1][..]),
        (all().per_key().as_of(Timestamp::MAX), &[5, 6, 2, 1]),
        (all().per_key().as_of(at(25)), &[6, 2, 4]),
        (all().per_key().as_of(Timestamp::MIN), &[]),
        (all().from(at(26)).per_key(), &[5, 1]),
        (all().field(Field::new("n").lt(1)).per_key(), &[0]),
        (all().key_like("fx.*").per_key().as_of(at(29)), &[2, 4]),
        (all().key_like("fx").per_key(), &[5]),
        (all().key("fx.é").key("none").key("fx").per_key(), &[5, 1]),
        (all().limit(3).per_key(), &[5, 6, 2]),
    ] {
        assert_eq!(numbers(&latest.clone().await.unwrap()), expected);
        assert_eq!(latest.count().await.unwrap(), expected.len() as u64);
    }
    fails(ErrorKind::Invalid, all().descending().per_key().await);
}

async fn per_key_sees_only_what_was_retained_when_it_began(case: Case) {
    // Each is over a step's worth of bytes, so the next key is read only when it is asked for.
    let large =
        |n: u64, key| Event::bytes("t", vec![0; 4 << 20]).with_id(n.to_string()).with_key(key);
    let trimmed = one(0).with_key("c").with_time(at(9));
    let kept = one(3).with_key("c").with_time(at(1));
    case.log_with(1, [trimmed, large(1, "a"), large(2, "b"), kept]).await;
    let (log, store) = case.faulty_log().await;
    store.on_every(Call::DeleteEvents, Fault::Fail(ErrorKind::Denied));
    fails(ErrorKind::OutcomeUnknown, log.trim(STREAM).keep(3).await);

    let mut latest = log.query(STREAM).per_key().into_stream();
    assert_eq!(number(&latest.try_next().await.unwrap().unwrap()), 1);
    assert_eq!(store.traffic().rows_read, 1);
    log.append(STREAM, [one(4).with_key("b"), one(5).with_key("d")]).await.unwrap();
    assert_eq!(numbers(&latest.try_collect::<Vec<_>>().await.unwrap()), [2, 3]);
}

async fn per_key_reads_one_event_of_each_key_in_few_calls(case: Case) {
    let timed = |event: Event| {
        let time = at(number(&event).cast_signed());
        event.with_time(time)
    };
    case.log_with(2, dealt(300, 0..3000).map(timed)).await;
    let (log, store) = case.faulty_log().await;

    let latest = log.query(STREAM).per_key().as_of(at(1499)).await.unwrap();
    assert!(latest.is_sorted_by(|a, b| a.key() < b.key()));
    assert_eq!(sorted(numbers(&latest)), Vec::from_iter(1200..1500));
    let calls = (store.calls(Call::LatestByKey), store.calls(Call::Query));
    assert_eq!((store.traffic().rows_read, calls), (300, (3, 0)));
}

async fn polls_and_look_ups_examine_few_rows_of_a_long_stream(case: Case) {
    case.log_with(4, dealt(20, 0..3000)).await.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    let (all, now) = (|| log.query(STREAM), Timestamp::now());
    let calls: [(&str, BoxFuture<'_, u64>, u64); 5] = [
        ("lag", Box::pin(async { lag(&log).await.lag }), 3000),
        ("by id", Box::pin(async { all().id("77").count().await.unwrap() }), 1),
        (
            "as_of",
            Box::pin(async { number(&all().key("k7").as_of(now).await.unwrap().unwrap()) % 20 }),
            7,
        ),
        ("per_key", Box::pin(async { all().per_key().as_of(now).count().await.unwrap() }), 20),
        (
            "append",
            Box::pin(async {
                log.append(STREAM, numbered(3000..3002)).await.unwrap().len() as u64
            }),
            2,
        ),
    ];
    for (name, call, expected) in calls {
        let before = case.fixture().rows_examined().await;
        assert_eq!(call.await, expected, "{name}");
        if let Some((before, after)) = before.zip(case.fixture().rows_examined().await) {
            assert!((1..=250).contains(&(after - before)), "{name}: {}", after - before);
        }
    }
    assert!(store.traffic().rows_read <= 25, "{:?}", store.traffic());
}

async fn an_event_is_at_its_own_time_to_the_nanosecond(case: Case) {
    let times = ["1969-06-01T10:00:00.123456789Z", "2025-06-01T10:00:00.123456789Z"];
    let times = times.map(|time| time.parse::<Timestamp>().unwrap());
    let timed = numbered(0..2).zip(times).map(|(event, time)| event.with_time(time));
    let log = case.log_with(1, timed).await;

    for (n, time) in (0..).zip(times) {
        let query = || log.query(STREAM);
        assert_eq!(query().from(time).count().await.unwrap(), 2 - n, "from {time}");
        assert_eq!(query().to(time).count().await.unwrap(), n, "to {time}");
        assert_eq!(number(&query().as_of(time).await.unwrap().unwrap()), n);

        let mut tail = log.tail(STREAM).start(Start::Time(time)).await.unwrap();
        assert_eq!(number(&within("the tail", tail.try_next()).await.unwrap().unwrap()), n);
        let group = n.to_string();
        log.create_group(STREAM, &group).start(Start::Time(time)).await.unwrap();
        assert_eq!(numbers(&drain_group(&log, &group).await), Vec::from_iter(n..2));
        let sought = log.seek_group(STREAM, &group, Start::Time(time)).await.unwrap();
        assert_eq!(sought.replayed, 2 - n);
    }
}

async fn a_rare_match_is_found_behind_many_near_misses(case: Case) {
    // No database can tell these from the match, so core must page past them all.
    let miss = |_| Event::raw_json("t", r#"{"n":18446744073709551614}"#).unwrap().with_time(at(2));
    let hit = Event::raw_json("t", r#"{"n":18446744073709551615}"#).unwrap().with_time(at(1));
    let log = case.log_with(1, (0..3000).map(miss).chain([hit.with_id("7")])).await;

    let query = || log.query(STREAM).field(Field::new("n").eq(u64::MAX));
    assert_eq!(query().as_of(at(3)).await.unwrap().map(|record| number(&record)), Some(7));
    assert_eq!(numbers(&found(query().by_position().limit(1)).await), [7]);
    assert_eq!(numbers(&query().descending().page(1).await.unwrap().records), [7]);
}

async fn a_broken_filter_is_refused(case: Case) {
    let log = case.log_with(1, numbered(0..1)).await;
    let error = fails(ErrorKind::Invalid, log.query(STREAM).key_like("fx*").count().await);
    assert_mentions(&error, ["fx*"]);
    let filter = Filter::new().type_like("a.>.b");
    fails(ErrorKind::Invalid, log.create_group(STREAM, GROUP).filter(filter).await);
}

async fn a_tail_follows_by_position_with_no_group(case: Case) {
    let (writer, log) = (case.log_with(2, dealt(4, 0..8)).await, case.log().await);
    let whole = log.tail(STREAM).start(Start::Beginning).await.unwrap();
    let news = log.tail(STREAM).start(Start::End).key("k1").await.unwrap();
    // A tail that went by time would miss these.
    writer.append(STREAM, dealt(4, 8..16).map(|event| event.with_time(at(0)))).await.unwrap();

    let news: Vec<_> = within("the news", news.take(2).try_collect()).await.unwrap();
    assert_eq!(numbers(&news), [9, 13]);
    let mut whole: Vec<Record> = within("the log", whole.take(16).try_collect()).await.unwrap();
    whole.sort_by_key(|record| record.position().partition());
    assert_eq!(whole, records(&log).await);
}
