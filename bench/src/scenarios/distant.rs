//! The everyday work again, with the database across a network.

use std::time::{Duration, Instant};

use anyhow::Result;
use sqlx::{Connection, PgConnection};

use super::{latency, workers};
use crate::{
    lab::{Lab, Places},
    proxy::{Mode, Proxy},
    report::{Finding, Sheet, Size},
};

const DELAY: Duration = Duration::from_millis(1);

/// These rows have no target, so a median will do.
const ROUNDS: usize = 3;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let (proxy, url) = Proxy::for_url(&lab.postgres_url().await).await;
    proxy.set(Mode::Delay(DELAY));
    let size = Size { rounds: lab.size.rounds.min(ROUNDS), ..lab.size };
    sheet.note(format!(
        "{} rounds. A proxy, which shares the cores, holds each piece of traffic for {DELAY:?} each \
         way. An empty round trip takes {:.1?}.",
        size.rounds,
        round_trip(&url).await?
    ));
    let lab = Lab::new(size, Places { postgres: Some(url), ..Places::default() });
    let mut findings = vec![latency::measure(&lab, sheet).await?];
    findings.extend(workers::measure(&lab, sheet, &[workers::Load::Alone]).await?);
    for finding in findings {
        let work = format!("{}, {DELAY:?} away", finding.work);
        sheet.add(Finding { work, target: None, ..finding });
    }
    Ok(())
}

async fn round_trip(url: &str) -> Result<Duration> {
    const TRIPS: u32 = 100;
    let mut connection = PgConnection::connect(url).await?;
    let began = Instant::now();
    for _ in 0..TRIPS {
        connection.ping().await?;
    }
    Ok(began.elapsed() / TRIPS)
}
