//! The rule that work goes on: what is due, and free to go, goes within a bound.

use std::collections::{HashMap, HashSet};

use rheo_core::{Order, Position};

use super::{Changes, Contents, Report, Rule};
use crate::history::{Exit, Fact, GroupConfig, Label, Line, Seen, Ticket};

/// Events that go out one at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Queue<'a> {
    Event(Position),
    Key(u32, &'a str),
}

/// A time in which the group had a healthy consumer.
#[derive(Clone, Copy)]
struct Window {
    began: u64,
    ended: u64,
    bound: u64,
}

struct Progress<'a> {
    name: &'a str,
    config: &'a GroupConfig,
    lines: &'a [&'a Line],
    changes: &'a Changes<'a>,
    contents: &'a Contents<'a>,
    /// Until when each delivery holds its queue up: while it is in hand, and then for its delay.
    busy_until: HashMap<(u32, Ticket), u64>,
    /// Deliveries that ended in an ack or a rejection, and events that have been dead letters.
    settled: HashSet<(u32, Ticket)>,
    dead: HashSet<Position>,
}

pub(super) fn check(
    name: &str,
    configs: &[&GroupConfig],
    lines: &[&Line],
    changes: &Changes<'_>,
    contents: &Contents<'_>,
    report: &mut Report,
) {
    let windows = lines.iter().filter_map(|line| match line.fact {
        Fact::Healthy { began, bound, .. } => Some(Window { began, ended: line.at, bound }),
        _ => None,
    });
    let windows: Vec<_> = windows.collect();
    let config = match configs {
        _ if windows.is_empty() => return,
        [config] => config,
        // A new order waits for all that is open to drain, however long that takes.
        _ => {
            let detail = format_args!("group {name:?} was changed, so its progress is not known");
            return report.flag(Rule::Incomplete, detail);
        }
    };
    let (busy_until, settled, dead) = Default::default();
    let mut progress =
        Progress { name, config, lines, changes, contents, busy_until, settled, dead };
    lines.iter().for_each(|line| progress.look_ahead(line));
    windows.into_iter().for_each(|window| progress.check_window(window, report));
}

impl<'a> Progress<'a> {
    fn look_ahead(&mut self, &Line { at, client, ref fact }: &Line) {
        let (ticket, until) = match *fact {
            Fact::Holding { ticket } => (ticket, at),
            Fact::Delaying { ticket, delay } => (ticket, at.saturating_add(delay)),
            Fact::Settling { ticket, exit, live } => {
                if live && matches!(exit, Exit::Ack | Exit::Reject) {
                    self.settled.insert((client, ticket));
                }
                (ticket, at)
            }
            Fact::Dead { ref events, .. } => {
                return self.dead.extend(events.iter().map(|seen| seen.0));
            }
            _ => return,
        };
        let known = self.busy_until.entry((client, ticket)).or_default();
        *known = until.max(*known);
    }

    fn queue(&self, position: Position, label: &'a Label) -> Queue<'a> {
        match (self.config.order, label.key.as_deref()) {
            (Order::PerKey, Some(key)) => Queue::Key(position.partition(), key),
            (Order::Strict, _) => Queue::Key(position.partition(), ""),
            _ => Queue::Event(position),
        }
    }

    fn check_window(&self, window: Window, report: &mut Report) {
        let (mut free_at, mut settled) = (HashMap::new(), HashSet::new());
        let mut check = |position, queue_free_at: u64, at: u64| {
            let stored = self.contents.slots[&position].seen_at;
            let ready = queue_free_at.max(stored).max(window.began);
            if at > ready.saturating_add(window.bound) {
                let name = self.name;
                let what = format_args!("was free to go from {ready}, and still waited at {at}");
                report.flag(Rule::Progress, format_args!("in group {name:?}, {position} {what}"));
            }
        };
        for line in self.lines.iter().take_while(|line| line.at < window.ended) {
            let Fact::Delivered { events, .. } = &line.fact else { continue };
            for (index, event) in events.iter().enumerate() {
                let Seen(position, ref label) = event.seen;
                let free_at = free_at.entry(self.queue(position, label)).or_default();
                check(position, *free_at, line.at);
                let delivery = (line.client, Ticket(line.at, index));
                let busy_until = self.busy_until.get(&delivery).copied().unwrap_or(line.at);
                *free_at = busy_until.max(*free_at);
                settled.extend(self.settled.contains(&delivery).then_some(position));
            }
        }
        for (&position, slot) in &self.contents.slots {
            if !settled.contains(&position) && self.is_owed(position, slot.label) {
                let free_at = free_at.get(&self.queue(position, slot.label));
                check(position, free_at.copied().unwrap_or(0), window.ended);
            }
        }
    }

    fn is_owed(&self, position: Position, label: &Label) -> bool {
        let GroupConfig { types, skips, .. } = self.config;
        let skipped = skips.get(position.partition() as usize).copied().unwrap_or(0);
        self.changes.owed_since(position, position.sequence() > skipped).is_some()
            && types.as_ref().is_none_or(|types| types.contains(&label.kind))
            && !self.dead.contains(&position)
            && !self.contents.is_trimmed(position)
    }
}
