//! One page of a search, newest first.
//!
//! The database is given only the tests that one index answers. It would otherwise read on until it had
//! found enough, however far that is. The other tests are made here, where the events can be counted.

use futures::TryStreamExt;
use rheo_core::{
    Bookmark, Comparison, Filter, Log, Record, Timestamp, jiff::SignedDuration, parse,
};

use super::rows::{Allowance, Row};
use crate::{
    dashboard::link::Link,
    problem::{Problem, Result},
};

const PAGE: usize = 50;

/// The most events that are read for one page.
const MOST_READ: usize = 10_000;

/// The tests that have an index, the narrowest first.
pub(crate) const INDEXED: [&str; 4] = ["id", "correlation", "key", "type"];

/// Every parameter that narrows a search.
pub(crate) const TESTS: [&str; 8] =
    ["id", "correlation", "key", "type", "where", "from", "to", "as_of"];

pub(crate) struct Found {
    pub(crate) rows: Vec<Row>,
    /// How many events were read to find them.
    pub(crate) read: usize,
    /// The last of those, if there are older ones.
    pub(crate) next: Option<Bookmark>,
}

/// The text to look for in payloads: the parameter `where`, unless that is a comparison.
pub(crate) fn payload_text(question: &Link) -> Option<&str> {
    question.get("where").map(str::trim).filter(|it| it.parse::<Comparison>().is_err())
}

fn payload_has(record: &Record, lowercase: &str) -> bool {
    String::from_utf8_lossy(record.payload()).to_lowercase().contains(lowercase)
}

pub(super) async fn search(log: &Log, question: &Link) -> Result<Found> {
    let index = INDEXED.into_iter().find(|name| question.get(name).is_some());
    let tests = question.only(&TESTS).without("as_of");
    let text = payload_text(question).map(str::to_lowercase);
    let tests = if text.is_some() { tests.without("where") } else { tests };
    let (indexed, rest): (Vec<_>, Vec<_>) = tests
        .parameters()
        .partition(|&(name, _)| Some(name) == index || ["from", "to"].contains(&name));
    let (indexed, rest) = (parse::filter(indexed)?, parse::filter(rest)?);
    let (as_of, size) = match question.get("as_of") {
        Some(text) => (until(text)?, 1),
        None => (Filter::new(), PAGE),
    };
    let mut query = log.query(question.require("stream")?).descending();
    query = query.matching(indexed).matching(as_of);
    query = question.parsed("before")?.into_iter().fold(query, |query, it| query.resume(it));
    let all_match = rest.is_empty() && text.is_none();
    let mut records = if all_match { query.limit(size + 1) } else { query }.into_stream();

    let mut found = Found { rows: Vec::new(), read: 0, next: None };
    let (mut allowance, mut end) = (Allowance::new(MOST_READ), None);
    while let Some(record) = records.try_next().await? {
        if end.is_some() {
            // A search as of a time has one answer.
            found.next = end.filter(|_| size > 1 || found.rows.is_empty());
            break;
        }
        found.read += 1;
        let is_match =
            rest.matches(&record) && text.as_deref().is_none_or(|it| payload_has(&record, it));
        found.rows.extend(is_match.then(|| Row::of(&record)));
        let goes_on = allowance.spend(&record) && found.rows.len() < size;
        end = (!goes_on).then(|| Bookmark::from(&record));
    }
    Ok(found)
}

/// The events at this time or before.
fn until(time: &str) -> Result<Filter> {
    let time = parse::time(time).map_err(|why| Problem::from(why).about("as of"))?;
    let after = time.checked_add(SignedDuration::from_micros(1)).unwrap_or(Timestamp::MAX);
    Ok(Filter::new().to(after))
}

#[cfg(test)]
mod tests {
    use rheo_core::Event;
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_search_stops_at_its_bound_and_goes_on_from_there() {
        let log = Log::memory();
        log.create_stream("s").await.unwrap();
        let event = |n: i64| {
            let time = Timestamp::from_second(n).unwrap();
            Event::json("t", &json!({ "n": n })).unwrap().with_time(time)
        };
        log.append("s", (0..10_100).map(event)).await.unwrap();

        let question = Link::of_stream("stream", "s").with("where", "n<3");
        let first = search(&log, &question).await.unwrap();
        let next = first.next.unwrap();
        assert_eq!((first.read, first.rows.len(), next.time().as_second()), (10_000, 0, 100));
        let rest = search(&log, &question.with("before", next)).await.unwrap();
        assert_eq!((rest.read, rest.rows.len(), rest.next), (100, 3, None));
    }

    #[tokio::test(start_paused = true)]
    async fn what_is_no_comparison_is_looked_for_as_text() {
        let log = Log::memory();
        log.create_stream("s").await.unwrap();
        let event =
            |n: u32| Event::json("t", &json!({ "n": n, "item": format!("Tea {n}") })).unwrap();
        log.append("s", (1000..1100).map(event)).await.unwrap();

        for (wanted, found) in [("1003", 1), (" tEA 100 ", 10), ("n<1003", 3), ("n=>1", 0)] {
            let question = Link::of_stream("stream", "s").with("where", wanted);
            let answer = search(&log, &question).await.unwrap();
            assert_eq!((answer.read, answer.rows.len()), (100, found), "{wanted}");
        }
    }
}
