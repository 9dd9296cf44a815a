//! How events enter a lease: first those that wait, then parked ones, then fresh ones.

use std::collections::BTreeMap;

use super::{
    AT_ONCE, Allowance, Anchor, KeyHash, KeySearch, Ledger, ON_PROBATION, PagedKeys, Parked,
    ReadBuffer, Sequences, Stage, Standing, Turn, caps, keys::Keys,
};
use crate::{Order, Record};

/// What a holder asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// How many events.
    pub(crate) count: usize,
    /// The most that it will hold of one key.
    pub(crate) depth: usize,
    /// The last sequence that it will take.
    pub(crate) last: u64,
    /// How many of them may be suspects.
    pub(crate) suspects: Allowance,
    /// Whether it wants one suspect instead, to run alone.
    pub(crate) solo: bool,
}

/// An event that a claim leased.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) record: Record,
    pub(crate) key: Option<KeyHash>,
    /// Counted from 1.
    pub(crate) attempt: u32,
    pub(crate) redriven: bool,
}

/// What a claim did.
#[derive(Debug)]
pub(crate) struct Claimed {
    pub(crate) grants: Vec<Grant>,
    /// Whether it got past any event, with or without leasing it.
    pub(crate) advanced: bool,
}

/// What a claim would need in its buffer.
#[derive(Debug, Default)]
pub(crate) struct Wanted {
    pub(crate) records: Sequences,
    pub(crate) searches: Vec<KeySearch>,
}

/// A claim under way.
pub(super) struct Claim<'a> {
    pub(super) turn: &'a Turn<'a>,
    pub(super) demand: Demand,
    pub(super) buffer: &'a ReadBuffer,
    pub(super) keys: Keys<'a>,
    grants: Vec<Grant>,
    /// The count of grants at which to stop taking events that were not open before.
    limit: usize,
    /// Whether it has settled waiting events that the group's filter no longer lets through.
    dropped: bool,
}

impl Claim<'_> {
    pub(super) fn is_full(&self) -> bool {
        self.grants.len() >= self.limit
    }

    pub(super) fn grant_fresh(&mut self, record: &Record, key: Option<KeyHash>) {
        self.grants.push(Grant { record: record.clone(), key, attempt: 1, redriven: false });
    }
}

impl Ledger {
    /// Leases what the order allows of the records in `buffer`. Each key's grants ascend.
    pub(crate) fn claim(
        &mut self,
        turn: &Turn<'_>,
        demand: Demand,
        buffer: &ReadBuffer,
        paged: PagedKeys<'_>,
    ) -> Claimed {
        let before = (self.cursor, self.order, self.parked.clone());
        self.take_up_order(turn.settings.order);
        let keys = Keys::new(self, turn, demand.depth, paged);
        let mut claim =
            Claim { turn, demand, buffer, keys, grants: Vec::new(), limit: 0, dropped: false };
        let (holder, token, since) = (turn.holder, turn.token, turn.now.latest);
        let leased = Stage::Leased { holder, token, since, solo: demand.solo };

        if self.claim_waiting(&mut claim, leased) && !demand.solo {
            let waited = claim.grants.len();
            claim.limit = demand.count.min(waited + self.room());
            self.claim_parked(&mut claim);
            self.claim_fresh(&mut claim);

            let new = &claim.grants[waited..];
            let sequences = new.iter().map(|grant| grant.record.sequence());
            self.put(Standing::fresh(leased), &sequences.collect());
            if self.order == Order::PerKey {
                let keyed = new.iter().filter_map(|new| Some((new.record.sequence(), new.key?)));
                self.keys.extend(keyed);
                self.keys.sort();
                self.keys.dedup_by_key(|&mut (sequence, _)| sequence);
            }
        }
        let same = (before.0, before.1, &before.2) == (self.cursor, self.order, &self.parked);
        Claimed { grants: claim.grants, advanced: claim.dropped || !same }
    }

    /// Changes to `order`, unless events that went out under another have yet to drain.
    pub(crate) fn take_up_order(&mut self, order: Order) {
        if self.is_drained() {
            self.order = order;
        }
    }

    fn is_drained(&self) -> bool {
        self.open.is_empty() && self.parked.is_empty() && self.paging.paged.is_none()
    }

    /// What a claim would need in `buffer`. Each scan looks at up to `reach` records.
    pub(crate) fn wanted(
        &self,
        turn: &Turn<'_>,
        demand: Demand,
        reach: usize,
        (buffer, paged): (&ReadBuffer, PagedKeys<'_>),
    ) -> Wanted {
        let mut keys = Keys::new(self, turn, demand.depth, paged);
        let (due, _) = self.due(turn, demand, &mut keys, |_| true);
        let mut records: Sequences = due.iter().map(|&(sequence, _)| sequence).collect();
        if demand.solo || self.room() == 0 {
            return Wanted { records, searches: Vec::new() };
        }
        let (unparkable, bounds) =
            (self.unparkable(turn, &keys), (demand.last, demand.depth, reach));
        let (parked, searches) = self.wanted_parked(&unparkable, bounds, |key| buffer.found(key));
        records.add(&parked);

        let in_order = self.order == turn.settings.order && !keys.is_shut(self.order);
        if self.is_drained() || in_order && !self.pages_are_full() {
            records.add(&Sequences::range(self.cursor..=demand.last).lowest(reach));
        }
        Wanted { records, searches }
    }

    /// How many waiting events a claim could lease, and how many parked keys it could go on with.
    pub(super) fn ready(
        &self,
        turn: &Turn<'_>,
        demand: Demand,
        paged: PagedKeys<'_>,
    ) -> (usize, usize) {
        let mut keys = Keys::new(self, turn, demand.depth, paged);
        let due = self.due(turn, demand, &mut keys, |_| true).0.len();
        (due, self.unparkable(turn, &keys).len())
    }

    /// Whether a suspect at or below `last` is ready to go out alone.
    pub(crate) fn has_lone_suspect(
        &self,
        turn: &Turn<'_>,
        last: u64,
        paged: PagedKeys<'_>,
    ) -> bool {
        let demand = Demand { count: 1, depth: 1, last, suspects: Allowance::FULL, solo: true };
        self.open.keys().any(Standing::goes_alone) && self.ready(turn, demand, paged).0 > 0
    }

    /// How many more events may be opened outside the pages.
    pub(super) fn room(&self) -> usize {
        let backlogged = self.paging.paged.as_ref().is_some_and(|paged| paged.backlogged);
        match backlogged || self.dead_letter_backlog() > caps().dying_bytes {
            true => 0,
            false => self.open_room() as usize,
        }
    }

    fn open_room(&self) -> u64 {
        (self.open_cap() + self.keyed_redriven()).saturating_sub(self.count(|_| true))
    }

    /// Under per-key order, the redriven events outside the pages. They may all be of one key and go
    /// out one by one, so they take no room from others. They have a cap of their own.
    pub(super) fn keyed_redriven(&self) -> u64 {
        if self.order == Order::PerKey { self.redriven.len() as u64 } else { 0 }
    }

    pub(super) fn open_cap(&self) -> u64 {
        if self.order == Order::PerKey { caps().keyed as u64 } else { caps().open }
    }

    pub(super) fn pages_are_full(&self) -> bool {
        let (paged, caps) = (self.paging.summary(), caps());
        paged.waiting - paged.behind > caps.waiting || paged.keys > caps.blocked_keys
    }

    /// Whether a cap is holding the cursor back.
    pub(crate) fn is_full(&self) -> bool {
        self.open_room() == 0 || self.parked.len() >= caps().keyed || self.pages_are_full()
    }

    /// The waiting events to lease, lowest first, and whether the claim may go on to others.
    fn due(
        &self,
        turn: &Turn<'_>,
        mut demand: Demand,
        keys: &mut Keys<'_>,
        is_read: impl Fn(u64) -> bool,
    ) -> (Vec<(u64, &Standing)>, bool) {
        let mut waiting = Vec::new();
        for (standing, sequences) in &self.open {
            let Stage::Waiting { until } = standing.stage else { continue };
            let ready = until <= turn.now.earliest && standing.goes_alone() == demand.solo;
            // Under an order, an event that must wait matters too: it blocks its key.
            let looked_at = match self.order {
                Order::Any => demand.count * usize::from(ready),
                _ => usize::MAX,
            };
            let sequences = sequences.iter().take(looked_at);
            waiting.extend(sequences.map(|sequence| (sequence, until, ready, standing)));
        }
        waiting.sort_by_key(|&(sequence, ..)| sequence);

        let (mut due, mut on_probation) = (Vec::new(), 0);
        for (sequence, until, ready, standing) in waiting {
            let (key, allowed) = (self.key_at(sequence), demand.suspects.left(standing));
            if !ready
                || sequence > demand.last
                || due.len() == demand.count
                || allowed.as_deref() == Some(&0)
            {
                keys.block(key);
            } else if keys.admit(key, sequence, standing.attempts > 0) {
                match is_read(sequence) {
                    true => due.push((sequence, standing)),
                    // What was handed back keeps its place in line. A timed retry has none, and
                    // waiting to read each one would stall a fast consumer.
                    false if until == AT_ONCE => return (due, false),
                    false => keys.block(key),
                }
                allowed.into_iter().for_each(|left| *left -= 1);
                on_probation += usize::from(standing.expiries == 1);
                if on_probation == ON_PROBATION {
                    return (due, false);
                }
            }
        }
        (due, true)
    }

    fn claim_waiting(&mut self, claim: &mut Claim<'_>, leased: Stage) -> bool {
        let Claim { turn, demand, buffer, .. } = *claim;
        let (due, go_on) = self.due(turn, demand, &mut claim.keys, |at| buffer.get(at).is_some());
        // For each standing, the events that leave it, and those of them that are leased.
        let mut moved: BTreeMap<&Standing, [Sequences; 2]> = BTreeMap::new();
        for (sequence, standing) in due {
            let Some(record) = buffer.get(sequence) else { continue };
            let [left, granted] = moved.entry(standing).or_default();
            left.insert(sequence);
            // A redrive was asked for by name, and its dead letter may be the only copy.
            let redriven = self.redriven.contains_key(&sequence);
            if !redriven && !turn.settings.filter.matches(record) {
                claim.dropped = true;
                continue;
            }
            granted.insert(sequence);
            let (key, attempt) = (self.key_at(sequence), standing.attempts.saturating_add(1));
            claim.grants.push(Grant { record: record.clone(), key, attempt, redriven });
        }
        let moved: Vec<_> = moved.into_iter().map(|(from, sets)| (from.clone(), sets)).collect();
        for (from, [left, granted]) in moved {
            let staying = self.open.remove(&from).unwrap_or_default().without(&left);
            self.put(from.moved_to(leased), &granted);
            self.put(from, &staying);
        }
        if claim.dropped {
            self.forget_settled();
        }
        go_on
    }

    fn claim_fresh(&mut self, claim: &mut Claim<'_>) {
        let run = claim.buffer.runs(self.cursor..=claim.demand.last).next();
        let Some(run) = run.filter(|run| run[0].sequence == self.cursor) else { return };
        if self.order != claim.turn.settings.order || self.pages_are_full() {
            return;
        }
        let mut passed = None;
        for held in run {
            if claim.turn.settings.filter.matches(&held.record) && !self.offer(claim, &held.record)
            {
                break;
            }
            passed = Some(&held.record);
        }
        if let Some(record) = passed {
            (self.cursor, self.anchor) = (record.sequence() + 1, Some(Anchor::of(record)));
        }
    }

    /// Leases or parks the event at the cursor, and says whether the cursor may pass it.
    fn offer(&mut self, claim: &mut Claim<'_>, record: &Record) -> bool {
        if claim.is_full() {
            return false;
        }
        let key = self.key_of(record);
        let parked = key.is_some_and(|key| self.parked.contains_key(&key));
        if !parked && claim.keys.admit(key, record.sequence(), false) {
            claim.grant_fresh(record, key);
        } else if let Some(key) = key
            && self.order == Order::PerKey
            && (parked || self.parked.len() < caps().keyed)
        {
            self.park(key, Parked::of(record));
        } else {
            return false;
        }
        true
    }
}
