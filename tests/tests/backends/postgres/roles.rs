//! Roles with less than every right.

use rheo_postgres::{ErrorKind, prelude::*};
use rheo_tests::{
    servers::{shared, url},
    wait::within,
};
use sqlx::{Executor, PgPool};

use super::{Db, G, S, commit_through, drain, event, events, ids, refused};

/// An ordinary role that can log in.
struct Role {
    name: String,
    url: String,
    pool: PgPool,
}

impl Role {
    async fn new(db: &Db) -> Self {
        let name = shared::unique_name();
        db.run(&format!("CREATE ROLE {name} LOGIN PASSWORD '{name}'")).await;
        let login =
            |url| url::with_parameter(&url::with_parameter(url, "user", &name), "password", &name);
        let (url, pool) = (login(&db.url), PgPool::connect_lazy(&login(&db.server_url)).unwrap());
        Self { name, url, pool }
    }

    async fn with_access(db: &Db, access: &str) -> (Self, PostgresLog) {
        let role = Self::new(db).await;
        // As a hardened database has it.
        db.run(&format!("REVOKE ALL ON ALL ROUTINES IN SCHEMA {} FROM PUBLIC", db.schema)).await;
        db.run(&format!("SELECT rheo.grant_access('{}', '{access}')", role.name)).await;
        let log = rheo_postgres::connect(&role.url).await.unwrap();
        (role, log)
    }

    /// Whether it has the right to run `sql`. Any other failure is the test's own.
    async fn may(&self, db: &Db, sql: &str) -> bool {
        let Err(error) = self.pool.execute(db.sql(sql)).await else { return true };
        assert_eq!(error.as_database_error().unwrap().code().unwrap(), "42501", "{error}");
        false
    }

    async fn finish(self, db: Db) {
        let (pool, name) = (db.pool.clone(), self.name);
        db.finish().await;
        pool.execute(sqlx::AssertSqlSafe(format!("DROP ROLE {name}"))).await.unwrap();
    }
}

const APPEND: &str = "SELECT rheo.append('orders', 'placed', '1', id => 'sql')";
const READS: [&str; 3] = ["TABLE rheo.events", "TABLE rheo.lag", "TABLE rheo.dead_letters"];

#[tokio::test]
async fn an_ordinary_role_sets_up_and_uses_a_schema_that_it_owns() {
    let db = Db::shared().await;
    let owner = Role::new(&db).await;
    let error =
        refused(rheo_postgres::connect(&owner.url).await, ErrorKind::Denied, "migrate --print");
    let driver = std::error::Error::source(&error).unwrap().downcast_ref::<sqlx::Error>().unwrap();
    assert_eq!(driver.as_database_error().unwrap().code().unwrap(), "42501");

    db.run(&format!("CREATE SCHEMA {} AUTHORIZATION {}", db.schema, owner.name)).await;
    let log = rheo_postgres::connect(&owner.url).await.unwrap();
    log.create_stream(S).await.unwrap();
    log.create_group(S, G).await.unwrap();
    assert!(owner.may(&db, "CREATE TABLE rheo.items AS SELECT 1 AS id").await);
    assert!(owner.may(&db, "ALTER TABLE rheo.items ADD PRIMARY KEY (id)").await);
    log.add_capture(&db.qualify("rheo.items"), S).backfill().await.unwrap();
    assert!(owner.may(&db, APPEND).await);
    log.append(S, events(0..1)).await.unwrap();
    assert_eq!(drain(&log).await, 3);
    owner.finish(db).await;
}

#[tokio::test]
async fn an_append_only_role_appends_in_every_way_and_reads_nothing() {
    let db = Db::shared().await;
    let owner = db.log(1).await;
    let (role, log) = Role::with_access(&db, "append").await;
    assert!(role.may(&db, APPEND).await);
    log.append(S, events(0..1)).await.unwrap();
    log.appender(S)
        .await
        .unwrap()
        .send_all(&mut futures::stream::iter(events(1..2).map(Ok)))
        .await
        .unwrap();
    commit_through(&role.pool, &log, events(2..3)).await;
    assert_eq!(ids(&owner).await, ["sql", "0", "1", "2"]);
    assert!(log.health().await.is_ok());
    let open = |key| log.append(S, [event(key).with_key(key)]).if_new(key).into_future();
    tokio::try_join!(open("a"), open("b")).unwrap();
    let commits = "SELECT count(DISTINCT recorded_at) FROM rheo.log WHERE key IS NOT NULL";
    assert_eq!(db.one::<i64>(commits).await, 1);

    for sql in READS.into_iter().chain(["TABLE rheo.log", "TABLE rheo.staged"]) {
        assert!(!role.may(&db, sql).await, "{sql}");
    }
    refused(log.query(S).first().await, ErrorKind::Denied, "grant_access");
    refused(log.delete_stream(S).await, ErrorKind::Denied, "permission denied");
    role.finish(db).await;
}

#[tokio::test]
async fn a_read_only_role_reads_counts_staged_events_and_writes_nothing() {
    let db = Db::shared().await;
    db.log(1).await.append(S, events(0..2)).await.unwrap();
    db.run(APPEND).await;
    let (role, log) = Role::with_access(&db, "read").await;
    for sql in READS {
        assert!(role.may(&db, sql).await, "{sql}");
    }
    assert_eq!(ids(&log).await, ["0", "1"]);
    assert_eq!(log.query(S).field(Field::new("a").eq(1)).count().await.unwrap(), 0);
    assert_eq!(log.lag(S, G).await.unwrap().lag(), 3);

    assert!(!role.may(&db, APPEND).await);
    assert!(!log.health().await.is_ok());
    refused(log.append(S, events(2..3)).await, ErrorKind::Denied, "permission denied");
    refused(log.create_stream("other").await, ErrorKind::Denied, "permission denied");
    assert_eq!(db.one::<i64>("SELECT count(*) FROM rheo.events").await, 3);
    role.finish(db).await;
}

#[tokio::test]
async fn a_consumer_whose_rights_are_revoked_ends_with_a_visible_error() {
    let db = Db::shared().await;
    db.log(1).await;
    let (role, log) = Role::with_access(&db, "all").await;
    log.create_stream("other").await.unwrap();
    log.delete_stream("other").await.unwrap();
    let grant = format!("GRANT ALL ON rheo.items TO {}", role.name);
    db.run(&format!("CREATE TABLE rheo.items (id integer PRIMARY KEY); {grant}")).await;
    log.add_capture(&db.qualify("rheo.items"), S).backfill().await.unwrap();
    assert!(log.health().await.is_ok());
    assert!(role.may(&db, APPEND).await);
    let mut consumer = log.consumer(S, G).await.unwrap();
    consumer.next().await.unwrap().ack_confirmed().await.unwrap();

    db.run(&format!("DROP OWNED BY {}", role.name)).await;
    assert!(within("the stream to end", consumer.next()).await.is_none());
    refused(consumer.control().closed().await, ErrorKind::Denied, "permission denied");
    role.finish(db).await;
}

#[tokio::test]
async fn a_captured_tables_writer_needs_no_right_to_append() {
    let db = Db::shared().await;
    let log = db.log(1).await;
    let role = Role::new(&db).await;
    db.run(&format!(
        "CREATE TABLE rheo.items (id integer PRIMARY KEY);
         GRANT USAGE ON SCHEMA {0} TO {1}; GRANT INSERT ON rheo.items TO {1}",
        db.schema, role.name
    ))
    .await;
    log.add_capture(&db.qualify("rheo.items"), S).await.unwrap();
    assert!(role.may(&db, "INSERT INTO rheo.items VALUES (1)").await);
    assert!(!role.may(&db, APPEND).await);
    assert_eq!(drain(&log).await, 1);
    role.finish(db).await;
}

#[tokio::test]
async fn an_export_that_would_lack_staged_events_is_refused() {
    let db = Db::shared().await;
    let writer = db.log(1).await;
    let (role, reader) = Role::with_access(&db, "read").await;
    db.run(APPEND).await;
    refused(reader.export(S).await, ErrorKind::Conflict, "committed to the outbox");

    writer.lag(S, G).await.unwrap();
    assert_eq!(reader.export(S).events_only().await.unwrap().count().await, 1);
    role.finish(db).await;
}

#[tokio::test]
async fn an_append_only_role_schedules_in_sql_once_the_stream_is_ready() {
    const SCHEDULE: &str = r#"SELECT rheo.schedule('orders', 'placed', ' [1.10] ',
        due => '2020-01-01Z', id => 'é', key => 'k', headers => '{"h":"v"}', causation => 'c')"#;
    let db = Db::shared().await;
    let owner = db.log(2).await;
    let (role, log) = Role::with_access(&db, "append").await;
    let unready = role.pool.execute(db.sql(SCHEDULE)).await.unwrap_err();
    assert!(unready.to_string().contains("--scheduled-events"), "{unready}");

    owner.create_stream(S).scheduled_events().await.unwrap();
    assert!(role.may(&db, SCHEDULE).await);
    let bytes = r#"SELECT rheo.schedule('orders', 'raw', '\x0aff'::bytea, now() + '1h',
        "time" => '2021-01-01Z')"#;
    assert!(role.may(&db, bytes).await);
    let due: Timestamp = "2020-01-01T00:00Z".parse().unwrap();
    let same = Event::raw_json("placed", " [1.10] ").unwrap().with_id("é").with_key("k");
    let same = same.with_header("h", "v").with_causation("c").with_time(due);
    assert_eq!(log.schedule(S, due, [same.clone()]).await.unwrap().duplicates, 1);

    assert_eq!(drain(&owner).await, 1);
    assert_eq!(owner.query(S).first().await.unwrap().unwrap().event(), &same);
    let left = owner.scheduled(S).try_next().await.unwrap().unwrap().event;
    assert_eq!((left.payload(), left.time().as_second()), (&[10, 255][..], 1_609_459_200));
    role.finish(db).await;
}
