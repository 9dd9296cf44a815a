//! The checker.

mod appends;
mod changes;
mod contents;
mod cost;
mod group;
mod keys;
mod progress;
mod report;

use std::collections::{BTreeMap, HashMap};

pub use report::{Counts, Report, Rule, Violation};

use self::{changes::Changes, contents::Contents};
use super::{Fact, GroupConfig, Line};

/// Judges a history. Its lines may come in any order.
pub fn check(lines: &[Line]) -> Report {
    let mut lines: Vec<&Line> = lines.iter().collect();
    lines.sort_by_key(|line| line.at);
    let mut report = Report::default();

    let sends = appends::sends(&lines);
    let contents = Contents::of(&lines, &sends, &mut report);
    appends::check(&sends, &contents, &mut report);
    contents.check_readers(&lines, &mut report);

    for (name, (configs, own)) in groups(&lines) {
        if configs.is_empty() {
            report.flag(Rule::Incomplete, format_args!("group {name:?} was never declared"));
            continue;
        }
        let lease = configs.iter().map(|config| config.lease).max().unwrap_or(0);
        let changes = Changes::of(&lines, name, lease);
        group::check(name, &configs, &own, &changes, &contents, &mut report);
        progress::check(name, &configs, &own, &changes, &contents, &mut report);
        cost::check(name, &own, &mut report);
    }
    for line in lines {
        if let Fact::Broke { message } = &line.fact {
            report.flag(Rule::Broke, format_args!("client {}: {message}", line.client));
        }
    }
    report
}

/// Each group's configurations, and the lines that are about it.
fn groups<'a>(lines: &[&'a Line]) -> BTreeMap<&'a str, (Vec<&'a GroupConfig>, Vec<&'a Line>)> {
    let mut groups: BTreeMap<&str, (Vec<_>, Vec<_>)> = BTreeMap::new();
    let mut owners = HashMap::new();
    for &line in lines {
        let name = match &line.fact {
            Fact::Group { group, config } => {
                groups.entry(group).or_default().0.push(config);
                continue;
            }
            Fact::Delivered { group, .. } => *owners.entry((line.client, line.at)).or_insert(group),
            Fact::Lag { group, .. }
            | Fact::Healthy { group, .. }
            | Fact::Used { group, .. }
            | Fact::Dead { group, .. } => group,
            Fact::Holding { ticket }
            | Fact::Delaying { ticket, .. }
            | Fact::Settling { ticket, .. }
            | Fact::Confirmed { ticket, .. } => owners[&(line.client, ticket.0)],
            _ => continue,
        };
        groups.entry(name).or_default().1.push(line);
    }
    groups
}
