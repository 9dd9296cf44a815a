//! How far behind a group is, and why. It is read off the ledgers, with no scan of the log.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::dead_count::Spent;
use crate::{
    Order, Position, Result,
    catalog::Group,
    ledger::{Ledger, Now, Stage, Standing},
    ledger_io::LedgerReader,
    link::{Link, View},
    model::time,
    store::Ledgers,
};

/// Partitions whose first unsettled event is read from its page at once.
const READERS: usize = 4;

/// How far behind a group is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// The name of the stream.
    pub stream: String,
    /// The name of the group.
    pub group: String,
    /// Each partition, in order.
    pub partitions: Vec<PartitionLag>,
    /// Events that are committed to the outbox and have no position yet.
    pub staged: u64,
    /// The consumers that hold events, or have asked for some within a lease period, by name, with
    /// how many each holds. Those that consume with receipts are together, as `receipt`.
    pub consumers: BTreeMap<String, u64>,
}

/// How far behind a group is in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionLag {
    /// The last sequence that has been appended.
    pub head: u64,
    /// The first sequence that has never been handed out.
    pub cursor: u64,
    /// The highest sequence with everything up to it settled.
    pub frontier: u64,
    /// Events that are not settled. For a group with a filter, an upper bound.
    pub lag: u64,
    /// How many of them are under a live lease.
    pub in_flight: u64,
    /// How many have been out and wait to go again, or wait behind an earlier event of their key.
    pub waiting: u64,
    /// Dead letters. They count as settled, but for those that are blocking.
    pub dead: u64,
    /// Dead letters that hold back their keys until they are redriven or discarded. See
    /// [`block_on_dead`](crate::builders::CreateGroup::block_on_dead).
    pub blocking: u64,
    /// Events that a forced trim removed before the group had settled them. Under per-key order, it
    /// can be too low if the group's filter was widened while events were parked.
    pub missed: u64,
    /// How long ago the first unsettled event was recorded.
    pub age: Option<Duration>,
    /// What keeps the frontier from moving, if anything but the amount of work does.
    pub held_up: Option<HeldUp>,
}

/// Why a group is not moving on. Its text form is a sentence for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeldUp {
    /// The group is paused.
    Paused,
    /// So many events are unsettled that no new ones are handed out.
    Full,
    /// Dead letters hold back their keys, or under strict order the partition.
    #[non_exhaustive]
    DeadLetters {
        /// How many.
        blocking: u64,
    },
    /// The first unsettled event is waiting to be tried again.
    #[non_exhaustive]
    Retry {
        /// That event.
        position: Position,
        /// How many of its attempts have failed.
        attempts: u32,
        /// Its last failure.
        reason: Option<String>,
        /// How long it has still to wait.
        due_in: Duration,
    },
    /// A handler has had the first unsettled event for longer than a lease.
    #[non_exhaustive]
    Handler {
        /// That event.
        position: Position,
        /// The name of the consumer that has it.
        consumer: String,
        /// For how long.
        held: Duration,
    },
    /// There is work to hand out, and no consumer has taken any for a lease period.
    NoConsumer,
}

impl Lag {
    /// Events that are not settled, staged ones included. With a filter, an upper bound.
    pub fn lag(&self) -> u64 {
        self.sum(|partition| partition.lag) + self.staged
    }

    /// [`PartitionLag::in_flight`], over all partitions.
    pub fn in_flight(&self) -> u64 {
        self.sum(|partition| partition.in_flight)
    }

    /// [`PartitionLag::waiting`], over all partitions.
    pub fn waiting(&self) -> u64 {
        self.sum(|partition| partition.waiting)
    }

    /// [`PartitionLag::dead`], over all partitions.
    pub fn dead(&self) -> u64 {
        self.sum(|partition| partition.dead)
    }

    /// [`PartitionLag::blocking`], over all partitions.
    pub fn blocking(&self) -> u64 {
        self.sum(|partition| partition.blocking)
    }

    /// [`PartitionLag::missed`], over all partitions.
    pub fn missed(&self) -> u64 {
        self.sum(|partition| partition.missed)
    }

    /// How long ago the oldest unsettled event was recorded.
    pub fn age(&self) -> Option<Duration> {
        self.partitions.iter().filter_map(|partition| partition.age).max()
    }

    /// What holds up the partition that is furthest behind in time, of those that are held up.
    pub fn held_up(&self) -> Option<&HeldUp> {
        let held_up = self.partitions.iter().filter(|partition| partition.held_up.is_some());
        held_up.max_by_key(|partition| partition.age)?.held_up.as_ref()
    }

    fn sum(&self, count: impl Fn(&PartitionLag) -> u64) -> u64 {
        self.partitions.iter().map(count).fold(0, u64::saturating_add)
    }
}

/// The lag of the group called `name`, or with no name, of every group by name.
pub(crate) async fn lags(
    link: Arc<Link>,
    stream: String,
    name: Option<String>,
) -> Result<Vec<Lag>> {
    let (view, mut groups) = match name {
        Some(name) => {
            link.group_view(&stream, &name).await.map(|(view, group)| (view, vec![group]))?
        }
        None => {
            let view = link.view(&stream, Ledgers::All).await?;
            let groups = view.catalog.groups.clone();
            (view, groups)
        }
    };
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    let mut ledgers = Vec::new();
    for group in &groups {
        let (view, link) = (&view, &link);
        let read = stream::iter(view.partitions()).map(move |partition| async move {
            let mut reader = LedgerReader::new(view, group, partition)?;
            let first = reader.first_standing(link).await?;
            Ok((reader.ledger, first))
        });
        // Collected whole before any error is looked at, since no call may be dropped halfway.
        let read: Vec<Result<_>> = read.buffered(READERS).collect().await;
        ledgers.push(read.into_iter().collect::<Result<Vec<_>>>()?);
    }

    let firsts = ledgers.iter().flat_map(|ledgers| view.partitions().zip(ledgers));
    let firsts = firsts.map(|(partition, (ledger, _))| first_retained(&view, partition, ledger));
    let mut firsts: Vec<_> = firsts.flatten().collect();
    firsts.sort();
    firsts.dedup();
    let mut recorded = BTreeMap::new();
    if !firsts.is_empty() {
        let marks = link.retry(|| link.store.marks(&view.stream, &firsts)).await?;
        recorded.extend(marks.iter().map(|mark| (mark.position, mark.recorded_at)));
    }
    let mut spent = Spent::default();
    for (group, ledgers) in groups.iter().zip(&ledgers) {
        for (partition, (ledger, _)) in view.partitions().zip(ledgers) {
            spent.add(group.id, partition, ledger);
        }
    }
    let unspent = spent.count_others(&link, &view.stream).await?;

    let now = view.clock.at(Instant::now());
    let lag = |(group, ledgers): (&Group, &Vec<(Ledger, Option<Standing>)>)| {
        let attended = ledgers.iter().any(|(ledger, _)| is_attended(ledger, now));
        let partitions = view.partitions().zip(ledgers).map(|(partition, (ledger, first))| {
            let recorded_at =
                first_retained(&view, partition, ledger).and_then(|at| recorded.get(&at));
            let stored_dead = unspent.get(&(group.id, partition)).copied().unwrap_or(0);
            let head = view.head(partition);
            let in_flight = ledger.under_live_leases(now);
            let dying: u64 = ledger.dying().map(|(_, sequences)| sequences.len()).sum();
            let lag = (head + 1).saturating_sub(ledger.cursor()).saturating_add(ledger.unsettled());
            PartitionLag {
                head,
                cursor: ledger.cursor(),
                frontier: ledger.frontier(),
                lag,
                in_flight,
                waiting: ledger.unsettled() - in_flight - dying - ledger.blocking(),
                dead: stored_dead.saturating_sub(ledger.redriven_dead_letters()),
                blocking: ledger.blocking(),
                missed: ledger.missed(),
                age: recorded_at.map(|at| time::duration(now.earliest.saturating_sub(*at))),
                held_up: match group.paused {
                    true => Some(HeldUp::Paused),
                    false if lag == 0 => None,
                    false => held_up(group, partition, ledger, first.as_ref(), now)
                        .or((!attended).then_some(HeldUp::NoConsumer)),
                },
            }
        });
        let (stream, group, staged) = (stream.clone(), group.name.clone(), view.staged);
        let mut consumers = BTreeMap::new();
        for (name, held) in ledgers.iter().flat_map(|(ledger, _)| ledger.consumers(now)) {
            *consumers.entry(name.to_owned()).or_default() += held;
        }
        Lag { stream, group, partitions: partitions.collect(), staged, consumers }
    };
    Ok(groups.iter().zip(&ledgers).map(lag).collect())
}

/// The first unsettled event, or the oldest retained one if that has been trimmed.
fn first_retained(view: &View, partition: u32, ledger: &Ledger) -> Option<Position> {
    let first = ledger.first_unsettled().max(view.catalog.floor(partition) + 1);
    (first <= view.head(partition)).then(|| Position::new(partition, first))
}

fn is_attended(ledger: &Ledger, now: Now) -> bool {
    ledger.holders().values().any(|holder| holder.hungry && holder.deadline >= now.earliest)
        || ledger.under_live_leases(now) > 0
}

/// `first` is the standing of the first unsettled event, if that is open.
fn held_up(
    group: &Group,
    partition: u32,
    ledger: &Ledger,
    first: Option<&Standing>,
    now: Now,
) -> Option<HeldUp> {
    if ledger.is_full() && ledger.order() != Order::Strict {
        return Some(HeldUp::Full);
    }
    if let blocking @ 1.. = ledger.blocking() {
        return Some(HeldUp::DeadLetters { blocking });
    }
    let position = Position::new(partition, ledger.first_unsettled());
    let standing = first?;
    match standing.stage {
        Stage::Waiting { until } if until > now.earliest => Some(HeldUp::Retry {
            position,
            attempts: standing.attempts,
            reason: standing.failure.as_deref().map(Into::into),
            due_in: time::duration(until.saturating_sub(now.earliest)),
        }),
        Stage::Leased { holder, since, .. } => {
            let held = now.earliest.saturating_sub(since);
            let consumer = ledger
                .holders()
                .get(&holder)
                .filter(|it| it.deadline >= now.earliest)?
                .name
                .clone();
            let handler = HeldUp::Handler { position, consumer, held: time::duration(held) };
            (held > group.settings.lease).then_some(handler)
        }
        _ => None,
    }
}

impl fmt::Display for HeldUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => f.write_str("paused"),
            Self::Full => {
                f.write_str("too many events are unsettled, so no new events are delivered")
            }
            Self::DeadLetters { blocking: 1 } => {
                f.write_str("a dead letter holds back later events; redrive or discard it")
            }
            Self::DeadLetters { blocking } => {
                write!(f, "{blocking} dead letters hold back later events; redrive or discard them")
            }
            Self::Retry { position, attempts: 0, due_in, .. } => {
                write!(f, "{position} is snoozed for {due_in:.0?}")
            }
            Self::Retry { position, attempts, reason, due_in } => {
                write!(f, "{position} failed attempt {attempts} and is retried in {due_in:.0?}")?;
                reason.as_ref().map_or(Ok(()), |reason| write!(f, ": {reason}"))
            }
            Self::Handler { position, consumer, held } => {
                write!(f, "{consumer} has held {position} for {held:.0?}")
            }
            Self::NoConsumer => f.write_str("no consumer is taking events"),
        }
    }
}
