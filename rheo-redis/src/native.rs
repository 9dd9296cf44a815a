//! Takes over a stream of Redis's own: the kind that `XADD` writes.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::TryStreamExt;
use redis::{Cmd, cmd};
use rheo_core::{Error, ErrorKind, Event, Log, Position, Result, Start, Timestamp, Totals};
use serde_json::{Value, json};

use crate::{
    connection::{Connection, Request},
    durability::Requirement,
    error::{self, Effect},
    options::DEFAULT_TIMEOUT,
    reply::Reply,
    url::Url,
};

/// Entries in one read, and about the most payload bytes in one append.
const STEP: usize = 256;
const STEP_BYTES: usize = 4 << 20;

/// The commands that a copy sends, as an ACL rule allows them.
const COMMANDS: &str = "+info +type +xrange +xrevrange +xinfo|groups +xpending";

/// A Redis Stream, to be copied into a log in any database. It is only read.
///
/// Each entry becomes an event whose payload is a JSON object of the entry's fields. A value is a
/// string, or `{"base64":…}` if it is not UTF-8. The event's id is `KEY/ENTRY-ID`, its time is that in
/// the entry's id, and its type is the stream's key.
///
/// ```no_run
/// # async fn run(log: rheo_redis::Log) -> rheo_redis::Result<()> {
/// let source = rheo_redis::NativeStream::new("redis://localhost", "orders")?;
/// source.key_field("customer").copy_to(&log, "orders").await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct NativeStream {
    connection: Connection,
    key: String,
    key_field: Option<String>,
    type_field: Option<String>,
    events_only: bool,
}

/// An entry's id: its milliseconds, and a count within those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct EntryId(u64, u64);

/// One of the stream's consumer groups.
struct Group {
    name: String,
    last_delivered: EntryId,
    first_pending: Option<EntryId>,
    /// In each partition, the first event that the group has not acked.
    start: BTreeMap<u32, Position>,
}

impl NativeStream {
    /// The stream under `key` at `url`, which is as for [`Options::connect`](crate::Options::connect).
    /// The server need not be durable, or as new as a log needs.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if the URL is.
    pub fn new(url: impl AsRef<str>, key: impl Into<String>) -> Result<Self> {
        let connection =
            Connection::new(Url::parse(url.as_ref())?, DEFAULT_TIMEOUT, Requirement::None)?;
        Ok(Self {
            connection,
            key: key.into(),
            key_field: None,
            type_field: None,
            events_only: false,
        })
    }

    /// Takes each event's key from this field. An entry that lacks it gets no key.
    pub fn key_field(mut self, field: impl Into<String>) -> Self {
        self.key_field = Some(field.into());
        self
    }

    /// Takes each event's type from this field, if the entry has it.
    pub fn type_field(mut self, field: impl Into<String>) -> Self {
        self.type_field = Some(field.into());
        self
    }

    /// Leaves the consumer groups behind, as for a first copy while they are still in use.
    pub fn events_only(mut self) -> Self {
        self.events_only = true;
        self
    }

    /// Appends the entries that the stream has now to `stream`, which is created if it is missing.
    /// Each consumer group then becomes a group that starts at the first entry that it has not acked,
    /// so it may get some again that it has. A group that `stream` already has is left as it is.
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound) if the key holds no stream,
    /// [`Denied`](ErrorKind::Denied) if the URL's user may not read it, and
    /// [`Invalid`](ErrorKind::Invalid) for an entry that is past a [limit](rheo_core::limits).
    ///
    /// # Cancel safety
    /// It can be run again, with the same fields: the entries that were copied are then duplicates.
    pub async fn copy_to(&self, log: &Log, stream: &str) -> Result<Totals> {
        let kind = self.ask(cmd("TYPE").arg(&self.key)).await?.text()?;
        if kind != "stream" {
            let message = format!("{} has no stream at {:?}", self.connection.name(), self.key);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        // Read before the entries, so that progress meanwhile is repeated and never skipped.
        let groups = if self.events_only { Vec::new() } else { self.groups().await? };
        let end = self.last_id().await?;
        match log.stream(stream).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                drop(log.create_stream(stream).await?)
            }
            found => drop(found?),
        }

        let (mut totals, mut reached) = (Totals::default(), EntryId::default());
        while reached < end {
            let first = reached.next();
            let mut range = cmd("XRANGE");
            range.arg(&self.key).arg(first.to_string()).arg(end.to_string());
            let entries = self.ask(range.arg("COUNT").arg(STEP)).await?.list()?;
            // If the rest have been deleted meanwhile, there are none.
            reached = end;
            let (mut events, mut bytes) = (Vec::new(), 0);
            for entry in entries {
                let [id, fields] = entry.parts()?;
                reached = EntryId::read(id)?;
                let event = self.event(reached, fields)?;
                bytes += event.payload().len();
                events.push(event);
                if bytes >= STEP_BYTES {
                    break;
                }
            }
            let answers = log.append(stream, events).await.map_err(|error| {
                error.reworded(error.kind(), format!("the entries from {first} on: {error}"))
            })?;
            for answer in answers {
                totals.duplicates += u64::from(answer.is_duplicate());
                totals.appended += u64::from(!answer.is_duplicate());
            }
        }
        self.create_groups(log, stream, groups).await?;
        Ok(totals)
    }

    /// The starts are found in `stream`, which may have entries that Redis has trimmed since an earlier
    /// copy. No group starts past an event of another source.
    async fn create_groups(&self, log: &Log, stream: &str, mut groups: Vec<Group>) -> Result<()> {
        let existing = log.groups(stream).await?;
        groups.retain(|group| existing.iter().all(|other| other.name != group.name));
        if groups.is_empty() {
            return Ok(());
        }
        let own = format!("{}/", self.key);
        let mut records = log.query(stream).by_position().into_stream();
        while let Some(record) = records.try_next().await? {
            let id = record.id().strip_prefix(own.as_str()).and_then(EntryId::parse);
            groups.iter_mut().for_each(|group| group.pass(record.position(), id));
        }
        for Group { name, start, .. } in groups {
            let start = Vec::from_iter(start.into_values());
            let start = if start.is_empty() { Start::Beginning } else { Start::Positions(start) };
            log.create_group(stream, &name).start(start).await?;
        }
        Ok(())
    }

    async fn ask(&self, command: &Cmd) -> Result<Reply> {
        let request = Request { command, key: &self.key, effect: Effect::None, script: None };
        let remedy = || {
            // In an ACL pattern, these would not stand for themselves. `?` matches any one of them.
            let pattern = self.key.replace([' ', '*', '[', '\\'], "?");
            format!(
                "to copy the Redis Stream {:?}, the user's ACL rule needs `%R~{pattern} {COMMANDS}`",
                self.key
            )
        };
        self.connection.send(request).await.map_err(|error| error::with_rights(error, remedy))
    }

    async fn last_id(&self) -> Result<EntryId> {
        let last =
            self.ask(cmd("XREVRANGE").arg(&self.key).arg("+").arg("-").arg("COUNT").arg(1)).await?;
        let Some([entry]) = last.any_parts()? else { return Ok(EntryId::default()) };
        let [id] = entry.parts()?;
        EntryId::read(id)
    }

    async fn groups(&self) -> Result<Vec<Group>> {
        let listed = self.ask(cmd("XINFO").arg("GROUPS").arg(&self.key)).await?;
        let mut groups = Vec::new();
        for group in listed.list()? {
            let (mut name, mut last_delivered) = (String::new(), EntryId::default());
            for (field, value) in group.pairs()? {
                match &field[..] {
                    b"name" => name = value.text()?,
                    b"last-delivered-id" => last_delivered = EntryId::read(value)?,
                    _ => {}
                }
            }
            let pending = self.ask(cmd("XPENDING").arg(&self.key).arg(&name)).await?;
            let [_count, first] = pending.parts()?;
            let first_pending = first.optional().map(EntryId::read).transpose()?;
            groups.push(Group { name, last_delivered, first_pending, start: BTreeMap::new() });
        }
        Ok(groups)
    }

    fn event(&self, id: EntryId, fields: Reply) -> Result<Event> {
        let unfit = |why: &str| {
            Error::new(ErrorKind::Invalid, format!("the entry {id} of {:?} has {why}", self.key))
        };
        let (mut key, mut event_type, mut members) = (None, None, Vec::new());
        for (name, value) in fields.pairs()? {
            let name =
                String::from_utf8(name).map_err(|_| unfit("a field's name that is not UTF-8"))?;
            let value = String::from_utf8(value.bytes()?);
            for (field, label) in [(&self.key_field, &mut key), (&self.type_field, &mut event_type)]
            {
                if field.as_ref() == Some(&name) {
                    let text =
                        value.as_ref().map_err(|_| unfit("a key or type that is not UTF-8"))?;
                    *label = Some(text.clone()).filter(|text| !text.is_empty());
                }
            }
            let value = match value {
                Ok(text) => Value::String(text),
                Err(binary) => json!({ "base64": STANDARD.encode(binary.as_bytes()) }),
            };
            // Written out, since a map would reorder the fields and drop one that is repeated.
            members.push(format!("{}:{value}", Value::String(name)));
        }
        let payload = format!("{{{}}}", members.join(","));
        let mut event = Event::raw_json(event_type.as_ref().unwrap_or(&self.key), payload)?
            .with_id(format!("{}/{id}", self.key));
        // A producer can choose its own ids, which need not be times.
        if let Some(time) =
            i64::try_from(id.0).ok().and_then(|it| Timestamp::from_millisecond(it).ok())
        {
            event = event.with_time(time);
        }
        Ok(match key {
            Some(key) => event.with_key(key),
            None => event,
        })
    }
}

impl fmt::Debug for NativeStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NativeStream").field("key", &self.key).finish_non_exhaustive()
    }
}

impl Group {
    /// Moves its start past the event at `position`, if it has acked that entry and all before it.
    fn pass(&mut self, position: Position, id: Option<EntryId>) {
        let is_acked = id.is_some_and(|id| {
            id <= self.last_delivered && self.first_pending.is_none_or(|pending| id < pending)
        });
        let start = self.start.entry(position.partition()).or_insert(position);
        if is_acked && *start == position {
            *start = Position::new(position.partition(), position.sequence() + 1);
        }
    }
}

impl EntryId {
    fn read(reply: Reply) -> Result<Self> {
        Self::parse(&reply.text()?).ok_or_else(|| error::damaged("an entry's id"))
    }

    fn parse(text: &str) -> Option<Self> {
        let (milliseconds, count) = text.split_once('-')?;
        Some(Self(milliseconds.parse().ok()?, count.parse().ok()?))
    }

    /// The lowest id that is higher, given that there is one.
    fn next(self) -> Self {
        self.1.checked_add(1).map_or_else(|| Self(self.0 + 1, 0), |count| Self(self.0, count))
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}
