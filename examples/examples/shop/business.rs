//! The shop's traffic and its workers, with their faults.
//!
//! An order causes a payment, which causes a shipment. `billing` is stuck on one customer, `emails` has
//! dead letters, and `analytics` is too slow.

use std::time::Duration;

use rheo_sqlite::{Result, prelude::*};
use serde_json::{Value, json};
use tokio::time::sleep;

const CUSTOMERS: [&str; 12] = [
    "ada", "bjorn", "chen", "dara", "emeka", "fatima", "goran", "hana", "ines", "jonas", "kofi",
    "lena",
];
const GOODS: [(&str, u64); 5] =
    [("teapot", 3400), ("green tea", 850), ("kettle", 5900), ("mug", 1200), ("strainer", 450)];

/// The orders that are waiting when the shop opens.
const BACKLOG: u64 = 120;

/// Creates the streams and the groups, and takes the first orders.
pub(crate) async fn set_up(log: &Log) -> Result<()> {
    log.create_stream("orders").partitions(2).await?;
    log.create_stream("payments").await?;
    log.create_stream("shipments").await?;
    log.retain("orders").max_age(Duration::from_hours(24 * 30)).await?;
    let billing = log.create_group("orders", "billing").order(Order::PerKey).max_attempts(100);
    billing.retry_delay(Duration::from_secs(30)).max_retry_delay(Duration::from_mins(1)).await?;
    log.create_group("orders", "emails").await?;
    log.create_group("orders", "analytics").await?;
    log.create_group("payments", "warehouse").await?;

    log.append("orders", (0..BACKLOG).map(order).collect::<Result<Vec<_>>>()?).await?;
    let sale = Event::json("sale.started", &json!({ "discount_percent": 20 }))?;
    log.schedule("orders", Duration::from_hours(24), [sale]).await.map(drop)
}

/// Takes orders and works on them, until the log is closed or fails.
pub(crate) async fn run(log: &Log) -> Result<()> {
    tokio::try_join!(take_orders(log), bill(log), ship(log), send_emails(log), analyse(log))
        .map(drop)
}

fn order(number: u64) -> Result<Event> {
    let customer = CUSTOMERS[(number * 7 % 12) as usize];
    let (item, cents) = GOODS[(number % 5) as usize];
    let currency = if customer == "bjorn" && number > 24 { "ISK" } else { "EUR" };
    let order =
        json!({ "order": 1000 + number, "item": item, "cents": cents, "currency": currency });
    let event = Event::json("order.placed", &order)?.with_key(customer);
    Ok(event.with_producer("checkout").with_header("channel", ["web", "app"][number as usize % 2]))
}

async fn take_orders(log: &Log) -> Result<()> {
    for number in BACKLOG.. {
        log.append("orders", [order(number)?]).await?;
        // Customers come in waves, at about ten a second.
        sleep(Duration::from_secs_f64(0.1 + 0.05 * (number as f64 / 60.0).sin())).await;
    }
    Ok(())
}

/// An event that `cause` has caused. Its id follows from that, so a repeat is stored once.
fn effect(cause: &Record, event_type: &str, payload: &Value) -> Result<Event> {
    let event = Event::json(event_type, payload)?.with_id(format!("{event_type}-{}", cause.id()));
    Ok(cause.key().into_iter().fold(event, Event::with_key).with_causation(cause.id()))
}

async fn bill(log: &Log) -> Result<()> {
    let mut orders = log.consumer("orders", "billing").name("billing-1").await?;
    while let Some(delivery) = orders.next().await {
        let order: Value = delivery.decode()?;
        match order["currency"].as_str() {
            None | Some("EUR") => {
                let events = [
                    effect(&delivery, "payment.taken", &order)?,
                    effect(&delivery, "invoice.issued", &order)?,
                ];
                log.append("payments", events).await?;
                delivery.ack();
            }
            Some(currency) => delivery.retry(format!("there is no exchange rate for {currency}")),
        }
    }
    Ok(())
}

async fn ship(log: &Log) -> Result<()> {
    let mut payments = log.consumer("payments", "warehouse").name("warehouse-1").await?;
    while let Some(delivery) = payments.next().await {
        if delivery.event_type() == "payment.taken" {
            log.append("shipments", [effect(&delivery, "parcel.sent", &delivery.decode()?)?])
                .await?;
        }
        delivery.ack();
    }
    Ok(())
}

/// The mail server was busy for some of the first orders, so those succeed when they are redriven. The
/// translation is still missing, so those fail again.
async fn send_emails(log: &Log) -> Result<()> {
    let mut orders = log.consumer("orders", "emails").name("mailer-1").await?;
    while let Some(delivery) = orders.next().await {
        let number = delivery.decode::<Value>()?["order"].as_u64().unwrap_or_default();
        match number {
            1040..1058 if !delivery.is_redriven() => {
                delivery.reject("the mail server answered 421: too many connections");
            }
            1003 | 1071 | 1095 => delivery.reject("the template has no translation for pt-BR"),
            _ => delivery.ack(),
        }
    }
    Ok(())
}

async fn analyse(log: &Log) -> Result<()> {
    let mut orders = log.consumer("orders", "analytics").name("analytics-1").await?;
    while let Some(delivery) = orders.next().await {
        sleep(Duration::from_millis(300)).await;
        delivery.ack();
    }
    Ok(())
}
