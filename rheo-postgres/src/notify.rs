//! Wakes consumers, here and in other processes. Every hint may be lost: polling backs them.
//!
//! A transaction that notifies takes a lock on the whole server as it commits, so no write ever
//! does. One task sends the hints afterwards, merged.

use std::{
    collections::BTreeSet,
    mem,
    sync::{Arc, Mutex, MutexGuard, Once, PoisonError},
    time::Duration,
};

use rheo_core::store::{Signals, StreamId, Watch};
use sqlx::{
    Acquire, Connection,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::{call::Call, connection::Database, tasks::Tasks};

/// The least time between two notifications, which caps their cost at a few hundred a second.
const GAP: Duration = Duration::from_millis(1);

/// How long a transaction that staged events is watched for its end. By then a poll is as quick.
const WATCH_STAGED: Duration = Duration::from_secs(1);

/// How long the listening connection may be silent before it is tested. sqlx sets no keepalive.
const SILENCE: Duration = Duration::from_secs(30);

/// The first and the longest wait before listening again.
const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));

/// Sends and receives hints. Its tasks start when they are first needed.
#[derive(Debug)]
pub(crate) struct Notifier {
    shared: Arc<Shared>,
    tasks: Arc<Tasks>,
    sender: Once,
    /// `None` if this log does not listen.
    listener: Option<Once>,
}

#[derive(Debug)]
struct Shared {
    db: Arc<Database>,
    signals: Signals,
    /// Marks this log's own notifications, whose watchers it has already woken.
    origin: String,
    unsent: Mutex<Unsent>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct Unsent {
    streams: BTreeSet<StreamId>,
    staged: Vec<Staged>,
}

/// A transaction that has staged events, and whose end is worth a hint.
#[derive(Debug)]
struct Staged {
    xid: i64,
    stream: StreamId,
    since: Instant,
}

impl Notifier {
    pub(crate) fn new(db: Arc<Database>, tasks: Arc<Tasks>, listen: bool) -> Self {
        let shared = Arc::new(Shared {
            db,
            signals: Signals::default(),
            origin: format!("{:x}", fastrand::u64(..)),
            unsent: Mutex::default(),
            changed: Notify::new(),
        });
        Self { shared, tasks, sender: Once::new(), listener: listen.then(Once::new) }
    }

    pub(crate) fn signal(&self, stream: StreamId) {
        self.shared.signals.wake(stream);
        self.shared.unsent().streams.insert(stream);
        self.wake_sender();
    }

    /// Signals once the transaction `xid` has ended, if it soon does.
    pub(crate) fn signal_after(&self, xid: i64, stream: StreamId) {
        self.shared.unsent().staged.push(Staged { xid, stream, since: Instant::now() });
        self.wake_sender();
    }

    pub(crate) fn watch(&self, stream: StreamId) -> Watch {
        let watch = self.shared.signals.watch(stream);
        if let Some(listener) = &self.listener {
            listener.call_once(|| self.tasks.spawn(self.shared.clone().keep_listening()));
        }
        watch
    }

    /// Sends what is waiting.
    pub(crate) async fn flush(&self) {
        self.shared.send().await;
    }

    fn wake_sender(&self) {
        self.sender.call_once(|| self.tasks.spawn(self.shared.clone().keep_sending()));
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn unsent(&self) -> MutexGuard<'_, Unsent> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn keep_sending(self: Arc<Self>) {
        loop {
            // The longer a transaction has stayed open, the less often it is looked at.
            let youngest = self.unsent().staged.iter().map(|staged| staged.since.elapsed()).min();
            match youngest {
                Some(age) => drop(timeout(age, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
            self.send().await;
            sleep(GAP).await;
        }
    }

    async fn send(&self) {
        self.check_staged().await;
        let streams = mem::take(&mut self.unsent().streams);
        if streams.is_empty() {
            return;
        }
        // Should the task be stopped halfway, `flush` finds them again.
        let unsent = Restore(self, streams);
        let call = Call::read("SELECT pg_notify($1, $2 || ' ' || unnest($3))")
            .bind(self.db.schema.name())
            .bind(&self.origin)
            .bind_each(unsent.1.iter().map(|stream| stream.0));
        if let Err(error) = self.db.run(call).await {
            tracing::debug!(%error, "could not notify other processes");
        }
        unsent.forget();
    }

    /// Turns each watched transaction that has ended into a hint.
    async fn check_staged(&self) {
        let mut staged = mem::take(&mut self.unsent().staged);
        staged.retain(|staged| staged.since.elapsed() < WATCH_STAGED);
        if staged.is_empty() {
            return;
        }
        let call = Call::read(
            "SELECT xid FROM unnest($1) xid \
             WHERE pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())",
        );
        let call = call.bind_each(staged.iter().map(|staged| staged.xid));
        let Ok(ended) = self.db.all(call, |row| row.next()).await else { return };
        let ended: BTreeSet<i64> = ended.into_iter().collect();
        let mut unsent = self.unsent();
        for staged in staged {
            if ended.contains(&staged.xid) {
                self.signals.wake(staged.stream);
                unsent.streams.insert(staged.stream);
            } else {
                unsent.staged.push(staged);
            }
        }
    }

    async fn keep_listening(self: Arc<Self>) {
        let mut wait = RETRY.0;
        loop {
            let started = Instant::now();
            if let Err(error) = self.listen().await {
                tracing::debug!(%error, "not listening for other processes; polling goes on");
            }
            wait = if started.elapsed() > RETRY.1 { RETRY.0 } else { RETRY.1.min(wait * 2) };
            sleep(wait.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    /// Listens until the connection is lost.
    async fn listen(&self) -> Result<(), rheo_core::BoxError> {
        let patience = self.db.timeout;
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .max_lifetime(None)
            .idle_timeout(None)
            .acquire_timeout(patience)
            .connect_lazy_with((*self.db.pool.options()).clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        timeout(patience, listener.listen(self.db.schema.name())).await??;
        // Whatever was sent before now has been missed.
        self.signals.wake_all();
        loop {
            match timeout(SILENCE, listener.try_recv()).await {
                Ok(Ok(Some(notification))) => self.hear(notification.payload()),
                Ok(ended) => return Ok(ended.map(drop)?),
                Err(_) => timeout(patience, listener.acquire().await?.ping()).await??,
            }
        }
    }

    fn hear(&self, payload: &str) {
        match payload.split_once(' ').map(|(origin, stream)| (origin, stream.parse())) {
            Some((origin, _)) if origin == self.origin => {}
            Some((_, Ok(stream))) => self.signals.wake(StreamId(stream)),
            // A bare NOTIFY, as a program in another language may send after it commits.
            _ => self.signals.wake_all(),
        }
    }
}

/// Puts hints back among the unsent when it is dropped.
struct Restore<'a>(&'a Shared, BTreeSet<StreamId>);

impl Restore<'_> {
    fn forget(mut self) {
        self.1.clear();
    }
}

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        self.0.unsent().streams.append(&mut self.1);
    }
}
