//! Measuring in a process of its own, where the benchmark's own events and threads do not count.

use std::{env, fs, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::process::Command;

/// Runs this program again with `arguments`, and returns what it [answers](answer).
pub(crate) async fn ask<T: DeserializeOwned>(arguments: &[&str]) -> Result<T> {
    let mut command = Command::new(env::current_exe()?);
    let child = command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "the measured process ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub(crate) fn answer(figures: &impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(figures)?);
    Ok(())
}

/// The most memory that this process has had resident, in MiB.
pub(crate) fn peak_memory() -> Result<f64> {
    // `getrusage` would report the parent's size at the fork, if that was larger.
    let status = fs::read_to_string("/proc/self/status").context("reading memory needs Linux")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("the system reports no peak")?.trim().parse::<f64>()? / 1024.0)
}

/// The processor time that this process has used.
pub(crate) fn processor_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}
