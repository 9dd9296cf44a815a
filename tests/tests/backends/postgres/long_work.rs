//! Work that takes long: under a `statement_timeout`, and beside more of the same.

use std::time::Duration;

use futures::future::try_join_all;
use rheo_postgres::prelude::*;
use rheo_tests::{servers::url, wait::within};
use serde_json::json;

use super::{Db, S, events};

async fn index(log: &PostgresLog, field: &str) -> rheo_postgres::Result<()> {
    let stream = log.store().load_stream(S).await?.unwrap().stream;
    // Straight at the store, where no retry can hide a failure.
    log.store().index_field(&stream, &Field::new(field)).await
}

#[tokio::test]
async fn work_that_outlasts_a_statement_timeout_is_done_in_steps() {
    const TIMEOUT: Duration = Duration::from_millis(300);
    const EVENTS: u32 = 1000;
    let db = Db::shared().await;
    let event = |n: u32| Event::json("placed", &json!({ "n": n })).unwrap().with_key("k.1");
    db.log(2).await.append(S, (0..EVENTS).map(event)).await.unwrap();
    // At a millisecond for each payload, these events take as long to search as 300,000 would.
    db.run(
        "CREATE OR REPLACE FUNCTION rheo._jsonb(_payload bytea) RETURNS jsonb LANGUAGE sql IMMUTABLE
         AS $$ SELECT convert_from(_payload, 'UTF8')::jsonb FROM pg_sleep(0.001 + 0 * length(_payload)) $$",
    )
    .await;
    let limit = format!("-c%20statement_timeout%3D{}", TIMEOUT.as_millis());
    let log =
        rheo_postgres::connect(url::with_parameter(&db.url, "options", &limit)).await.unwrap();

    let rare = || log.query(S).field(Field::new("n").gt(EVENTS - 2));
    for query in [rare(), rare().key("k.1").by_position(), rare().key_like("k.*").descending()] {
        assert_eq!(within("a search", query.count()).await.unwrap(), 1);
    }
    index(&log, "n").await.unwrap();

    db.run(
        "CREATE FUNCTION rheo.slow() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN PERFORM pg_sleep(0.001); RETURN NULL; END $$;
         CREATE TRIGGER slow AFTER UPDATE OR DELETE ON rheo.log
         FOR EACH ROW EXECUTE FUNCTION rheo.slow()",
    )
    .await;
    assert_eq!(log.erase(S, "k.1").await.unwrap(), u64::from(EVENTS));
    assert_eq!(db.one::<i64>("SELECT count(*) FROM rheo.log WHERE payload <> ''").await, 0);
    log.trim(S).keep(0).force().await.unwrap();
    assert_eq!(db.one::<i64>("SELECT count(*) FROM rheo.log").await, 0);
    db.finish().await;
}

#[tokio::test]
async fn processes_that_index_fields_at_once_all_get_valid_indexes() {
    let db = Db::shared().await;
    db.log(1).await.append(S, events(0..2000)).await.unwrap();
    let fields = ["a", "b", "a", "c"];
    let logs = try_join_all(fields.map(|_| rheo_postgres::connect(&db.url))).await.unwrap();
    try_join_all(logs.iter().zip(fields).map(|(log, field)| index(log, field))).await.unwrap();
    assert_eq!(db.all::<bool>("SELECT valid FROM rheo._field_indexes").await, [true; 3]);
    db.finish().await;
}
