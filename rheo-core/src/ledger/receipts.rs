//! Leases that no process holds, which anybody with their receipt can settle.
//!
//! Such a lease is fenced by its token alone, which is random. Its holder is only a deadline, shared
//! by all the leases that end at about that time. Consumers honour it like any other holder.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{Holder, Intents, Ledger, Now, Outcome, Sequences, Stage, Standing, Token, Turn};
use crate::model::{ids::HolderId, time::Micros};

/// What a deadline is called among a ledger's holders, and so is whoever gives receipts.
pub(crate) const RECEIPT_HOLDER: &str = "receipt";

/// How long after its claim an event may still be handed to its receiver. Nobody renews such a lease,
/// so an erasure cannot tell when its holder has heard of it, and waits for this instead. It is far
/// more than a swap takes.
pub(crate) const HANDOVER: Micros = 5_000_000;

/// A consumer counts its tokens from 1, so no receipt can name its leases.
const FIRST_TOKEN: u64 = 1 << 63;

/// What became of a receipt that was given to [`Log::settle`](crate::Log::settle) or
/// [`Log::extend`](crate::Log::extend).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Settled {
    /// The change is durable.
    Applied,
    /// Nothing changed, because the event has been acked or is a dead letter: by an earlier call with
    /// this receipt, or by whoever had the event next.
    AlreadySettled,
    /// Nothing changed, because the lease has ended. The event may be delivered again.
    LeaseLost,
}

/// What is to be done with a lease.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    End(Outcome),
    /// Makes it last this long from now, or as long as the group's leases do.
    Extend(Option<Micros>),
}

/// One receipt, and what its bearer asks for.
#[derive(Clone, Debug)]
pub(crate) struct Settlement {
    pub(crate) token: Token,
    pub(crate) sequence: u64,
    /// The ledger's epoch when the receipt was given.
    pub(crate) epoch: u64,
    pub(crate) action: Action,
}

/// The events that a ledger has under each token of receipts, and since when.
#[derive(Debug, Default)]
pub(crate) struct ReceiptLeases(BTreeMap<Token, (Micros, Sequences)>);

impl ReceiptLeases {
    /// When the lease began, if the event is still under it.
    pub(crate) fn since(&self, token: Token, sequence: u64) -> Option<Micros> {
        self.0.get(&token).filter(|(_, held)| held.contains(sequence)).map(|&(since, _)| since)
    }
}

impl HolderId {
    /// Whether it stands for a deadline, and not for a process.
    pub(super) fn is_deadline(self) -> bool {
        self.0 < 0
    }
}

impl Token {
    pub(crate) fn for_receipts(rng: &mut Rng) -> Self {
        Self(rng.u64(FIRST_TOKEN..))
    }
}

impl Ledger {
    pub(crate) fn receipt_leases(&self) -> ReceiptLeases {
        let mut leases = ReceiptLeases::default();
        for (standing, sequences) in &self.open {
            let Stage::Leased { token, since, .. } = standing.stage else { break };
            if token.0 >= FIRST_TOKEN {
                leases.0.entry(token).or_insert((since, Sequences::default())).1.add(sequences);
            }
        }
        leases
    }

    /// Puts what has just been claimed in `turn` under `token`, until a lease from now.
    pub(crate) fn issue_receipts(&mut self, turn: &Turn<'_>, token: Token) {
        for (standing, sequences) in self.take(|it| it.holder() == Some(turn.holder), None) {
            let holder = self.deadline_holder(turn, turn.settings.lease);
            self.put(standing.leased_to(holder, Some(token)), &sequences);
        }
    }

    /// Applies, in order, the settlements whose events are still under their tokens. Returns the
    /// answer to each, and the outcomes that counted. `origin` is the epoch of the last seek.
    ///
    /// A lease that is overdue still counts until somebody has expired it: nobody else has its event.
    pub(crate) fn settle_receipts(
        &mut self,
        turn: &Turn<'_>,
        settlements: &[Settlement],
        origin: u64,
    ) -> (Vec<Settled>, Intents) {
        let (leases, settings) = (self.receipt_leases(), turn.settings);
        let (mut intents, mut ended) = (Intents::new(), Sequences::default());
        let mut extended = BTreeMap::<Micros, Sequences>::new();
        let mut apply = |&Settlement { token, sequence, ref action, .. }: &Settlement| {
            let since = leases.since(token, sequence).filter(|_| !ended.contains(sequence))?;
            match action {
                Action::End(outcome) => {
                    ended.insert(sequence);
                    intents.entry((token, outcome.clone())).or_default().insert(sequence);
                }
                Action::Extend(_)
                    if turn.now.earliest >= since.saturating_add(settings.longest_hold) =>
                {
                    return None;
                }
                Action::Extend(length) => {
                    extended.entry(length.unwrap_or(settings.lease)).or_default().insert(sequence);
                }
            }
            Some(Settled::Applied)
        };
        let applied: Vec<_> = settlements.iter().map(&mut apply).collect();

        for (length, sequences) in &extended {
            let later = self.deadline_holder(turn, *length);
            for (standing, part) in self.take(|it| it.holder().is_some(), Some(sequences)) {
                // A lease is never cut short.
                let deadline = |id: &HolderId| self.holders.get(id).map(|it| it.deadline);
                let holder = standing.holder().filter(|own| deadline(own) > deadline(&later));
                let holder = holder.unwrap_or(later);
                // The old deadline may be later only because the clock has been set back. So a rival
                // must read the clock again before it takes that deadline to have passed.
                self.holders.entry(holder).and_modify(|it| it.over = self.version);
                self.put(standing.leased_to(holder, None), &part);
            }
        }
        // Outcomes are applied to the leases of the holder whose turn it is.
        for (standing, part) in self.take(|it| it.holder().is_some(), Some(&ended)) {
            self.put(standing.leased_to(turn.holder, None), &part);
        }
        self.settle(turn, &intents);

        let answers = applied.into_iter().zip(settlements).map(|(applied, settlement)| {
            let done = || settlement.epoch >= origin && self.is_surely_settled(settlement.sequence);
            applied.unwrap_or_else(|| match done() {
                true => Settled::AlreadySettled,
                false => Settled::LeaseLost,
            })
        });
        (answers.collect(), intents)
    }

    /// For an event that has been handed out since the last seek. It reads no page, so that stale
    /// receipts cost nothing, and says no for an event that a page might have.
    fn is_surely_settled(&self, sequence: u64) -> bool {
        let standing = self.unpaged().standing(sequence);
        let may_be_paged = self.paging.summary().lowest.is_some_and(|lowest| lowest <= sequence);
        match standing {
            Some(it) => matches!(it.stage, Stage::Dying { .. }) || it.is_blocking(),
            None => sequence < self.cursor && !may_be_paged,
        }
    }

    /// The holder of the leases that end `length` from now.
    fn deadline_holder(&mut self, turn: &Turn<'_>, length: Micros) -> HolderId {
        // Rounding up, by an eighth of the length at most, keeps these holders to about sixteen.
        let step = 1 << (length / 8).max(1).ilog2();
        let deadline = turn.now.latest.saturating_add(length + step - 1).max(0) / step * step;
        let (name, token, over) = (RECEIPT_HOLDER.to_owned(), Token::default(), self.version);
        let holder = Holder { name, token, over, seen: turn.now.latest, deadline, hungry: false };
        // No random id is negative.
        self.holders.insert(HolderId(!deadline), holder);
        HolderId(!deadline)
    }

    /// Whether a claim at `now` might find something below the cursor.
    pub(crate) fn may_have_due(&self, now: Now) -> bool {
        let is_due = |standing: &Standing| match standing.stage {
            Stage::Leased { holder, .. } => {
                self.holders.get(&holder).is_none_or(|holder| holder.deadline < now.earliest)
            }
            Stage::Waiting { until } => until <= now.earliest,
            Stage::Dying { .. } => false,
        };
        self.has_parked()
            || self.paging.paged.as_ref().is_some_and(|paged| paged.due <= now.earliest)
            || self.open.keys().any(is_due)
    }
}

impl Standing {
    /// The same lease under another holder, and perhaps another token.
    fn leased_to(mut self, to: HolderId, under: Option<Token>) -> Self {
        if let Stage::Leased { holder, token, .. } = &mut self.stage {
            (*holder, *token) = (to, under.unwrap_or(*token));
        }
        self
    }
}
