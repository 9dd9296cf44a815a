//! pgmq, on the same Postgres as Rheo. It has no groups, so each is a queue of its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use pgmq::{Message, PGMQueueExt};
use rheo_core::Event;
use serde_json::value::RawValue;
use sqlx::{AssertSqlSafe, Connection, Executor, PgPool};
use tokio::time::sleep;

use super::{Queue, Reader, table};

/// As many as any scenario has workers.
const CONNECTIONS: u32 = 64;

/// Seconds for which a message that has been read is hidden. No run needs one back.
const VISIBILITY: i32 = 300;

pub(super) struct Pgmq {
    client: PGMQueueExt,
    pool: PgPool,
    groups: AtomicUsize,
}

impl Pgmq {
    pub(super) async fn install(url: &str) -> Result<Self> {
        let pool = table::warm_pool(url, CONNECTIONS).await?;
        let client = PGMQueueExt::new_with_pool(pool.clone()).await;
        client.install_sql_from_embedded().await?;
        Ok(Self { client, pool, groups: 0.into() })
    }

    fn queues(&self) -> Vec<String> {
        (0..self.groups.load(Relaxed)).map(queue).collect()
    }
}

fn queue(group: usize) -> String {
    format!("group{group}")
}

fn table_of(queue: &str) -> String {
    format!("pgmq.q_{queue}")
}

#[async_trait]
impl Queue for Pgmq {
    fn name(&self) -> &'static str {
        "pgmq"
    }

    async fn describe(&self) -> Result<String> {
        let version = pgmq::install::installed_version(&self.pool).await?;
        Ok(format!("version {}, on the same Postgres", version.context("pgmq has no version")?))
    }

    async fn reset(&self, groups: usize) -> Result<()> {
        self.groups.store(groups, Relaxed);
        for queue in self.queues() {
            self.client.create(&queue).await?;
        }
        self.rest().await
    }

    async fn produce(&self, events: &[Event], batch: usize) -> Result<()> {
        let (mut connection, queues) = (self.pool.acquire().await?, self.queues());
        for events in events.chunks(batch) {
            let messages = events.iter().map(|event| serde_json::from_slice(event.payload()));
            let messages: Vec<&RawValue> = messages.collect::<Result<_, _>>()?;
            match (&queues[..], &messages[..]) {
                ([queue], [message]) => {
                    self.client.send_with_cxn(queue, message, &mut *connection).await?;
                }
                ([queue], _) => {
                    self.client.send_batch_with_cxn(queue, &messages, &mut *connection).await?;
                }
                // The queues share a commit, as Rheo's groups do.
                _ => {
                    let mut shared = connection.begin().await?;
                    for queue in &queues {
                        self.client.send_batch_with_cxn(queue, &messages, &mut *shared).await?;
                    }
                    shared.commit().await?;
                }
            }
        }
        Ok(())
    }

    async fn consume(&self, reader: Reader) -> Result<()> {
        let (mut connection, queue) = (self.pool.acquire().await?, queue(reader.group));
        let batch = i32::try_from(reader.batch)?;
        while !reader.tally.is_complete() {
            // Left as text, since Rheo's side does not parse its payloads either.
            let messages: Vec<Message<Box<RawValue>>> = self
                .client
                .read_batch_with_cxn(&queue, VISIBILITY, batch, &mut *connection)
                .await?;
            if messages.is_empty() {
                sleep(table::POLL).await;
                continue;
            }
            for message in &messages {
                reader.handle().await;
                reader.tally.see_rewritten(message.message.get().as_bytes());
            }
            // Deleting is the cheaper of pgmq's two acks. Archiving would keep the history.
            let ids: Vec<_> = messages.iter().map(|message| message.msg_id).collect();
            let acked = self.client.delete_batch_with_cxn(&queue, &ids, &mut *connection).await?;
            ensure!(acked.len() == ids.len(), "{} of {} were deleted", acked.len(), ids.len());
        }
        Ok(())
    }

    async fn postpone(&self, count: usize) -> Result<()> {
        let sql = format!(
            "UPDATE {} SET vt = now() + (1 + random() * 194) * interval '1 day' \
             WHERE (message->>'n')::bigint < {count}",
            table_of(&queue(0))
        );
        self.pool.execute(AssertSqlSafe(sql)).await?;
        Ok(())
    }

    async fn keep(&self) -> Result<()> {
        table::keep(&self.pool, &table_of(&queue(0))).await
    }

    async fn rewind(&self) -> Result<()> {
        table::rewind(&self.pool, &table_of(&queue(0))).await
    }

    async fn rest(&self) -> Result<()> {
        for queue in self.queues() {
            table::truncate(&self.pool, &table_of(&queue)).await?;
        }
        Ok(())
    }
}
