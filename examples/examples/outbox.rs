//! Events that commit with the application's own rows, on Postgres.
//!
//! ```text
//! cargo run --example outbox --features postgres -- postgres://localhost/app
//! ```

use anyhow::{Context, Result};
use rheo_examples::fresh_name;
use rheo_postgres::{prelude::*, sqlx};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    id: i32,
    item: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("give a URL, such as postgres://localhost/app")?;
    let log = rheo_postgres::connect(url).await?;
    let orders = &fresh_name("orders");
    log.create_stream(orders).await?;
    log.create_group(orders, "shipping").await?;

    let mut shop = log.pool().acquire().await?;
    sqlx::query("CREATE TEMPORARY TABLE orders (id integer PRIMARY KEY, item text NOT NULL)")
        .execute(&mut *shop)
        .await?;

    for (id, item, paid) in [(1, "kettle", true), (2, "teapot", false), (3, "cups", true)] {
        let mut tx = sqlx::Connection::begin(&mut *shop).await?;
        sqlx::query("INSERT INTO orders VALUES ($1, $2)")
            .bind(id)
            .bind(item)
            .execute(&mut *tx)
            .await?;
        let placed = Event::json("order_placed", &Order { id, item: item.into() })?;
        log.append_in(&mut tx, orders, [placed]).await?;

        // The row and the event stand or fall together.
        if paid {
            tx.commit().await?;
            println!("order {id} is placed");
        } else {
            tx.rollback().await?;
            println!("order {id} is rolled back: the card was declined");
        }
    }

    let mut shipping = log.consumer(orders, "shipping").until_caught_up().await?;
    while let Some(delivery) = shipping.next().await {
        let order: Order = delivery.decode()?;
        println!("shipping order {}: {}", order.id, order.item);
        delivery.ack();
    }

    let rows: i64 = sqlx::query_scalar("SELECT count(*) FROM orders").fetch_one(&mut *shop).await?;
    println!("{rows} rows in the table, {} events in the log", log.query(orders).count().await?);
    Ok(log.close().await?)
}
