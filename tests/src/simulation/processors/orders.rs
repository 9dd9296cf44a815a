//! Orders on a stream of their own. Their timeouts are scheduled and sometimes cancelled, and race
//! payments and other events on the way to a workflow's conditional emit.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rheo_core::{Event, Log, Processor, Record, Result};

use crate::{
    orders::{Change, Expiry, Order},
    simulation::{
        process::Process,
        random::{one_in, up_to, wait},
        scenario::Fault,
        world::World,
    },
};

pub(super) const ORDERS: &str = "orders";

/// The most orders that one process makes.
const EACH: u32 = 4;

/// For each order, whether its client was told that the timeout will come, or that it will not.
/// `None` while a call leaves that in doubt.
pub(super) type Promises = BTreeMap<String, Option<bool>>;

pub(super) fn workflow(world: &World) -> Processor {
    let workflow = Processor::workflow("expiry", Expiry(Duration::ZERO));
    workflow.lease(world.scenario.lease).max_attempts(u32::MAX).retry_delay(Duration::ZERO)
}

pub(in crate::simulation) async fn trade(process: Arc<Process>, log: Log) {
    let (world, _task) = (&process.world, process.world.begin_task());
    for n in (0..EACH).take_while(|_| world.has_faults()) {
        let result = order(world, &log, format!("{}-{n}", process.id)).await;
        result.unwrap_or_else(|error| world.check_error("trading", &error));
    }
}

async fn order(world: &World, log: &Log, key: String) -> Result<()> {
    let promise = |comes| _ = world.effects.promises().insert(key.clone(), comes);
    let delay = up_to(world.scenario.lease);
    promise(None);
    log.schedule(ORDERS, delay, [Change::event(Change::Due, &key).with_id(&key)]).await?;
    promise(Some(true));
    // Most of what follows is close to the moment when it is due.
    wait(if one_in(4) { up_to(delay) } else { delay + up_to(world.scenario.latency * 12) }).await;
    if one_in(3) {
        promise(None);
        promise(Some(!log.unschedule(ORDERS, &key).await?));
    }
    if one_in(2) {
        log.append(ORDERS, [Change::event(Change::Noted, &key)]).await?;
    }
    if one_in(2) {
        match log.entities::<Order>(ORDERS).execute(&key, key.clone()).await {
            // With no patience, it gives up at the second rival.
            Err(error) if error.kind() == rheo_core::ErrorKind::Conflict => {}
            paid => drop(paid?),
        }
    }
    Ok(())
}

pub(super) async fn audit(world: &World, log: &Log) -> Result<()> {
    let (records, promises) = (log.query(ORDERS).await?, world.effects.promises().clone());
    let faults = &world.scenario.faults;
    let steady = !faults.contains(&Fault::ClockForward) && !faults.contains(&Fault::ClockBack);
    for (key, comes) in promises {
        let of = |kind| {
            let is_it = |event: &Event| event.key() == Some(&key) && event.event_type() == kind;
            Vec::<&Record>::from_iter(records.iter().filter(|record| is_it(record)))
        };
        let (due, paid, cancelled) = (of("Due"), of("Paid").len(), of("Cancelled").len());
        let fault = match () {
            () if due.len() > 1 => "its timeout came twice",
            () if comes.is_some_and(|comes| comes == due.is_empty()) => "its client was misled",
            () if steady && due.iter().any(|it| it.recorded_at() < it.time()) => {
                "its timeout was early"
            }
            () if paid + cancelled > 1 => "it was closed twice",
            () if cancelled > due.len() => "it was cancelled with no timeout",
            () if paid + cancelled < due.len() => "its timeout left it open",
            () => continue,
        };
        world.recorder.broke(format_args!("order {key}: {fault}"));
    }
    Ok(())
}
