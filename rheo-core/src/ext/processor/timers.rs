//! A workflow's delayed events. They wait in a stream whose group snoozes each until it is due.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    ProcessorContext,
    context::blame,
    emit::{self, StoredEmit},
};
use crate::{
    Consumer, DeliveryStreamExt, Event, Failure, Format, Record, Result,
    link::Clock,
    model::time::{self, Micros},
    store::Ledgers,
};

const GROUP: &str = "timers";

/// Events that come due together share commits.
const AT_ONCE: usize = 256;

/// How long one reading of the database's clock is used. Clocks drift by well under a millisecond
/// in this time.
const CLOCK_LIFE: Duration = Duration::from_secs(10);

/// How often a workflow that is about to end looks whether what is due has been sent.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub(super) struct Timers<'a> {
    context: &'a ProcessorContext,
    stream: &'a str,
    clock: Mutex<Clock>,
}

/// The event that waits in place of `emit`. Its delay counts from when it is first recorded.
pub(super) fn timer(key: &str, emit: &StoredEmit) -> Result<Event> {
    Ok(Event::json("timer", emit)?.with_id(&emit.id).with_key(key).with_schema(emit::SCHEMA))
}

impl<'a> Timers<'a> {
    pub(super) async fn start(
        context: &'a ProcessorContext,
        stream: &'a str,
    ) -> Result<(Self, Consumer)> {
        context.log().create_group(stream, GROUP).await?;
        let clock = context.view(stream, Ledgers::None).await?.clock.into();
        Ok((Self { context, stream, clock }, context.log().consumer(stream, GROUP).await?))
    }

    pub(super) async fn forward(&self, waiting: Consumer) -> Result<()> {
        let control = waiting.control();
        self.context
            .run_to_close(&control, waiting.handle(AT_ONCE, |(), timer| self.fire(timer)))
            .await
    }

    async fn fire(&self, timer: Record) -> Result<(), Failure> {
        if timer.format() == Format::Erased {
            return Ok(());
        }
        emit::check_schema(&timer)?;
        let emit: StoredEmit = timer.decode().map_err(Failure::reject)?;
        let due = time::floor(timer.recorded_at()).saturating_add(emit.delay_micros);
        let left = time::duration(due.saturating_sub(self.now().await.map_err(blame)?));
        if !left.is_zero() {
            return Err(Failure::snooze(left));
        }
        let to = emit.to.clone();
        let event = emit.into_event().map_err(Failure::reject)?.with_time(time::timestamp(due));
        self.context.log().append(&to, [event]).await.map(drop).map_err(blame)
    }

    async fn now(&self) -> Result<Micros> {
        let mut clock = self.clock.lock().await;
        if clock.received.elapsed() > CLOCK_LIFE {
            *clock = self.context.view(self.stream, Ledgers::None).await?.clock;
        }
        Ok(clock.at(Instant::now()).earliest)
    }

    /// Waits until every timer has been sent, or put off until later.
    pub(super) async fn none_due(&self) {
        // A fault that lasts ends the consumer, which the caller watches.
        while !self.all_put_off().await.unwrap_or(false) {
            sleep(LOOK_AGAIN).await;
        }
    }

    async fn all_put_off(&self) -> Result<bool> {
        let view = self.context.view(self.stream, Ledgers::All).await?;
        let (group, now) = (view.group(GROUP)?, view.clock.reading);
        view.partitions().try_fold(true, |all, partition| {
            let ledger = view.ledger(group, partition)?.1;
            let read_out = ledger.cursor() > view.head(partition) || ledger.is_full();
            Ok(all && read_out && ledger.is_all_put_off(now))
        })
    }
}
