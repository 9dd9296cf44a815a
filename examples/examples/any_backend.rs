//! One program on four databases. Only the line that opens the log differs.
//!
//! ```text
//! cargo run --example any_backend
//! cargo run --example any_backend --features postgres -- postgres://localhost/app
//! cargo run --example any_backend --features mongo -- mongodb://localhost/app
//! cargo run --example any_backend --features redis -- redis://localhost
//! ```

use anyhow::Result;
use rheo_examples::{Database, fresh_name};
// Each backend's crate has the same prelude.
use rheo_sqlite::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    item: String,
    cents: u64,
}

#[tokio::main]
async fn main() -> Result<()> {
    // `rheo_any::open` picks one of these by the argument:
    //
    //     let log = rheo_sqlite::open("events.db").await?;
    //     let log = rheo_postgres::connect("postgres://localhost/app").await?;
    //     let log = rheo_mongo::connect("mongodb://localhost/app").await?;
    //     let log = rheo_redis::connect("redis://localhost").await?;
    let database = Database::from_args()?;
    let log = database.open().await?;

    let orders = &fresh_name("orders");
    log.create_stream(orders).await?;
    log.create_group(orders, "billing").await?;

    // The last order is the first one sent again. Its id keeps it from being stored twice.
    let appender = log.appender(orders).await?;
    for (id, customer, item, cents) in [
        ("order-1", "ann", "kettle", 3900),
        ("order-2", "bo", "teapot", 2400),
        ("order-3", "ann", "cups", 1250),
        ("order-1", "ann", "kettle", 3900),
    ] {
        let event = Event::json("order_placed", &Order { item: item.into(), cents })?;
        let appended = appender.append(event.with_id(id).with_key(customer)).await?;
        let verb = if appended.is_duplicate() { "was already" } else { "is stored" };
        println!("{id} {verb} at {}", appended.position());
    }

    let mut billing = log.consumer(orders, "billing").until_caught_up().await?;
    while let Some(delivery) = billing.next().await {
        let order: Order = delivery.decode()?;
        println!("billed {} cents for {}", order.cents, delivery.id());
        delivery.ack();
    }

    let mut large = log.query(orders).key("ann").field(Field::new("cents").ge(2000)).into_stream();
    while let Some(record) = large.try_next().await? {
        println!("ann spent 2000 cents or more on: {}", record.decode::<Order>()?.item);
    }

    Ok(log.close().await?)
}
