//! An event-sourced shop: conditional appends, a projector, a reactor, and a workflow that cancels
//! orders which are not paid in time.
//!
//! ```text
//! cargo run --example orders [-- DATABASE]
//! ```

use std::time::Duration;

use anyhow::Result;
use rheo_examples::{Database, fresh_name, shutdown};
use rheo_sqlite::{ErrorKind, prelude::*, rusqlite::Connection};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

const TIME_TO_PAY: Duration = Duration::from_secs(2);

/// Keeps a table of each order's status.
struct Statuses;

impl Projector<Connection> for Statuses {
    async fn apply(&mut self, tx: &mut Connection, records: &[Record]) -> Result<(), Failure> {
        let mut set = tx.prepare("INSERT OR REPLACE INTO orders VALUES (?, ?)")?;
        for record in records.iter().filter(|record| record.event_type() != "payment_due") {
            set.execute((record.key(), record.event_type()))?;
        }
        Ok(())
    }

    async fn reset(&mut self, tx: &mut Connection) -> Result<(), Failure> {
        Ok(tx.execute_batch("DELETE FROM orders")?)
    }
}

/// Cancels an order that is still unpaid when its time is up.
struct Expiry;

#[derive(Default, Serialize, Deserialize)]
struct Payment {
    paid: bool,
}

impl Workflow for Expiry {
    type State = Payment;

    fn decide(&self, payment: &mut Payment, input: &Record) -> Result<Vec<Emit>, Failure> {
        payment.paid |= input.event_type() == "paid";
        Ok(match input.event_type() {
            "placed" => vec![Emit::after(TIME_TO_PAY, Event::json("payment_due", &())?)],
            "payment_due" if !payment.paid => vec![Emit::now(Event::json("cancelled", &())?)],
            _ => vec![],
        })
    }
}

async fn mail(record: Record) -> Result<(), Failure> {
    if let ("paid" | "cancelled", Some(order)) = (record.event_type(), record.key()) {
        println!("Mail to the customer: {order} is {}", record.event_type());
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let stop = shutdown()?;
    let database = Database::from_args()?;
    let log = database.open().await?;
    let orders = &fresh_name("orders");
    log.create_stream(orders).partitions(2).await?;

    // The read model has a database of its own, wherever the log is.
    let folder = tempfile::tempdir()?;
    let reports = rheo_sqlite::open(folder.path().join("reports.db")).await?;
    let table = Connection::open(reports.path())?;
    table.execute_batch("CREATE TABLE orders (name TEXT PRIMARY KEY, status TEXT)")?;

    let runner = log
        .runner(orders)
        .with(Processor::projector("statuses", &reports, Statuses))
        .with(Processor::reactor("mail", mail))
        .with(Processor::workflow("expiry", Expiry))
        .await?;
    tokio::select! {
        () = stop => {}
        _ = runner.halted() => {}
        traded = trade(&log, orders) => traded?,
    }
    runner.close().await?;

    let mut select = table.prepare("SELECT name || ': ' || status FROM orders ORDER BY name")?;
    for line in select.query_map([], |row| row.get::<_, String>(0))? {
        println!("{}", line?);
    }
    reports.close().await?;
    Ok(log.close().await?)
}

/// Places two orders and pays for one, twice. Returns once the other has been cancelled.
async fn trade(log: &Log, orders: &str) -> Result<()> {
    let event = |what, order| Event::json(what, &()).map(|event| event.with_key(order));
    let placed = log.append(orders, [event("placed", "order-1")?]).if_new("order-1").await?[0];
    log.append(orders, [event("placed", "order-2")?]).if_new("order-2").await?;
    for _ in 0..2 {
        let pay = log.append(orders, [event("paid", "order-1")?]);
        match pay.if_last("order-1", placed.position()).await {
            Ok(_) => println!("A payment for order-1 is taken"),
            Err(error) if error.kind() == ErrorKind::Conflict => {
                println!("Another is not: {error}")
            }
            Err(error) => return Err(error.into()),
        }
    }
    while log.query(orders).event_type("cancelled").count().await? == 0
        || log.lags(orders).await?.iter().any(|group| group.lag() > 0)
    {
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
