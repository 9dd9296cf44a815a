//! A server for an API, with the limits that a router cannot keep by itself.

mod socket;

use std::{io, net::SocketAddr, pin::pin, time::Duration};

use axum::{Router, http::StatusCode};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use metrics::counter;
use rheo_core::{Error, ErrorKind, Result};
use socket::Socket;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpSocket},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Api, Limits,
    problem::{self, Problem, invalid},
};

/// Bytes in a request's line and headers. It also bounds each connection's buffers.
const HEADER_BYTES: usize = 32 << 10;

/// Connections that the system holds until they are accepted.
const BACKLOG: u32 = 4096;

/// How long the requests that are under way may take at a stop.
const GRACE: Duration = Duration::from_secs(10);

/// The rest after a connection could not be accepted, as when no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The least time between two warnings that connections are being refused.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// An [`Api`] that has its address, from [`Api::listen`]. It speaks HTTP/1.1 with no TLS.
#[derive(Debug)]
#[must_use = "no request is answered until this is run"]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    router: Router,
    limits: Limits,
    stop: CancellationToken,
}

impl Api {
    /// Takes `address`, where a port of 0 is any that is free.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) if the address is not loopback, and the API has neither a token
    /// nor a [proxy](Self::behind_proxy). [`Unavailable`](ErrorKind::Unavailable) if it cannot be had.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn listen(self, address: SocketAddr) -> Result<Server> {
        let access = &self.0.access;
        if !address.ip().is_loopback() && access.tokens.is_empty() && !access.behind_proxy {
            return Err(invalid(format!(
                "anybody who can reach {address} could read and delete everything; configure \
                 tokens, or if a proxy guards the server, say so with --behind-proxy"
            )));
        }
        let (listener, address) = bind(address).map_err(|why| {
            Error::new(ErrorKind::Unavailable, format!("cannot listen on {address}: {why}"))
        })?;
        let (limits, stop) = (self.0.limits, self.0.stop.clone());
        let router = self.router().fallback(async || {
            let detail = "there is no such route; /openapi.json lists them";
            Problem::new(StatusCode::NOT_FOUND, ErrorKind::NotFound, detail)
        });
        Ok(Server { listener, address, router, limits, stop })
    }
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Windows would let a second server share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

impl Server {
    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers requests until the token of [`Api::stop_on`] is cancelled. Those that are under way
    /// then have ten seconds.
    ///
    /// # Cancel safety
    /// Dropping it closes every connection at once. No request that has been answered is undone.
    pub async fn run(self) {
        let Self { listener, router, limits, stop, .. } = self;
        let (mut served, mut refused) = (JoinSet::new(), JoinSet::new());
        let mut warned: Option<Instant> = None;
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            while served.try_join_next().or_else(|| refused.try_join_next()).is_some() {}
            match accepted.map(|(stream, _)| Socket::new(stream, limits.client_timeout)) {
                Ok(socket) if served.len() < limits.connections => {
                    served.spawn(serve(socket, router.clone(), limits, stop.clone()));
                }
                Ok(socket) => {
                    // It may carry a webhook that its sender will never send again.
                    counter!("rheo_http_refused_connections_total").increment(1);
                    if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
                        tracing::warn!(limit = limits.connections, "connections are being refused");
                        warned = Some(Instant::now());
                    }
                    if refused.len() < limits.connections.max(BACKLOG as usize) {
                        refused.spawn(refuse(socket, limits.connections));
                    }
                }
                Err(error) => {
                    tracing::warn!("a connection could not be accepted: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        drop(timeout(GRACE, async { while served.join_next().await.is_some() {} }).await);
    }
}

async fn serve(mut socket: Socket, router: Router, limits: Limits, stop: CancellationToken) {
    let mut http = http1::Builder::new();
    // With vectored writes a body is not copied, so it counts in its budget until it has been sent.
    http.max_buf_size(HEADER_BYTES).max_header_size(HEADER_BYTES).writev(true);
    http.timer(TokioTimer::new()).header_read_timeout(limits.client_timeout);
    {
        let (io, service) = (TokioIo::new(&mut socket), TowerToHyperService::new(router));
        let mut connection = pin!(http.serve_connection(io, service));
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            return drop(connection.await);
        }
    }
    socket.close().await;
}

async fn refuse(mut socket: Socket, limit: usize) {
    let mut body = Vec::new();
    Problem::busy(format!("the server has {limit} connections, which is its limit"))
        .write(&mut body);
    let head = format!(
        "HTTP/1.1 429 Too Many Requests\r\ncontent-type: {}\r\ncontent-length: {}\r\n\
         retry-after: 1\r\nconnection: close\r\n\r\n",
        problem::MEDIA_TYPE,
        body.len()
    );
    // A client takes an answer that comes before its request for a broken connection.
    socket.await_request().await;
    drop(socket.write_all(&[head.as_bytes(), &body].concat()).await);
    socket.close().await;
}
