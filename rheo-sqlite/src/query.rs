//! One page of a query.

use rheo_core::store::{KeyQuery, Rows, Select, StreamRef};
use rusqlite::Connection;

use crate::{
    error::Outcome,
    place::Places,
    plan::{self, Bounds, Source, between},
    read::{Collector, select_records},
    row::signed,
    sql::Sql,
};

pub(crate) fn query(connection: &Connection, stream: &StreamRef, select: &Select) -> Outcome<Rows> {
    let places = Places::of(connection, stream)?;
    let Some(mut search) = KeyQuery::of(select) else {
        return run(connection, stream, places, select, None);
    };
    let of_key = plan::of_key(places, search.key());
    let has_more_than = |rows: i64| -> Outcome<bool> {
        Ok(plan::count(&of_key, rows.saturating_add(1)).number(connection)? > rows)
    };
    while has_more_than(signed(search.rows()))? {
        let found = run(connection, stream, places, &search.stretch(), Some(Source::Table))?;
        if let Some(rows) = search.advance(found) {
            return Ok(rows);
        }
    }
    run(connection, stream, places, select, Some(Source::Unsorted(of_key)))
}

/// Reads from `source`, or else from the one that the planner chooses.
fn run(
    connection: &Connection,
    stream: &StreamRef,
    places: Places,
    select: &Select,
    source: Option<Source>,
) -> Outcome<Rows> {
    let (source, statements) = statements(connection, places, select, source)?;
    let mut page = Collector::new(stream, places, select.limit, select.max_bytes);
    for sql in statements {
        if page.room() == 0 {
            break;
        }
        let mut statement = connection.prepare_cached(&sql.text)?;
        if let Source::Unsorted(_) = source {
            let sorted = statement.query_map(sql.params(), |row| row.get(0).map(|at| [at, at]))?;
            page.fetch(connection, sorted.collect::<Result<Vec<_>, _>>()?)?;
        } else {
            page.take(statement.query(sql.params())?)?;
        }
    }
    Ok(Rows { more: page.room() == 0 && !page.records.is_empty(), records: page.records })
}

/// The statements to run in turn until the page is full.
fn statements(
    connection: &Connection,
    places: Places,
    select: &Select,
    source: Option<Source>,
) -> Outcome<(Source, Vec<Sql>)> {
    let (whole, stretches) = stretches(places, select, Bounds::of(connection, places, select)?);
    let source = source.map_or_else(|| plan::choose(connection, places, select, &whole), Ok)?;
    let stretches = stretches.iter().filter(|stretch| !stretch.is_empty());
    let statements = stretches.map(|stretch| statement(places, select, &source, stretch)).collect();
    Ok((source, statements))
}

/// What is left of `bounds` after the bookmark: as a whole, and as the stretches to read in turn.
///
/// In order of time there are two: the rest of the bookmark's own instant, and then later ones.
/// Given `(time, place) > (?, ?)`, SQLite seeks by the time alone, and each page of a million events
/// with one date would start again from the first of them.
fn stretches(places: Places, select: &Select, bounds: Bounds) -> (Bounds, Vec<Bounds>) {
    let Some(bookmark) = select.after else { return (bounds.clone(), vec![bounds]) };
    let past = |value: i64| match select.descending {
        true => i64::MIN..=value.saturating_sub(1),
        false => value.saturating_add(1)..=i64::MAX,
    };
    let further = bounds.at_places(past(places.place(bookmark.position())));
    if select.by_position {
        return (further.clone(), vec![further]);
    }
    let time = bookmark.time().as_microsecond();
    let stretches = vec![further.at_times(time..=time), bounds.at_times(past(time))];
    (bounds, stretches)
}

/// The statement for one stretch. From an unsorted source it selects only places, which keeps
/// payloads out of the sort. A `+` before a column stops SQLite from seeking by it.
fn statement(places: Places, select: &Select, source: &Source, stretch: &Bounds) -> Sql {
    let instant = stretch.times.start() == stretch.times.end();
    let mut sql = match source {
        Source::Table => Sql::new(select_records!())
            .then(" NOT INDEXED WHERE ")
            .join(&between("place", &stretch.places)),
        Source::Index(column) => Sql::new(select_records!())
            .then(&format!(" INDEXED BY rheo_records_by_{column} WHERE stream = ? AND "))
            .with(places.stream)
            .join(&between(if instant { "place" } else { "+place" }, &stretch.places)),
        Source::Unsorted(candidates) => {
            Sql::new("SELECT place FROM rheo_records NOT INDEXED WHERE place IN (")
                .join(candidates)
                .then(") AND ")
                .join(&between("+place", &stretch.places))
        }
    };
    sql = match instant {
        true => sql.then(" AND time = ?").with(*stretch.times.start()),
        false => sql.then(" AND ").join(&between("time", &stretch.times)),
    };
    for (_, condition) in select.tests.iter().filter_map(plan::condition) {
        sql = sql.then(" AND ").join(&condition);
    }
    let direction = if select.descending { "DESC" } else { "ASC" };
    let order = match select.by_position || instant {
        true => format!(" ORDER BY place {direction} LIMIT ?"),
        false => format!(" ORDER BY time {direction}, place {direction} LIMIT ?"),
    };
    sql.then(&order).with(signed(select.limit))
}

#[cfg(test)]
mod tests;
