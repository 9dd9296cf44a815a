//! Companions: the streams in which Rheo keeps what belongs to another stream, their *parent*.
//!
//! A companion's name is its parent's and a suffix. Every companion keeps two rules:
//!
//! - What it holds of one of the parent's keys, it holds **under that same key**. So erasing a key
//!   means erasing that key in each companion. An erased event there counts as none.
//! - Its events hold neither the parent's name nor any stream's id, so it can be copied along with
//!   the parent to another database and another name. Only what the first release's workflows wrote
//!   names the stream that it goes to.

use crate::{
    Error, Result,
    catalog::Catalog,
    link::Link,
    model::limits,
    store::{StreamId, StreamRef, StreamRow},
};

/// The suffix of the stream in which scheduled events wait.
pub(crate) const SCHEDULED: &str = ".rheo-scheduled";
/// The suffix of the stream that holds entities' snapshots.
pub(crate) const SNAPSHOTS: &str = ".rheo-snapshots";

/// What follows a workflow's name in the suffixes of its journal, and of the first release's timers.
pub(crate) const JOURNAL: &str = ".state";
pub(crate) const TIMERS: &str = ".timers";

/// A companion that exists.
#[derive(Clone, Debug)]
pub(crate) struct Companion {
    pub(crate) stream: StreamRef,
    /// What follows the parent's name.
    pub(crate) suffix: String,
}

/// The settings of a new companion.
pub(crate) fn wanted(parent: &str, suffix: &str) -> Result<StreamRef> {
    let longest = limits::NAME_BYTES - suffix.len();
    if parent.len() > longest {
        return Err(Error::invalid(format!(
            "the name of stream {parent:?} leaves no room for the suffix {suffix:?}, which Rheo \
             adds to name a related stream; use a name of at most {longest} bytes"
        )));
    }
    let (id, name) = (StreamId::random(), format!("{parent}{suffix}").into());
    Ok(StreamRef { id, name, partitions: 1, max_payload: limits::PAYLOAD_BYTES })
}

/// The companions of the stream called `parent`, in order of suffix.
pub(crate) async fn of(link: &Link, parent: &str) -> Result<Vec<Companion>> {
    let rows = link.retry(|| link.store.list_streams()).await?;
    let mut companions = Vec::new();
    for StreamRow { stream, .. } in &rows {
        let Some(suffix) = stream.name.strip_prefix(parent) else { continue };
        if [SCHEDULED, SNAPSHOTS].contains(&suffix) || is_of_a_workflow(&rows, parent, suffix)? {
            companions.push(Companion { stream: stream.clone(), suffix: suffix.to_owned() });
        }
    }
    companions.sort_by(|a, b| a.suffix.cmp(&b.suffix));
    Ok(companions)
}

/// A user's own stream may have such a name, but only a workflow marks a journal.
fn is_of_a_workflow(rows: &[StreamRow], parent: &str, suffix: &str) -> Result<bool> {
    let workflow = [JOURNAL, TIMERS].iter().find_map(|part| suffix.strip_suffix(part));
    let workflow = workflow.and_then(|it| it.strip_prefix('.')).filter(|it| !it.contains('.'));
    let journal = workflow.map(|workflow| format!("{parent}.{workflow}{JOURNAL}"));
    match rows.iter().find(|row| Some(&*row.stream.name) == journal.as_deref()) {
        Some(row) => Ok(Catalog::decode(&row.stream, &row.catalog.bytes)?.policy.holds_state),
        None => Ok(false),
    }
}

/// Deletes the companions that have outlived `parent`, unless a stream has that name. This comes
/// after a deletion and, since that can be cut short, again before the name is used anew.
pub(crate) async fn remove_orphans(link: &Link, parent: &str) -> Result<()> {
    // Listed first. With no parent afterwards, none of them can belong to a new stream.
    let companions = of(link, parent).await?;
    if companions.is_empty() || link.retry(|| link.store.load_stream(parent)).await?.is_some() {
        return Ok(());
    }
    // Backwards, so that a journal outlasts the timers that are recognised by it.
    for Companion { stream, .. } in companions.iter().rev() {
        link.retry(|| link.store.delete_stream(stream)).await?;
        link.store.signal(stream);
    }
    Ok(())
}
