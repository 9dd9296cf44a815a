//! The methods of [`Log`] that look after streams and groups once they are in use.

use futures::Stream;

use crate::{
    Field, Log, Record, Result, Start, Totals,
    admin::{
        self, Erase, Explain, ExportStream, GroupInfo, Manifest, Pending, Reclaim, Reject, Retain,
        SeekGroup, Trim, UpdateGroup,
    },
};

/// # Operations
///
/// All of these are safe under live consumers and appenders, in any process. Each one that removes
/// or skips something has a `dry_run`, which says how much.
impl Log {
    /// Replaces a stream's retention policy. With no limit given, it keeps everything, as a new
    /// stream does.
    ///
    /// Any process that consumes the stream, or has appended to it in the last minute, enforces the
    /// policy in the background, within half a minute and sooner on a busy stream. A policy never
    /// removes an event that some group has yet to settle.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
    /// # let log = rheo_core::Log::memory();
    /// # log.create_stream("ticks").await?;
    /// log.retain("ticks").max_age(Duration::from_hours(48)).max_events(5_000_000).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Conflict`](crate::ErrorKind::Conflict) for a limit on a stream that holds a workflow's state.
    pub fn retain(&self, stream: &str) -> Retain {
        Retain::new(self.link.clone(), self.enforcers.clone(), stream)
    }

    /// Removes now what the stream's policy allows, or what [`keep`](Trim::keep) says. It stops at
    /// the slowest group's frontier unless it is [forced](Trim::force), and names that group.
    ///
    /// The events vanish at once. Their rows are then deleted in short steps, along with any that
    /// an interrupted trim left. Positions are never used again.
    ///
    /// # Errors
    /// [`Conflict`](crate::ErrorKind::Conflict) if the stream holds a workflow's state and the trim
    /// is not forced.
    pub fn trim(&self, stream: &str) -> Trim {
        Trim::new(self.link.clone(), stream)
    }

    /// Removes a key's data for good: its events' payloads, headers and failure reasons, its
    /// scheduled events, its workflows' state and its snapshots. Once this has returned, no call and no
    /// view gives them back. On SQLite it also writes the file anew, so that their bytes are gone.
    ///
    /// The events keep their positions and every other field, and are still delivered, as
    /// [`Erased`](crate::Format::Erased). [`with_report`](Erase::with_report) says what is beyond
    /// its reach. It waits for each consumer that holds one of the events to hear of the erasure,
    /// which takes up to a lease if that consumer has died, and up to five seconds for an event that
    /// has just gone out under a receipt. If the call fails, call it again.
    pub fn erase(&self, stream: &str, key: &str) -> Erase {
        Erase::new(self.link.clone(), stream, key)
    }

    /// Moves a group, to replay events or to skip them.
    ///
    /// Leases, retries and attempts in the partitions that it moves are forgotten, and once it has
    /// returned, a guard from before settles nothing. Dead letters stay.
    pub fn seek_group(&self, stream: &str, group: &str, to: Start) -> SeekGroup {
        SeekGroup::new(self.link.clone(), stream, group, to)
    }

    /// Stops handing out a group's events. Handlers finish what they have, and consumers hand back
    /// what they had prefetched and wait.
    pub async fn pause_group(&self, stream: &str, group: &str) -> Result<GroupInfo> {
        UpdateGroup::new(self.link.clone(), stream, group, Some(true)).await
    }

    /// Undoes [`pause_group`](Self::pause_group).
    pub async fn resume_group(&self, stream: &str, group: &str) -> Result<GroupInfo> {
        UpdateGroup::new(self.link.clone(), stream, group, Some(false)).await
    }

    /// Changes a group's settings. Live consumers follow without a restart.
    ///
    /// A new order takes effect in each partition once the events that went out under the old one
    /// are settled, and no dead letter blocks a key. Until then it hands out no new event. A new
    /// filter does not bring back what the old one skipped: seek for that.
    pub fn update_group(&self, stream: &str, group: &str) -> UpdateGroup {
        UpdateGroup::new(self.link.clone(), stream, group, None)
    }

    /// Which consumer holds what, what waits for a retry, and which keys are parked.
    pub fn pending(&self, stream: &str, group: &str) -> Pending {
        Pending::new(self.link.clone(), stream, group)
    }

    /// Takes leases back, so that their events go out again at no cost. The old guards settle
    /// nothing, and [`AckGuard::lost`](crate::AckGuard::lost) tells their handlers.
    pub fn reclaim(&self, stream: &str, group: &str) -> Reclaim {
        Reclaim::new(self.link.clone(), stream, group)
    }

    /// Makes the event with this id a dead letter of one group, which frees its key unless the group
    /// has [`block_on_dead`](UpdateGroup::block_on_dead). It may be in flight, waiting, parked, or up to 16,384 events ahead of its turn.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such event, and
    /// [`Conflict`](crate::ErrorKind::Conflict) if the group is done with it or is too far from it.
    pub fn reject(&self, stream: &str, group: &str, id: &str) -> Reject {
        Reject::new(self.link.clone(), stream, group, id)
    }

    /// The event with this id, its causes and effects across streams, and its state in each group.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound) if it is neither retained nor a dead letter.
    pub fn explain(&self, stream: &str, id: &str) -> Explain {
        Explain::new(self.link.clone(), stream, id)
    }

    /// Reads a stream out, for [`import`](Self::import): its events, groups, dead letters, retention
    /// policy, field indexes, workflow state and scheduled events.
    pub fn export(&self, stream: &str) -> ExportStream {
        ExportStream::new(self.link.clone(), stream)
    }

    /// Stores the records of an export, on any backend and under any name, with their ids, times,
    /// lineage, headers, positions and `recorded_at` unchanged. It creates the stream if need be.
    ///
    /// Each group goes on where it stood, and an event that was leased is waiting. A group that has
    /// consumed in this stream already is left as it is, with a warning in the log.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
    /// # let (old, new) = (rheo_core::Log::memory(), rheo_core::Log::memory());
    /// # old.create_stream("ticks").await?;
    /// let export = old.export("ticks").await?;
    /// new.import("ticks", export.manifest(), export).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Conflict`](crate::ErrorKind::Conflict) if the stream holds other events, and
    /// [`Invalid`](crate::ErrorKind::Invalid) if records are missing, repeated or out of order.
    /// No group is created from such an export.
    ///
    /// # Cancel safety
    /// What has been stored stays. Running the import again finishes it, and so does importing a
    /// later export of the same stream.
    pub async fn import(
        &self,
        stream: &str,
        manifest: Manifest,
        records: impl Stream<Item = Result<Record>>,
    ) -> Result<Totals> {
        admin::import(&self.link, &self.writers, stream, manifest, records).await
    }

    /// Gives a payload field an index, so that queries that compare it need no scan. It returns once
    /// the index is built, and does nothing if there is one. Each index slows appends.
    pub async fn index_field(&self, stream: &str, field: Field) -> Result<()> {
        self.link.run(|link| admin::index_field(link, stream.to_owned(), field)).await
    }
}
