//! What a consumer's stream, its guards and its session share. It is told the time and does no I/O.

mod drops;

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    task::{Poll, Waker},
    time::Duration,
};

pub(super) use drops::DROPPED;
use drops::Drops;
use tokio::time::Instant;

use super::{
    outstanding::{Confirm, Out, Outstanding, Posted, Ticket},
    prefetch::Meter,
    queue::{Item, Queue},
};
use crate::{
    Error, ErrorKind, Position, Result,
    ledger::{Grant, KeyHash, Outcome, Sequences, Token},
};

/// The largest payload that is kept while its event is out. A full window of them is 32 MiB.
const KEPT_PAYLOAD_BYTES: usize = 4 << 10;

/// A consumer's leased events, from the claim that granted them to the swap that settles them.
///
/// Three parties call it, under the [`Mailbox`](super::mailbox::Mailbox)'s lock. The session adds
/// grants with `renew`, the stream takes them with `pull`, a guard hands in its verdict with `post`,
/// and the session removes the verdicts that it has stored with `confirm`.
#[derive(Debug)]
pub(super) struct LeaseState {
    pub(super) phase: Phase,
    /// Events that are leased and have not been yielded.
    pub(super) queue: Queue,
    /// Events that have been yielded, and their verdicts, by partition.
    pub(super) partitions: Vec<Outstanding>,
    drops: Drops,
    pub(super) meter: Meter,
    /// The stream's waker, while it waits for an event.
    pub(super) waiting: Option<Waker>,
    /// The session wants to hear when the queue has shrunk to this.
    pub(super) low_water: usize,
    /// How many of the events that are out are tracked.
    pub(super) tracked: usize,
    /// The size of the batches that the stream asks for, or 0 if it takes one event at a time.
    pub(super) batch_size: usize,
    /// How many batches that are still filling hold some of the events that are out.
    pub(super) lingering: usize,
    /// Those batches should stop waiting for more.
    pub(super) stalled: bool,
    /// Verdicts that came too late to count.
    pub(super) void: u64,
    /// Events that forced trims took from the group.
    pub(super) missed: u64,
    /// The group's dead letters that hold back their keys.
    pub(super) blocking: u64,
    pub(super) fault: Option<Error>,
    /// The group's setting of that name.
    pub(super) block_on_dead: bool,
    /// Set for a [`Probe`](super::Probe), which has no session to store its verdicts.
    pub(super) confirms_at_once: bool,
    pub(super) wakes: Wakes,
}

#[derive(Clone, Debug)]
pub(super) enum Phase {
    Open,
    /// The stream is over. Its guards go on as usual.
    Ending,
    /// A dropped guard is free, and those still out at this instant are recalled.
    Closing(Instant),
    Ended(Result<()>),
}

/// Whom to wake, and what to log, once the lock is released.
#[derive(Debug, Default)]
pub(super) struct Wakes {
    pub(super) stream: Option<Waker>,
    pub(super) session: bool,
    /// Those who await the loss of a lease, or the consumer's end.
    pub(super) watchers: bool,
    /// Events whose guards were dropped, and are retried for it, to be warned of.
    pub(super) dropped: Vec<Position>,
}

impl LeaseState {
    pub(super) fn new(partitions: u32, now: Instant) -> Self {
        Self {
            phase: Phase::Open,
            queue: Queue::default(),
            partitions: (0..partitions).map(|_| Outstanding::new(now)).collect(),
            drops: Drops::default(),
            meter: Meter::new(now),
            waiting: None,
            low_water: 0,
            tracked: 0,
            batch_size: 0,
            lingering: 0,
            stalled: false,
            void: 0,
            missed: 0,
            blocking: 0,
            fault: None,
            block_on_dead: false,
            confirms_at_once: false,
            wakes: Wakes::default(),
        }
    }

    pub(super) fn outstanding(&mut self, partition: u32) -> &mut Outstanding {
        &mut self.partitions[partition as usize]
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    pub(super) fn out(&self) -> usize {
        self.partitions.iter().map(|outstanding| outstanding.out.len()).sum()
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.partitions.iter().all(|outstanding| outstanding.posted.is_empty())
    }

    /// Yields the next event, unless its lease has run out.
    pub(super) fn pull(&mut self, now: Instant) -> Option<Item> {
        self.retry_dropped(now);
        loop {
            let item = self.queue.pop()?;
            if now < self.outstanding(item.partition).deadline {
                return Some(self.hand_out(item, now));
            }
            self.lapse(item.partition, now);
            if let Some(key) = item.grant.key {
                self.queue.pass(item.partition, key, now);
            }
            self.give_back([item], now);
        }
    }

    /// Yields the next event of a key that was pulled at this same `now`, for the same batch.
    pub(super) fn pull_behind(
        &mut self,
        partition: u32,
        key: KeyHash,
        now: Instant,
    ) -> Option<Item> {
        self.queue.pop_behind(partition, key).map(|item| self.hand_out(item, now))
    }

    fn hand_out(&mut self, item: Item, now: Instant) -> Item {
        let Grant { key, ref record, .. } = item.grant;
        let record = (record.payload().len() <= KEPT_PAYLOAD_BYTES).then(|| record.clone());
        let out = Out { key, since: now, record, tracked: false };
        self.outstanding(item.partition).out.insert((item.token, item.sequence()), out);
        self.meter.pulled();
        self.wakes.session |= self.queue.len() == self.low_water;
        item
    }

    /// What the stream answers when it has found nothing to yield.
    pub(super) fn starve<T>(&mut self, waker: &Waker, now: Instant) -> Poll<Option<T>> {
        if !self.is_open() {
            return Poll::Ready(None);
        }
        if self.waiting.replace(waker.clone()).is_none() {
            self.meter.ran_dry(now, self.queue.len() == 0);
            self.wakes.session = true;
        }
        Poll::Pending
    }

    fn feed(&mut self, now: Instant) {
        if self.queue.ready() > 0 && self.waiting.is_some() {
            self.meter.fed(now);
            self.wakes.stream = self.waiting.take();
        }
    }

    /// Whether the delivery's lease is live.
    pub(super) fn holds(&mut self, partition: u32, ticket: Ticket, now: Instant) -> bool {
        self.lapse(partition, now);
        self.outstanding(partition).out.contains_key(&ticket)
    }

    pub(super) fn track(&mut self, partition: u32, ticket: Ticket) {
        let out = self.partitions[partition as usize].out.get_mut(&ticket);
        self.tracked += usize::from(out.is_some_and(|out| !mem::replace(&mut out.tracked, true)));
    }

    /// Takes a guard's verdict, and says whether its lease was still live.
    pub(super) fn post(
        &mut self,
        partition: u32,
        ticket: Ticket,
        outcome: Outcome,
        mut confirm: Option<Confirm>,
        now: Instant,
    ) -> bool {
        self.lapse(partition, now);
        self.retry_dropped_before(partition, ticket, now);
        let at_once = confirm.take_if(|_| self.confirms_at_once);
        let live = self.recall(partition, ticket, outcome, &mut confirm, now);
        if let Some(confirm) = confirm.or(at_once) {
            drop(confirm.send(if live { Ok(()) } else { Err(lease_lost()) }));
        }
        self.void += u64::from(!live);
        live
    }

    /// Ends a delivery that is out, and says whether it was.
    fn recall(
        &mut self,
        partition: u32,
        ticket: Ticket,
        outcome: Outcome,
        confirm: &mut Option<Confirm>,
        now: Instant,
    ) -> bool {
        let Some(Out { key, record, tracked, .. }) =
            self.outstanding(partition).out.remove(&ticket)
        else {
            return false;
        };
        self.tracked -= usize::from(tracked);
        if let Outcome::Retry(..) = outcome {
            self.outstanding(partition).retried.extend(record);
        }
        let frees_key = outcome.frees_key(self.block_on_dead);
        self.file(partition, Posted { ticket, key, outcome, at: now, confirm: confirm.take() });
        if let Some(key) = key {
            if !frees_key {
                self.hold_back(partition, key, ticket.1, now);
            }
            self.queue.pass(partition, key, now);
            self.feed(now);
        }
        // A stream that waits may be waiting for this very key, or to end.
        let awaited = self.waiting.is_some() && (key.is_some() || tracked && self.tracked == 0);
        self.wakes.session |= awaited || !self.is_open();
        true
    }

    /// An event that is going back takes the later events of its key with it.
    fn hold_back(&mut self, partition: u32, key: KeyHash, after: u64, now: Instant) {
        let behind = self.queue.clear_behind(partition, key);
        self.give_back(behind, now);
        if self.queue.is_batched(partition, key) {
            let later = |ticket: &Ticket, out: &mut Out| out.key == Some(key) && ticket.1 > after;
            let later: Vec<_> = self.outstanding(partition).out.extract_if(.., later).collect();
            for (ticket, out) in later {
                self.tracked -= usize::from(out.tracked);
                self.queue.pass(partition, key, now);
                let outcome = Outcome::Release(0);
                self.file(
                    partition,
                    Posted { ticket, key: out.key, outcome, at: now, confirm: None },
                );
                self.wakes.watchers = true;
            }
        }
    }

    fn file(&mut self, partition: u32, posted: Posted) {
        let outstanding = &mut self.partitions[partition as usize];
        let (urgent, hands_back) = (posted.confirm.is_some(), posted.outcome != Outcome::Ack);
        // Acks alone may wait longer than others.
        let is_sooner = outstanding.posted.is_empty() || hands_back && outstanding.handed_back == 0;
        self.wakes.session |= urgent || is_sooner;
        outstanding.posted.push(posted);
        if hands_back {
            outstanding.handed_back = outstanding.posted.len();
        }
        if urgent {
            outstanding.urgent = outstanding.posted.len();
        }
    }

    /// Releases, at no cost, events that were never yielded.
    fn give_back(&mut self, items: impl IntoIterator<Item = Item>, now: Instant) {
        for item in items {
            let (ticket, key) = ((item.token, item.sequence()), item.grant.key);
            let outcome = Outcome::Release(0);
            self.file(item.partition, Posted { ticket, key, outcome, at: now, confirm: None });
        }
    }

    /// Releases everything that has not been yielded.
    pub(super) fn take_back(&mut self, now: Instant) {
        for partition in 0..self.partitions.len() as u32 {
            if self.queue.len() > 0 {
                self.take_back_from(partition, now);
            }
        }
    }

    pub(super) fn take_back_from(&mut self, partition: u32, now: Instant) {
        let items = self.queue.clear(partition, now);
        self.give_back(items, now);
    }

    /// Ends, with `outcome`, the deliveries that are out and that `chosen` picks.
    pub(super) fn revoke(
        &mut self,
        partition: u32,
        outcome: &Outcome,
        chosen: impl Fn(Ticket, &Out) -> bool,
        now: Instant,
    ) {
        let out = self.outstanding(partition).out.iter();
        let chosen = out.filter(|&(&ticket, out)| chosen(ticket, out)).map(|(&ticket, _)| ticket);
        // Latest first, so that each event of a batch gets this outcome, and is not held back.
        for ticket in chosen.rev().collect::<Vec<_>>() {
            self.wakes.watchers |= self.recall(partition, ticket, outcome.clone(), &mut None, now);
        }
        self.void_dropped();
    }

    /// Gives up a partition's leases if their deadline has passed. Whoever first sees it does this,
    /// so a loss never waits for the database, and a renewal that comes late cannot undo it.
    pub(super) fn lapse(&mut self, partition: u32, now: Instant) {
        if now >= self.outstanding(partition).deadline {
            if self.queue.len() > 0 {
                self.take_back_from(partition, now);
            }
            self.revoke(partition, &Outcome::Expire, |_, _| true, now);
        }
    }

    /// Gives up leases that the ledger no longer has.
    pub(super) fn lose(&mut self, partition: u32, lost: &BTreeMap<Token, Sequences>, now: Instant) {
        // Sorting out which of the queued events depend on these is not worth it: this is rare.
        self.take_back_from(partition, now);
        let is_lost = |(token, sequence): Ticket, _: &Out| {
            lost.get(&token).is_some_and(|sequences| sequences.contains(sequence))
        };
        self.revoke(partition, &Outcome::Release(0), is_lost, now);
    }

    /// Notes that a swap was applied: it renewed the leases, and made these `grants`.
    pub(super) fn renew(
        &mut self,
        partition: u32,
        token: Token,
        grants: Vec<Grant>,
        deadline: Instant,
        now: Instant,
    ) {
        self.lapse(partition, now);
        let (block_on_dead, outstanding) = (self.block_on_dead, self.outstanding(partition));
        outstanding.deadline = outstanding.deadline.max(deadline);
        // An earlier event of the key may have started on its way back while the swap was out.
        let handed_back = outstanding.posted[..outstanding.handed_back].iter();
        let going_back = handed_back.filter(|it| !it.outcome.frees_key(block_on_dead));
        let going_back: HashSet<_> = going_back.filter_map(|posted| posted.key).collect();
        let usable = now < outstanding.deadline && self.is_open();
        for grant in grants {
            let item = Item { grant, partition, token, ready_at: now };
            match usable && !item.grant.key.is_some_and(|key| going_back.contains(&key)) {
                true => self.queue.push(item),
                false => self.give_back([item], now),
            }
        }
        self.feed(now);
    }

    /// Removes the first `count` verdicts, which a swap has carried. `answer` tells how each fared.
    pub(super) fn confirm(
        &mut self,
        partition: u32,
        count: usize,
        answer: impl Fn(Ticket) -> Result<()>,
    ) {
        let outstanding = self.outstanding(partition);
        outstanding.urgent = outstanding.urgent.saturating_sub(count);
        outstanding.handed_back = outstanding.handed_back.saturating_sub(count);
        for posted in outstanding.posted.drain(..count) {
            if let Some(confirm) = posted.confirm {
                drop(confirm.send(answer(posted.ticket)));
            }
        }
    }

    /// Moves on to `next`, unless the consumer is already further along.
    pub(super) fn advance(&mut self, next: Phase, now: Instant) {
        if matches!(next, Phase::Closing(_)) {
            self.interrupt_dropped(now);
        }
        self.phase = match (&self.phase, next) {
            (Phase::Ended(_), _) | (Phase::Closing(_), Phase::Ending) | (_, Phase::Open) => return,
            (Phase::Closing(first), Phase::Closing(second)) => Phase::Closing(second.min(*first)),
            (_, next) => next,
        };
        self.take_back(now);
        if matches!(self.phase, Phase::Ended(_)) {
            self.partitions.iter_mut().for_each(|outstanding| *outstanding = Outstanding::new(now));
            self.tracked = 0;
        }
        self.wakes.stream = self.waiting.take().or(self.wakes.stream.take());
        (self.wakes.session, self.wakes.watchers) = (true, true);
    }

    /// Expires deliveries that have been out for `longest`, and says when the next one will have.
    pub(super) fn expire_holds(&mut self, longest: Duration, now: Instant) -> Instant {
        for partition in 0..self.partitions.len() as u32 {
            self.revoke(partition, &Outcome::Expire, |_, out| out.since + longest <= now, now);
        }
        let out = self.partitions.iter().flat_map(|outstanding| outstanding.out.values());
        out.map(|out| out.since).fold(now, Instant::min) + longest
    }
}

pub(super) fn lease_lost() -> Error {
    let message = "the lease had ended, so this call did not settle the event; the event may be \
                   delivered again";
    Error::new(ErrorKind::LeaseLost, message)
}

pub(super) fn unconfirmed() -> Error {
    let message = "the database did not confirm in time that the event was settled; the event may \
                   be delivered again";
    Error::new(ErrorKind::OutcomeUnknown, message)
}
