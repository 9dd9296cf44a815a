//! The database of one run, and the faults that strike all its clients.

use std::{
    mem,
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use rheo_tests::servers::{Mongo, Postgres, Redis, Scratch};
use tokio::time::sleep;

use crate::{database::Backend, disk::Disk, worker::Worker};

const DATABASE: &str = "faults";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ServerFault {
    /// `kill -9` of the primary, or on SQLite of every client, and a restart.
    Crash,
    FullDisk,
    /// Redis is over its limit on memory.
    FullMemory,
    /// Another connection holds SQLite's write lock.
    HeldLock,
    /// The primary is killed, and another server takes over.
    Failover,
    /// The same after the others have been down, so that the primary has writes that they lack.
    LaggingFailover,
    /// MongoDB's primary hands over, and stays up.
    StepDown,
}

#[derive(Debug)]
pub(crate) enum Cluster {
    Sqlite(Scratch),
    /// The primary, and its synchronous standby.
    Postgres(Box<[Postgres; 2]>),
    /// With the node that was last seen to be the primary.
    Mongo(Mongo, usize),
    /// A failover may lose events there, so it has a run of its own.
    Redis(Box<Redis>),
}

impl Cluster {
    pub(crate) async fn start(backend: Backend) -> Self {
        let mut cluster = match backend {
            Backend::Sqlite => Self::Sqlite(Scratch::new("sqlite")),
            Backend::Postgres => {
                // A standby that has been down must find the WAL that it missed.
                let primary = Postgres::start_with(&[("wal_keep_size", "256MB")]).await;
                let standby = primary.synchronous_standby().await;
                Self::Postgres(Box::new([primary, standby]))
            }
            Backend::Mongo => Self::Mongo(Mongo::replica_set(3).await, 0),
            Backend::MongoStandalone => Self::Mongo(Mongo::standalone().await, 0),
            Backend::Redis => Self::Redis(Box::new(Redis::start().await)),
        };
        cluster.mend(&[]).await;
        cluster
    }

    /// The URL that an application would have. MongoDB's finds the primary by itself.
    pub(crate) fn url(&self) -> String {
        match self {
            Self::Mongo(mongo, _) => mongo.url(DATABASE),
            _ => self.primary_url(),
        }
    }

    /// The URL of the one server that takes writes now.
    pub(crate) fn primary_url(&self) -> String {
        match self {
            Self::Sqlite(home) => home.path().join("rheo.db").display().to_string(),
            Self::Postgres(servers) => servers[0].url(),
            Self::Mongo(mongo, primary) => mongo.node_url(*primary, DATABASE),
            Self::Redis(redis) => redis.url(),
        }
    }

    /// What can be done to this one.
    pub(crate) fn faults(&self) -> &'static [ServerFault] {
        use ServerFault::*;
        match self {
            Self::Sqlite(_) => &[Crash, FullDisk, HeldLock],
            Self::Postgres(_) => &[Crash, FullDisk, Failover, LaggingFailover],
            Self::Mongo(mongo, _) if mongo.nodes() == 1 => &[Crash, FullDisk],
            Self::Mongo(..) => &[Crash, FullDisk, Failover, LaggingFailover, StepDown],
            Self::Redis(_) => &[Crash, FullDisk, FullMemory],
        }
    }

    /// Does it harm for about `length`. What is still down afterwards is left to [`Self::mend`].
    pub(crate) async fn suffer(
        &mut self,
        fault: ServerFault,
        length: Duration,
        disk: Option<&Disk>,
        workers: &[Worker],
    ) {
        use ServerFault::*;
        match (&mut *self, fault) {
            (_, FullDisk) => {
                disk.unwrap().fill().await;
                sleep(length).await;
                disk.unwrap().free();
            }
            (Self::Sqlite(_), Crash) => workers.iter().for_each(Worker::replace),
            (Self::Sqlite(_), _) => {
                let holder = rusqlite::Connection::open(self.url()).unwrap();
                holder.busy_timeout(Duration::ZERO).unwrap();
                let locked = async || holder.execute_batch("BEGIN IMMEDIATE").is_ok();
                rheo_tests::wait::until("the write lock", locked).await;
                sleep(length).await;
            }
            (Self::Postgres(servers), Crash) => servers[0].kill().await,
            (Self::Postgres(servers), _) => fail_over(servers, fault, length, workers).await,
            (Self::Mongo(mongo, _), Crash) => {
                for node in 0..mongo.nodes() {
                    mongo.kill(node).await;
                }
            }
            (Self::Mongo(mongo, _), StepDown) => _ = mongo.step_down().await,
            (Self::Mongo(mongo, _), _) => elect(mongo, fault, length, workers).await,
            (Self::Redis(redis), Crash) => redis.kill().await,
            (Self::Redis(redis), _) => {
                redis.run("CONFIG SET maxmemory 1").await;
                sleep(length).await;
                redis.run("CONFIG SET maxmemory 0").await;
            }
        }
    }

    /// Restarts whatever is down, and points the proxies at the primary.
    pub(crate) async fn mend(&mut self, workers: &[Worker]) {
        match self {
            Self::Sqlite(_) => {}
            Self::Postgres(servers) => {
                for server in servers.iter_mut().filter(|server| is_down(server.address())) {
                    server.restart().await;
                }
            }
            Self::Mongo(mongo, primary) => {
                for node in 0..mongo.nodes() {
                    if is_down(mongo.address(node)) {
                        mongo.restart(node).await;
                    }
                }
                *primary = follow_primary(mongo, workers).await;
            }
            Self::Redis(redis) => {
                if is_down(redis.address()) {
                    redis.restart().await;
                }
            }
        }
    }
}

fn is_down(server: SocketAddr) -> bool {
    TcpStream::connect(server).is_err()
}

async fn fail_over(
    [primary, standby]: &mut [Postgres; 2],
    fault: ServerFault,
    lag: Duration,
    workers: &[Worker],
) {
    if fault == ServerFault::LaggingFailover {
        standby.kill().await;
        sleep(lag).await;
        primary.kill().await;
        standby.restart().await;
    }
    primary.kill().await;
    // Clients meet it while it is still read-only.
    workers.iter().for_each(|worker| worker.redirect(standby.address()));
    standby.promote().await;
    mem::swap(primary, standby);
    *standby = primary.synchronous_standby().await;
}

async fn elect(mongo: &mut Mongo, fault: ServerFault, lag: Duration, workers: &[Worker]) {
    let old = mongo.primary().await;
    if fault == ServerFault::LaggingFailover {
        let others: Vec<_> = (0..mongo.nodes()).filter(|&node| node != old).collect();
        for &node in &others {
            mongo.kill(node).await;
        }
        sleep(lag).await;
        mongo.kill(old).await;
        for &node in &others {
            mongo.restart(node).await;
        }
    }
    mongo.kill(old).await;
    // The old one comes back only after this, and must roll back what it alone had.
    follow_primary(mongo, workers).await;
}

async fn follow_primary(mongo: &Mongo, workers: &[Worker]) -> usize {
    let primary = mongo.primary().await;
    workers.iter().for_each(|worker| worker.redirect(mongo.address(primary)));
    primary
}
