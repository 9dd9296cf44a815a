//! Queries for Rheo's own use, which take no snapshot first.

use std::sync::Arc;

use crate::{
    Bookmark, Filter, Record, Result,
    link::Link,
    store::{Select, StreamRef},
};

/// A query that costs one call for each page. In return it may show rows that have been trimmed and
/// not yet deleted, and it moves no staged event into the log.
#[derive(Debug)]
pub(crate) struct Lookup {
    stream: StreamRef,
    filter: Filter,
    select: Option<Select>,
}

impl Lookup {
    /// In order of time, in pages of `size`.
    pub(crate) fn new(stream: &StreamRef, filter: Filter, size: usize) -> Self {
        let select = Select::new(stream, filter.tests(), false, false);
        let select = select.map(|select| Select { limit: size, ..select });
        Self { stream: stream.clone(), filter, select }
    }

    pub(crate) fn by_position(self) -> Self {
        self.with(|select| select.by_position = true)
    }

    pub(crate) fn descending(self) -> Self {
        self.with(|select| select.descending = true)
    }

    pub(crate) fn after(self, bookmark: Bookmark) -> Self {
        self.with(|select| select.after = Some(bookmark))
    }

    fn with(mut self, change: impl FnOnce(&mut Select)) -> Self {
        self.select.as_mut().map(change);
        self
    }

    /// The next matches, perhaps none, or `None` at the end.
    pub(crate) async fn page(&mut self, link: &Arc<Link>) -> Result<Option<Vec<Record>>> {
        let Some(select) = self.select.take() else { return Ok(None) };
        let stream = self.stream.clone();
        let read = |link: Arc<Link>| async move {
            Ok((link.retry(|| link.store.query(&stream, &select)).await?, select))
        };
        let (mut rows, select) = link.run(read).await?;
        let after = rows.records.last().map(Bookmark::from);
        self.select = rows.more.then_some(Select { after, ..select });
        rows.records.retain(|record| self.filter.matches(record));
        Ok(Some(rows.records))
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.select.is_none()
    }

    pub(crate) async fn first(mut self, link: &Arc<Link>) -> Result<Option<Record>> {
        while let Some(page) = self.page(link).await? {
            if let Some(first) = page.into_iter().next() {
                return Ok(Some(first));
            }
        }
        Ok(None)
    }
}
