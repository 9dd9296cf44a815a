//! Changing a group under its live consumers: seeks, pauses and new settings.
//!
//! Each swaps the catalogue, under a new epoch, and then writes every ledger. A consumer's next
//! swap therefore collides, and it reloads the catalogue before it claims or settles anything.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{
    GroupInfo, awaitable,
    settings::{Given, settings_methods},
};
use crate::{
    ErrorKind, Filter, Order, Result, Start,
    catalog::{Group, Origin},
    ledger_io::{Editor, LedgerReader},
    link::{Link, View},
    store::Ledgers,
};

/// Ledgers that are written at once.
const WRITERS: usize = 4;

/// What a seek did, or would do. With a filter, parked keys or a lost page, both counts are
/// estimates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sought {
    /// Events that the group was done with, and gets again.
    pub replayed: u64,
    /// Events that it had not settled, and now never gets.
    pub skipped: u64,
}

/// A seek about to be made, from [`Log::seek_group`](crate::Log::seek_group). Await it.
#[derive(Clone, Debug)]
#[must_use = "the group stays where it is until this is awaited"]
pub struct SeekGroup {
    link: Arc<Link>,
    stream: String,
    group: String,
    to: Start,
    dry_run: bool,
}

impl SeekGroup {
    pub(crate) fn new(link: Arc<Link>, stream: &str, group: &str, to: Start) -> Self {
        Self { link, stream: stream.to_owned(), group: group.to_owned(), to, dry_run: false }
    }

    /// Says what it would do, and changes nothing.
    pub async fn dry_run(mut self) -> Result<Sought> {
        self.dry_run = true;
        self.await
    }

    async fn run(self, link: Arc<Link>) -> Result<Sought> {
        loop {
            let (view, group) = link.group_view(&self.stream, &self.group).await?;
            if !self.dry_run {
                copy_dying(&link, &view, &group).await?;
            }
            let targets = link.resolve(&view, &self.to).await?;
            let (mut sought, mut next) = (Sought::default(), group.clone());
            // After a restore a ledger can be ahead of the catalogue, and a seek is the remedy.
            for partition in view.partitions() {
                next.epoch = next.epoch.max(view.ledger(&group, partition)?.1.epoch());
            }
            next.begin_epoch(&self.stream)?;
            for (partition, target) in view.partitions().zip(targets) {
                let Some(skipped) = target else { continue };
                let (mut reader, head) =
                    (LedgerReader::new(&view, &group, partition)?, view.head(partition));
                let left_behind = count_through(&link, &mut reader, skipped).await?;
                let still_to_do =
                    count_through(&link, &mut reader, head).await?.saturating_sub(left_behind);
                sought.skipped += left_behind;
                sought.replayed += (head - skipped).saturating_sub(still_to_do);
                next.origins[partition as usize] = Origin { skipped, epoch: next.epoch };
            }
            if self.dry_run
                || replace(&link, &view, &next).await?
                || landed(&link, &view, &next).await?
            {
                return Ok(sought);
            }
        }
    }
}

awaitable!(SeekGroup => Sought);

/// Stores the dead letters that are on their way, since a seek gives up the others. A seek is also the
/// remedy for events that are missing, so those do not stop it.
async fn copy_dying(link: &Link, view: &View, group: &Group) -> Result<()> {
    for partition in view.partitions() {
        match Editor::new(link, view, group, partition)?.copy_dying().await {
            Err(error) if error.kind() == ErrorKind::Diverged => {}
            copied => copied?,
        }
    }
    Ok(())
}

/// The most events up to `last` that can be unsettled. A seek is the remedy for a page that is
/// missing or damaged, so then it goes by what the ledger itself says.
async fn count_through(link: &Link, reader: &mut LedgerReader, last: u64) -> Result<u64> {
    match reader.unsettled_through(link, last).await {
        Err(error) if matches!(error.kind(), ErrorKind::Diverged | ErrorKind::Corrupt) => {
            let ledger = &reader.ledger;
            let fresh = (last + 1).saturating_sub(ledger.cursor());
            Ok(ledger.unsettled().saturating_add(fresh).min(last.saturating_sub(ledger.frontier())))
        }
        count => count,
    }
}

/// Whether a seek that seemed to lose its swap is there all the same, hidden by a later change.
/// Making it again would replay what consumers have done since.
async fn landed(link: &Link, before: &View, sought: &Group) -> Result<bool> {
    let view = link.view_of(&before.stream, Ledgers::None).await?;
    let Some(group) = view.catalog.groups.iter().find(|it| it.id == sought.id) else {
        return Ok(false);
    };
    let mut origins = sought.origins.iter().zip(&group.origins);
    let landed = origins.all(|(ours, stored)| ours.epoch < sought.epoch || ours == stored);
    if landed {
        announce(link, &view, group).await?;
    }
    Ok(landed)
}

/// A change of settings about to be made, from [`Log::update_group`](crate::Log::update_group).
/// Await it. Settings that are not given stay as they are.
#[derive(Debug)]
#[must_use = "nothing changes until this is awaited"]
pub struct UpdateGroup {
    link: Arc<Link>,
    stream: String,
    group: String,
    given: Given,
    paused: Option<bool>,
}

impl UpdateGroup {
    pub(crate) fn new(link: Arc<Link>, stream: &str, group: &str, paused: Option<bool>) -> Self {
        let (stream, group) = (stream.to_owned(), group.to_owned());
        Self { link, stream, group, given: Given::default(), paused }
    }

    settings_methods!();

    async fn run(self, link: Arc<Link>) -> Result<GroupInfo> {
        loop {
            let view = link.view(&self.stream, Ledgers::None).await?;
            let group = view.group(&self.group)?;
            let settings = self.given.over(&group.settings)?;
            let mut next =
                Group { settings, paused: self.paused.unwrap_or(group.paused), ..group.clone() };
            if next == *group {
                // An earlier try may have got no further than the catalogue.
                announce(&link, &view, group).await?;
                return Ok(GroupInfo::of(&self.stream, group));
            }
            next.begin_epoch(&self.stream)?;
            if replace(&link, &view, &next).await? {
                return Ok(GroupInfo::of(&self.stream, &next));
            }
        }
    }
}

awaitable!(UpdateGroup => GroupInfo);

/// Stores `group` in the catalogue that `view` saw, and says whether that won.
pub(crate) async fn replace(link: &Link, view: &View, group: &Group) -> Result<bool> {
    let mut next = view.catalog.clone();
    next.groups.iter_mut().filter(|it| it.id == group.id).for_each(|it| it.clone_from(group));
    let won = link.swap_catalog(view, &next).await?;
    if won {
        announce(link, view, group).await?;
    }
    Ok(won)
}

/// Writes each of the group's ledgers that is from before its epoch.
async fn announce(link: &Link, before: &View, group: &Group) -> Result<()> {
    let write_all = async {
        let view = link.view_of(&before.stream, Ledgers::Group(group.id)).await?;
        let Some(group) = view.catalog.groups.iter().find(|it| it.id == group.id) else {
            return Ok(());
        };
        let view = &view;
        let writes = stream::iter(view.partitions()).map(|partition| async move {
            Editor::new(link, view, group, partition)?.catch_up().await
        });
        // Collected whole before any error is looked at, since no call may be dropped halfway.
        writes
            .buffer_unordered(WRITERS)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Result<()>>()
    };
    write_all.await.map_err(|error| {
        let message = format!(
            "group {:?} was changed, but its consumers may not see the change until they next \
             poll: {error}",
            group.name
        );
        error.reworded(ErrorKind::OutcomeUnknown, message)
    })
}
