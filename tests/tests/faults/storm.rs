//! Producers and consumers at work under a seeded schedule of faults, and the checker's verdict.
//!
//! Each client and the server draw their own faults, so these overlap. A seed fixes what each of
//! them draws, but not how the processes interleave.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt::Debug,
    fs, iter,
    path::Path,
    time::Duration,
};

use fastrand::Rng;
use futures::future::join_all;
use rheo_core::{Order, Result};
use rheo_tests::{
    history::{self, Recorder},
    servers::shared::given,
    wait::{PATIENCE, until_some},
};
use tokio::time::{Instant, sleep};

use crate::{
    STREAM,
    client::{Orders, Role},
    cluster::{Cluster, ServerFault},
    database::Backend,
    disk::Disk,
    pages::PageCensus,
    worker::Worker,
};

pub(crate) const GROUPS: [(&str, Order); 3] =
    [("any", Order::Any), ("key", Order::PerKey), ("strict", Order::Strict)];

const PARTITIONS: u32 = 4;
const PRODUCERS: usize = 2;
const CONSUMERS: usize = 3;
/// Most consumers' pages are this small, so that even a short run has many merges and sweeps.
const PAGE_EVENTS: usize = 64;
const LEASE: Duration = Duration::from_secs(2);
/// Longer than a lease, and than a client's timeout and its patience.
const LONGEST_FAULT: Duration = Duration::from_millis(3500);

/// The least that a run does. It also has each of its server's faults at least once.
#[derive(Clone, Copy, Debug)]
struct Size {
    faults: u64,
    events: u64,
    /// Events a second from each producer, when nothing is in its way.
    rate: u32,
    /// Under per-key order, one event in so many is put off. A busier key has time for fewer waits.
    key_rarity: u32,
    /// The longest rest between two faults of one client, and of the server.
    rest: Duration,
    server_rest: Duration,
}

const SHORT: Size = Size {
    faults: 15,
    events: 3000,
    rate: 500,
    key_rarity: 15,
    rest: Duration::from_secs(4),
    server_rest: Duration::from_secs(4),
};
const LONG: Size = Size {
    faults: 500,
    events: 1_000_000,
    // The checker holds the whole history, at about 4 kB an event.
    rate: 3500,
    key_rarity: 200,
    rest: Duration::from_secs(8),
    server_rest: Duration::from_secs(8),
};
/// MongoDB is slow to get over a crash, and would be down for most of the run.
const LONG_MONGO: Size = Size { server_rest: Duration::from_secs(30), ..LONG };

struct Storm {
    backend: Backend,
    size: Size,
    recorder: Recorder,
    workers: Vec<Worker>,
    began: Instant,
    faults: RefCell<BTreeMap<String, u64>>,
    pages: PageCensus,
    over: Cell<bool>,
}

/// What the run sees of the stream.
#[derive(Clone, Copy, Debug)]
struct Sight {
    events: u64,
    lag: u64,
}

pub(crate) fn is_long() -> bool {
    given("RHEO_FAULTS_LONG").is_some()
}

pub(crate) async fn run(backend: Backend, disk: Option<Disk>) {
    let seed =
        given("RHEO_FAULTS_SEED").map_or(1, |seed| seed.parse().expect("a seed is a number"));
    let size = match (is_long(), backend) {
        (false, _) => SHORT,
        (true, Backend::Mongo | Backend::MongoStandalone) => LONG_MONGO,
        (true, _) => LONG,
    };
    let history = Path::new(env!("CARGO_TARGET_TMPDIR")).join("faults").join(backend.name());
    let _ = fs::remove_dir_all(&history);
    fs::create_dir_all(&history).unwrap();
    eprintln!("\n{}: seed {seed}; a failure leaves its history in {history:?}", backend.name());

    let mut random = Rng::with_seed(seed);
    let mut cluster = Cluster::start(backend).await;
    let storm = Storm::start(backend, size, &cluster, &history, &mut random).await;
    let clients = join_all(storm.workers.iter().map(|it| storm.harm_client(it, random.fork())));
    tokio::join!(clients, storm.harm_server(&mut cluster, disk.as_ref(), random));
    let raged = storm.began.elapsed();
    let pages_in_storm = storm.pages.count();
    storm.finish(&mut cluster).await;
    drop(cluster);

    let (faults, drained) = (storm.fault_count(), storm.began.elapsed() - raged);
    eprintln!("{faults} faults in {raged:.0?}, then {drained:.0?} to drain and read back");
    eprintln!("{:?}", storm.faults.borrow());
    let report = history::check(&history::load(&history));
    report.assert_clean();
    eprintln!("{report}");
    let counts = report.counts;
    assert!(counts.stored >= size.events && counts.confirmed > 0, "the run did too little");
    assert!(pages_in_storm > 0, "no page was written while the faults struck");
    // Strict order has no pages.
    storm.pages.assert_written_and_deleted(GROUPS.len() - 1);
    fs::remove_dir_all(&history).unwrap();
}

impl Storm {
    async fn start(
        backend: Backend,
        size: Size,
        cluster: &Cluster,
        history: &Path,
        random: &mut Rng,
    ) -> Self {
        let recorder = Recorder::in_directory(history, STREAM);
        let log = backend.reach(&cluster.url()).await;
        log.create_stream(STREAM).partitions(PARTITIONS).await.unwrap();
        for (name, order) in GROUPS {
            let group = log.create_group(STREAM, name).order(order).lease(LEASE);
            let retry_delay =
                if order == Order::Strict { Duration::from_millis(10) } else { LEASE / 4 };
            recorder.group(&group.retry_delay(retry_delay).await.unwrap());
        }
        log.close().await.unwrap();

        let producers = iter::repeat_n(Role::Producer(size.rate), PRODUCERS);
        let consumers = iter::repeat_n(Role::Consumer(size.key_rarity), CONSUMERS);
        let mut workers = Vec::new();
        for (index, role) in producers.chain(consumers).enumerate() {
            // A proxy leads to one node, so some clients of a replica set go without, and meet
            // elections as applications do.
            let proxied = match backend {
                Backend::Sqlite => false,
                Backend::Mongo => index % 2 == 0,
                Backend::Postgres | Backend::MongoStandalone | Backend::Redis => true,
            };
            let url = if proxied { cluster.primary_url() } else { cluster.url() };
            let (history, seed) = (history.into(), random.u64(..));
            // One consumer keeps the real sizes.
            let page_events = (index > PRODUCERS).then_some(PAGE_EVENTS);
            let orders = Orders { role, backend, url, history, seed, page_events };
            workers.push(Worker::start(orders, proxied).await);
        }
        let (faults, pages, over) = Default::default();
        Self { backend, size, recorder, workers, began: Instant::now(), faults, pages, over }
    }

    async fn harm_client(&self, worker: &Worker, mut random: Rng) {
        for fault in shuffled(worker.faults(), random.fork()) {
            sleep(self.size.rest.mul_f64(random.f64())).await;
            if self.over.get() {
                return;
            }
            self.count(fault);
            worker.suffer(fault, LONGEST_FAULT.mul_f64(random.f64())).await;
        }
    }

    /// Goes on until the run has done enough.
    async fn harm_server(&self, cluster: &mut Cluster, disk: Option<&Disk>, mut random: Rng) {
        let mut faults = cluster.faults().to_vec();
        faults.retain(|&fault| fault != ServerFault::FullDisk || disk.is_some());
        for (round, fault) in shuffled(&faults, random.fork()).enumerate() {
            self.recover(cluster).await;
            sleep(self.size.server_rest.mul_f64(random.f64())).await;
            let Sight { events, lag } = self.recover(cluster).await;
            let enough = events >= self.size.events && self.fault_count() >= self.size.faults;
            if enough && round >= faults.len() {
                return self.over.set(true);
            }
            eprintln!("{:>6.1?} {events:>8} events, lag {lag:>7}: {fault:?}", self.began.elapsed());
            self.count(fault);
            let length = LONGEST_FAULT.mul_f64(0.5 + random.f64() / 2.0);
            cluster.suffer(fault, length, disk, &self.workers).await;
        }
    }

    /// Waits until appends go through again. That also proves that a standby has caught up.
    async fn recover(&self, cluster: &mut Cluster) -> Sight {
        let before = self.look(cluster).await.events;
        until_some("appends to go on", async || {
            Some(self.look(cluster).await).filter(|sight| sight.events > before)
        })
        .await
    }

    async fn look(&self, cluster: &mut Cluster) -> Sight {
        until_some("the database to answer", async || {
            // A server can take a while to die of a full disk.
            cluster.mend(&self.workers).await;
            let sight = self.try_look(&cluster.url()).await;
            sight.inspect_err(|error| assert!(error.is_transient(), "{error:?}")).ok()
        })
        .await
    }

    /// Connects anew each time: a file that stayed open would spare SQLite its crash recovery.
    async fn try_look(&self, url: &str) -> Result<Sight> {
        let log = self.backend.connect(url, PATIENCE / 4).await?;
        log.set_patience(Duration::ZERO);
        let mut sight = Sight { events: log.stream(STREAM).await?.events(), lag: 0 };
        for (group, _) in GROUPS {
            sight.lag += self.recorder.lag(&log, group).await?.lag();
        }
        self.pages.look(&*log.store()).await?;
        log.close().await.map(|()| sight)
    }

    async fn finish(&self, cluster: &mut Cluster) {
        let (producers, consumers) = self.workers.split_at(PRODUCERS);
        join_all(producers.iter().map(Worker::stop)).await;
        // However long it takes, while it moves. The checker reports a group that is stuck.
        let (mut least, mut since) = (u64::MAX, Instant::now());
        while least > 0 && since.elapsed() < PATIENCE {
            sleep(LEASE / 4).await;
            let Sight { lag, .. } = self.look(cluster).await;
            if lag < least {
                (least, since) = (lag, Instant::now());
            }
        }
        join_all(consumers.iter().map(Worker::stop)).await;

        self.recorder.read_back(&*self.backend.reach(&cluster.url()).await).await.unwrap();
    }

    fn count(&self, fault: impl Debug) {
        *self.faults.borrow_mut().entry(format!("{fault:?}")).or_default() += 1;
    }

    fn fault_count(&self) -> u64 {
        self.faults.borrow().values().sum()
    }
}

/// Each of `faults` once in a random order, again and again.
fn shuffled<T: Copy>(faults: &[T], mut random: Rng) -> impl Iterator<Item = T> {
    iter::repeat_with(move || {
        let mut deck = faults.to_vec();
        random.shuffle(&mut deck);
        deck
    })
    .flatten()
}
