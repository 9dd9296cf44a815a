//! `rheo consume` into a pipe, beside a plain `SKIP LOCKED` queue that prints nothing.

use std::{
    env,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rheo_core::Event;
use tokio::task::spawn_blocking;

use crate::{
    databases::{Database, STREAM},
    drive::{self, GROUP},
    lab::Lab,
    queues::{
        Queue, load,
        skip_locked::{Claim, SkipLocked},
        tuning::Tuning,
    },
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave, rate},
    tally::Tally,
};

/// The target fixes the claim at 500 rows.
const CANDIDATES: [Tuning; 3] = [Tuning::new(500, 1), Tuning::new(500, 2), Tuning::new(500, 4)];

/// What a pipe holds on Linux.
const PIPE_BYTES: usize = 64 << 10;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let (program, url) = (program()?, lab.postgres_url().await);
    lab.with_backlog(async |database, events| {
        let mut plain = async |claim| {
            let queue = Arc::new(SkipLocked::connect(&url, claim).await?);
            sheet.note(format!("{}: {}.", queue.name(), queue.describe().await?));
            load::draining(sheet, queue, &CANDIDATES, events).await
        };
        let sides = [
            plain(Claim::Lease).await?,
            Side::new("Rheo", async || consume(&program, database, events).await),
            plain(Claim::Transaction).await?,
        ];
        let [leased, rheo, held] = interleave(lab.size.rounds, sides).await?;
        let finding = Finding::rate("`rheo consume` into a pipe", &rheo);
        sheet.add(finding.clone().beside(leased).target(Target::AtLeast(4.0)));
        sheet.add(finding.beside(held));
        Ok(())
    })
    .await
}

/// The `rheo` beside this program. Under `cargo run` it is first brought up to date, since one that
/// is left from earlier code would be measured without a word.
fn program() -> Result<PathBuf> {
    let program = env::current_exe()?.with_file_name("rheo");
    if let Some(cargo) = env::var_os("CARGO") {
        // Naming this crate and its features too lets the two share more of what is built.
        let mut build = Command::new(cargo);
        build.args(["build", "-p", "rheo-cli", "-p", "rheo-bench", "--bin", "rheo"]);
        build.args(cfg!(feature = "peers").then_some("--all-features"));
        build.args((!cfg!(debug_assertions)).then_some("--release"));
        // `cargo run` describes this crate in variables that ring's build script watches.
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in
            names.filter(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_"))
        {
            build.env_remove(name);
        }
        ensure!(
            build.current_dir(env!("CARGO_MANIFEST_DIR")).status()?.success(),
            "the build failed"
        );
    }
    ensure!(program.is_file(), "{} is missing; build rheo-cli", program.display());
    Ok(program)
}

/// The clock runs from the start of the process to its exit, which follows its last durable ack.
async fn consume(program: &Path, database: &dyn Database, events: &[Event]) -> Result<f64> {
    database.log().create_group(STREAM, GROUP).await?;
    let mut command = Command::new(program);
    command.args(["--db", &database.address(), "consume", STREAM, GROUP, "--until-caught-up"]);
    let tally = Tally::expecting(events);
    let reader = tally.clone();
    let work = async { spawn_blocking(move || read_lines(command, &reader)).await? };
    let rate = rate(events.len(), work).await?;
    tally.check()?;
    drive::check_settled(database.log(), GROUP).await?;
    database.log().delete_group(STREAM, GROUP).await?;
    Ok(rate)
}

fn read_lines(mut command: Command, tally: &Tally) -> Result<()> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut pipe = BufReader::with_capacity(PIPE_BYTES, child.stdout.take().context("no pipe")?);
    let mut line = Vec::new();
    while pipe.read_until(b'\n', &mut line)? > 0 {
        tally.see(payload(&line).unwrap_or_default());
        line.clear();
    }
    let status = child.wait()?;
    ensure!(status.success(), "`rheo consume` ended with {status}");
    Ok(())
}

/// The payload is the only object inside a line. Parsing the rest would take a core from Rheo.
fn payload(line: &[u8]) -> Option<&[u8]> {
    let inner = line.trim_ascii_end().strip_prefix(b"{")?.strip_suffix(b"}")?;
    let start = inner.iter().position(|&byte| byte == b'{')?;
    inner.get(start..=inner.iter().rposition(|&byte| byte == b'}')?)
}
