//! Changes a ledger from outside any consumer.

use tokio::time::{Instant, sleep};

use super::{
    dead_letters::DeadLetterStep,
    swap::{LedgerSwap, Resolution},
};
use crate::{
    Error, ErrorKind, Result,
    backoff::Backoff,
    catalog::Group,
    ledger::{Draws, HOLDER_MEMORY, Ledger, Now, Token, Turn},
    link::{Clock, Link, SIGHTINGS, View},
    model::{
        ids::{self, HolderId},
        time::Micros,
    },
    store::{Ledgers, StreamRef, Tag},
};

/// What an editor is called among a ledger's holders.
const NAME: &str = "operator";

/// Collisions that are answered at once. Each brings the latest ledger, which a pause would waste.
const QUICK_TRIES: u32 = 16;

/// One group's ledger for one partition, kept up to date through its own swaps and their conflicts.
///
/// It signs each swap as a consumer does, so a change whose reply was lost is never made twice.
#[derive(Debug)]
pub(crate) struct Editor<'a> {
    link: &'a Link,
    stream: StreamRef,
    partition: u32,
    clock: Clock,
    token: Token,
    tag: Option<Tag>,
    /// The epoch of the ledger as it is stored, before it was aligned.
    stored_epoch: u64,
    pub(crate) holder: HolderId,
    pub(crate) group: Group,
    pub(crate) floor: u64,
    pub(crate) ledger: Ledger,
}

impl<'a> Editor<'a> {
    pub(crate) fn new(link: &'a Link, view: &View, group: &Group, partition: u32) -> Result<Self> {
        let ((tag, mut ledger), floor) =
            (view.stored_ledger(group, partition)?, view.catalog.floor(partition));
        let stored_epoch = ledger.epoch;
        ledger.align(group, partition, floor);
        Ok(Self {
            link,
            stream: view.stream.clone(),
            partition,
            clock: view.clock,
            token: Token::default(),
            tag,
            stored_epoch,
            holder: HolderId::random(),
            group: group.clone(),
            floor,
            ledger,
        })
    }

    pub(crate) fn now(&self) -> Now {
        self.clock.at(Instant::now())
    }

    /// Stores what `change` makes of the ledger, and returns its answer. It is called again after
    /// each collision. If it answers `None`, nothing is stored.
    pub(crate) async fn edit<T>(
        &mut self,
        mut change: impl FnMut(&mut Ledger, &Turn<'_>) -> Option<T>,
    ) -> Result<Option<T>> {
        self.edit_knowing(|_, ledger, turn| change(ledger, turn)).await
    }

    /// Sees to it that the stored ledger is of the group's epoch, by whoever's hand.
    pub(crate) async fn catch_up(&mut self) -> Result<()> {
        let epoch = self.group.epoch;
        self.edit_knowing(|stored, _, _| (stored < epoch).then_some(())).await.map(drop)
    }

    async fn edit_knowing<T>(
        &mut self,
        mut change: impl FnMut(u64, &mut Ledger, &Turn<'_>) -> Option<T>,
    ) -> Result<Option<T>> {
        let began = Instant::now();
        for tries in 1u32.. {
            self.token.0 += 1;
            let now = self.now();
            let draws = Draws::new(&mut ids::rng());
            let turn = Turn::new(self.holder, self.token, now, &self.group.settings, draws);
            let mut next = self.ledger.clone();
            let Some(answer) = change(self.stored_epoch, &mut next, &turn) else { return Ok(None) };
            next.sign(&turn, NAME, false);
            let swap = LedgerSwap::new(self.group.id, self.partition, self.tag, next, &turn);
            if self.swap(swap, now.latest).await? {
                self.link.store.signal(&self.stream);
                return Ok(Some(answer));
            }
            if tries.is_multiple_of(QUICK_TRIES) {
                if began.elapsed() > self.link.patience() {
                    break;
                }
                sleep(Backoff::for_faults().next()).await;
            }
        }
        Err(self.error(ErrorKind::Unavailable, "its consumers won every race for it; try again"))
    }

    /// Says whether `swap`, which was signed at `signed`, was stored.
    async fn swap(&mut self, swap: LedgerSwap, signed: Micros) -> Result<bool> {
        let Resolution::Replaced { landed, tag, ledger } = self.send(&swap).await? else {
            (self.tag, self.ledger) = swap.into_stored();
            self.stored_epoch = self.ledger.epoch;
            return Ok(true);
        };
        (self.tag, self.stored_epoch, self.ledger) = (tag, ledger.epoch, *ledger);
        let recent = self.now().latest - signed < HOLDER_MEMORY;
        if self.ledger.epoch > self.group.epoch {
            self.reload().await?;
        }
        self.ledger.align(&self.group, self.partition, self.floor);
        landed.or(recent.then_some(false)).ok_or_else(|| {
            self.error(ErrorKind::OutcomeUnknown, "the reply was lost; look before you try again")
        })
    }

    /// Sends `swap` until its answer is definite, and until any sign of divergence has lasted.
    async fn send(&mut self, swap: &LedgerSwap) -> Result<Resolution> {
        let (write, mut rest, mut sightings) = (swap.write(), Backoff::for_faults(), 1);
        loop {
            let answer = self.link.retry(|| write.send(&*self.link.store, &self.stream)).await?;
            match swap.resolve(&self.stream, &self.group, answer) {
                Err(error) if error.kind() == ErrorKind::Diverged && sightings < SIGHTINGS => {
                    // This fails if the ledger has gone with its group.
                    self.reload().await?;
                    sightings += 1;
                    sleep(rest.next()).await;
                }
                resolution => return resolution,
            }
        }
    }

    async fn reload(&mut self) -> Result<()> {
        let view = self.link.view_of(&self.stream, Ledgers::Group(self.group.id)).await?;
        let Some(group) = view.catalog.groups.iter().find(|it| it.id == self.group.id) else {
            return Err(self.error(ErrorKind::NotFound, "the group has been deleted"));
        };
        let fresh = Self::new(self.link, &view, group, self.partition)?;
        *self = Self { holder: self.holder, token: self.token, ..fresh };
        Ok(())
    }

    /// Does one step of a consumer's work on the dead letters, since there may be no consumer, and
    /// says whether there was any. `ours` picks dying events by who failed them, and when.
    pub(crate) async fn update_dead_letters(
        &mut self,
        ours: impl Fn(HolderId, Micros) -> bool,
    ) -> Result<bool> {
        let Some(step) =
            DeadLetterStep::of(&self.ledger, self.group.id, self.partition, self.floor, ours)
        else {
            return Ok(false);
        };
        match self.link.retry(|| step.run(&*self.link.store, &self.stream)).await {
            Ok(copied) => {
                let note = |ledger: &mut Ledger, _: &Turn<'_>| {
                    copied.apply(ledger);
                    Some(())
                };
                self.edit(note).await?;
            }
            // Somebody else may have copied the event, and a trim removed it.
            Err(error) if error.kind() == ErrorKind::Diverged => {
                let before = (self.tag, self.floor);
                self.reload().await?;
                if before == (self.tag, self.floor) {
                    return Err(error);
                }
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn error(&self, kind: ErrorKind, why: &str) -> Error {
        let (group, stream, partition) = (&self.group.name, &self.stream.name, self.partition);
        let what = format!("partition {partition} of group {group:?} of stream {stream:?}");
        Error::new(kind, format!("changing {what}: {why}"))
    }
}
