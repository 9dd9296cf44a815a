//! Each backend's fixture of format 1, on its way up the ladder of migrations.

use std::fs;

use futures::future::try_join_all;
use mongodb::bson::{Document, doc};
use rheo_core::{
    ErrorKind,
    prelude::*,
    store::{GroupId, PageId, PageKey, PageRow, Store},
};
use rheo_tests::{
    servers::{Mongo, Postgres, shared, url::with_parameter},
    wait::within,
};
use sqlx::{AssertSqlSafe, Executor, PgPool};

use crate::{
    dumps::{load_mongo, load_postgres, load_sqlite},
    stored::{STREAM, event},
};

const GROUP: GroupId = GroupId(1);
const KEY: PageKey = PageKey { generation: 1, id: PageId(1) };

/// Stores a page, which takes the second step.
async fn put_page(store: &dyn Store) -> rheo_core::Result<()> {
    let stream = store.load_stream(STREAM).await?.unwrap().stream;
    store.put_pages(&stream, GROUP, 0, &[PageRow { key: KEY, bytes: "page".into() }]).await
}

async fn has_page(store: &dyn Store) -> bool {
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    !store.load_pages(&stream, GROUP, 0, &[KEY]).await.unwrap().is_empty()
}

/// Queries, reads lag and tails.
async fn look(log: &Log) {
    assert_eq!(log.query(STREAM).key("k1").count().await.unwrap(), 4);
    assert_eq!(log.lag(STREAM, "busy").await.unwrap().lag(), 8);
    let mut tail = log.tail(STREAM).start(Start::Beginning).await.unwrap();
    within("a record", tail.next()).await.unwrap().unwrap();
}

#[track_caller]
fn is_told_what_to_run(result: rheo_core::Result<()>) {
    let error = result.unwrap_err();
    let told = error.to_string().contains("run `rheo migrate`, or what `rheo migrate --print`");
    assert!(error.kind() == ErrorKind::Denied && told, "{error:?}");
}

/// The value of `sql` in the SQLite file at `path`.
fn value<T: rusqlite::types::FromSql>(path: &std::path::Path, sql: &str) -> T {
    rusqlite::Connection::open(path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

const SQLITE_OBJECTS: &str = "SELECT group_concat(sql, ';' ORDER BY name) FROM sqlite_schema
                              WHERE name NOT LIKE 'rheo_records_by_field_%'";

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_is_upgraded_by_sixteen_at_once_to_what_a_new_file_has() {
    let (home, path) = load_sqlite(1);
    let logs = try_join_all((0..16).map(|_| rheo_sqlite::open(&path))).await.unwrap();
    put_page(&*logs[0].store()).await.unwrap();
    assert!(has_page(&*logs[15].store()).await);

    let new = rheo_sqlite::open(home.path().join("new.db")).await.unwrap();
    assert_eq!(value::<String>(&path, SQLITE_OBJECTS), value::<String>(new.path(), SQLITE_OBJECTS));
    // This is the first release's whole check.
    assert_eq!(value::<i64>(&path, "SELECT version FROM rheo_format"), 1);
}

#[tokio::test]
async fn sqlite_is_left_as_it_was_by_an_upgrade_that_fails_at_its_end() {
    let (_home, path) = load_sqlite(1);
    let connection = rusqlite::Connection::open(&path).unwrap();
    let trap =
        "CREATE TRIGGER trap BEFORE UPDATE ON rheo_format BEGIN SELECT raise(FAIL, 'no'); END";
    connection.execute_batch(trap).unwrap();
    let before: String = value(&path, SQLITE_OBJECTS);
    rheo_sqlite::open(&path).await.unwrap_err();
    assert_eq!(value::<String>(&path, SQLITE_OBJECTS), before);

    connection.execute_batch("DROP TRIGGER trap").unwrap();
    put_page(&*rheo_sqlite::open(&path).await.unwrap().store()).await.unwrap();
}

#[tokio::test]
async fn sqlite_without_create_is_read_as_it_is_and_upgraded_by_a_write() {
    let (_home, path) = load_sqlite(1);
    let log = rheo_sqlite::Options::new().create(false).open(&path).await.unwrap();
    look(&log).await;
    assert_eq!(fs::metadata(path.with_extension("db-wal")).unwrap().len(), 0);
    put_page(&*log.store()).await.unwrap();
}

/// The Postgres fixture on a server of its own, with a role for each level of access.
struct Restored {
    server: Postgres,
    pool: PgPool,
}

impl Restored {
    async fn start() -> Self {
        let server = Postgres::start().await;
        let pool = PgPool::connect(&server.url()).await.unwrap();
        let restored = Self { server, pool };
        restored.run("CREATE ROLE owner LOGIN; GRANT CREATE ON DATABASE postgres TO owner").await;
        restored
            .run(r#"CREATE ROLE append LOGIN; CREATE ROLE read LOGIN; CREATE ROLE "all" LOGIN"#)
            .await;
        load_postgres(1, &restored.server, &restored.url("owner")).await;
        restored.grant("rheo").await;
        restored
    }

    async fn grant(&self, schema: &str) {
        let each = "FROM unnest('{append,read,all}'::text[]) access";
        self.run(&format!("SELECT {schema}.grant_access(access::name, access) {each}")).await;
    }

    fn url(&self, role: &str) -> String {
        with_parameter(&self.server.url(), "user", role)
    }

    async fn run(&self, sql: &str) {
        self.pool.execute(AssertSqlSafe(sql)).await.unwrap();
    }

    /// The definition, owner and grants of everything in `schema`.
    async fn objects(&self, schema: &str) -> Vec<String> {
        let sql = "SELECT replace(object, $1, 'rheo') FROM (
            SELECT concat_ws(' ', pg_get_functiondef(oid), proowner::regrole,
                             ARRAY(SELECT unnest(proacl)::text ORDER BY 1))
            FROM pg_proc WHERE pronamespace = $1::regnamespace
            UNION ALL
            SELECT concat_ws(' ', relname, relowner::regrole, reloptions,
                             -- A dump gives a name to each constant that a view selects.
                             regexp_replace(pg_get_viewdef(c.oid), ' AS [^,[:space:]]+', '', 'g'),
                             pg_get_indexdef(c.oid), ARRAY(SELECT unnest(relacl)::text ORDER BY 1),
                             ARRAY(SELECT (attname, atttypid, attnotnull, attstorage) FROM pg_attribute
                                   WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum))
            FROM pg_class c WHERE relnamespace = $1::regnamespace AND relname NOT LIKE 'log_field_%'
        ) objects (object) ORDER BY 1";
        sqlx::query_scalar(sql).bind(schema).fetch_all(&self.pool).await.unwrap()
    }
}

/// It fails if a step lacks a line in `rights.sql`, or a view changed and `VIEWS_CHANGED` did not.
#[tokio::test(flavor = "multi_thread")]
async fn postgres_is_upgraded_by_sixteen_at_once_to_what_a_new_schema_has() {
    let db = Restored::start().await;
    // They are the superuser, who must leave nothing in its own name.
    let logs =
        try_join_all((0..16).map(|_| rheo_postgres::connect(db.server.url()))).await.unwrap();
    let upgraded = db.objects("rheo").await;
    try_join_all(logs.iter().map(|log| log.migrate())).await.unwrap();

    rheo_postgres::Options::new().schema("made_anew").connect(db.url("owner")).await.unwrap();
    db.grant("made_anew").await;
    let new = db.objects("made_anew").await;
    upgraded.iter().zip(&new).for_each(|(upgraded, new)| assert_eq!(upgraded, new));
    assert_eq!(upgraded.len(), new.len());
    // This is the first release's whole check.
    let format = sqlx::query_scalar::<_, i32>("SELECT max(version) FROM rheo.formats");
    assert_eq!(format.fetch_one(&db.pool).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_is_left_as_it_was_by_an_upgrade_whose_connection_dies() {
    let db = Restored::start().await;
    db.run(
        "CREATE FUNCTION die() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
         AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END';
         CREATE EVENT TRIGGER trap ON ddl_command_end WHEN TAG IN ('REVOKE') EXECUTE FUNCTION die()",
    )
    .await;
    let before = db.objects("rheo").await;
    let log = rheo_postgres::connect(db.url("owner")).await.unwrap();
    assert_eq!(put_page(&*log.store()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(db.objects("rheo").await == before);

    // Somebody who is reading a view holds nothing up.
    db.run("DROP EVENT TRIGGER trap").await;
    let mut reader = db.pool.begin().await.unwrap();
    reader.execute("TABLE rheo.events; TABLE rheo.lag").await.unwrap();
    put_page(&*log.store()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_roles_work_a_step_behind_and_get_rights_on_what_it_adds() {
    let db = Restored::start().await;
    let logs = ["append", "read", "all"].map(|role| rheo_postgres::connect(db.url(role)));
    let [append, read, all] = &try_join_all(logs).await.unwrap()[..] else { panic!() };
    look(read).await;
    append.append(STREAM, [event(30)]).await.unwrap();
    let open = |key| append.append(STREAM, [Event::bytes("t", "").with_key(key)]).if_new(key);
    let opens = (0..20).map(|n| format!("new-{n}")).collect::<Vec<_>>();
    try_join_all(opens.iter().map(|key| open(key).into_future())).await.unwrap();
    is_told_what_to_run(all.migrate().await);
    is_told_what_to_run(put_page(&*all.store()).await);
    let mut consumer = all.consumer(STREAM, "busy").await.unwrap();
    assert!(within("the consumer to stop", consumer.next()).await.is_none());
    is_told_what_to_run(consumer.control().closed().await);

    db.run(&rheo_postgres::Options::new().setup_script().unwrap()).await;
    put_page(&*all.store()).await.unwrap();
    assert!(has_page(&*read.store()).await);
    assert_eq!(put_page(&*read.store()).await.unwrap_err().kind(), ErrorKind::Denied);
    let stream = all.store().load_stream(STREAM).await.unwrap().unwrap().stream;
    all.store().delete_pages(&stream, GROUP, 0, &[KEY]).await.unwrap();
    assert!(!has_page(&*all.store()).await);
}

/// A restore or a failover can undo an upgrade that a running log has seen.
#[tokio::test(flavor = "multi_thread")]
async fn postgres_checks_a_condition_after_the_first_releases_routine_has_come_back() {
    let db = Restored::start().await;
    let sql = "SELECT pg_get_functiondef('rheo._write'::regproc)";
    let first: String = sqlx::query_scalar(sql).fetch_one(&db.pool).await.unwrap();
    let log = rheo_postgres::connect(db.url("owner")).await.unwrap();
    log.migrate().await.unwrap();
    db.run(&first).await;

    let open = |key| log.append(STREAM, [Event::bytes("t", "").with_key(key)]).if_new(key);
    open("new").await.unwrap();
    assert_eq!(open("new").await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(log.query(STREAM).key("new").count().await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_captures_of_the_first_release_are_mended_and_lose_no_change() {
    let db = Restored::start().await;
    db.run("CREATE TABLE items (id integer PRIMARY KEY, mail text, secret text)").await;
    db.run("ALTER TABLE items OWNER TO owner").await;
    let old = rheo_postgres::Options::new().create(false).connect(db.url("owner")).await.unwrap();
    old.create_stream("items").partitions(1).await.unwrap();
    let id = old.store().load_stream("items").await.unwrap().unwrap().stream.id.0;
    db.run(&format!("CALL rheo._add_capture('items', {id}, '{{secret}}')")).await;
    db.run("INSERT INTO items VALUES (1, 'a', 'hidden')").await;

    // Its snapshot is older than the upgrade.
    let mut older = db.pool.begin().await.unwrap();
    older.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    let log = rheo_postgres::connect(db.url("owner")).await.unwrap();
    older.execute("INSERT INTO items VALUES (2, 'a', 'hidden')").await.unwrap();
    older.commit().await.unwrap();
    db.run(
        "ALTER TABLE items RENAME mail TO email; SET LOCAL session_replication_role = replica;
            INSERT INTO items VALUES (3, 'a', 'hidden')",
    )
    .await;

    let new = |record: Record| record.decode::<serde_json::Value>().unwrap()["new"].take();
    let rows = log.query("items").by_position().into_stream().map_ok(new);
    let rows: Vec<_> = rows.try_collect().await.unwrap();
    let row = |id, mail: &str| serde_json::json!({ "id": id, mail: "a" });
    assert_eq!(rows, [row(1, "mail"), row(2, "mail"), row(3, "email")]);
    assert!(log.health().await.is_ok());
    db.run("DROP TABLE items; CREATE TABLE items (id integer PRIMARY KEY)").await;
    assert!(!log.health().await.is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_upgrades_a_dump_of_the_first_releases_schema_alone() {
    let db = Restored::start().await;
    db.run("TRUNCATE rheo.formats").await;
    put_page(&*rheo_postgres::connect(db.url("owner")).await.unwrap().store()).await.unwrap();
}

async fn mongo_format(database: &mongodb::Database) -> Document {
    database.collection("rheo_meta").find_one(doc! { "_id": "format" }).await.unwrap().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn mongo_is_upgraded_by_sixteen_at_once() {
    let url = shared::mongo_url(&shared::unique_name()).await;
    let database = load_mongo(1, &url).await;
    let logs = try_join_all((0..16).map(|_| rheo_mongo::connect(&url))).await.unwrap();
    // The version is the first release's whole check.
    assert_eq!(mongo_format(&database).await, doc! { "_id": "format", "version": 1, "step": 2 });
    put_page(&*logs[0].store()).await.unwrap();
    assert!(has_page(&*logs[15].store()).await);
    database.drop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn mongo_is_read_a_step_behind_and_finishes_an_upgrade_that_was_cut_short() {
    let server = Mongo::standalone().await;
    let database = load_mongo(1, &server.url("rheo")).await;
    let fail = async |mode: &str, data: Document| {
        let fail = doc! { "configureFailPoint": "failCommand", "mode": mode, "data": data };
        database.client().database("admin").run_command(fail).await.unwrap();
    };

    // The code is that of a missing privilege.
    fail("alwaysOn", doc! { "failCommands": ["create", "update", "delete"], "errorCode": 13 })
        .await;
    let log = rheo_mongo::connect(server.url("rheo")).await.unwrap();
    look(&log).await;
    is_told_what_to_run(log.migrate().await);

    fail("alwaysOn", doc! { "failCommands": ["update"], "closeConnection": true }).await;
    assert_eq!(put_page(&*log.store()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(!mongo_format(&database).await.contains_key("step"));
    fail("off", doc! {}).await;
    put_page(&*log.store()).await.unwrap();
    assert!(mongo_format(&database).await.contains_key("step"));
}
