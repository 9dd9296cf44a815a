//! Later changes to a table that make no event, or that a capture cannot live with.

use super::*;

const PARTITIONED: &str = "CREATE TABLE items (id integer PRIMARY KEY) PARTITION BY RANGE (id); \
    CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10); \
    CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20)";

/// Asserts that the list says `words` of the capture, and that adding it again mends nothing.
async fn assert_fault(shop: &Shop, words: &str) {
    let capture = shop.capture().await;
    assert!(capture.fault.as_ref().is_some_and(|it| it.contains(words)), "{words}: {capture:?}");
    refused(shop.add("items").await, ErrorKind::Conflict, words);
    assert_eq!(shop.capture().await.state, State::Broken);
}

#[tokio::test]
async fn a_change_that_makes_no_event_is_a_gap_until_it_is_accepted() {
    let shop = Shop::with(PARTITIONED).await;
    let slot = shop.add("items").await.unwrap().slot;
    let attach = |table: &str, from: u32| {
        format!(
            "ALTER TABLE items ATTACH PARTITION {table} FOR VALUES FROM ({from}) TO ({from} + 10)"
        )
    };
    let create = |table: &str, from: u32| {
        format!("CREATE TABLE {table} PARTITION OF items FOR VALUES FROM ({from}) TO ({from} + 10)")
    };
    let alter = |publish: &str| format!("ALTER PUBLICATION {slot} SET (publish = '{publish}')");
    // Each statement has a transaction of its own. Only the last of a case makes a gap.
    let like = |table: &str| format!("CREATE TABLE {table} (LIKE items)");
    let fill = |table: &str, id: u32| format!("INSERT INTO {table} VALUES ({id})");
    let cases: [(&[&str], &str); 10] = [
        (&["TRUNCATE low"], "public.low was truncated"),
        (
            &["TRUNCATE items", "ALTER TABLE items ADD n integer", "TRUNCATE high"],
            "public.high was",
        ),
        (&["TRUNCATE items", &create("late", 20), "TRUNCATE late"], "public.late was truncated"),
        (&["ALTER TABLE items ALTER n TYPE bigint", "DROP TABLE late"], "detached or dropped"),
        (&["ALTER TABLE items DETACH PARTITION high"], "detached or dropped"),
        (&[&attach("high", 10)], "public.high was attached"),
        (&[&format!("ALTER TABLE items DETACH PARTITION low; {}", attach("low", 0))], "attached"),
        (
            &[&format!("{}; {}", alter("insert"), alter("insert, update, delete, truncate"))],
            "altered",
        ),
        (
            &[
                &[like("empty"), attach("empty", 40), fill("empty", 40)].join(";"),
                &[like("filled"), fill("filled", 50), attach("filled", 50)].join(";"),
            ],
            "public.filled was attached",
        ),
        (&[&format!("COMMENT ON PUBLICATION {slot} IS 'mine'")], "the comment"),
    ];
    for (statements, words) in cases {
        for sql in statements {
            assert_eq!(shop.capture().await.fault, None, "before {sql}");
            shop.run(sql).await;
        }
        assert_fault(&shop, words).await;
        shop.add("items").accept_gap().await.unwrap();
    }

    // A reader notes a partition that no `add` has seen.
    shop.run(&create("brief", 30)).await;
    shop.catch_up().await;
    shop.run("DROP TABLE brief").await;
    assert_fault(&shop, "detached or dropped").await;
}

#[tokio::test]
async fn truncating_every_partition_by_name_is_a_gap_and_truncating_the_table_is_not() {
    let shop = Shop::with(&format!("{PARTITIONED}; ALTER TABLE items ADD n integer")).await;
    shop.add("items").await.unwrap();
    let alter = |action: &str| format!("ALTER TABLE items {action}");
    // Each statement has a transaction of its own.
    let cases: [(&[&str], bool); 6] = [
        (&["TRUNCATE items"], false),
        (&[&alter("ALTER n TYPE bigint")], false),
        (&[&alter("ALTER n TYPE numeric"), &alter("ALTER n SET NOT NULL")], false),
        (&[&alter("ADD r float8 DEFAULT random()"), &alter("ALTER r SET NOT NULL")], false),
        (&[&alter("ALTER n TYPE text"), "TRUNCATE low, high"], true),
        (&["TRUNCATE low, high", &alter("ADD m integer, ALTER n DROP NOT NULL")], true),
    ];
    for (statements, is_gap) in cases {
        for sql in statements {
            shop.run(sql).await;
        }
        // Adding it again must not hide what no reader has passed yet.
        shop.add("items").await.unwrap();
        let has_passed =
            "age(catalog_xmin) < (SELECT age(xmin) FROM pg_class WHERE relname = 'low_pkey')";
        until("the slot to pass it", async || {
            // Postgres moves a slot's oldest transaction only at the records that this writes.
            shop.run("CHECKPOINT").await;
            shop.try_to_catch_up().await.ok();
            shop.of_slot(has_passed).await == "t"
        })
        .await;
        assert_eq!(shop.capture().await.fault.is_some(), is_gap, "{statements:?}");
        if is_gap {
            assert_fault(&shop, "truncated by name").await;
            shop.add("items").accept_gap().await.unwrap();
        }
    }
    assert_eq!(lines(&shop.catch_up().await), [r#"truncate - {"old":null,"new":null}"#]);
}

#[tokio::test]
async fn a_backfill_that_starts_after_a_partition_was_attached_mends_the_gap() {
    let shop = Shop::with(PARTITIONED).await;
    shop.run("CREATE TABLE outside (LIKE items); INSERT INTO outside VALUES (21)").await;
    shop.add("items").backfill().await.unwrap();
    shop.run("ALTER TABLE items ATTACH PARTITION outside FOR VALUES FROM (20) TO (30)").await;
    refused(shop.add("items").backfill().await, ErrorKind::Conflict, "no other backfill");

    // The reader goes on meanwhile.
    shop.run("INSERT INTO items VALUES (1)").await;
    refused(shop.try_to_catch_up().await, ErrorKind::Diverged, "public.outside was attached");
    shop.add("items").backfill().await.unwrap();
    assert_eq!(keys(&shop.catch_up().await), [1, 1, 21, 1, 21]);
}

#[tokio::test]
async fn a_table_that_would_now_be_refused_is_broken_until_it_is_mended() {
    let (plain, partitioned) = (Shop::with(ITEMS).await, Shop::with(PARTITIONED).await);
    let mut cases = vec![
        (
            &plain,
            "ALTER TABLE items REPLICA IDENTITY NOTHING",
            "`ALTER TABLE public.items REPLICA IDENTITY FULL`",
            "ALTER TABLE items REPLICA IDENTITY FULL",
        ),
        (&plain, "CREATE TABLE heir () INHERITS (items)", "inherit from it", "DROP TABLE heir"),
        (
            &partitioned,
            "CREATE UNLOGGED TABLE fleeting PARTITION OF items DEFAULT",
            "public.fleeting are not in the WAL",
            "DROP TABLE fleeting",
        ),
    ];
    if plain.value("current_setting('server_version_num')::integer >= 180000").await == "t" {
        cases.push((
            &plain,
            "ALTER TABLE items ADD twice integer GENERATED ALWAYS AS (2 * id) VIRTUAL",
            "refuse its updates",
            "ALTER TABLE items REPLICA IDENTITY DEFAULT; UPDATE items SET id = 1",
        ));
    }
    for (shop, harm, words, remedy) in cases {
        shop.add("items").await.unwrap();
        shop.run(harm).await;
        refused(shop.add("items").accept_gap().backfill().await, ErrorKind::Conflict, words);
        assert_fault(shop, words).await;
        shop.run(remedy).await;
        let capture = shop.capture().await;
        assert_eq!((capture.fault, capture.backfill), (None, None), "{remedy}");
    }
}
