//! The pages of ledgers.

use rheo_core::{
    Result,
    store::{GroupId, PageId, PageKey, PageRow, StreamRef},
};

use crate::{
    call::Call,
    connection::Database,
    row::{Columns, bigint, smallint},
};

/// Pages in one call. Each may have 1 MiB, and the call must end within one timeout.
const STEP: usize = 32;

/// The pages of one ledger.
pub(crate) struct Pages<'a> {
    db: &'a Database,
    stream: &'a StreamRef,
    group: GroupId,
    partition: u32,
}

impl<'a> Pages<'a> {
    pub(crate) fn of(
        db: &'a Database,
        stream: &'a StreamRef,
        group: GroupId,
        partition: u32,
    ) -> Self {
        Self { db, stream, group, partition }
    }

    pub(crate) async fn put(&self, pages: &[PageRow]) -> Result<()> {
        for pages in pages.chunks(STEP) {
            let keys: Vec<_> = pages.iter().map(|page| page.key).collect();
            let mut call = self
                .bind_keys(Call::write("CALL rheo._put_pages($1, $2, $3, $4, $5, $6)"), &keys)
                .bind_each(pages.iter().map(|page| &*page.bytes));
            call.bytes += pages.iter().map(|page| page.bytes.len()).sum::<usize>();
            if !self.db.one(call, |row| row.next::<bool>()).await? {
                return Err(self.stream.gone());
            }
        }
        Ok(())
    }

    pub(crate) async fn load(&self, keys: &[PageKey]) -> Result<Vec<PageRow>> {
        let sql = "SELECT generation, id, page FROM rheo._load_pages($1, $2, $3, $4, $5)";
        let mut pages = Vec::with_capacity(keys.len());
        for keys in keys.chunks(STEP) {
            let found = self.db.all(self.bind_keys(Call::read(sql), keys), |row| {
                Ok(PageRow { key: key(row)?, bytes: row.next::<Vec<u8>>()?.into() })
            });
            pages.extend(found.await?);
        }
        Ok(pages)
    }

    pub(crate) async fn list(&self) -> Result<Vec<PageKey>> {
        let call = Call::read(
            "SELECT generation, id FROM rheo.pages \
             WHERE stream = (SELECT number FROM rheo.streams WHERE id = $1) \
               AND group_id = $2 AND partition = $3",
        );
        self.db.all(self.bind_ledger(call), key).await
    }

    pub(crate) async fn delete(&self, keys: &[PageKey]) -> Result<()> {
        for keys in keys.chunks(STEP) {
            let call = Call::write("CALL rheo._delete_pages($1, $2, $3, $4, $5)");
            self.db.run(self.bind_keys(call, keys)).await?;
        }
        Ok(())
    }

    fn bind_ledger(&self, call: Call) -> Call {
        call.bind(self.stream.id.0).bind(self.group.0).bind(smallint(self.partition))
    }

    fn bind_keys(&self, call: Call, keys: &[PageKey]) -> Call {
        self.bind_ledger(call)
            .bind_each(keys.iter().map(|key| bigint(key.generation)))
            .bind_each(keys.iter().map(|key| key.id.0))
    }
}

fn key(row: &mut Columns<'_>) -> Result<PageKey> {
    Ok(PageKey { generation: row.next::<i64>()?.unsigned_abs(), id: PageId(row.next()?) })
}
