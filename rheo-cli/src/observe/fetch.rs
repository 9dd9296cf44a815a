//! Reads the database, again and again. No read here grows with a stream.

use std::{convert::Infallible, future::pending, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use rheo_core::{Error, ErrorKind, Lag, Log, Result, StreamInfo};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use super::detail::{self, Detail, Subject};
use crate::{exit, reader_group::is_reader_group, secrets};

/// Streams whose ledgers are read at once. It hides round trips and leaves most of a pool free.
const READS: usize = 4;

/// What a read brought, or why it failed.
#[derive(Debug)]
pub(super) enum Report {
    Overview(Result<Overview, String>),
    Detail(Subject, Result<Box<Detail>, String>),
}

/// Every stream and group, by name.
#[derive(Clone, Debug)]
pub(super) struct Overview {
    pub(super) streams: Vec<Stream>,
    /// When the heads were read.
    pub(super) read_at: Instant,
}

/// A stream with its groups.
#[derive(Clone, Debug)]
pub(super) struct Stream {
    pub(super) info: StreamInfo,
    pub(super) groups: Vec<Lag>,
    /// Why its groups cannot be read. One damaged stream must not hide the others.
    pub(super) fault: Option<String>,
    /// When the groups were read.
    pub(super) read_at: Instant,
}

/// One refresh: the heads of every stream, and the ledgers of those that have groups.
pub(super) async fn overview(log: &Log) -> Result<Overview> {
    let (infos, read_at) = (log.streams().await?, Instant::now());
    let streams = stream::iter(infos).map(|info| with_groups(log, info)).buffered(READS);
    Ok(Overview { streams: streams.try_collect().await?, read_at })
}

async fn with_groups(log: &Log, mut info: StreamInfo) -> Result<Stream> {
    info.groups.retain(|group| !is_reader_group(group));
    let lags = if info.groups.is_empty() { Ok(Vec::new()) } else { log.lags(&info.name).await };
    let (mut groups, fault) = match lags {
        Ok(groups) => (groups, None),
        Err(error) if error.is_transient() => return Err(error),
        // It was deleted after it was listed.
        Err(error) if error.kind() == ErrorKind::NotFound => (Vec::new(), None),
        Err(error) => (Vec::new(), Some(describe(error))),
    };
    groups.retain(|lag| !is_reader_group(&lag.group));
    Ok(Stream { info, groups, fault, read_at: Instant::now() })
}

/// Reports an overview every `interval`, whatever page is open, so that rates have no holes.
pub(super) async fn overviews(
    log: &Log,
    interval: Duration,
    reports: &mpsc::Sender<Report>,
) -> Infallible {
    loop {
        let began = Instant::now();
        reports.send(Report::Overview(overview(log).await.map_err(describe))).await.ok();
        rest(interval, began).await;
    }
}

/// Reports on the subject that is `wanted`, and starts again whenever that is set.
pub(super) async fn details(
    log: &Log,
    interval: Duration,
    mut wanted: watch::Receiver<Option<Subject>>,
    reports: &mpsc::Sender<Report>,
) -> Infallible {
    loop {
        let subject = wanted.borrow_and_update().clone();
        let follow = async {
            if let Some(subject) = subject {
                follow(log, interval, subject, reports).await;
            }
            pending::<()>().await;
        };
        tokio::select! {
            () = follow => {}
            Ok(()) = wanted.changed() => {}
        }
    }
}

async fn follow(log: &Log, interval: Duration, subject: Subject, reports: &mpsc::Sender<Report>) {
    loop {
        let began = Instant::now();
        let read = detail::read(log, &subject).await;
        let is_answered = !read.as_ref().is_err_and(Error::is_transient);
        let read = read.map(Box::new).map_err(describe);
        reports.send(Report::Detail(subject.clone(), read)).await.ok();
        // Lineage takes a search of every stream for each link, which is too much to repeat unasked.
        if is_answered && matches!(subject, Subject::Event { .. }) {
            return;
        }
        rest(interval, began).await;
    }
}

/// Waits out the interval, and at least as long as the read took: a database that is struggling
/// is left alone for half of the time.
async fn rest(interval: Duration, began: Instant) {
    let took = began.elapsed();
    sleep(interval.saturating_sub(took).max(took)).await;
}

fn describe(error: Error) -> String {
    secrets::hide(&exit::describe(&error.into()))
}
