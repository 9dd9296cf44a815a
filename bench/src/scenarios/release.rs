//! Consuming and acking a backlog, in turns with the last release.
//!
//! A release cannot read today's catalogue, so each turn is a run of that version's own benchmark, on
//! a server of its own. Of the scenarios that drain the backlog, `per-key` is the quickest that needs
//! no peer. Its clean rate is measured just as the drain is.

use std::{
    env,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::{
    lab::Lab,
    report::{Finding, Results, Sheet, Size, Target},
    rounds::{Side, interleave},
};

/// The variable that names the release's `rheo-bench`.
const PROGRAM: &str = "RHEO_BENCH_RELEASE";

const SCENARIO: &str = "per-key";

/// The share of the usual backlog. Each turn fills its own, which takes most of the time.
const SHARE: f64 = 0.3;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let advice = || format!("build the last release's rheo-bench, and set {PROGRAM} to its path");
    let release = PathBuf::from(env::var_os(PROGRAM).with_context(advice)?);
    let (today, size) = (env::current_exe()?, lab.size);
    sheet.note(format!("Each turn is a new process and server, with {SHARE} of the backlog."));
    let sides = [
        Side::new("Rheo", async || drain(&today, size).await),
        Side::new("The last release", async || drain(&release, size).await),
    ];
    let [rheo, released] = interleave(size.rounds, sides).await?;
    let finding = Finding::rate("Consume and ack a backlog", &rheo).beside(released);
    sheet.add(finding.target(Target::AtLeast(1.2)));
    Ok(())
}

async fn drain(program: &Path, size: Size) -> Result<f64> {
    let (folder, name) = (tempfile::tempdir()?, program.display());
    let results = Results::at(folder.path().join("results.json"));
    let mut command = Command::new(program);
    command.args(["all", "--only", SCENARIO, "--rounds", "1"]);
    command.arg("--scale").arg((size.scale * SHARE).to_string());
    command.arg("--results").arg(results.path()).arg("--chart").arg(folder.path().join("it.svg"));
    let status = command.stdout(Stdio::null()).kill_on_drop(true).status().await;
    ensure!(status.with_context(|| format!("running {name}"))?.success(), "{name} has failed");

    let outcome = results.load()?.remove(SCENARIO).context("it saved nothing")?;
    ensure!(outcome.size.debug == size.debug, "{name} is built with another profile than this");
    let clean = outcome.findings.first().and_then(|finding| finding.beside.as_ref());
    clean.and_then(|series| series.figures.first().copied()).context("it saved no clean rate")
}
