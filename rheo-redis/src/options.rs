//! How to open a log.

use std::time::Duration;

use rheo_core::{Error, ErrorKind, Result};

use crate::{
    RedisLog,
    connection::Connection,
    durability::Requirement,
    names::Names,
    redis_store::RedisStore,
    schema,
    url::{self, Url},
};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Settings for opening a [`RedisLog`].
///
/// ```no_run
/// # async fn run() -> rheo_redis::Result<()> {
/// let log = rheo_redis::Options::new().prefix("events:").connect("redis://localhost").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    prefix: String,
    create: bool,
    timeout: Duration,
    listen: bool,
    accept_weak_durability: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            prefix: "rheo:".into(),
            create: true,
            timeout: DEFAULT_TIMEOUT,
            listen: true,
            accept_weak_durability: false,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts the name of each of Rheo's keys. Logs with different prefixes share nothing. It takes
    /// 1 to 64 ASCII letters, digits and any of `_-.:`. Default: `rheo:`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Whether to set the log up if it is not there. If not, opening a prefix that has no log fails
    /// with [`NotFound`](ErrorKind::NotFound). Default: `true`.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// How long one command may take. A connection that stays silent for longer is closed.
    /// Default: 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Whether consumers are woken at once when another process appends. It takes one more
    /// connection, from the first consumer on; without it they poll. Default: `true`.
    pub fn listen(mut self, listen: bool) -> Self {
        self.listen = listen;
        self
    }

    /// Whether to use a server that does not sync every write to its disk, or that hides its
    /// configuration, as managed servers do. Default: `false`.
    ///
    /// A crash of such a server can lose events whose append had returned `Ok`. A log that had seen
    /// them then fails with [`Diverged`](ErrorKind::Diverged). A server that says that it may evict
    /// Rheo's keys is still refused.
    pub fn accept_weak_durability(mut self, accept: bool) -> Self {
        self.accept_weak_durability = accept;
        self
    }

    /// Takes the settings that `url` carries, as [`connect`](Self::connect) does: `rheo_prefix=TEXT`,
    /// `rheo_listen=false` and `rheo_accept_weak_durability=true`.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if the URL is.
    pub fn url_settings(self, url: impl AsRef<str>) -> Result<Self> {
        self.with_settings(&Url::parse(url.as_ref())?)
    }

    /// Commands for `redis-cli` that set the log up as opening it would.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if the prefix is.
    pub fn setup_script(&self) -> Result<String> {
        Ok(schema::script(&Names::new(&self.prefix)?))
    }

    /// Connects to `redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]`, or over TLS to `rediss://…`.
    ///
    /// For a Cluster, give one or more of its nodes, with commas between. For Sentinel, give the
    /// sentinels, and the primary's name as `?rheo_sentinel=NAME`.
    ///
    /// | Parameter | Meaning |
    /// |---|---|
    /// | `rheo_sentinel_user`, `rheo_sentinel_password` | How to log in to the sentinels |
    /// | `rheo_tls_ca` | A PEM file of the authorities to trust, in place of the system's |
    /// | `rheo_tls_cert`, `rheo_tls_key` | PEM files of a certificate for this client, and its key |
    ///
    /// The URL may also carry [Rheo's own settings](Self::url_settings), which then win.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) for a bad URL, [`Unavailable`](ErrorKind::Unavailable) if no
    /// primary answers, and [`Denied`](ErrorKind::Denied) if it refuses the user.
    /// [`Unsupported`](ErrorKind::Unsupported) if the server could lose events, if it is older than
    /// Redis 7.0, or if a newer Rheo wrote the log.
    pub async fn connect(&self, url: impl AsRef<str>) -> Result<RedisLog> {
        let url = Url::parse(url.as_ref())?;
        let settings = self.clone().with_settings(&url)?;
        let names = Names::new(&settings.prefix)?;
        if settings.timeout < Duration::from_millis(1) {
            let message = format!("the timeout is {:?}; the least is 1ms", settings.timeout);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let requirement = match settings.accept_weak_durability {
            true => Requirement::NoEviction,
            false => Requirement::Durable,
        };
        let connection = Connection::new(url, settings.timeout, requirement)?;
        connection.check_servers().await?;
        let db = schema::open(connection, names, settings.create).await?;
        Ok(RedisLog::new(RedisStore::new(db, settings.listen)))
    }

    fn with_settings(mut self, url: &Url) -> Result<Self> {
        if let Some(prefix) = url.parameter("rheo_prefix") {
            self.prefix = prefix.into();
        }
        for (name, setting) in [
            ("rheo_listen", &mut self.listen),
            ("rheo_accept_weak_durability", &mut self.accept_weak_durability),
        ] {
            if let Some(value) = url.parameter(name) {
                let wrong = |_| url::invalid(format_args!("{name} is neither true nor false"));
                *setting = value.parse().map_err(wrong)?;
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_urls_settings_win() {
        let url = "redis://h?rheo_prefix=p%3A&rheo_listen=false&rheo_accept_weak_durability=true";
        let options = Options::new().prefix("other:").url_settings(url).unwrap();
        assert_eq!(options.prefix, "p:");
        assert!(!options.listen && options.accept_weak_durability);

        let error = Options::new().url_settings("redis://h?rheo_listen=maybe").unwrap_err();
        assert!(error.to_string().contains("rheo_listen"), "{error}");
    }
}
