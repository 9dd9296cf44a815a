//! One page of a query.

use rheo_core::store::{Rows, StreamRef};
use rusqlite::Connection;

use crate::{
    error::Outcome,
    place::Places,
    plan::{self, Bounds, Question, Source, between},
    read::{Page, select_records},
    row::signed,
    sql::Sql,
};

pub(crate) fn query(
    connection: &Connection,
    stream: &StreamRef,
    question: &Question,
) -> Outcome<Rows> {
    let places = Places::of(connection, stream)?;
    let (source, statements) = statements(connection, places, question)?;
    let mut page = Page::new(stream, places, question.limit, question.max_bytes);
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
    question: &Question,
) -> Outcome<(Source, Vec<Sql>)> {
    let (whole, legs) = legs(places, question, Bounds::of(connection, places, question)?);
    let source = plan::choose(connection, places, question, &whole)?;
    let legs = legs.iter().filter(|leg| !leg.is_empty());
    let statements = legs.map(|leg| statement(places, question, &source, leg)).collect();
    Ok((source, statements))
}

/// What is left of `bounds` after the bookmark: as a whole, and as the stretches to read in turn.
///
/// In order of time there are two: the rest of the bookmark's own instant, and then later ones.
/// Given `(time, place) > (?, ?)`, SQLite seeks by the time alone, and each page of a million events
/// with one date would start again from the first of them.
fn legs(places: Places, question: &Question, bounds: Bounds) -> (Bounds, Vec<Bounds>) {
    let Some(bookmark) = question.after else { return (bounds.clone(), vec![bounds]) };
    let past = |value: i64| match question.descending {
        true => i64::MIN..=value.saturating_sub(1),
        false => value.saturating_add(1)..=i64::MAX,
    };
    let further = bounds.at_places(past(places.place(bookmark.position())));
    if question.by_position {
        return (further.clone(), vec![further]);
    }
    let time = bookmark.time().as_microsecond();
    let legs = vec![further.at_times(time..=time), bounds.at_times(past(time))];
    (bounds, legs)
}

/// The statement for one stretch. From an unsorted source it selects only places, which keeps
/// payloads out of the sort. A `+` before a column stops SQLite from seeking by it.
fn statement(places: Places, question: &Question, source: &Source, leg: &Bounds) -> Sql {
    let instant = leg.times.start() == leg.times.end();
    let mut sql = match source {
        Source::Table => Sql::new(select_records!())
            .then(" NOT INDEXED WHERE ")
            .join(&between("place", &leg.places)),
        Source::Index(column) => Sql::new(select_records!())
            .then(&format!(" INDEXED BY rheo_records_by_{column} WHERE stream = ? AND "))
            .with(places.stream)
            .join(&between(if instant { "place" } else { "+place" }, &leg.places)),
        Source::Unsorted(candidates) => {
            Sql::new("SELECT place FROM rheo_records NOT INDEXED WHERE place IN (")
                .join(candidates)
                .then(") AND ")
                .join(&between("+place", &leg.places))
        }
    };
    sql = match instant {
        true => sql.then(" AND time = ?").with(*leg.times.start()),
        false => sql.then(" AND ").join(&between("time", &leg.times)),
    };
    for (_, condition) in question.tests.iter().filter_map(plan::condition) {
        sql = sql.then(" AND ").join(&condition);
    }
    let direction = if question.descending { "DESC" } else { "ASC" };
    let order = match question.by_position || instant {
        true => format!(" ORDER BY place {direction} LIMIT ?"),
        false => format!(" ORDER BY time {direction}, place {direction} LIMIT ?"),
    };
    sql.then(&order).with(signed(question.limit))
}

#[cfg(test)]
mod tests;
