//! Consuming with receipts, whose leases live in the ledger alone.
//!
//! Each group that a log receives from has one task, its `Dispatcher`. That merges all the waiting
//! calls into one swap for each partition. It keeps nothing that a settle in another process needs.

mod calls;
mod dispatcher;
mod partitions;
mod receipt;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use calls::{Call, Request, Waiter};
use dispatcher::Dispatcher;
use futures::future::BoxFuture;
pub use receipt::{Receipt, Received};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{
    Error, Result, Settled,
    ledger::Action,
    link::Link,
    model::{limits, time},
    retention::Enforcers,
    sync::lock,
};

/// The way to the dispatcher of each group, by the names of its stream and itself.
#[derive(Debug)]
pub(crate) struct Dispatchers {
    link: Arc<Link>,
    enforcers: Arc<Enforcers>,
    running: Mutex<BTreeMap<Names, mpsc::UnboundedSender<Call>>>,
}

/// The names of a stream and of a group.
type Names = (String, String);

impl Dispatchers {
    pub(crate) fn new(link: Arc<Link>, enforcers: Arc<Enforcers>) -> Self {
        Self { link, enforcers, running: Mutex::default() }
    }

    /// Hands `call` to its group's dispatcher, and starts one if there is none.
    fn send(&self, names: Names, mut call: Call) -> Result<()> {
        // Taken before the check, so that a close either refuses this call or waits for it.
        let _sending = self.link.tasks.token();
        self.link.check_open()?;
        let mut running = lock(&self.running);
        if let Some(sender) = running.get(&names) {
            let Err(refused) = sender.send(call) else { return Ok(()) };
            call = refused.0;
        }
        running.retain(|_, sender| !sender.is_closed());
        let (sender, calls) = mpsc::unbounded_channel();
        drop(sender.send(call));
        let (link, enforcers) = (self.link.clone(), self.enforcers.clone());
        let dispatcher = Dispatcher::new(link, enforcers, names.clone(), calls, sender.downgrade());
        self.link.tasks.spawn(dispatcher.run());
        running.insert(names, sender);
        Ok(())
    }

    pub(crate) fn settle<I: IntoIterator<Item = Receipt>>(
        &self,
        stream: &str,
        group: &str,
        receipts: I,
        action: Action,
    ) -> impl Future<Output = Result<Vec<Settled>>> + use<I> {
        let receipts: Vec<_> = receipts.into_iter().take(limits::RECEIPTS + 1).collect();
        let (answer, answered) = oneshot::channel();
        let sent = match receipts.len() {
            ..=limits::RECEIPTS => {
                let request = Request::new(receipts, action, Some(answer));
                self.send((stream.to_owned(), group.to_owned()), Call::Settle(request))
            }
            _ => {
                Err(Error::invalid(format!("one call takes {} receipts at most", limits::RECEIPTS)))
            }
        };
        async move {
            sent?;
            answered.await.unwrap_or_else(|_| Err(Link::runtime_gone()))
        }
    }
}

/// Events about to be leased, from [`Log::receive`](crate::Log::receive). Await it for them.
#[derive(Debug)]
#[must_use = "nothing is received until this is awaited"]
pub struct Receive {
    dispatchers: Arc<Dispatchers>,
    names: Names,
    max: usize,
    wait: Duration,
}

impl Receive {
    pub(crate) fn new(dispatchers: Arc<Dispatchers>, stream: &str, group: &str) -> Self {
        let names = (stream.to_owned(), group.to_owned());
        Self { dispatchers, names, max: 1, wait: Duration::ZERO }
    }

    /// The most events to lease. The default is 1. Fewer may come though more are ready, as when
    /// they are large.
    pub fn max(mut self, events: usize) -> Self {
        self.max = events;
        self
    }

    /// How long to wait for the first event, before answering with none. The default is not to wait.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    async fn run(self) -> Result<Vec<Received>> {
        let Self { dispatchers, names, max, wait } = self;
        if !(1..=limits::RECEIPTS).contains(&max) {
            let limit = limits::RECEIPTS;
            return Err(Error::invalid(format!("max is {max}; it must be from 1 to {limit}")));
        }
        let (answer, answered) = oneshot::channel();
        let waiter =
            Waiter { max, deadline: Instant::now() + time::bounded(wait), looks: 0, answer };
        dispatchers.send(names, Call::Receive(waiter))?;
        Ok(answered.await.unwrap_or_else(|_| Err(Link::runtime_gone()))?.accept())
    }
}

impl IntoFuture for Receive {
    type Output = Result<Vec<Received>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
