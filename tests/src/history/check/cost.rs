//! The rule that cost follows the work done, and not how much is waiting.

use super::{Report, Rule};
use crate::history::{Budget, Fact, Line};

pub(super) fn check(name: &str, lines: &[&Line], report: &mut Report) {
    for line in lines {
        let Fact::Used { began, amount, budget, .. } = line.fact else { continue };
        let Budget { resource, fixed, per_delivery } = budget;
        let (ended, deliveries) = (line.at, deliveries(lines, began, line.at));
        let allowed = fixed + per_delivery * deliveries;
        if amount > allowed {
            let what = format_args!("{resource:?} was {amount} from {began} to {ended}");
            let limit = format_args!("{deliveries} deliveries allow {allowed}");
            report.flag(Rule::Cost, format_args!("in group {name:?}, {what}, but {limit}"));
        }
    }
}

fn deliveries(lines: &[&Line], from: u64, to: u64) -> u64 {
    let index = |time| lines.partition_point(|line| line.at < time);
    let counts = lines[index(from)..index(to)].iter().map(|line| match &line.fact {
        Fact::Delivered { events, .. } => events.len() as u64,
        _ => 0,
    });
    counts.sum()
}
