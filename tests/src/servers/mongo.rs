//! A throwaway MongoDB deployment.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
};

use futures::future::{join_all, join3};
use mongodb::{
    Client,
    bson::{Document, doc},
};
use nix::{sys::signal::Signal, unistd::Pid};

use super::{
    Authority, mongo_bin,
    process::{Daemon, Scratch, free_port},
};
use crate::wait::{until, until_some};

/// A MongoDB deployment on loopback, with no authentication, and with fail points enabled.
///
/// Its nodes are numbered from 0. A sharded cluster's are the router, the config server, and the
/// shards `shard0` and `shard1`.
#[derive(Debug)]
pub struct Mongo {
    nodes: Vec<Node>,
    /// The replica set that clients connect to, if they connect to one.
    set: Option<String>,
}

impl Mongo {
    /// Starts one server with no replication.
    pub async fn standalone() -> Self {
        Self { nodes: vec![Node::mongod(&[]).await], set: None }
    }

    /// Starts a replica set of `nodes` members, and waits until all have joined.
    pub async fn replica_set(nodes: usize) -> Self {
        Self::named_set("rheo", nodes, &[]).await
    }

    /// Starts a replica set of one that also takes TLS, with a certificate from `authority`.
    pub async fn with_tls(authority: &Authority) -> Self {
        let (certificate, key) = authority.issue("127.0.0.1").await;
        let both = certificate.with_extension("pem");
        fs::write(&both, [certificate, key].map(|file| fs::read(file).unwrap()).concat()).unwrap();
        let tls = [
            "--tlsMode=preferTLS",
            "--tlsAllowConnectionsWithoutCertificates",
            &format!("--tlsCertificateKeyFile={}", both.display()),
            &format!("--tlsCAFile={}", authority.root().display()),
        ];
        Self::named_set("rheo", 1, &tls).await
    }

    /// Starts two shards of one node each, their config server and a router.
    pub async fn sharded() -> Self {
        // Ranges that have moved away are otherwise kept for a quarter of an hour, and block a move back.
        let shard = ["--shardsvr", "--setParameter=orphanCleanupDelaySecs=1"];
        let (config, first, second) = join3(
            Self::named_set("config", 1, &["--configsvr"]),
            Self::named_set("shard0", 1, &shard),
            Self::named_set("shard1", 1, &shard),
        )
        .await;
        let router = Node::start("mongos", &["--configdb", &config.seed()]).await;
        for shard in [&first, &second] {
            let add = doc! { "addShard": shard.seed(), "name": &shard.set };
            until("a shard to be added", async || router.admin(add.clone()).await.is_ok()).await;
        }
        let behind = [config, first, second].into_iter().flat_map(|set| set.nodes);
        Self { nodes: [router].into_iter().chain(behind).collect(), set: None }
    }

    /// The URL of `database`. It survives restarts and elections.
    pub fn url(&self, database: &str) -> String {
        match &self.set {
            Some(set) => format!("mongodb://{}/{database}?replicaSet={set}", self.hosts()),
            None => format!("mongodb://{}/{database}", self.address(0)),
        }
    }

    /// The URL of `database` on one node alone.
    pub fn node_url(&self, node: usize, database: &str) -> String {
        format!("mongodb://{}/{database}?directConnection=true", self.address(node))
    }

    /// A new client of the deployment.
    pub async fn client(&self) -> Client {
        Client::with_uri_str(self.url("admin")).await.unwrap()
    }

    /// How many nodes it has.
    pub fn nodes(&self) -> usize {
        self.nodes.len()
    }

    /// Where a node listens.
    pub fn address(&self, node: usize) -> SocketAddr {
        self.nodes[node].address()
    }

    /// A node's data directory.
    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.nodes[node].home.path().join("data")
    }

    /// A node's process id.
    pub fn pid(&self, node: usize) -> Pid {
        self.nodes[node].daemon.as_ref().expect("the node is down").pid()
    }

    /// Runs a command on one node's `admin` database.
    pub async fn admin(&self, node: usize, command: Document) -> mongodb::error::Result<Document> {
        self.nodes[node].admin(command).await
    }

    /// Waits for a node that takes writes, and returns its number.
    pub async fn primary(&self) -> usize {
        until_some("a primary", async || {
            let answers = join_all(self.nodes.iter().map(|node| node.is("isWritablePrimary")));
            answers.await.iter().position(|&primary| primary)
        })
        .await
    }

    /// Has the primary of several nodes step down, and returns the one that takes over.
    pub async fn step_down(&self) -> usize {
        let old = self.primary().await;
        until_some("another primary", async || {
            let primary = self.primary().await;
            if primary == old {
                // It refuses until a secondary has caught up.
                let command = doc! { "replSetStepDown": 5, "secondaryCatchUpPeriodSecs": 4 };
                let _ = self.admin(old, command).await;
            }
            (primary != old).then_some(primary)
        })
        .await
    }

    /// Ends a node with `kill -9`.
    pub async fn kill(&mut self, node: usize) {
        self.nodes[node].end(Signal::SIGKILL).await;
    }

    /// Shuts a node down cleanly.
    pub async fn stop(&mut self, node: usize) {
        self.nodes[node].end(Signal::SIGTERM).await;
    }

    /// Starts a node again on the same port and data, killing it first if it runs. On return it
    /// accepts connections, and may have yet to rejoin its set.
    pub async fn restart(&mut self, node: usize) {
        self.kill(node).await;
        self.nodes[node].launch().await;
    }

    async fn named_set(name: &str, nodes: usize, role: &[&str]) -> Self {
        // An idle set writes a no-op this often, which is what moves a change stream on.
        let common = ["--oplogSize=512", "--setParameter=periodicNoopIntervalSecs=1"];
        let arguments = [&["--replSet", name], &common[..], role].concat();
        let nodes = join_all((0..nodes).map(|_| Node::mongod(&arguments))).await;
        let member =
            |(id, node): (i32, &Node)| doc! { "_id": id, "host": node.address().to_string() };
        let config = doc! {
            "_id": name,
            "configsvr": role.contains(&"--configsvr"),
            "members": (0..).zip(&nodes).map(member).collect::<Vec<_>>(),
            // A third of the default. Any shorter, and a busy machine holds elections of its own.
            "settings": { "electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500 },
        };
        nodes[0].admin(doc! { "replSetInitiate": config }).await.unwrap();
        let set = Self { nodes, set: Some(name.to_owned()) };
        set.primary().await;
        for node in &set.nodes {
            until("a member to join", async || {
                node.is("isWritablePrimary").await || node.is("secondary").await
            })
            .await;
        }
        set
    }

    fn hosts(&self) -> String {
        self.nodes.iter().map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
    }

    /// How other servers name this replica set.
    fn seed(&self) -> String {
        format!("{}/{}", self.set.as_ref().unwrap(), self.hosts())
    }
}

#[derive(Debug)]
struct Node {
    // Declared first, so that the server ends before its files go.
    daemon: Option<Daemon>,
    home: Scratch,
    program: &'static str,
    arguments: Vec<String>,
    port: u16,
}

impl Node {
    async fn mongod(role: &[&str]) -> Self {
        let storage = [
            "--dbpath=data",
            // A ceiling, which the tests stay far below. All writes stall once open transactions
            // hold a tenth of it, and the suite has several of 100 MB that can meet.
            "--wiredTigerCacheSizeGB=8",
            // A dropped collection keeps its files open for this long, and tests drop thousands.
            "--setParameter=minSnapshotHistoryWindowInSeconds=10",
        ];
        Self::start("mongod", &[&storage, role].concat()).await
    }

    async fn start(program: &'static str, arguments: &[&str]) -> Self {
        let home = Scratch::new(program);
        fs::create_dir(home.path().join("data")).unwrap();
        let arguments = arguments.iter().map(ToString::to_string).collect();
        let mut node = Self { daemon: None, home, program, arguments, port: free_port() };
        node.launch().await;
        node
    }

    async fn launch(&mut self) {
        let bin = mongo_bin().unwrap_or_else(|why| panic!("{why}"));
        let mut command = Command::new(bin.join(self.program));
        command
            .current_dir(self.home.path())
            .args(["--bind_ip=127.0.0.1", "--nounixsocket", "--port", &self.port.to_string()])
            .arg("--setParameter=enableTestCommands=1")
            .arg("--setParameter=diagnosticDataCollectionEnabled=false")
            .args(&self.arguments);
        let mut daemon = Daemon::spawn(command, self.home.path().join("log"), Signal::SIGKILL);
        if let Err(log) = daemon.says("Waiting for connections").await {
            panic!("{} did not start:\n{log}", self.program);
        }
        self.daemon = Some(daemon);
    }

    async fn end(&mut self, signal: Signal) {
        if let Some(daemon) = self.daemon.take() {
            daemon.end(signal).await;
        }
    }

    fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// A client belongs to the runtime that made it, and a shared server outlives many, so each
    /// command has its own.
    async fn admin(&self, command: Document) -> mongodb::error::Result<Document> {
        let options = "directConnection=true&serverSelectionTimeoutMS=10000";
        let client =
            Client::with_uri_str(format!("mongodb://{}/?{options}", self.address())).await?;
        client.database("admin").run_command(command).await
    }

    /// Whether it is up, and its `hello` has this flag.
    async fn is(&self, flag: &str) -> bool {
        self.daemon.is_some()
            && self.admin(doc! { "hello": 1 }).await.is_ok_and(|is| is.get_bool(flag) == Ok(true))
    }
}
