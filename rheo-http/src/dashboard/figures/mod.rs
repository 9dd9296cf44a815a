//! What the screens show. Each read is bounded, and is shared among all the open browsers.

mod blocked;
mod cache;
mod history;
mod lists;
mod rows;
mod search;
mod trouble;

use std::{sync::Arc, time::Duration};

pub(super) use blocked::Blocked;
use cache::Cache;
pub(super) use cache::Reading;
use futures::{StreamExt, stream};
use history::History;
pub(super) use history::{Series, Trend};
pub(super) use lists::{Dead, First, Scheduled, Unfinished};
use rheo_core::{ErrorKind, HeldUp, Lag, Log, Position, StreamInfo};
pub(super) use rows::{Preview, Row};
pub(super) use search::{Found, INDEXED, TESTS, payload_text};
pub(super) use trouble::{Trouble, stall};

use super::link::Link;
use crate::{CaptureStatus, capture, health, problem::Result, state::State};

/// How long a figure stands. The script asks as often.
const PERIOD: Duration = Duration::from_secs(2);

/// A check of health is a write, so it is made less often.
const HEALTH_PERIOD: Duration = Duration::from_secs(15);

/// Streams that are read at once. Most of a pool is left for other work.
const AT_ONCE: usize = 4;

/// What follows a stream's name in that of the stream that holds its entities' snapshots.
const SNAPSHOTS_SUFFIX: &str = ".rheo-snapshots";

/// The names of a stream and of a group.
type Names = (String, String);

pub(crate) struct Figures {
    pub(super) state: Arc<State>,
    pub(super) history: History,
    problems: Cache<(), Vec<String>>,
    streams: Cache<(), Vec<Stream>>,
    stream: Cache<String, Stream>,
    lag: Cache<Names, Lag>,
    blocked: Cache<(Names, Position), Option<Blocked>>,
    unfinished: Cache<Names, Unfinished>,
    dead: Cache<Names, First<Dead>>,
    scheduled: Cache<String, Option<First<Scheduled>>>,
    searches: Cache<Link, Found>,
}

/// A stream and its groups.
pub(crate) struct Stream {
    pub(super) info: StreamInfo,
    pub(super) lags: Vec<Lag>,
    /// Why the groups cannot be read, such as a damaged ledger. It must not hide the other streams.
    pub(super) fault: Option<String>,
}

impl Stream {
    /// Whether it is where another stream's scheduled events wait.
    pub(super) fn is_schedule(&self) -> bool {
        self.info.name.ends_with(lists::SCHEDULE_SUFFIX)
    }

    /// What it holds for another stream, if it is a companion that Rheo made for itself.
    pub(super) fn companion_for(&self) -> Option<&'static str> {
        let snapshots = self.info.name.ends_with(SNAPSHOTS_SUFFIX).then_some("snapshots");
        let captures = self.info.name.starts_with(capture::OWN_STREAMS).then_some("captures");
        self.is_schedule().then_some("scheduled events").or(snapshots).or(captures)
    }

    pub(super) fn is_in_trouble(&self) -> bool {
        self.fault.is_some() || self.lags.iter().flat_map(Trouble::of).next().is_some()
    }
}

impl Figures {
    pub(super) fn new(state: Arc<State>) -> Self {
        Self {
            state,
            history: History::default(),
            problems: Cache::new(HEALTH_PERIOD),
            streams: Cache::new(PERIOD),
            stream: Cache::new(PERIOD),
            lag: Cache::new(PERIOD),
            blocked: Cache::new(PERIOD),
            unfinished: Cache::new(PERIOD),
            dead: Cache::new(PERIOD),
            scheduled: Cache::new(PERIOD),
            searches: Cache::new(PERIOD),
        }
    }

    /// Call it after a change, so that the next page shows the change.
    pub(super) fn forget(&self) {
        self.streams.clear();
        self.stream.clear();
        self.lag.clear();
        self.unfinished.clear();
        self.dead.clear();
        self.searches.clear();
    }

    fn log(&self) -> &Log {
        &self.state.settings.log
    }

    /// Broken trigger captures, and a database that takes no writes.
    pub(super) async fn problems(&self) -> Result<Reading<Vec<String>>> {
        let state = self.state.clone();
        self.problems.get((), async move { Ok(health::log_problems(&state).await) }).await
    }

    pub(super) fn captures(&self) -> Vec<CaptureStatus> {
        (self.state.settings.captures)()
    }

    pub(super) async fn streams(self: &Arc<Self>) -> Result<Reading<Vec<Stream>>> {
        let this = self.clone();
        let read = async move {
            let infos = this.log().streams().await?;
            this.history.record(&infos, []);
            let reads = stream::iter(infos).map(|info| with_groups(this.log().clone(), info));
            let (mut reads, mut streams) = (reads.buffered(AT_ONCE), Vec::new());
            while let Some(stream) = reads.next().await {
                match stream {
                    Err(problem) if problem.kind == ErrorKind::NotFound => {}
                    stream => streams.push(stream?),
                }
            }
            this.history.record([], streams.iter().flat_map(|it| &it.lags));
            Ok(streams)
        };
        self.streams.get((), read).await
    }

    pub(super) async fn stream(self: &Arc<Self>, name: &str) -> Result<Reading<Stream>> {
        let (this, own) = (self.clone(), name.to_owned());
        let read = async move {
            let stream = with_groups(this.log().clone(), this.log().stream(&own).await?).await?;
            this.history.record([&stream.info], &stream.lags);
            Ok(stream)
        };
        self.stream.get(name.to_owned(), read).await
    }

    pub(super) async fn lag(self: &Arc<Self>, stream: &str, group: &str) -> Result<Reading<Lag>> {
        let (this, names) = (self.clone(), (stream.to_owned(), group.to_owned()));
        let (stream, group) = names.clone();
        let read = async move {
            let lag = this.log().lag(&stream, &group).await?;
            this.history.record([], [&lag]);
            Ok(lag)
        };
        self.lag.get(names, read).await
    }

    /// What waits behind the group's stuck event, if it has one.
    pub(super) async fn blocked(&self, lag: &Lag) -> Result<Option<Blocked>> {
        let Some(&HeldUp::Retry { position, .. }) = stall(lag) else { return Ok(None) };
        let (log, names) = (self.log().clone(), (lag.stream.clone(), lag.group.clone()));
        let (stream, group) = names.clone();
        let read = async move { blocked::by(&log, &stream, &group, position).await };
        let blocked = self.blocked.get((names, position), read).await?;
        Ok((*blocked).clone())
    }

    pub(super) async fn unfinished(&self, lag: &Reading<Lag>) -> Result<Reading<Unfinished>> {
        let names = (lag.stream.clone(), lag.group.clone());
        let (log, lag) = (self.log().clone(), lag.clone());
        let read = self.in_turn(async move { lists::unfinished(&log, &lag).await });
        self.unfinished.get(names, read).await
    }

    pub(super) async fn dead(&self, stream: &str, group: &str) -> Result<Reading<First<Dead>>> {
        let (log, names) = (self.log().clone(), (stream.to_owned(), group.to_owned()));
        let (stream, group) = names.clone();
        let read = self.in_turn(async move { lists::dead(&log, &stream, &group).await });
        self.dead.get(names, read).await
    }

    pub(super) async fn scheduled(&self, name: &str) -> Result<Reading<Option<First<Scheduled>>>> {
        let (log, own) = (self.log().clone(), name.to_owned());
        let read = self.in_turn(async move { lists::scheduled(&log, &own).await });
        self.scheduled.get(name.to_owned(), read).await
    }

    pub(super) async fn search(&self, question: &Link) -> Result<Reading<Found>> {
        let question = question.only(&[&TESTS[..], &["stream", "before"]].concat());
        let (log, own) = (self.log().clone(), question.clone());
        let read = self.in_turn(async move { search::search(&log, &own).await });
        self.searches.get(question, read).await
    }

    /// Reads of payloads share the API's limit on searches.
    fn in_turn<T, F>(&self, read: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: Future<Output = Result<T>>,
    {
        let state = self.state.clone();
        async move {
            let _turn = state.search_turn().await?;
            read.await
        }
    }
}

async fn with_groups(log: Log, mut info: StreamInfo) -> Result<Stream> {
    info.groups.retain(|group| !capture::is_reader_group(group));
    let lags = if info.groups.is_empty() { Ok(Vec::new()) } else { log.lags(&info.name).await };
    match lags {
        Ok(mut lags) => {
            lags.retain(|lag| !capture::is_reader_group(&lag.group));
            Ok(Stream { info, lags, fault: None })
        }
        Err(error) if error.is_transient() || error.kind() == ErrorKind::NotFound => {
            Err(error.into())
        }
        Err(error) => Ok(Stream { info, lags: Vec::new(), fault: Some(error.to_string()) }),
    }
}
