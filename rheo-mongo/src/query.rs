//! Turns a query's tests into a `find`, and gives payload fields their indexes.

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{
    Bookmark, Comparison, Field, Position, Result,
    store::{Narrowing, Rows, Select, StreamRef, Test, narrowing},
};

use crate::{
    catalog,
    connection::{self, Connection, find},
    document::{self, array, int, long},
    error::{self, Effect},
    mirror::{self, OPAQUE},
    read::{Budget, Sizes},
    schema::{BY_ID, BY_POSITION, BY_TIME, lookup_index},
};

pub(crate) async fn query(
    db: &Connection,
    sizes: &Sizes,
    stream: &StreamRef,
    select: &Select,
) -> Result<Rows> {
    let mut budget = Budget::new(select.max_bytes);
    let limit = select.limit.min(sizes.count(stream, &budget)).max(1);
    let mut find = find(&db.names.events(stream), filter(stream, select), limit);
    let way = if select.descending { -1 } else { 1 };
    let sort = match select.by_position {
        true => rawdoc! { "partition": way, "sequence": way },
        false => rawdoc! { "time": way, "partition": way, "sequence": way },
    };
    find.append("sort", sort);
    find.append("projection", document::record_fields());
    find.append("allowDiskUse", true);
    if let Some(index) = index(select) {
        find.append("hint", index);
    }
    let (page, mut records) = (db.page(find).await?, Vec::new());
    let spent = sizes.take(stream, &page, &mut budget, &mut records)?;
    Ok(Rows { more: !records.is_empty() && (spent || page.cut || records.len() == limit), records })
}

/// The index to use, where one is plainly best. Left to itself, the server keeps the plan that won
/// for one value, and a common key's plan scans the log for a rare one.
fn index(select: &Select) -> Option<&'static str> {
    let ranked = select.tests.iter().filter_map(|test| match test {
        Test::Id(_) => Some((0, Some(BY_ID))),
        Test::Causation(_) => Some((1, Some("causation"))),
        Test::Correlation(_) => Some((2, Some("correlation"))),
        // In the order of positions these two need a sort, which may or may not beat a scan.
        Test::Key(_) => Some((3, Some("key").filter(|_| !select.by_position))),
        Test::Type(_) => Some((5, Some("type").filter(|_| !select.by_position))),
        // The field may have an index, and the prefix or the range may be narrow.
        Test::Field(_) => Some((4, None)),
        Test::KeyLike(_) | Test::TypeLike(_) | Test::Positions(_) if !select.by_position => {
            Some((6, None))
        }
        Test::From(_) | Test::To(_) if select.by_position => Some((6, None)),
        _ => None,
    });
    let in_order = if select.by_position { BY_POSITION } else { BY_TIME };
    ranked.min().map_or(Some(in_order), |(_, index)| index)
}

fn filter(stream: &StreamRef, select: &Select) -> RawDocumentBuf {
    let mut tests: Vec<_> = select.tests.iter().filter_map(|test| narrow(stream, test)).collect();
    // What a trim leaves at the floor has no time.
    tests.push(rawdoc! { "time": { "$gte": i64::MIN } });
    let Some(after) = select.after else { return rawdoc! { "$and": array(tests) } };
    // With every test in each branch, a branch is one stretch of an index, and the server merges
    // them in order. Otherwise each page would walk again through all events of one time.
    let branch = |step| rawdoc! { "$and": array(tests.iter().cloned().chain([step])) };
    rawdoc! { "$or": array(beyond(after, select).into_iter().map(branch)) }
}

/// The ways in which a row can come after `bookmark`.
fn beyond(bookmark: Bookmark, select: &Select) -> Vec<RawDocumentBuf> {
    let past = if select.descending { "$lt" } else { "$gt" };
    let (time, position) = (bookmark.time().as_microsecond(), bookmark.position());
    let (partition, sequence) = (int(position.partition()), long(position.sequence()));
    let mut steps = vec![
        rawdoc! { "partition": partition, "sequence": { past: sequence } },
        rawdoc! { "partition": { past: partition } },
    ];
    if !select.by_position {
        steps.iter_mut().for_each(|step| step.append("time", time));
        steps.push(rawdoc! { "time": { past: time } });
    }
    steps
}

/// A filter that lets through at least what `test` does.
fn narrow(stream: &StreamRef, test: &Test) -> Option<RawDocumentBuf> {
    Some(match test {
        Test::Key(key) => rawdoc! { "key": key.as_str() },
        Test::KeyLike(pattern) => rawdoc! { "key": starting_with(pattern.prefix()) },
        Test::Type(name) => rawdoc! { "type": name.as_str() },
        Test::TypeLike(pattern) => rawdoc! { "type": starting_with(pattern.prefix()) },
        Test::Id(id) => {
            let partitions = array((0..stream.partitions).map(int));
            rawdoc! { "partition": { "$in": partitions }, "id": id.as_str() }
        }
        Test::Correlation(text) => rawdoc! { "correlation": text.as_str() },
        Test::Causation(text) => rawdoc! { "causation": text.as_str() },
        Test::Producer(text) => rawdoc! { "producer": text.as_str() },
        Test::Schema(text) => rawdoc! { "schema": text.as_str() },
        Test::From(time) => rawdoc! { "time": { "$gte": *time } },
        Test::To(time) => rawdoc! { "time": { "$lt": *time } },
        Test::Positions(range) => between(*range.start(), *range.end()),
        Test::Field(comparison) => field(comparison),
        _ => return None,
    })
}

/// A prefix ends at a dot unless it is empty or the whole pattern, so the range is tight enough.
fn starting_with(prefix: &str) -> RawDocumentBuf {
    match prefix.strip_suffix('.') {
        // The slash follows the dot in UTF-8.
        Some(stem) => rawdoc! { "$gte": prefix, "$lt": format!("{stem}/") },
        None if prefix.is_empty() => rawdoc! { "$gte": "" },
        None => rawdoc! { "$eq": prefix },
    }
}

fn between(first: Position, last: Position) -> RawDocumentBuf {
    let (low, high) = (int(first.partition()), int(last.partition()));
    let (from, to) = (long(first.sequence()), long(last.sequence()));
    if low == high {
        return rawdoc! { "partition": low, "sequence": { "$gte": from, "$lte": to } };
    }
    rawdoc! {
        "partition": { "$gte": low, "$lte": high },
        "$nor": [
            { "partition": low, "sequence": { "$lt": from } },
            { "partition": high, "sequence": { "$gt": to } },
        ],
    }
}

fn field(comparison: &Comparison) -> RawDocumentBuf {
    let test = match narrowing(comparison) {
        Narrowing::Text(text) => rawdoc! { "$eq": text },
        Narrowing::Number { low, high } => rawdoc! { "$gte": low, "$lte": high },
        _ => rawdoc! { "$exists": true },
    };
    let path = mirror::path(comparison.field());
    rawdoc! { "$or": [{ path: test }, { OPAQUE: true }] }
}

pub(crate) async fn index_field(db: &Connection, stream: &StreamRef, field: &Field) -> Result<()> {
    // An `$or` uses an index only if each of its branches has one.
    let indexes = [mirror::path(field).as_str(), OPAQUE].map(|path| lookup_index(path, false));
    let mut create = rawdoc! {
        "createIndexes": db.names.events(stream),
        "indexes": array(indexes),
        "writeConcern": connection::durable(),
    };
    if db.is_replicated() {
        // The default waits for every member, even one that is down.
        create.append("commitQuorum", "majority");
    }
    // No `maxTimeMS`: a long build goes on after the call times out, and the next call joins it.
    db.confirm(&db.send(create).await.map_err(|error| error::from_driver(error, Effect::Write))?)?;
    if catalog::floors(db, stream).await?.is_none() {
        catalog::drop_events(db, stream).await?;
        return Err(stream.gone());
    }
    Ok(())
}
