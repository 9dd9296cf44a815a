//! The task that answers the receives and settles of one group.

use std::{collections::VecDeque, future::pending, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc::{UnboundedReceiver, WeakUnboundedSender},
    time::{Instant, sleep, sleep_until},
};

use super::{
    Names, Received,
    calls::{Call, Handover, Request, Waiter},
    partitions::{Partitions, Pass},
};
use crate::{
    Error, ErrorKind, Result,
    backoff::Backoff,
    ledger::caps,
    ledger_io::Ask,
    link::{Link, SIGHTINGS},
    model::limits,
    retention::Enforcers,
};

/// How long a dispatcher outlives its last call, with what it has read of the group's pages.
const IDLE: Duration = Duration::from_secs(60);

/// How long past its deadline a receiver is kept while the passes are getting somewhere, as through
/// events that the group's filter skips.
const OVERTIME: Duration = Duration::from_secs(1);

/// Owns the calls that wait on one group, and works through them in passes. Calls that come during
/// one pass share the next.
///
/// It claims only for receivers that are waiting, and calls the database only while it has calls.
#[derive(Debug)]
pub(super) struct Dispatcher {
    link: Arc<Link>,
    enforcers: Arc<Enforcers>,
    names: Names,
    calls: UnboundedReceiver<Call>,
    own: WeakUnboundedSender<Call>,
    waiters: VecDeque<Waiter>,
    requests: Vec<Request>,
    /// How many snapshots it has asked for.
    looks: u64,
    /// The next pass is due at once.
    again: bool,
    /// The last pass left a receiver waiting.
    fell_short: bool,
    was_solo: bool,
    /// Once the log has diverged, the answer to every call.
    fault: Option<Error>,
}

impl Dispatcher {
    pub(super) fn new(
        link: Arc<Link>,
        enforcers: Arc<Enforcers>,
        names: Names,
        calls: UnboundedReceiver<Call>,
        own: WeakUnboundedSender<Call>,
    ) -> Self {
        Self {
            link,
            enforcers,
            names,
            calls,
            own,
            waiters: VecDeque::new(),
            requests: Vec::new(),
            looks: 0,
            again: false,
            fell_short: false,
            was_solo: false,
            fault: None,
        }
    }

    pub(super) async fn run(mut self) {
        let (link, enforcers) = (self.link.clone(), self.enforcers.clone());
        let (mut open, mut sightings, mut rest) = (None, 0, Backoff::for_faults());
        while self.wait(open.as_mut()).await {
            let was_open = open.is_some();
            let result = match (&self.fault, &mut open) {
                (Some(fault), _) => {
                    self.fail(&fault.clone());
                    continue;
                }
                (None, Some(partitions)) => self.pass(partitions).await,
                (None, None) => match Partitions::open(&link, &enforcers, &self.names).await {
                    Ok(partitions) => self.pass(open.insert(partitions)).await,
                    Err(error) => Err(error),
                },
            };
            let Err(error) = result else {
                sightings = 0;
                rest.reset();
                continue;
            };
            open.iter_mut().for_each(|partitions| partitions.look_at = Instant::now());
            self.again = true;
            match error.kind() {
                // The name may have been used again.
                ErrorKind::NotFound if was_open => open = None,
                // A trim, or a newly elected primary, can look like that for a moment.
                ErrorKind::Diverged if sightings < SIGHTINGS => {
                    sightings += 1;
                    sleep(rest.next()).await;
                }
                ErrorKind::Diverged => {
                    link.fail(&error);
                    (self.fault, open) = (Some(error), None);
                }
                _ => self.fail(&error),
            }
        }
    }

    /// Waits until there is a pass to make, or says that there never will be.
    async fn wait(&mut self, mut open: Option<&mut Partitions<'_>>) -> bool {
        // An in-memory store answers without ever waiting, and would keep this task running.
        tokio::task::consume_budget().await;
        let idle_at = Instant::now() + if open.is_some() { IDLE } else { Duration::ZERO };
        // Only `recv` can tell: a channel that is closed and empty may have a call halfway in.
        let mut has_ended = false;
        loop {
            let is_closed = self.link.closed.is_cancelled();
            if is_closed {
                self.calls.close();
            }
            let mut is_due = std::mem::take(&mut self.again);
            while let Ok(call) = self.calls.try_recv() {
                self.take(call);
                is_due = true;
            }
            if is_closed {
                self.waiters.drain(..).for_each(|it| drop(it.answer.send(Err(Error::closed()))));
            }
            if is_due && !is_closed || !self.requests.is_empty() {
                return true;
            }
            let deadline = self.waiters.iter().map(|waiter| waiter.deadline).min();
            if has_ended && deadline.is_none() {
                return false;
            }
            let wake_at = deadline.map(|at| open.as_ref().map_or(at, |it| it.wake_at().min(at)));
            let hinted = async {
                match open.as_mut().filter(|_| deadline.is_some()) {
                    Some(partitions) => partitions.hinted().await,
                    None => pending().await,
                }
            };
            let may_idle = self.fault.is_none() && !self.calls.is_closed();
            tokio::select! {
                biased;
                () = self.link.closed.cancelled(), if !is_closed => {}
                call = self.calls.recv(), if !has_ended => {
                    (self.again, has_ended) = (call.is_some(), call.is_none());
                    call.into_iter().for_each(|call| self.take(call));
                }
                () = hinted => return true,
                () = sleep_until(wake_at.unwrap_or(idle_at)), if wake_at.is_some() || may_idle => {
                    match wake_at {
                        Some(_) => return true,
                        // What is on its way is still answered. A later call starts another task.
                        None => self.calls.close(),
                    }
                }
            }
        }
    }

    fn take(&mut self, call: Call) {
        let looks = self.looks;
        match call {
            Call::Receive(waiter) => self.waiters.push_back(Waiter { looks, ..waiter }),
            Call::Settle(mut request) => {
                request.looks = looks;
                self.requests.push(request);
            }
        }
    }

    async fn pass(&mut self, partitions: &mut Partitions<'_>) -> Result<()> {
        self.waiters.retain(|waiter| !waiter.answer.is_closed());
        if self.should_look(partitions) {
            self.looks += 1;
            partitions.look().await?;
            self.waiters.retain(|waiter| !waiter.answer.is_closed());
        }
        // A suspect goes alone to a receiver. Such passes alternate with others, so neither starves.
        let solo = !self.was_solo && !self.waiters.is_empty() && partitions.has_lone_suspect();
        self.was_solo = solo;
        let count = if solo { self.waiters.len() } else { self.demand() };
        let ask = Ask { count: count.min(limits::RECEIPTS), solo };

        let (mut pass, taken) = (Pass::default(), self.requests_within_bounds());
        let result = partitions.pass(&mut self.requests[..taken], ask, &mut pass).await;
        self.hand_over(pass.received, solo);
        // A rejection is answered once its dead letter can be listed.
        let copied =
            if result.is_ok() { partitions.update_dead_letters().await } else { Ok(false) };
        self.requests.retain_mut(|request| !request.finish());
        result?;

        let has_more =
            pass.more || solo || partitions.has_lone_suspect() || partitions.awaits_clock();
        self.again = copied? || has_more && !self.waiters.is_empty();
        self.turn_away();
        self.fell_short = !self.waiters.is_empty();
        self.again |= partitions.keep_up().await?;
        Ok(())
    }

    fn demand(&self) -> usize {
        self.waiters.iter().map(|waiter| waiter.max).sum()
    }

    fn should_look(&self, partitions: &mut Partitions<'_>) -> bool {
        let now = Instant::now();
        // Another process may have given a receipt since the last snapshot.
        let new = self.requests.iter().filter(|request| request.looks == self.looks);
        if now >= partitions.look_at || !partitions.know(new.flat_map(|it| &it.receipts)) {
            return true;
        }
        // A receiver that can wait goes by hints and polls, so that many cost no more than one.
        let is_new = |waiter: &Waiter| waiter.looks == self.looks;
        let is_urgent = |waiter: &Waiter| waiter.deadline <= now && is_new(waiter);
        let is_short = self.fell_short || partitions.fresh() < self.demand() as u64;
        !self.waiters.is_empty()
            && (is_short && (partitions.is_hinted() || self.waiters.iter().any(is_urgent))
                || partitions.would_create_ledger() && self.waiters.iter().any(is_new)
                || partitions.awaits_clock())
    }

    /// How many requests to put in one pass. Every swap carries the reasons of dying events.
    fn requests_within_bounds(&self) -> usize {
        let (mut receipts, mut bytes) = (0, 0);
        let within = self.requests.iter().take_while(|request| {
            let fits = receipts < limits::RECEIPTS && bytes < caps().dying_bytes;
            (receipts, bytes) = (receipts + request.receipts.len(), bytes + request.reason_bytes());
            fits
        });
        within.count()
    }

    /// Gives the events to the receivers that have waited longest. One that comes late goes back
    /// instead: it may have been erased, or have gone to another.
    fn hand_over(&mut self, received: Vec<(Received, Instant)>, solo: bool) {
        let (now, mut live, mut unused) = (Instant::now(), Vec::new(), Vec::new());
        for (event, deadline) in received {
            if now < deadline { &mut live } else { &mut unused }.push(event);
        }
        let mut live = live.into_iter();
        while live.len() > 0
            && let Some(waiter) = self.waiters.pop_front()
        {
            if !waiter.answer.is_closed() {
                let events = live.by_ref().take(if solo { 1 } else { waiter.max }).collect();
                drop(waiter.answer.send(Ok(Handover { events, dispatcher: self.own.clone() })));
            }
        }
        unused.extend(live);
        if !unused.is_empty() {
            self.requests.push(Request::release(&unused));
        }
    }

    /// Answers with nothing the receivers whose time is up.
    fn turn_away(&mut self) {
        let (now, overtime) = (Instant::now(), if self.again { OVERTIME } else { Duration::ZERO });
        let is_over = |it: &Waiter| it.deadline + overtime <= now && it.looks < self.looks;
        let over: VecDeque<_>;
        (over, self.waiters) = std::mem::take(&mut self.waiters).into_iter().partition(is_over);
        for waiter in over {
            let nothing = Handover { events: Vec::new(), dispatcher: self.own.clone() };
            drop(waiter.answer.send(Ok(nothing)));
        }
    }

    fn fail(&mut self, error: &Error) {
        self.again = false;
        // Any events that were leased for them come back when the leases run out.
        self.waiters.drain(..).for_each(|it| drop(it.answer.send(Err(error.clone().of_a_read()))));
        self.requests.drain(..).for_each(|request| request.fail(error));
    }
}
