//! Redis Streams.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use redis::{AsyncConnectionConfig, Client, Cmd, InfoDict, Value, aio::MultiplexedConnection, cmd};
use rheo_core::Event;
use tokio::time::sleep;

use super::{Queue, Reader};
use crate::{databases::STREAM, servers::broker::Broker};

/// How often to ask whether the server is still rewriting its files or freeing memory.
const POLL: Duration = Duration::from_millis(50);

pub(crate) struct Redis {
    client: Client,
    has_fsync: bool,
    server: Broker,
}

impl Redis {
    pub(crate) async fn start(has_fsync: bool) -> Result<Self> {
        // Snapshots add nothing to a journal that is synced, and would only slow it.
        let durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""];
        let server = Broker::redis(if has_fsync { &durable } else { &[] }).await?;
        let client = Client::open(format!("redis://{}", server.address()))?;
        Ok(Self { client, has_fsync, server })
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://{}", self.server.address())
    }

    /// The bytes that the server has allocated.
    pub(crate) async fn used_memory(&self) -> Result<f64> {
        Ok(self.info("used_memory").await?.parse()?)
    }

    async fn connect(&self) -> Result<MultiplexedConnection> {
        // The default gives up on a large batch after half a second.
        let patient =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(self.client.get_multiplexed_async_connection_with_config(&patient).await?)
    }

    async fn run(&self, command: &Cmd) -> Result<()> {
        Ok(command.exec_async(&mut self.connect().await?).await?)
    }

    async fn info(&self, field: &str) -> Result<String> {
        let info: InfoDict = cmd("INFO").query_async(&mut self.connect().await?).await?;
        info.get(field).with_context(|| format!("INFO has no {field}"))
    }

    async fn create_group(&self, group: usize) -> Result<()> {
        self.run(cmd("XGROUP").arg("CREATE").arg(STREAM).arg(group).arg(0).arg("MKSTREAM")).await
    }
}

#[async_trait]
impl Queue for Redis {
    fn name(&self) -> &'static str {
        if self.has_fsync { "Redis, with fsync" } else { "Redis, not durable" }
    }

    async fn describe(&self) -> Result<String> {
        let settings = if self.has_fsync { "appendfsync always" } else { "its defaults" };
        Ok(format!("version {}, with {settings}", self.info("redis_version").await?))
    }

    async fn reset(&self, groups: usize) -> Result<()> {
        self.run(cmd("DEL").arg(STREAM)).await?;
        for group in 0..groups {
            self.create_group(group).await?;
        }
        Ok(())
    }

    async fn produce(&self, events: &[Event], batch: usize) -> Result<()> {
        let mut connection = self.connect().await?;
        for events in events.chunks(batch) {
            let mut pipeline = redis::pipe();
            for event in events {
                pipeline.cmd("XADD").arg(STREAM).arg("*").arg("payload").arg(event.payload());
            }
            pipeline.exec_async(&mut connection).await?;
        }
        Ok(())
    }

    async fn consume(&self, reader: Reader) -> Result<()> {
        let mut connection = self.connect().await?;
        let mut read = cmd("XREADGROUP");
        read.arg("GROUP").arg(reader.group).arg(fastrand::u64(..)).arg("COUNT").arg(reader.batch);
        read.arg("BLOCK").arg(0).arg("STREAMS").arg(STREAM).arg(">");
        while !reader.tally.is_complete() {
            let reply: Value = tokio::select! {
                reply = read.query_async(&mut connection) => reply?,
                () = reader.tally.completed() => break,
            };
            // The client's typed reply builds a map for each entry, which is slower.
            let entries = items(item(item(&reply, 0)?, 1)?)?;
            let mut ack = cmd("XACK");
            ack.arg(STREAM).arg(reader.group);
            for entry in entries {
                reader.handle().await;
                reader.tally.see(bytes(item(item(entry, 1)?, 1)?)?);
                ack.arg(bytes(item(entry, 0)?)?);
            }
            let acked: usize = ack.query_async(&mut connection).await?;
            ensure!(acked == entries.len(), "{acked} of {} were acked", entries.len());
        }
        Ok(())
    }

    async fn rewind(&self) -> Result<()> {
        self.run(cmd("XGROUP").arg("DESTROY").arg(STREAM).arg(0)).await?;
        self.create_group(0).await
    }

    async fn rest(&self) -> Result<()> {
        for work in
            ["aof_rewrite_in_progress", "rdb_bgsave_in_progress", "lazyfree_pending_objects"]
        {
            while self.info(work).await? != "0" {
                sleep(POLL).await;
            }
        }
        Ok(())
    }
}

fn items(value: &Value) -> Result<&[Value]> {
    let Value::Array(items) = value else { bail!("Redis sent {value:?} for an array") };
    Ok(items)
}

fn item(value: &Value, at: usize) -> Result<&Value> {
    items(value)?.get(at).context("Redis sent too short an array")
}

fn bytes(value: &Value) -> Result<&[u8]> {
    let Value::BulkString(bytes) = value else { bail!("Redis sent {value:?} for a string") };
    Ok(bytes)
}
