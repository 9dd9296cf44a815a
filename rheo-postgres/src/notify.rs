//! Wakes consumers, here and in other processes. Every hint may be lost: polling backs them.
//!
//! A transaction that notifies takes a lock on the whole server as it commits, so no write ever
//! does. An append sends its hint in the same call, after its commit. One task sends all others,
//! merged, and those of appends that come too fast for one each.
//!
//! A notification reads `ORIGIN STREAM`, or after an append `ORIGIN/0:7,3:2 STREAM`, with the last
//! position in each partition. The first release takes all before the space for the origin.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rheo_core::{
    BoxError, Position, Result,
    store::{Channel, Hint, Notifier, Signals, StreamId, async_trait},
};
use sqlx::{
    Acquire, Connection,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::time::{Instant, timeout};

use crate::{call::Call, connection::Database};

/// The least time between two of the task's notifications, which caps their cost.
const SPACING: Duration = Duration::from_millis(1);

/// The same for those of appends. It is less than a commit takes, so that the hints of one stream
/// seldom wait for the task.
const APPEND_SPACING: Duration = Duration::from_micros(250);

/// How long appends leave their hints to the task, once the server has refused one.
const AFTER_REFUSAL: Duration = Duration::from_secs(60);

/// How long the listening connection may be silent before it is tested. sqlx sets no keepalive.
const SILENCE: Duration = Duration::from_secs(30);

/// The store's notifier, and what its appends have sent for themselves.
#[derive(Debug)]
pub(crate) struct Hints {
    pub(crate) notifier: Arc<Notifier>,
    origin: String,
    appends: Mutex<Appends>,
}

#[derive(Debug)]
struct Appends {
    /// When the next may notify.
    next_at: Instant,
    /// The heads that they have told other processes of, until core asks for the same.
    sent: HashMap<(StreamId, u32), u64>,
}

impl Hints {
    pub(crate) fn start(db: &Arc<Database>, listen: bool) -> Self {
        let origin = format!("{:x}", fastrand::u64(..));
        let channel = Notifications { db: db.clone(), origin: origin.clone() };
        let notifier = Arc::new(Notifier::start(Some(Arc::new(channel)), listen));
        let appends = Mutex::new(Appends { next_at: Instant::now(), sent: HashMap::new() });
        Self { notifier, origin, appends }
    }

    /// The origin under which an append that is sent now may notify, if it may.
    pub(crate) fn origin_for_append(&self) -> Option<&str> {
        let (mut appends, now) = (self.appends(), Instant::now());
        (now >= appends.next_at).then(|| {
            appends.next_at = now + APPEND_SPACING;
            self.origin.as_str()
        })
    }

    /// Takes note that an append has notified of the events up to `head`.
    pub(crate) fn sent(&self, stream: StreamId, head: Position) {
        self.appends().sent.insert((stream, head.partition()), head.sequence());
    }

    /// Keeps the server's refusal of one append's hint from failing the next try too.
    pub(crate) fn refused(&self) {
        self.appends().next_at = Instant::now() + AFTER_REFUSAL;
    }

    pub(crate) fn signal_appended(&self, stream: StreamId, heads: &[Position]) {
        let mut appends = self.appends();
        let unsent = heads.iter().filter(|head| {
            appends.sent.remove(&(stream, head.partition())) < Some(head.sequence())
        });
        let (is_sent, hint) = (unsent.count() == 0, Hint::Appended(heads.to_vec()));
        drop(appends);
        match is_sent {
            true => self.notifier.local().hint(stream, &hint),
            false => self.notifier.signal(stream, &hint),
        }
    }

    fn appends(&self) -> MutexGuard<'_, Appends> {
        self.appends.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `NOTIFY` and `LISTEN`, on the channel that has the schema's name.
#[derive(Debug)]
struct Notifications {
    db: Arc<Database>,
    /// Marks this log's own notifications, whose watchers it has already woken.
    origin: String,
}

#[async_trait]
impl Channel for Notifications {
    fn spacing(&self) -> Duration {
        SPACING
    }

    async fn send(&self, hints: &[(StreamId, Hint)]) -> Result<()> {
        let payloads = hints.iter().map(|(StreamId(stream), hint)| match hint {
            Hint::Appended(heads) => {
                let heads: Vec<_> = heads.iter().map(Position::to_string).collect();
                format!("{}/{} {stream}", self.origin, heads.join(","))
            }
            Hint::Changed => format!("{} {stream}", self.origin),
        });
        let call = Call::read("SELECT pg_notify($1, unnest($2))");
        self.db.run(call.bind(self.db.schema.name()).bind_each(payloads)).await
    }

    async fn listen(&self, signals: &Signals) -> Result<(), BoxError> {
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
        signals.wake_all();
        loop {
            match timeout(SILENCE, listener.try_recv()).await {
                Ok(Ok(Some(notification))) => match parse(notification.payload()) {
                    Some((origin, ..)) if origin == self.origin => {}
                    Some((_, stream, hint)) => signals.hint(stream, &hint),
                    // A bare NOTIFY, as a program in another language may send after it commits.
                    None => signals.wake_all(),
                },
                Ok(ended) => return Ok(ended.map(drop)?),
                Err(_) => timeout(patience, listener.acquire().await?.ping()).await??,
            }
        }
    }
}

/// A notification's origin, stream and hint.
fn parse(payload: &str) -> Option<(&str, StreamId, Hint)> {
    let (sender, stream) = payload.split_once(' ')?;
    let (origin, heads) = sender.split_once('/').unwrap_or((sender, ""));
    let heads: Result<_, _> = heads.split(',').map(str::parse).collect();
    Some((origin, StreamId(stream.parse().ok()?), heads.map_or(Hint::Changed, Hint::Appended)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notification_that_is_not_understood_asks_for_more_and_never_less() {
        let heads = vec![Position::new(0, 7), Position::new(3, 2)];
        assert_eq!(parse("a/0:7,3:2 5"), Some(("a", StreamId(5), Hint::Appended(heads))));
        for payload in ["a 5", "a/ 5", "a/0:7,x 5", "a/0:-1 5"] {
            assert_eq!(parse(payload), Some(("a", StreamId(5), Hint::Changed)), "{payload}");
        }
        for payload in ["", "a", "a/0:7 orders"] {
            assert_eq!(parse(payload), None, "{payload}");
        }
    }
}
