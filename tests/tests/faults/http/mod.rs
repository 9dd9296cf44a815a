//! Two HTTP replicas are killed again and again, under producers, pullers and a failing endpoint.

mod clients;
pub(crate) mod replica;

use std::{cell::Cell, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use replica::{Orders, Replica};
use rheo_core::Log;
use rheo_tests::{
    history::{self, Recorder},
    servers::shared::given,
    wait::PATIENCE,
};
use tokio::time::{Instant, sleep};

use crate::{STREAM, cluster::Cluster, database::Backend, storm::GROUPS};

/// The group that the replicas push.
const PUSHED: &str = "pushed";
const LEASE: Duration = Duration::from_secs(2);

/// What the clients share.
struct Run {
    recorder: Recorder,
    replicas: [Replica; 2],
    /// Producers end first, and pullers once all is settled.
    producing: Cell<bool>,
    pulling: Cell<bool>,
    events: Cell<u64>,
}

pub(crate) async fn run(backend: Backend) {
    let (kills, events) =
        if given("RHEO_FAULTS_LONG").is_some() { (200, 10_000) } else { (8, 500) };
    let seed =
        given("RHEO_FAULTS_SEED").map_or(1, |seed| seed.parse().expect("a seed is a number"));
    let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let cluster = Cluster::start(backend).await;
    let (log, recorder) =
        (backend.reach(&cluster.url()).await, Recorder::in_directory(folder.path(), STREAM));
    log.create_stream(STREAM).partitions(4).await.unwrap();
    for (name, order) in GROUPS.into_iter().chain([(PUSHED, rheo_core::Order::Any)]) {
        let group = log.create_group(STREAM, name).order(order).lease(LEASE);
        recorder.group(&group.retry_delay(Duration::from_millis(10)).await.unwrap());
    }
    let endpoint = clients::endpoint(recorder.clone()).await;
    let orders = Orders { backend, url: cluster.url(), endpoint };
    let run = Run {
        recorder,
        replicas: [Replica::start(orders.clone()).await, Replica::start(orders).await],
        producing: true.into(),
        pulling: true.into(),
        events: 0.into(),
    };

    let producers = join_all([(); 2].map(|()| clients::produce(&run, random.fork())));
    let pullers = GROUPS.iter().flat_map(|(group, _)| [group; 3]);
    let pullers = join_all(pullers.map(|group| clients::pull(&run, group, random.fork())));
    let harm = async {
        let mut killed = 0;
        while killed < kills || run.events.get() < events {
            sleep(LEASE.mul_f64(random.f64())).await;
            run.replicas[random.usize(..2)].replace().await;
            killed += 1;
        }
        run.producing.set(false);
        killed
    };
    let work = async {
        let (killed, _) = tokio::join!(harm, producers);
        drain(&log).await;
        run.pulling.set(false);
        killed
    };
    let (killed, _) = tokio::join!(work, pullers);
    drop(run.replicas);
    run.recorder.read_back(&log).await.unwrap();

    let report = history::check(&history::load(folder.path()));
    if !report.is_clean() {
        eprintln!("the history is in {:?}", folder.keep());
    }
    report.assert_clean();
    eprintln!("\n{}: seed {seed}, {killed} kills\n{report}", backend.name());
    assert!(
        report.counts.stored >= events && report.counts.confirmed > 0,
        "the run did too little"
    );
}

/// However long it takes, while it moves. The checker reports a group that is stuck.
async fn drain(log: &Log) {
    let (mut least, mut since) = (u64::MAX, Instant::now());
    while least > 0 && since.elapsed() < PATIENCE {
        sleep(LEASE / 4).await;
        let lag = log.lags(STREAM).await.unwrap().iter().map(|group| group.lag()).sum();
        if lag < least {
            (least, since) = (lag, Instant::now());
        }
    }
}
