//! Measures Rheo beside the plain database that it runs on.
//!
//! Speeds depend on the machine, so each is given as a ratio to a baseline from the same run.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "the report is the product")]

mod backend;
mod measure;
mod mongo;
mod pipeline;
mod postgres;
mod report;
mod scratch;
mod sqlite;
mod upkeep;
mod workload;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::measure::Settings;

/// Measures Rheo beside the plain database that it runs on. Build it with --release.
#[derive(Debug, Parser)]
struct Arguments {
    #[command(subcommand)]
    database: Database,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Debug, Subcommand)]
enum Database {
    /// A SQLite file.
    Sqlite(sqlite::Arguments),
    /// A MongoDB deployment.
    Mongo(mongo::Arguments),
    /// A Postgres database.
    Postgres(postgres::Arguments),
    /// The size on disk of a stream that is kept short while many events pass through.
    Retention(upkeep::Retention),
    /// The time to read lag on a small stream and on a large one.
    Lag(upkeep::Lag),
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { database, settings } = Arguments::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, whose figures mean nothing; add --release");
    }
    let report = match database {
        Database::Sqlite(arguments) => {
            measure::run(arguments.start()?, &settings).await?.to_string()
        }
        Database::Mongo(arguments) => arguments.run(&settings).await?.to_string(),
        Database::Postgres(arguments) => arguments.run(&settings).await?.to_string(),
        Database::Retention(arguments) => arguments.run().await?,
        Database::Lag(arguments) => arguments.run().await?,
    };
    println!("{report}");
    Ok(())
}
