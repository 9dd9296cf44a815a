//! Processors that run side effects.

use async_trait::async_trait;

use super::{Job, ProcessorContext, halting_on_panic};
use crate::{Failure, Record, Result, Routes};

/// Runs a side effect for each event, at least once. An async closure over a [`Record`] is one, and
/// so are [`Routes`].
///
/// To test one with no database, give it the records of [`Record::test`].
pub trait Reactor: Send + Sync + 'static {
    /// `Ok` acks, and a [`Failure`] says what else to do. A panic halts the processor, as a stop does.
    fn react(&self, record: Record) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl<R, F> Reactor for R
where
    R: Fn(Record) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), Failure>> + Send,
{
    fn react(&self, record: Record) -> impl Future<Output = Result<(), Failure>> + Send {
        self(record)
    }
}

impl Reactor for Routes {
    fn react(&self, record: Record) -> impl Future<Output = Result<(), Failure>> + Send {
        self.dispatch(record)
    }
}

pub(super) struct Reacting<R>(pub(super) R);

#[async_trait]
impl<R: Reactor> Job for Reacting<R> {
    async fn run(&mut self, context: &ProcessorContext) -> Result<()> {
        if !context.apply_settings().await? {
            return Ok(());
        }
        let reactor = &self.0;
        let react = |record| halting_on_panic(async move { reactor.react(record).await });
        context.handle(context.join().await?, react).await
    }
}
