//! A leaser's next swap. It does no I/O.

use std::collections::BTreeMap;

use super::{Ask, READ_BYTES};
use crate::{
    Position, Result,
    ledger::{
        AT_ONCE, Allowance, Anchor, Demand, Grant, Intents, KeySearch, Ledger, Now, ReadBuffer,
        Sequences, Settled, Settlement, Spill, Stage, Token, Wanted,
    },
    ledger_io::{Change, LedgerReader},
    link::diverged,
    model::time::Micros,
    store::DeathId,
};

/// How long a record that was read and not claimed stays in the buffer.
const BUFFER_LIFE: Micros = 1_000_000;

/// Bounds on how far to read while events are being skipped, or taken by others.
const LEAST_REACH: usize = 8;
const MOST_REACH: usize = 8192;

/// What a leaser knows beside its ledger.
#[derive(Debug)]
pub(super) struct Planner {
    pub(super) head: u64,
    /// The ledger's version when the clock was last asked for.
    pub(super) timed_after: u64,
    pub(super) buffer: ReadBuffer,
    /// The last swap could not see to its pages, for lack of one.
    pub(super) lacked_pages: bool,
    /// The anchor that has been seen in the log since the last fault.
    verified: Option<Anchor>,
    reach: usize,
}

/// One try at a swap: what it is given, and then what it would do.
#[derive(Debug, Default)]
pub(super) struct Plan {
    floor: u64,
    origin: u64,
    partitions: u32,
    /// Leases that have been moved back with the clock run out only once that is stored.
    set_back: bool,
    /// The token of its receipts.
    token: Token,
    /// Whether to stop at a [`Lack`], and not make do.
    may_read: bool,

    pub(super) lack: Option<Lack>,
    pub(super) answers: Vec<Settled>,
    pub(super) intents: Intents,
    pub(super) grants: Vec<Grant>,
    pub(super) epoch: u64,
    /// The number of the swap.
    pub(super) swap: Token,
    pub(super) more: bool,
    /// Whether the claim got past any event.
    advanced: bool,
    /// The event that the claim left before the cursor.
    anchor: Option<Anchor>,
}

/// What a claim should read first.
#[derive(Debug)]
pub(super) enum Lack {
    /// With those of the ledger's events that have been redriven.
    Records(Sequences, BTreeMap<u64, DeathId>),
    Searches(Vec<KeySearch>),
}

impl Plan {
    pub(super) fn new(reader: &LedgerReader, token: Token, may_read: bool) -> Self {
        let origin = reader.group.origins[reader.partition as usize].epoch;
        let (floor, partitions) = (reader.floor, reader.stream.partitions);
        Self {
            floor,
            origin,
            partitions,
            set_back: reader.set_back,
            token,
            may_read,
            ..Self::default()
        }
    }
}

impl Planner {
    pub(super) fn new(head: u64) -> Self {
        Self {
            head,
            timed_after: 0,
            buffer: ReadBuffer::default(),
            lacked_pages: false,
            verified: None,
            reach: 0,
        }
    }

    /// After a fault, the database may be another one: nothing that was read can be trusted.
    pub(super) fn distrust(&mut self) {
        (self.buffer, self.verified) = (ReadBuffer::default(), None);
    }

    pub(super) fn forget_old(&mut self, now: Now) {
        self.buffer.forget_before(now.earliest.saturating_sub(BUFFER_LIFE));
    }

    /// Checks the event before the cursor, if that has been read.
    pub(super) fn verify(&mut self, reader: &LedgerReader) -> Result<()> {
        let Some(anchor) = self.unverified(&reader.ledger) else { return Ok(()) };
        let Some(record) = self.buffer.get(anchor.sequence) else { return Ok(()) };
        if Anchor::of(record) != anchor {
            let (position, group) =
                (Position::new(reader.partition, anchor.sequence), &reader.group.name);
            let evidence =
                format_args!("the event at {position} is not the one that {group:?} read");
            return Err(diverged(&reader.stream, evidence));
        }
        self.verified = Some(anchor);
        Ok(())
    }

    fn unverified(&self, ledger: &Ledger) -> Option<Anchor> {
        ledger.anchor().filter(|&anchor| Some(anchor) != self.verified)
    }

    /// Settles and claims in `change`, fills in `plan`, and says whether to store the result.
    pub(super) fn prepare(
        &mut self,
        change: &mut Change<'_>,
        settlements: &[Settlement],
        ask: Ask,
        plan: &mut Plan,
    ) -> bool {
        (change.turn.timed_after, change.turn.partitions) = (self.timed_after, plan.partitions);
        (plan.epoch, plan.swap) = (change.ledger.epoch(), change.turn.token);
        // Settle before claiming: a finished event may be what holds back the next one with its key.
        (plan.answers, plan.intents) =
            change.ledger.settle_receipts(&change.turn, settlements, plan.origin);
        let mut worthwhile = plan.set_back || plan.answers.contains(&Settled::Applied);
        let is_unclaimed = ask.count == 0 && !plan.intents.is_empty();
        plan.more = is_unclaimed && change.ledger.may_have_due(change.turn.now);
        // What has just left a lease may lie below the floor.
        change.ledger.overtake(plan.floor);
        if ask.count > 0 {
            let changed = self.claim(change, ask, plan);
            if plan.lack.is_some() && plan.may_read {
                return false;
            }
            plan.more |= changed || plan.lack.is_some();
            worthwhile |= changed || change.ledger.should_ask_for_keys(&change.turn);
        }
        if worthwhile {
            change.ledger.note_use();
            let pages = change.ledger.update_pages(&change.turn, change.cache, Spill::NotDue, None);
            self.lacked_pages = pages.is_none();
            change.pages = Some(pages.unwrap_or_default());
        }
        worthwhile
    }

    /// Says whether it changed the ledger.
    fn claim(&mut self, change: &mut Change<'_>, ask: Ask, plan: &mut Plan) -> bool {
        let (Change { ledger, turn, cache, .. }, Ask { count, solo }) = (change, ask);
        // A receiver settles in any order and at any replica, so a key has one event out at a time.
        let demand = Demand { count, depth: 1, last: self.head, suspects: Allowance::FULL, solo };
        let expired = ledger.expire(turn);
        ledger.overtake(plan.floor);
        let changed = expired | (!solo && ledger.promote(turn, demand, cache));
        ledger.overtake(plan.floor);
        let Some(paged) = ledger.paged_keys(cache) else { return changed };

        let mut wanted = ledger.wanted(turn, demand, self.reach.max(count), (&self.buffer, paged));
        let unverified = self.unverified(ledger);
        if let Some(anchor) = unverified.filter(|_| !wanted.records.is_empty()) {
            wanted.records.insert(anchor.sequence);
        }
        self.buffer.keep(&wanted.records, ledger);
        plan.lack = self.lack(wanted, ledger);
        if unverified.is_some() || plan.lack.is_some() && plan.may_read {
            return changed;
        }
        let claimed = ledger.claim(turn, demand, &self.buffer, paged);
        ledger.issue_receipts(turn, plan.token);
        (plan.grants, plan.advanced) = (claimed.grants, claimed.advanced);
        plan.anchor = ledger.anchor();
        changed || plan.advanced || !plan.grants.is_empty()
    }

    fn lack(&self, Wanted { records, searches }: Wanted, ledger: &Ledger) -> Option<Lack> {
        let mut lacking = records.without(&self.buffer.sequences());
        let is_needed = |first| Some(first) == records.first() || first < ledger.cursor();
        // Topping up a buffer that is mostly there would turn one large read into many small ones.
        let is_low = lacking.len() * 2 >= records.len() && self.buffer.bytes() < READ_BYTES;
        if lacking.first().is_some_and(|first| is_needed(first) || is_low) {
            // A read takes the lowest first, and large events end it early. Reading on in order could
            // fill the buffer before it came to the one record that the claim is waiting for.
            if lacking.first() != records.first()
                && let Some(awaited) = self.awaited(&lacking, ledger)
            {
                lacking = lacking.without(&Sequences::range(0..=awaited - 1));
            }
            return Some(Lack::Records(lacking, ledger.unpaged().redriven().clone()));
        }
        (!searches.is_empty()).then_some(Lack::Searches(searches))
    }

    /// The first of `lacking` that a claim cannot go past: the event before the cursor, or else one
    /// that was handed back.
    fn awaited(&self, lacking: &Sequences, ledger: &Ledger) -> Option<u64> {
        self.unverified(ledger).map(|anchor| anchor.sequence).or_else(|| {
            let open = ledger.unpaged().open().iter();
            let handed_back = open.filter(|(it, _)| it.stage == Stage::Waiting { until: AT_ONCE });
            handed_back.filter_map(|(_, sequences)| lacking.clone().take(sequences).first()).min()
        })
    }

    pub(super) fn stored(&mut self, plan: &Plan, ask: Ask) {
        self.verified = plan.anchor.or(self.verified);
        self.reach = match plan.grants.len() {
            0 if plan.advanced => (self.reach.max(ask.count) * 4).min(MOST_REACH),
            0 => self.reach,
            _ => self.reach / 2,
        };
    }

    pub(super) fn collided(&mut self, plan: &Plan) {
        // The next try may find another claim in its way.
        self.reach = self.reach.max((plan.grants.len() * 2).clamp(LEAST_REACH, MOST_REACH));
    }
}
