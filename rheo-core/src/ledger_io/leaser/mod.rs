//! Leases one partition's events under receipts, and settles them.

mod plan;

use std::time::Duration;

use plan::{Lack, Plan, Planner};
use tokio::time::{Instant, sleep};

use super::{Attempt, Editor, Fetch, search_parked};
use crate::{
    ErrorKind, Result,
    backoff::Backoff,
    catalog::Group,
    ledger::{
        Action, Draws, Grant, HANDOVER, Ledger, Now, Outcome, PageCache, ReceiptLeases, Settled,
        Settlement, Spill, Stage, Token, Turn,
    },
    link::{Link, View, diverged, outran, went_backwards},
    model::{
        ids,
        time::{self, Micros},
    },
    telemetry::GroupMetrics,
};

/// Payload bytes in one read, and the bytes in the buffer past which only a claim that has nothing
/// to go on reads more.
const READ_BYTES: usize = 2 << 20;

/// Reads for one try at a swap: a search, the lowest records, the event before the cursor, and one that
/// was handed back. A claim can always go on with those, however large the events are.
const READS: u32 = 4;

/// Lost races after which a step gives up its claim, so that its verdicts and other partitions go on.
const CLAIM_TRIES: u32 = 4;

/// How long a dying event is left to the holder that failed it. After that, anybody copies it.
const COPY_GRACE: Micros = 2_000_000;

/// An [`Editor`] that also claims. It lives for as long as its group is being received from.
///
/// Its dispatcher shows it each snapshot, asks how much it could [`offer`](Self::offer), and has it
/// make a [`step`](Self::step). Unlike a consumer, it holds no lease and prefetches nothing.
#[derive(Debug)]
pub(crate) struct Leaser<'a> {
    editor: Editor<'a>,
    planner: Planner,
    /// The latest version of the ledger that has been seen.
    version: u64,
    /// The link's count of faults and the ledger's of erasures. If either changes, the buffer is void.
    buffer_stamp: (u64, u64),
    /// The time up to which what comes due has been looked for.
    looked_at: Now,
    pause: Backoff,
    metrics: GroupMetrics,
}

/// What a step is to claim.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) count: usize,
    /// Whether it is after suspects, each of which will go to a receiver of its own.
    pub(crate) solo: bool,
}

/// What a step did.
#[derive(Debug)]
pub(crate) struct Stepped {
    /// The answer to each settlement.
    pub(crate) answers: Vec<Settled>,
    pub(crate) grants: Vec<Grant>,
    /// What the grants' receipts say.
    pub(crate) token: Token,
    pub(crate) epoch: u64,
    /// Nobody else gets them before this.
    pub(crate) lease_ends: Instant,
    /// No receiver may be given them after this.
    pub(crate) hand_over_by: Instant,
    /// Whether another step might claim more at once.
    pub(crate) more: bool,
}

impl<'a> Leaser<'a> {
    pub(crate) fn new(link: &'a Link, view: &View, group: &Group, partition: u32) -> Result<Self> {
        let mut editor = Editor::new(link, view, group, partition)?;
        editor.hungry = true;
        Ok(Self {
            planner: Planner::new(view.head(partition)),
            version: editor.ledger.version(),
            buffer_stamp: (link.faults(), editor.ledger.erasures()),
            looked_at: editor.now(),
            // The first is about one commit.
            pause: Backoff::new(Duration::from_millis(2), Duration::from_millis(100))
                .with_rng(ids::rng()),
            metrics: GroupMetrics::new(&view.stream.name, &group.name),
            editor,
        })
    }

    /// Takes in a snapshot that was asked for after its last call.
    pub(crate) fn observe(&mut self, view: &View) -> Result<()> {
        let known = self.version;
        self.editor.adopt(view)?;
        self.check()?;
        let (partition, had) = (self.editor.partition, self.planner.head);
        if view.head(partition) < had {
            let evidence = format_args!("partition {partition} has lost events up to {had}");
            return Err(diverged(&view.stream, evidence));
        }
        (self.planner.head, self.planner.timed_after) = (view.head(partition), known);
        Ok(())
    }

    /// Refuses a ledger that cannot be the latest. The editor, reloading, takes whichever it finds.
    fn check(&mut self) -> Result<()> {
        let Self { editor, planner, .. } = self;
        if editor.ledger.version() < self.version {
            return Err(went_backwards(&editor.stream, &editor.group, editor.partition));
        }
        if editor.ledger.epoch() > editor.group.epoch {
            return Err(outran(&editor.stream, &editor.group, editor.partition));
        }
        self.version = editor.ledger.version();
        // Whoever moved the cursor had seen the log reach that far.
        planner.head = planner.head.max(editor.ledger.cursor() - 1);
        let stamp = (editor.link.faults(), editor.ledger.erasures());
        if std::mem::replace(&mut self.buffer_stamp, stamp) != stamp {
            planner.distrust();
        }
        planner.verify(editor)
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.editor.ledger
    }

    pub(crate) fn receipt_leases(&self) -> ReceiptLeases {
        self.editor.ledger.receipt_leases()
    }

    /// How many events are known to lie beyond the cursor.
    pub(crate) fn fresh(&self) -> u64 {
        (self.planner.head + 1).saturating_sub(self.editor.ledger.cursor())
    }

    /// Whether its next claim would create the ledger. Unlike any other swap, that succeeds for a
    /// group that has been deleted.
    pub(crate) fn would_create_ledger(&self) -> bool {
        self.editor.tag.is_none() && self.fresh() > 0
    }

    /// The most that a claim could find now.
    pub(crate) fn offer(&mut self, solo: bool) -> usize {
        self.looked_at = self.editor.now();
        self.planner.forget_old(self.looked_at);
        match solo {
            _ if self.editor.group.paused => 0,
            true if !self.has_lone_suspect() => 0,
            false if !self.editor.set_back && !self.editor.ledger.may_have_due(self.looked_at) => {
                self.fresh().try_into().unwrap_or(usize::MAX)
            }
            _ => usize::MAX,
        }
    }

    /// When time alone next changes what it can offer.
    pub(crate) fn wake_at(&self) -> Option<Instant> {
        let next = self.editor.ledger.next_change(self.looked_at.earliest);
        next.map(|time| self.editor.clock.reaches(time))
    }

    pub(crate) fn has_lone_suspect(&self) -> bool {
        let Self { editor, planner, .. } = self;
        let is_ready = |paged| editor.ledger.has_lone_suspect(&self.turn(), planner.head, paged);
        editor.ledger.has_suspects()
            && !editor.group.paused
            && editor.ledger.paged_keys(&editor.cache).is_some_and(is_ready)
    }

    /// Whether a lease looks overdue, but only a newer reading of the clock can tell.
    pub(crate) fn awaits_clock(&self) -> bool {
        self.editor.ledger.awaits_clock(&self.turn())
    }

    /// A turn for asking questions of the ledger, and not for changing it.
    fn turn(&self) -> Turn<'_> {
        let (editor, draws) = (&self.editor, Draws::new(&mut fastrand::Rng::with_seed(0)));
        let turn =
            Turn::new(editor.holder, Token::default(), editor.now(), &editor.group.settings, draws);
        Turn { timed_after: self.planner.timed_after, ..turn }
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.planner.buffer.bytes()
    }

    pub(crate) fn empty_buffer(&mut self) {
        self.planner.buffer.forget_before(Micros::MAX);
    }

    /// Stores `settlements` and a claim with one swap, unless neither changes anything.
    pub(crate) async fn step(&mut self, settlements: &[Settlement], ask: Ask) -> Result<Stepped> {
        let (link, began, token) =
            (self.editor.link, Instant::now(), Token::for_receipts(&mut ids::rng()));
        self.editor.contention = None;
        // Others may be waiting for an event that comes back, or for a key that is freed.
        let ordered = self.editor.ledger.order() != crate::Order::Any;
        self.editor.signals = settlements.iter().any(|it| match &it.action {
            Action::End(outcome) => ordered || *outcome != Outcome::Ack,
            Action::Extend(_) => false,
        });
        let (mut reads, mut collisions) = (0, 0);
        loop {
            let claims = ask.count > 0 && collisions < CLAIM_TRIES;
            let (claiming, writing) =
                (claims.then(|| self.editor.now()), self.planner.lacked_pages);
            let missing =
                |ledger: &Ledger, cache: &PageCache| ledger.missing_pages(cache, claiming, writing);
            self.editor.fill(link, missing).await?;
            self.check()?;
            // Reading pages can bring a newer catalogue.
            let count = if claims && !self.editor.group.paused { ask.count } else { 0 };
            let ask = Ask { count, ..ask };

            let (made_at, lease) = (Instant::now(), self.editor.group.settings.lease);
            let may_read = reads == 0 || reads < READS && self.buffered_bytes() < READ_BYTES;
            let mut plan = Plan::new(&self.editor, token, may_read);
            let attempt = self.editor.try_edit(|change| {
                self.planner.prepare(change, settlements, ask, &mut plan).then_some(())
            });
            match attempt.await {
                Ok(Attempt::Stored(())) => {
                    self.planner.stored(&plan, ask);
                    self.pause.reset();
                    self.editor.set_back = false;
                    self.version = self.version.max(self.editor.ledger.version());
                    self.metrics.swapped(&plan.intents, plan.grants.len(), began.elapsed());
                }
                Ok(Attempt::Declined) => {
                    if let Some(lack) = plan.lack.take().filter(|_| reads < READS) {
                        self.read(lack).await?;
                        reads += 1;
                        continue;
                    }
                }
                Ok(Attempt::Collided) => {
                    self.planner.collided(&plan);
                    self.metrics.collided();
                    (reads, collisions) = (0, collisions + 1);
                    if collisions.is_multiple_of(CLAIM_TRIES) {
                        sleep(self.pause.next()).await;
                    }
                    continue;
                }
                // The editor can fail while it loads a new catalogue, after the swap has landed.
                Err(error) if self.ledger().bears(self.editor.holder, plan.swap) == Some(true) => {
                    return Err(error.reworded(ErrorKind::OutcomeUnknown, error.to_string()));
                }
                Err(error) => return Err(error),
            }
            let Plan { answers, mut grants, epoch, more, .. } = plan;
            // A seek may have come to light while the swap was out.
            let leases = self.receipt_leases();
            grants.retain(|grant| leases.since(token, grant.record.sequence()).is_some());
            let (lease_ends, more) =
                (made_at + time::duration(lease), more || collisions >= CLAIM_TRIES);
            let hand_over_by = made_at + time::duration(lease.min(HANDOVER));
            return Ok(Stepped { answers, grants, token, epoch, lease_ends, hand_over_by, more });
        }
    }

    async fn read(&mut self, lack: Lack) -> Result<()> {
        let editor = &mut self.editor;
        let (link, partition) = (editor.link, editor.partition);
        let (store, stream) = (&*link.store, &editor.stream);
        let read = match lack {
            Lack::Records(wanted, redriven) => {
                let fetch = Fetch::new(partition, wanted);
                let fetch = fetch.with_copies(editor.group.id, &redriven, editor.floor);
                let records = link.retry(|| fetch.run(store, stream, READ_BYTES)).await;
                records.map(|records| (records, Vec::new()))
            }
            Lack::Searches(searches) => {
                let search = || search_parked(store, stream, partition, &searches, READ_BYTES);
                link.retry(search).await.map(|searched| (searched.records, searched.found))
            }
        };
        let read = editor.unless_stale(link, read).await?;
        // What was read before a fault goes now, and not along with what has just been read.
        self.check()?;
        if let Some((records, found)) = read {
            self.planner.buffer.add(records, self.editor.now().earliest);
            self.planner.buffer.add_found(found);
        }
        Ok(())
    }

    /// Makes a step of copying dying events, and says whether there was one to make.
    pub(crate) async fn update_dead_letters(&mut self) -> Result<bool> {
        let (own, now) = (self.editor.holder, self.editor.now());
        let ours = move |by, at: Micros| by == own || at.saturating_add(COPY_GRACE) <= now.earliest;
        let dying = |ledger: &Ledger| -> u64 {
            let dying = ledger
                .dying()
                .filter(|(it, _)| matches!(it.stage, Stage::Dying { by, at, .. } if ours(by, at)));
            dying.map(|(_, sequences)| sequences.len()).sum()
        };
        let before = dying(self.ledger());
        if before == 0 && self.ledger().spent().is_empty() {
            return Ok(false);
        }
        self.check()?;
        self.editor.contention = None;
        self.editor.update_dead_letters(ours).await?;
        self.metrics.copied(before.saturating_sub(dying(self.ledger())));
        Ok(true)
    }

    /// Makes a step of upkeep on the pages, and says whether there was one to make.
    pub(crate) async fn keep_up(&mut self) -> Result<bool> {
        let turn = self.turn();
        if self.ledger().upkeep_at(&turn).is_none_or(|at| at > turn.now.earliest) {
            return Ok(false);
        }
        self.check()?;
        (self.editor.contention, self.editor.signals) = (None, false);
        Ok(matches!(self.editor.update_pages(true, Spill::NotDue).await?, Attempt::Stored(())))
    }
}
