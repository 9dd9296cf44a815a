//! Taking leases back.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::awaitable;
use crate::{
    Result,
    ledger::{Ledger, Turn},
    ledger_io::{Change, Editor},
    link::Link,
    model::time::{self, Micros},
};

/// Leases about to be taken back, from [`Log::reclaim`](crate::Log::reclaim). Await it for the
/// number of events that they held.
#[derive(Clone, Debug)]
#[must_use = "nothing is taken back until this is awaited"]
pub struct Reclaim {
    link: Arc<Link>,
    stream: String,
    group: String,
    consumer: Option<String>,
    idle: Option<Micros>,
    dry_run: bool,
}

impl Reclaim {
    pub(crate) fn new(link: Arc<Link>, stream: &str, group: &str) -> Self {
        let (stream, group) = (stream.to_owned(), group.to_owned());
        Self { link, stream, group, consumer: None, idle: None, dry_run: false }
    }

    /// Only those of consumers with this name.
    pub fn consumer(mut self, name: impl Into<String>) -> Self {
        self.consumer = Some(name.into());
        self
    }

    /// Only those that were taken at least this long ago, renewed or not.
    pub fn idle(mut self, idle: Duration) -> Self {
        self.idle = Some(time::micros(idle));
        self
    }

    /// Counts the events, and changes nothing.
    pub async fn dry_run(mut self) -> Result<u64> {
        self.dry_run = true;
        self.await
    }

    async fn run(self, link: Arc<Link>) -> Result<u64> {
        let (view, group) = link.group_view(&self.stream, &self.group).await?;
        let mut total = 0;
        for partition in view.partitions() {
            let mut events = 0;
            let reclaim = |change: &mut Change<'_>| {
                events = self.take_from(&mut change.ledger, &change.turn);
                (events > 0 && !self.dry_run).then_some(())
            };
            Editor::new(&link, &view, &group, partition)?.edit(reclaim).await?;
            total += events;
        }
        Ok(total)
    }

    fn take_from(&self, ledger: &mut Ledger, turn: &Turn<'_>) -> u64 {
        let named =
            ledger.holders().iter().filter(|(_, it)| Some(&it.name) == self.consumer.as_ref());
        let named: BTreeSet<_> = named.map(|(&id, _)| id).collect();
        ledger.reclaim(turn, |holder, since| {
            (self.consumer.is_none() || named.contains(&holder))
                && self
                    .idle
                    .is_none_or(|idle| turn.now.earliest.saturating_sub(since).max(0) >= idle)
        })
    }
}

awaitable!(Reclaim => u64);
