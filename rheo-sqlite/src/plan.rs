//! Chooses how a query finds its rows.
//!
//! SQLite's planner has no statistics here, or the application's stale ones, so every statement
//! names its index. There are two ways to go: walk an index that is already in the order wanted and
//! stop when the page is full, or take every row that a narrower index offers and sort those.

use std::ops::RangeInclusive;

use rheo_core::store::{Select, Test, Wildcard};
use rusqlite::{Connection, OptionalExtension};

use crate::{error::Outcome, field, place::Places, read, row::signed, sql::Sql};

/// Where a query's rows come from.
#[derive(Debug)]
pub(crate) enum Source {
    /// The table itself, in order of position.
    Table,
    /// The index on this column, in order of time. It may be the one on `time` itself.
    Index(&'static str),
    /// This `SELECT` of places, in no order.
    Unsorted(Sql),
}

/// The times and places that a query's rows lie within. SQLite seeks by only one bound at each end
/// of a column, so all are folded into one.
#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    pub(crate) times: RangeInclusive<i64>,
    pub(crate) places: RangeInclusive<i64>,
}

pub(crate) const ALL: RangeInclusive<i64> = i64::MIN..=i64::MAX;

impl Bounds {
    pub(crate) fn of(connection: &Connection, places: Places, select: &Select) -> Outcome<Self> {
        let mut bounds = Self { times: ALL, places: places.all() };
        for test in &select.tests {
            bounds = match test {
                Test::From(time) => bounds.at_times(*time..=i64::MAX),
                Test::To(time) => bounds.at_times(i64::MIN..=time.saturating_sub(1)),
                Test::Positions(range) => {
                    bounds.at_places(places.place(*range.start())..=places.place(*range.end()))
                }
                Test::Key(key) if select.by_position => {
                    bounds.at_places(partition_of(connection, places, key)?)
                }
                _ => bounds,
            };
        }
        Ok(bounds)
    }

    pub(crate) fn at_times(&self, times: RangeInclusive<i64>) -> Self {
        Self { times: overlap(&self.times, &times), places: self.places.clone() }
    }

    pub(crate) fn at_places(&self, places: RangeInclusive<i64>) -> Self {
        Self { times: self.times.clone(), places: overlap(&self.places, &places) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.times.is_empty() || self.places.is_empty()
    }
}

fn overlap(a: &RangeInclusive<i64>, b: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    *a.start().max(b.start())..=*a.end().min(b.end())
}

/// The places of the partition that holds `key`, or no event's if none does.
fn partition_of(
    connection: &Connection,
    places: Places,
    key: &str,
) -> Outcome<RangeInclusive<i64>> {
    let place = of_key(places, key).number(connection);
    let partition = place.optional()?.map_or(u32::MAX, |place| places.position(place).partition());
    Ok(places.at(partition, 0)..=places.at(partition, u64::MAX))
}

/// The columns with an index, those likely to match the fewest rows first.
const INDEXED: [&str; 5] = ["id", "causation", "correlation", "key", "type"];

/// The column that `test` is about, and a condition on it that every match meets.
pub(crate) fn condition(test: &Test) -> Option<(&'static str, Sql)> {
    match test {
        Test::KeyLike(pattern) => starts("key", pattern),
        Test::TypeLike(pattern) => starts("type", pattern),
        Test::Field(comparison) => Some(("payload", field::sieve(comparison))),
        _ => {
            let (column, text) = equality(test)?;
            Some((column, Sql::new(format!("{column} = ?")).with(text.clone())))
        }
    }
}

fn equality(test: &Test) -> Option<(&'static str, &String)> {
    Some(match test {
        Test::Id(text) => ("id", text),
        Test::Causation(text) => ("causation", text),
        Test::Correlation(text) => ("correlation", text),
        Test::Key(text) => ("key", text),
        Test::Type(text) => ("type", text),
        Test::Producer(text) => ("producer", text),
        Test::Schema(text) => ("schema", text),
        _ => return None,
    })
}

fn starts(column: &'static str, pattern: &Wildcard) -> Option<(&'static str, Sql)> {
    let prefix = Some(pattern.prefix()).filter(|prefix| !prefix.is_empty())?;
    // No UTF-8 text has the byte 0xFF, so this is past everything with the prefix.
    let sql = Sql::new(format!("{column} >= ? AND {column} < ? || x'ff'"));
    Some((column, sql.with(prefix.to_owned()).with(prefix.to_owned())))
}

/// A `SELECT` of the places that meet `condition`, from the index on `column`.
fn indexed(places: Places, column: &str, condition: &Sql) -> Sql {
    let from = format!("rheo_records INDEXED BY rheo_records_by_{column}");
    let select = format!("SELECT place FROM {from} WHERE stream = ? AND ");
    Sql::new(select).with(places.stream).join(condition)
}

/// A `SELECT` of the places of `key`.
pub(crate) fn of_key(places: Places, key: &str) -> Sql {
    indexed(places, "key", &Sql::new("key = ?").with(key.to_owned()))
}

/// A `SELECT` of how many rows `select` has, which counts no further than `most`.
pub(crate) fn count(select: &Sql, most: i64) -> Sql {
    Sql::new("SELECT count(*) FROM (").join(select).then(" LIMIT ?)").with(most)
}

pub(crate) fn between(column: &str, range: &RangeInclusive<i64>) -> Sql {
    Sql::new(format!("{column} BETWEEN ? AND ?")).with(*range.start()).with(*range.end())
}

pub(crate) fn choose(
    connection: &Connection,
    places: Places,
    select: &Select,
    bounds: &Bounds,
) -> Outcome<Source> {
    let equal: Vec<_> = select.tests.iter().filter_map(equality).collect();
    let best = INDEXED.iter().find_map(|wanted| equal.iter().find(|(column, _)| column == wanted));
    let walk = match best {
        // An id is in each partition at most once.
        Some(&("id", id)) => {
            let condition = Sql::new("id = ?").with(id.clone());
            return Ok(Source::Unsorted(indexed(places, "id", &condition)));
        }
        _ if select.by_position => Source::Table,
        // A type can be most of a stream, so something narrower is still worth looking for.
        Some(("type", _)) => Source::Index("type"),
        Some((column, _)) => return Ok(Source::Index(column)),
        None => Source::Index("time"),
    };

    let mut others = Vec::new();
    for test in &select.tests {
        match (test, condition(test)) {
            (Test::Field(comparison), _) => {
                others.extend(field::look_up(connection, places, comparison)?);
            }
            (Test::Type(_), _) if !select.by_position => {}
            (_, Some((column, condition))) if INDEXED.contains(&column) => {
                others.push(indexed(places, column, &condition));
            }
            _ => {}
        }
    }
    if select.by_position && bounds.times != ALL {
        others.push(indexed(places, "time", &between("time", &bounds.times)));
    }
    let narrow = !select.by_position && bounds.places != places.all();
    if others.is_empty() && !narrow {
        return Ok(walk);
    }

    // With m matches among n rows, a page costs m to sort and about limit * n / m to walk to. They
    // break even where m is the root of limit * n, so counting further than that is no use.
    let retained = read::retained(connection, places)?;
    let within = rows_within(places, &retained, &bounds.places);
    let rows = if narrow { rows_within(places, &retained, &ALL) } else { within };
    let mut fewest = rows.saturating_mul(signed(select.limit)).isqrt().saturating_add(1);
    let mut source = walk;
    if narrow && within < fewest {
        let all = Sql::new("SELECT place FROM rheo_records WHERE ");
        (fewest, source) = (within, Source::Unsorted(all.join(&between("place", &bounds.places))));
    }
    for other in others {
        let count = count(&other, fewest).number(connection)?;
        if count < fewest {
            (fewest, source) = (count, Source::Unsorted(other));
        }
    }
    Ok(source)
}

/// How many retained rows have their places in `range`. Sequences have no gaps.
fn rows_within(
    places: Places,
    retained: &[RangeInclusive<u64>],
    range: &RangeInclusive<i64>,
) -> i64 {
    let counts = (0..).zip(retained).map(|(partition, sequences)| {
        let at = |sequence: &u64| places.at(partition, *sequence);
        let both = overlap(&(at(sequences.start())..=at(sequences.end())), range);
        (both.end() - both.start() + 1).max(0)
    });
    counts.sum()
}
