//! All that the screen shows, and how what is read changes it.

use std::{cmp::Reverse, time::Duration};

use rheo_core::{GroupInfo, HeldUp, Lag, PartitionLag, Position};
use tokio::time::Instant;

use super::{
    detail::{Detail, Rows, Subject, Tab},
    fetch::{Overview, Report, Stream},
    trend::Trends,
};

/// Owns everything on the screen. The loop in `observe` gives it reports and keys, and `draw` reads it.
#[derive(Debug)]
pub(super) struct ViewModel {
    /// Which database this is.
    pub(super) title: String,
    pub(super) interval: Duration,
    pub(super) now: Instant,
    /// The last one that was read, which stays through an outage.
    pub(super) overview: Option<Overview>,
    /// When that came.
    pub(super) updated: Instant,
    /// Why the last refresh failed.
    pub(super) fault: Option<String>,
    pub(super) trends: Trends,
    /// The place in the overview.
    pub(super) home: Cursor,
    /// The pages that were opened from the overview. The last is on the screen.
    pub(super) pages: Vec<Page>,
    pub(super) mode: Mode,
    /// The overview shows only names that have this in them.
    pub(super) search: String,
    pub(super) by_lag: bool,
    /// Whether reports are ignored, so that a busy list can be read.
    pub(super) is_frozen: bool,
}

/// What the next key means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Browse,
    Search,
    Help,
}

#[derive(Debug)]
pub(super) struct Page {
    pub(super) subject: Subject,
    pub(super) cursor: Cursor,
    pub(super) detail: Option<Detail>,
    /// A group's, kept apart so that they stay while another tab is read.
    pub(super) settings: Option<GroupInfo>,
    pub(super) updated: Instant,
    /// Why the last read failed.
    pub(super) fault: Option<String>,
    /// Whether an event's lineage is shown in its place.
    pub(super) shows_lineage: bool,
}

/// A place in a list.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    pub(super) selected: usize,
    pub(super) window: Window,
}

/// The rows of a list that the last frame showed. Only drawing knows how many fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) first: usize,
    pub(super) height: usize,
}

/// A row of the overview: a stream, or one of its groups.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row<'a> {
    pub(super) stream: &'a Stream,
    pub(super) group: Option<&'a Lag>,
}

impl ViewModel {
    pub(super) fn new(title: String, interval: Duration, now: Instant) -> Self {
        Self {
            title,
            interval,
            now,
            overview: None,
            updated: now,
            fault: None,
            trends: Trends::default(),
            home: Cursor::default(),
            pages: Vec::new(),
            mode: Mode::Browse,
            search: String::new(),
            by_lag: false,
            is_frozen: false,
        }
    }

    /// What has to be read besides the overview.
    pub(super) fn subject(&self) -> Option<&Subject> {
        self.pages.last().map(|page| &page.subject)
    }

    pub(super) fn streams(&self) -> &[Stream] {
        self.overview.as_ref().map_or(&[], |overview| &overview.streams)
    }

    /// The rows of the overview, searched and sorted.
    pub(super) fn rows(&self) -> Vec<Row<'_>> {
        let search = self.search.to_lowercase();
        let is_wanted = |name: &str| name.to_lowercase().contains(&search);
        let mut families = Vec::new();
        for stream in self.streams() {
            let all = is_wanted(&stream.info.name);
            let mut groups: Vec<_> =
                stream.groups.iter().filter(|group| all || is_wanted(&group.group)).collect();
            if self.by_lag {
                groups.sort_by_key(|group| Reverse(group.lag()));
            }
            if all || !groups.is_empty() {
                families.push((stream, groups));
            }
        }
        if self.by_lag {
            families.sort_by_key(|(_, groups)| Reverse(groups.first().map(|group| group.lag())));
        }
        let rows = families.into_iter().flat_map(|(stream, groups)| {
            let groups = [None].into_iter().chain(groups.into_iter().map(Some));
            groups.map(move |group| Row { stream, group })
        });
        rows.collect()
    }

    /// The stream or group that the screen is about.
    pub(super) fn focus(&self) -> Option<Row<'_>> {
        let (name, group) = match self.subject() {
            None => return self.rows().get(self.home.selected).copied(),
            Some(Subject::Stream(stream)) => (stream, None),
            Some(Subject::Group { stream, group, .. }) => (stream, Some(group)),
            Some(Subject::Event { .. }) => return None,
        };
        let stream = self.streams().iter().find(|stream| stream.info.name == *name)?;
        let group = match group {
            Some(name) => Some(stream.groups.iter().find(|group| group.group == *name)?),
            None => None,
        };
        Some(Row { stream, group })
    }

    pub(super) fn take(&mut self, report: Report, now: Instant) {
        match report {
            _ if self.is_frozen => {}
            Report::Overview(Ok(overview)) => {
                self.trends.record(&overview);
                self.rearrange(|model| model.overview = Some(overview));
                (self.updated, self.fault) = (now, None);
            }
            Report::Overview(Err(fault)) => self.fault = Some(fault),
            // One that was on its way when its page was left is dropped.
            Report::Detail(subject, read) => {
                if let Some(page) = self.pages.last_mut().filter(|page| page.subject == subject) {
                    match read {
                        Ok(detail) => page.fill(*detail, now),
                        Err(fault) => page.fault = Some(fault),
                    }
                }
            }
        }
    }

    /// Makes a change to the overview's rows. The selection stays with its name, not its place.
    pub(super) fn rearrange(&mut self, change: impl FnOnce(&mut Self)) {
        let selected = self.rows().get(self.home.selected).map(Row::subject);
        change(self);
        let rows = self.rows();
        let moved = rows.iter().position(|row| Some(row.subject()) == selected);
        self.home.selected = moved.unwrap_or(self.home.selected.min(rows.len().saturating_sub(1)));
    }

    /// Notes which rows a frame showed, so that the next scrolls from there.
    pub(super) fn scrolled_to(&mut self, window: Window) {
        if self.mode != Mode::Help {
            self.cursor().window = window;
        }
    }

    pub(super) fn cursor(&mut self) -> &mut Cursor {
        self.pages.last_mut().map_or(&mut self.home, |page| &mut page.cursor)
    }
}

impl Page {
    pub(super) fn new(subject: Subject, now: Instant) -> Self {
        Self {
            subject,
            cursor: Cursor::default(),
            detail: None,
            settings: None,
            updated: now,
            fault: None,
            shows_lineage: false,
        }
    }

    pub(super) fn rows(&self) -> Option<&Rows> {
        self.detail.as_ref().map(|detail| &detail.rows)
    }

    /// The selection stays with its event, unless it is at the top, where it follows the newest.
    fn fill(&mut self, mut detail: Detail, now: Instant) {
        let before = self.rows().map(Rows::records).unwrap_or_default();
        let selected = before.get(self.cursor.selected).filter(|_| self.cursor.selected > 0);
        let records = detail.rows.records();
        if let Some(last) = records.len().checked_sub(1) {
            let moved = selected.and_then(|selected| records.iter().position(|it| it == selected));
            self.cursor.selected = moved.unwrap_or(self.cursor.selected.min(last));
        }
        (self.settings, self.updated, self.fault) = (detail.settings.take(), now, None);
        self.detail = Some(detail);
    }
}

impl Row<'_> {
    /// The page that it opens.
    pub(super) fn subject(&self) -> Subject {
        let stream = self.stream.info.name.clone();
        match self.group {
            Some(lag) => Subject::Group { stream, group: lag.group.clone(), tab: Tab::Consumers },
            None => Subject::Stream(stream),
        }
    }

    /// The event that holds a group up, or else its oldest unsettled one.
    pub(super) fn blocker(&self) -> Option<Subject> {
        let partitions = self.group?.partitions.iter().enumerate().filter(|(_, it)| it.lag > 0);
        let rank = |lag: &PartitionLag| (lag.held_up.is_some(), lag.age);
        self.first_unsettled(partitions.max_by_key(|(_, lag)| rank(lag))?.0)
    }

    pub(super) fn first_unsettled(&self, partition: usize) -> Option<Subject> {
        let lag = self.group?.partitions.get(partition).filter(|lag| lag.lag > 0)?;
        let position = match lag.held_up {
            Some(HeldUp::Retry { position, .. } | HeldUp::Handler { position, .. }) => position,
            _ => Position::new(partition.try_into().ok()?, lag.frontier + 1),
        };
        Some(Subject::Event { stream: self.stream.info.name.clone(), position, id: None })
    }
}
