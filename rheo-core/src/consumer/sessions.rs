//! Finds a new consumer its session.

use std::{
    collections::HashMap,
    iter,
    sync::{Arc, Mutex},
};

use tokio::{
    runtime::{self, Handle},
    sync::mpsc::{self, UnboundedSender, error::SendError},
};
use tracing::Instrument;

use super::{driver::Driver, lease_state::Phase, mailbox::Mailbox, session::Session};
use crate::{
    link::Link,
    retention::Enforcers,
    store::{GroupId, StreamId},
    sync::lock,
};

/// A log's running sessions: one for each group that it consumes. A log that is used on several
/// runtimes has one on each, so that no consumer depends on a runtime other than its own.
#[derive(Debug)]
pub(crate) struct Sessions {
    pub(super) link: Arc<Link>,
    pub(super) enforcers: Arc<Enforcers>,
    running: Mutex<HashMap<(runtime::Id, StreamId, GroupId), UnboundedSender<Arrival>>>,
}

/// A consumer that has just started, with a session to use if its group has none.
#[derive(Debug)]
pub(super) struct Arrival {
    pub(super) mailbox: Driven,
    pub(super) session: Session,
}

/// A consumer's mailbox in its driver's hands. It ends the consumer even if the driver's task is
/// dropped, so that no stream or guard waits for that task in vain.
#[derive(Debug)]
pub(super) struct Driven(pub(super) Arc<Mailbox>);

impl Sessions {
    pub(crate) fn new(link: Arc<Link>, enforcers: Arc<Enforcers>) -> Self {
        Self { link, enforcers, running: Mutex::default() }
    }

    /// Hands the consumer to its group's driver, or starts one.
    pub(super) fn join(self: &Arc<Self>, mut arrival: Arrival) {
        let (stream, group) = (arrival.session.stream(), arrival.session.group());
        let key = (Handle::current().id(), stream.id, group.id);
        let span = tracing::info_span!("consumer", stream = &*stream.name, group = group.name);
        let mut running = lock(&self.running);
        if let Some(driver) = running.get(&key) {
            match driver.send(arrival) {
                Ok(()) => return,
                Err(SendError(refused)) => arrival = refused,
            }
        }
        let (driver, arrivals) = mpsc::unbounded_channel();
        running.retain(|_, driver| !driver.is_closed());
        running.insert(key, driver);
        drop(running);
        let driver = Driver::new(self.clone(), arrival, arrivals);
        self.link.consumers.spawn(driver.run().instrument(span));
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        Mailbox::with_all(iter::once(&*self.0), |members, now| {
            let member = &mut *members[0];
            if !member.has_ended() {
                member.leases.advance(Phase::Ended(Err(Link::runtime_gone())), now);
            }
            // A guard or a control may keep the mailbox for long, and the whole process shares the permit.
            member.isolation.release();
        });
    }
}
