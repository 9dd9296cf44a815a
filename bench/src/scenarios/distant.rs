//! The everyday work again, with the database across a network.

use std::time::Duration;

use anyhow::Result;

use super::{latency, workers};
use crate::{
    lab::{Lab, Places},
    proxy::{Mode, Proxy},
    report::{Finding, Sheet},
};

const DELAY: Duration = Duration::from_millis(1);

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    let (proxy, url) = Proxy::for_url(&lab.postgres_url().await).await;
    proxy.set(Mode::Delay(DELAY));
    sheet.note(format!(
        "A proxy holds each piece of traffic for {DELAY:?} each way, and Tokio's timer adds up to \
         as much again. The proxy shares the cores."
    ));
    let lab = Lab::new(lab.size, Places { postgres: Some(url), ..Places::default() });
    let mut findings = vec![latency::measure(&lab, sheet).await?];
    findings.extend(workers::measure(&lab, sheet, &[workers::Load::Alone]).await?);
    for finding in findings {
        let work = format!("{}, {DELAY:?} away", finding.work);
        sheet.add(Finding { work, target: None, ..finding });
    }
    Ok(())
}
