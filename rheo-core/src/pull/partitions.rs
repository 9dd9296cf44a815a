//! One group's partitions as its dispatcher sees them, and the sharing of a pass among them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, timeout};
use tokio_util::sync::DropGuard;

use super::{Names, Receipt, Received, calls::Request};
use crate::{
    ErrorKind, Result, Settled,
    ledger::Settlement,
    ledger_io::{Ask, Leaser, Stepped},
    link::{Link, POLL_INTERVAL, View},
    model::ids,
    retention::{EnforcerGuard, Enforcers},
    store::{GroupId, Ledgers, StreamRef, Watch},
    telemetry::GroupMetrics,
};

/// Partitions that are worked on at once. Most of a pool is left for other work.
const AT_ONCE: usize = 4;

/// The bytes of events past which a pass claims no more, and keeps none for the next.
const PASS_BYTES: usize = 4 << 20;

/// How long a group's first calls wait for the scheduled events that are due. The rest follow.
const SENDING_WAIT: Duration = Duration::from_secs(1);

/// A [`Leaser`] for each partition, and what keeps them current.
#[derive(Debug)]
pub(super) struct Partitions<'a> {
    link: &'a Arc<Link>,
    enforcers: &'a Enforcers,
    stream: StreamRef,
    group: GroupId,
    leasers: Vec<Leaser<'a>>,
    /// The partition that is asked first. It moves on past each that is asked, so none starves.
    first: usize,
    hints: Watch,
    hinted: bool,
    /// When the next snapshot is due in any case.
    pub(super) look_at: Instant,
    enforcing: Option<EnforcerGuard>,
    sending: Option<Arc<DropGuard>>,
    metrics: GroupMetrics,
}

/// What a pass got done.
#[derive(Debug, Default)]
pub(super) struct Pass {
    /// Each with the time after which no receiver may be given it.
    pub(super) received: Vec<(Received, Instant)>,
    /// Whether another pass might get more done at once.
    pub(super) more: bool,
    bytes: usize,
    /// When half of the time to hand over its first events has gone.
    claims_until: Option<Instant>,
}

/// The settlements of one partition, each with the indexes of its request and of its receipt there.
#[derive(Default)]
struct Share {
    settlements: Vec<Settlement>,
    places: Vec<(usize, usize)>,
}

impl<'a> Partitions<'a> {
    pub(super) async fn open(
        link: &'a Arc<Link>,
        enforcers: &'a Enforcers,
        (stream, group): &Names,
    ) -> Result<Self> {
        let (view, group) = link.group_view(stream, group).await?;
        send_due(link, &view).await;
        let leasers = view.partitions().map(|it| Leaser::new(link, &view, &group, it));
        Ok(Self {
            link,
            enforcers,
            group: group.id,
            leasers: leasers.collect::<Result<_>>()?,
            // Processes that start together then begin on different ledgers.
            first: ids::rng().usize(..view.heads.len()),
            hints: link.store.watch(&view.stream),
            hinted: false,
            // That snapshot was taken before there was a watch.
            look_at: Instant::now(),
            enforcing: None,
            sending: None,
            metrics: GroupMetrics::new(&view.stream.name, &group.name),
            stream: view.stream,
        })
    }

    /// Takes a snapshot.
    pub(super) async fn look(&mut self) -> Result<()> {
        self.is_hinted();
        self.hinted = false;
        let view = self.link.view_of(&self.stream, Ledgers::Group(self.group)).await?;
        self.leasers.iter_mut().try_for_each(|leaser| leaser.observe(&view))?;
        self.look_at = Instant::now() + POLL_INTERVAL;
        if view.catalog.policy.has_limits() != self.enforcing.is_some() {
            let hold = || self.enforcers.hold(self.link, &self.stream);
            self.enforcing = view.catalog.policy.has_limits().then(hold);
        }
        if self.sending.is_none() {
            self.sending = self.link.keep_sending(&self.stream, view.catalog.policy);
        }
        self.metrics.stands_at(
            self.sum(|it| it.fresh().saturating_add(it.ledger().unsettled())),
            self.sum(|it| it.ledger().in_flight()),
            self.sum(|it| it.ledger().missed()),
        );
        Ok(())
    }

    fn sum(&self, of: impl Fn(&Leaser<'_>) -> u64) -> u64 {
        self.leasers.iter().map(of).fold(0, u64::saturating_add)
    }

    /// Whether something may have changed since the last snapshot.
    pub(super) fn is_hinted(&mut self) -> bool {
        self.hinted |= self.hints.changed().now_or_never().is_some();
        self.hinted
    }

    /// Waits until that is so. Cancel safe.
    pub(super) async fn hinted(&mut self) {
        if !self.hinted {
            self.hints.changed().await;
            self.hinted = true;
        }
    }

    /// How many events are known never to have been handed out.
    pub(super) fn fresh(&self) -> u64 {
        self.sum(|leaser| leaser.fresh())
    }

    pub(super) fn has_lone_suspect(&self) -> bool {
        self.leasers.iter().any(Leaser::has_lone_suspect)
    }

    pub(super) fn awaits_clock(&self) -> bool {
        self.leasers.iter().any(Leaser::awaits_clock)
    }

    pub(super) fn would_create_ledger(&self) -> bool {
        self.leasers.iter().any(Leaser::would_create_ledger)
    }

    /// When time alone next gives a receiver a chance.
    pub(super) fn wake_at(&self) -> Instant {
        self.leasers.iter().filter_map(Leaser::wake_at).fold(self.look_at, Instant::min)
    }

    /// Whether the ledgers, as they were last seen, have the lease of each of `receipts`.
    pub(super) fn know<'r>(&self, mut receipts: impl Iterator<Item = &'r Receipt>) -> bool {
        let mut leases = BTreeMap::new();
        receipts.all(|receipt| {
            self.partition_of(receipt).is_some_and(|at| {
                let leases = leases.entry(at).or_insert_with(|| self.leasers[at].receipt_leases());
                leases.since(receipt.token, receipt.position.sequence()).is_some()
            })
        })
    }

    fn partition_of(&self, receipt: &Receipt) -> Option<usize> {
        let partition = receipt.position.partition() as usize;
        (receipt.group == self.group && partition < self.leasers.len()).then_some(partition)
    }

    /// Answers `requests`, and claims what `ask` says, asking each partition at most once. What it
    /// got done is in `pass`, even if it fails.
    pub(super) async fn pass(
        &mut self,
        requests: &mut [Request],
        ask: Ask,
        pass: &mut Pass,
    ) -> Result<()> {
        let (mut shares, count) = (self.share_out(requests), self.leasers.len());
        let mut unasked = (self.first..count).chain(0..self.first);
        loop {
            let (mut counts, mut left) = (BTreeMap::new(), ask.count - pass.received.len());
            while left > 0
                && counts.len() < AT_ONCE
                && pass.may_claim()
                && let Some(at) = unasked.next()
            {
                let offer = self.leasers[at].offer(ask.solo).min(left);
                if offer > 0 {
                    counts.insert(at, offer);
                    (left, self.first) = (left - offer, (at + 1) % count);
                }
            }
            if counts.is_empty() && shares.is_empty() {
                break;
            }
            let mut steps = Vec::new();
            for (at, leaser) in self.leasers.iter_mut().enumerate() {
                let (share, count) = (shares.remove(&at), counts.get(&at).copied());
                if share.is_some() || count.is_some() {
                    let (share, ask) =
                        (share.unwrap_or_default(), Ask { count: count.unwrap_or(0), ..ask });
                    steps.push(async move {
                        (leaser.step(&share.settlements, ask).await, share.places)
                    });
                }
            }
            // Collected whole before any error is looked at, since no call may be dropped halfway.
            let steps: Vec<_> = stream::iter(steps).buffered(AT_ONCE).collect().await;
            let mut result = Ok(());
            for (stepped, places) in steps {
                match stepped {
                    Ok(stepped) => pass.add(self.group, stepped, &places, requests),
                    Err(error) => {
                        let in_doubt = error.kind() == ErrorKind::OutcomeUnknown;
                        places.iter().for_each(|&(at, _)| requests[at].in_doubt |= in_doubt);
                        result = Err(error);
                    }
                }
            }
            if self.leasers.iter().map(Leaser::buffered_bytes).sum::<usize>() > PASS_BYTES {
                self.leasers.iter_mut().for_each(Leaser::empty_buffer);
            }
            result?;
        }
        Ok(())
    }

    /// Sorts the receipts that have no answer by partition, and refuses those of other groups.
    fn share_out(&self, requests: &mut [Request]) -> BTreeMap<usize, Share> {
        let mut shares = BTreeMap::<_, Share>::new();
        for (outer, Request { receipts, action, answers, .. }) in requests.iter_mut().enumerate() {
            let open = receipts.iter().zip(answers).enumerate().filter(|(_, it)| it.1.is_none());
            for (inner, (receipt, answer)) in open {
                let Some(partition) = self.partition_of(receipt) else {
                    *answer = Some(Settled::LeaseLost);
                    continue;
                };
                let (Receipt { token, position, epoch, .. }, action) = (*receipt, action.clone());
                let share = shares.entry(partition).or_default();
                share.settlements.push(Settlement {
                    token,
                    sequence: position.sequence(),
                    epoch,
                    action,
                });
                share.places.push((outer, inner));
            }
        }
        shares
    }

    /// Says whether there was anything to do.
    pub(super) async fn update_dead_letters(&mut self) -> Result<bool> {
        let mut any = false;
        for leaser in &mut self.leasers {
            any |= leaser.update_dead_letters().await?;
        }
        Ok(any)
    }

    /// Makes one step of upkeep on the pages, so that no call waits for many, if there is one.
    pub(super) async fn keep_up(&mut self) -> Result<bool> {
        for leaser in &mut self.leasers {
            if leaser.keep_up().await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Sends the scheduled events that are due. Otherwise a program that receives without waiting, and
/// then exits, would never get one.
async fn send_due(link: &Arc<Link>, view: &View) {
    let (stream, policy) = (view.stream.clone(), view.catalog.policy);
    if policy.has_scheduled {
        let sending = link.run(move |link| async move { link.send_due(&stream, policy).await });
        // The sender that the first snapshot starts tries again, and reports any fault.
        drop(timeout(SENDING_WAIT, sending).await);
    }
}

impl Pass {
    fn may_claim(&self) -> bool {
        self.bytes < PASS_BYTES && self.claims_until.is_none_or(|until| Instant::now() < until)
    }

    fn add(
        &mut self,
        group: GroupId,
        stepped: Stepped,
        places: &[(usize, usize)],
        requests: &mut [Request],
    ) {
        let Stepped { answers, grants, token, epoch, lease_ends, hand_over_by, more } = stepped;
        for (&(request, receipt), answer) in places.iter().zip(answers) {
            requests[request].answers[receipt] = Some(answer);
        }
        self.more |= more;
        if self.claims_until.is_none() && !grants.is_empty() {
            let now = Instant::now();
            self.claims_until = Some(now + hand_over_by.saturating_duration_since(now) / 2);
        }
        for grant in grants {
            self.bytes += grant.record.footprint();
            let receipt = Receipt { group, position: grant.record.position(), token, epoch };
            let (record, attempt, redriven) = (grant.record, grant.attempt, grant.redriven);
            let received = Received { record, attempt, redriven, receipt, lease_ends };
            self.received.push((received, hand_over_by));
        }
    }
}
