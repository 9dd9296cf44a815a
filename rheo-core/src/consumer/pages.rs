//! A claimer's part in its ledger's pages: loading those that it needs, and their upkeep.

use fastrand::Rng;

use super::op::Op;
use crate::{
    Result,
    ledger::{Ledger, NewPages, PageCache, Spill, Turn, UpkeepDone},
    ledger_io::Pages,
};

/// Owned by a claimer, which lends it the ledger at each call.
#[derive(Debug, Default)]
pub(super) struct PageWork {
    pub(super) cache: PageCache,
    pub(super) loading: bool,
    /// The last swap that was prepared could not see to its pages, for lack of one.
    lacked: bool,
    upkeep: UpkeepState,
    /// Pages that were written for swaps that lost.
    pub(super) wasted: usize,
    /// An erasure has come while a write of its own may have been under way. That write would leave
    /// erased reasons in pages that nothing names, so a sweep follows it.
    pub(super) owes_sweep: bool,
}

#[derive(Debug, Default)]
enum UpkeepState {
    #[default]
    Idle,
    Running,
    /// It stays until a swap that carries it is applied.
    Done(UpkeepDone),
}

impl PageWork {
    /// The next calls to make for `ledger`, which is stored. A consumer that is not `staying` begins
    /// no upkeep, and one that is not `claiming` loads nothing for that.
    pub(super) fn calls(
        &mut self,
        (ledger, turn): (&Ledger, &Turn<'_>),
        whose: impl Fn() -> Pages,
        (claiming, staying): (bool, bool),
        rng: &mut Rng,
    ) -> [Option<Op>; 2] {
        let owed = staying && ledger.upkeep_at(turn).is_some_and(|at| at <= turn.now.earliest);
        let (mut load, mut upkeep) = (None, None);
        if !self.loading {
            let writing = self.lacked || owed || matches!(self.upkeep, UpkeepState::Done(_));
            let keys = ledger.missing_pages(&self.cache, claiming.then_some(turn.now), writing);
            self.loading = !keys.is_empty();
            self.lacked &= self.loading;
            load = self
                .loading
                .then(|| Op::LoadPages(whose(), keys, ledger.missing_root(&self.cache)));
        }
        if owed
            && matches!(self.upkeep, UpkeepState::Idle)
            && let Some(step) = ledger.upkeep(&self.cache, rng.u64(..))
        {
            self.upkeep = UpkeepState::Running;
            upkeep = Some(Op::Upkeep(whose(), step));
        }
        [load, upkeep]
    }

    pub(super) fn upkeep_ended(&mut self, result: Result<UpkeepDone>) -> Result<()> {
        self.upkeep = UpkeepState::Idle;
        result.map(|done| self.upkeep = UpkeepState::Done(done))
    }

    /// Whether a step of upkeep is done, and a swap could take it in now.
    pub(super) fn has_result(&self, ledger: &Ledger) -> bool {
        matches!(self.upkeep, UpkeepState::Done(_))
            && ledger.missing_pages(&self.cache, None, true).is_empty()
    }

    pub(super) fn is_busy(&self) -> bool {
        !matches!(self.upkeep, UpkeepState::Idle)
    }

    /// Makes a swap's changes to the pages. Returns the new ones, and whether it took in the upkeep.
    pub(super) fn update(&mut self, turn: &Turn<'_>, next: &mut Ledger) -> (NewPages, bool) {
        let done = if let UpkeepState::Done(done) = &self.upkeep { Some(done) } else { None };
        let sweeps = self.owes_sweep && (self.wasted > 0 || done.is_some());
        next.note_unused_pages(if sweeps { u32::MAX as usize } else { self.wasted });
        let pages = next.update_pages(turn, &self.cache, Spill::NotDue, done);
        self.lacked = pages.is_none();
        let carries_upkeep = pages.is_some() && done.is_some();
        (pages.unwrap_or_default(), carries_upkeep)
    }

    /// Takes note that a swap which [`update`](Self::update) was called for has been applied.
    pub(super) fn applied(&mut self, carried_upkeep: bool) {
        self.wasted = 0;
        self.owes_sweep &= self.is_busy() && !carried_upkeep;
        if carried_upkeep && let UpkeepState::Done(done) = std::mem::take(&mut self.upkeep) {
            self.cache.insert(done.into_pages());
        }
    }
}
