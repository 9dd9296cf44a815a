//! The operator, who watches the groups and changes them while they work.

use std::{sync::Arc, time::Duration};

use rheo_core::{Error, ErrorKind, Log, Position, Result, Start};
use tokio::time::sleep;

use super::{
    database::START_TIME,
    process::Process,
    random::{millis, one_in, pick, up_to},
    scenario::{GroupSettings, Operation, Scenario},
    world::{STREAM, World},
};
use crate::history::{Change, Changing, Fact, Outcome};

/// Groups in one run, deleted ones included.
const MOST_GROUPS: usize = 3;

pub(super) async fn operate(process: Arc<Process>, log: Log) {
    let (world, _task) = (&process.world, process.world.begin_task());
    let scenario = &world.scenario;
    loop {
        sleep(up_to(scenario.fault_phase / (2 + 2 * scenario.operations.len() as u32))).await;
        if !world.has_faults() {
            return;
        }
        let result = match fastrand::choice(world.groups()) {
            _ if scenario.deletes_stream && one_in(3) => log.delete_stream(STREAM).await,
            None => create_group(world, &log, Start::Beginning).await,
            Some(group) if scenario.operations.is_empty() || one_in(4) => {
                process.recorder.lag(&log, &group).await.map(drop)
            }
            Some(group) => operation(&process, &log, &group, pick(&scenario.operations)).await,
        };
        result.unwrap_or_else(|error| world.check_error("operating", &error));
    }
}

async fn operation(process: &Process, log: &Log, group: &str, operation: Operation) -> Result<()> {
    let (world, recorder) = (&process.world, &process.recorder);
    let Scenario { events, lease, .. } = world.scenario;
    let (some, id) =
        (fastrand::u64(..=u64::from(events / 4)), format!("e{}", fastrand::u32(..events)));
    let dead = log.dead_letters(STREAM, group).limit(pick(&[1, usize::MAX]));
    let changing = |change| recorder.changing(Some(group), change);
    match operation {
        Operation::CreateGroup => create_group(world, log, start(world)).await,
        Operation::DeleteGroup if one_in(3) => log.delete_group(STREAM, group).await,
        Operation::DeleteGroup => Ok(()),
        Operation::Seek => log.seek_group(STREAM, group, start(world)).await.map(drop),
        Operation::SeekOne => {
            let to = Position::new(fastrand::u32(..world.scenario.partitions), some + 1);
            let result = log.seek_group(STREAM, group, Start::Positions(vec![to])).await;
            unless(&[ErrorKind::Invalid], result)
        }
        Operation::Pause => {
            log.pause_group(STREAM, group).await?;
            sleep(up_to(lease * 2)).await;
            log.resume_group(STREAM, group).await.map(drop)
        }
        Operation::Update => update(process, log, group).await,
        Operation::Trim => log.trim(STREAM).keep(some).await.map(drop),
        Operation::ForceTrim => {
            let change = recorder.changing(None, Change::ForcedTrim);
            under(change, log.trim(STREAM).keep(some).force()).await
        }
        Operation::Retain if one_in(2) => log.retain(STREAM).max_events(some).await.map(drop),
        Operation::Retain => log.retain(STREAM).max_age(up_to(lease)).await.map(drop),
        Operation::Redrive => under(changing(Change::Redrive), dead.redrive()).await,
        Operation::Discard => under(changing(Change::Discard), dead.discard()).await,
        Operation::Reclaim => {
            let reclaim = log.reclaim(STREAM, group).idle(millis(&[0, 5, 50]));
            under(changing(Change::CutLeases), reclaim).await
        }
        Operation::Reject => {
            let result = under(changing(Change::CutLeases), log.reject(STREAM, group, &id)).await;
            unless(&[ErrorKind::NotFound, ErrorKind::Conflict], result)
        }
        Operation::Erase => log.erase(STREAM, "nobody").await.map(drop),
        Operation::Inspect if one_in(2) => log.pending(STREAM, group).await.map(drop),
        Operation::Inspect => unless(&[ErrorKind::NotFound], log.explain(STREAM, &id).await),
    }
}

/// Makes a change. After a fault it may have been made in part, or may land yet, so it stays open.
async fn under<T>(change: Changing, call: impl IntoFuture<Output = Result<T>>) -> Result<()> {
    let result = call.await;
    if !result.as_ref().is_err_and(Error::is_transient) {
        change.ended(if result.is_ok() { Outcome::Ok } else { Outcome::Unknown });
    }
    result.map(drop)
}

/// Lets pass the refusals that a choice made at random must expect.
fn unless<T>(earned: &[ErrorKind], result: Result<T>) -> Result<()> {
    result.map(drop).or_else(|it| if earned.contains(&it.kind()) { Ok(()) } else { Err(it) })
}

async fn update(process: &Process, log: &Log, group: &str) -> Result<()> {
    let (old, new) =
        (process.world.state().groups[group].settings.clone(), process.world.scenario.settings());
    let settings = match fastrand::u32(..4) {
        0 => GroupSettings { order: old.order, ..new },
        1 => GroupSettings { only: old.only, ..new },
        _ => GroupSettings {
            order: old.order,
            only: old.only,
            lease: new.lease * pick(&[1, 3]),
            ..new
        },
    };
    process
        .recorder
        .record(Fact::Group { group: group.to_owned(), config: settings.config(Vec::new()) });
    let update = log.update_group(STREAM, group).filter(settings.filter()).order(settings.order);
    let update = update.lease(settings.lease).longest_hold(settings.longest_hold);
    update.max_attempts(settings.max_attempts).retry_delay(settings.retry_delay).await.map(drop)
}

fn start(world: &World) -> Start {
    let time = START_TIME + Duration::from_secs(fastrand::u32(..world.scenario.events).into());
    pick(&[Start::Beginning, Start::End, Start::Time(time)])
}

pub(super) async fn create_group(world: &World, log: &Log, start: Start) -> Result<()> {
    if world.state().groups.len() == MOST_GROUPS {
        return Ok(());
    }
    let (name, settings) = world.plan_group();
    let group = log.create_group(STREAM, &name).start(start).filter(settings.filter());
    let group =
        group.order(settings.order).lease(settings.lease).longest_hold(settings.longest_hold);
    group.max_attempts(settings.max_attempts).retry_delay(settings.retry_delay).await.map(drop)
}
