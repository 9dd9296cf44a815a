//! What else has to wait while one event is retried.

use rheo_core::{Log, Order, Position};

use crate::problem::Result;

#[derive(Clone)]
pub(crate) enum Blocked {
    Nothing,
    Key(String),
    Partition,
}

/// `None` if the group or the event has gone, or cannot be read. That must not hide the trouble itself.
pub(super) async fn by(
    log: &Log,
    stream: &str,
    group: &str,
    event: Position,
) -> Result<Option<Blocked>> {
    match read(log, stream, group, event).await {
        Err(error) if error.is_transient() => Err(error.into()),
        blocked => Ok(blocked.ok().flatten()),
    }
}

async fn read(
    log: &Log,
    stream: &str,
    group: &str,
    event: Position,
) -> rheo_core::Result<Option<Blocked>> {
    let order = log.group(stream, group).await?.order;
    Ok(match order {
        Order::PerKey => {
            let record = log.query(stream).by_position().positions(event..=event).first().await?;
            record.map(|it| it.key().map_or(Blocked::Nothing, |key| Blocked::Key(key.to_owned())))
        }
        Order::Strict => Some(Blocked::Partition),
        _ => Some(Blocked::Nothing),
    })
}
