//! The pages of ledgers.

use rheo_core::store::{GroupId, PageId, PageKey, PageRow, StreamRef};
use rusqlite::{Connection, OptionalExtension};

use crate::{
    error::Outcome,
    place::Places,
    row::{signed, unsigned},
};

/// The pages of one ledger.
#[derive(Clone, Debug)]
pub(crate) struct Pages {
    stream: StreamRef,
    group: GroupId,
    partition: u32,
}

impl Pages {
    pub(crate) fn of(stream: &StreamRef, group: GroupId, partition: u32) -> Self {
        Self { stream: stream.clone(), group, partition }
    }

    pub(crate) fn put(&self, connection: &Connection, pages: &[PageRow]) -> Outcome<()> {
        let (stream, group, partition) = self.ledger(connection)?;
        let mut insert = connection.prepare_cached(
            "INSERT INTO rheo_pages (stream, group_id, partition, generation, id, page)
             VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        )?;
        for PageRow { key, bytes } in pages {
            insert.execute((
                stream,
                group,
                partition,
                signed(key.generation),
                key.id.0,
                &**bytes,
            ))?;
        }
        Ok(())
    }

    pub(crate) fn load(&self, connection: &Connection, keys: &[PageKey]) -> Outcome<Vec<PageRow>> {
        let (stream, group, partition) = self.ledger(connection)?;
        let mut select = connection.prepare_cached(
            "SELECT page FROM rheo_pages
             WHERE stream = ? AND group_id = ? AND partition = ? AND generation = ? AND id = ?",
        )?;
        let mut pages = Vec::with_capacity(keys.len());
        for &key in keys {
            let values = (stream, group, partition, signed(key.generation), key.id.0);
            let bytes: Option<Vec<u8>> = select.query_row(values, |row| row.get(0)).optional()?;
            pages.extend(bytes.map(|bytes| PageRow { key, bytes: bytes.into() }));
        }
        Ok(pages)
    }

    pub(crate) fn list(&self, connection: &Connection) -> Outcome<Vec<PageKey>> {
        let mut select = connection.prepare_cached(
            "SELECT generation, id FROM rheo_pages
             WHERE stream = ? AND group_id = ? AND partition = ?",
        )?;
        let keys = select.query_map(self.ledger(connection)?, |row| {
            Ok(PageKey { generation: unsigned(row, 0)?, id: PageId(row.get(1)?) })
        })?;
        Ok(keys.collect::<Result<_, _>>()?)
    }

    pub(crate) fn delete(&self, connection: &Connection, keys: &[PageKey]) -> Outcome<()> {
        let (stream, group, partition) = self.ledger(connection)?;
        let mut delete = connection.prepare_cached(
            "DELETE FROM rheo_pages
             WHERE stream = ? AND group_id = ? AND partition = ? AND generation = ? AND id = ?",
        )?;
        for key in keys {
            delete.execute((stream, group, partition, signed(key.generation), key.id.0))?;
        }
        Ok(())
    }

    /// The first three columns of the table's key.
    fn ledger(&self, connection: &Connection) -> Outcome<(i64, i64, u32)> {
        Ok((Places::of(connection, &self.stream)?.stream, self.group.0, self.partition))
    }
}
