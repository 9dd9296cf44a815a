//! The pages of ledgers: one document each, found by its `_id`.

use mongodb::bson::{Binary, RawDocumentBuf, rawdoc};
use rheo_core::{
    Result,
    store::{GroupId, PageId, PageKey, PageRow, StreamRef},
};
use serde::Deserialize;

use crate::{
    command::{find, inserts},
    connection::Connection,
    document::{array, binary, int, long},
};

/// Keys in one command. Each page may have 1 MiB, and the command must end within one timeout.
const STEP: usize = 256;

const FIRST: PageKey = PageKey { generation: 0, id: PageId(i64::MIN) };
const LAST: PageKey = PageKey { generation: u64::MAX, id: PageId(i64::MAX) };

#[derive(Deserialize)]
struct Stored {
    #[serde(rename = "_id")]
    id: Id,
    /// Left out of a listing.
    page: Option<Binary>,
}

#[derive(Deserialize)]
struct Id {
    generation: u64,
    id: i64,
}

impl From<Stored> for PageRow {
    fn from(Stored { id: Id { generation, id }, page }: Stored) -> Self {
        let bytes = page.map(|page| page.bytes.into()).unwrap_or_default();
        Self { key: PageKey { generation, id: PageId(id) }, bytes }
    }
}

fn id(stream: &StreamRef, group: i64, partition: u32, key: PageKey) -> RawDocumentBuf {
    rawdoc! {
        "stream": stream.id.0,
        "group": group,
        "partition": int(partition),
        "generation": long(key.generation),
        "id": key.id.0,
    }
}

/// Matches the pages of one group, or of all.
pub(crate) fn within(stream: &StreamRef, group: Option<GroupId>) -> RawDocumentBuf {
    let (first, last) = group.map_or((i64::MIN, i64::MAX), |group| (group.0, group.0));
    rawdoc! { "_id": { "$gte": id(stream, first, 0, FIRST), "$lte": id(stream, last, u32::MAX, LAST) } }
}

/// The pages of one ledger.
pub(crate) struct Pages<'a> {
    db: &'a Connection,
    stream: &'a StreamRef,
    group: GroupId,
    partition: u32,
}

impl<'a> Pages<'a> {
    pub(crate) fn of(
        db: &'a Connection,
        stream: &'a StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Self {
        Self { db, stream, group, partition }
    }

    pub(crate) async fn put(&self, pages: &[PageRow]) -> Result<()> {
        let document = |page: &PageRow| {
            let mut document = rawdoc! { "_id": self.id(page.key) };
            document.append_ref("page", binary(&page.bytes));
            document
        };
        let commands: Vec<_> = inserts(&self.db.names.pages, pages.iter().map(document)).collect();
        for mut insert in commands {
            // Go on past those that are there already.
            insert.append("ordered", false);
            self.db.write(insert).await?;
        }
        Ok(())
    }

    pub(crate) async fn load(&self, keys: &[PageKey]) -> Result<Vec<PageRow>> {
        let mut pages = Vec::with_capacity(keys.len());
        for keys in keys.chunks(STEP) {
            let find = find(&self.db.names.pages, self.among(keys), usize::MAX);
            pages.extend(self.db.all::<Stored>(find).await?.into_iter().map(PageRow::from));
        }
        Ok(pages)
    }

    pub(crate) async fn list(&self) -> Result<Vec<PageKey>> {
        let all = rawdoc! { "_id": { "$gte": self.id(FIRST), "$lte": self.id(LAST) } };
        let mut find = find(&self.db.names.pages, all, usize::MAX);
        // The index answers this without the documents.
        find.append("projection", rawdoc! { "_id": 1 });
        let found = self.db.all::<Stored>(find).await?;
        Ok(found.into_iter().map(|stored| PageRow::from(stored).key).collect())
    }

    pub(crate) async fn delete(&self, keys: &[PageKey]) -> Result<()> {
        for keys in keys.chunks(STEP) {
            self.db.delete(&self.db.names.pages, self.among(keys)).await?;
        }
        Ok(())
    }

    fn id(&self, key: PageKey) -> RawDocumentBuf {
        id(self.stream, self.group.0, self.partition, key)
    }

    fn among(&self, keys: &[PageKey]) -> RawDocumentBuf {
        rawdoc! { "_id": { "$in": array(keys.iter().map(|&key| self.id(key))) } }
    }
}
