//! The operator, who watches the groups and meddles with them while they work.

use std::{sync::Arc, time::Duration};

use rheo_core::{Error, ErrorKind, Log, Position, Result, Start};
use tokio::time::sleep;

use super::{
    database::DAWN,
    dice::{millis, one_in, pick, up_to},
    process::Process,
    scenario::{Chore, Design, Scenario},
    world::{STREAM, World},
};
use crate::history::{Change, Changing, Fact, Outcome};

/// Groups in one run, deleted ones included.
const MOST_GROUPS: usize = 3;

pub(super) async fn operate(process: Arc<Process>, log: Log) {
    let (world, _errand) = (&process.world, process.world.errand());
    let scenario = &world.scenario;
    loop {
        sleep(up_to(scenario.storm / (2 + 2 * scenario.chores.len() as u32))).await;
        if !world.is_stormy() {
            return;
        }
        let result = match fastrand::choice(world.groups()) {
            _ if scenario.deletes_stream && one_in(3) => log.delete_stream(STREAM).await,
            None => create_group(world, &log, Start::Beginning).await,
            Some(group) if scenario.chores.is_empty() || one_in(4) => {
                process.recorder.lag(&log, &group).await.map(drop)
            }
            Some(group) => chore(&process, &log, &group, pick(&scenario.chores)).await,
        };
        result.unwrap_or_else(|error| world.judge("operating", &error));
    }
}

async fn chore(process: &Process, log: &Log, group: &str, chore: Chore) -> Result<()> {
    let (world, recorder) = (&process.world, &process.recorder);
    let Scenario { events, lease, .. } = world.scenario;
    let (some, id) =
        (fastrand::u64(..=u64::from(events / 4)), format!("e{}", fastrand::u32(..events)));
    let dead = log.dead_letters(STREAM, group).limit(pick(&[1, usize::MAX]));
    let changing = |change| recorder.changing(Some(group), change);
    match chore {
        Chore::CreateGroup => create_group(world, log, start(world)).await,
        Chore::DeleteGroup if one_in(3) => log.delete_group(STREAM, group).await,
        Chore::DeleteGroup => Ok(()),
        Chore::Seek => log.seek_group(STREAM, group, start(world)).await.map(drop),
        Chore::Nudge => {
            let to = Position::new(fastrand::u32(..world.scenario.partitions), some + 1);
            let result = log.seek_group(STREAM, group, Start::Positions(vec![to])).await;
            unless(&[ErrorKind::Invalid], result)
        }
        Chore::Pause => {
            log.pause_group(STREAM, group).await?;
            sleep(up_to(lease * 2)).await;
            log.resume_group(STREAM, group).await.map(drop)
        }
        Chore::Update => update(process, log, group).await,
        Chore::Trim => log.trim(STREAM).keep(some).await.map(drop),
        Chore::ForceTrim => {
            let change = recorder.changing(None, Change::ForcedTrim);
            under(change, log.trim(STREAM).keep(some).force()).await
        }
        Chore::Retain if one_in(2) => log.retain(STREAM).max_events(some).await.map(drop),
        Chore::Retain => log.retain(STREAM).max_age(up_to(lease)).await.map(drop),
        Chore::Redrive => under(changing(Change::Redrive), dead.redrive()).await,
        Chore::Discard => under(changing(Change::Discard), dead.discard()).await,
        Chore::Reclaim => {
            let reclaim = log.reclaim(STREAM, group).idle(millis(&[0, 5, 50]));
            under(changing(Change::CutLeases), reclaim).await
        }
        Chore::Reject => {
            let result = under(changing(Change::CutLeases), log.reject(STREAM, group, &id)).await;
            unless(&[ErrorKind::NotFound, ErrorKind::Conflict], result)
        }
        Chore::Inspect if one_in(2) => log.pending(STREAM, group).await.map(drop),
        Chore::Inspect => unless(&[ErrorKind::NotFound], log.explain(STREAM, &id).await),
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

/// Lets pass the refusals that a choice made at random has earned.
fn unless<T>(earned: &[ErrorKind], result: Result<T>) -> Result<()> {
    result.map(drop).or_else(|it| if earned.contains(&it.kind()) { Ok(()) } else { Err(it) })
}

async fn update(process: &Process, log: &Log, group: &str) -> Result<()> {
    let (old, new) =
        (process.world.state().groups[group].design.clone(), process.world.scenario.design());
    let design = match fastrand::u32(..4) {
        0 => Design { order: old.order, ..new },
        1 => Design { only: old.only, ..new },
        _ => Design { order: old.order, only: old.only, lease: new.lease * pick(&[1, 3]), ..new },
    };
    process
        .recorder
        .record(Fact::Group { group: group.to_owned(), terms: design.terms(Vec::new()) });
    let update = log.update_group(STREAM, group).filter(design.filter()).order(design.order);
    let update = update.lease(design.lease).longest_hold(design.longest_hold);
    update.max_attempts(design.max_attempts).retry_delay(design.retry_delay).await.map(drop)
}

fn start(world: &World) -> Start {
    let time = DAWN + Duration::from_secs(fastrand::u32(..world.scenario.events).into());
    pick(&[Start::Beginning, Start::End, Start::Time(time)])
}

pub(super) async fn create_group(world: &World, log: &Log, start: Start) -> Result<()> {
    if world.state().groups.len() == MOST_GROUPS {
        return Ok(());
    }
    let (name, design) = world.plan_group();
    let group = log.create_group(STREAM, &name).start(start).filter(design.filter());
    let group = group.order(design.order).lease(design.lease).longest_hold(design.longest_hold);
    group.max_attempts(design.max_attempts).retry_delay(design.retry_delay).await.map(drop)
}
