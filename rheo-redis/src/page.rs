//! The pages of ledgers.

use rheo_core::{
    Result,
    store::{GroupId, PageId, PageKey, PageRow, StreamRef},
};

use crate::{
    database::Database,
    error, index,
    row::{self, Reader},
    script::{self, STEP_BYTES, STEP_CHANGES},
};

/// The pages of one ledger.
#[derive(Debug)]
pub(crate) struct Pages<'a> {
    db: &'a Database,
    stream: &'a StreamRef,
    /// What their names start with.
    start: Vec<u8>,
}

impl<'a> Pages<'a> {
    pub(crate) fn of(
        db: &'a Database,
        stream: &'a StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Self {
        Self { db, stream, start: index::of_partition(index::PAGE, group, partition) }
    }

    pub(crate) async fn put(&self, pages: &[PageRow]) -> Result<()> {
        let mut pages = pages.iter().peekable();
        while pages.peek().is_some() {
            let (mut call, mut bytes) = (self.db.call(&script::PUT_STATE, self.stream), 0);
            for page in pages.by_ref().take(STEP_CHANGES) {
                call = call.arg(self.name(page.key)).arg(&page.bytes[..]);
                bytes += page.bytes.len();
                if bytes >= STEP_BYTES {
                    break;
                }
            }
            call.run().await?;
        }
        Ok(())
    }

    pub(crate) async fn load(&self, mut keys: &[PageKey]) -> Result<Vec<PageRow>> {
        let mut pages = Vec::new();
        while !keys.is_empty() {
            let names = self.names(&keys[..keys.len().min(STEP_CHANGES)]);
            let found = self.db.call(&script::LOAD_PAGES, self.stream).args(names).run().await?;
            let found = found.list()?;
            let (read, unread) = keys.split_at(found.len());
            for (&key, page) in read.iter().zip(found) {
                if let Some(page) = page.optional() {
                    pages.push(PageRow { key, bytes: page.bytes()?.into() });
                }
            }
            keys = unread;
        }
        Ok(pages)
    }

    pub(crate) async fn list(&self) -> Result<Vec<PageKey>> {
        let mut keys = Vec::new();
        for name in index::names(self.db, self.stream, &self.start).await? {
            let mut name = Reader(&name);
            let generation = u64::from_be_bytes(name.array()?);
            keys.push(PageKey { generation, id: PageId(name.ordered()?) });
        }
        Ok(keys)
    }

    pub(crate) async fn delete(&self, keys: &[PageKey]) -> Result<()> {
        for (step, keys) in keys.chunks(STEP_CHANGES).enumerate() {
            let call = self.db.call(&script::DELETE_PAGES, self.stream).args(self.names(keys));
            call.run().await.map_err(error::in_step(step))?;
        }
        Ok(())
    }

    fn name(&self, key: PageKey) -> Vec<u8> {
        [&self.start[..], &key.generation.to_be_bytes(), &row::ordered(key.id.0)].concat()
    }

    fn names(&self, keys: &[PageKey]) -> Vec<Vec<u8>> {
        keys.iter().map(|&key| self.name(key)).collect()
    }
}
