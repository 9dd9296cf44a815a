//! Finding the right server: over TLS, among replicas and in a Cluster. The long runs on a Cluster are
//! in `cluster/`, and the failovers in `faults/`.

use std::time::Duration;

use rheo_core::{ErrorKind, prelude::*};
use rheo_redis::Options;
use rheo_tests::{
    proxy::{Mode, Proxy},
    servers::{Authority, Redis, RedisCluster, RedisSentinel, redis_connection},
    suite::data::{numbered, numbers, one},
    wait::{until, within},
};

use super::{G, S, add_the_manuals_user, drain, fails, log_at};

#[tokio::test]
async fn tls_checks_the_servers_certificate() {
    let (authority, stranger) = tokio::join!(Authority::new(), Authority::new());
    let (_server, url) = Redis::with_tls(&authority).await;
    let log = log_at(&url).await;
    log.append(S, [one(0)]).await.unwrap();
    assert_eq!(drain(&log, Delivery::ack).await, [0]);

    let [trusted, other] = [authority.root(), stranger.root()].map(|it| it.display().to_string());
    let refused = rheo_redis::connect(url.replace(&trusted, &other)).await;
    fails(ErrorKind::Unavailable, "certificate", refused);
}

#[tokio::test]
async fn a_silent_connection_is_given_up_and_replaced() {
    let server = Redis::start().await;
    log_at(&server.url()).await;
    let (proxy, url) = Proxy::for_url(&server.url()).await;
    let log = Options::new().timeout(Duration::from_secs(2)).connect(url).await.unwrap();
    log.append(S, [one(0)]).await.unwrap();
    log.set_patience(Duration::ZERO);

    proxy.set(Mode::SwallowReplies);
    assert!(log.append(S, [one(1)]).await.unwrap_err().is_transient());
    proxy.set(Mode::Pass);
    until("a new connection", async || log.append(S, [one(1)]).await.is_ok()).await;
    assert_eq!(numbers(&log.query(S).by_position().await.unwrap()), [0, 1]);
}

#[tokio::test]
async fn a_connection_that_was_closed_while_idle_fails_no_call() {
    let server = Redis::start().await;
    let log = rheo_redis::connect(server.url()).await.unwrap();
    server.run("CLIENT KILL TYPE normal").await;
    // By the end of another round trip, the log has been told of the close.
    server.run("PING").await;
    let health = log.health().await;
    assert!(health.is_ok(), "{health:?}");
}

#[tokio::test]
async fn a_lost_subscription_is_made_again() {
    let server = Redis::start().await;
    let log = log_at(&server.url()).await;
    let other = rheo_redis::connect(server.url()).await.unwrap();
    log.append(S, [one(0)]).await.unwrap();
    let mut consumer = other.consumer(S, G).poll_interval(Duration::from_hours(1)).await.unwrap();
    within("an event", consumer.next()).await.unwrap().ack_confirmed().await.unwrap();

    let is_cut = async || server.ask::<u64>("CLIENT KILL TYPE pubsub").await > 0;
    until("a subscription to cut", is_cut).await;
    log.append(S, [one(1)]).await.unwrap();
    within("the event whose hint was lost", consumer.next()).await.unwrap().ack();
}

#[tokio::test]
async fn a_server_that_has_too_many_clients_has_not_refused_the_password() {
    let server = Redis::start().await;
    add_the_manuals_user(&server).await;
    let mut only = redis_connection(&server.url()).await;
    let mut limit = redis::cmd("CONFIG");
    limit.arg("SET").arg("maxclients").arg(1).exec_async(&mut only).await.unwrap();

    let refused = rheo_redis::connect(format!("redis://rheo:secret@{}", server.address())).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn servers_that_are_no_cluster_cannot_share_a_url() {
    let (first, second) = tokio::join!(Redis::start(), Redis::start());
    let both = format!("{},{}", first.url(), second.address());
    fails(ErrorKind::Invalid, "not in a Cluster", rheo_redis::connect(both).await);
}

#[tokio::test]
async fn a_replica_answers_nothing_even_on_a_connection_that_is_open() {
    let (server, other) = tokio::join!(Redis::start(), Redis::start());
    let log = log_at(&server.url()).await;
    log.set_patience(Duration::ZERO);
    // It never syncs, and so keeps what it has.
    server.run("CONFIG SET masterauth wrong").await;
    server.run(&format!("REPLICAOF 127.0.0.1 {}", other.address().port())).await;

    fails(ErrorKind::Unavailable, "replica", log.query(S).await);
    fails(ErrorKind::Unavailable, "replica", rheo_redis::connect(server.url()).await);
    server.run("REPLICAOF NO ONE").await;
    until("the primary", async || log.append(S, [one(0)]).await.is_ok()).await;
}

#[tokio::test]
async fn a_sentinel_must_be_told_which_primary_is_meant() {
    let servers = RedisSentinel::start().await;
    let url = servers.url();
    log_at(&url).await.append(S, [one(0)]).await.unwrap();

    let unnamed = rheo_redis::connect(url.split('?').next().unwrap()).await;
    fails(ErrorKind::Invalid, "rheo_sentinel", unnamed);
    fails(ErrorKind::Invalid, "\"mian\"", rheo_redis::connect(url.replace("main", "mian")).await);
}

#[tokio::test]
async fn a_primary_that_has_been_replaced_is_left_though_it_still_takes_writes() {
    let (servers, unrelated) = tokio::join!(RedisSentinel::start(), Redis::start());
    let log = rheo_redis::connect(servers.url()).await.unwrap();
    servers.replace_primary().await;

    // The first sentinel in this URL has not heard of the failover.
    let behind = Redis::sentinel_of(&unrelated).await;
    let both = servers.url().replace("redis://", &format!("{},", behind.url()));
    rheo_redis::connect(both).await.unwrap().create_stream(S).await.unwrap();
    assert_eq!(unrelated.ask::<u64>("DBSIZE").await, 0);

    until("the log to follow", async || log.stream(S).await.is_ok()).await;
    assert_eq!(servers.primary.info("role").await, "master");
}

#[tokio::test]
async fn streams_spread_over_a_cluster_and_wait_for_a_slot_that_is_half_moved() {
    let (cluster, stray) = tokio::join!(RedisCluster::start(), Redis::stray_node());
    for node in cluster.nodes.iter().chain([&stray]) {
        add_the_manuals_user(node).await;
    }
    // A node that is cut off from the others is passed over.
    let url = format!("redis://rheo:secret@{},{}", stray.address(), cluster.nodes[0].address());
    let log = log_at(&url).await;
    for name in (0..20).map(|n| format!("}}{{{n}")) {
        log.create_stream(&name).await.unwrap();
        log.append(&name, numbered(0..2)).await.unwrap();
    }
    assert_eq!(log.streams().await.unwrap().len(), 21);
    for node in &cluster.nodes {
        assert!(node.ask::<u64>("DBSIZE").await >= 6);
    }

    log.append(S, [one(0)]).await.unwrap();
    log.set_patience(Duration::ZERO);
    let meanwhile = async |left: usize| {
        let appended = log.append(S, [one(1)]).await;
        let expected = if left == 0 { Ok(false) } else { Err(ErrorKind::Unavailable) };
        assert_eq!(appended.map(|it| it[0].is_duplicate()).map_err(|it| it.kind()), expected);
    };
    cluster.move_slot("{s}", meanwhile).await;
    log.set_patience(Duration::from_secs(30));
    assert_eq!(drain(&log, Delivery::ack).await, [0, 1]);

    cluster.nodes[2].run("CONFIG SET appendfsync no").await;
    let weak = cluster.nodes[2].address().to_string();
    fails(ErrorKind::Unsupported, &weak, rheo_redis::connect(&url).await);
}
