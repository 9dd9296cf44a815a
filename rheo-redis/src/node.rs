//! A connection to one server, which all calls share.

use std::{io, time::Duration};

use redis::{
    AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisResult, aio::MultiplexedConnection,
};
use rheo_core::Result;
use rustls::pki_types::ServerName;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::{either::Either, task::AbortOnDropHandle};

use crate::{
    error::{self, Effect},
    reply::Reply,
    tls,
    url::{Address, Url},
};

/// The longest wait for a server to accept a connection, and for a sentinel to answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Socket = Either<TcpStream, TlsStream<TcpStream>>;

/// Opens connections as a URL says.
#[derive(Clone)]
pub(crate) struct Dialer {
    tls: Option<TlsConnector>,
    pub(crate) timeout: Duration,
}

/// One server. Its connection closes when it is dropped.
pub(crate) struct Node {
    pub(crate) address: Address,
    connection: MultiplexedConnection,
    timeout: Duration,
    /// The task that reads and writes the socket.
    driver: AbortOnDropHandle<()>,
}

impl Dialer {
    pub(crate) fn new(url: &Url, timeout: Duration) -> Result<Self> {
        Ok(Self { tls: url.has_tls.then(|| tls::connector(url)).transpose()?, timeout })
    }

    /// The same, for servers that never have long work to do.
    pub(crate) fn impatient(&self) -> Self {
        Self { tls: self.tls.clone(), timeout: self.timeout.min(CONNECT_TIMEOUT) }
    }

    pub(crate) async fn socket(&self, Address { host, port }: &Address) -> io::Result<Socket> {
        let tcp = TcpStream::connect((host.as_str(), *port)).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Either::Left(tcp)) };
        let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
        Ok(Either::Right(tls.connect(name, tcp).await?))
    }

    /// Connects and logs in.
    pub(crate) async fn node(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
    ) -> Result<Node> {
        let connecting = self.connect(address, login);
        let connected = within(self.timeout.min(CONNECT_TIMEOUT), connecting).await;
        connected.map_err(|cause| error::from_driver(address, cause, Effect::None))
    }

    async fn connect(&self, address: &Address, login: &RedisConnectionInfo) -> RedisResult<Node> {
        let socket = self.socket(address).await?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, driver) =
            MultiplexedConnection::new_with_config(login, socket, config).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        Ok(Node { address: address.clone(), connection, timeout: self.timeout, driver })
    }
}

impl Node {
    /// Closes the connection when `end` completes, and fails the calls that are under way.
    pub(crate) fn closing_when(self, end: impl Future<Output = ()> + Send + 'static) -> Self {
        let Self { address, connection, timeout, driver } = self;
        let until_end = tokio::spawn(async move {
            tokio::select! {
                _ = driver => {}
                () = end => {}
            }
        });
        Self { address, connection, timeout, driver: AbortOnDropHandle::new(until_end) }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }

    /// Sends a command once.
    pub(crate) async fn send(&self, command: &Cmd) -> RedisResult<Reply> {
        let mut connection = self.connection.clone();
        let value = within(self.timeout, connection.send_packed_command(command)).await?;
        value.extract_error().map(Reply)
    }

    /// The same, for a slot that is still on its way to this node of a Cluster.
    pub(crate) async fn send_asking(&self, command: &Cmd) -> RedisResult<Reply> {
        let (mut connection, mut both) = (self.connection.clone(), redis::pipe());
        both.cmd("ASKING").add_command(command.clone());
        let mut values = within(self.timeout, connection.send_packed_commands(&both, 0, 2)).await?;
        values.pop().unwrap_or_default().extract_error().map(Reply)
    }

    /// Sends a command that is about this server, and changes nothing.
    pub(crate) async fn ask(&self, command: &Cmd) -> Result<Reply> {
        let reply = self.send(command).await;
        reply.map_err(|cause| error::from_driver(&self.address, cause, Effect::None))
    }

    /// The address of another node, as this one gives it. With no host, it is on the same machine.
    pub(crate) fn peer(&self, host: &str, port: u16) -> Address {
        let host = if ["", "?"].contains(&host) { self.address.host.as_str() } else { host };
        Address { host: host.to_owned(), port }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}")).into())
    })
}
