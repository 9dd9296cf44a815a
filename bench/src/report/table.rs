//! The report as Markdown.

use std::{array, iter};

use super::{Finding, Outcome, Series, Spread, Unit};

const HEADING: [&str; 8] =
    ["Work", "Unit", "Rheo", "Beside", "Its figure", "Ratio", "Target", "Verdict"];

/// A table of every finding, and then each scenario's notes.
pub(crate) fn table(outcomes: &[&Outcome]) -> String {
    let findings = outcomes.iter().flat_map(|outcome| {
        let is_trial = outcome.size.caveat().is_some();
        outcome.findings.iter().map(move |finding| cells(finding, is_trial))
    });
    let mut rows: Vec<_> = iter::once(HEADING.map(String::from)).chain(findings).collect();
    let widths: [usize; HEADING.len()] =
        array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));

    let mut text = String::new();
    for row in rows {
        text.extend(row.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} ")));
        text += "|\n";
    }
    text += "\nEach figure is the median of the rounds (lowest to highest).\n\n";
    for Outcome { scenario, size, notes, is_finished, .. } in outcomes {
        let trial = size.caveat().map(|caveat| format!("ONLY A TRIAL: {caveat}."));
        let unfinished = (!is_finished).then(|| "NOT FINISHED.".to_owned());
        let notes = unfinished.iter().chain(&trial).chain(notes);
        text.extend(notes.map(|note| format!("- {scenario}: {note}\n")));
    }
    text
}

fn cells(finding: &Finding, is_trial: bool) -> [String; HEADING.len()] {
    let (unit, divisor) = match finding.unit {
        Unit::EventsPerSecond => ("k events/s", 1000.0),
        Unit::CallsPerEvent => ("calls/event", 1.0),
        Unit::Milliseconds => ("ms", 1.0),
        Unit::Mebibytes => ("MiB", 1.0),
        Unit::BytesPerEvent => ("bytes/event", 1.0),
        Unit::Commits => ("commits", 1.0),
        Unit::PercentOfCore => ("% of a core", 1.0),
        Unit::PerSecond => ("a second", 1.0),
    };
    let figures = |of: &Series| Spread::of(of.figures.iter().map(|it| it / divisor)).to_string();
    let verdict = match (finding.holds(), is_trial) {
        (None, _) => "",
        (Some(true), false) => "holds",
        (Some(false), false) => "MISSED",
        (Some(true), true) => "trial: within",
        (Some(false), true) => "trial: outside",
    };
    [
        finding.work.clone(),
        unit.to_owned(),
        figures(&finding.rheo),
        finding.beside.as_ref().map(|other| other.label.clone()).unwrap_or_default(),
        finding.beside.as_ref().map(figures).unwrap_or_default(),
        finding.ratio().map(|ratio| ratio.to_string()).unwrap_or_default(),
        finding.target.map(|target| target.to_string()).unwrap_or_default(),
        verdict.to_owned(),
    ]
}
