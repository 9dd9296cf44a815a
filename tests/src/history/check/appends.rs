//! Holds what appends were told against what the log has held.

use std::collections::HashMap;

use rheo_core::Position;

use super::{Contents, Report, Rule};
use crate::history::{Fact, Label, Line, Outcome, Via};

/// An append, from its announcement to its answer.
#[derive(Debug)]
pub(super) struct Send<'a> {
    client: u32,
    via: Via,
    began: u64,
    outcome: Outcome,
    pub(super) ended: u64,
    pub(super) events: &'a [Label],
    pub(super) positions: &'a [Position],
}

/// All the appends of one event.
#[derive(Debug)]
struct Tries<'a> {
    label: &'a Label,
    first_at: u64,
    /// How many were not refused.
    open: u32,
    acknowledged: bool,
}

pub(super) fn sends<'a>(lines: &[&'a Line]) -> Vec<Send<'a>> {
    let (mut sends, mut indexes) = (Vec::new(), HashMap::new());
    for &&Line { at, client, ref fact } in lines {
        match fact {
            &Fact::Sending { via, ref events } => {
                indexes.insert((client, at), sends.len());
                let (outcome, ended) = (Outcome::Unknown, u64::MAX);
                sends.push(Send { client, via, began: at, outcome, ended, events, positions: &[] });
            }
            Fact::Sent { began, outcome, positions } => {
                let send = &mut sends[indexes[&(client, *began)]];
                (send.outcome, send.ended, send.positions) = (*outcome, at, positions);
            }
            _ => {}
        }
    }
    sends
}

pub(super) fn check(sends: &[Send<'_>], contents: &Contents<'_>, report: &mut Report) {
    let mut tries: HashMap<&str, Tries<'_>> = HashMap::with_capacity(contents.slots.len());
    let mut missing = Vec::new();
    for send in sends {
        *match send.outcome {
            Outcome::Ok => &mut report.counts.appends_ok,
            Outcome::Failed => &mut report.counts.appends_failed,
            Outcome::Unknown => &mut report.counts.appends_unknown,
        } += 1;
        for label in send.events {
            let first = Tries { label, first_at: send.began, open: 0, acknowledged: false };
            let tries = tries.entry(&label.id).or_insert(first);
            tries.open += u32::from(send.outcome != Outcome::Failed);
            if send.outcome == Outcome::Ok && !std::mem::replace(&mut tries.acknowledged, true) {
                missing.extend((!contents.places.contains_key(&*label.id)).then_some(&label.id));
            }
        }
    }
    // A sink learns no positions, so its events can be trimmed unseen.
    for id in missing.iter().filter(|_| missing.len() as u64 > contents.unseen) {
        report.flag(Rule::Lost, format_args!("{id:?} was acknowledged, and is not in the log"));
    }
    check_slots(&tries, contents, report);
    check_together(sends, &tries, contents, report);
}

fn check_slots(tries: &HashMap<&str, Tries<'_>>, contents: &Contents<'_>, report: &mut Report) {
    // The earliest sighting of anything above the slot, in its partition.
    let mut above: Option<(u64, Position)> = None;
    for (&position, slot) in contents.slots.iter().rev() {
        above.take_if(|(_, above)| above.partition() != position.partition());
        let id = slot.label.id.as_str();
        match tries.get(id).filter(|tries| tries.open > 0) {
            None => {
                let detail = format_args!("{id:?} is at {position}, but was refused or never sent");
                report.flag(Rule::Phantom, detail);
            }
            Some(Tries { label, .. }) if *label != slot.label => {
                let detail = format_args!("{label:?} was stored as {:?}", slot.label);
                report.flag(Rule::Rewritten, detail);
            }
            Some(tries) => {
                if let Some((_, seen)) = above.filter(|&(at, _)| at < tries.first_at) {
                    let detail = format_args!("{id:?} got {position} after {seen} had been seen");
                    report.flag(Rule::LateArrival, detail);
                }
            }
        }
        above = above.into_iter().chain([(slot.seen_at, position)]).min();
    }
}

/// The promises that tie one event's fate to another's. An event that was sent twice may have got
/// in either way, so it proves nothing about its company.
fn check_together(
    sends: &[Send<'_>],
    tries: &HashMap<&str, Tries<'_>>,
    contents: &Contents<'_>,
    report: &mut Report,
) {
    let place = |label: &Label| contents.places.get(&*label.id).copied();
    // Otherwise any event may have had an earlier copy, which was trimmed before anybody saw it.
    let all_seen = contents.unseen == 0;
    let absent = |label: &Label| all_seen && place(label).is_none();
    let only_place = |label: &Label| place(label).filter(|_| tries[&*label.id].open == 1);
    let mut previous = HashMap::new();
    for send in sends.iter().filter(|send| send.outcome != Outcome::Failed) {
        match send.via {
            Via::Loose => {}
            Via::Atomic => {
                if let Some(out) = send.events.iter().find(|label| absent(label))
                    && let Some(stored) = send.events.iter().find_map(only_place)
                {
                    let detail = format_args!("{stored} is stored without {:?}", out.id);
                    report.flag(Rule::Torn, detail);
                }
            }
            Via::Sink(sink) => {
                for label in send.events.iter().filter(|label| label.key.is_some()) {
                    if let Some(before) = previous.insert((send.client, sink, &label.key), label)
                        && let Some(stored) = only_place(label)
                        && (absent(before) || all_seen && only_place(before) > Some(stored))
                    {
                        let detail = format_args!("{stored} does not follow {:?}", before.id);
                        report.flag(Rule::SinkOrder, detail);
                    }
                }
            }
        }
    }
}
