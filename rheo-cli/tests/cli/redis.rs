//! A log in Redis, and `rheo import --from-redis`. What a copy holds is tested in `rheo-tests`.

use serde_json::json;

use crate::{harness::Rheo, servers::Redis};

#[tokio::test]
async fn a_redis_stream_is_taken_over_with_its_groups() {
    let (server, rheo) = (Redis::start().await, Rheo::new());
    server.run("XADD old 1-1 who ann kind placed");
    server.run("XADD old 1-2 who bo kind paid");
    server.run("XGROUP CREATE old g 1-1");
    let url = server.url();
    let import = format!(
        "--db {url} import s --from-redis {url} --redis-key old --key-field who --type-field kind"
    );

    let first = rheo.one(&format!("{import} --events-only"));
    assert_eq!(first, json!({ "appended": 2, "duplicates": 0 }));
    assert!(rheo.lines(&format!("--db {url} group list s")).is_empty());
    assert_eq!(rheo.one(&import), json!({ "appended": 0, "duplicates": 2 }));
    assert_eq!(rheo.one(&format!("--db {url} lag s g"))["lag"], 1);
    let record = rheo.one(&format!("--db {url} query s --key bo"));
    assert_eq!((&record["id"], &record["type"]), (&json!("old/1-2"), &json!("paid")));

    server.run("CONFIG SET appendfsync everysec");
    rheo.run(&format!("--db {url} lag s g")).fails(1, &["appendfsync everysec"]);
}

#[tokio::test]
async fn a_refusal_by_redis_is_printed_once() {
    let (server, rheo) = (Redis::start().await, Rheo::new());
    let append = format!("--db {} append s --type t", server.url());
    rheo.feed(&append, "1").line();
    for (change, refusal) in [
        ("CONFIG SET maxmemory 1", "command not allowed"),
        ("ACL SETUSER default resetkeys", "permissions to access"),
    ] {
        server.run(change);
        let ended = rheo.feed(&append, "2");
        assert_eq!(
            (ended.status, ended.stderr.matches(refusal).count()),
            (Some(1), 1),
            "{ended:?}"
        );
    }
}
