//! Drives a tower service from a consumer, under a rate limit, a concurrency limit and a timeout.
//!
//! ```text
//! cargo run --example tower_stack --features tower [-- DATABASE]
//! ```

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use rheo_examples::{Database, fresh_name, shutdown};
use rheo_sqlite::{BoxError, prelude::*};
use tokio::time::sleep;
use tower::{Service, ServiceBuilder, ServiceExt};

enum Reply {
    Sent,
    NoSuchAddress,
}

#[tokio::main]
async fn main() -> Result<()> {
    let stop = shutdown()?;
    let database = Database::from_args()?;
    let log = database.open().await?;
    let mail = &fresh_name("mail");
    log.create_stream(mail).await?;
    log.create_group(mail, "send").retry_delay(Duration::from_millis(200)).await?;

    // An appender is a service too, and answers once the event is durable.
    let mut outbox = log.appender(mail).await?;
    for customer in 0..100 {
        outbox.ready().await?.call(Event::json("welcome", &customer)?).await?;
    }

    let stalled = &Cell::new(false);
    let provider = ServiceBuilder::new()
        .rate_limit(50, Duration::from_secs(1))
        .concurrency_limit(8)
        .timeout(Duration::from_millis(500))
        .service_fn(|record: Record| async move {
            let customer: u32 = record.decode()?;
            let stalls = customer == 42 && !stalled.replace(true);
            sleep(Duration::from_millis(if stalls { 60_000 } else { 20 })).await;
            Ok::<_, BoxError>(if customer == 13 { Reply::NoSuchAddress } else { Reply::Sent })
        });

    let consumer = log.consumer(mail, "send").until_caught_up().await?;
    let (control, sent) = (consumer.control(), Cell::new(0));
    let sending = consumer.serve(64, provider, |reply| match reply {
        Ok(Reply::Sent) => {
            sent.set(sent.get() + 1);
            Verdict::Ack
        }
        Ok(Reply::NoSuchAddress) => Verdict::Reject("no such address".into()),
        Err(error) => {
            println!("Will try again: {error}");
            Verdict::Retry(error.to_string())
        }
    });
    println!("Sending 100 mails at 50 a second");
    control.run_until(sending, stop, Duration::from_secs(5)).await?.transpose()?;

    let lag = log.lag(mail, "send").await?;
    println!("{} sent, {} dead, {} left", sent.get(), lag.dead(), lag.lag());
    Ok(log.close().await?)
}
