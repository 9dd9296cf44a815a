//! `rheo import --from-redis`.

use anyhow::Result;
use rheo_redis::NativeStream;

use crate::exit::Usage;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Taking over a Redis Stream")]
pub(super) struct FromRedis {
    /// Copy a Redis Stream and its consumer groups from this server, in place of an export
    #[arg(long, value_name = "URL", conflicts_with = "file")]
    from_redis: Option<String>,

    /// The Redis Stream's key [default: the stream's name]
    #[arg(long, value_name = "KEY", requires = "from_redis")]
    redis_key: Option<String>,

    /// The field of a Redis entry that holds the event's key
    #[arg(long, value_name = "FIELD", requires = "from_redis")]
    key_field: Option<String>,

    /// The field of a Redis entry that holds the event's type
    /// [default: the Redis Stream's key is the type]
    #[arg(long, value_name = "FIELD", requires = "from_redis")]
    type_field: Option<String>,

    /// Do not copy the consumer groups. Use this for a first copy, while they are still in use
    #[arg(long, requires = "from_redis")]
    events_only: bool,
}

impl FromRedis {
    /// The Redis Stream to copy into `stream`, if one was named.
    pub(super) fn source(&self, stream: &str) -> Result<Option<NativeStream>> {
        let Some(url) = &self.from_redis else { return Ok(None) };
        let key = self.redis_key.as_deref().unwrap_or(stream);
        let mut source =
            NativeStream::new(url, key).map_err(|why| Usage(format!("--from-redis: {why}")))?;
        if let Some(field) = &self.key_field {
            source = source.key_field(field);
        }
        if let Some(field) = &self.type_field {
            source = source.type_field(field);
        }
        Ok(Some(if self.events_only { source.events_only() } else { source }))
    }
}
