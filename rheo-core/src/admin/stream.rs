//! Streams.

use std::sync::Arc;

use super::{Retention, awaitable, differs};
use crate::{
    Error, ErrorKind, Field, Filter, Result,
    catalog::Catalog,
    companion,
    link::{Link, View},
    model::limits,
    schedule,
    store::{Ledgers, StreamId, StreamRef},
};

/// A stream as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its name.
    pub name: String,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionInfo>,
    /// The most bytes that a payload may have.
    pub max_payload: usize,
    /// The names of its groups, sorted.
    pub groups: Vec<String>,
    /// What it keeps.
    pub retention: Retention,
}

/// The sequences that a partition retains: those after `floor`, up to `head`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// The last sequence that has been trimmed, or 0.
    pub floor: u64,
    /// The last sequence that has been appended, or 0.
    pub head: u64,
}

impl StreamInfo {
    /// How many events it retains.
    pub fn events(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.head.saturating_sub(partition.floor)).sum()
    }

    fn of(view: &View) -> Self {
        let partitions = view.catalog.floors.iter().zip(&view.heads);
        let mut groups: Vec<_> = view.catalog.groups.iter().map(|it| it.name.clone()).collect();
        groups.sort();
        Self {
            name: view.stream.name.to_string(),
            partitions: partitions.map(|(&floor, &head)| PartitionInfo { floor, head }).collect(),
            max_payload: view.stream.max_payload,
            groups,
            retention: Retention::of(view.catalog.policy),
        }
    }
}

/// A stream about to be created, from [`Log::create_stream`](crate::Log::create_stream). Await it.
#[derive(Debug)]
#[must_use = "nothing is created until this is awaited"]
pub struct CreateStream {
    link: Arc<Link>,
    name: String,
    partitions: Option<u32>,
    max_payload: Option<usize>,
    scheduled_events: bool,
}

impl CreateStream {
    pub(crate) fn new(link: Arc<Link>, name: &str) -> Self {
        Self {
            link,
            name: name.to_owned(),
            partitions: None,
            max_payload: None,
            scheduled_events: false,
        }
    }

    /// How many partitions it has, for good. The default is 1, which any number of consumers can
    /// share; more help when many processes write at once, or many claim a few events at a time.
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.partitions = Some(partitions);
        self
    }

    /// The most bytes that a payload may have, for good. The default is 4 MiB, and the most 12 MiB.
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.max_payload = Some(bytes);
        self
    }

    /// Readies it for scheduled events now, which the first [`schedule`](crate::Log::schedule) would
    /// do otherwise. SQL, and a role that may only append, cannot do that for themselves.
    pub fn scheduled_events(mut self) -> Self {
        self.scheduled_events = true;
        self
    }

    async fn run(self, link: Arc<Link>) -> Result<StreamInfo> {
        let wanted = StreamRef {
            id: StreamId::random(),
            name: self.name.into(),
            partitions: self.partitions.unwrap_or(1),
            max_payload: self.max_payload.unwrap_or(limits::DEFAULT_PAYLOAD_BYTES),
        };
        check(&wanted)?;
        let stream = find_or_create(&link, &wanted, vec![0; wanted.partitions as usize]).await?;
        let what = format!("stream {:?}", stream.name);
        if let Some(asked) = self.partitions.filter(|&asked| asked != stream.partitions) {
            return Err(differs(&what, "partitions", stream.partitions, asked));
        }
        if let Some(asked) = self.max_payload.filter(|&asked| asked != stream.max_payload) {
            return Err(differs(&what, "max_payload", stream.max_payload, asked));
        }
        if self.scheduled_events {
            schedule::enable(&link, &stream.name).await?;
        }
        Ok(StreamInfo::of(&link.view_of(&stream, Ledgers::None).await?))
    }
}

/// The stream that has the name of `wanted`, whatever its settings.
pub(super) async fn find_or_create(
    link: &Link,
    wanted: &StreamRef,
    floors: Vec<u64>,
) -> Result<StreamRef> {
    // Looking first lets a role that may only read or append start up with the same code.
    if let Some(row) = link.retry(|| link.store.load_stream(&wanted.name)).await? {
        return Ok(row.stream);
    }
    companion::remove_orphans(link, &wanted.name).await?;
    let catalog = Catalog::new(floors).row();
    Ok(link.retry(|| link.store.create_stream(wanted, &catalog)).await?.stream)
}

pub(super) fn check(stream: &StreamRef) -> Result<()> {
    limits::check_name("the stream's name", &stream.name)?;
    for (setting, value, most) in [
        ("partitions", stream.partitions as usize, limits::PARTITIONS as usize),
        ("max_payload", stream.max_payload, limits::PAYLOAD_BYTES),
    ] {
        if !(1..=most).contains(&value) {
            return Err(Error::invalid(format!("{setting} is {value}; it takes 1 to {most}")));
        }
    }
    Ok(())
}

awaitable!(CreateStream => StreamInfo);

pub(crate) async fn stream_info(link: Arc<Link>, name: String) -> Result<StreamInfo> {
    Ok(StreamInfo::of(&link.view(&name, Ledgers::None).await?))
}

pub(crate) async fn streams(link: Arc<Link>) -> Result<Vec<StreamInfo>> {
    let mut infos = Vec::new();
    for row in link.retry(|| link.store.list_streams()).await? {
        match link.view_of(&row.stream, Ledgers::None).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            view => infos.push(StreamInfo::of(&view?)),
        }
    }
    infos.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(infos)
}

pub(crate) async fn delete_stream(link: Arc<Link>, name: String) -> Result<()> {
    let stream = link.stream(&name).await?;
    link.retry(|| link.store.delete_stream(&stream)).await?;
    link.store.signal(&stream);
    companion::remove_orphans(&link, &name).await
}

pub(crate) async fn index_field(link: Arc<Link>, name: String, field: Field) -> Result<()> {
    Filter::new().field(field.clone().exists()).check()?;
    if field.path().iter().any(|name| name.contains('\0')) {
        return Err(Error::invalid("a field whose name has a NUL character cannot have an index"));
    }
    let stream = link.stream(&name).await?;
    link.retry(|| link.store.index_field(&stream, &field)).await
}
