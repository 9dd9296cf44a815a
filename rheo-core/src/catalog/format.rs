//! A catalogue's stored form. The wire types are frozen: postcard stores fields and variants by
//! their place. To change one, add a version, and convert the old one as it is read.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Catalog, CodeFilter, Group, Order, Origin, Policy, Settings, Start};
use crate::{
    Filter, Position, Result,
    model::{envelope, time::Micros},
    query::FilterV2,
    store::{GroupId, StreamId},
};

const VERSION: u8 = 2;

/// Version 2 has the fields of version 1 first. Its filters may have several keys or types.
#[derive(Serialize, Deserialize)]
struct CatalogV2 {
    base: CatalogV1<GroupV2>,
    imported_from: Option<StreamId>,
    has_scheduled: bool,
    imported_heads: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct GroupV2 {
    base: GroupV1,
    block_on_dead: bool,
    last_trimmed: Vec<u64>,
    code_filter: CodeFilterV2,
}

/// The number is the processor's version.
#[derive(Serialize, Deserialize)]
enum CodeFilterV2 {
    None,
    InUse(u32),
    Overridden(u32, FilterV2),
}

#[derive(Serialize, Deserialize)]
struct CatalogV1<G = GroupV1> {
    floors: Vec<u64>,
    max_age: Option<Micros>,
    max_events: Option<u64>,
    max_bytes: Option<u64>,
    holds_state: bool,
    groups: Vec<G>,
    deleted: Vec<GroupId>,
}

#[derive(Serialize, Deserialize)]
struct GroupV1 {
    id: GroupId,
    name: String,
    epoch: u64,
    start: StartV1,
    /// The last sequence skipped, and the epoch.
    origins: Vec<(u64, u64)>,
    order: OrderV1,
    max_attempts: u32,
    lease: Micros,
    longest_hold: Micros,
    retry_delay: Micros,
    max_retry_delay: Micros,
    filter: FilterV2,
    paused: bool,
}

#[derive(Serialize, Deserialize)]
enum StartV1 {
    Beginning,
    End,
    Time(Timestamp),
    Positions(Vec<(u32, u64)>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum OrderV1 {
    Any,
    PerKey,
    Strict,
}

pub(super) fn encode(catalog: &Catalog) -> Bytes {
    let Policy { max_age, max_events, max_bytes, holds_state, has_scheduled } = catalog.policy;
    let (floors, deleted) = (catalog.floors.clone(), catalog.deleted.clone());
    let groups = catalog.groups.iter().map(GroupV2::from).collect();
    let base = CatalogV1 { floors, max_age, max_events, max_bytes, holds_state, groups, deleted };
    let (imported_from, imported_heads) = (catalog.imported_from, catalog.imported_heads.clone());
    envelope::seal(VERSION, &CatalogV2 { base, imported_from, has_scheduled, imported_heads })
}

pub(super) fn decode(bytes: &[u8]) -> Result<Catalog> {
    let stored: CatalogV2 = match envelope::open(bytes, VERSION)? {
        (1, body) => envelope::parse::<CatalogV1>(body)?.into(),
        (_, body) => envelope::parse(body)?,
    };
    let CatalogV2 { base, imported_from, has_scheduled, imported_heads } = stored;
    let CatalogV1 { floors, max_age, max_events, max_bytes, holds_state, groups, deleted } = base;
    let policy = Policy { max_age, max_events, max_bytes, holds_state, has_scheduled };
    Ok(Catalog {
        floors,
        policy,
        groups: groups.into_iter().map(Group::from).collect(),
        deleted,
        imported_from,
        imported_heads,
    })
}

impl From<CatalogV1> for CatalogV2 {
    fn from(old: CatalogV1) -> Self {
        let CatalogV1 { floors, max_age, max_events, max_bytes, holds_state, groups, deleted } =
            old;
        let groups = groups
            .into_iter()
            .map(|base| GroupV2 {
                base,
                block_on_dead: false,
                last_trimmed: Vec::new(),
                code_filter: CodeFilterV2::None,
            })
            .collect();
        let base =
            CatalogV1 { floors, max_age, max_events, max_bytes, holds_state, groups, deleted };
        Self { base, imported_from: None, has_scheduled: false, imported_heads: Vec::new() }
    }
}

impl From<&Group> for GroupV2 {
    fn from(group: &Group) -> Self {
        let settings = &group.settings;
        let base = GroupV1 {
            id: group.id,
            name: group.name.clone(),
            epoch: group.epoch,
            start: match &group.start {
                Start::Beginning => StartV1::Beginning,
                Start::End => StartV1::End,
                Start::Time(time) => StartV1::Time(*time),
                Start::Positions(positions) => StartV1::Positions(
                    positions.iter().map(|at| (at.partition(), at.sequence())).collect(),
                ),
            },
            origins: group.origins.iter().map(|origin| (origin.skipped, origin.epoch)).collect(),
            order: settings.order.into(),
            max_attempts: settings.max_attempts,
            lease: settings.lease,
            longest_hold: settings.longest_hold,
            retry_delay: settings.retry_delay,
            max_retry_delay: settings.max_retry_delay,
            filter: (&settings.filter).into(),
            paused: group.paused,
        };
        Self {
            base,
            block_on_dead: settings.block_on_dead,
            last_trimmed: group.last_trimmed.clone(),
            code_filter: match &settings.code_filter {
                None => CodeFilterV2::None,
                Some(code) if code.is_overridden => {
                    CodeFilterV2::Overridden(code.version, (&code.filter).into())
                }
                Some(code) => CodeFilterV2::InUse(code.version),
            },
        }
    }
}

impl From<GroupV2> for Group {
    fn from(group: GroupV2) -> Self {
        let GroupV2 { base: stored, block_on_dead, last_trimmed, code_filter } = group;
        let filter: Filter = stored.filter.into();
        let code_filter = match code_filter {
            CodeFilterV2::None => None,
            CodeFilterV2::InUse(version) => {
                Some(CodeFilter { filter: filter.clone(), version, is_overridden: false })
            }
            CodeFilterV2::Overridden(version, wanted) => {
                Some(CodeFilter { filter: wanted.into(), version, is_overridden: true })
            }
        };
        let origins = stored.origins.into_iter().map(|(skipped, epoch)| Origin { skipped, epoch });
        Self {
            id: stored.id,
            name: stored.name,
            epoch: stored.epoch,
            start: match stored.start {
                StartV1::Beginning => Start::Beginning,
                StartV1::End => Start::End,
                StartV1::Time(time) => Start::Time(time),
                StartV1::Positions(positions) => Start::Positions(
                    positions.into_iter().map(|at| Position::new(at.0, at.1)).collect(),
                ),
            },
            origins: origins.collect(),
            settings: Settings {
                order: stored.order.into(),
                max_attempts: stored.max_attempts,
                lease: stored.lease,
                longest_hold: stored.longest_hold,
                retry_delay: stored.retry_delay,
                max_retry_delay: stored.max_retry_delay,
                filter,
                code_filter,
                block_on_dead,
            },
            paused: stored.paused,
            last_trimmed,
        }
    }
}

impl From<Order> for OrderV1 {
    fn from(order: Order) -> Self {
        match order {
            Order::Any => Self::Any,
            Order::PerKey => Self::PerKey,
            Order::Strict => Self::Strict,
        }
    }
}

impl From<OrderV1> for Order {
    fn from(stored: OrderV1) -> Self {
        match stored {
            OrderV1::Any => Self::Any,
            OrderV1::PerKey => Self::PerKey,
            OrderV1::Strict => Self::Strict,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::Test;

    #[test]
    fn two_types_mean_both_in_version_1_and_keep_that_meaning() {
        let both = Filter::all_of(vec![Test::Type("a".into()), Test::Type("b".into())]);
        let either = Filter::new().event_type("a").event_type("b").key("k").key("l");
        let group = |filter| Group {
            id: GroupId(1),
            name: "g".into(),
            epoch: 1,
            start: Start::Beginning,
            origins: vec![Origin { skipped: 0, epoch: 1 }],
            settings: Settings { filter, ..Settings::default() },
            paused: false,
            last_trimmed: Vec::new(),
        };
        let old = CatalogV1 {
            floors: vec![0],
            max_age: None,
            max_events: None,
            max_bytes: None,
            holds_state: false,
            groups: vec![GroupV2::from(&group(both.clone())).base],
            deleted: Vec::new(),
        };

        let mut catalog = decode(&envelope::seal(1, &old)).unwrap();
        assert_eq!(catalog.groups[0].settings.filter, both);
        catalog.groups.push(group(either));
        assert_eq!(decode(&encode(&catalog)).unwrap(), catalog);
    }
}
