//! The commands that measure one backend beside its plain statements.

use std::num::NonZeroUsize;

use anyhow::Result;

use crate::{
    databases::Backend,
    lab::Lab,
    report::Sheet,
    scenarios::{pipelines, plain},
    workload,
};

#[derive(Debug, clap::Args)]
pub(crate) struct One {
    /// Events in each measurement.
    #[arg(long, default_value = "1000000")]
    events: NonZeroUsize,
    /// Rows in each commit of the plain insert. The default is the most that an Appender puts in one.
    #[arg(long, default_value_t = plain::COMMIT)]
    batch: NonZeroUsize,
    /// Measure the combinators and forwarding instead.
    #[arg(long)]
    pipelines: bool,
}

impl One {
    pub(crate) async fn run(self, lab: &Lab, backend: Backend) -> Result<()> {
        let events = workload::events(lab.size.count(self.events.get()))?;
        let mut sheet = Sheet::new(backend.name(), lab.size, None);
        if self.pipelines {
            pipelines::run(lab, &mut sheet, backend, &events).await?;
        } else {
            sheet.add(plain::append(lab, backend, &events, self.batch).await?);
            let consume = plain::consume(lab, &mut sheet, backend, &events).await?;
            sheet.add(consume);
        }
        sheet.finish()
    }
}
