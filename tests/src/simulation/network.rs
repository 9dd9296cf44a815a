//! A process's way to the database, on which calls are delayed, refused and left unanswered.

use std::{sync::Arc, time::Duration};

use rheo_core::{
    Error, ErrorKind, Result,
    store::{MemoryStore, StreamRef},
};
use tokio::time::{Instant, sleep};

use super::{
    database::at_once,
    process::Process,
    random::{one_in, percent, up_to, wait},
    scenario::Workload,
    world::World,
};

/// Calls by one process in one second that count as a hot loop. A whole light run makes about
/// 150, and a loop that waits for nothing but a quick reply makes more than this.
const HOT_LOOP: u32 = 1500;

#[derive(Debug)]
pub(super) struct Network(pub(super) Arc<Process>);

fn unavailable() -> Error {
    Error::new(ErrorKind::Unavailable, "the database is out of reach")
}

pub(super) fn unknown() -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "the database did not answer")
}

impl Network {
    pub(super) fn world(&self) -> &Arc<World> {
        &self.0.world
    }

    pub(super) fn store(&self) -> &MemoryStore {
        &self.world().database.store
    }

    /// Whether a fault with this rate occurs now.
    pub(super) fn occurs(&self, rate: u32) -> bool {
        let occurs = rate > 0 && percent(rate);
        self.world().state().faults += u64::from(occurs);
        occurs
    }

    pub(super) async fn transit(&self) {
        let world = self.world();
        let slow = self.occurs(world.rates().slow / 2);
        // A call can arrive after its process has died, so the drain must wait for it.
        let _task = slow.then(|| world.begin_task());
        wait(up_to(if slow { world.scenario.lease * 2 } else { world.scenario.latency })).await;
    }

    /// Takes a call as far as the database.
    pub(super) async fn send(&self) -> Result<()> {
        self.0.unfrozen().await;
        self.count();
        // The error is fatal, so that the dead process's background tasks end too.
        if !self.0.is_alive() {
            return Err(Error::new(ErrorKind::Closed, "the process is dead"));
        }
        self.transit().await;
        let cut_off = Instant::now() < self.0.state().unreachable_until;
        if cut_off || self.occurs(self.world().rates().refused) {
            self.0.unfrozen().await;
            return Err(unavailable());
        }
        Ok(())
    }

    pub(super) async fn reply<T>(&self, answer: Result<T>) -> Result<T> {
        self.transit().await;
        self.0.unfrozen().await;
        answer
    }

    fn count(&self) {
        self.world().state().calls += 1;
        let most = HOT_LOOP * if self.world().scenario.workload == Workload::Light { 1 } else { 4 };
        let (now, mut state) = (Instant::now(), self.0.state());
        let (since, calls) = state.recent_calls;
        state.recent_calls =
            if now < since + Duration::from_secs(1) { (since, calls + 1) } else { (now, 1) };
        if state.recent_calls.1 == most {
            drop(state);
            self.0.recorder.broke(format_args!("a hot loop: {most} calls in {:?}", now - since));
            self.0.kill();
        }
    }

    pub(super) async fn read<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.send().await?;
        let lost = self.occurs(self.world().rates().unanswered);
        self.reply(if lost { Err(unavailable()) } else { at_once(call) }).await
    }

    pub(super) async fn write<T>(
        &self,
        stream: &StreamRef,
        apply: impl FnOnce(&World, &StreamRef) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send().await?;
        let (world, rates) = (self.world(), self.world().rates());
        world.state().writes += 1;
        let answer = if self.occurs(rates.late) {
            let (world, stream, task) = (world.clone(), stream.clone(), world.begin_task());
            tokio::spawn(async move {
                sleep(up_to(world.scenario.lease * if one_in(2) { 3 } else { 1 } / 2)).await;
                drop((apply(&world, &stream), task));
            });
            Err(unknown())
        } else if self.occurs(rates.unanswered) {
            drop((!one_in(3)).then(|| apply(world, stream)));
            Err(unknown())
        } else {
            apply(world, stream)
        };
        self.reply(answer).await
    }

    /// Sends the commit of a transaction. Says whether it takes effect, and what the client is told.
    pub(super) async fn commit(&self) -> (bool, Result<()>) {
        match self.send().await {
            Ok(()) if self.occurs(self.world().rates().unanswered) => (!one_in(3), Err(unknown())),
            sent => (sent.is_ok(), sent),
        }
    }

    /// Drops some of the rows at the end, but never the first. Says whether it did.
    pub(super) fn cut_short<T>(&self, rows: &mut Vec<T>) -> bool {
        let cut = rows.len() > 1 && self.occurs(self.world().rates().cut_short);
        if cut {
            rows.truncate(fastrand::usize(1..rows.len()));
        }
        cut
    }
}
