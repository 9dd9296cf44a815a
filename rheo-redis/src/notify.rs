//! Wakes consumers in other processes, by `PUBLISH`. Every hint may be lost: polling backs them.
//!
//! A message is its sender's origin and then its hints. Each is a stream's id, a count, and the place
//! of so many new heads. With none, anything may have changed.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use redis::{Value, cmd};
use rheo_core::{
    BoxError, Position, Result,
    store::{Channel, Hint, Notifier, Signals, StreamId, async_trait},
};
use tokio::time::timeout;

use crate::{
    database::Database,
    error::Effect,
    row::{self, Reader},
};

/// The least time between two sends, which caps their cost.
const SPACING: Duration = Duration::from_millis(1);

/// How long the listening connection may be silent before it is tested.
const SILENCE: Duration = Duration::from_secs(30);

pub(crate) fn start(db: &Arc<Database>, listen: bool) -> Notifier {
    let channel = Messages { db: db.clone(), origin: fastrand::u64(..).to_be_bytes() };
    Notifier::start(Some(Arc::new(channel)), listen)
}

#[derive(Debug)]
struct Messages {
    db: Arc<Database>,
    /// Marks this store's own hints, which have woken its watchers already.
    origin: [u8; 8],
}

#[async_trait]
impl Channel for Messages {
    fn spacing(&self) -> Duration {
        SPACING
    }

    async fn send(&self, hints: &[(StreamId, Hint)]) -> Result<()> {
        let mut message = self.origin.to_vec();
        for (stream, hint) in hints {
            let heads: &[Position] = match hint {
                Hint::Appended(heads) => heads,
                Hint::Changed => &[],
            };
            message.extend(row::ordered(stream.0));
            // There is at most one for each partition.
            message.extend((heads.len() as u16).to_be_bytes());
            message.extend(heads.iter().copied().flat_map(row::place));
        }
        let channel = self.db.names.hints.as_str();
        self.db
            .send(channel, Effect::None, cmd("PUBLISH").arg(channel).arg(message))
            .await
            .map(drop)
    }

    async fn listen(&self, signals: &Signals) -> Result<(), BoxError> {
        let patience = self.db.connection.timeout();
        let (mut commands, mut messages) =
            timeout(patience, self.db.connection.subscriber()).await??.split();
        timeout(patience, commands.subscribe(self.db.names.hints.as_str())).await??;
        signals.wake_all();
        loop {
            match timeout(SILENCE, messages.next()).await {
                Ok(Some(message)) => {
                    // Anybody can publish, so a message that makes no sense is passed over.
                    let _ = self.pass_on(message.get_payload_bytes(), signals);
                }
                Ok(None) => return Err("the connection was closed".into()),
                Err(_) => drop(timeout(patience, commands.ping::<Value>()).await??),
            }
        }
    }
}

impl Messages {
    fn pass_on(&self, message: &[u8], signals: &Signals) -> Result<()> {
        let mut message = Reader(message);
        let is_own = message.array::<8>()? == self.origin;
        while !is_own && !message.0.is_empty() {
            let (stream, count) =
                (StreamId(message.ordered()?), u16::from_be_bytes(message.array()?));
            let heads = (0..count).map(|_| message.place()).collect::<Result<Vec<_>>>()?;
            signals.hint(
                stream,
                &if heads.is_empty() { Hint::Changed } else { Hint::Appended(heads) },
            );
        }
        Ok(())
    }
}
