//! The promises of delivery, checked by replaying one group's lines in order.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use rheo_core::{Order, Position};

use super::{
    Changes, Contents, Report, Rule,
    keys::{DeliveryId, Exclusive, Key},
};
use crate::history::{
    Change, DeliveredEvent, Exit, Fact, GroupConfig, Label, Line, Outcome, Seen, Ticket,
};

const END: u64 = u64::MAX;

struct Replay<'a> {
    name: &'a str,
    configs: &'a [&'a GroupConfig],
    order: Order,
    changes: &'a Changes<'a>,
    contents: &'a Contents<'a>,
    report: &'a mut Report,
    /// The events of each delivery.
    deliveries: HashMap<DeliveryId, &'a [DeliveredEvent]>,
    /// Verdicts that the database answers later, with when the acks among them were posted.
    answers: HashMap<(u32, Ticket), (Outcome, Option<u64>)>,
    ever_dead: HashSet<Position>,
    events: HashMap<Position, EventState>,
    keys: HashMap<(u32, &'a str), Key>,
    /// The latest frontiers, with the time from which they may date.
    frontiers: (&'a [u64], u64),
    /// For each partition, how far frontiers have been checked.
    passed: HashMap<u32, u64>,
    /// The latest lag and count of missed events.
    last_lag: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct EventState {
    holder: Exclusive,
    delivered_at: u64,
    /// Whether an ack or a rejection has let its key go on since then.
    freed: bool,
    /// When the last ack that may have counted was posted, and the last that surely did.
    acked: Option<u64>,
    confirmed: Option<u64>,
    dead: bool,
}

pub(super) fn check<'a>(
    name: &'a str,
    configs: &'a [&'a GroupConfig],
    lines: &[&'a Line],
    changes: &'a Changes<'a>,
    contents: &'a Contents<'a>,
    report: &'a mut Report,
) {
    let laxest = |order: &Order| configs.iter().any(|config| config.order == *order);
    let mut replay = Replay {
        name,
        configs,
        order: [Order::Any, Order::PerKey].into_iter().find(laxest).unwrap_or(Order::Strict),
        changes,
        contents,
        report,
        deliveries: HashMap::new(),
        answers: HashMap::new(),
        ever_dead: HashSet::new(),
        events: HashMap::with_capacity(contents.slots.len()),
        keys: HashMap::new(),
        frontiers: (&[], 0),
        passed: HashMap::new(),
        last_lag: None,
    };
    lines.iter().for_each(|line| replay.look_ahead(line));
    lines.iter().for_each(|line| replay.follow(line));
    replay.finish();
}

impl<'a> Replay<'a> {
    /// Notes what comes to light only after it has mattered.
    fn look_ahead(&mut self, line: &Line) {
        match &line.fact {
            Fact::Confirmed { ticket, outcome } => {
                self.answers.insert((line.client, *ticket), (*outcome, None));
            }
            Fact::Dead { events, .. } => self.ever_dead.extend(events.iter().map(|seen| seen.0)),
            Fact::Delivered { events, .. } => {
                self.ever_dead.extend(events.iter().filter(|it| it.redriven).map(|it| it.seen.0));
            }
            _ => {}
        }
    }

    fn follow(&mut self, &Line { at, client, ref fact }: &'a Line) {
        match *fact {
            Fact::Delivered { ref events, .. } => {
                self.deliveries.insert((client, at), events);
                self.report.counts.deliveries += events.len() as u64;
                for (index, given) in events.iter().enumerate().filter(|(_, given)| given.live) {
                    self.held(client, Ticket(at, index), at);
                    self.delivered(given, at);
                    self.delivered_in_order(given, at);
                }
            }
            Fact::Holding { ticket } => self.held(client, ticket, at),
            Fact::Settling { live: false, .. } => self.report.counts.leases_lost += 1,
            Fact::Settling { ticket, exit, .. } => {
                self.held(client, ticket, at);
                self.settling(client, ticket, exit, at);
            }
            Fact::Confirmed { ticket, outcome: Outcome::Ok } => self.confirmed(client, ticket, at),
            Fact::Lag { began, ref frontiers, lag, missed, .. } => {
                (self.frontiers, self.last_lag) = ((&frontiers[..], began), Some((lag, missed)));
                (0..).zip(frontiers).for_each(|(partition, &to)| self.pass(partition, to, at));
            }
            Fact::Dead { ref events, last: true, .. } => {
                events.iter().for_each(|seen| self.left_dead(seen.0));
            }
            _ => {}
        }
    }

    fn flag(&mut self, rule: Rule, position: Position, what: fmt::Arguments<'_>) {
        self.report.flag(rule, format_args!("in group {:?}, {position} {what}", self.name));
    }

    fn given(&self, client: u32, ticket: Ticket) -> &'a DeliveredEvent {
        &self.deliveries[&(client, ticket.0)][ticket.1]
    }

    fn state(&mut self, position: Position) -> &mut EventState {
        self.events.entry(position).or_default()
    }

    fn key(&mut self, Seen(position, label): &'a Seen) -> Option<&mut Key> {
        let key = match self.order {
            Order::PerKey => label.key.as_deref()?,
            Order::Strict => "",
            _ => return None,
        };
        Some(self.keys.entry((position.partition(), key)).or_default())
    }

    /// For each version of the config, whether its filter lets the event through.
    fn filters(&self, label: &Label) -> impl Iterator<Item = bool> {
        let types = self.configs.iter().map(|config| config.types.as_ref());
        types.map(|types| types.is_none_or(|types| types.contains(&label.kind)))
    }

    fn is_past_start(&self, position: Position) -> bool {
        let skips =
            self.configs.iter().filter_map(|it| it.skips.get(position.partition() as usize));
        position.sequence() > skips.copied().max().unwrap_or(0)
    }

    fn was_overtaken(&self, position: Position, by: u64) -> bool {
        self.contents.is_trimmed(position) && self.changes.had(&Change::ForcedTrim, 0, by)
    }

    /// Whether an event that was settled at `from` had a right to go out again by `to`.
    fn may_return(&self, given: &DeliveredEvent, from: u64, to: u64) -> bool {
        self.changes.rewound(given.seen.0, from, to)
            || given.redriven && self.changes.had(&Change::Redrive, from, to)
    }

    fn held(&mut self, client: u32, ticket: Ticket, at: u64) {
        let (seen, delivery) = (&self.given(client, ticket).seen, (client, ticket.0));
        let event = self.state(seen.0).holder.held(delivery, at).map(|at| (Rule::Overlap, at));
        let key = self.key(seen).and_then(|key| key.holder.held(delivery, at));
        if let Some((rule, then)) = event.or(key.map(|at| (Rule::KeyOrder, at)))
            && !self.changes.cut(then)
        {
            let what = format_args!("was held by client {client} at {then}, and not alone");
            self.flag(rule, seen.0, what);
        }
    }

    fn delivered(&mut self, given: &DeliveredEvent, at: u64) {
        let Seen(position, ref label) = given.seen;
        let started = self.is_past_start(position) || self.changes.rewound(position, 0, at);
        if !started || !self.filters(label).any(|passes| passes) {
            self.flag(Rule::Unwanted, position, format_args!("was delivered at {at}"));
        }
        let (frontiers, since) = self.frontiers;
        let frontier = frontiers.get(position.partition() as usize).copied().unwrap_or(0);
        let passed = (position.sequence() <= frontier && !given.redriven).then_some(since);
        // A forced trim moves the frontier before every consumer has heard of it.
        let passed = passed.filter(|_| !self.was_overtaken(position, at));
        let confirmed = self.state(position).confirmed;
        for (rule, settled) in [(Rule::CameBack, confirmed), (Rule::Frontier, passed)] {
            if let Some(then) = settled
                && !self.may_return(given, then, at)
                && !self.changes.cut(at)
            {
                self.flag(rule, position, format_args!("was settled at {then}, yet out at {at}"));
            }
        }
    }

    /// An event that went ahead too early shows when the one that it overtook goes out.
    fn delivered_in_order(&mut self, given: &'a DeliveredEvent, at: u64) {
        let position = given.seen.0;
        let state = self.state(position);
        let EventState { delivered_at, freed, .. } = *state;
        (state.delivered_at, state.freed) = (at, false);
        let Some(key) = self.key(&given.seen).filter(|_| !given.redriven) else { return };
        let ahead = key.delivered(position.sequence(), at);
        let early = ahead.filter(|&(_, then)| then == at || !freed && then > delivered_at);
        let settled = key.confirmed.filter(|&(ahead, _)| ahead > position.sequence());
        for (ahead, then) in early.into_iter().chain(settled) {
            let changes = self.changes;
            if !changes.rewound(position, then, at) && !changes.cut(then) && !changes.cut(at) {
                let what = format_args!("was delivered at {at}, but {ahead} went on at {then}");
                return self.flag(Rule::KeyOrder, position, what);
            }
        }
    }

    fn settling(&mut self, client: u32, ticket: Ticket, exit: Exit, at: u64) {
        let mut counts = exit == Exit::Ack;
        if let Some((outcome, posted)) = self.answers.get_mut(&(client, ticket)) {
            *posted = counts.then_some(at);
            counts &= *outcome != Outcome::Failed;
        }
        let state = self.state(self.given(client, ticket).seen.0);
        state.freed |= matches!(exit, Exit::Ack | Exit::Reject);
        state.acked = counts.then_some(at).or(state.acked);
    }

    fn confirmed(&mut self, client: u32, ticket: Ticket, at: u64) {
        let Some(posted) = self.answers[&(client, ticket)].1 else { return };
        let given = self.given(client, ticket);
        let position = given.seen.0;
        self.report.counts.confirmed += 1;
        // However leases are cut, the fence lets only one of them settle.
        if let Some(other) = self.state(position).confirmed.replace(posted)
            && !self.changes.rewound(position, other.min(posted), at)
            && !self.changes.had(&Change::Redrive, other.min(posted), at)
        {
            let what = format_args!("had two acks confirmed, posted at {other} and {posted}");
            self.flag(Rule::CameBack, position, what);
        }
        // A batch may be settled in any order.
        let in_turn = !given.redriven && self.deliveries[&(client, ticket.0)].len() == 1;
        if let Some(key) = self.key(&given.seen).filter(|_| in_turn) {
            key.confirmed = Some((position.sequence(), posted));
        }
    }

    fn pass(&mut self, partition: u32, frontier: u64, at: u64) {
        let passed = self.passed.entry(partition).or_default();
        let from = std::mem::replace(passed, frontier.max(*passed));
        for position in (from + 1..=frontier).map(|sequence| Position::new(partition, sequence)) {
            let acked = self.state(position).acked.is_some();
            if !acked
                && !self.ever_dead.contains(&position)
                && self.is_wanted(position)
                && self.is_past_start(position)
                && !self.changes.skipped(position, at)
                && !self.was_overtaken(position, at)
            {
                self.flag(Rule::Frontier, position, format_args!("was passed unsettled by {at}"));
            }
        }
    }

    /// Whether every filter that the group has had lets the event through.
    fn is_wanted(&self, position: Position) -> bool {
        match self.contents.slots.get(&position) {
            Some(slot) => self.filters(slot.label).all(|passes| passes),
            None => self.configs.iter().all(|config| config.types.is_none()),
        }
    }

    fn left_dead(&mut self, position: Position) {
        self.report.counts.dead += 1;
        self.state(position).dead = true;
        if self.state(position).confirmed.is_some() && !self.changes.rewound(position, 0, END) {
            self.flag(Rule::CameBack, position, format_args!("is both acked and a dead letter"));
        }
    }

    fn finish(&mut self) {
        let (name, changes) = (self.name, self.changes);
        if changes.had(&Change::Delete, 0, END) {
            return;
        }
        let Some((lag, missed)) = self.last_lag else {
            return self.report.flag(Rule::Incomplete, format_args!("{name:?} has no last lag"));
        };
        if lag > 0 {
            self.report.flag(Rule::Undrained, format_args!("group {name:?} has a lag of {lag}"));
        }
        let (discards, mut overtaken) = (changes.had(&Change::Discard, 0, END), 0);
        for &position in self.contents.slots.keys() {
            let owed = changes.owed_since(position, self.is_past_start(position));
            let Some(since) = owed.filter(|_| self.is_wanted(position)) else { continue };
            let EventState { acked, dead, .. } = *self.state(position);
            if acked >= Some(since) || dead || discards && self.ever_dead.contains(&position) {
                continue;
            }
            // A seek starts the count of missed events afresh.
            let counted = !changes.has_seeks();
            overtaken += u64::from(counted);
            if !self.was_overtaken(position, END) || counted && overtaken > missed {
                self.flag(Rule::Unsettled, position, format_args!("is neither acked nor dead"));
            }
        }
    }
}
