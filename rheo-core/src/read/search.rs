//! Runs a query, one step at a time.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;

use crate::{
    Bookmark, Error, ErrorKind, Filter, Position, Record, Result,
    link::{Link, View},
    model::time,
    store::{Ledgers, Select, Test},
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
///
/// A test with several keys or types is answered by a branch for each, so that every branch can walk
/// an index in order. The branches' matches are merged here.
#[derive(Debug)]
pub(super) struct Search {
    view: Arc<View>,
    filter: Filter,
    by_position: bool,
    descending: bool,
    branches: Vec<Branch>,
    left: usize,
}

#[derive(Debug)]
struct Branch {
    /// Matches that have been read and not yet given out.
    found: VecDeque<Record>,
    /// The next step, or `None` at the end.
    select: Option<Select>,
}

impl Search {
    pub(super) async fn begin(link: &Link, question: Question) -> Result<Self> {
        question.filter.check()?;
        let view = link.view(&question.stream, Ledgers::None).await?;
        Self::within(link, Arc::new(view), question).await
    }

    /// Begins a search of the events that `view` saw.
    pub(super) async fn within(link: &Link, view: Arc<View>, question: Question) -> Result<Self> {
        let Question { filter, by_position, descending, after, limit, .. } = question;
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
        let branches = branch_tests(filter.tests());
        let share = |whole: usize| whole.div_ceil(branches.len());
        let first_step = share(limit.unwrap_or(FIRST_STEP).min(LARGEST_STEP));
        let branches = branches.iter().map(|tests| {
            let select = Select::new(&view.stream, tests, by_position, descending).map(|select| {
                Select { after, limit: first_step, max_bytes: share(select.max_bytes), ..select }
            });
            Branch { found: VecDeque::new(), select }
        });
        let (branches, left) = (branches.collect(), limit.unwrap_or(usize::MAX));
        Ok(Self { view, filter, by_position, descending, branches, left })
    }

    /// The number of matches, if that needs no reading.
    pub(super) fn known_count(&self) -> Option<u64> {
        let mut selects = self.branches.iter().filter_map(|branch| branch.select.as_ref());
        let whole = selects.any(|select| select.after.is_none());
        let retained = self.view.heads.iter().zip(&self.view.catalog.floors);
        let total: u64 = retained.map(|(head, floor)| head.saturating_sub(*floor)).sum();
        (whole && self.filter.is_empty()).then(|| total.min(self.left as u64))
    }

    /// The next matches, perhaps none, and the rest of the search. `None` at the end.
    pub(super) async fn step(mut self, link: Arc<Link>) -> Result<Option<(Vec<Record>, Self)>> {
        if self.is_over() {
            return Ok(None);
        }
        link.run(|link| async move { Ok(Some((self.advance(&link).await?, self))) }).await
    }

    /// The first match.
    pub(super) async fn first(mut self, link: &Link) -> Result<Option<Record>> {
        while !self.is_over() {
            if let Some(first) = self.advance(link).await?.into_iter().next() {
                return Ok(Some(first));
            }
        }
        Ok(None)
    }

    fn is_over(&self) -> bool {
        self.left == 0 || self.branches.iter().all(|branch| branch.select.is_none())
    }

    /// Makes one call, for a branch that holds up the merge, and gives what can then be merged.
    async fn advance(&mut self, link: &Link) -> Result<Vec<Record>> {
        let largest = LARGEST_STEP.div_ceil(self.branches.len());
        if let Some(branch) = self.branches.iter_mut().find(|branch| branch.must_read())
            && let Some(select) = branch.select.take()
        {
            let rows = link.retry(|| link.store.query(&self.view.stream, &select)).await?;
            let after = rows.records.last().map(Bookmark::from);
            let shown = |record: &Record| shows(&self.view, &self.filter, record);
            branch.found = rows.records.into_iter().filter(shown).collect();
            let limit = (select.limit * 4).min(largest);
            branch.select = rows.more.then_some(Select { after, limit, ..select });
        }
        let left = self.left;
        let merged: Vec<_> = std::iter::from_fn(|| self.take_next()).take(left).collect();
        self.left -= merged.len();
        Ok(merged)
    }

    /// The next match, unless a branch has yet to read what may come before it.
    fn take_next(&mut self) -> Option<Record> {
        if self.branches.iter().any(Branch::must_read) {
            return None;
        }
        let place =
            |record: &Record| ((!self.by_position).then(|| record.time()), record.position());
        let fronts = (self.branches.iter().enumerate())
            .filter_map(|(index, branch)| Some((place(branch.found.front()?), index)));
        let (_, index) = if self.descending { fronts.max() } else { fronts.min() }?;
        self.branches[index].found.pop_front()
    }
}

impl Branch {
    fn must_read(&self) -> bool {
        self.found.is_empty() && self.select.is_some()
    }
}

/// The tests of each branch. No record passes those of two.
fn branch_tests(tests: &[Test]) -> Vec<Vec<Test>> {
    // A key leaves fewer rows than a type. With one that is plain, there is an index to walk already.
    let keys =
        || tests.iter().find(|test| matches!(test, Test::Key(_) | Test::Id(_) | Test::Keys(_)));
    let types = || tests.iter().find(|test| matches!(test, Test::Types(_)));
    let Some(split) = keys().or_else(types) else { return vec![tests.to_vec()] };
    let others = tests.iter().filter(|&test| test != split).cloned();
    split.alternatives().into_iter().map(|one| others.clone().chain([one]).collect()).collect()
}

/// Whether a query that began at `view` gives `record`.
pub(super) fn shows(view: &View, filter: &Filter, record: &Record) -> bool {
    is_retained(view, record.position()) && filter.matches(record)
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
        "stream {:?} has no event at {position} to continue from; order the query by position, or \
         use a bookmark",
        view.stream.name
    );
    Err(Error::new(ErrorKind::NotFound, message))
}
