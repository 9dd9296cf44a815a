//! Many groups that consume one stream at once.

use anyhow::Result;
use rheo_core::{Event, Log, Order, Position, Start};

use crate::{
    drive::{self, Groups},
    lab::Lab,
    report::{Finding, Sheet},
    rounds::{Side, interleave, rate},
};

const GROUPS: usize = 100;

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>) -> Result<()> {
    lab.with_backlog(async |database, events| {
        let log = database.log();
        let sides = [
            Side::new("Rheo", async || drain(log, events).await),
            Side::new("One group", async || drive::drain(log, Order::Any, events).await),
        ];
        let [many, one] = interleave(lab.size.rounds, sides).await?;
        sheet.add(Finding::rate(format!("{GROUPS} groups on one stream"), &many).beside(one));
        let each = events.len() / GROUPS;
        sheet.note(format!("Each takes the last {each} events, and every delivery is counted."));
        Ok(())
    })
    .await
}

/// Between them, the groups have as many deliveries as one has of the whole backlog.
async fn drain(log: &Log, backlog: &[Event]) -> Result<f64> {
    let skipped = backlog.len() - backlog.len() / GROUPS;
    let start = Start::Positions(vec![Position::new(0, skipped as u64 + 1)]);
    let groups = Groups::create(log, GROUPS, start, &backlog[skipped..]).await?;
    let rate = rate(GROUPS * (backlog.len() - skipped), groups.consume()).await?;
    groups.remove().await?;
    Ok(rate)
}
