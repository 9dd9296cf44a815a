//! A client process. It works, and records what it does, until its stdin closes or it is killed.

mod consume;
mod produce;

use std::{io, panic, path::PathBuf, process, thread, time::Duration};

use rheo_core::{ErrorKind, Result};
use rheo_tests::{history::Recorder, servers::shared::given};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::sleep};

use crate::{
    STREAM,
    database::{Backend, Database, TIMEOUT},
};

/// The variable that holds a client's [`Orders`], as JSON.
pub(crate) const ORDERS: &str = "RHEO_FAULTS_CLIENT";

/// Shorter than many faults, so that appends do end as refused or unknown.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) role: Role,
    pub(crate) backend: Backend,
    pub(crate) url: String,
    pub(crate) history: PathBuf,
    pub(crate) seed: u64,
    /// The size of its pages, if that is to be scaled down.
    pub(crate) page_events: Option<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Role {
    /// Appends about so many events a second.
    Producer(u32),
    /// Consumes in every group, and follows the log with a tail. Under per-key order, it puts off one
    /// event in so many.
    Consumer(u32),
}

#[derive(Debug)]
struct Client {
    backend: Backend,
    database: Database,
    recorder: Recorder,
    stopping: watch::Receiver<bool>,
}

impl Orders {
    pub(crate) fn given() -> Option<Self> {
        given(ORDERS).map(|json| serde_json::from_str(&json).unwrap())
    }
}

pub(crate) fn main(orders: Orders) -> ! {
    let recorder = Recorder::in_directory(&orders.history, STREAM);
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(false).init();
    // The runtime would swallow a panic in one of Rheo's tasks.
    let witness = recorder.clone();
    panic::set_hook(Box::new(move |panic| witness.broke(panic)));

    let (stop, stopping) = watch::channel(false);
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop.send_replace(true);
        // The run itself may have died, and its servers with it.
        thread::sleep(rheo_tests::wait::PATIENCE * 2);
        process::exit(1);
    });
    crate::runtime(orders.page_events).block_on(async {
        let Orders { role, backend, url, seed, .. } = orders;
        let database = insist(&recorder, async || backend.connect(&url, TIMEOUT).await).await;
        database.set_patience(PATIENCE);
        let (client, random) =
            (Client { backend, database, recorder, stopping }, fastrand::Rng::with_seed(seed));
        match role {
            Role::Producer(rate) => produce::run(&client, random, rate).await,
            Role::Consumer(rarity) => consume::run(&client, random, rarity).await,
        }
        passing(&client.recorder, client.database.close().await);
        process::exit(0)
    })
}

impl Client {
    async fn stopped(&self) {
        let _ = self.stopping.clone().wait_for(|&stopping| stopping).await;
    }
}

/// The value, or nothing after an error. Only some errors are a fair answer to these faults.
fn passing<T>(recorder: &Recorder, result: Result<T>) -> Option<T> {
    let unfair =
        |error: &&rheo_core::Error| !error.is_transient() && error.kind() != ErrorKind::Full;
    if let Some(error) = result.as_ref().err().filter(unfair) {
        recorder.broke(format_args!("{error:?}"));
    }
    result.ok()
}

/// Calls until the call works.
async fn insist<T>(recorder: &Recorder, mut call: impl AsyncFnMut() -> Result<T>) -> T {
    loop {
        match passing(recorder, call().await) {
            Some(value) => return value,
            None => sleep(Duration::from_millis(200)).await,
        }
    }
}
