//! The load phase: after the faults have stopped, much is made to wait for long while healthy events
//! flow. Each step is held to a bound on its delays, and to a budget.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use rheo_core::{Event, HeldUp, Log, Order, Result};
use tokio::time::{Instant, advance, sleep};

use super::{
    behaviour::Behaviour,
    process::Process,
    producers::{LONG_WAIT, WAIT_SPREAD, long_wait, new_event},
    random::{one_in, pick, up_to},
    scenario::{GroupSettings, TYPES, Workload},
    world::{STREAM, Usage, World},
};
use crate::history::{
    Budget, Fact,
    Resource::{self, BytesWritten, LargestLedger, PagesRead, RowsRead},
};

/// How long an event that is free to go may wait. The slowest consumer needs about half of this for
/// the largest step.
const BOUND: Duration = Duration::from_secs(30);

/// With no write for this long, every consumer has polled, and has done what it found to do.
const QUIET: Duration = Duration::from_millis(2500);

/// Longer than a ledger remembers a consumer that has gone.
const HOLDER_MEMORY: Duration = Duration::from_secs(61);

/// Slow events in flight at a crash. One at a time, they would take more than twice the bound.
pub(super) const SLOW_EVENTS: usize = 96;

/// The appends that a flow of healthy events is made of.
const FLOW_APPENDS: u64 = 8;

/// What a consumer adds to a ledger by sharing a session. Its record as a holder has an id and two
/// times of 8 bytes each, a name of 7, two counters of 2 and a flag. And it gets a lease of its own
/// on its part of each append: an id, a time, a counter, 5 bytes of state and 4 for one range.
const SIBLING_BYTES: u64 = 36 + FLOW_APPENDS * 27;

/// The budgets leave room above the most that a seed has been seen to need, with the caps scaled down.
const fn budget(resource: Resource, fixed: u64, per_delivery: u64) -> Budget {
    Budget { resource, fixed, per_delivery }
}

/// While events fail, the ledger has those that are in flight, and a few reasons.
const FAILING: &[Budget] = &[budget(LargestLedger, 7000, 0), budget(RowsRead, 100, 20)];
const FREEING_A_KEY: &[Budget] = &[budget(RowsRead, 20, 4)];
const COMING_DUE: &[Budget] = &[budget(RowsRead, 100, 40), budget(PagesRead, 100, 20)];

/// Beside any number that wait, healthy events cost what they would alone.
const fn healthy_budgets(siblings: u64) -> [Budget; 4] {
    [
        budget(LargestLedger, 900 + siblings * SIBLING_BYTES, 0),
        budget(BytesWritten, 2000, 1500),
        budget(RowsRead, 20, 10),
        // A process that had no part in the last merge has yet to read its pages.
        budget(PagesRead, 100, 0),
    ]
}

/// The one group of such a run, and a client to feed it with.
struct Load<'a> {
    world: &'a Arc<World>,
    log: &'a Log,
    group: String,
    settings: GroupSettings,
}

pub(super) async fn apply(world: &Arc<World>) -> Result<()> {
    let Some(group) = world.groups().pop() else { return Ok(()) };
    let leaked = std::mem::take(&mut world.state().leaked);
    drop(leaked);
    let (process, log) = Process::new(world, false);
    let settings = world.state().groups[&group].settings.clone();
    let load = Load { world, log: &log, group, settings };
    load.until_quiet().await;
    advance(HOLDER_MEMORY).await;
    // A crashed operator's pause can land after the faults have ended.
    let admin = world.database.log();
    if admin.lag(STREAM, &load.group).await?.held_up() == Some(&HeldUp::Paused) {
        admin.resume_group(STREAM, &load.group).await?;
    }
    let result = match world.scenario.workload {
        Workload::Light => Ok(()),
        Workload::Backlog => load.backlog().await,
        Workload::Crashes => load.crashes().await,
    };
    process.kill();
    result
}

impl Load<'_> {
    async fn backlog(&self) -> Result<()> {
        let mut keys = Vec::new();
        match fastrand::u32(..5) {
            0 => self.step(FAILING, self.reject_many()).await?,
            1 => self.step(FAILING, self.stick_bursts()).await?,
            2 => self.step(&[], self.snooze_briefly()).await?,
            _ => keys = self.step(FAILING, self.stick_many()).await?,
        }
        // One key gets two parked events, with all the healthy ones between them.
        let (far, freed_at) = (Some("far"), LONG_WAIT / 2);
        let first = self.event(far, Behaviour::WaitUntil(freed_at));
        self.step(FAILING, self.append(vec![first], Vec::new())).await?;
        let parked = self.event(far, Behaviour::Succeed);
        self.step(FAILING, self.append(self.healthy(1), vec![parked])).await?;
        // The last few events that got stuck go to a page only once they have cost as much as one.
        self.step(FAILING, self.flow()).await?;
        self.step(&healthy_budgets(self.siblings()), self.flow()).await?;

        // A new process has to learn from the pages which keys are blocked.
        if one_in(2) {
            pick(&self.world.processes()).crash();
        }
        let keys = keys.iter().map(|key| Some(&**key)).filter(|_| one_in(4)).chain([far]);
        let later = keys.map(|key| self.event(key, Behaviour::Succeed)).collect();
        self.step(&[], self.append(self.healthy(1), later)).await?;

        self.skip_to(freed_at).await;
        self.step(FREEING_A_KEY, sleep(QUIET).map(Ok)).await?;
        self.skip_to(LONG_WAIT).await;
        self.step(COMING_DUE, self.drain(WAIT_SPREAD + BOUND * 2)).await
    }

    /// Many events, each of its own key, wait until different times. Returns their keys.
    async fn stick_many(&self) -> Result<Vec<String>> {
        let keys: Vec<_> = (0..pick(&[40, 80])).map(|n| format!("stuck{n}")).collect();
        let events = keys.iter().map(|key| self.event(Some(key), long_wait()));
        self.append(events.collect(), Vec::new()).await?;
        Ok(keys)
    }

    /// Healthy events widen the prefetch, and then the first of many with one key gets stuck.
    async fn stick_bursts(&self) -> Result<()> {
        for round in 0..4 {
            let key = format!("burst{round}");
            let mut events = self.healthy(16);
            events.push(self.event(Some(&key), long_wait()));
            let behind = (0..24).map(|_| self.event(Some(&key), Behaviour::Succeed));
            self.append(events, behind.collect()).await?;
        }
        Ok(())
    }

    /// Pages come due while they are being merged.
    async fn snooze_briefly(&self) -> Result<()> {
        let longest = (self.world.scenario.latency + Duration::from_millis(1)) * pick(&[20, 60]);
        for _ in 0..8 {
            let until = || Behaviour::WaitUntil(self.world.database.elapsed() + up_to(longest));
            self.append((0..12).map(|_| self.event(None, until())).collect(), Vec::new()).await?;
        }
        Ok(())
    }

    async fn reject_many(&self) -> Result<()> {
        let events = (0..80).map(|_| self.event(None, Behaviour::Reject));
        self.append(events.collect(), Vec::new()).await
    }

    async fn flow(&self) -> Result<()> {
        for _ in 0..FLOW_APPENDS {
            self.append(self.healthy(8), Vec::new()).await?;
        }
        Ok(())
    }

    /// How many consumers are running beside the first of each process.
    fn siblings(&self) -> u64 {
        let processes = self.world.processes();
        let consuming = processes.iter().filter(|it| !it.state().controls.is_empty()).count();
        self.world.consumers().saturating_sub(consuming) as u64
    }

    /// Kills every process again and again while its handlers are busy. Later, an event kills them.
    async fn crashes(&self) -> Result<()> {
        let world = self.world;
        let slow = |count| (0..count).map(|_| self.event(None, Behaviour::Slow)).collect();
        world.recorder.append(self.log, slow(SLOW_EVENTS)).await?;
        let kills = pick(&[2, 2, 3]);
        for _ in 0..kills {
            let deliveries = world.state().deliveries;
            self.until(BOUND, async || Ok(world.state().deliveries > deliveries)).await?;
            sleep(world.scenario.lease / 4).await;
            world.processes().iter().for_each(|process| process.crash());
        }
        self.step(&[], self.drain(BOUND)).await?;
        // By the third kill an event can have a process to itself, and is then rightly blamed.
        let alone = if kills > 2 { world.scenario.processes } else { 0 };
        let blamed = self.blamed().await?;
        if blamed.len() > alone {
            world.recorder.broke(format_args!("{blamed:?} were blamed for {kills} kills"));
        }

        let mut events: Vec<_> = slow(pick(&[0, 4, 20]));
        events.push(self.event(None, Behaviour::Kill));
        fastrand::shuffle(&mut events);
        world.recorder.append(self.log, events).await?;
        self.drain(BOUND * 4).await?;
        for id in self.blamed().await?.iter().filter(|id| !blamed.contains(id)) {
            world.recorder.broke(format_args!("{id:?} was blamed for another event's crash"));
        }
        Ok(())
    }

    /// The ids of the harmless events among the dead letters.
    async fn blamed(&self) -> Result<Vec<String>> {
        let dead = self.log.dead_letters(STREAM, &self.group).await?.into_iter();
        let harmless = dead.filter(|dead| Behaviour::of(dead) == Behaviour::Slow);
        Ok(harmless.map(|dead| dead.id().to_owned()).collect())
    }

    /// Does `work`, lets the consumers finish, and records that time for the checker.
    async fn step<T>(
        &self,
        budgets: &[Budget],
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (world, began) = (self.world, self.world.recorder.now());
        world.state().usage = Usage::default();
        let result = work.await?;
        self.until_quiet().await;
        let (group, bound) = (|| self.group.clone(), self.extended(BOUND).as_nanos() as u64);
        world.recorder.record(Fact::Healthy { group: group(), began, bound });
        for &budget in budgets {
            let amount = world.state().usage.of(budget.resource);
            world.recorder.record(Fact::Used { group: group(), began, amount, budget });
        }
        Ok(result)
    }

    /// Appends events that are `free` to go and others `behind` a stuck key, and waits for the first.
    async fn append(&self, mut free: Vec<Event>, mut behind: Vec<Event>) -> Result<()> {
        if self.settings.order == Order::Any {
            free.append(&mut behind);
        }
        let world = self.world;
        world.state().awaited = free.iter().map(|event| event.id().to_owned()).collect();
        free.append(&mut behind);
        world.recorder.append(self.log, free).await?;
        self.until(BOUND, async || Ok(world.state().awaited.is_empty())).await
    }

    async fn drain(&self, limit: Duration) -> Result<()> {
        let log = self.world.database.log();
        self.until(limit, async || Ok(log.lag(STREAM, &self.group).await?.lag() == 0)).await
    }

    /// Gives up after `limit`, and leaves it to the checker to say what was late.
    async fn until(&self, limit: Duration, done: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let (deadline, mut pause) =
            (Instant::now() + self.extended(limit), Duration::from_millis(5));
        while Instant::now() < deadline && !done().await? {
            sleep(pause).await;
            pause = (pause * 2).min(self.world.scenario.lease / 8);
        }
        Ok(())
    }

    async fn until_quiet(&self) {
        let (started, mut seen) = (Instant::now(), None);
        let writes = || self.world.state().writes;
        while seen.replace(writes()) != Some(writes()) || self.world.state().open_tasks > 0 {
            if started.elapsed() > BOUND * 4 {
                return self.world.recorder.broke("the consumers do not stop writing");
            }
            sleep(QUIET.max(self.world.scenario.lease * 3)).await;
        }
    }

    /// Every wait is longer by as much as the database's clock has been set back.
    fn extended(&self, time: Duration) -> Duration {
        time + self.world.state().clock_set_back
    }

    /// Goes to just before this time into the run, without the polls on the way.
    async fn skip_to(&self, time: Duration) {
        advance(time.saturating_sub(self.world.database.elapsed() + up_to(QUIET / 2))).await;
    }

    fn healthy(&self, count: usize) -> Vec<Event> {
        let keyed = |event: Event| event.clone().with_key(event.id());
        (0..count).map(|_| keyed(self.event(None, Behaviour::Succeed))).collect()
    }

    fn event(&self, key: Option<&str>, behaviour: Behaviour) -> Event {
        new_event(self.world, self.settings.only.unwrap_or(TYPES[0]), key, behaviour)
    }
}
