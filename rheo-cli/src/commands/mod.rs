//! The commands, a file for each family. Each has its arguments, its help and a `run`.

mod append;
#[cfg(feature = "postgres")]
mod capture;
mod completions;
mod consume;
mod dead;
mod explain;
mod export;
mod group;
mod health;
mod import;
#[cfg(feature = "redis")]
mod import_redis;
mod lag;
mod migrate;
mod pending;
mod query;
mod retention;
mod scheduled;
mod seek;
#[cfg(feature = "serve")]
mod serve;
mod stream;
mod tail;

use anyhow::Result;

use crate::{database::Database, output::Output};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Append(append::Append),
    Query(query::Query),
    Tail(tail::Tail),
    Consume(consume::Consume),
    #[cfg(feature = "serve")]
    Serve(serve::Serve),
    Lag(lag::Lag),
    Health(health::Health),
    Observe(crate::observe::Observe),
    #[command(subcommand)]
    Stream(stream::Stream),
    #[command(subcommand)]
    Group(group::Group),
    #[command(subcommand)]
    Dead(dead::Dead),
    #[command(subcommand)]
    Scheduled(scheduled::Scheduled),
    #[cfg(feature = "postgres")]
    #[command(subcommand)]
    Capture(capture::Capture),
    Pending(pending::Pending),
    Reclaim(pending::Reclaim),
    Reject(pending::Reject),
    Explain(explain::Explain),
    Export(export::Export),
    Import(import::Import),
    Migrate(migrate::Migrate),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        match self {
            Self::Append(command) => command.run(database, output).await,
            Self::Query(command) => command.run(database, output).await,
            Self::Tail(command) => command.run(database, output).await,
            Self::Consume(command) => command.run(database, output).await,
            #[cfg(feature = "serve")]
            Self::Serve(command) => command.run(database, output).await,
            Self::Lag(command) => command.run(database, output).await,
            Self::Health(command) => command.run(database, output).await,
            Self::Observe(command) => command.run(database, output).await,
            Self::Stream(command) => command.run(database, output).await,
            Self::Group(command) => command.run(database, output).await,
            Self::Dead(command) => command.run(database, output).await,
            Self::Scheduled(command) => command.run(database, output).await,
            #[cfg(feature = "postgres")]
            Self::Capture(command) => command.run(database, output).await,
            Self::Pending(command) => command.run(database, output).await,
            Self::Reclaim(command) => command.run(database, output).await,
            Self::Reject(command) => command.run(database, output).await,
            Self::Explain(command) => command.run(database, output).await,
            Self::Export(command) => command.run(database, output).await,
            Self::Import(command) => command.run(database, output).await,
            Self::Migrate(command) => command.run(database, output).await,
            Self::Completions(command) => command.run(output),
        }
    }
}
