//! Asks the sentinels which server is the primary, and goes on asking.
//!
//! The driver's client for Sentinel opens its own sockets, so it cannot use the TLS in `tls.rs`. It
//! also never notices that a primary which still answers has been replaced.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use redis::{RedisConnectionInfo, cmd};
use rheo_core::{Error, ErrorKind, Result};
use tokio::time::sleep;

use crate::{
    error,
    node::{Dialer, Node},
    url::{Address, Url},
};

/// How often each sentinel is asked again. They check the servers as often.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The sentinels that a URL names.
#[derive(Clone)]
pub(crate) struct Sentinels {
    /// What they call the primary.
    pub(crate) name: String,
    addresses: Vec<Address>,
    login: RedisConnectionInfo,
    dialer: Dialer,
}

/// One sentinel's answer.
pub(crate) struct Primary {
    pub(crate) address: Address,
    /// Each failover raises it. A sentinel that is cut off from the others has an old one.
    epoch: u64,
}

impl Sentinels {
    pub(crate) fn of(url: &Url, dialer: &Dialer) -> Option<Self> {
        Some(Self {
            name: url.parameter("rheo_sentinel")?.to_owned(),
            addresses: url.addresses.clone(),
            login: url.sentinel_login(),
            dialer: dialer.impatient(),
        })
    }

    /// The newest primary that any of them knows.
    pub(crate) async fn primary(&self) -> Result<Primary> {
        let mut answers = FuturesUnordered::new();
        for address in &self.addresses {
            answers.push(self.ask_once(address));
        }
        let (mut named, mut failures) = (Vec::new(), Vec::new());
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(primary) => named.push(primary),
                Err(failure) => failures.push(failure),
            }
        }
        let newest = named.into_iter().max_by_key(|primary| primary.epoch);
        newest.ok_or_else(|| error::most_telling(failures))
    }

    /// Ends once any of them names a newer primary than `known`. The old primary takes writes until
    /// a sentinel gets through to it, and all of those are lost.
    pub(crate) async fn until_replaced(self, known: Primary) {
        let mut watches = FuturesUnordered::new();
        for address in &self.addresses {
            watches.push(self.watch(address, &known));
        }
        watches.next().await;
    }

    async fn watch(&self, address: &Address, known: &Primary) {
        while self.poll(address, known).await.is_err() {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Asks on one connection, until that fails or `known` has been replaced.
    async fn poll(&self, address: &Address, known: &Primary) -> Result<()> {
        let sentinel = self.dialer.node(address, &self.login).await?;
        loop {
            let named = self.ask(&sentinel).await?;
            if named.epoch > known.epoch && named.address != known.address {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn ask_once(&self, address: &Address) -> Result<Primary> {
        let sentinel = self.dialer.node(address, &self.login).await?;
        self.ask(&sentinel).await
    }

    /// Reads the epoch first, so that an old address never comes with a new epoch. The address in
    /// the first reply would not do: it changes only when the failover has ended.
    async fn ask(&self, sentinel: &Node) -> Result<Primary> {
        let state = sentinel.ask(cmd("SENTINEL").arg("MASTER").arg(&self.name)).await;
        let mut epoch = 0;
        for (field, value) in state.map_err(|error| self.with_remedy(error))?.pairs()? {
            if field == b"config-epoch" {
                epoch = value.parsed()?;
            }
        }
        let mut get = cmd("SENTINEL");
        let named = sentinel.ask(get.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name)).await?;
        let [host, port] = named.parts()?;
        Ok(Primary { address: sentinel.peer(&host.text()?, port.parsed()?), epoch })
    }

    fn with_remedy(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Database {
            return error;
        }
        let name = &self.name;
        let message = format!("{error}; with rheo_sentinel, it must be a sentinel of {name:?}");
        error.reworded(ErrorKind::Invalid, message)
    }
}
