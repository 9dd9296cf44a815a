//! Draining the backlog with one event of each key in flight at a time.

use anyhow::Result;
use rheo_core::Order;

use crate::{
    drive,
    lab::Lab,
    report::{Finding, Sheet, Target},
    rounds::{Side, interleave},
};

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    lab.with_backlog(async |database, events| {
        let log = database.log();
        let sides = [
            Side::new("Rheo", async || drive::drain(log, Order::PerKey, events).await),
            Side::new("Its clean rate", async || drive::drain(log, Order::Any, events).await),
        ];
        let [rheo, clean] = interleave(lab.size.rounds, sides).await?;
        let finding = Finding::rate("Consume with Order::PerKey", &rheo).beside(clean);
        sheet.add(finding.target(Target::AtLeast(0.4)));
        Ok(())
    })
    .await
}
