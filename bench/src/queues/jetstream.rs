//! NATS JetStream, on file storage.

use std::{pin::pin, time::Duration};

use anyhow::{Error, Result};
use async_nats::jetstream::{
    Context,
    consumer::{AckPolicy, PullConsumer, pull},
    context::ContextBuilder,
    stream::{Config, StorageType},
};
use async_trait::async_trait;
use futures::StreamExt;
use rheo_core::Event;
use tokio::time::sleep;

use super::{Queue, Reader};
use crate::{databases::STREAM, servers::broker::Broker};

/// How long a request or an ack may take. No run needs a message to be delivered again.
const PATIENCE: Duration = Duration::from_mins(5);

/// How often to ask whether the server has dealt with the last acks, which it does not answer.
const POLL: Duration = Duration::from_millis(2);

pub(super) struct JetStream(Broker);

impl JetStream {
    pub(super) async fn start() -> Result<Self> {
        Ok(Self(Broker::nats().await?))
    }

    async fn connect(&self) -> Result<Context> {
        let client = async_nats::connect(self.0.address()).await?;
        Ok(ContextBuilder::new().timeout(PATIENCE).build(client))
    }

    async fn create_group(&self, group: usize) -> Result<()> {
        let config = pull::Config {
            durable_name: Some(group.to_string()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: PATIENCE,
            // The default of 1,000 would cap every batch.
            max_ack_pending: -1,
            ..Default::default()
        };
        self.connect().await?.create_consumer_on_stream(config, STREAM).await?;
        Ok(())
    }
}

#[async_trait]
impl Queue for JetStream {
    fn name(&self) -> &'static str {
        "JetStream, no fsync"
    }

    async fn describe(&self) -> Result<String> {
        let version = async_nats::connect(self.0.address()).await?.server_info().version;
        Ok(format!("version {version}, on file storage, which it syncs only now and then"))
    }

    async fn reset(&self, groups: usize) -> Result<()> {
        let context = self.connect().await?;
        let config =
            Config { name: STREAM.to_owned(), storage: StorageType::File, ..Default::default() };
        // Made first, so that there is always one to delete.
        context.get_or_create_stream(config.clone()).await?;
        context.delete_stream(STREAM).await?;
        context.create_stream(config).await?;
        for group in 0..groups {
            self.create_group(group).await?;
        }
        Ok(())
    }

    async fn produce(&self, events: &[Event], batch: usize) -> Result<()> {
        let context = self.connect().await?;
        let mut acks = Vec::with_capacity(batch);
        for events in events.chunks(batch) {
            for event in events {
                acks.push(context.publish(STREAM, event.payload().to_vec().into()).await?);
            }
            for ack in acks.drain(..) {
                ack.await?;
            }
        }
        Ok(())
    }

    async fn consume(&self, reader: Reader) -> Result<()> {
        let context = self.connect().await?;
        let mut consumer: PullConsumer =
            context.get_consumer_from_stream(reader.group.to_string(), STREAM).await?;
        let messages = consumer.stream().max_messages_per_batch(reader.batch).messages().await?;
        let mut messages = pin!(messages.take_until(reader.tally.completed()));
        while let Some(message) = messages.next().await.transpose()? {
            reader.handle().await;
            reader.tally.see(&message.payload);
            message.ack().await.map_err(Error::from_boxed)?;
        }
        while consumer.info().await?.num_ack_pending > 0 {
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn rewind(&self) -> Result<()> {
        self.connect().await?.delete_consumer_from_stream("0", STREAM).await?;
        self.create_group(0).await
    }
}
