//! Wakes consumers, here and in other processes. Every hint may be lost: polling backs them.
//!
//! A transaction that notifies takes a lock on the whole server as it commits, so no write ever
//! does. One task sends the hints afterwards, merged.

use std::{sync::Arc, time::Duration};

use rheo_core::{
    BoxError, Result,
    store::{Channel, Notifier, Signals, StreamId, async_trait},
};
use sqlx::{
    Acquire, Connection,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::time::timeout;

use crate::{call::Call, connection::Database};

/// The least time between two notifications, which caps their cost at a few hundred a second.
const SPACING: Duration = Duration::from_millis(1);

/// How long the listening connection may be silent before it is tested. sqlx sets no keepalive.
const SILENCE: Duration = Duration::from_secs(30);

/// The store's notifier.
pub(crate) fn start(db: &Arc<Database>, listen: bool) -> Notifier {
    let channel = Notifications { db: db.clone(), origin: format!("{:x}", fastrand::u64(..)) };
    Notifier::start(Some(Arc::new(channel)), listen)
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

    async fn send(&self, streams: &[StreamId]) -> Result<()> {
        let call = Call::read("SELECT pg_notify($1, $2 || ' ' || unnest($3))")
            .bind(self.db.schema.name())
            .bind(&self.origin)
            .bind_each(streams.iter().map(|stream| stream.0));
        self.db.run(call).await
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
                Ok(Ok(Some(notification))) => self.hear(notification.payload(), signals),
                Ok(ended) => return Ok(ended.map(drop)?),
                Err(_) => timeout(patience, listener.acquire().await?.ping()).await??,
            }
        }
    }
}

impl Notifications {
    fn hear(&self, payload: &str, signals: &Signals) {
        match payload.split_once(' ').map(|(origin, stream)| (origin, stream.parse())) {
            Some((origin, _)) if origin == self.origin => {}
            Some((_, Ok(stream))) => signals.wake(StreamId(stream)),
            // A bare NOTIFY, as a program in another language may send after it commits.
            _ => signals.wake_all(),
        }
    }
}
