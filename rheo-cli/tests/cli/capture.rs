//! `rheo capture --via wal`, into SQLite. What a capture does is tested in `rheo-tests`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    harness::{Rheo, Running, until},
    serve::ask,
    servers::Postgres,
};

#[tokio::test]
async fn a_table_is_captured_shown_and_removed() {
    let server = Postgres::start_with(&[("wal_level", "logical"), ("fsync", "off")]).await;
    let table = "CREATE TABLE users (id integer PRIMARY KEY, secret text); INSERT INTO users VALUES (1, 'x')";
    server.sql(table).await;
    let (rheo, source) = (Rheo::new(), server.url().replace('@', ":hunter2@"));
    let add = "capture add users --stream users --backfill --omit secret";
    rheo.run(add).fails(2, &["--via wal"]);
    rheo.run(&format!("{add} --via wal")).fails(2, &["--source"]);

    let added = rheo.run(&format!("{add} --via wal --source {source}"));
    assert!(added.stderr.contains("REPLICA IDENTITY FULL") && added.stderr.contains("not stored"));
    assert!(!format!("{added:?}").contains("hunter2"));
    let (slot, listed) = (added.line()["slot"].clone(), rheo.one("capture list"));
    assert_eq!((&listed["state"], &listed["backfilled"]), (&json!("no_reader"), &json!(0)));
    assert!(listed["retained_wal_bytes"].is_u64() && listed["delay_seconds"].is_f64());
    assert_eq!(rheo.one("capture run --until-caught-up"), json!({ "caught_up": true }));
    assert_eq!(rheo.one("query users")["payload"], json!({ "old": null, "new": { "id": 1 } }));
    until("the slot is free", || rheo.one("capture list")["state"] == "no_reader");
    rheo.run("health").fails(1, &["public.users has no reader", "rheo capture run"]);
    rheo.run("stream delete rheo.wal-captures --yes").fails(1, &["rheo capture remove"]);

    let mut serving = rheo.start("serve --listen 127.0.0.1:0");
    let url = serving.next_line()["url"].as_str().unwrap().to_owned();
    server.sql("INSERT INTO users VALUES (2)").await;
    until("the server has read it", || rheo.lines("query users").len() == 2);
    assert_eq!(rheo.one("health")["captures"][0]["slot"], slot);
    let labels = [r#"table="public.users""#, r#"state="running""#, &format!("slot={slot}")];
    let is_running =
        |line: &str| labels.iter().all(|it| line.contains(*it)) && line.ends_with(" 1");
    until("the metrics show it", || ask(&url, "GET /metrics", "none").lines().any(is_running));
    let metrics = ask(&url, "GET /metrics", "none");
    for name in ["captured_total", "capture_delay_seconds", "capture_retained_wal_bytes"] {
        assert!(metrics.contains(&format!("rheo_{name}{{")), "{metrics}");
    }
    assert!(ask(&url, "GET /overview", "none").contains("public.users"));
    assert!(rheo.one("group list users").to_string().contains("rheo.wal-reader."));
    assert!(rheo.lines("lag --fail-above 0").is_empty());
    serving.signal(Signal::SIGTERM);
    assert_eq!(serving.wait().status, Some(0));

    server.sql("SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots").await;
    server.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots").await;
    for command in ["health", "capture run --until-caught-up", "capture run"] {
        rheo.run(command).fails(1, &["is gone", "rheo capture remove public.users"]);
    }
    // The remedy works as it is printed, with the password still taken from the environment.
    server.sql(r#"ALTER TABLE users RENAME secret TO "-it's $ecret""#).await;
    let listed = rheo.one("capture list");
    assert_eq!(listed["omitted"], json!(["-it's $ecret"]));
    let mut warnings = String::new();
    for command in listed["broken"].as_str().unwrap().split('`').skip(1).step_by(2) {
        let mut command = rheo.command(command.strip_prefix("rheo ").unwrap());
        let ended = Running::new(command.env("RHEO_SOURCE", &source)).wait();
        ended.line();
        warnings += &ended.stderr;
    }
    assert!(warnings.contains("password is not stored"), "{warnings}");
    rheo.one("capture run --until-caught-up");
    assert_eq!(rheo.lines("query users")[2]["payload"]["new"], json!({ "id": 1 }));
    rheo.run("capture remove users --discard-unread").fails(2, &["of WAL", "--yes"]);
    rheo.run("capture remove users --keep-slot").fails(2, &["unread changes", "--yes"]);
    rheo.run("capture remove users --dry-run").fails(2, &["--discard-unread"]);
    assert_eq!(rheo.one("capture remove users --discard-unread --dry-run")["dry_run"], true);
    assert_eq!(server.sql("SELECT count(*) FROM pg_publication").await, "1");
    assert_eq!(rheo.one("capture remove users --discard-unread --yes")["removed"], true);
    assert_eq!(server.sql("SELECT count(*) FROM pg_publication").await, "0");
    assert_eq!(rheo.one("health"), json!({ "healthy": true, "problems": [] }));

    // In the log's own database, one name can mean two tables, each captured in its own way.
    let own = |command: &str| rheo.run(&format!("--db {source} capture {command}"));
    server.sql("CREATE SCHEMA audit; CREATE TABLE audit.users (id integer PRIMARY KEY)").await;
    own("add users --stream users").line();
    own("add audit.users --stream audit --via wal --accept-gap").line();
    own("remove users").fails(1, &["--via"]);
    own("remove users --via trigger").line();
    assert_eq!(own("list").line()["table"], "audit.users");
    own("remove users").line();
    assert_eq!(server.sql("SELECT count(*) FROM pg_replication_slots").await, "0");

    // RHEO_SOURCE is for WAL captures, and does not stand in the way of triggers.
    for (command, left) in [("add users --stream users", 1), ("remove users", 0)] {
        let mut command = rheo.command(&format!("--db {source} capture {command}"));
        Running::new(command.env("RHEO_SOURCE", &source)).wait().line();
        assert_eq!(own("list").lines().len(), left);
    }
}
