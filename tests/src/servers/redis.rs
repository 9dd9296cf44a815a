//! Throwaway Redis servers: one alone, a Cluster, or a primary and its replica under Sentinel.

use std::{
    collections::HashMap,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
};

use futures::future::join_all;
use nix::sys::signal::Signal;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, aio::MultiplexedConnection, cmd};

use super::{
    Authority,
    process::{Daemon, Scratch, free_port},
    redis_bin,
};
use crate::wait::until;

/// What Rheo needs. Snapshots would add nothing, and a replica need not wait for others to join it.
const DURABLE: &str = "appendonly yes\nappendfsync always\nsave \"\"\nrepl-diskless-sync-delay 0";

/// One Redis server on loopback, with no password.
#[derive(Debug)]
pub struct Redis {
    // Declared first, so that the server ends before its files go.
    daemon: Option<Daemon>,
    home: Scratch,
    port: u16,
    is_sentinel: bool,
}

/// A Cluster of three primaries.
#[derive(Debug)]
pub struct RedisCluster {
    /// Each has a third of the slots at first.
    pub nodes: Vec<Redis>,
}

/// A primary and its replica, which one sentinel watches.
#[derive(Debug)]
pub struct RedisSentinel {
    /// The server that is the primary at first.
    pub primary: Redis,
    replica: Redis,
    sentinel: Redis,
}

/// A connection of the driver's own to the one server at `url`, which never times out.
pub async fn redis_connection(url: &str) -> MultiplexedConnection {
    let patient =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = Client::open(url).unwrap();
    client.get_multiplexed_async_connection_with_config(&patient).await.unwrap()
}

impl Redis {
    /// Starts a server that syncs every write.
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// The same, but for these lines of `redis.conf`.
    pub async fn start_with(settings: &str) -> Self {
        Self::launch(&format!("{DURABLE}\n{settings}"), false).await
    }

    /// Starts a server that also takes TLS, from clients that have a certificate. Returns it with the
    /// URL for that.
    pub async fn with_tls(authority: &Authority) -> (Self, String) {
        let (root, port) = (authority.root(), free_port());
        let (certificate, key) = authority.issue("127.0.0.1").await;
        let settings = format!(
            "tls-port {port}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\n\
             tls-ca-cert-file {root:?}"
        );
        let server = Self::start_with(&settings).await;
        let (certificate, key) = authority.issue("client").await;
        let url = format!(
            "rediss://127.0.0.1:{port}?rheo_tls_cert={}&rheo_tls_key={}&rheo_tls_ca={}",
            certificate.display(),
            key.display(),
            root.display()
        );
        (server, url)
    }

    /// Starts a sentinel that watches `primary` under the name `main`, and decides by itself.
    pub async fn sentinel_of(primary: &Self) -> Self {
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds main 3000\n\
             sentinel failover-timeout main 5000",
            primary.port
        );
        Self::launch(&settings, true).await
    }

    /// Starts a node of a Cluster that knows no other, and so says that its Cluster is down.
    pub async fn stray_node() -> Self {
        Self::start_with(&in_cluster(free_port())).await
    }

    /// Its URL. It survives restarts.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// Its data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// Runs a command whose words have no spaces, and gives its reply.
    pub async fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        let words: Vec<&str> = line.split_whitespace().collect();
        let mut connection = redis_connection(&self.url()).await;
        let reply = cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await;
        reply.unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    /// The same, for a reply that does not matter.
    pub async fn run(&self, line: &str) {
        self.ask::<redis::Value>(line).await;
    }

    /// One field of `INFO`.
    pub async fn info(&self, field: &str) -> String {
        let info: String = self.ask("INFO").await;
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {field}")).to_owned()
    }

    /// Ends it with `kill -9`.
    pub async fn kill(&mut self) {
        if let Some(daemon) = self.daemon.take() {
            daemon.end(Signal::SIGKILL).await;
        }
    }

    /// Kills it if it is up, and starts it on the same files and port.
    pub async fn restart(&mut self) {
        self.kill().await;
        let bin = redis_bin().unwrap_or_else(|why| panic!("{why}"));
        let mut command = Command::new(bin.join("redis-server"));
        command.arg(self.home.path().join("redis.conf"));
        command.args(self.is_sentinel.then_some("--sentinel"));
        let mut daemon = Daemon::spawn(command, self.home.path().join("log"), Signal::SIGKILL);
        let ready = if self.is_sentinel { "+monitor" } else { "Ready to accept connections" };
        if let Err(log) = daemon.says(ready).await {
            panic!("redis-server did not start:\n{log}");
        }
        self.daemon = Some(daemon);
    }

    async fn launch(settings: &str, is_sentinel: bool) -> Self {
        let (home, port) = (Scratch::new("redis"), free_port());
        let mut server = Self { daemon: None, home, port, is_sentinel };
        let data = server.data_dir();
        fs::create_dir(&data).unwrap();
        let settings = format!("bind 127.0.0.1\nport {port}\ndir {data:?}\n{settings}\n");
        fs::write(server.home.path().join("redis.conf"), settings).unwrap();
        server.restart().await;
        server
    }
}

impl RedisCluster {
    /// Starts the nodes, and waits until each knows who has every slot.
    pub async fn start() -> Self {
        let buses = [(); 3].map(|()| free_port());
        let settings = buses.map(in_cluster);
        let nodes = join_all(settings.iter().map(|settings| Redis::start_with(settings))).await;
        for (index, node) in nodes.iter().enumerate() {
            let [first, next] = [index, index + 1].map(|third| third * 16384 / 3);
            node.run(&format!("CLUSTER ADDSLOTSRANGE {first} {}", next - 1)).await;
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await;
        }
        for (index, node) in nodes.iter().enumerate() {
            for (other, bus) in nodes.iter().zip(buses).take(index) {
                node.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port)).await;
            }
        }
        for node in &nodes {
            let is_up = async || node.ask::<String>("CLUSTER INFO").await.contains("state:ok");
            until("the cluster to form", is_up).await;
        }
        Self { nodes }
    }

    /// A URL that names every node.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.nodes.iter().map(|node| node.address().to_string()).collect();
        format!("redis://{}", hosts.join(","))
    }

    /// Moves the slot that has `key` to the next node, a key at a time. After each, it tells
    /// `meanwhile` how many are left. The slot changes hands only after the last such call.
    pub async fn move_slot(&self, key: &str, mut meanwhile: impl AsyncFnMut(usize)) {
        let slot: u16 = self.nodes[0].ask(&format!("CLUSTER KEYSLOT {key}")).await;
        let list = format!("CLUSTER GETKEYSINSLOT {slot} 1000");
        let held = join_all(self.nodes.iter().map(|node| node.ask::<Vec<String>>(&list))).await;
        let owner = held.iter().position(|keys| !keys.is_empty()).expect("the slot has no keys");
        let [from, to, third] = [0, 1, 2].map(|step| &self.nodes[(owner + step) % 3]);
        let (from_id, to_id): (String, String) =
            (from.ask("CLUSTER MYID").await, to.ask("CLUSTER MYID").await);

        to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}")).await;
        from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}")).await;
        let mut keys: Vec<String> = from.ask(&list).await;
        while let Some(key) = keys.pop() {
            from.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000", to.port)).await;
            meanwhile(keys.len()).await;
        }
        for node in [to, from, third] {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {to_id}")).await;
        }
    }
}

impl RedisSentinel {
    /// Starts all three, and waits until the sentinel could promote the replica.
    pub async fn start() -> Self {
        let primary = Redis::start().await;
        let replica = Redis::start_with(&format!("replicaof 127.0.0.1 {}", primary.port)).await;
        until("the replica to sync", async || replica.info("master_link_status").await == "up")
            .await;
        let sentinel = Redis::sentinel_of(&primary).await;
        until("the sentinel to find the replica", async || {
            let found: Vec<HashMap<String, String>> = sentinel.ask("SENTINEL REPLICAS main").await;
            found.iter().any(|replica| replica["master-link-status"] == "ok")
        })
        .await;
        Self { primary, replica, sentinel }
    }

    /// The URL that finds the primary through the sentinel.
    pub fn url(&self) -> String {
        format!("{}?rheo_sentinel=main", self.sentinel.url())
    }

    /// Keeps the replica from getting any more writes. It stays up, and can still be promoted.
    pub async fn stop_replication(&self) {
        self.replica.run("CONFIG SET masterauth wrong").await;
        self.primary.run("CLIENT KILL TYPE replica").await;
    }

    /// Promotes the replica. The old primary goes on taking writes, as if the sentinel could not
    /// reach it.
    pub async fn replace_primary(&self) {
        self.primary.run("ACL SETUSER default -slaveof -replicaof").await;
        self.sentinel.run("SENTINEL FAILOVER main").await;
        until("the sentinel to name the replica", async || {
            let (_, port): (String, u16) =
                self.sentinel.ask("SENTINEL GET-MASTER-ADDR-BY-NAME main").await;
            port == self.replica.port
        })
        .await;
    }
}

/// The settings of a Cluster's node that talks to the others on the port `bus`.
fn in_cluster(bus: u16) -> String {
    format!("cluster-enabled yes\ncluster-port {bus}")
}
