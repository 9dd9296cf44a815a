//! The catalogue: one compare-and-swap value per stream, with its floors and its groups.
//!
//! Creating a group, seeking and trimming all swap it first, so none can miss another.

mod format;
mod group;

pub(crate) use format::OrderV1;
pub(crate) use group::{CodeFilter, Group, Origin, Settings};
pub use group::{Order, Start};

use crate::{
    Error, ErrorKind, Position, Result,
    model::{envelope, time::Micros},
    store::{Blob, CatalogRow, GroupId, GroupRow, StreamId, StreamRef, Tag},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Catalog {
    /// The last trimmed sequence of each partition.
    pub(crate) floors: Vec<u64>,
    pub(crate) policy: Policy,
    pub(crate) groups: Vec<Group>,
    /// Deleted groups whose ledgers and dead letters may still be stored.
    pub(crate) deleted: Vec<GroupId>,
    /// The stream, in any database, whose export was imported into this one.
    pub(crate) imported_from: Option<StreamId>,
    /// The heads of the last export with scheduled events that was imported here, or else empty. If
    /// that import was refused, only as far as imports have got.
    pub(crate) imported_heads: Vec<u64>,
}

/// What is done to a stream without being asked each time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub(crate) max_age: Option<Micros>,
    pub(crate) max_events: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
    /// A workflow rebuilds its state from this stream, so only a forced trim may touch it.
    pub(crate) holds_state: bool,
    /// It has had a scheduled event, so whoever consumes it sends those that are due.
    pub(crate) has_scheduled: bool,
}

impl Policy {
    /// Whether there is anything to enforce in the background.
    pub(crate) fn has_limits(&self) -> bool {
        let limited =
            self.max_age.is_some() || self.max_events.is_some() || self.max_bytes.is_some();
        limited && !self.holds_state
    }
}

impl Catalog {
    pub(crate) fn new(floors: Vec<u64>) -> Self {
        Self {
            floors,
            policy: Policy::default(),
            groups: Vec::new(),
            deleted: Vec::new(),
            imported_from: None,
            imported_heads: Vec::new(),
        }
    }

    pub(crate) fn decode(stream: &StreamRef, bytes: &[u8]) -> Result<Self> {
        let fits = |catalog: Self| match catalog.fits(stream.partitions as usize) {
            true => Ok(catalog),
            false => Err(envelope::damaged("it does not fit the stream")),
        };
        format::decode(bytes)
            .and_then(fits)
            .map_err(|error| error.about(format_args!("the catalogue of stream {:?}", stream.name)))
    }

    fn fits(&self, partitions: usize) -> bool {
        let origins = self.groups.iter().flat_map(|group| &group.origins);
        let mut sequences = origins.map(|origin| &origin.skipped).chain(&self.floors);
        self.floors.len() == partitions
            && [0, partitions].contains(&self.imported_heads.len())
            && self.groups.iter().all(|group| group.origins.len() == partitions)
            && self.groups.iter().all(|it| [0, partitions].contains(&it.last_trimmed.len()))
            // A ledger could never reach such an origin, and would start again for ever.
            && self.groups.iter().all(|it| it.origins.iter().all(|origin| origin.epoch <= it.epoch))
            && self.groups.iter().all(|group| group.settings.check().is_ok())
            && self.groups.iter().all(|group| !self.deleted.contains(&group.id))
            && sequences.all(|&sequence| sequence < Position::LAST_SEQUENCE)
    }

    /// What to store, under a new tag.
    pub(crate) fn row(&self) -> CatalogRow {
        let groups = self.groups.iter().map(|group| GroupRow {
            id: group.id,
            name: group.name.clone(),
            epoch: group.origins.iter().map(|origin| origin.epoch).max().unwrap_or(0),
            start: group.origins.iter().map(|origin| origin.skipped).collect(),
        });
        CatalogRow {
            blob: Blob { tag: Tag::random(), bytes: format::encode(self) },
            floors: self.floors.clone(),
            groups: groups.collect(),
        }
    }

    pub(crate) fn floor(&self, partition: u32) -> u64 {
        self.floors[partition as usize]
    }

    pub(crate) fn group(&self, stream: &str, name: &str) -> Result<&Group> {
        self.groups.iter().find(|group| group.name == name).ok_or_else(|| {
            let hint = nearest(name, self.groups.iter().map(|group| group.name.as_str()));
            let message = format!(
                "group {name:?} does not exist on stream {stream:?}; \
                 create it with Log::create_group or `rheo group create`{hint}"
            );
            Error::new(ErrorKind::NotFound, message)
        })
    }
}

/// The end of a message about a name that does not exist: the likeliest one meant, if any is close.
pub(crate) fn nearest<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let distances = names.map(|real| (strsim::osa_distance(&name, &real.to_lowercase()), real));
    match distances.min() {
        Some((distance, real)) if distance <= name.chars().count().div_ceil(3) => {
            format!(" (did you mean {real:?}?)")
        }
        _ => String::new(),
    }
}
