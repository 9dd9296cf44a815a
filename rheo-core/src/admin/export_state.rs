//! Reads out a stream's catalogue, field indexes, ledgers and dead letters.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream, try_unfold},
};

use super::{
    dead::{STEP, STEP_BYTES},
    export_parts::Part,
};
use crate::{
    Field, Position, Result,
    catalog::Catalog,
    ledger::encode_bundles,
    ledger_io::{LedgerReader, PageResults},
    link::Link,
    store::{DeadKey, DeadRow, DeathId, GroupId, Ledgers, StreamRef},
};

/// How the name starts of a group by which `rheo-wal` holds retention back. A copy has no capture, so
/// nothing would ever move or delete such a group there.
const WAL_READER: &str = "rheo.wal-reader.";

/// One stream's state as the export began. Consumers delete the pages that they have done with, so it
/// holds those in memory, at about a dozen bytes for each waiting event.
pub(super) struct State {
    stream: StreamRef,
    catalog: Catalog,
    fields: Vec<Field>,
    ledgers: Vec<LedgerParts>,
}

struct LedgerParts {
    group: GroupId,
    partition: u32,
    parts: Vec<Part>,
}

impl State {
    pub(super) async fn read(link: &Link, stream: &StreamRef) -> Result<Self> {
        let view = link.view_of(stream, Ledgers::All).await?;
        let (mut catalog, mut ledgers) = (view.catalog.clone(), Vec::new());
        catalog.groups.retain(|group| !group.name.starts_with(WAL_READER));
        for group in &catalog.groups {
            for partition in view.partitions() {
                let (mut reader, mut pages) =
                    (LedgerReader::new(&view, group, partition)?, PageResults::new());
                reader.map_pages(link, &mut pages, |_| true, encode_bundles).await?;
                let ledger = Part::Ledger(reader.ledger.exported().encode());
                let parts = pages.into_values().map(Part::Page).chain([ledger]).collect();
                ledgers.push(LedgerParts { group: group.id, partition, parts });
            }
        }
        let mut fields = link.retry(|| link.store.indexed_fields(stream)).await?;
        fields.sort_by(|a, b| a.path().cmp(b.path()));
        Ok(Self { stream: view.stream, catalog, fields, ledgers })
    }

    /// Whether a new stream would have the same.
    pub(super) fn is_empty(&self) -> bool {
        let Catalog { floors, imported_from, imported_heads, .. } = self.catalog.clone();
        let new = Catalog { imported_from, imported_heads, ..Catalog::new(floors) };
        self.fields.is_empty() && self.catalog == new
    }

    /// Dead letters are read as they are reached, and those past `heads` are left out.
    pub(super) fn into_parts(
        self,
        link: Arc<Link>,
        heads: Vec<u64>,
    ) -> BoxStream<'static, Result<Part>> {
        let Self { stream, catalog, fields, ledgers } = self;
        let first = [Part::Catalog(catalog.row().blob.bytes), Part::Fields(fields)];
        let each = move |LedgerParts { group, partition, parts }| {
            let after = DeadKey { position: Position::new(partition, 0), death: DeathId(0) };
            let last = Position::new(partition, heads[partition as usize]);
            let listing =
                Listing { link: link.clone(), stream: stream.clone(), group, after, last };
            try_unfold(listing, Listing::step).chain(stream::iter(parts).map(Ok))
        };
        stream::iter(first).map(Ok).chain(stream::iter(ledgers).flat_map(each)).boxed()
    }
}

/// One ledger's dead letters.
struct Listing {
    link: Arc<Link>,
    stream: StreamRef,
    group: GroupId,
    after: DeadKey,
    last: Position,
}

impl Listing {
    async fn step(mut self) -> Result<Option<(Part, Self)>> {
        let link = self.link.clone();
        let work = |link: Arc<Link>| async move {
            let list = || {
                link.store.list_dead(&self.stream, self.group, Some(self.after), STEP, STEP_BYTES)
            };
            let mut rows = link.retry(list).await?;
            rows.retain(|row| row.record.position() <= self.last);
            let Some(last) = rows.last().map(DeadRow::key) else { return Ok(None) };
            self.after = last;
            Ok(Some((Part::DeadLetters(rows), self)))
        };
        link.run(work).await
    }
}
