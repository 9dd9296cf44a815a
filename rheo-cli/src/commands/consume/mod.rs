//! `rheo consume`.

mod destination;
mod handle;
mod print;
mod program;

use std::{ffi::OsString, num::NonZeroUsize, time::Duration};

use anyhow::{Result, ensure};
use program::Program;
use rheo_core::{Consumer, ErrorKind, Log, parse};

use crate::{
    database::Database,
    output::{Output, note},
    stop,
};

/// Consume a group's events: print and ack each event, or run a command for each event
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The command gets the record as one line of JSON on stdin. Exit status 0 acks the event, 65 rejects
it as a dead letter, and any other status retries it.

Examples:
  rheo consume orders archive --until-caught-up > orders.jsonl
  rheo consume orders billing --concurrency 8 --timeout 30s -- ./send-invoice")]
pub(crate) struct Consume {
    /// The stream
    stream: String,

    /// The group. With no command, it is created if it is missing
    group: String,

    /// Exit once every event now in the stream is acked or is a dead letter
    #[arg(long)]
    until_caught_up: bool,

    /// Exit after this many deliveries
    #[arg(long, value_name = "N")]
    limit: Option<u64>,

    /// How many copies of the command may run at once
    #[arg(long, value_name = "N", default_value = "1")]
    concurrency: NonZeroUsize,

    /// Kill a command that runs longer than this, and retry its event. With no command, exit when
    /// no event has arrived for this long
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    timeout: Option<Duration>,

    /// This consumer's name, as `rheo pending` shows it [default: the host and the process id]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,

    /// The command to run for each event, with its arguments. It runs directly, not through a shell
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// Why consuming came to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    /// It caught up, reached its limit, or has nobody left to print for.
    Done,
    Signal,
    Idle,
}

impl Consume {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let log = database.open().await?;
        let end = match self.command.split_first() {
            None => {
                self.create_if_missing(log).await?;
                self.print(log, &stop::on_signal()?, output).await?
            }
            Some((name, arguments)) => {
                let (name, arguments) = (name.clone(), arguments.to_vec());
                let program = Program { name, arguments, timeout: self.timeout };
                self.handle(log, &stop::on_signal()?, &program).await?
            }
        };
        // A script takes status 0 from --until-caught-up to mean that the work is done.
        ensure!(end == End::Done || !self.until_caught_up, "stopped before catching up");
        Ok(())
    }

    async fn create_if_missing(&self, log: &Log) -> Result<()> {
        let Self { stream, group, .. } = self;
        match log.group(stream, group).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                log.create_group(stream, group).await?;
                note(format!("created group {group:?}, at the beginning of stream {stream:?}"));
                Ok(())
            }
            found => Ok(found.map(drop)?),
        }
    }

    async fn consumer(&self, log: &Log) -> Result<Consumer> {
        let mut consumer = log.consumer(&self.stream, &self.group);
        if let Some(name) = &self.name {
            consumer = consumer.name(name);
        }
        if self.until_caught_up {
            consumer = consumer.until_caught_up();
        }
        Ok(consumer.await?)
    }
}
