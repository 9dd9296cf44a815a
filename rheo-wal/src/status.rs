//! How a capture stands on its source, and what that means.

use std::collections::BTreeSet;

use rheo_core::{Error, ErrorKind, Result, Timestamp};
use rheo_postgres::source::Source;
use serde::Deserialize;

use crate::{
    baseline::{Baseline, ColumnType},
    error,
    parts::Parts,
    protocol::Lsn,
    remedy::{Commands, start_again},
    session::{Query, Session},
    state::{Checkpoint, Column, Definition},
};

/// See `sql/status.sql`.
#[derive(Debug, Deserialize)]
pub(crate) struct Status {
    pub(crate) now: Timestamp,
    system: String,
    is_standby: bool,
    /// The end of the WAL.
    pub(crate) end: Lsn,
    synchronous_standbys: String,
    pub(crate) slot: Option<Slot>,
    publication: Option<Publication>,
    pub(crate) membership: Option<u32>,
    /// `None` if the table has been dropped.
    table_name: Option<String>,
    columns: Vec<Column>,
    types: Vec<ColumnType>,
    /// The transactions that last altered each column, and each default.
    columns_altered_by: Vec<u32>,
    is_replaced: bool,
    key: Option<Vec<i16>>,
    #[serde(skip)]
    parts: Parts,
}

#[derive(Debug, Deserialize)]
struct Publication {
    /// The transaction that last altered it.
    altered_by: u32,
    /// The [`Baseline`], unless somebody has replaced it.
    comment: Option<String>,
    /// Whether this role may change that.
    is_owned: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Slot {
    /// The id of the server's process that holds it.
    pub(crate) reader: Option<u32>,
    /// The transactions that committed before this will not be sent again.
    pub(crate) confirmed: Option<Lsn>,
    /// The server keeps its WAL from here on.
    restart: Option<Lsn>,
    /// Every transaction with an older id has ended, and has been confirmed.
    oldest_needed: Option<u32>,
    is_lost: Option<bool>,
}

impl Status {
    pub(crate) async fn read(session: &mut Session, capture: &Definition) -> Result<Self> {
        let query = Query::rows(include_str!("../sql/status.sql")).bind(capture.slot());
        let query = query.bind(i64::from(capture.table_id)).bind(capture.table.as_str());
        let status = session.one::<Self>(query).await?;
        let mut parts = Parts::read(session, capture.table_id).await?;
        if let Some(baseline) = status.baseline() {
            parts.find_filled(session, |part| !baseline.has(part)).await?;
        }
        Ok(Self { parts, ..status })
    }

    fn baseline(&self) -> Option<Baseline> {
        serde_json::from_str(self.publication.as_ref()?.comment.as_deref()?).ok()
    }

    /// The same, over a connection of its own.
    pub(crate) async fn ask(source: &Source, capture: &Definition) -> Result<Self> {
        let mut session = Session::open(source).await?;
        let status = Self::read(&mut session, capture).await;
        session.close().await;
        status
    }

    /// Today's columns that the events of an [amended](Definition::amended) capture lack.
    pub(crate) fn left_out(&self, capture: &Definition) -> Vec<Column> {
        let is_left_out = |column: &&Column| {
            self.is_same_system(capture) && !capture.keeps(Some(column.number), &column.name)
        };
        self.columns.iter().filter(is_left_out).cloned().collect()
    }

    /// The commands that keep those columns out.
    pub(crate) fn commands<'a>(&'a self, capture: &'a Definition) -> Commands<'a> {
        let mut omitted = BTreeSet::from_iter(self.left_out(capture).into_iter().map(|it| it.name));
        let is_same_table = self.is_same_system(capture) && !self.is_replaced;
        let table = self.table_name.as_ref().filter(|_| is_same_table);
        // Another table has other numbers. If it lacks one of these names, `add` refuses it.
        if table.is_none() {
            omitted.extend(capture.omitted_names());
        }
        let table = table.unwrap_or(&capture.table);
        Commands { capture, table, omitted: Vec::from_iter(omitted) }
    }

    /// Bytes of WAL that the server keeps for the slot.
    pub(crate) fn retained_bytes(&self) -> Option<u64> {
        Some(self.end.0.saturating_sub(self.slot?.restart?.0))
    }

    /// Whether it is the server that the capture was added on, or one of its standbys.
    pub(crate) fn is_same_system(&self, capture: &Definition) -> bool {
        self.system == capture.system
    }

    pub(crate) fn check_primary(&self) -> Result<()> {
        let message = "the source is a standby. Name its primary in the URL, or name every host \
                       and add target_session_attrs=primary";
        if self.is_standby { Err(Error::new(ErrorKind::Unavailable, message)) } else { Ok(()) }
    }

    /// The slot, if it can be read.
    pub(crate) fn usable_slot(&self, capture: &Definition) -> Result<Slot> {
        self.check_primary()?;
        let name = capture.slot();
        let cause = match self.slot {
            _ if !self.is_same_system(capture) => {
                "the source is another server now, as after a restore from a dump or pg_upgrade"
                    .to_owned()
            }
            None => format!(
                "its slot {name} is gone, so changes may have been missed. It was dropped, or did \
                 not survive a restore or a failover"
            ),
            Some(Slot { is_lost: Some(true), .. }) => format!(
                "Postgres has given up its slot {name}, as it does past max_slot_wal_keep_size, so \
                 changes have been missed"
            ),
            Some(slot) => {
                return match would_be_synchronous(&self.synchronous_standbys) {
                    Some(fault) => Err(Error::new(ErrorKind::Invalid, fault)),
                    None => Ok(slot),
                };
            }
        };
        Err(start_again(cause))
    }

    /// Fails if the WAL ends before `stored`, which must have been read before this status was.
    pub(crate) fn check_not_behind(&self, stored: Lsn) -> Result<()> {
        if self.end >= stored {
            return Ok(());
        }
        let evidence =
            format!("its WAL ends at {}, and the capture has read to {stored}", self.end);
        Err(went_backwards(&evidence))
    }

    /// Fails if the slot is past `stored`. No reader may have confirmed more since that was read.
    pub(crate) fn check_not_ahead(&self, stored: Lsn) -> Result<()> {
        match self.slot.and_then(|slot| slot.confirmed) {
            Some(confirmed) if confirmed > stored => Err(start_again(format_args!(
                "its slot is at {confirmed} and the log has changes only to {stored}, so some have \
                 been missed. The log was restored, or something else read the slot"
            ))),
            _ => Ok(()),
        }
    }

    /// Why the slot's changes are no longer those of the table, if so. The slot is still read, for
    /// the changes that it does have, and so that it keeps no WAL.
    pub(crate) fn mismatch(&self, capture: &Definition, checkpoint: &Checkpoint) -> Option<Error> {
        self.table_fault(capture, checkpoint).or_else(|| {
            let (cause, capture) = (self.gap(checkpoint)?, capture.amended(checkpoint));
            let message = format!(
                "{cause}. Once no other backfill is under way, run {}. To go on as it is instead, \
                 change --backfill to --accept-gap",
                self.commands(&capture).add(true)
            );
            Some(Error::new(ErrorKind::Diverged, message))
        })
    }

    /// How rows may have changed with no event since the [baseline](Self::set_baseline), if so.
    fn gap(&self, checkpoint: &Checkpoint) -> Option<String> {
        const REPLACED: &str =
            "the comment on its publication, which lists its partitions, was changed";
        const EMPTIED: &str = "all its partitions were truncated by name, which makes no event, or \
                               else rewritten, which looks the same";
        let altered_by = self.publication.as_ref()?.altered_by;
        let Some(baseline) = self.baseline() else { return Some(REPLACED.to_owned()) };
        baseline.gap(altered_by, self.parts.partitions()).or_else(|| {
            let (xid, oldest) = (self.unexplained_rewrite(checkpoint)?, self.slot?.oldest_needed?);
            // Ids wrap around. Until the slot is past that transaction, its event may yet come.
            (oldest.wrapping_sub(xid).cast_signed() > 0).then(|| EMPTIED.to_owned())
        })
    }

    /// Whether there is a [gap](Self::gap), or may turn out to be one once the slot has been read.
    pub(crate) fn may_have_gap(&self, checkpoint: &Checkpoint) -> bool {
        self.gap(checkpoint).is_some() || self.unexplained_rewrite(checkpoint).is_some()
    }

    /// The transaction that gave every partition a new file, unless it changed a column or has made
    /// a `truncate` event. The catalogue alone does not tell a `TRUNCATE` of the table, which makes
    /// that event, from one that names each partition, which does not.
    fn unexplained_rewrite(&self, checkpoint: &Checkpoint) -> Option<u32> {
        let baseline = self.baseline()?;
        let xid = baseline.all_rewritten_by(self.parts.partitions())?;
        let is_explained = checkpoint.truncated_by == Some(xid)
            || self.columns_altered_by.contains(&xid)
            || baseline.may_be_retyped_by(xid, &self.types);
        (!is_explained).then_some(xid)
    }

    /// Has only what happens after this status count as a [gap](Self::gap).
    pub(crate) async fn set_baseline(
        &self,
        session: &mut Session,
        capture: &Definition,
    ) -> Result<()> {
        let Some(statement) = self.baseline_statement(capture)? else { return Ok(()) };
        session.run(&statement).await
    }

    /// The same for a reader that has found no sign of a gap, so that a new partition is
    /// watched too. The reader must not wait for a lock or a standby, and its next check tries again.
    pub(crate) async fn refresh_baseline(
        &self,
        session: &mut Session,
        capture: &Definition,
    ) -> Result<()> {
        const HURRY: &str = "SET LOCAL lock_timeout = '100ms'; SET LOCAL synchronous_commit = off";
        let is_owned = self.publication.as_ref().is_some_and(|it| it.is_owned);
        let is_sure = !self.parts.partitions().iter().any(|part| part.is_unread);
        let statement = self.baseline_statement(capture)?.filter(|_| is_owned && is_sure);
        let Some(statement) = statement else { return Ok(()) };
        match session.run(&format!("{HURRY}; {statement}")).await {
            Err(why) if error::code(&why).is_some() => {
                tracing::debug!("the partitions of {} were not recorded: {why}", capture.table);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// `None` if there is nothing new to store.
    fn baseline_statement(&self, capture: &Definition) -> Result<Option<String>> {
        let Some(publication) = &self.publication else { return Ok(None) };
        let baseline = Baseline::new(publication.altered_by, self.parts.partitions(), &self.types);
        // Its values are all numbers, so it needs no escaping.
        let json = serde_json::to_string(&baseline).map_err(error::unexpected)?;
        let is_new = publication.comment.as_ref() != Some(&json);
        Ok(is_new.then(|| format!("COMMENT ON PUBLICATION {} IS '{json}'", capture.slot())))
    }

    /// What is wrong with the table or its publication as they are now, if anything is.
    pub(crate) fn table_fault(
        &self,
        capture: &Definition,
        checkpoint: &Checkpoint,
    ) -> Option<Error> {
        let faults = self.parts.faults();
        let cause = if self.is_replaced {
            "another table has taken its name"
        } else if self.table_name.is_none() {
            "the table was dropped"
        } else if self.membership != Some(checkpoint.membership) {
            "its publication was dropped or changed, so changes may have been missed"
        } else if self.key.as_ref() != Some(&capture.key) {
            "its primary key has changed"
        } else if !faults.is_empty() {
            return Some(Error::new(ErrorKind::Invalid, faults.join(". Also, ")));
        } else {
            return self.new_columns(&capture.amended(checkpoint));
        };
        Some(start_again(cause))
    }

    /// The fault, if columns are left out that no `add` has named.
    fn new_columns(&self, capture: &Definition) -> Option<Error> {
        let new = self.left_out(capture).into_iter().filter(|it| !capture.knows(it.number));
        let what = match &Vec::from_iter(new.map(|it| it.name))[..] {
            [] => return None,
            [name] => format!("a new column, {name:?}"),
            names => format!("the new columns {names:?}"),
        };
        let message = format!(
            "it has {what}. A new column is left out, since it might hold what --omit hides. To \
             keep it out, run {}. To capture it instead, change its --omit to --include, and add \
             --backfill",
            self.commands(capture).add(false)
        );
        Some(Error::new(ErrorKind::Diverged, message))
    }
}

pub(crate) fn went_backwards(evidence: &str) -> Error {
    start_again(format_args!(
        "the source has gone backwards, as after a restore or a failover to a standby that lagged: \
         {evidence}"
    ))
}

/// The fault, if `synchronous_standby_names` would take a reader for a standby.
pub(crate) fn would_be_synchronous(names: &str) -> Option<&'static str> {
    names.contains('*').then_some(
        "synchronous_standby_names has a *, so commits would wait for Rheo's reader in place of a \
         standby. List the standbys there by name",
    )
}
