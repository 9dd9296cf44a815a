//! An event-sourced shop: an entity, a read model, and a workflow that cancels orders which are not
//! paid in time.
//!
//! ```text
//! cargo run --example orders [-- DATABASE]
//! ```

use std::time::Duration;

use anyhow::Result;
use rheo_examples::{Database, fresh_name};
use rheo_sqlite::{MemoryModel, prelude::*};
use serde::{Deserialize, Serialize};

const TIME_TO_PAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Placed,
    PaymentDue,
    Paid,
    Cancelled,
}

/// An order is whatever last happened to it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Status(Option<Change>);

impl Entity for Status {
    type Command = Change;
    type Event = Change;
    type Error = String;

    fn decide(&self, wish: &Change) -> Result<Vec<Change>, String> {
        match (self.0, wish) {
            (None, Change::Placed) | (Some(Change::Placed), Change::Paid) => Ok(vec![*wish]),
            (status, _) => Err(format!("it cannot be {wish:?} after {status:?}")),
        }
    }

    fn evolve(&mut self, change: &Change) {
        if !matches!(change, Change::PaymentDue) {
            self.0 = Some(*change);
        }
    }
}

/// Cancels an order that is still unpaid when its time is up.
struct Expiry;

impl Workflow for Expiry {
    type State = Status;

    fn decide(&self, status: &mut Status, input: &Record) -> Result<Vec<Emit>, Failure> {
        let change = input.decode_typed()?;
        status.evolve(&change);
        Ok(match (change, status.0) {
            (Change::Placed, _) => {
                vec![Emit::after(TIME_TO_PAY, Event::typed(&Change::PaymentDue)?)]
            }
            // A payment that arrives in the meantime wins.
            (Change::PaymentDue, Some(Change::Placed)) => {
                vec![Emit::if_latest(Event::typed(&Change::Cancelled)?)]
            }
            _ => vec![],
        })
    }
}

/// Keeps each order's status. A real read model would be a table: see docs/event-sourcing.md.
struct Statuses;

type Table = std::collections::BTreeMap<String, Status>;

impl Projector<Table> for Statuses {
    async fn apply(&mut self, table: &mut Table, records: &[Record]) -> Result<(), Failure> {
        for record in records {
            let order = record.key().unwrap_or_default().to_owned();
            table.entry(order).or_default().evolve(&record.decode_typed()?);
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let database = Database::from_args()?;
    let (log, stream, table) =
        (database.open().await?, &fresh_name("orders"), MemoryModel::default());
    log.create_stream(stream).partitions(2).await?;

    let orders = log.entities::<Status>(stream);
    for (order, wish) in
        [("1", Change::Placed), ("2", Change::Placed), ("1", Change::Paid), ("1", Change::Paid)]
    {
        match orders.execute(order, wish).await? {
            Ok(_) => println!("Order {order} is {wish:?}"),
            Err(why) => println!("Order {order} refuses: {why}"),
        }
    }

    // A service would leave one runner going. This one catches up, and again when the time is up.
    for pause in [Duration::ZERO, TIME_TO_PAY * 2] {
        tokio::time::sleep(pause).await;
        let runner = log.runner(stream).with(Processor::workflow("expiry", Expiry));
        let runner = runner.with(Processor::projector("statuses", &table, Statuses));
        runner.until_caught_up().await?.finished().await?;
        println!("{:?}", table.get().await);
    }
    Ok(log.close().await?)
}
