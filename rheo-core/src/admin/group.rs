//! Groups.

use std::{sync::Arc, time::Duration};

use super::{
    awaitable, differs,
    settings::{Given, settings_methods},
};
use crate::{
    Error, Filter, Order, Result, Start,
    catalog::{Catalog, Group, Origin, Settings},
    link::{Link, View},
    model::{limits, time},
    store::{GroupId, Ledgers},
};

/// A group's settings. [`CreateGroup`] explains each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// The name of its stream.
    pub stream: String,
    /// Its name.
    pub name: String,
    /// Which events may be in flight together.
    pub order: Order,
    /// How many times an event may fail.
    pub max_attempts: u32,
    /// How long a silent consumer keeps its events.
    pub lease: Duration,
    /// How long a handler may keep a delivery.
    pub longest_hold: Duration,
    /// The wait after an event's first failure.
    pub retry_delay: Duration,
    /// The longest wait after a failure.
    pub max_retry_delay: Duration,
    /// Which events it gets.
    pub filter: Filter,
    /// Whether a dead letter holds back the later events of its key.
    pub block_on_dead: bool,
    /// Where it began when it was created.
    pub start: Start,
    /// Whether it is paused.
    pub paused: bool,
}

impl GroupInfo {
    pub(super) fn of(stream: &str, group: &Group) -> Self {
        let settings = &group.settings;
        Self {
            stream: stream.to_owned(),
            name: group.name.clone(),
            order: settings.order,
            max_attempts: settings.max_attempts,
            lease: time::duration(settings.lease),
            longest_hold: time::duration(settings.longest_hold),
            retry_delay: time::duration(settings.retry_delay),
            max_retry_delay: time::duration(settings.max_retry_delay),
            filter: settings.filter.clone(),
            block_on_dead: settings.block_on_dead,
            start: group.start.clone(),
            paused: group.paused,
        }
    }
}

/// A group about to be created, from [`Log::create_group`](crate::Log::create_group). Await it.
#[derive(Debug)]
#[must_use = "nothing is created until this is awaited"]
pub struct CreateGroup {
    link: Arc<Link>,
    stream: String,
    name: String,
    given: Given,
    start: Option<Start>,
}

impl CreateGroup {
    pub(crate) fn new(link: Arc<Link>, stream: &str, name: &str) -> Self {
        let (stream, name) = (stream.to_owned(), name.to_owned());
        Self { link, stream, name, given: Given::default(), start: None }
    }

    settings_methods!();

    pub(crate) fn given(self, given: Given) -> Self {
        Self { given, ..self }
    }

    /// Where the group begins. The default is the beginning.
    pub fn start(mut self, start: Start) -> Self {
        self.start = Some(start);
        self
    }

    async fn run(self, link: Arc<Link>) -> Result<GroupInfo> {
        limits::check_name("the group's name", &self.name)?;
        let settings = self.given.over(&Settings::default())?;
        let start = self.start.clone().unwrap_or_default();
        loop {
            let view = link.view(&self.stream, Ledgers::None).await?;
            if let Ok(group) = view.group(&self.name) {
                return self.accept(group);
            }
            if view.catalog.groups.len() >= limits::GROUPS {
                let (stream, limit) = (&self.stream, limits::GROUPS);
                let message = format!("stream {stream:?} has {limit} groups, which is the limit");
                return Err(Error::invalid(message));
            }
            let skipped = link.resolve(&view, &start).await?.into_iter().zip(&view.catalog.floors);
            let origins = skipped
                .map(|(skipped, &floor)| Origin { skipped: skipped.unwrap_or(floor), epoch: 1 });
            let group = Group {
                id: GroupId::random(),
                name: self.name.clone(),
                epoch: 1,
                start: start.clone(),
                origins: origins.collect(),
                settings: settings.clone(),
                paused: false,
                last_trimmed: Vec::new(),
            };
            let (info, mut next) = (GroupInfo::of(&self.stream, &group), view.catalog.clone());
            next.groups.push(group);
            if link.swap_catalog(&view, &next).await? {
                return Ok(info);
            }
        }
    }

    /// A group that exists will do, unless it differs in something that the caller gave.
    fn accept(&self, group: &Group) -> Result<GroupInfo> {
        let what = format!("group {:?} of stream {:?}", self.name, self.stream);
        self.given.check_against(&what, &group.settings)?;
        match self.start.as_ref().filter(|&start| *start != group.start) {
            Some(asked) => Err(differs(&what, "start", &group.start, asked)),
            None => Ok(GroupInfo::of(&self.stream, group)),
        }
    }
}

awaitable!(CreateGroup => GroupInfo);

/// The group called `name`, or with no name, every group by name.
pub(crate) async fn groups(
    link: Arc<Link>,
    stream: String,
    name: Option<String>,
) -> Result<Vec<GroupInfo>> {
    let view = link.view(&stream, Ledgers::None).await?;
    let mut groups = match name {
        Some(name) => vec![view.group(&name)?],
        None => view.catalog.groups.iter().collect(),
    };
    groups.sort_by_key(|group| &group.name);
    Ok(groups.into_iter().map(|group| GroupInfo::of(&stream, group)).collect())
}

pub(crate) async fn delete_group(link: Arc<Link>, stream: String, name: String) -> Result<()> {
    let mut view = link.view(&stream, Ledgers::None).await?;
    let found = view.group(&name).map(|group| group.id);
    while let Ok(id) = found
        && view.catalog.groups.iter().any(|group| group.id == id)
    {
        let mut next = view.catalog.clone();
        next.groups.retain(|group| group.id != id);
        next.deleted.push(id);
        link.swap_catalog(&view, &next).await?;
        view = link.view_of(&view.stream, Ledgers::None).await?;
    }
    purge(&link, view).await?;
    found.map(drop)
}

/// Removes the rows of every deleted group, since nobody can name one whose deleter died halfway.
async fn purge(link: &Link, mut view: View) -> Result<()> {
    while !view.catalog.deleted.is_empty() {
        for &id in &view.catalog.deleted {
            link.retry(|| link.store.delete_group(&view.stream, id)).await?;
        }
        let next = Catalog { deleted: Vec::new(), ..view.catalog.clone() };
        if link.swap_catalog(&view, &next).await? {
            break;
        }
        view = link.view_of(&view.stream, Ledgers::None).await?;
    }
    Ok(())
}
