//! What befalls whole processes, and the database's clock.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, advance, sleep, sleep_until};

use super::{
    dice::{one_in, pick, up_to},
    process::Process,
    scenario::Blow,
    world::World,
};
use crate::history::{Change, Outcome};

/// Longer than a ledger remembers a consumer that has gone quiet.
const AN_AGE: Duration = Duration::from_secs(90);

/// Deals blows until the storm has had its time.
pub(super) async fn rage(world: &Arc<World>) {
    let scenario = &world.scenario;
    let ends = Instant::now() + scenario.storm;
    while !scenario.blows.is_empty() && Instant::now() < ends {
        sleep(up_to(scenario.storm / 3)).await;
        if let Some(process) = fastrand::choice(world.processes()) {
            world.state().faults += 1;
            strike(world, &process, pick(&scenario.blows)).await;
        }
    }
    sleep_until(ends).await;
    world.state().stormy = false;
}

async fn strike(world: &World, process: &Arc<Process>, blow: Blow) {
    let spell = up_to(world.scenario.lease * 3);
    let until = Instant::now() + spell;
    match blow {
        Blow::Crash => process.crash(),
        Blow::Close => process.close(spell / 3, Process::crash),
        Blow::Freeze => process.life().frozen_until = until,
        Blow::Stall => advance(spell).await,
        Blow::Outage if one_in(2) => process.life().unreachable_until = until,
        Blow::Outage => world.processes().iter().for_each(|it| it.life().unreachable_until = until),
        Blow::ClockForward => {
            let cut = world.recorder.changing(None, Change::CutLeases);
            world.database.jump(if one_in(3) { AN_AGE } else { spell }.as_micros() as i64);
            world.spread(cut, Outcome::Ok);
        }
        // This only makes leases longer, so it excuses nothing.
        Blow::ClockBack => world.database.jump(-(spell.as_micros() as i64)),
    }
}
