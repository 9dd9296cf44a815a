//! The simulation. `RHEO_SEEDS=17` plays one seed and prints its history; `RHEO_SEEDS=0..100000`
//! plays a range.

use std::{collections::BTreeSet, env};

use rheo_tests::simulation::{Reached, run, run_seeds};

/// About 20 s of one core in a debug build, so that a busy machine stays under a minute.
const USUAL: &str = "0..250";

#[test]
fn every_seed_keeps_every_promise() {
    let seeds = env::var("RHEO_SEEDS").unwrap_or_else(|_| USUAL.to_owned());
    let number = |text: &str| text.parse().expect("RHEO_SEEDS takes a number, or FROM..TO");
    if let Some((from, to)) = seeds.split_once("..") {
        let summary = run_seeds(number(from)..number(to));
        println!("{summary}");
        assert!(summary.failures.is_empty() && summary.deliveries > 0);
    } else {
        let run = run(number(&seeds));
        println!("{}", run.scenario);
        run.history.iter().for_each(|line| println!("{line}"));
        run.report.assert_clean();
    }
}

#[test]
fn same_seed_gives_the_same_history() {
    let (mut processed, mut shared_refusals, mut reached) = (0, 0, BTreeSet::new());
    for seed in 0..50 {
        let (first, second) = (run(seed), run(seed));
        assert!(first.history == second.history && first.calls == second.calls, "seed {seed}");
        assert!(first.history.len() > 2, "seed {seed} did nothing");
        processed += first.processed;
        shared_refusals += first.shared_refusals;
        reached.extend(first.reached);
    }
    assert!(processed > 0, "none of these seeds has a processor");
    assert!(shared_refusals > 0, "in none of these seeds does a condition fail in a shared commit");
    assert_eq!(reached, BTreeSet::from(Reached::ALL), "these seeds leave a path out");
}
