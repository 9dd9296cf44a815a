//! `Ok` means durable, and a server that could break that is refused or found out.

use rheo_core::{ErrorKind, Result, prelude::*};
use rheo_redis::{Options, RedisLog};
use rheo_tests::{
    servers::Redis,
    suite::data::{number, numbered, one},
    wait::{until, until_some, within},
};

use super::{G, S, drain, fails, log_at, the_manuals_command};

const OPTION: &str = "rheo_accept_weak_durability";

async fn connect_weakly(server: &Redis) -> Result<RedisLog> {
    Options::new().accept_weak_durability(true).connect(server.url()).await
}

/// The first answer to an append that is not an outage, or the doubt that one leaves.
async fn append_once_it_is_back(log: &Log) -> Result<()> {
    until_some("the server to be back", async || {
        let appended = log.append(S, [one(999)]).await.map(drop);
        Some(appended).filter(|result| !result.as_ref().is_err_and(|error| error.is_transient()))
    })
    .await
}

#[tokio::test]
async fn a_server_that_does_not_sync_is_refused_by_the_name_of_its_setting() {
    let server = Redis::start().await;
    let running = log_at(&server.url()).await;
    for (name, weak, strong) in [
        ("appendfsync", "everysec", "always"),
        ("no-appendfsync-on-rewrite", "yes", "no"),
        ("appendonly", "no", "yes"),
    ] {
        server.run(&format!("CONFIG SET {name} {weak}")).await;
        let refused = rheo_redis::connect(server.url()).await;
        let error = fails(ErrorKind::Unsupported, &format!("`{name} {weak}`"), refused);
        assert!(error.to_string().contains(OPTION), "{error}");
        assert!(running.health().await.problems()[0].to_string().contains(name));

        rheo_redis::connect(format!("{}?{OPTION}=true", server.url())).await.unwrap();
        server.run(&format!("CONFIG SET {name} {strong}")).await;
        assert!(running.health().await.is_ok());
    }
}

#[tokio::test]
async fn a_server_keeps_its_data_if_it_is_made_durable_as_the_refusal_and_the_manual_say() {
    let stock = "appendonly no\nappendfsync everysec";
    let set = "CONFIG SET appendonly yes appendfsync always";
    let done = [
        ("aof_rewrite_in_progress", "0"),
        ("aof_rewrite_scheduled", "0"),
        ("aof_last_bgrewrite_status", "ok"),
    ];
    let mut server = Redis::start_with(stock).await;
    server.run("SET cart mine").await;
    let refused = rheo_redis::connect(server.url()).await;
    let advice = fails(ErrorKind::Unsupported, &format!("`{set}`"), refused).to_string();
    assert!(
        advice.contains("`CONFIG REWRITE`. Do not turn `appendonly` on by editing"),
        "{advice}"
    );

    server.run(the_manuals_command(set)).await;
    for (field, value) in done {
        assert!(advice.contains(&format!("`{field}:{value}`")), "{advice}");
        until(field, async || server.info(field).await == value).await;
    }
    server.run("CONFIG REWRITE").await;
    server.restart().await;
    assert_eq!(server.ask::<String>("GET cart").await, "mine");
    rheo_redis::connect(server.url()).await.unwrap();
}

#[tokio::test]
async fn a_server_that_may_evict_events_is_always_refused() {
    let server = Redis::start_with("maxmemory-policy allkeys-lru").await;
    for refused in [rheo_redis::connect(server.url()).await, connect_weakly(&server).await] {
        fails(ErrorKind::Unsupported, "maxmemory-policy allkeys-lru", refused);
    }
    server.run("CONFIG SET maxmemory-policy volatile-lru").await;
    rheo_redis::connect(server.url()).await.unwrap();
}

#[tokio::test]
async fn a_server_that_hides_its_settings_needs_the_option() {
    let server = Redis::start_with(r#"rename-command CONFIG """#).await;
    fails(ErrorKind::Unsupported, OPTION, rheo_redis::connect(server.url()).await);
    connect_weakly(&server).await.unwrap().create_stream(S).await.unwrap();
}

#[tokio::test]
async fn a_server_is_checked_again_with_each_new_connection() {
    let server = Redis::start().await;
    let log = log_at(&server.url()).await;
    server.run("CONFIG SET appendfsync everysec").await;
    server.run("CLIENT KILL TYPE normal").await;
    fails(ErrorKind::Unsupported, "appendfsync", append_once_it_is_back(&log).await);
}

#[tokio::test]
async fn what_was_acknowledged_outlasts_a_kill() {
    let mut server = Redis::start().await;
    let log = log_at(&server.url()).await;
    log.append(S, numbered(0..5)).await.unwrap();
    assert_eq!(drain(&log, Delivery::ack).await, [0, 1, 2, 3, 4]);
    log.append(S, numbered(5..7)).await.unwrap();

    server.restart().await;
    append_once_it_is_back(&log).await.unwrap();
    assert_eq!(drain(&log, Delivery::ack).await, [5, 6, 999]);
}

#[tokio::test]
async fn a_producer_is_told_of_what_a_crash_has_lost_though_others_have_its_positions() {
    let mut server = Redis::start_with("appendonly no").await;
    let log = connect_weakly(&server).await.unwrap();
    log.create_stream(S).await.unwrap();
    log.append(S, numbered(0..5)).await.unwrap();
    server.run("SAVE").await;
    log.append(S, numbered(5..7)).await.unwrap();

    server.restart().await;
    connect_weakly(&server).await.unwrap().append(S, numbered(100..110)).await.unwrap();
    for _ in 0..2 {
        fails(ErrorKind::Diverged, "0:7", append_once_it_is_back(&log).await);
    }
}

#[tokio::test]
async fn a_log_that_is_lost_whole_is_not_taken_for_a_deleted_stream() {
    let mut server = Redis::start_with("appendonly no").await;
    let log = connect_weakly(&server).await.unwrap();
    log.create_stream(S).await.unwrap();
    log.create_group(S, G).await.unwrap();
    log.append(S, [one(0)]).await.unwrap();
    let mut deliveries = log.consumer(S, G).await.unwrap().results();
    let first = within("a delivery", deliveries.next()).await.unwrap().unwrap();
    first.ack_confirmed().await.unwrap();

    server.restart().await;
    let ended = within("the consumer to fail", deliveries.next()).await.unwrap();
    fails(ErrorKind::Diverged, "the whole log", ended.map(drop));
}

#[tokio::test]
async fn full_memory_refuses_appends_and_lets_the_log_drain() {
    let server = Redis::start().await;
    let log = log_at(&server.url()).await;
    let empty: u64 = server.info("used_memory").await.parse().unwrap();
    let large = |n: u64| Event::bytes("t", vec![7; 20_000]).with_id(n.to_string());
    log.append(S, (0..1000).map(large)).await.unwrap();
    server.run(&format!("CONFIG SET maxmemory {}", empty + (10 << 20))).await;
    // The scripts must load while memory is full, too.
    server.run("SCRIPT FLUSH").await;

    fails(ErrorKind::Full, "memory", log.append(S, [one(1000)]).await);
    let other = rheo_redis::connect(server.url()).await.unwrap();
    let settle = |it: Delivery| if number(&it) == 7 { it.reject("poison") } else { it.ack() };
    assert_eq!(drain(&other, settle).await, Vec::from_iter(0..1000));
    assert_eq!(other.dead_letters(S, G).count().await.unwrap(), 1);
    assert_eq!(other.trim(S).keep(0).await.unwrap().events, 1000);
    until("room for an append", async || log.append(S, [one(1000)]).await.is_ok()).await;
}
