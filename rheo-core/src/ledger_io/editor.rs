//! Changes a ledger from outside any consumer.

use std::{
    mem,
    ops::{Deref, DerefMut},
};

use tokio::time::{Instant, sleep};

use super::{
    dead_letters::DeadLetterStep,
    pages::Pages,
    reader::LedgerReader,
    swap::{LedgerSwap, Resolution},
};
use crate::{
    ErrorKind, Result,
    backoff::Backoff,
    catalog::Group,
    ledger::{Draws, Ledger, NewPages, PageCache, RECEIPT_HOLDER, Rewrites, Spill, Token, Turn},
    link::{Link, View},
    model::{
        ids::{self, HolderId},
        time::Micros,
    },
};

/// What an editor is called among a ledger's holders.
const NAME: &str = "operator";

/// Collisions that are answered at once. Each brings the latest ledger, which a pause would waste.
const QUICK_TRIES: u32 = 16;

/// Steps of upkeep that follow one change. What is left after them falls to the consumers.
const UPKEEP_STEPS: usize = 16;

/// A [`LedgerReader`] that also writes, and is kept up to date by its own swaps and their conflicts.
///
/// It signs each swap as a consumer does, so a change whose reply was lost is never made twice.
#[derive(Debug)]
pub(crate) struct Editor<'a> {
    pub(super) link: &'a Link,
    pub(super) reader: LedgerReader,
    pub(crate) holder: HolderId,
    token: Token,
    /// Since when swaps have been colliding, and how many have.
    pub(super) contention: Option<(Instant, u32)>,
    /// What those swaps have made of pages, and how many pages they have stored.
    pub(super) rewrites: Rewrites,
    wasted: usize,
    /// Whether it takes work, and so counts when keys are shared out.
    pub(super) hungry: bool,
    /// Whether the stream's watchers are told of its swaps.
    pub(super) signals: bool,
    /// An erasure has overtaken pages that it wrote. They may hold erased reasons, and nothing names
    /// them, so its next swap begins a sweep.
    owes_sweep: bool,
}

/// A copy of the ledger that is being changed.
pub(crate) struct Change<'a> {
    pub(crate) ledger: Ledger,
    pub(crate) turn: Turn<'a>,
    pub(super) cache: &'a PageCache,
    pub(super) rewrites: Rewrites,
    /// The pages that it adds, once it has made a new root.
    pub(crate) pages: Option<NewPages>,
}

/// How one try at a change ended.
#[derive(Debug)]
pub(crate) enum Attempt<T> {
    Stored(T),
    /// The change chose to store nothing.
    Declined,
    /// Somebody else's change came first, and the editor now has that.
    Collided,
}

impl<'a> Editor<'a> {
    pub(crate) fn new(link: &'a Link, view: &View, group: &Group, partition: u32) -> Result<Self> {
        let (reader, holder) = (LedgerReader::new(view, group, partition)?, HolderId::random());
        let (token, contention, rewrites, wasted, hungry, owes_sweep) = Default::default();
        Ok(Self {
            link,
            reader,
            holder,
            token,
            contention,
            rewrites,
            wasted,
            hungry,
            signals: true,
            owes_sweep,
        })
    }

    /// Stores what `change` makes of the ledger, and returns its answer. It is called again after
    /// each collision. If it answers `None`, nothing is stored.
    pub(crate) async fn edit<T>(
        &mut self,
        mut change: impl FnMut(&mut Change<'_>) -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            match self.try_edit(&mut change).await? {
                Attempt::Stored(answer) => return Ok(Some(answer)),
                Attempt::Declined => return Ok(None),
                Attempt::Collided => {}
            }
        }
    }

    /// One try at that, for a change that depends on what has been read from the ledger's pages.
    pub(crate) async fn try_edit<T>(
        &mut self,
        change: impl FnOnce(&mut Change<'_>) -> Option<T>,
    ) -> Result<Attempt<T>> {
        self.token.0 += 1;
        let (reader, now) = (&self.reader, self.reader.now());
        let draws = Draws::new(&mut ids::rng());
        let turn = Turn::new(self.holder, self.token, now, &reader.group.settings, draws);
        let (ledger, rewrites) = (reader.ledger.clone(), mem::take(&mut self.rewrites));
        let mut next = Change { ledger, turn, cache: &reader.cache, rewrites, pages: None };
        next.ledger.note_unused_pages(if self.owes_sweep {
            u32::MAX as usize
        } else {
            self.wasted
        });
        let Some(answer) = change(&mut next) else { return Ok(Attempt::Declined) };
        let Change { mut ledger, cache, rewrites, pages, .. } = next;
        let pages = pages.or_else(|| ledger.update_pages(&turn, cache, Spill::NotDue, None));
        ledger.sign(&turn, if self.hungry { RECEIPT_HOLDER } else { NAME }, self.hungry);
        let whose = (&reader.stream, &reader.group, reader.partition);
        let swap = LedgerSwap::new(whose, reader.tag, ledger, pages.unwrap_or_default(), &turn)?;
        let (written, erasures) = (swap.new_pages(), reader.ledger.erasures());
        if self.swap(swap).await? {
            (self.contention, self.wasted, self.owes_sweep) = (None, 0, false);
            if self.signals {
                self.link.store.signal(&self.reader.stream);
            }
            return Ok(Attempt::Stored(answer));
        }
        (self.rewrites, self.wasted) = (rewrites, self.wasted + written);
        self.owes_sweep |= written > 0 && self.ledger.erasures() != erasures;
        let (since, tries) = self.contention.get_or_insert((Instant::now(), 0));
        *tries += 1;
        if tries.is_multiple_of(QUICK_TRIES) {
            if since.elapsed() > self.link.patience() {
                let why = "the change kept conflicting with consumers' writes; try again";
                return Err(self.error(ErrorKind::Unavailable, why));
            }
            sleep(Backoff::for_faults().next()).await;
        }
        Ok(Attempt::Collided)
    }

    /// Says whether `swap` was stored.
    async fn swap(&mut self, swap: LedgerSwap) -> Result<bool> {
        let (link, reader, write) = (self.link, &mut self.reader, swap.write());
        let mut sends = 0;
        let resolution = loop {
            let send = || {
                sends += 1;
                write.send(&*link.store, &reader.stream)
            };
            let answer = link.retry(send).await?;
            let resolution = swap.resolve(&reader.stream, &reader.group, answer);
            if let Some(resolution) = reader.unless_stale(link, resolution).await? {
                break resolution;
            }
        };
        let (landed, (tag, ledger)) = match resolution {
            Resolution::Applied => (Some(true), swap.into_stored(&mut reader.cache)),
            Resolution::Replaced { landed, tag, ledger } => (landed, (tag, *ledger)),
        };
        (reader.tag, reader.stored_epoch, reader.ledger) = (tag, ledger.epoch(), ledger);
        if reader.ledger.epoch() > reader.group.epoch {
            reader.reload(link).await?;
        }
        reader.ledger.align(&reader.group, reader.partition, reader.floor);
        landed.or((sends == 1).then_some(false)).ok_or_else(|| {
            reader.error(
                ErrorKind::OutcomeUnknown,
                "the reply was lost; check whether the change was made before you try again",
            )
        })
    }

    /// Sees to it that the stored ledger is of the group's epoch, by whoever's hand.
    pub(crate) async fn catch_up(&mut self) -> Result<()> {
        let epoch = self.group.epoch;
        while self.stored_epoch < epoch {
            self.try_edit(|_| Some(())).await?;
        }
        self.remove_spent().await?;
        self.tidy().await;
        Ok(())
    }

    /// Stores the dead letters of the events that are dying now.
    pub(crate) async fn copy_dying(&mut self) -> Result<()> {
        let known: Vec<_> = self.ledger.dying().map(|(standing, _)| standing.stage).collect();
        while self.ledger.dying().any(|(standing, _)| known.contains(&standing.stage)) {
            self.update_dead_letters(|_, _| true).await?;
        }
        Ok(())
    }

    /// Removes the dead letters that are spent now.
    pub(crate) async fn remove_spent(&mut self) -> Result<()> {
        let known = self.ledger.spent().clone();
        while !self.ledger.spent().is_disjoint(&known) {
            self.update_dead_letters(|_, _| false).await?;
        }
        Ok(())
    }

    /// Does one step of a consumer's work on the dead letters, since there may be no consumer.
    /// `ours` picks dying events by who failed them, and when.
    pub(crate) async fn update_dead_letters(
        &mut self,
        ours: impl Fn(HolderId, Micros) -> bool,
    ) -> Result<()> {
        let (link, LedgerReader { ledger, group, partition, floor, stream, .. }) =
            (self.link, &self.reader);
        let Some(step) = DeadLetterStep::of(ledger, group.id, *partition, *floor, ours) else {
            return Ok(());
        };
        // Somebody else may have copied an event, and a trim removed it.
        let progress = link.retry(|| step.run(&*link.store, stream)).await;
        if let Some(progress) = self.unless_stale(link, progress).await? {
            let note = |change: &mut Change<'_>| {
                progress.apply(&mut change.ledger, &change.turn);
                Some(())
            };
            self.edit(note).await?;
        }
        Ok(())
    }

    /// Moves to pages what its changes have left in the ledger, and does the upkeep that they call
    /// for. The changes stand whatever happens here, and consumers finish what is left.
    pub(crate) async fn tidy(&mut self) {
        for _ in 0..UPKEEP_STEPS {
            match self.tidy_once().await {
                Ok(Attempt::Declined) => return,
                Ok(_) => {}
                Err(error) => return tracing::debug!("pages are left to the consumers: {error}"),
            }
        }
    }

    async fn tidy_once(&mut self) -> Result<Attempt<()>> {
        let owed = self.ledger.has_upkeep_for(self.holder);
        if !owed && !self.ledger.is_heavy() {
            return Ok(Attempt::Declined);
        }
        self.update_pages(owed, Spill::All).await
    }

    /// Makes a step of upkeep if one is `owed`, and spills.
    pub(super) async fn update_pages(&mut self, owed: bool, spill: Spill) -> Result<Attempt<()>> {
        let link = self.link;
        let writable = |ledger: &Ledger, cache: &PageCache| ledger.missing_pages(cache, None, true);
        self.fill(link, writable).await?;
        let (mut done, erasures) = (None, self.ledger.erasures());
        let step = self.ledger.upkeep(&self.cache, ids::rng().u64(..));
        if let Some(step) = step.filter(|_| owed) {
            let pages = Pages::of(&self.group, self.partition);
            let result = link.retry(|| pages.keep_up(&*link.store, &self.stream, &step)).await;
            done = self.unless_stale(link, result).await?;
        }
        loop {
            self.fill(link, writable).await?;
            self.owes_sweep |= done.is_some() && self.ledger.erasures() != erasures;
            let update = |change: &mut Change<'_>| {
                let Change { ledger, turn, cache, pages, .. } = change;
                *pages = ledger.update_pages(turn, cache, spill, done.as_ref());
                pages.as_ref().filter(|pages| done.is_some() || pages.len() > 0).map(drop)
            };
            match self.try_edit(update).await? {
                Attempt::Collided => {}
                attempt => return Ok(attempt),
            }
        }
    }
}

impl Deref for Editor<'_> {
    type Target = LedgerReader;

    fn deref(&self) -> &LedgerReader {
        &self.reader
    }
}

impl DerefMut for Editor<'_> {
    fn deref_mut(&mut self) -> &mut LedgerReader {
        &mut self.reader
    }
}
