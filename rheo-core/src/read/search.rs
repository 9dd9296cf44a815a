//! Runs a query, one step at a time.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    Bookmark, Error, ErrorKind, Filter, Position, Record, Result,
    link::{Link, View},
    model::time,
    store::{Ledgers, Select},
};

/// Rows in the first step of a query with no limit, and in the largest step of any.
const FIRST_STEP: usize = 256;
const LARGEST_STEP: usize = 4096;

/// What a query asks for.
#[derive(Clone, Debug, Default)]
pub(super) struct Question {
    pub(super) stream: String,
    pub(super) filter: Filter,
    pub(super) by_position: bool,
    pub(super) descending: bool,
    pub(super) after: Option<After>,
    pub(super) limit: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum After {
    Bookmark(Bookmark),
    Position(Position),
}

/// A query under way. It sees the events that were retained when it began, and no later ones.
#[derive(Debug)]
pub(super) struct Search {
    view: View,
    filter: Filter,
    /// The next step, or `None` at the end.
    select: Option<Select>,
    left: usize,
}

impl Search {
    pub(super) async fn begin(link: &Link, question: Question) -> Result<Self> {
        let Question { stream, filter, by_position, descending, after, limit } = question;
        filter.check()?;
        let view = link.view(&stream, Ledgers::None).await?;
        let after = match after {
            None => None,
            Some(After::Bookmark(bookmark)) => Some(bookmark),
            Some(After::Position(at)) if by_position => {
                Some(Bookmark::new(Timestamp::UNIX_EPOCH, at))
            }
            Some(After::Position(at)) => Some(bookmark_at(link, &view, at).await?),
        };
        let after = after.map(|after| {
            let time = time::timestamp(after.time().as_microsecond().max(*time::STORABLE.start()));
            let end = Position::new(view.stream.partitions - 1, Position::LAST_SEQUENCE);
            let at = after.position().min(end);
            Bookmark::new(time, Position::new(at.partition(), at.sequence().min(end.sequence())))
        });
        let first_step = limit.unwrap_or(FIRST_STEP).min(LARGEST_STEP);
        let select = Select::new(&view.stream, filter.tests(), by_position, descending);
        let select = select.map(|select| Select { after, limit: first_step, ..select });
        let left = limit.unwrap_or(usize::MAX);
        Ok(Self { view, filter, select: select.filter(|_| left > 0), left })
    }

    /// The number of matches, if that needs no reading.
    pub(super) fn known_count(&self) -> Option<u64> {
        let whole = self.select.as_ref().is_some_and(|select| select.after.is_none());
        let retained = self.view.heads.iter().zip(&self.view.catalog.floors);
        let total: u64 = retained.map(|(head, floor)| head.saturating_sub(*floor)).sum();
        (whole && self.filter.is_empty()).then(|| total.min(self.left as u64))
    }

    /// The next matches, perhaps none, and the rest of the search. `None` at the end.
    pub(super) async fn step(mut self, link: Arc<Link>) -> Result<Option<(Vec<Record>, Self)>> {
        let Some(select) = self.select.take() else { return Ok(None) };
        link.run(|link| async move {
            let rows = link.retry(|| link.store.query(&self.view.stream, &select)).await?;
            let after = rows.records.last().map(Bookmark::from);
            let found = rows.records.into_iter().filter(|record| self.shows(record));
            let found: Vec<_> = found.take(self.left).collect();
            self.left -= found.len();
            if rows.more && self.left > 0 {
                let limit = (select.limit * 4).min(LARGEST_STEP);
                self.select = Some(Select { after, limit, ..select });
            }
            Ok(Some((found, self)))
        })
        .await
    }

    fn shows(&self, record: &Record) -> bool {
        is_retained(&self.view, record.position()) && self.filter.matches(record)
    }
}

fn is_retained(view: &View, position: Position) -> bool {
    let (partition, sequence) = (position.partition(), position.sequence());
    view.partitions().contains(&partition)
        && (view.catalog.floor(partition) + 1..=view.head(partition)).contains(&sequence)
}

async fn bookmark_at(link: &Link, view: &View, position: Position) -> Result<Bookmark> {
    let positions = [position];
    if is_retained(view, position)
        && let Some(mark) = link.retry(|| link.store.marks(&view.stream, &positions)).await?.pop()
    {
        return Ok(Bookmark::new(time::timestamp(mark.time), position));
    }
    let message = format!(
        "stream {:?} has no event at {position} to go on from; order the query by position, or \
         use a bookmark",
        view.stream.name
    );
    Err(Error::new(ErrorKind::NotFound, message))
}
