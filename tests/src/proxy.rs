//! A TCP proxy that stands for a bad network between a client and a server on loopback.

use std::{
    io, mem,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet, spawn_blocking},
    time::sleep,
};

use crate::servers::url;

/// Tokio's timer adds about a millisecond, so a delay below this is left to a thread.
const SHORT_DELAY: Duration = Duration::from_millis(5);

/// What the proxy does with traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Passes it on.
    Pass,
    /// Holds each piece this long, in both directions.
    Delay(Duration),
    /// Loses it, and closes nothing. A connection that has lost a byte stays silent for good, as it
    /// does when a firewall has forgotten it.
    Swallow,
    /// As `Swallow`, but requests still reach the server, so writes happen and nobody hears of it.
    SwallowReplies,
    /// Closes new connections at once. Those that are open go on.
    Refuse,
}

/// A proxy on a loopback port. It runs on the runtime that started it, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

#[derive(Debug)]
struct Shared {
    server: Mutex<SocketAddr>,
    mode: watch::Sender<Mode>,
    cuts: watch::Sender<()>,
    accepted: AtomicUsize,
    requests: AtomicUsize,
    swallowed: AtomicUsize,
}

impl Proxy {
    /// Starts a proxy to `server`, which must be on loopback.
    pub async fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            server: Mutex::new(on_loopback(server)),
            mode: watch::Sender::new(Mode::Pass),
            cuts: watch::Sender::new(()),
            accepted: AtomicUsize::new(0),
            requests: AtomicUsize::new(0),
            swallowed: AtomicUsize::new(0),
        });
        let task = tokio::spawn(accept(listener, shared.clone()));
        Self { address, shared, task }
    }

    /// Starts a proxy to the one host of a database's URL. Returns it with the URL that
    /// goes through it.
    pub async fn for_url(url: &str) -> (Self, String) {
        let server = url::hosts(url).to_socket_addrs().expect("the URL needs one host and a port");
        let proxy = Self::start(server.min().unwrap()).await;
        let mut through = url::with_hosts(url, &proxy.address.to_string());
        if url.starts_with("mongodb") && !url.contains("directConnection") {
            // Or the driver learns the server's own address, and goes round.
            through = url::with_parameter(&through, "directConnection", "true");
        }
        (proxy, through)
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Changes what happens to traffic from now on.
    pub fn set(&self, mode: Mode) {
        self.shared.mode.send_replace(mode);
    }

    /// Closes every open connection, at both ends.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Leads to `server` from now on. If that is another one, open connections are closed.
    pub fn redirect(&self, server: SocketAddr) {
        if mem::replace(&mut *self.shared.server.lock().unwrap(), on_loopback(server)) != server {
            self.cut();
        }
    }

    /// How many connections clients have made, refused ones included.
    pub fn accepted(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// How many pieces of traffic clients have sent. A small call is one.
    pub fn requests(&self) -> usize {
        self.shared.requests.load(SeqCst)
    }

    /// How many bytes it has lost.
    pub fn swallowed(&self) -> usize {
        self.shared.swallowed.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn on_loopback(server: SocketAddr) -> SocketAddr {
    assert!(server.ip().is_loopback(), "faults are for loopback only, and {server} is not");
    server
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        shared.accepted.fetch_add(1, SeqCst);
        if *shared.mode.borrow() == Mode::Refuse {
            continue;
        }
        let server = *shared.server.lock().unwrap();
        let (shared, mut cuts) = (shared.clone(), shared.cuts.subscribe());
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = cuts.changed() => {}
                _ = relay(client, server, &shared) => {}
            }
        });
    }
}

async fn relay(mut client: TcpStream, server: SocketAddr, shared: &Shared) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let silent = AtomicBool::new(false);
    let replies = async {
        let ended = pump(from_server, to_client, true, &silent, shared).await;
        if silent.load(SeqCst) {
            // The client must not hear of the server's close either.
            std::future::pending::<()>().await;
        }
        ended
    };
    tokio::select! {
        ended = pump(from_client, to_server, false, &silent, shared) => ended,
        ended = replies => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    replies: bool,
    silent: &AtomicBool,
    shared: &Shared,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut buffer).await?;
        if count == 0 {
            return Ok(());
        }
        shared.requests.fetch_add(usize::from(!replies), SeqCst);
        let mode = *shared.mode.borrow();
        match mode {
            Mode::Delay(delay) if delay < SHORT_DELAY => {
                spawn_blocking(move || thread::sleep(delay)).await?;
            }
            Mode::Delay(delay) => sleep(delay).await,
            Mode::Swallow => silent.store(true, SeqCst),
            Mode::SwallowReplies if replies => silent.store(true, SeqCst),
            Mode::Pass | Mode::Refuse | Mode::SwallowReplies => {}
        }
        if silent.load(SeqCst) {
            shared.swallowed.fetch_add(count, SeqCst);
        } else {
            to.write_all(&buffer[..count]).await?;
        }
    }
}
