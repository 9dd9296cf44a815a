//! One partition of a session: its copy of the ledger, and what a newer one does to its members.
//! What to ask for next is in `plan`, `reads` and `pages`, and the answer to a swap in `swaps`.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    fairness::Fairness,
    member::Member,
    pacing::Pacing,
    pages::PageWork,
    reads::ReadCall,
    swaps::{Part, Proposal},
};
use crate::{
    Record, Result,
    catalog::Group,
    ledger::{Anchor, Draws, Ledger, PagedKeys, ReadBuffer, Stage, Token, Turn, Wanted},
    ledger_io::DeadLetterProgress,
    link::{Clock, decode_ledger, diverged, outran, went_backwards},
    model::{ids::HolderId, time},
    store::{Blob, StreamRef, Tag},
    telemetry::GroupMetrics,
};

/// Which group a session consumes, for whom, and what its last snapshot said. The session keeps it
/// current, and lends it to each claimer.
#[derive(Debug)]
pub(super) struct Membership {
    pub(super) stream: StreamRef,
    pub(super) group: Group,
    pub(super) floors: Vec<u64>,
    pub(super) clock: Clock,
    /// Those of its members. A claimer is never called while there is none.
    pub(super) holders: BTreeSet<HolderId>,
    pub(super) metrics: GroupMetrics,
}

impl Membership {
    pub(super) fn lease(&self) -> Duration {
        time::duration(self.group.settings.lease)
    }

    /// How many consumers of other sessions have lately asked `ledger` for work.
    pub(super) fn rivals(&self, ledger: &Ledger, now: Instant) -> u32 {
        let hungry = ledger.hungry_holders(self.clock.at(now));
        hungry.filter(|id| !self.holders.contains(id)).count() as u32
    }
}

/// Claims and settles one partition's events for the members of one session.
///
/// It owns the session's copy of that partition's ledger, the records that have been read ahead,
/// and the one swap that may be out. Only the session calls it: `propose` and the methods in `reads`
/// ask for calls, and `swapped`, `received` and `observe` take the answers.
#[derive(Debug)]
pub(super) struct Claimer {
    pub(super) partition: u32,
    pub(super) head: u64,
    /// How far hints have said that the partition goes, since the last snapshot was sent.
    pub(super) hinted_head: u64,
    /// The latest ledger that is known to be stored, aligned, and the tag that it is stored under.
    pub(super) ledger: Ledger,
    pub(super) tag: Option<Tag>,
    /// Its version when the clock in the membership was asked for.
    timed_after: u64,
    /// A later one that a snapshot brought while a swap was out.
    pub(super) later: Option<(Option<Tag>, Ledger)>,
    pub(super) proposal: Option<Proposal>,
    /// The number of its last swap, under which every member signed it.
    pub(super) token: Token,
    pub(super) pacing: Pacing,
    pub(super) fairness: Fairness,
    /// The random numbers of the next swap, and their source.
    pub(super) draws: Draws,
    pub(super) rng: Rng,

    pub(super) buffer: ReadBuffer,
    /// What the next claims need in the buffer, and whether it is worth reading now.
    pub(super) wanted: Wanted,
    pub(super) should_read: bool,
    pub(super) read: ReadCall,
    pub(super) search: ReadCall,
    /// How far to read ahead when events are being skipped, or taken by others.
    pub(super) reach: usize,
    /// The anchor that has been seen in the log since the last fault.
    pub(super) verified: Option<Anchor>,
    /// Nothing that the log has cached so far may be used: it could be from before an erasure or a
    /// fault, or from before this claimer could have known of one.
    pub(super) distrusts_cache: bool,

    /// Whether dead letters are being written, and what that did, until a swap has carried it.
    pub(super) copying: bool,
    pub(super) copied: Option<DeadLetterProgress>,
    pub(super) pages: PageWork,
}

/// How far a claimer knows its partition to have come. No later read may show less.
#[derive(Clone, Copy, Debug)]
pub(super) struct Known {
    head: u64,
    version: u64,
    epoch: u64,
    tag: Option<Tag>,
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
            hinted_head: 0,
            tag: stored.0,
            ledger: stored.1,
            timed_after: 0,
            later: None,
            proposal: None,
            token: Token::default(),
            pacing: Pacing::new(now, rng.fork()),
            fairness: Fairness::default(),
            buffer: ReadBuffer::default(),
            wanted: Wanted::default(),
            search: ReadCall::Idle,
            pages: PageWork::default(),
            should_read: false,
            read: ReadCall::Idle,
            reach: 1,
            verified: None,
            distrusts_cache: true,
            copying: false,
            copied: None,
            draws: Draws::new(&mut rng),
            rng,
        }
    }

    pub(super) fn floor(&self, membership: &Membership) -> u64 {
        membership.floors[self.partition as usize]
    }

    /// The last sequence that it may deliver to `member`.
    pub(super) fn last(&self, member: &Member) -> u64 {
        member.target(self.partition).map_or(self.head, |target| target.min(self.head))
    }

    /// Whether the ledger was written under a catalogue that the session has yet to load.
    pub(super) fn is_behind(&self, membership: &Membership) -> bool {
        self.ledger.epoch() > membership.group.epoch
    }

    /// Whether the ledger is known to have been replaced, while a swap is out. The pages and the dead
    /// letters that it names may have been deleted, which would look like lost data.
    pub(super) fn is_superseded(&self) -> bool {
        self.later.is_some()
    }

    /// The ledger as it will be if the swap that is out lands.
    pub(super) fn expected(&self) -> &Ledger {
        self.proposal.as_ref().map_or(&self.ledger, |proposal| &proposal.swap.next)
    }

    /// The turn of `holder` in the next swap.
    pub(super) fn turn<'a>(
        &self,
        membership: &'a Membership,
        holder: HolderId,
        now: Instant,
    ) -> Turn<'a> {
        let (token, now) = (Token(self.token.0 + 1), membership.clock.at(now));
        let turn = Turn::new(holder, token, now, &membership.group.settings, self.draws);
        Turn { timed_after: self.timed_after, partitions: membership.stream.partitions, ..turn }
    }

    /// A turn for the work that the session does for all: that of the member whose pages need upkeep,
    /// or else of any.
    pub(super) fn chore_turn<'a>(&self, membership: &'a Membership, now: Instant) -> Turn<'a> {
        let holders = membership.holders.iter().copied();
        let holder = holders.max_by_key(|&id| self.ledger.has_upkeep_for(id));
        self.turn(membership, holder.expect("a session that is stepped has a member"), now)
    }

    /// Whether all that it was to deliver to `member` is settled, leased by that member, or blocked by
    /// a dead letter.
    pub(super) fn is_caught_up(&self, member: &Member) -> bool {
        member.target(self.partition).filter(|_| !self.is_superseded()).is_some_and(|target| {
            let paged = self.ledger.paged_keys(&self.pages.cache).unwrap_or(PagedKeys::NONE);
            self.ledger.is_done_but_for(member.holder, target, paged)
        })
    }

    /// Whether a suspect is ready to go out alone to `member`.
    pub(super) fn has_lone_suspect(
        &self,
        membership: &Membership,
        member: &Member,
        now: Instant,
    ) -> bool {
        self.ledger.paged_keys(&self.pages.cache).is_some_and(|paged| {
            let turn = self.turn(membership, member.holder, now);
            self.ledger.has_lone_suspect(&turn, self.last(member), paged)
        })
    }

    /// Whether everything that `holder` has decided here is durable, its dead letters included.
    pub(super) fn is_done_for(&self, holder: HolderId) -> bool {
        let is_own = |stage| matches!(stage, Stage::Dying { by, .. } if by == holder);
        self.proposal.as_ref().is_none_or(|proposal| proposal.part(holder).is_none())
            && !self.ledger.dying().any(|(standing, _)| is_own(standing.stage))
    }

    /// Whether it is in the middle of work that somebody must stay for.
    pub(super) fn has_chores(&self) -> bool {
        self.proposal.is_some() || self.copying || self.copied.is_some() || self.pages.is_busy()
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
        membership: &Membership,
        members: &mut [&mut Member],
        (head, blob): (u64, Option<&Blob>),
        before: Known,
        now: Instant,
    ) -> Result<()> {
        let (partition, Membership { stream, group, .. }) = (self.partition, membership);
        self.timed_after = before.version;
        // The catalogue is written first, so one that was read after a ledger is no older.
        if before.epoch > group.epoch {
            return Err(outran(stream, group, partition));
        }
        let tag = blob.map(|blob| blob.tag);
        // With a tag that was known, the bytes may have been left out.
        let left_out = tag == before.tag && blob.is_some_and(|blob| blob.bytes.is_empty());
        let ledger = match tag == self.tag || left_out {
            true => None,
            false => Some(decode_ledger(stream, group, partition, blob)?),
        };
        if ledger.as_ref().is_some_and(|ledger| ledger.version() < before.version) {
            return Err(went_backwards(stream, group, partition));
        }
        let ledger = ledger.filter(|ledger| ledger.version() >= self.ledger.version());
        let reached = ledger.as_ref().map_or(0, |ledger| ledger.cursor().saturating_sub(1));
        if head < before.head.max(reached) {
            let had = before.head.max(reached);
            let evidence = format_args!("partition {partition} has lost events up to {had}");
            return Err(diverged(stream, evidence));
        }
        self.head = self.head.max(head);
        match ledger {
            Some(ledger) if self.proposal.is_none() => {
                self.adopt(membership, members, (tag, ledger), &[], now)
            }
            Some(ledger) => self.later = Some((tag, ledger)),
            None => {}
        }
        Ok(())
    }

    /// Applies a new catalogue: a seek ends every lease at once.
    pub(super) fn realign(
        &mut self,
        membership: &Membership,
        members: &mut [&mut Member],
        now: Instant,
    ) {
        self.adopt(membership, members, (self.tag, self.ledger.clone()), &[], now);
    }

    /// Makes `ledger` the known one, and has the members give up the leases that it lacks. Those that
    /// the verdicts of `settled` name were given up on purpose.
    pub(super) fn adopt(
        &mut self,
        membership: &Membership,
        members: &mut [&mut Member],
        (tag, mut ledger): (Option<Tag>, Ledger),
        settled: &[Part],
        now: Instant,
    ) {
        let partition = self.partition;
        ledger.align(&membership.group, partition, self.floor(membership));
        let is_erased = ledger.erasures() != self.ledger.erasures();
        if is_erased {
            self.forget_records();
            self.pages.owes_sweep = true;
        }
        for Member { holder, leases, renew_at, .. } in members.iter_mut().map(|it| &mut **it) {
            let (mut lost, kept) = (self.ledger.leases(*holder), ledger.leases(*holder));
            let settled = settled.iter().filter(|part| part.holder == *holder);
            let settled = settled.flat_map(|it| &it.intents).map(|((token, _), set)| (token, set));
            for (token, sequences) in kept.iter().chain(settled) {
                lost.entry(*token).and_modify(|lost| *lost = lost.without(sequences));
            }
            if lost.values().any(|lost| !lost.is_empty()) {
                leases.lose(partition, &lost, now);
            }
            if is_erased {
                leases.outstanding(partition).retried.clear();
                leases.take_back_from(partition, now);
            }
            // An erasure waits for the next swap of each holder that has a lease.
            let renew_at = &mut renew_at[partition as usize];
            *renew_at = (!kept.is_empty()).then(|| renew_at.filter(|_| !is_erased).unwrap_or(now));
        }
        // Whoever moved the cursor had seen the log reach that far.
        self.head = self.head.max(ledger.cursor() - 1);
        (self.tag, self.ledger) = (tag, ledger);
        self.pages.cache.follow(&self.ledger, membership.clock.at(now));
    }

    pub(super) fn received(&mut self, membership: &Membership, records: Vec<Record>, now: Instant) {
        self.buffer.add(records, membership.clock.at(now).earliest);
    }

    /// After a fault, the database may be another one: nothing that was read can be trusted.
    pub(super) fn distrust(&mut self) {
        (self.buffer, self.verified, self.distrusts_cache) = (ReadBuffer::default(), None, true);
    }
}
