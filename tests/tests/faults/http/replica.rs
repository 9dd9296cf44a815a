//! A process that serves the API and pushes, as `rheo serve` does.

use std::{
    cell::{Cell, RefCell},
    env, io,
    net::SocketAddr,
    process::{self, Stdio},
    thread,
};

use rheo_core::Log;
use rheo_http::{Api, CancellationToken, Push};
use rheo_tests::{servers::shared::given, wait::within};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::PUSHED;
use crate::{STREAM, database::Backend};

/// The variable that holds a replica's [`Orders`], as JSON.
const ORDERS: &str = "RHEO_FAULTS_REPLICA";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(super) backend: Backend,
    pub(super) url: String,
    pub(super) endpoint: SocketAddr,
}

impl Orders {
    pub(crate) fn given() -> Option<Self> {
        given(ORDERS).map(|json| serde_json::from_str(&json).unwrap())
    }
}

/// Prints its address, and serves until it is killed or its stdin closes.
pub(crate) fn main(Orders { backend, url, endpoint }: Orders) -> ! {
    // The runtime would swallow a panic in one of Rheo's tasks.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("a replica {panic}");
        process::exit(1);
    }));
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
    crate::runtime(None).block_on(async {
        let log = Log::clone(&*backend.reach(&url).await);
        let server = Api::new(log.clone()).listen(([127, 0, 0, 1], 0).into()).unwrap();
        io::Write::write_all(&mut io::stdout(), format!("{}\n", server.address()).as_bytes())
            .unwrap();
        tokio::spawn(server.run());
        let push = Push::new(&format!("http://{endpoint}"), ["whsec_c2VjcmV0"]).unwrap();
        let ended = push.run(&log, STREAM, PUSHED, &CancellationToken::new()).await;
        panic!("its push ended with {ended:?}")
    })
}

pub(super) struct Replica {
    orders: Orders,
    child: RefCell<Child>,
    pub(super) address: Cell<SocketAddr>,
}

impl Replica {
    pub(super) async fn start(orders: Orders) -> Self {
        let (child, address) = spawn(&orders).await;
        Self { orders, child: child.into(), address: address.into() }
    }

    /// Ends it with `kill -9`, once another is ready to take its place.
    pub(super) async fn replace(&self) {
        let (child, address) = spawn(&self.orders).await;
        self.address.set(address);
        let mut old = self.child.replace(child);
        assert_eq!(old.try_wait().unwrap(), None, "a replica had ended by itself");
        old.kill().await.unwrap();
    }
}

async fn spawn(orders: &Orders) -> (Child, SocketAddr) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(ORDERS, serde_json::to_string(orders).unwrap()).kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let address = within("a replica to start", lines.next_line()).await.unwrap().unwrap();
    (child, address.parse().unwrap())
}
