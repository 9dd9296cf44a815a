//! Finds the server that has a key: the only one, the primary that Sentinel names, or a node of a Cluster.
//!
//! The driver's client for a Cluster sends a command again when its connection breaks, which hides
//! that a write is in doubt, and with retries turned off it follows no redirection either. Here a
//! command is sent again only after a reply which says that it did not run.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use redis::{Cmd, RedisError, aio::PubSub, cmd};
use rheo_core::{BoxError, Error, ErrorKind, Result};
use tokio::sync::OnceCell;

use crate::{
    durability::{self, Requirement, Role},
    error::{self, Effect},
    node::{Dialer, Node},
    reply::Reply,
    sentinel::Sentinels,
    url::{Address, Url},
};

/// Tries for one command. A slot that moves takes two redirections, and each node may lack the script.
const TRIES: usize = 6;

/// The most redirections that are remembered. Callers can ask for any number of streams that do not
/// exist.
const MOST_MOVED: usize = 1 << 14;

/// A command, with what is needed to route it and to judge its failure.
pub(crate) struct Request<'a> {
    pub(crate) command: &'a Cmd,
    /// One of its keys. Any text will do for a command that has none.
    pub(crate) key: &'a str,
    pub(crate) effect: Effect,
    /// The script that it runs, for a server that lacks it.
    pub(crate) script: Option<&'a str>,
}

/// A log's connections. Each is opened and checked when it is first needed, and again after a fault.
pub(crate) struct Connection {
    url: Url,
    dialer: Dialer,
    sentinels: Option<Sentinels>,
    requirement: Requirement,
    routes: Mutex<Routes>,
}

/// A node of a Cluster, or `None` for the server that commands go to first.
type Target = Option<Address>;

/// One attempt to connect. All who need the connection meanwhile share its outcome.
type Attempt = Arc<OnceCell<Result<Arc<Node>>>>;

#[derive(Default)]
struct Routes {
    attempts: HashMap<Target, Attempt>,
    /// The keys that a Cluster has redirected.
    moved: HashMap<String, Address>,
    /// A Cluster's primaries, to turn to when the URL's nodes are down.
    primaries: Vec<Address>,
    is_closed: bool,
}

impl Connection {
    pub(crate) fn new(url: Url, timeout: Duration, requirement: Requirement) -> Result<Self> {
        let dialer = Dialer::new(&url, timeout)?;
        let sentinels = Sentinels::of(&url, &dialer);
        Ok(Self { url, dialer, sentinels, requirement, routes: Mutex::default() })
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.dialer.timeout
    }

    /// Names the server in a message.
    pub(crate) fn name(&self) -> String {
        match &self.sentinels {
            Some(sentinels) => format!("Redis {:?}", sentinels.name),
            None => format!("Redis at {}", self.url.addresses[0]),
        }
    }

    pub(crate) async fn send(&self, request: Request<'_>) -> Result<Reply> {
        let Request { command, key, effect, script } = request;
        let mut target = self.routes().moved.get(key).cloned();
        let mut is_asking = false;
        for _ in 0..TRIES {
            let (attempt, node) = self.node(&target).await?;
            let sent = match is_asking {
                true => node.send_asking(command).await,
                false => node.send(command).await,
            };
            let fail = |cause: RedisError, effect: Effect| {
                if error::spoils_the_connection(&cause) {
                    self.forget(&target, &attempt);
                }
                error::from_driver(&node.address, cause, effect)
            };
            let cause = match sent {
                Ok(reply) => return Ok(reply),
                Err(cause) => cause,
            };
            if let (Some("NOSCRIPT"), Some(script)) = (cause.code(), script) {
                let loaded = node.send(cmd("SCRIPT").arg("LOAD").arg(script)).await;
                loaded.map_err(|cause| fail(cause, Effect::None))?;
            } else if let Some(address) = redirection(&node, &cause) {
                is_asking = cause.code() == Some("ASK");
                if !is_asking {
                    self.routes().remember(key, &address);
                }
                target = Some(address);
            } else {
                return Err(fail(cause, effect));
            }
        }
        let message = format!("the nodes of {} disagree on which has the key {key:?}", self.name());
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Checks the settings that the server has now, or that each primary of a Cluster has.
    pub(crate) async fn check_servers(&self) -> Result<()> {
        self.check(None).await?;
        let primaries = self.routes().primaries.clone();
        for address in primaries {
            match self.check(Some(address)).await {
                // The streams of the other nodes can be used meanwhile. It is checked when it is back.
                Err(error) if error.is_transient() => {}
                checked => checked?,
            }
        }
        Ok(())
    }

    /// A connection of its own, for hints. A Cluster passes them to all its nodes.
    pub(crate) async fn subscriber(&self) -> Result<PubSub, BoxError> {
        let (_, node) = self.node(&None).await?;
        let socket = self.dialer.socket(&node.address).await?;
        Ok(PubSub::new(&self.url.login, socket).await?)
    }

    /// Closes each connection once its calls have ended.
    pub(crate) fn close(&self) {
        *self.routes() = Routes { is_closed: true, ..Routes::default() };
    }

    async fn check(&self, target: Target) -> Result<()> {
        let (attempt, node) = self.node(&target).await?;
        let checked = durability::check(&node, self.requirement).await;
        checked.map(drop).inspect_err(|_| self.forget(&target, &attempt))
    }

    async fn node(&self, target: &Target) -> Result<(Attempt, Arc<Node>)> {
        let attempt = self.routes().attempt(target)?;
        // Boxed, or it would add its size to the future of every call.
        let node = attempt.get_or_init(|| Box::pin(self.connect(target))).await.clone();
        let node = node.inspect_err(|_| self.forget(target, &attempt))?;
        Ok((attempt, node))
    }

    /// Has the next command start afresh, unless another has done so already.
    fn forget(&self, target: &Target, attempt: &Attempt) {
        let mut routes = self.routes();
        if routes.attempts.get(target).is_some_and(|current| Arc::ptr_eq(current, attempt)) {
            routes.attempts.remove(target);
            routes.moved.retain(|_, address| Some(&*address) != target.as_ref());
        }
    }

    async fn connect(&self, target: &Target) -> Result<Arc<Node>> {
        let node = match (target, &self.sentinels) {
            (Some(address), _) => self.open(address).await?.0,
            (None, Some(sentinels)) => {
                let primary = sentinels.primary().await?;
                let (node, _) = self.open(&primary.address).await?;
                node.closing_when(sentinels.clone().until_replaced(primary))
            }
            (None, None) => self.open_any().await?,
        };
        Ok(Arc::new(node))
    }

    /// Tries all known addresses at once, so that a silent node of a Cluster holds nothing up.
    async fn open_any(&self) -> Result<Node> {
        let mut addresses: HashSet<Address> = self.url.addresses.iter().cloned().collect();
        addresses.extend(self.routes().primaries.clone());
        let mut tries = FuturesUnordered::new();
        for address in &addresses {
            tries.push(self.open_one_of(address, addresses.len()));
        }
        let mut failures = Vec::new();
        while let Some(outcome) = tries.next().await {
            match outcome {
                Ok(node) => return Ok(node),
                Err(failure) => failures.push(failure),
            }
        }
        Err(error::most_telling(failures))
    }

    /// Opens one of `count` addresses, and learns a Cluster's other nodes from it.
    async fn open_one_of(&self, address: &Address, count: usize) -> Result<Node> {
        let (node, role) = self.open(address).await?;
        if role == Role::InCluster {
            let primaries = primaries(&node).await?;
            self.routes().primaries = primaries;
        } else if count > 1 {
            // Each of them would get a log of its own.
            let message = format!(
                "Redis at {address} is not in a Cluster; several addresses must be the nodes of \
                 a Cluster, or sentinels"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(node)
    }

    async fn open(&self, address: &Address) -> Result<(Node, Role)> {
        let node = self.dialer.node(address, &self.url.login).await?;
        // The driver would report every refusal of this as `ERR`, which hides whether it will pass.
        if self.url.database != 0 {
            node.ask(cmd("SELECT").arg(self.url.database)).await?;
        }
        let role = durability::check(&node, self.requirement).await?;
        Ok((node, role))
    }

    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Routes {
    /// A connection that is known to be closed is replaced first, or a write would be in doubt
    /// though it was never sent.
    fn attempt(&mut self, target: &Target) -> Result<Attempt> {
        if self.is_closed {
            return Err(Error::new(ErrorKind::Closed, "the log is closed"));
        }
        let attempt = self.attempts.entry(target.clone()).or_default();
        if matches!(attempt.get(), Some(Ok(node)) if node.is_closed()) {
            *attempt = Attempt::default();
        }
        Ok(attempt.clone())
    }

    fn remember(&mut self, key: &str, address: &Address) {
        if self.moved.len() >= MOST_MOVED {
            self.moved.clear();
        }
        self.moved.insert(key.to_owned(), address.clone());
    }
}

/// The node that a reply of `MOVED` or `ASK` names.
fn redirection(node: &Node, cause: &RedisError) -> Option<Address> {
    let (host, port) = cause.redirect_node()?.0.rsplit_once(':')?;
    Some(node.peer(host, port.parse().ok()?))
}

/// The primaries of the Cluster that `node` is in. A node that is cut off from the others cannot say.
async fn primaries(node: &Node) -> Result<Vec<Address>> {
    let state = node.ask(cmd("CLUSTER").arg("INFO")).await?.text()?;
    if !state.contains("cluster_state:ok") {
        let message = format!("Redis at {} says that its Cluster is down", node.address);
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    let mut addresses = Vec::new();
    let slots = node.ask(cmd("CLUSTER").arg("SLOTS")).await?;
    for range in slots.list()? {
        let [_first, _last, primary] = range.parts()?;
        let [host, port] = primary.parts()?;
        let host = host.optional().map(Reply::text).transpose()?.unwrap_or_default();
        let address = node.peer(&host, port.integer()?);
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}
