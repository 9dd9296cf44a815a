//! Turns a [`Start`] into sequences.

use super::{Link, View};
use crate::{
    Error, Position, Result, Start,
    model::time,
    store::{Select, Test},
};

impl Link {
    /// For each partition, the last sequence to skip, or `None` if `start` does not name it.
    pub(crate) async fn resolve(&self, view: &View, start: &Start) -> Result<Vec<Option<u64>>> {
        let mut skipped = vec![None; view.heads.len()];
        match start {
            Start::Beginning => skipped = view.catalog.floors.iter().copied().map(Some).collect(),
            Start::End => skipped = view.heads.iter().copied().map(Some).collect(),
            Start::Time(from) => {
                for partition in view.partitions() {
                    let first = self.first_from(view, partition, time::floor(*from)).await?;
                    skipped[partition as usize] = Some(first - 1);
                }
            }
            Start::Positions(positions) => {
                for &position in positions {
                    check_position(view, position)?;
                    let place = &mut skipped[position.partition() as usize];
                    if place.replace(position.sequence() - 1).is_some() {
                        let partition = position.partition();
                        return Err(Error::invalid(format!(
                            "partition {partition} is named twice"
                        )));
                    }
                }
            }
        }
        Ok(skipped)
    }

    /// The first sequence whose event's time is `from` or later, or the one after the head.
    async fn first_from(&self, view: &View, partition: u32, from: i64) -> Result<u64> {
        let at = |sequence| Position::new(partition, sequence);
        let retained = at(view.catalog.floor(partition) + 1)..=at(view.head(partition));
        let tests = [Test::From(from), Test::Positions(retained)];
        let mut search = Select::new(&view.stream, &tests, true, false);
        while let Some(select) = &mut search {
            select.limit = 16;
            let rows = self.retry(|| self.store.query(&view.stream, select)).await?;
            let mut records = rows.records.iter();
            if let Some(first) =
                records.find(|record| tests.iter().all(|test| test.matches(record)))
            {
                return Ok(first.sequence());
            }
            select.after = rows.records.last().map(Into::into);
            search = search.filter(|_| rows.more);
        }
        Ok(view.head(partition) + 1)
    }
}

fn check_position(view: &View, position: Position) -> Result<()> {
    let (name, partition) = (&view.stream.name, position.partition());
    if !view.partitions().contains(&partition) {
        let last = view.stream.partitions - 1;
        let message = format!("stream {name:?} has no partition {partition}; its last is {last}");
        return Err(Error::invalid(message));
    }
    let (first, next) = (view.catalog.floor(partition) + 1, view.head(partition) + 1);
    if !(first..=next).contains(&position.sequence()) {
        return Err(Error::invalid(format!(
            "stream {name:?} cannot start at {position}; that partition can start from \
             {partition}:{first} to {partition}:{next}"
        )));
    }
    Ok(())
}
