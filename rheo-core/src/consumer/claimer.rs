//! One partition of a consumer: its copy of the ledger, and what each answer does to it.
//! What to ask for next is in `plan`, `reads` and `pages`.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    lease_state::{LeaseState, lease_lost, unconfirmed},
    outstanding::Ticket,
    pages::PageWork,
    prefetch::MAX_WINDOW,
    reads::ReadCall,
};
use crate::{
    ErrorKind, Record, Result,
    backoff::Backoff,
    catalog::Group,
    ledger::{
        Anchor, Draws, Grant, Intents, Ledger, Outcome, ReadBuffer, Sequences, Token, Wanted,
    },
    ledger_io::{DeadLetterProgress, LedgerSwap, Resolution},
    link::{Clock, decode_ledger, diverged, outran, went_backwards},
    model::{ids::HolderId, time},
    store::{Blob, StreamRef, Swap, Tag},
    telemetry::GroupMetrics,
};

/// Bounds on the pause after swaps collide. The first is about one commit; at the cap, a few
/// hundred consumers of one partition leave each other room.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// The least pause for each rival, so that a crowd spreads out at once.
const PAUSE_PER_RIVAL: Duration = Duration::from_millis(1);

/// Tries between pauses. A pause leaves the ledger stale, so the first mostly just refreshes it.
const TRIES: u32 = 3;

/// The fewest events to read for the try after a collision.
const LEAST_REACH: usize = 8;

/// Who the consumer is, in which group, and what its last snapshot said. The session keeps it
/// current, and lends it to each claimer.
#[derive(Debug)]
pub(super) struct Membership {
    pub(super) stream: StreamRef,
    pub(super) group: Group,
    pub(super) floors: Vec<u64>,
    pub(super) clock: Clock,
    pub(super) holder: HolderId,
    pub(super) name: String,
    pub(super) metrics: GroupMetrics,
}

impl Membership {
    pub(super) fn lease(&self) -> Duration {
        time::duration(self.group.settings.lease)
    }
}

/// Claims and settles one partition's events for one consumer.
///
/// It owns the consumer's copy of that partition's ledger, the records that have been read ahead,
/// and the one swap that may be out. Only the session calls it: `propose` and the methods in `reads`
/// ask for calls, and `swapped`, `received` and `observe` take the answers.
#[derive(Debug)]
pub(super) struct Claimer {
    pub(super) partition: u32,
    pub(super) head: u64,
    /// The last sequence to deliver, for a consumer that ends once it has caught up.
    pub(super) target: Option<u64>,
    /// The latest ledger that is known to be stored, aligned, and the tag that it is stored under.
    pub(super) ledger: Ledger,
    pub(super) tag: Option<Tag>,
    /// Its version when the clock in the membership was asked for.
    pub(super) timed_after: u64,
    /// A later one that a snapshot brought while a swap was out.
    later: Option<(Option<Tag>, Ledger)>,
    pub(super) proposal: Option<Proposal>,
    pub(super) token: Token,
    pub(super) renew_at: Instant,
    /// When its last swap was applied.
    pub(super) swapped_at: Instant,
    /// The random numbers of the next swap, and their source.
    pub(super) draws: Draws,
    pub(super) rng: Rng,

    pub(super) buffer: ReadBuffer,
    /// What the next claim needs in the buffer, and whether it is worth reading now.
    pub(super) wanted: Wanted,
    pub(super) should_read: bool,
    pub(super) read: ReadCall,
    pub(super) search: ReadCall,
    /// How far to read ahead when events are being skipped, or taken by others.
    pub(super) reach: usize,
    /// The anchor that has been seen in the log since the last fault.
    pub(super) verified: Option<Anchor>,

    /// Whether dead letters are being written, and what that did, until a swap has carried it.
    pub(super) copying: bool,
    pub(super) copied: Option<DeadLetterProgress>,
    pub(super) pages: PageWork,

    /// Since when swaps have been colliding, and how many have.
    contention: Option<(Instant, u32)>,
    pause: Backoff,
    pub(super) claim_at: Instant,
}

/// How far a claimer knows its partition to have come. No later read may show less.
#[derive(Clone, Copy, Debug)]
pub(super) struct Known {
    head: u64,
    version: u64,
    epoch: u64,
    tag: Option<Tag>,
}

/// A swap that has been sent and has no definite answer yet.
#[derive(Debug)]
pub(super) struct Proposal {
    pub(super) swap: LedgerSwap,
    pub(super) grants: Vec<Grant>,
    /// The verdicts that it carries: so many from the front of those posted, and the same as sets.
    pub(super) verdicts: usize,
    pub(super) intents: Intents,
    /// The leases that those verdicts met.
    pub(super) leases: BTreeMap<Token, Sequences>,
    pub(super) carries_copied: bool,
    pub(super) carries_upkeep: bool,
    pub(super) made_at: Instant,
    pub(super) lease: Duration,
    pub(super) in_flight: bool,
    /// An earlier send of it may have been applied, or may yet be.
    pub(super) in_doubt: bool,
}

/// A swap that was applied.
#[derive(Debug)]
pub(super) struct Swapped {
    /// How long it took, counting the conflicts before it.
    pub(super) took: Duration,
    /// Whether it freed events that another consumer could take at once.
    pub(super) released: bool,
}

impl Claimer {
    pub(super) fn new(
        partition: u32,
        head: u64,
        stored: (Option<Tag>, Ledger),
        now: Instant,
        mut rng: Rng,
    ) -> Self {
        Self {
            partition,
            head,
            target: None,
            tag: stored.0,
            ledger: stored.1,
            timed_after: 0,
            later: None,
            proposal: None,
            token: Token::default(),
            renew_at: now,
            swapped_at: now,
            buffer: ReadBuffer::default(),
            wanted: Wanted::default(),
            search: ReadCall::Idle,
            pages: PageWork::default(),
            should_read: false,
            read: ReadCall::Idle,
            reach: 1,
            verified: None,
            copying: false,
            copied: None,
            contention: None,
            pause: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE).with_rng(rng.fork()),
            draws: Draws::new(&mut rng),
            rng,
            claim_at: now,
        }
    }

    pub(super) fn floor(&self, member: &Membership) -> u64 {
        member.floors[self.partition as usize]
    }

    /// Whether the ledger is known to have been replaced, while a swap is out. The pages and the dead
    /// letters that it names may have been deleted, which would look like lost data.
    pub(super) fn is_superseded(&self) -> bool {
        self.later.is_some()
    }

    pub(super) fn lag(&self) -> u64 {
        (self.head + 1).saturating_sub(self.ledger.cursor()).saturating_add(self.ledger.unsettled())
    }

    pub(super) fn known(&self) -> Known {
        let (version, epoch) = (self.ledger.version(), self.ledger.epoch());
        Known { head: self.head, version, epoch, tag: self.tag }
    }

    /// Takes in what a snapshot showed. `before` is what was known when it was sent.
    pub(super) fn observe(
        &mut self,
        member: &Membership,
        state: &mut LeaseState,
        (head, blob): (u64, Option<&Blob>),
        before: Known,
        now: Instant,
    ) -> Result<()> {
        let partition = self.partition;
        self.timed_after = before.version;
        // The catalogue is written first, so one that was read after a ledger is no older.
        if before.epoch > member.group.epoch {
            return Err(outran(&member.stream, &member.group, partition));
        }
        let tag = blob.map(|blob| blob.tag);
        // With a tag that was known, the bytes may have been left out.
        let left_out = tag == before.tag && blob.is_some_and(|blob| blob.bytes.is_empty());
        let known = tag == self.tag || left_out;
        let ledger = match known {
            true => None,
            false => Some(decode_ledger(&member.stream, &member.group, partition, blob)?),
        };
        if ledger.as_ref().is_some_and(|ledger| ledger.version() < before.version) {
            return Err(went_backwards(&member.stream, &member.group, partition));
        }
        let ledger = ledger.filter(|ledger| ledger.version() >= self.ledger.version());
        let reached = ledger.as_ref().map_or(0, |ledger| ledger.cursor().saturating_sub(1));
        if head < before.head.max(reached) {
            let had = before.head.max(reached);
            let evidence = format_args!("partition {partition} has lost events up to {had}");
            return Err(diverged(&member.stream, evidence));
        }
        self.head = self.head.max(head);
        match ledger {
            Some(ledger) if self.proposal.is_none() => {
                self.adopt(member, state, tag, ledger, None, now)
            }
            Some(ledger) => self.later = Some((tag, ledger)),
            None => {}
        }
        Ok(())
    }

    /// Applies a new catalogue: a seek ends every lease at once.
    pub(super) fn realign(&mut self, member: &Membership, state: &mut LeaseState, now: Instant) {
        self.adopt(member, state, self.tag, self.ledger.clone(), None, now);
    }

    /// Makes `ledger` the known one, and gives up the leases that it lacks. Those that `settled`
    /// names were given up on purpose.
    fn adopt(
        &mut self,
        member: &Membership,
        state: &mut LeaseState,
        tag: Option<Tag>,
        mut ledger: Ledger,
        settled: Option<&Intents>,
        now: Instant,
    ) {
        ledger.align(&member.group, self.partition, self.floor(member));
        let (mut lost, kept) = (self.ledger.leases(member.holder), ledger.leases(member.holder));
        let settled = settled.into_iter().flatten().map(|((token, _), set)| (token, set));
        for (token, sequences) in kept.iter().chain(settled) {
            lost.entry(*token).and_modify(|lost| *lost = lost.without(sequences));
        }
        if lost.values().any(|lost| !lost.is_empty()) {
            state.lose(self.partition, &lost, now);
        }
        if ledger.erasures() != self.ledger.erasures() {
            self.forget_records();
            self.pages.owes_sweep = true;
            state.outstanding(self.partition).retried.clear();
            state.take_back_from(self.partition, now);
            // The erasure waits for this holder's next swap.
            self.renew_at = now;
        }
        // Whoever moved the cursor had seen the log reach that far.
        self.head = self.head.max(ledger.cursor() - 1);
        (self.tag, self.ledger) = (tag, ledger);
        self.pages.cache.follow(&self.ledger, member.clock.at(now));
    }

    pub(super) fn swapped(
        &mut self,
        member: &Membership,
        state: &mut LeaseState,
        answer: Result<Swap>,
        now: Instant,
    ) -> Result<Option<Swapped>> {
        let Some(mut proposal) = self.proposal.take() else { return Ok(None) };
        let result = match answer {
            Ok(answer) => self.answered(member, state, proposal, answer, now),
            Err(error) => {
                // Only the very same swap can tell whether the first one landed.
                proposal.in_doubt |= error.kind() == ErrorKind::OutcomeUnknown;
                proposal.in_flight = false;
                self.proposal = Some(proposal).filter(|proposal| proposal.in_doubt);
                Err(error)
            }
        };
        if self.proposal.is_none()
            && let Some((tag, later)) = self.later.take()
            && later.version() > self.ledger.version()
        {
            self.adopt(member, state, tag, later, None, now);
        }
        result
    }

    fn answered(
        &mut self,
        member: &Membership,
        state: &mut LeaseState,
        proposal: Proposal,
        answer: Swap,
        now: Instant,
    ) -> Result<Option<Swapped>> {
        let (landed, tag, ledger) =
            match proposal.swap.resolve(&member.stream, &member.group, answer) {
                Ok(Resolution::Applied) => {
                    return Ok(Some(self.applied(member, state, proposal, now)));
                }
                Ok(Resolution::Replaced { landed, tag, ledger }) => (landed, tag, *ledger),
                Err(error) => {
                    // If that was only a stale read, the doubt still stands.
                    self.proposal =
                        Some(Proposal { in_flight: false, ..proposal }).filter(|it| it.in_doubt);
                    return Err(error);
                }
            };
        let swapped = match landed {
            Some(true) => Some(self.applied(member, state, proposal, now)),
            // This holder has no lease, whether or not the swap landed.
            None if proposal.in_doubt => {
                state.confirm(self.partition, proposal.verdicts, |_| Err(unconfirmed()));
                None
            }
            _ => {
                member.metrics.collided();
                self.collided(&proposal, ledger.rivals(&self.turn(member, now)), now);
                None
            }
        };
        self.adopt(member, state, tag, ledger, None, now);
        Ok(swapped)
    }

    fn collided(&mut self, proposal: &Proposal, rivals: u32, now: Instant) {
        let (_, conflicts) = self.contention.get_or_insert((proposal.made_at, 0));
        *conflicts += 1;
        self.pages.wasted += proposal.swap.new_pages();
        if conflicts.is_multiple_of(TRIES) {
            self.pause.skip_to(PAUSE_PER_RIVAL * rivals);
            self.claim_at = now + self.pause.next();
        }
        // The next try may find another claim in its way. Reading for more would only slow it.
        self.reach = self.reach.max((proposal.grants.len() * 2).clamp(LEAST_REACH, MAX_WINDOW));
    }

    fn applied(
        &mut self,
        member: &Membership,
        state: &mut LeaseState,
        proposal: Proposal,
        now: Instant,
    ) -> Swapped {
        let Proposal { swap, mut grants, intents, leases, made_at, lease, .. } = proposal;
        let (tag, next) = swap.into_stored(&mut self.pages.cache);
        self.pages.applied(proposal.carries_upkeep);
        let fenced = fenced(&intents, &leases);
        if fenced > 0 {
            state.void += fenced;
            tracing::warn!(partition = self.partition, verdicts = fenced, "{}", lease_lost());
        }
        let held = |(token, sequence): Ticket| {
            leases.get(&token).is_some_and(|set| set.contains(sequence))
        };
        state.confirm(self.partition, proposal.verdicts, |ticket| {
            if held(ticket) { Ok(()) } else { Err(lease_lost()) }
        });
        if proposal.carries_copied {
            self.copied = None;
        }
        if next.anchor() != self.ledger.anchor() && next.epoch() == self.ledger.epoch() {
            self.verified = next.anchor();
        }
        self.adopt(member, state, tag, next, Some(&intents), now);
        if !self.ledger.leases(member.holder).contains_key(&self.token) {
            // A seek came to light while the swap was out.
            grants.clear();
        }
        member.metrics.swapped(&intents, grants.len(), now - made_at);
        state.renew(self.partition, self.token, grants, made_at + lease, now);
        self.buffer.keep(&self.wanted.records, &self.ledger);
        // A third of the lease leaves time for two more tries.
        (self.renew_at, self.swapped_at) = (made_at + lease / 3, now);
        self.pause.reset();
        Swapped {
            took: now - self.contention.take().map_or(made_at, |(since, _)| since),
            released: intents
                .keys()
                .any(|(_, outcome)| matches!(outcome, Outcome::Release(0) | Outcome::Interrupt(_))),
        }
    }

    pub(super) fn received(&mut self, member: &Membership, records: Vec<Record>, now: Instant) {
        self.buffer.add(records, member.clock.at(now).earliest);
    }

    /// After a fault, the database may be another one: nothing that was read can be trusted.
    pub(super) fn distrust(&mut self) {
        (self.buffer, self.verified) = (ReadBuffer::default(), None);
    }

    /// Stops counting a spell of collisions that ended without a swap.
    pub(super) fn rest(&mut self, now: Instant) {
        if now >= self.claim_at && !self.read.is_out() && !self.should_read {
            self.contention = None;
        }
    }
}

/// How many verdicts met no lease in the ledger. Their guards could not know when they posted them.
fn fenced(intents: &Intents, leases: &BTreeMap<Token, Sequences>) -> u64 {
    // These ask for what has happened anyway.
    let matters = |outcome: &Outcome| {
        !matches!(outcome, Outcome::Release(0) | Outcome::Expire | Outcome::Interrupt(_))
    };
    let verdicts = intents.iter().filter(|((_, outcome), _)| matters(outcome));
    let missed = verdicts.map(|((token, _), sequences)| match leases.get(token) {
        Some(held) => sequences.without(held).len(),
        None => sequences.len(),
    });
    missed.sum()
}
