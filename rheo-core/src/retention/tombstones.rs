//! Deletes the tombstones of trimmed events. The floor refuses a late copy of those by itself.

use crate::{
    Result,
    link::{Link, View},
};

/// Deletes those that lie after the floors `since`, up to `floors`. `view` has every ledger.
pub(crate) async fn delete_tombstones(
    link: &Link,
    view: &View,
    since: &[u64],
    floors: &[u64],
) -> Result<()> {
    let spans = view.partitions().zip(since.iter().zip(floors));
    for (partition, (since, &floor)) in spans.filter(|(_, (since, floor))| since < floor) {
        for group in &view.catalog.groups {
            // Only a revision leaves a tombstone, so most groups need no call.
            if view.ledger(group, partition)?.1.revisions() > 0 {
                let (stream, trimmed) = (&view.stream, || since + 1..=floor);
                link.retry(|| link.store.delete_tombstones(stream, group.id, partition, trimmed()))
                    .await?;
            }
        }
    }
    Ok(())
}
