//! The `rheo` command: append, query, consume and operate a Rheo log.
//!
//! Each family of commands has a file in [`commands`]. The other modules are what they share.

mod commands;
mod confirm;
mod database;
mod exit;
mod filter;
mod input;
mod observe;
mod output;
mod reader_group;
mod secrets;
mod size;
mod stop;

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::{commands::Command, database::Database, output::Output};

/// A durable, searchable event log with consumer groups, in SQLite, Postgres, MongoDB or Redis
#[derive(Parser)]
#[command(name = "rheo", version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  echo '{\"total\":12.5}' | rheo append orders --type placed
  rheo query orders --where 'total>10'
  rheo consume orders billing --until-caught-up

Write a TIME as 2026-04-03 or '2026-04-03 13:04' (UTC), a DURATION as 30s, 5m or 7d, and a SIZE as
500MB or 2GiB.")]
struct Cli {
    /// The database: a SQLite path, or a postgres://, mongodb:// or redis:// URL
    // Left as text, since clap would quote a URL that it refused, password and all.
    #[arg(long, global = true, value_name = "URL", default_value = "rheo.db")]
    #[arg(env = "RHEO_DB", hide_env_values = true, help_heading = "Global options")]
    db: OsString,

    /// Print JSON Lines even on a terminal
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => exit::report(run(cli)),
        Err(error) => exit::report_arguments(&error),
    }
}

fn run(cli: Cli) -> Result<()> {
    output::show_warnings();
    let database = Database::new(cli.db)?;
    let mut output = Output::new(cli.json);
    // More workers than this would only hold memory: one command never keeps them busy.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let outcome = cli.command.run(&database, &mut output).await;
        // Closing makes the last acks durable, so a reader that has stalled must not delay it.
        let (closed, flushed) = tokio::join!(database.close(), output.flush());
        exit::worst([outcome, closed, flushed])
    });
    // A write to a stalled pipe may never return.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> =
                help.lines().filter_map(|line| line.split_once("rheo ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for (_, example) in examples {
                let words = shlex::split(example).unwrap().into_iter();
                let words = words.take_while(|word| word != "|" && word != ">");
                if let Err(error) = Cli::try_parse_from(["rheo".into()].into_iter().chain(words)) {
                    panic!("rheo {example}\n{error}");
                }
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
