//! The SQL interface: `rheo.append` and the views.

use rheo_postgres::{Format, limits, prelude::*, store::headers_json};
use rheo_tests::wait::until;

use super::{Db, G, S, event, events, records};

/// Appends `event` to `stream` through SQL, with every argument given.
async fn append(db: &Db, stream: &str, event: &Event) -> sqlx::Result<String> {
    let payload = if event.format() == Format::Json { "convert_from($3, 'UTF8')" } else { "$3" };
    let sql = format!(
        "SELECT rheo.append(stream => $1, type => $2, payload => {payload}, key => $4, id => $5,
             \"time\" => $6::timestamptz, headers => $7::jsonb, correlation => $8, causation => $9,
             producer => $10, schema => $11)"
    );
    // Postgres has no year 0, and calls it 1 BC.
    let time = event.time().to_string();
    let time = time.strip_prefix("0000").map_or(time.clone(), |rest| format!("0001{rest} BC"));
    sqlx::query_scalar(db.sql(&sql))
        .bind(stream)
        .bind(event.event_type())
        .bind(event.payload())
        .bind(event.key())
        .bind(event.id())
        .bind(time)
        .bind(headers_json(event))
        .bind(event.correlation())
        .bind(event.causation())
        .bind(event.producer())
        .bind(event.schema())
        .fetch_one(&db.pool)
        .await
}

/// Events at each limit and just past it, and JSON that is hard to keep.
fn edge_cases() -> Vec<Event> {
    let plain = || Event::json("t", &1).unwrap();
    let json = |text: String| Event::raw_json("t", text).unwrap();
    let mut cases = Vec::new();
    for over in 0..2 {
        let text = |limit: usize| "é".repeat(limit / 2) + &"x".repeat(over);
        let label = || text(limits::LABEL_BYTES);
        let depth = limits::JSON_DEPTH + over;
        let headers = 0..limits::HEADERS + over;
        cases.extend([
            plain().with_id(label()),
            Event::bytes(label(), ""),
            plain().with_key(text(limits::KEY_BYTES)),
            plain().with_correlation(label()),
            plain().with_causation(label()),
            plain().with_producer(label()),
            plain().with_schema(label()),
            plain().with_header(label(), ""),
            plain().with_header("ab", text(limits::HEADER_BYTES - 2)),
            headers.fold(plain(), |event, name| event.with_header(name.to_string(), "v")),
            Event::bytes("t", vec![0; 1000 + over]),
            json(format!("{}{}", "[".repeat(depth), "]".repeat(depth))),
            json(format!(r#"{}"\\"{}"#, r#"{"\"]":"#.repeat(depth), "}".repeat(depth))),
        ]);
    }
    let times = ["0000-12-31T23:59:59.999999Z", "0001-01-01T00:00:00Z", "9999-12-30T22:00:00Z"];
    cases.extend(times.map(|time| plain().with_time(time.parse().unwrap())));
    cases.extend([
        plain().with_id(""),
        plain().with_key(""),
        Event::bytes("", ""),
        plain().with_header("", "v"),
        plain().with_header("'\"\\", "\n$1"),
        json(format!(r#"["{}",{}1]"#, "[".repeat(100), "[],".repeat(100))),
        json(r#" {"b":1.10, "a":1e100,"a":18446744073709551615} "#.to_owned()),
        json(r#"["\u0000", "\ud800", 1e999999]"#.to_owned()),
    ]);
    cases.extend((0..20).map(|key| plain().with_key(format!("ключ {key}"))));
    cases
}

#[tokio::test]
async fn sql_and_rust_refuse_the_same_events_and_store_the_rest_alike() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    for stream in ["sql", "rust"] {
        log.create_stream(stream).partitions(7).max_payload(1000).await.unwrap();
    }
    let mut refusals = 0;
    for event in edge_cases() {
        match (append(&db, "sql", &event).await, log.append("rust", [event.clone()]).await) {
            (Ok(id), Ok(_)) => assert_eq!(id, event.id()),
            (Err(sql), Err(rust)) => {
                let (sql, rust) = (sql.into_database_error().unwrap(), rust.to_string());
                assert_eq!(sql.code().unwrap(), "22023");
                assert!(rust.ends_with(sql.message()) || rust.ends_with("year 1"), "{sql}: {rust}");
                refusals += 1;
            }
            differing => panic!("{event:?}: {differing:?}"),
        }
    }
    assert_eq!(refusals, 18);
    let parts = |records: Vec<Record>| {
        records.iter().map(|it| (it.position(), it.event().clone())).collect::<Vec<_>>()
    };
    assert_eq!(parts(records(&log, "sql").await), parts(records(&log, "rust").await));
    // No payload's content can fail a query on the view.
    assert!(db.one::<i64>("SELECT count(payload -> 'a') FROM rheo.events").await > 0);
    db.finish().await;
}

#[tokio::test]
async fn append_takes_each_type_of_payload_and_fills_in_the_rest() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    let before = Timestamp::now();
    let mut ids = Vec::new();
    for payload in [r#"'{"id":7}'"#, "' 1.0'::json", "jsonb_build_object('a', 1)", "'x'::bytea"] {
        let sql =
            format!("SELECT rheo.append(stream => 'orders', type => 't', payload => {payload})");
        ids.push(db.one::<String>(&sql).await);
    }
    let records = records(&log, S).await;
    let payloads: Vec<_> = records.iter().map(|record| record.payload()).collect();
    assert_eq!(payloads, [&br#"{"id":7}"#[..], b" 1.0", br#"{"a": 1}"#, b"x"]);
    assert_eq!(records[3].format(), Format::Bytes);
    for (record, id) in records.iter().zip(ids) {
        assert!(record.id() == id && id.len() == 36 && &id[14..15] == "7", "{id}");
        assert!(record.time().duration_since(before).abs().as_hours() == 0);
    }

    for (arguments, words) in [
        ("'absent', 't', '1'", r#"stream "absent" does not exist"#),
        ("'orders', NULL, '1'", "the type is empty"),
        ("'orders', 't', NULL", "SQL NULL"),
        ("'orders', 't', '{'", "json"),
        ("'orders', 't', '1', headers => '[]'", "object of strings"),
        (r#"'orders', 't', '1', headers => '{"n":1}'"#, r#""n" must be a string"#),
        (r#"'orders', 't', '1', "time" => 'infinity'"#, "after 9999"),
    ] {
        let sql = db.sql(&format!("SELECT rheo.append({arguments})"));
        let error = sqlx::query(sql).execute(&db.pool).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    db.finish().await;
}

#[tokio::test]
async fn the_views_show_events_lag_and_dead_letters_by_name() {
    let db = Db::shared().await;
    let log = db.log(2).await;
    log.append(S, events(0..10)).await.unwrap();
    log.create_group(S, "late").start(Start::End).await.unwrap();
    let mut consumer = log.consumer(S, G).until_caught_up().await.unwrap();
    while let Some(delivery) = consumer.next().await {
        if delivery.id() == "3" { delivery.reject("no good") } else { delivery.ack() }
    }
    consumer.control().closed().await.unwrap();
    log.append(S, [event("new").with_key("abc").with_header("h", "v")]).await.unwrap();
    db.run("SELECT rheo.append('orders', 'placed', '{\"a\":1}', id => 'staged')").await;

    let events = "SELECT concat_ws('|', stream, id, sequence IS NULL, format, payload, headers)
                  FROM rheo.events WHERE id IN ('new', 'staged') ORDER BY id";
    let expected = [r#"orders|new|f|json|"new"|{"h": "v"}"#, r#"orders|staged|t|json|{"a": 1}"#];
    assert_eq!(db.all::<String>(events).await, expected);
    let lag =
        "SELECT concat_ws('|', stream, group_name, lag, in_flight, staged, dead) FROM rheo.lag
               ORDER BY 1";
    assert_eq!(db.all::<String>(lag).await, ["orders|billing|2|0|1|1", "orders|late|2|0|1|0"]);
    let dead = "SELECT concat_ws('|', stream, group_name, id, attempts, reason, payload)
                FROM rheo.dead_letters";
    assert_eq!(db.all::<String>(dead).await, [r#"orders|billing|3|1|no good|"3""#]);

    let mut consumer = log.consumer(S, "late").await.unwrap();
    let held = [consumer.next().await, consumer.next().await];
    until("both leases to show", async || db.all::<String>(lag).await[1] == "orders|late|2|2|0|0")
        .await;
    drop((held, consumer));

    log.delete_stream(S).await.unwrap();
    for view in ["events", "lag", "dead_letters"] {
        assert_eq!(db.one::<i64>(&format!("SELECT count(*) FROM rheo.{view}")).await, 0);
    }
    db.finish().await;
}
