//! The cost of a call on a very large stream, beside its cost on a small one.
//!
//! Filling takes nearly all of the time, so the two streams grow once, and stop on the way.

mod calls;
mod screens;
mod subject;

use anyhow::Result;

use self::{calls::Call, screens::Screen, subject::Subject};
use crate::{
    databases::Backend,
    lab::Lab,
    report::{Finding, Sheet, Target, Unit},
    rounds::{Side, interleave},
};

/// The events in the small stream and in the large one, and what is measured there.
const STOPS: [([usize; 2], &[Call]); 2] = [
    (
        [50_000, 5_000_000],
        &[
            Call::Lag,
            Call::Observe,
            Call::PerKey,
            Call::Show(Screen::Overview),
            Call::Show(Screen::Stream),
            Call::Show(Screen::Group),
            Call::Show(Screen::DeadLetters),
            Call::Show(Screen::Event),
        ],
    ),
    ([100_000, 10_000_000], &[Call::AsOf, Call::ById, Call::Claim, Call::Lag]),
];

pub(super) async fn run(lab: &Lab, sheet: &mut Sheet<'_>, backend: Backend) -> Result<()> {
    lab.with_database(backend, async |small| {
        lab.with_database(backend, async |large| {
            sheet.note(format!(
                "{}. A round is the median of many calls, on events from all over the stream.",
                large.describe().await?
            ));
            let subjects = [Subject::create(small).await?, Subject::create(large).await?];
            measure(lab, sheet, backend, subjects).await
        })
        .await
    })
    .await
}

async fn measure(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    backend: Backend,
    [mut small, mut large]: [Subject<'_>; 2],
) -> Result<()> {
    for (stop, (counts, calls)) in STOPS.into_iter().enumerate() {
        if stop > 0 {
            // The next filling is long, and may be cut short.
            sheet.save()?;
        }
        let [few, many] = counts.map(|count| lab.size.count(count));
        // The large one goes first, or the small one would start with nothing left in the cache.
        large.grow_to(many).await?;
        small.grow_to(few).await?;
        for call in calls {
            let sides = [
                Side::new(format!("{call} at {many}"), async || call.time(&large, lab.size).await),
                Side::new(format!("Itself at {few}"), async || call.time(&small, lab.size).await),
            ];
            let [large, small] = interleave(lab.size.rounds, sides).await?;
            let work = format!("{call} on {} at {many}", backend.name());
            let finding = Finding::new(work, Unit::Milliseconds, &large).beside(small);
            sheet.add(finding.target(Target::AtMost(2.0)));
        }
    }
    Ok(())
}
