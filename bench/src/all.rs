//! The `all` command: runs scenarios, adds them to the saved results, and reports on those.

use std::{env, fs, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::{
    lab::Lab,
    report::{self, Outcome, Results, Sheet},
    scenarios::{SCENARIOS, Scenario},
};

#[derive(Debug, clap::Args)]
pub(crate) struct All {
    /// Run and check these scenarios alone. The table and the chart still show all that is saved.
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|it| it.name)))]
    only: Vec<String>,
    /// Measure nothing: print, draw and check what is saved.
    #[arg(long)]
    no_run: bool,
    /// Exit with status 1 unless every target was measured at its stated size, and holds.
    #[arg(long)]
    check: bool,
    /// Where each scenario is saved as it finishes, in place of its last run
    /// [default: target/bench/results.json]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Where to draw the chart [default: target/bench/chart.svg]
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
}

impl All {
    pub(crate) async fn run(self, lab: &Lab) -> Result<ExitCode> {
        let results = Results::at(or_in_target(self.results, "results.json")?);
        let chart = or_in_target(self.chart, "chart.svg")?;
        let is_chosen =
            |it: &&Scenario| self.only.is_empty() || self.only.iter().any(|name| name == it.name);
        let chosen: Vec<_> = SCENARIOS.iter().filter(is_chosen).collect();

        // The others go on after a failure, since nobody watches a run that takes this long.
        let mut failed = Vec::new();
        for scenario in chosen.iter().filter(|_| !self.no_run) {
            if let Err(error) = measure(scenario, lab, &results).await {
                eprintln!("error: {}: {error:#}", scenario.name);
                failed.push(scenario.name);
            }
        }

        let saved = results.load()?;
        let outcomes: Vec<&Outcome> =
            SCENARIOS.iter().filter_map(|it| saved.get(it.name)).collect();
        println!("# All that is in {}\n\n{}", results.path().display(), report::table(&outcomes));
        if let Some(svg) = report::chart(&outcomes)? {
            fs::write(&chart, svg).with_context(|| format!("writing {}", chart.display()))?;
            println!("The chart is in {}.", chart.display());
        }
        if !failed.is_empty() {
            eprintln!("error: these scenarios failed: {}", failed.join(", "));
        }
        let names: Vec<_> = chosen.iter().map(|it| it.name).collect();
        let faults = if self.check { report::check(&names, &saved) } else { Vec::new() };
        match &faults[..] {
            [] if !self.check => {}
            [] if self.only.is_empty() => println!("Every target holds."),
            [] => println!("The targets of {} hold. No others were checked.", names.join(", ")),
            faults => println!("The check fails:\n- {}", faults.join("\n- ")),
        }
        let is_well = failed.is_empty() && faults.is_empty();
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

async fn measure(scenario: &Scenario, lab: &Lab, results: &Results) -> Result<()> {
    eprintln!("{}", scenario.name);
    let began = Instant::now();
    let mut sheet = Sheet::new(scenario.name, lab.size, Some(results));
    // Saved empty, so that a failure cannot leave the figures of an earlier run to pass the check.
    sheet.save()?;
    (scenario.run)(lab, &mut sheet).await?;
    sheet.finish()?;
    eprintln!("{} took {} s", scenario.name, began.elapsed().as_secs());
    Ok(())
}

/// The path that was given, or else one in Cargo's target folder. Its folder is made if need be.
fn or_in_target(given: Option<PathBuf>, name: &str) -> Result<PathBuf> {
    let program = env::current_exe()?;
    let default = program.ancestors().nth(2).map(|target| target.join("bench").join(name));
    let path = given.or(default).context("the program is not in a target folder")?;
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(|| format!("making {}", folder.display()))?;
    }
    Ok(path)
}
