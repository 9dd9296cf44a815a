//! The same random events and queries on every store give the same rows in the same order.
//!
//! `RHEO_TEST_SEED` runs another seed.

use fastrand::Rng;
use futures::future::join_all;
use rheo_core::{Comparison, prelude::*};
use rheo_tests::{fixtures::RedisPrefix, servers::shared, suite::Fixture};

const EVENTS: usize = 400;
const QUERIES: usize = 300;
const PARTITIONS: u32 = 3;

/// Names of fields, as JSON. Some are one name under two spellings.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    r#""a""#, r#""a""#, r#""\u0061""#, r#""b""#, r#""A""#, r#""a.b""#, r#""a%2Eb""#, r#""$a""#,
    r#""$ref""#, r#""""#, r#""%""#, r#""0""#, r#""é""#, r#""e\u0301""#, r#""q\"'\\""#, r#""a\u0000""#,
    r#""a[0]""#, r#""_id""#, r#""😀""#,
];

/// Values that every JSON parser takes.
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "null", "true", "false", "0", "-0", "-0.0", "1", "1.0", "1.10", "1.1", "10e-1", "-1", "0.1",
    "2147483648", "9007199254740992", "9007199254740993", "9223372036854775807",
    "9223372036854775808", "18446744073709551615", "18446744073709551616", "-9223372036854775809",
    "1e100", "1.7976931348623157e308", "5e-324", "1e-400", "0.30000000000000004",
    r#""""#, r#""1""#, r#""x""#, r#""\u0078""#, r#""X""#, r#""x ""#, r#""$x""#, r#""é""#, r#""😀""#,
    r#""\uffff""#, r#""x\u0000""#, r#""null""#, "[]", "[1]", r#"["x",1.0]"#, r#"[{"a":1}]"#, "{}",
];

/// Values that many do not.
const RARE_VALUES: &[&str] = &["1e999", "-1e999", r#""\ud800""#, "1e-99999999999"];

#[rustfmt::skip]
const LABELS: &[&str] = &[
    "k", "K", "k ", "k.a", "k.a.b", "k..", "k/", "k-", "$k", "%", "_", "é", "e\u{301}", "😀.é", "\u{ffff}",
];
const PATTERNS: &[&str] = &["k", "k.*", "k.>", "*", ">", "*.a", "*.*.b", "😀.>", "%", "_"];
const OPERATORS: &[&str] = &["=", "=", "!=", "<", "<=", ">", ">="];

/// Microseconds. They repeat, so that ties are common, and reach both ends of the range.
const TIMES: &[i64] =
    &[-62_135_596_800_000_000, -1, 0, 1, 999, 1000, 1_700_000_000_000_001, 253_402_207_200_000_000];

fn pick<T: Copy>(random: &mut Rng, from: &[T]) -> T {
    from[random.usize(..from.len())]
}

/// Favours the first few, so that a query meets the fields that it names.
fn name(random: &mut Rng) -> &'static str {
    let few = random.bool();
    pick(random, if few { &NAMES[..4] } else { NAMES })
}

fn time(random: &mut Rng) -> Timestamp {
    Timestamp::from_microsecond(pick(random, TIMES)).unwrap()
}

fn value(random: &mut Rng) -> &'static str {
    let rare = random.u8(..40) == 0;
    pick(random, if rare { RARE_VALUES } else { VALUES })
}

fn object(random: &mut Rng, depth: u32) -> String {
    let members = (0..random.usize(1..5)).map(|_| {
        let nested = depth > 0 && random.u8(..3) == 0;
        let value = if nested { object(random, depth - 1) } else { value(random).to_owned() };
        format!("{}:{}{value}", name(random), pick(random, &["", " "]))
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

fn event(random: &mut Rng) -> Event {
    let event_type = pick(random, LABELS);
    let mut event = match random.u8(..20) {
        0 => Event::bytes(event_type, object(random, 0)),
        1 => Event::raw_json(event_type, value(random)).unwrap(),
        _ => Event::raw_json(event_type, object(random, 2)).unwrap(),
    };
    let setters: [fn(Event, &'static str) -> Event; 5] = [
        Event::with_key,
        Event::with_correlation,
        Event::with_causation,
        Event::with_producer,
        Event::with_schema,
    ];
    for set in setters {
        if random.u8(..4) > 0 {
            event = set(event, pick(random, LABELS));
        }
    }
    // Ids repeat, within a partition and across them.
    event.with_id(format!("é{}", random.usize(..EVENTS))).with_time(time(random))
}

fn comparison(random: &mut Rng) -> Comparison {
    let path: Vec<_> = (0..pick(random, &[1, 1, 1, 2])).map(|_| name(random)).collect();
    let test = match random.u8(..6) {
        0 => " exists".to_owned(),
        _ => format!("{}{}", pick(random, OPERATORS), value(random)),
    };
    format!("{}{test}", path.join(".")).parse().unwrap()
}

fn narrow(filter: Filter, random: &mut Rng) -> Filter {
    let label = pick(random, LABELS);
    let mut position = || Position::new(random.u32(..=PARTITIONS), random.u64(..150));
    let positions = position()..=position();
    match random.u8(..26) {
        0 => filter.key(label),
        1 => filter.key_like(pick(random, PATTERNS)),
        2 => filter.event_type(label),
        3 => filter.type_like(pick(random, PATTERNS)),
        4 => filter.id(format!("é{}", random.usize(..EVENTS))),
        5 => filter.correlation(label),
        6 => filter.causation(label),
        7 => filter.producer(label),
        8 => filter.schema(label),
        9 => filter.from(time(random)),
        10 => filter.to(time(random)),
        11 => filter.partition(random.u32(..=PARTITIONS)),
        12 => filter.positions(positions),
        13 => filter.key(label).key(pick(random, LABELS)),
        14 => filter.event_type(label).event_type(pick(random, LABELS)),
        _ => filter.field(comparison(random)),
    }
}

/// A query, and how to read it.
#[derive(Debug)]
struct Question {
    filter: Filter,
    descending: bool,
    by_position: bool,
    page: usize,
    as_of: Timestamp,
}

type Row = (Position, Event);

impl Question {
    fn new(random: &mut Rng) -> Self {
        let tests = 0..pick(random, &[1, 1, 1, 2]);
        Self {
            filter: tests.fold(Filter::new(), |filter, _| narrow(filter, random)),
            descending: random.bool(),
            by_position: random.u8(..3) == 0,
            page: pick(random, &[17, 60, 1000]),
            as_of: time(random),
        }
    }

    async fn ask(&self, log: &Log) -> (Vec<Row>, Option<Row>, Vec<Row>) {
        let row = |record: &Record| (record.position(), record.event().clone());
        let query = || log.query("s").matching(self.filter.clone());
        let (mut rows, mut after) = (Vec::new(), None);
        loop {
            let mut query = if self.descending { query().descending() } else { query() };
            query = if self.by_position { query.by_position() } else { query };
            query = if let Some(bookmark) = after { query.resume(bookmark) } else { query };
            let page = query.page(self.page).await.unwrap();
            rows.extend(page.records.iter().map(row));
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        // It is the slowest to ask, so only some questions do.
        let limit = if self.page == 17 && self.by_position { usize::MAX } else { 0 };
        let per_key = query().limit(limit).per_key().as_of(self.as_of).await.unwrap();
        let as_of = query().as_of(self.as_of).await.unwrap();
        (rows, as_of.as_ref().map(row), per_key.iter().map(row).collect())
    }
}

#[tokio::test]
async fn every_store_gives_the_same_rows() {
    let seed = shared::given("RHEO_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, name) = (Rng::with_seed(seed), shared::unique_name());
    let folder = tempfile::tempdir().unwrap();
    let sqlite = rheo_sqlite::open(folder.path().join("log.db")).await.unwrap();
    let postgres_url = shared::postgres_url().await;
    let postgres =
        rheo_postgres::Options::new().schema(&name).connect(&postgres_url).await.unwrap();
    let mongo = rheo_mongo::connect(&shared::mongo_url(&name).await).await.unwrap();
    let redis = RedisPrefix::create().await;
    let logs: [(_, Log); 5] = [
        ("memory", Log::memory()),
        ("SQLite", sqlite.clone().into()),
        ("Postgres", postgres.clone().into()),
        ("MongoDB", mongo.clone().into()),
        ("Redis", Log::new(redis.open().await.unwrap())),
    ];
    let events: Vec<_> = (0..EVENTS).map(|_| event(&mut random)).collect();
    for (_, log) in &logs {
        log.create_stream("s").partitions(PARTITIONS).await.unwrap();
        log.append("s", events.clone()).await.unwrap();
    }

    let mut answered = 0;
    for number in 0..QUERIES {
        // An index must change no answer.
        if number == QUERIES / 2 {
            for store in [sqlite.store(), postgres.store(), mongo.store()] {
                let stream = store.load_stream("s").await.unwrap().unwrap().stream;
                for path in ["a", "a.b", "0", "$a"] {
                    store.index_field(&stream, &Field::new(path)).await.unwrap();
                }
            }
        }
        let question = Question::new(&mut random);
        let answers = join_all(logs.iter().map(|(_, log)| question.ask(log))).await;
        for ((store, _), answer) in logs.iter().zip(&answers) {
            assert!(*answer == answers[0], "{store} differs, with seed {seed}, on {question:?}");
        }
        answered += usize::from(!answers[0].0.is_empty());
    }
    assert!(answered > QUERIES / 3, "only {answered} queries found anything");

    redis.destroy().await;
    mongo.database().drop().await.unwrap();
    let drop = sqlx::AssertSqlSafe(format!("DROP SCHEMA {name} CASCADE"));
    sqlx::raw_sql(drop).execute(postgres.pool()).await.unwrap();
}
