//! A durable, searchable event log with consumer groups, inside your own database.
//!
//! Applications depend on one backend crate (`rheo-sqlite`, `rheo-postgres`, `rheo-mongo` or
//! `rheo-redis`), which re-exports all of this. Start at [`Log`].
//!
//! ```
//! use rheo_core::prelude::*;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rheo_core::Result<()> {
//! let log = Log::memory();
//! log.create_stream("orders").await?;
//! log.create_group("orders", "billing").await?;
//! log.append("orders", [Event::json("placed", &12.5)?.with_key("customer-42")]).await?;
//!
//! // Give the next one to a worker...
//! let mut consumer = log.consumer("orders", "billing").until_caught_up().await?;
//! while let Some(delivery) = consumer.next().await {
//!     assert_eq!(delivery.decode::<f64>()?, 12.5);
//!     delivery.ack();
//! }
//!
//! // ...and it is still there to be searched.
//! assert_eq!(log.query("orders").key("customer-42").count().await?, 1);
//! log.close().await
//! # }
//! ```

// Each module imports only from the paragraphs above its own.
mod backoff;
mod error;
mod model;
mod sync;

mod query;

pub mod store;

mod catalog;

mod ledger;

mod telemetry;

mod link;

mod companion;
mod inbox;
mod ledger_io;
mod retention;

mod append;
mod consumer;
mod pull;
mod read;

mod admin;

mod log;
mod operations;
mod receiving;

mod entity;
mod schedule;

mod ext;
pub mod parse;

pub mod json;

pub use admin::{
    DeadLetter, DeadLetters, Erased, EventState, Explanation, Export, GroupInfo, HeldUp, Lag,
    Manifest, PartitionInfo, PartitionLag, Pending, PendingEvent, Redriven, Retention, Sought,
    StreamInfo,
};
pub use append::{Appender, Totals};
pub use catalog::{Order, Start};
pub use consumer::{AckGuard, Consumer, ConsumerStatus, Control, Delivery, Probe, Verdict};
pub use entity::{Entities, Entity, Executed};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use ext::{
    Batch, BatchStreamExt, DeliveryStreamExt, Emit, Failure, Pace, Processor, ProcessorStatus,
    Projector, Reactor, Routes, Runner, Workflow,
};
pub use futures;
pub use jiff::{self, Timestamp};
pub use ledger::Settled;
#[cfg(feature = "test-hooks")]
#[doc(hidden)]
pub use ledger::{listed_pages, root_page, scale_ledgers, unscale_searches};
pub use log::Log;
pub use model::{Appended, Event, Format, Health, Position, Problem, Record, limits};
pub use pull::{Receipt, Received};
pub use query::{Bookmark, Comparison, Field, Filter};
pub use read::{Latest, Page, Query, Records, TailPage};
pub use retention::Trimmed;
pub use schedule::{Due, ScheduledEvent};
pub use store::projection::MemoryModel;

/// The builders that [`Log`]'s methods return. Programs await them, and seldom name them.
pub mod builders {
    pub use crate::{
        admin::{
            CreateGroup, CreateStream, Erase, Explain, ExportStream, Reclaim, Reject, Retain,
            SeekGroup, Trim, UpdateGroup,
        },
        append::Append,
        consumer::ConsumerBuilder,
        entity::{Given, When},
        ext::RunnerBuilder,
        pull::Receive,
        read::Tail,
    };
}

/// What most programs need, in one import. The stream traits are those of `futures`.
pub mod prelude {
    pub use futures::{SinkExt, StreamExt, TryStreamExt};

    pub use crate::{
        Appender, Batch, BatchStreamExt, Consumer, Delivery, DeliveryStreamExt, Emit, Entity,
        Event, Failure, Field, Filter, Log, Order, Pace, Position, Processor, Projector, Reactor,
        Record, Routes, Start, Timestamp, Verdict, Workflow,
    };
}
