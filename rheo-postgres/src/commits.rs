//! Sends a hint when a transaction that staged events ends. The application commits it, so only the
//! server can say when.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rheo_core::store::{Hint, Notifier, StreamId};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::{call::Call, connection::Database};

/// How long a transaction is watched for its end. By then a poll is as quick.
const WATCH: Duration = Duration::from_secs(1);

/// The least time between two checks.
const SPACING: Duration = Duration::from_millis(1);

/// The transactions that `append_in` has been given lately. The store runs [`watch`](Self::watch).
#[derive(Debug)]
pub(crate) struct Commits {
    db: Arc<Database>,
    notifier: Arc<Notifier>,
    open: Mutex<Vec<Staged>>,
    added: Notify,
}

#[derive(Debug)]
struct Staged {
    xid: i64,
    stream: StreamId,
    since: Instant,
}

impl Commits {
    pub(crate) fn new(db: Arc<Database>, notifier: Arc<Notifier>) -> Self {
        Self { db, notifier, open: Mutex::default(), added: Notify::new() }
    }

    /// Signals `stream` once the transaction `xid` has ended, if it soon does.
    pub(crate) fn signal_after(&self, xid: i64, stream: StreamId) {
        self.open().push(Staged { xid, stream, since: Instant::now() });
        self.added.notify_one();
    }

    pub(crate) async fn watch(self: Arc<Self>) {
        loop {
            // The longer a transaction has stayed open, the less often it is looked at.
            let youngest = self.open().iter().map(|staged| staged.since.elapsed()).min();
            match youngest {
                Some(age) => drop(timeout(age, self.added.notified()).await),
                None => self.added.notified().await,
            }
            self.check().await;
            sleep(SPACING).await;
        }
    }

    /// Turns each watched transaction that has ended into a hint.
    pub(crate) async fn check(&self) {
        self.open().retain(|staged| staged.since.elapsed() < WATCH);
        let xids: Vec<i64> = self.open().iter().map(|staged| staged.xid).collect();
        if xids.is_empty() {
            return;
        }
        let call = Call::read(
            "SELECT xid FROM unnest($1) xid \
             WHERE pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())",
        );
        let Ok(ended) = self.db.all(call.bind(xids), |row| row.next()).await else { return };
        let ended: BTreeSet<i64> = ended.into_iter().collect();
        for staged in self.open().extract_if(.., |staged| ended.contains(&staged.xid)) {
            self.notifier.signal(staged.stream, &Hint::Changed);
        }
    }

    fn open(&self) -> MutexGuard<'_, Vec<Staged>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
