//! What the planner and the field indexes do, which no caller can see but by the clock.

use rheo_core::{
    Comparison, Event, Field, Filter, Position, Record, Timestamp,
    store::{Batch, KeyScan, StreamId, Test},
};
use rusqlite::StatementStatus;

use super::*;
use crate::{append::append, field, key_scan, schema};

struct Database {
    connection: Connection,
    stream: StreamRef,
}

impl Database {
    /// One stream of two partitions, whose numbers do not start at 0.
    fn with(events: impl IntoIterator<Item = Event>) -> Self {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(&schema::script()).unwrap();
        let sql = "INSERT INTO rheo_streams VALUES (3, 1, 's', 2, 1000, 0, x'');
                   INSERT INTO rheo_partitions (number) VALUES (3), (4); BEGIN";
        connection.execute_batch(sql).unwrap();
        let stream =
            StreamRef { id: StreamId(1), name: "s".into(), partitions: 2, max_payload: 1000 };
        append(&connection, &stream, &Batch::new(&stream, events).unwrap()).unwrap();
        Self { connection, stream }
    }

    /// Every key, correlation and instant has ten events, but for the one crowded instant, 0.
    fn of_size(count: i64) -> Self {
        let database = Self::with((0..count).map(|n| {
            let time = if n % 2 == 0 { 0 } else { n / 20 + 1 };
            Event::json(if n == 7 { "rare.one" } else { "common" }, &serde_json::json!({ "n": n }))
                .unwrap()
                .with_id(format!("id-{n}"))
                .with_key(format!("key-{}.x", n / 10))
                .with_correlation(format!("work-{}", n / 10))
                .with_causation(format!("cause-{}", n / 10))
                .with_time(Timestamp::from_microsecond(time).unwrap())
        }));
        database.index(&Field::new("n"));
        database
    }

    fn index(&self, field: &Field) {
        field::create_index(&self.connection, &self.stream, field).unwrap();
    }

    fn statements(&self, select: &Select) -> Vec<Sql> {
        let places = Places::of(&self.connection, &self.stream).unwrap();
        statements(&self.connection, places, select, None).unwrap().1
    }

    fn explain(&self, select: &Select) -> String {
        let mut lines = Vec::<String>::new();
        for sql in self.statements(select) {
            let mut plan =
                self.connection.prepare(&format!("EXPLAIN QUERY PLAN {}", sql.text)).unwrap();
            lines.extend(plan.query_map(sql.params(), |row| row.get(3)).unwrap().flatten());
        }
        lines.join("\n")
    }

    /// How many instructions of SQLite's virtual machine the statements take.
    fn steps(&self, select: &Select) -> i32 {
        let run = |sql: Sql| {
            let mut statement = self.connection.prepare(&sql.text).unwrap();
            statement.query_map(sql.params(), |_| Ok(())).unwrap().for_each(Result::unwrap);
            statement.get_status(StatementStatus::VmStep)
        };
        self.statements(select).into_iter().map(run).sum()
    }

    fn answer(&self, tests: Vec<Test>) -> Vec<Record> {
        let mut select = ask(tests);
        (select.by_position, select.limit) = (true, 100_000);
        query(&self.connection, &self.stream, &select).unwrap().records
    }
}

fn ask(tests: Vec<Test>) -> Select {
    let mut select = Select::default();
    (select.tests, select.limit, select.max_bytes) = (tests, 5, usize::MAX);
    select
}

#[test]
fn look_ups_in_order_of_time_walk_their_index_and_sort_nothing() {
    let database = Database::of_size(200);
    for (column, tests) in [
        ("time", vec![]),
        ("time", vec![Test::From(0), Test::To(9)]),
        ("key", vec![Test::Key("key-3.x".into()), Test::To(9)]),
        ("key", vec![Test::Type("common".into()), Test::Key("key-3.x".into())]),
        ("type", vec![Test::Type("common".into())]),
        ("correlation", vec![Test::Correlation("work-3".into())]),
        ("causation", vec![Test::Causation("cause-3".into())]),
    ] {
        for (descending, after) in [(false, None), (true, None), (false, Some(2)), (true, Some(2))]
        {
            let after = after.map(|time| format!("0:5@{time}").parse().unwrap());
            let mut select = ask(tests.clone());
            (select.descending, select.after) = (descending, after);
            let plan = database.explain(&select);
            let expected = format!("SEARCH rheo_records USING INDEX rheo_records_by_{column} (");
            let walks = |line: &str| line.starts_with(&expected) && line.contains("time");
            assert!(!plan.is_empty() && plan.lines().all(walks), "{tests:?}: {plan}");
        }
    }
}

#[test]
fn a_page_costs_the_same_in_a_stream_ten_times_as_long() {
    let (short, long) = (Database::of_size(1000), Database::of_size(10_000));
    let pattern = |text: &str| serde_json::from_value(text.into()).unwrap();
    for tests in [
        vec![],
        vec![Test::Id("id-500".into())],
        vec![Test::Key("key-50.x".into()), Test::To(26)],
        vec![Test::KeyLike(pattern("key-50.*"))],
        vec![Test::Type("common".into())],
        vec![Test::Type("rare.one".into())],
        vec![Test::TypeLike(pattern("rare.>"))],
        vec![Test::Correlation("work-50".into())],
        vec![Test::Causation("cause-50".into())],
        vec![Test::From(20), Test::To(22)],
        vec![Test::Positions(Position::new(1, 100)..=Position::new(1, 110))],
        vec![Test::Field("n=500".parse().unwrap())],
        vec![Test::Type("common".into()), Test::Field("n<9".parse().unwrap())],
    ] {
        for shape in 0..8 {
            let mut select = ask(tests.clone());
            select.by_position = shape & 1 != 0;
            select.descending = shape & 2 != 0;
            // Half of all events have this time, and half of those sort before this position.
            select.after = (shape & 4 != 0).then(|| "1:3@0".parse().unwrap());
            let (short, long) = (short.steps(&select), long.steps(&select));
            assert!(long <= 2 * short, "{short} steps grew to {long} for {select:?}");
        }
    }
}

#[test]
fn the_latest_event_of_every_key_costs_the_same_however_many_events_a_key_has() {
    let steps = |events: i64| {
        let event = |n| {
            let time = Timestamp::from_microsecond(n).unwrap();
            Event::bytes("t", "").with_key(format!("k{}", n % 20)).with_time(time)
        };
        let Database { connection, stream } = &Database::with((0..events).map(event));
        let scan = KeyScan::new(String::new(), events / 2, 100);
        assert_eq!(key_scan::latest(connection, stream, &scan).unwrap().records.len(), 20);
        [key_scan::NEXT_KEY, key_scan::LATEST]
            .map(|sql| connection.prepare_cached(sql).unwrap().get_status(StatementStatus::VmStep))
    };
    let few = steps(100);
    assert!(few[0] > 0 && few[1] > 0);
    assert_eq!(steps(10_000), few);
}

#[test]
fn a_keys_next_events_by_position_cost_little_however_many_or_far_apart_they_are() {
    let key = |n| if n % 20_000 == 0 { "rare" } else { "common" };
    let database = Database::with((0..=20_000).map(|n| Event::bytes("t", vec![]).with_key(key(n))));
    let Database { connection, stream } = &database;
    let places = Places::of(connection, stream).unwrap();
    for (key, expected) in [("rare", 2), ("common", 5)] {
        let partition = database.answer(vec![Test::Key(key.into())])[0].position().partition();
        assert_eq!(partition, 0, "both keys must be in one partition");
        let range = Position::new(partition, 1)..=Position::new(partition, 20_001);
        let tests = vec![Test::Key(key.into()), Test::Positions(range)];
        let mut select = ask(tests);
        select.by_position = true;
        connection.flush_prepared_statement_cache();
        assert_eq!(query(connection, stream, &select).unwrap().records.len(), expected);

        // A cached statement adds up the instructions of all its runs. A row takes about ten.
        let of_key = plan::of_key(places, key);
        let mut all = vec![plan::count(&of_key, 0)];
        for source in [Source::Table, Source::Unsorted(of_key)] {
            all.extend(statements(connection, places, &select, Some(source)).unwrap().1);
        }
        let steps = |sql: &Sql| {
            connection.prepare_cached(&sql.text).unwrap().get_status(StatementStatus::VmStep)
        };
        let steps: Vec<i32> = all.iter().map(steps).collect();
        assert!(steps[0] > 0 && steps.iter().sum::<i32>() < 1000, "{key}: {steps:?}");
    }
}

#[test]
fn no_payload_hides_a_match_from_the_sieve_or_from_an_index() {
    let payloads = [
        r#"{"a":1}"#,
        r#" {"a" : 1.0e0} "#,
        r#"{"a":2,"a":1}"#,
        r#"{"a":2,"\u0061":1}"#,
        r#"{"a\u0000":2,"a":1}"#,
        r#"{"\ud800":2,"a":1}"#,
        r#"{"a":1e999}"#,
        r#"{"a":-1e999}"#,
        r#"{"a":18446744073709551615}"#,
        r#"{"a":null}"#,
        r#"{"a":true}"#,
        r#"{"a":[1]}"#,
        r#"{"a":"J\u0061pan"}"#,
        r#"{"a":"Japan\u0000"}"#,
        r#"{"a":"\ud83d\ude00 \u00e9\/"}"#,
        r#"{"a":"\ud800"}"#,
        r#"{"a":{"b":2},"a":{"b":1}}"#,
        r#"{"a":{},"a":{"b":1}}"#,
        r#"{"a":{"b":2,"b":1}}"#,
        r#"{"a.b":1,"":1,"it's":1,"$[0]":1,"é":1,"x/y":1,"A":1}"#,
        r#"{"\u00e9":1,"x\/y":1,"q\"":1,"b\\":1,"n\n":1}"#,
        r#""a""#,
    ];
    let events = payloads.map(|payload| Event::raw_json("t", payload).unwrap());
    let database =
        Database::with(events.into_iter().chain([Event::bytes("t", [0xff, 0].to_vec())]));
    let all = database.answer(vec![]);
    let odd = ["a.b", "", "it's", "$[0]", "é", "x/y", "A", "q\"", "b\\", "n\n"];
    let plain = ["a=1", "a!=2", "a>1e300", "a<-1e300", "a=18446744073709551615", "a exists"];
    let more = ["a=null", "a=true", "a=[1]", "a=Japan", "a>Japan", "a=😀 é/", "a.b=1"];
    let comparisons: Vec<Comparison> = (plain.iter().chain(&more))
        .map(|text| text.parse().unwrap())
        .chain(odd.map(|name| Field::nested([name]).eq(1)))
        .collect();
    for indexed in [false, true] {
        for comparison in &comparisons {
            if indexed {
                database.index(comparison.field());
            }
            let filter = Filter::new().field(comparison.clone());
            let expected: Vec<_> = all.iter().filter(|record| filter.matches(record)).collect();
            let found = database.answer(vec![Test::Field(comparison.clone())]);
            let found: Vec<_> = found.iter().filter(|record| filter.matches(record)).collect();
            assert!(!expected.is_empty(), "nothing matches {comparison}");
            assert_eq!(found, expected, "{comparison}, indexed: {indexed}");
        }
    }
}
