//! Whether the targets hold.

use std::collections::BTreeMap;

use super::{Finding, Outcome};

/// Every reason not to say that the targets of these scenarios hold.
pub(crate) fn check(scenarios: &[&str], saved: &BTreeMap<String, Outcome>) -> Vec<String> {
    let mut faults = Vec::new();
    for &name in scenarios {
        let Some(outcome) = saved.get(name) else {
            faults.push(format!("{name} has not been measured"));
            continue;
        };
        if !outcome.is_finished {
            faults.push(format!("{name} did not finish"));
        }
        match outcome.size.caveat() {
            Some(caveat) => faults.push(format!("{name} was only a trial: {caveat}")),
            None => faults.extend(outcome.findings.iter().filter_map(miss)),
        }
    }
    faults
}

fn miss(finding: &Finding) -> Option<String> {
    let target = finding.target.filter(|_| finding.holds() == Some(false))?;
    Some(match (finding.ratio(), &finding.beside) {
        (Some(ratio), Some(other)) => {
            format!("{}: {:.3} x {}, not {target}", finding.work, ratio.median, other.label)
        }
        _ => format!("{}: {:.1}, not {target}", finding.work, finding.rheo.spread().high),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Series, Size, Target};

    const FULL: Size = Size { rounds: 5, scale: 1.0, debug: false };

    /// Whether the check passes, when Rheo's figure is 6 and the other's is 3.
    fn passes(target: Target, size: Size, is_finished: bool) -> bool {
        let finding = Finding::rate("Work", &Series::new("Rheo", [6.0]));
        let findings = vec![finding.beside(Series::new("Peer", [3.0])).target(target)];
        let outcome = Outcome { scenario: "it".into(), size, findings, notes: vec![], is_finished };
        check(&["it"], &[("it".into(), outcome)].into()).is_empty()
    }

    #[test]
    fn a_target_holds_up_to_its_bound_and_no_further() {
        for target in [Target::AtLeast(2.0), Target::AtMost(2.0), Target::Ceiling(6.0)] {
            assert!(passes(target, FULL, true), "{target}");
        }
        for target in [Target::AtLeast(2.1), Target::AtMost(1.9), Target::Ceiling(5.9)] {
            assert!(!passes(target, FULL, true), "{target}");
        }
    }

    #[test]
    fn only_a_whole_run_at_the_stated_size_passes() {
        let easy = Target::AtLeast(1.0);
        assert!(!passes(easy, Size { scale: 0.5, ..FULL }, true));
        assert!(!passes(easy, Size { rounds: 4, ..FULL }, true));
        assert!(!passes(easy, Size { debug: true, ..FULL }, true));
        assert!(!passes(easy, FULL, false));
        assert!(!check(&["it"], &BTreeMap::new()).is_empty());
    }
}
