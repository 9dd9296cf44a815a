//! How a capture stands on its source, and what that means.

use rheo_core::{Error, ErrorKind, Result, Timestamp};
use serde::Deserialize;

use crate::{
    baseline::Baseline,
    error::{self, start_again},
    parts::Parts,
    protocol::Lsn,
    session::{Query, Session},
    state::{Checkpoint, Definition},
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
    has_table: bool,
    columns: Vec<i16>,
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
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Slot {
    /// The id of the server's process that holds it.
    pub(crate) reader: Option<u32>,
    /// The transactions that committed before this will not be sent again.
    pub(crate) confirmed: Option<Lsn>,
    /// The server keeps its WAL from here on.
    restart: Option<Lsn>,
    is_lost: Option<bool>,
}

impl Status {
    pub(crate) async fn read(session: &mut Session, capture: &Definition) -> Result<Self> {
        let query = Query::rows(include_str!("../sql/status.sql")).bind(capture.slot());
        let query = query.bind(i64::from(capture.table_id)).bind(capture.table.as_str());
        let status = session.one::<Self>(query).await?;
        Ok(Self { parts: Parts::read(session, capture.table_id).await?, ..status })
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
        Err(start_again(&capture.table, cause))
    }

    /// Fails if the WAL ends before `stored`, which must have been read before this status was.
    pub(crate) fn check_not_behind(&self, capture: &Definition, stored: Lsn) -> Result<()> {
        if self.end >= stored {
            return Ok(());
        }
        let evidence =
            format!("its WAL ends at {}, and the capture has read to {stored}", self.end);
        Err(went_backwards(capture, &evidence))
    }

    /// Fails if the slot is past `stored`. No reader may have confirmed more since that was read.
    pub(crate) fn check_not_ahead(&self, capture: &Definition, stored: Lsn) -> Result<()> {
        match self.slot.and_then(|slot| slot.confirmed) {
            Some(confirmed) if confirmed > stored => Err(start_again(
                &capture.table,
                format_args!(
                    "its slot is at {confirmed} and the log has changes only to {stored}, so some \
                     have been missed. The log was restored, or something else read the slot"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Why the slot's changes are no longer those of the table, if so. The slot is still read, for
    /// the changes that it does have, and so that it keeps no WAL.
    pub(crate) fn mismatch(&self, capture: &Definition, checkpoint: &Checkpoint) -> Option<Error> {
        self.table_fault(capture, checkpoint).or_else(|| self.gap())
    }

    /// How rows may have changed with no event since the [baseline](Self::set_baseline), if so.
    pub(crate) fn gap(&self) -> Option<Error> {
        let Publication { altered_by, comment } = self.publication.as_ref()?;
        let cause = match serde_json::from_str::<Baseline>(comment.as_deref().unwrap_or_default()) {
            Ok(baseline) => baseline.gap(*altered_by, self.parts.partitions())?,
            Err(_) => {
                "the comment on its publication, which lists its partitions, was changed".to_owned()
            }
        };
        let message = format!(
            "{cause}. Add the capture again with --backfill, once no other backfill is under way, \
             or with --accept-gap to go on as it is"
        );
        Some(Error::new(ErrorKind::Diverged, message))
    }

    /// Has only what happens after this status count as a [gap](Self::gap).
    pub(crate) async fn set_baseline(
        &self,
        session: &mut Session,
        capture: &Definition,
    ) -> Result<()> {
        let Some(Publication { altered_by, comment }) = &self.publication else { return Ok(()) };
        let baseline = Baseline::new(*altered_by, self.parts.partitions());
        let json = serde_json::to_string(&baseline).map_err(error::unexpected)?;
        if comment.as_ref() == Some(&json) {
            return Ok(());
        }
        // Its values are all numbers.
        session.run(&format!("COMMENT ON PUBLICATION {} IS '{json}'", capture.slot())).await
    }

    /// What is wrong with the table or its publication as they are now, if anything is.
    pub(crate) fn table_fault(
        &self,
        capture: &Definition,
        checkpoint: &Checkpoint,
    ) -> Option<Error> {
        let is_known = |number: &i16| {
            capture.kept.contains(number) || capture.omitted.iter().any(|it| it.number == *number)
        };
        let cause = if self.is_replaced {
            "another table has taken its name"
        } else if !self.has_table {
            "the table was dropped"
        } else if self.membership != Some(checkpoint.membership) {
            "its publication was dropped or changed, so changes may have been missed"
        } else if self.key.as_ref() != Some(&capture.key) {
            "its primary key has changed"
        } else if !capture.omitted.is_empty() && !self.columns.iter().all(is_known) {
            "it has a new column, which is left out since it might hold what --omit hides"
        } else {
            let faults = self.parts.faults().join(". Also, ");
            return (!faults.is_empty()).then(|| Error::new(ErrorKind::Invalid, faults));
        };
        Some(start_again(&capture.table, cause))
    }
}

pub(crate) fn went_backwards(capture: &Definition, evidence: &str) -> Error {
    let cause = format!(
        "the source has gone backwards, as after a restore or a failover to a standby that lagged: \
         {evidence}"
    );
    start_again(&capture.table, cause)
}

/// The fault, if `synchronous_standby_names` would take a reader for a standby.
pub(crate) fn would_be_synchronous(names: &str) -> Option<&'static str> {
    names.contains('*').then_some(
        "synchronous_standby_names has a *, so commits would wait for Rheo's reader in place of a \
         standby. List the standbys there by name",
    )
}
