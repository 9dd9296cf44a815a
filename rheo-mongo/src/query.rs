//! Turns a query's tests into a `find`, and gives payload fields their indexes.

use mongodb::bson::{RawDocumentBuf, rawdoc};
use rheo_core::{
    Bookmark, Comparison, Field, Position, Result,
    store::{KeyQuery, Narrowing, Rows, Select, StreamRef, Test, narrowing},
};

use crate::{
    catalog,
    command::find,
    connection::Connection,
    document::{self, array, int, long},
    error::{self, Effect},
    indexes,
    mirror::{self, OPAQUE},
    read::{Budget, Sizes},
    reply::Reply,
    schema::{BY_ID, BY_POSITION, BY_TIME, lookup_index},
};

/// Events that one step of a long search looks at: a few tens of milliseconds' work.
const STRETCH: i32 = 20_000;

pub(crate) async fn query(
    db: &Connection,
    sizes: &Sizes,
    stream: &StreamRef,
    select: &Select,
) -> Result<Rows> {
    let Some(mut search) = KeyQuery::of(select) else {
        return run(db, sizes, stream, select, index(select)).await;
    };
    while has_more_than(db, stream, search.key(), search.rows()).await? {
        let found = run(db, sizes, stream, &search.stretch(), Some(BY_POSITION)).await?;
        if let Some(rows) = search.advance(found) {
            return Ok(rows);
        }
    }
    run(db, sizes, stream, select, Some("key")).await
}

async fn has_more_than(
    db: &Connection,
    stream: &StreamRef,
    key: &str,
    events: u64,
) -> Result<bool> {
    let mut find = find(&db.names.events(stream), rawdoc! { "key": key }, 1);
    find.append("skip", long(events));
    find.append("projection", rawdoc! { "_id": 0, "sequence": 1 });
    find.append("hint", "key");
    Ok(db.read(find).await?.documents()?.next().is_some())
}

async fn run(
    db: &Connection,
    sizes: &Sizes,
    stream: &StreamRef,
    select: &Select,
    index: Option<&str>,
) -> Result<Rows> {
    let limit = select.limit.min(sizes.count(stream, &Budget::new(select.max_bytes))).max(1);
    let search = Search { db, sizes, stream, select, limit };
    let tests: Vec<_> = select.tests.iter().filter_map(|test| narrow(stream, test)).collect();
    match db.read_in_time(search.find(&tests, (select.after, None), index, limit)).await? {
        Some(reply) => search.rows(&reply),
        None => search.in_stretches(&tests).await,
    }
}

/// One step of a query.
struct Search<'a> {
    db: &'a Connection,
    sizes: &'a Sizes,
    stream: &'a StreamRef,
    select: &'a Select,
    limit: usize,
}

impl Search<'_> {
    /// Walks the log in order, a stretch at a time, for a match that is too far off to be found
    /// within one timeout.
    async fn in_stretches(&self, tests: &[RawDocumentBuf]) -> Result<Rows> {
        let (mut after, index) = (self.select.after, Some(in_order(self.select)));
        loop {
            let mut find = self.find(&[], (after, None), index, 1);
            find.append("skip", STRETCH);
            let end = self.rows(&self.db.read(find).await?)?.records.first().map(Bookmark::from);
            let find = self.find(tests, (after, end), index, self.limit);
            let rows = self.rows(&self.db.read(find).await?)?;
            if end.is_none() || !rows.records.is_empty() {
                return Ok(Rows { more: rows.more || end.is_some(), ..rows });
            }
            after = end;
        }
    }

    /// A value for each field that the rows are sorted by.
    fn sorted_by(&self, time: i64, partition: i32, sequence: i64) -> RawDocumentBuf {
        match self.select.by_position {
            true => rawdoc! { "partition": partition, "sequence": sequence },
            false => rawdoc! { "time": time, "partition": partition, "sequence": sequence },
        }
    }

    fn find(
        &self,
        tests: &[RawDocumentBuf],
        (after, through): (Option<Bookmark>, Option<Bookmark>),
        index: Option<&str>,
        limit: usize,
    ) -> RawDocumentBuf {
        // What a trim leaves at the floor has no time.
        let is_event = rawdoc! { "time": { "$gte": i64::MIN } };
        let (forward, back) = if self.select.descending { ("$lt", "$gt") } else { ("$gt", "$lt") };
        let starts = after.map(|at| beyond(at, self.select, forward, forward));
        let ends = through.map(|at| beyond(at, self.select, back, &format!("{back}e")));
        // With every test in each branch, a branch is one run of an index, and the server merges
        // them in order. Otherwise each page would walk again through all events of one time.
        let mut branches = vec![[tests, &[is_event]].concat()];
        for ways in [starts, ends].into_iter().flatten() {
            let each = |branch: &Vec<_>| -> Vec<_> {
                ways.iter().map(|way| [branch, std::slice::from_ref(way)].concat()).collect()
            };
            branches = branches.iter().flat_map(each).collect();
        }
        let branches = branches.into_iter().map(|branch| rawdoc! { "$and": array(branch) });
        let filter = rawdoc! { "$or": array(branches) };
        let mut find = find(&self.db.names.events(self.stream), filter, limit);
        let way = if self.select.descending { -1 } else { 1 };
        find.append("sort", self.sorted_by(way.into(), way, way.into()));
        find.append("projection", document::record_fields());
        find.append("allowDiskUse", true);
        index.into_iter().for_each(|index| find.append("hint", index));
        find
    }

    fn rows(&self, reply: &Reply) -> Result<Rows> {
        let (mut budget, mut records) = (Budget::new(self.select.max_bytes), Vec::new());
        let spent = self.sizes.take(self.stream, reply, &mut budget, &mut records)?;
        let more = !records.is_empty() && (spent || reply.cut || records.len() == self.limit);
        Ok(Rows { more, records })
    }
}

/// The index that has every event in the order asked for.
fn in_order(select: &Select) -> &'static str {
    if select.by_position { BY_POSITION } else { BY_TIME }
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
    ranked.min().map_or(Some(in_order(select)), |(_, index)| index)
}

/// The ways in which a row can lie `past` the bookmark. `last` is the test on the sequence, which
/// decides about the bookmark's own row.
fn beyond(bookmark: Bookmark, select: &Select, past: &str, last: &str) -> Vec<RawDocumentBuf> {
    let (time, position) = (bookmark.time().as_microsecond(), bookmark.position());
    let (partition, sequence) = (int(position.partition()), long(position.sequence()));
    let mut steps = vec![
        rawdoc! { "partition": partition, "sequence": { last: sequence } },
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
    let path = mirror::path(field);
    let indexes = [path.as_str(), OPAQUE].map(|path| lookup_index(path, false));
    let mut create = rawdoc! {
        "createIndexes": db.names.events(stream),
        "indexes": array(indexes),
        "writeConcern": db.durable(),
    };
    if db.is_replicated() {
        // The default waits for every member, even one that is down.
        create.append("commitQuorum", "majority");
    }
    // No `maxTimeMS`: a long build goes on after the call times out, and the next call joins it.
    let reply = loop {
        match db.send(create.clone()).await {
            Err(e) if error::is_silence(&e) && indexes::is_listed(db, stream, &path).await => {}
            reply => break reply.map_err(|error| error::from_driver(error, Effect::Write))?,
        }
    };
    db.confirm(&reply)?;
    if catalog::floors(db, stream).await?.is_none() {
        catalog::drop_events(db, stream).await?;
        return Err(stream.gone());
    }
    Ok(())
}
