//! Measures Rheo beside other queues, and beside the plain database that it runs on.
//!
//! Speeds depend on the machine, so each is given as a ratio to another from the same [`rounds`].
//! Each of the [`scenarios`] takes what it needs from the [`lab`]: Rheo's [`databases`], and the
//! [`queues`] that it is compared with. What it finds goes into the [`report`].

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "the report is the product")]

mod all;
mod databases;
mod drive;
mod lab;
mod one;
mod process;
#[allow(dead_code, unreachable_pub, clippy::unwrap_used, reason = "it is the tests' file")]
#[path = "../../tests/src/proxy.rs"]
mod proxy;
mod queues;
mod report;
mod retention;
mod rounds;
mod scenarios;
mod servers;
mod tally;
#[allow(dead_code, unreachable_pub, reason = "it is the tests' file, which the launchers use")]
#[path = "../../tests/src/wait.rs"]
mod wait;
mod workload;

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{
    databases::Backend,
    lab::{Lab, Places},
    report::Size,
    scenarios::{bad_day, http, idle, memory, wal},
};

/// Measures Rheo beside other queues and the plain database. Build it with --release.
#[derive(Debug, Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How many times to take each measurement.
    #[arg(long, global = true, default_value = "5")]
    rounds: NonZeroUsize,
    /// Multiplies every count of events and every duration, for a quick trial.
    #[arg(long, global = true, default_value = "1", value_parser = positive)]
    scale: f64,
    /// Where to put SQLite files for the length of the run. It should be on a real disk. The
    /// servers' files go in TMPDIR [default: TMPDIR for `all`, and otherwise here]
    #[arg(long, global = true)]
    folder: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Every scenario, on servers of its own, with the targets. It needs --all-features.
    All(all::All),
    /// A SQLite file, beside its plain statements.
    Sqlite(one::One),
    /// A Postgres database, beside its plain statements.
    Postgres {
        /// The database to measure. The run makes schemas of its own there, and drops them
        /// [default: a throwaway server]
        #[arg(long, env = "RHEO_TEST_POSTGRES_URL", hide_env_values = true)]
        url: Option<String>,
        #[command(flatten)]
        one: one::One,
    },
    /// A MongoDB deployment, beside its plain commands.
    Mongo {
        /// The server to measure. The run makes databases of its own there, and drops them
        /// [default: a throwaway server]
        #[arg(long, env = "RHEO_TEST_MONGO_URL", hide_env_values = true)]
        url: Option<String>,
        #[command(flatten)]
        one: one::One,
    },
    /// The size on disk of a stream that is kept short while many events pass through.
    Retention(retention::Retention),
    #[command(hide = true)]
    MemoryChild(memory::Child),
    #[command(hide = true)]
    IdleChild(idle::Child),
    #[command(hide = true)]
    HttpChild(http::server::Child),
    #[command(hide = true)]
    BadDayChild(bad_day::limits::Child),
    #[command(hide = true)]
    WalChild(wal::Child),
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("it must be a number above 0")
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let Arguments { command, rounds, scale, folder } = Arguments::parse();
    let size = Size { rounds: rounds.get(), scale, debug: cfg!(debug_assertions) };
    // The temporary folder is often in memory, where a commit costs nothing.
    let here = Places { folder: folder.clone().or(Some(".".into())), ..Places::default() };
    match command {
        Command::All(all) => {
            return all.run(&Lab::new(size, Places { folder, ..Places::default() })).await;
        }
        Command::Sqlite(one) => one.run(&Lab::new(size, here), Backend::Sqlite).await?,
        Command::Postgres { url, one } => {
            one.run(&Lab::new(size, Places { postgres: url, ..here }), Backend::Postgres).await?;
        }
        Command::Mongo { url, one } => {
            one.run(&Lab::new(size, Places { mongo: url, ..here }), Backend::Mongo).await?;
        }
        Command::Retention(retention) => retention.run(size, here).await?,
        Command::MemoryChild(child) => process::answer(&child.run().await?)?,
        Command::BadDayChild(child) => process::answer(&child.run().await?)?,
        Command::HttpChild(child) => process::answer(&child.run().await?)?,
        Command::WalChild(child) => process::answer(&child.run().await?)?,
        Command::IdleChild(child) => process::answer(&child.run(size).await?)?,
    }
    Ok(ExitCode::SUCCESS)
}
