//! The forms of streams, groups, lag and pending events. A duration is a member `NAME_seconds`.

use super::Object;
use crate::{EventState, GroupInfo, Lag, PendingEvent, Position, Retention, StreamInfo};

impl Object<'_> {
    /// Adds the members of a stream that `rheo stream list` prints.
    pub fn stream_summary(self, stream: &StreamInfo) -> Self {
        self.put("stream", &stream.name)
            .put("partitions", &stream.partitions.len())
            .put("events", &stream.events())
            .put("groups", &stream.groups)
    }

    /// Adds all the members of a stream, as `rheo stream show` prints them.
    pub fn stream(self, stream: &StreamInfo) -> Self {
        let partitions = || stream.partitions.iter();
        self.stream_summary(stream)
            .retention(&stream.retention)
            .put("max_payload", &stream.max_payload)
            .put("heads", &Vec::from_iter(partitions().map(|partition| partition.head)))
            .put("floors", &Vec::from_iter(partitions().map(|partition| partition.floor)))
    }

    /// Adds `max_age_seconds`, `max_events` and `max_bytes`, each `null` where there is no limit.
    pub fn retention(self, retention: &Retention) -> Self {
        self.seconds("max_age_seconds", retention.max_age)
            .put("max_events", &retention.max_events)
            .put("max_bytes", &retention.max_bytes)
    }

    /// Adds the members of a group that `rheo group list` prints.
    pub fn group_summary(self, group: &GroupInfo) -> Self {
        self.put("stream", &group.stream)
            .put("group", &group.name)
            .put("order", &group.order.to_string())
            .put("max_attempts", &group.max_attempts)
            .seconds("lease_seconds", group.lease)
            .put("paused", &group.paused)
            .put("filter", &(!group.filter.is_empty()).then(|| group.filter.to_string()))
    }

    /// Adds all the members of a group, as `rheo group show` prints them.
    pub fn group(self, group: &GroupInfo) -> Self {
        self.group_summary(group)
            .put("start", &group.start.to_string())
            .seconds("longest_hold_seconds", group.longest_hold)
            .seconds("retry_delay_seconds", group.retry_delay)
            .seconds("max_retry_delay_seconds", group.max_retry_delay)
            .put("block_on_dead", &group.block_on_dead)
    }

    /// Adds the members of a group's lag, as `rheo lag` prints them.
    pub fn lag(self, lag: &Lag) -> Self {
        self.put("stream", &lag.stream)
            .put("group", &lag.group)
            .put("lag", &lag.lag())
            .put("in_flight", &lag.in_flight())
            .put("waiting", &lag.waiting())
            .put("dead", &lag.dead())
            .put("blocking", &lag.blocking())
            .put("staged", &lag.staged)
            .put("missed", &lag.missed())
            .seconds("age_seconds", lag.age())
            .put("held_up", &lag.held_up().map(ToString::to_string))
    }

    /// Adds the members of one partition's lag, as `rheo lag --partitions` prints them.
    ///
    /// # Panics
    /// If `partition` is not an index of [`Lag::partitions`].
    pub fn partition_lag(self, group: &Lag, partition: usize) -> Self {
        let lag = &group.partitions[partition];
        self.put("stream", &group.stream)
            .put("group", &group.group)
            .put("partition", &partition)
            .put("head", &lag.head)
            .put("cursor", &lag.cursor)
            .put("frontier", &lag.frontier)
            .put("lag", &lag.lag)
            .put("in_flight", &lag.in_flight)
            .put("waiting", &lag.waiting)
            .put("dead", &lag.dead)
            .put("blocking", &lag.blocking)
            .put("missed", &lag.missed)
            .seconds("age_seconds", lag.age)
            .put("held_up", &lag.held_up.as_ref().map(ToString::to_string))
    }

    /// Adds the members of a pending event, as `rheo pending` prints them.
    pub fn pending_event(self, event: &PendingEvent) -> Self {
        self.position(event.position())
            .put("id", &event.id())
            .put("key", &event.key())
            .state(&event.state)
    }

    pub(super) fn position(self, position: Position) -> Self {
        self.put("partition", &position.partition()).put("sequence", &position.sequence())
    }

    /// Adds `state`, and a member for each thing that is known in that state.
    pub(super) fn state(self, state: &EventState) -> Self {
        match state {
            EventState::Ahead => self.put("state", "ahead"),
            EventState::InFlight { consumer, since, held, attempt, expired } => self
                .put("state", "in_flight")
                .put("consumer", consumer)
                .time("since", *since)
                .seconds("held_seconds", *held)
                .put("attempt", attempt)
                .put("expired", expired),
            EventState::Waiting { attempts, reason, due_in } => self
                .put("state", "waiting")
                .put("attempts", attempts)
                .put("reason", reason)
                .seconds("due_in_seconds", *due_in),
            EventState::Parked { events } => self.put("state", "parked").put("events", events),
            EventState::Dead { attempts, reason, died_at } => self
                .put("state", "dead")
                .put("attempts", attempts)
                .put("reason", reason)
                .time("died_at", *died_at),
            EventState::Settled => self.put("state", "settled"),
            EventState::Skipped => self.put("state", "skipped"),
        }
    }
}
