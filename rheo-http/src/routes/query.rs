//! Searching a stream's history.

use futures::{Stream, TryStreamExt};
use rheo_core::{Bookmark, Event, Filter, Latest, Query, Record, Timestamp, json::Object, parse};

use crate::{
    forms, limits,
    problem::{Problem, Result},
    route::{Answer, Call, Input, Parameter, Parameters},
};

pub(super) struct Question {
    filter: Filter,
    as_of: Option<Timestamp>,
    bookmark: Option<String>,
    per_key: bool,
    descending: bool,
    by_position: bool,
    limit: usize,
}

impl Input for Question {
    fn read(call: &Call) -> Result<Self> {
        let mut parameters = Parameters::of(call);
        Ok(Self {
            as_of: parameters.take("as_of", parse::time)?,
            bookmark: parameters.take("bookmark", str::parse)?,
            per_key: parameters.flag("per_key")?,
            descending: parameters.flag("desc")?,
            by_position: parameters.flag("by_position")?,
            limit: parameters.limit()?,
            filter: parameters.filter()?,
        })
    }

    fn parameters() -> Vec<Parameter> {
        let own = [
            ("as_of", "string", "Only the latest match at or before this time"),
            ("bookmark", "string", "The `next` of the page before"),
            ("per_key", "boolean", "Only the latest match of every key, in the order of the keys"),
            ("desc", "boolean", "Newest first"),
            ("by_position", "boolean", "Sort by partition and sequence, and not by time"),
            Parameters::LIMIT,
        ];
        [&Parameters::FILTER[..], &own].concat()
    }
}

impl Input for Filter {
    fn read(call: &Call) -> Result<Self> {
        Parameters::of(call).filter()
    }

    fn parameters() -> Vec<Parameter> {
        Parameters::FILTER.into()
    }
}

pub(super) async fn query(call: Call, question: Question) -> Result<Answer<forms::Page>> {
    let Question { filter, as_of, bookmark, per_key, descending, by_position, limit } = question;
    let mut query = call.log().query(&call.names.stream).matching(filter).limit(limit + 1);
    query = if descending { query.descending() } else { query };
    query = if by_position { query.by_position() } else { query };
    let _turn = call.state.search_turn().await?;
    let (records, next) = match per_key {
        true => latest(query.per_key(), as_of, bookmark, limit).await?,
        false => history(query, as_of, bookmark, limit).await?,
    };
    call.answer(|it| it.array("records", &records, Object::record).member("next", &next))
}

/// A page of records, and the bookmark of the next.
type Found = Result<(Vec<Record>, Option<String>)>;

async fn history(
    query: Query,
    as_of: Option<Timestamp>,
    after: Option<String>,
    limit: usize,
) -> Found {
    let after: Option<Bookmark> = after.as_deref().map(str::parse).transpose()?;
    let query = after.into_iter().fold(query, Query::resume);
    if let Some(time) = as_of {
        return Ok((Vec::from_iter(query.as_of(time).await?), None));
    }
    let (records, more) = page(query.into_stream(), limit, Record::event).await?;
    let next = records.last().filter(|_| more).map(|last| Bookmark::from(last).to_string());
    Ok((records, next))
}

/// Its bookmark is the last key in hex, which is safe in a URL.
async fn latest(
    query: Latest,
    as_of: Option<Timestamp>,
    after: Option<String>,
    limit: usize,
) -> Found {
    let mut query = as_of.into_iter().fold(query, Latest::as_of);
    if let Some(text) = after {
        let key = hex::decode(&text).ok().and_then(|key| String::from_utf8(key).ok());
        let key = key.filter(|key| !key.contains('\0'));
        let wrong = || Problem::invalid(format!("{text:?} is not a bookmark of a per_key query"));
        query = query.after_key(&key.ok_or_else(wrong)?);
    }
    let (records, more) = page(query.into_stream(), limit, Record::event).await?;
    let next = records.last().filter(|_| more).and_then(|last| last.key()).map(hex::encode);
    Ok((records, next))
}

/// The first `limit` of `items`, or fewer if they are large, and whether there are more.
pub(super) async fn page<T>(
    mut items: impl Stream<Item = rheo_core::Result<T>> + Unpin,
    limit: usize,
    event: fn(&T) -> &Event,
) -> Result<(Vec<T>, bool)> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while let Some(item) = items.try_next().await? {
        if page.len() == limit || bytes >= limits::PAGE_BYTES {
            return Ok((page, true));
        }
        bytes += event(&item).payload().len();
        page.push(item);
    }
    Ok((page, false))
}

pub(super) async fn count(call: Call, filter: Filter) -> Result<Answer<forms::Count>> {
    let _turn = call.state.search_turn().await?;
    let events = call.log().query(&call.names.stream).matching(filter).count().await?;
    call.answer(|it| it.member("events", &events))
}

/// Which partition's event is meant, if several have the id.
pub(super) struct Partition(Option<u32>);

impl Input for Partition {
    fn read(call: &Call) -> Result<Self> {
        let mut parameters = Parameters::of(call);
        let partition = parameters.take("partition", str::parse)?;
        parameters.finish().map(|()| Self(partition))
    }

    fn parameters() -> Vec<Parameter> {
        vec![("partition", "integer", "Which partition's event is meant, if several have the id")]
    }
}

pub(super) async fn explain(call: Call, which: Partition) -> Result<Answer<forms::Explanation>> {
    let explain = call.log().explain(&call.names.stream, &call.names.id);
    let _turn = call.state.search_turn().await?;
    let mut explanation = which.0.into_iter().fold(explain, |it, at| it.partition(at)).await?;
    for relatives in [&mut explanation.causes, &mut explanation.effects] {
        relatives.retain(|record| call.grant.covers(record.stream()));
    }
    call.answer(|it| it.explanation(&explanation))
}
