//! How events enter a lease: first those that wait, then parked ones, then fresh ones.

use std::collections::{BTreeMap, HashSet};

use super::{
    AT_ONCE, Anchor, KeyHash, Ledger, MAX_KEYED, MAX_OPEN, Parked, ReadBuffer, Sequences, Stage,
    Standing, Turn, keys::Keys,
};
use crate::{Order, Record};

/// A claim ends after this many events whose lease has run out before. Another crash makes suspects
/// of those in hand, and each suspect costs round trips of its own: a whole prefetch of them would
/// hold the group up for minutes. At this size, a prefetch comes back in about a hundred swaps.
pub(crate) const ON_PROBATION: usize = 64;

/// What a holder asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// How many events.
    pub(crate) count: usize,
    /// The most that it will hold of one key.
    pub(crate) depth: usize,
    /// The last sequence that it will take.
    pub(crate) last: u64,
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

/// A claim under way.
struct Claim<'a> {
    turn: &'a Turn<'a>,
    demand: Demand,
    buffer: &'a ReadBuffer,
    keys: Keys,
    grants: Vec<Grant>,
    /// The count of grants at which to stop taking events that were not open before.
    limit: usize,
}

impl Claim<'_> {
    fn grant_fresh(&mut self, record: &Record, key: Option<KeyHash>) {
        self.grants.push(Grant { record: record.clone(), key, attempt: 1, redriven: false });
    }
}

impl Ledger {
    /// Leases what the order allows of the records in `hand`. Each key's grants ascend.
    pub(crate) fn claim(
        &mut self,
        turn: &Turn<'_>,
        demand: Demand,
        buffer: &ReadBuffer,
    ) -> Vec<Grant> {
        self.take_up_order(turn.settings.order);
        let keys = Keys::new(self, turn, demand.depth);
        let mut claim = Claim { turn, demand, buffer, keys, grants: Vec::new(), limit: 0 };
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
        claim.grants
    }

    /// Changes to `order`, unless events that went out under another have yet to drain.
    pub(crate) fn take_up_order(&mut self, order: Order) {
        if self.open.is_empty() && self.parked.is_empty() {
            self.order = order;
        }
    }

    /// The records that a claim would need in hand. Each scan looks at up to `reach` of them.
    pub(crate) fn wanted(&self, turn: &Turn<'_>, demand: Demand, reach: usize) -> Sequences {
        let mut keys = Keys::new(self, turn, demand.depth);
        let (due, _) = self.due(turn, demand, &mut keys, |_| true);
        let mut wanted: Sequences = due.iter().map(|&(sequence, _)| sequence).collect();
        if demand.solo || self.room() == 0 {
            return wanted;
        }
        let parked = self.unparkable(turn, &keys).into_iter();
        let parked = parked.map(|(first, key)| first..=self.parked[&key].last.min(demand.last));
        wanted.add(&parked.collect::<Sequences>().lowest(reach));

        let drained = self.open.is_empty() && self.parked.is_empty();
        if drained || self.order == turn.settings.order && !keys.is_shut(self.order) {
            wanted.add(&Sequences::range(self.cursor..=demand.last).lowest(reach));
        }
        wanted
    }

    /// Whether a suspect at or below `last` is ready to go out.
    pub(crate) fn has_suspect(&self, turn: &Turn<'_>, last: u64) -> bool {
        let demand = Demand { count: 1, depth: 1, last, solo: true };
        self.open.keys().any(Standing::is_suspect)
            && !self.due(turn, demand, &mut Keys::new(self, turn, 1), |_| true).0.is_empty()
    }

    /// Whether events that one more crash would make suspects are waiting to go out.
    pub(crate) fn has_probation(&self) -> bool {
        let returned = |standing: &&Standing| standing.stage == Stage::Waiting { until: AT_ONCE };
        self.open.keys().filter(returned).any(|it| it.expiries > 0 && !it.is_suspect())
    }

    /// How many more events may be opened.
    pub(crate) fn room(&self) -> usize {
        let most = if self.order == Order::PerKey { MAX_KEYED as u64 } else { MAX_OPEN };
        most.saturating_sub(self.open.values().map(Sequences::len).sum()) as usize
    }

    /// Whether a cap is holding the cursor back.
    pub(crate) fn is_full(&self) -> bool {
        self.room() == 0 || self.parked.len() >= MAX_KEYED
    }

    /// The waiting events to lease, lowest first, and whether the claim may go on to others.
    fn due(
        &self,
        turn: &Turn<'_>,
        demand: Demand,
        keys: &mut Keys,
        is_read: impl Fn(u64) -> bool,
    ) -> (Vec<(u64, &Standing)>, bool) {
        let mut waiting = Vec::new();
        for (standing, sequences) in &self.open {
            let Stage::Waiting { until } = standing.stage else { continue };
            let ready = until <= turn.now.earliest && standing.is_suspect() == demand.solo;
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
            let key = self.key_at(sequence);
            if !ready || sequence > demand.last || due.len() == demand.count {
                keys.block(key);
            } else if keys.admit(key, sequence) {
                match is_read(sequence) {
                    true => due.push((sequence, standing)),
                    // What was handed back keeps its place in line. A timed retry has none, and
                    // waiting to read each one would stall a fast consumer.
                    false if until == AT_ONCE => return (due, false),
                    false => keys.block(key),
                }
                on_probation += usize::from(standing.expiries > 0);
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
        let mut moved: BTreeMap<&Standing, Sequences> = BTreeMap::new();
        for (sequence, standing) in due {
            let Some(record) = buffer.get(sequence) else { continue };
            moved.entry(standing).or_default().insert(sequence);
            claim.grants.push(Grant {
                record: record.clone(),
                key: self.key_at(sequence),
                attempt: standing.attempts.saturating_add(1),
                redriven: self.redriven.contains_key(&sequence),
            });
        }
        let moved: Vec<_> = moved.into_iter().map(|(from, set)| (from.clone(), set)).collect();
        for (from, sequences) in moved {
            let left = self.open.remove(&from).unwrap_or_default().without(&sequences);
            self.put(from.moved_to(leased), &sequences);
            self.put(from, &left);
        }
        go_on
    }

    fn claim_parked(&mut self, claim: &mut Claim<'_>) {
        let unparkable = self.unparkable(claim.turn, &claim.keys);
        let Some(&(lowest, _)) = unparkable.first() else { return };
        // Only in a damaged ledger is a parked event also open. It must not be opened twice.
        let open = self.all_open();
        for run in claim.buffer.runs(lowest..=claim.demand.last.min(self.cursor - 1)) {
            // A run tells nothing about a key whose parked events may begin before it.
            let (start, end) = (run[0].sequence, run[0].sequence + run.len() as u64);
            let within = |bound| unparkable.partition_point(|&(first, _)| first < bound);
            let followed = &unparkable[within(start)..within(end)];
            let mut going: HashSet<_> = followed.iter().map(|&(_, key)| key).collect();
            let mut reached = start;

            for held in run {
                if claim.grants.len() >= claim.limit || going.is_empty() {
                    break;
                }
                reached = held.sequence + 1;
                let key = self.key_of(&held.record).filter(|key| going.contains(key));
                let Some((key, parked)) =
                    key.and_then(|key| Some((key, self.parked.get_mut(&key)?)))
                else {
                    continue;
                };
                if held.sequence < parked.first
                    || open.contains(held.sequence)
                    || !claim.turn.settings.filter.matches(&held.record)
                {
                    continue;
                }
                if held.sequence <= parked.last && claim.keys.admit(Some(key), held.sequence) {
                    parked.count = parked.count.saturating_sub(1);
                    claim.grant_fresh(&held.record, Some(key));
                } else {
                    parked.first = held.sequence;
                    going.remove(&key);
                }
            }
            for (_, key) in followed {
                self.move_parked(*key, if going.contains(key) { reached } else { 0 });
            }
        }
    }

    /// Notes that nothing of `key` is parked below `first`, and unparks it if that is all.
    pub(super) fn move_parked(&mut self, key: KeyHash, first: u64) {
        let Some(parked) = self.parked.get_mut(&key) else { return };
        parked.first = parked.first.max(first);
        if parked.first > parked.last {
            self.missed = self.missed.saturating_add(if parked.trimmed { parked.count } else { 0 });
            self.parked.remove(&key);
        }
    }

    fn claim_fresh(&mut self, claim: &mut Claim<'_>) {
        let run = claim.buffer.runs(self.cursor..=claim.demand.last).next();
        let Some(run) = run.filter(|run| run[0].sequence == self.cursor) else { return };
        if self.order != claim.turn.settings.order {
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
        if claim.grants.len() >= claim.limit {
            return false;
        }
        let (sequence, key) = (record.sequence(), self.key_of(record));
        if let Some(parked) = key.and_then(|key| self.parked.get_mut(&key)) {
            (parked.last, parked.count) = (sequence, parked.count.saturating_add(1));
        } else if claim.keys.admit(key, sequence) {
            claim.grant_fresh(record, key);
        } else if let Some(key) = key
            && self.order == Order::PerKey
            && self.parked.len() < MAX_KEYED
        {
            let parked = Parked { first: sequence, last: sequence, count: 1, trimmed: false };
            self.parked.insert(key, parked);
        } else {
            return false;
        }
        true
    }
}
