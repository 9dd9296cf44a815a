//! How to open a log.

use std::time::Duration;

use mongodb::{Client, Database, options::ClientOptions};
use rheo_core::{Error, ErrorKind, Result, store::Migrator};

use crate::{
    MongoLog,
    connection::{Connection, Owner},
    mongo_store::MongoStore,
    names::Names,
    schema, url,
};

/// The database of a URL that names none.
const DEFAULT_DATABASE: &str = "rheo";

/// How long to look for a primary, unless the URL says. The driver's 30 s is a long wait for a
/// mistyped port, and core tries again through an election.
const SERVER_SELECTION: Duration = Duration::from_secs(5);

/// The driver gives a handshake no time limit. One that the network loses keeps its place in the pool
/// until TCP gives up, and by default two such would stop the pool from ever connecting again. So unless
/// the URL says otherwise, the pool has many spare places, and Rheo limits its own calls instead.
const POOL_PLACES: u32 = 100;
const CALLS_AT_ONCE: usize = 10;

/// `maxTimeMS` is a whole number of milliseconds that fits an `i32`, and 0 turns it off.
const TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(24 * 24 * 3600);

/// Settings for opening a [`MongoLog`].
///
/// ```no_run
/// # async fn run(shop: rheo_mongo::mongodb::Database) -> rheo_mongo::Result<()> {
/// let log = rheo_mongo::Options::new().prefix("events_").with_database(shop).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    prefix: String,
    create: bool,
    timeout: Duration,
    listen: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            prefix: "rheo_".into(),
            create: true,
            timeout: Duration::from_secs(30),
            listen: true,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts the name of each of Rheo's collections. Logs with different prefixes share nothing.
    /// It takes up to 64 ASCII letters, digits and underscores. Default: `rheo_`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Whether to set up Rheo's collections if they are not there. If not, opening a database
    /// that lacks them fails with [`NotFound`](ErrorKind::NotFound). Default: `true`.
    ///
    /// An older release's collections are upgraded on opening or, if this is off, when a group
    /// first records its progress.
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

    /// Whether consumers are woken by a change stream when another process appends. It takes one
    /// connection of the pool, from the first consumer on; without it they poll. Default: `true`.
    pub fn listen(mut self, listen: bool) -> Self {
        self.listen = listen;
        self
    }

    /// Takes the settings that `url` carries, as [`connect`](Self::connect) does:
    /// `rheo_prefix=TEXT` and `rheo_listen=false`.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if it has any other parameter that starts with `rheo_`.
    pub fn url_settings(self, url: impl AsRef<str>) -> Result<Self> {
        Ok(self.parse(url.as_ref())?.0)
    }

    /// A `mongosh` script that sets up or upgrades the current database as opening it would.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), if the prefix is.
    pub fn setup_script(&self) -> Result<String> {
        Ok(schema::script(&Names::new(&self.prefix)?))
    }

    /// Connects to a `mongodb://` or `mongodb+srv://` URL. The database is the one in its path, or
    /// `rheo` if it names none. The URL may also carry [Rheo's own settings](Self::url_settings),
    /// which then win.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) for a bad URL, and otherwise as for
    /// [`with_database`](Self::with_database).
    pub async fn connect(&self, url: impl AsRef<str>) -> Result<MongoLog> {
        let (settings, url) = self.clone().parse(url.as_ref())?;
        let url = url.as_str();
        let mut options = ClientOptions::parse(url).await.map_err(|e| url::refusal(url, e))?;
        options.app_name.get_or_insert_with(|| "rheo".into());
        options.server_selection_timeout.get_or_insert(self.timeout.min(SERVER_SELECTION));
        options.connect_timeout.get_or_insert(self.timeout.min(SERVER_SELECTION * 2));
        // A change stream would leave such a pool with nothing for the work itself.
        let listen = settings.listen && options.max_pool_size != Some(1);
        let calls_at_once = options.max_pool_size.is_none().then_some(CALLS_AT_ONCE);
        options.max_pool_size.get_or_insert(POOL_PLACES.max(options.min_pool_size.unwrap_or(0)));
        options.max_connecting.get_or_insert(POOL_PLACES);
        let name = options.default_database.clone().unwrap_or_else(|| DEFAULT_DATABASE.into());
        let is_direct = options.direct_connection == Some(true);
        let client = Client::with_options(options).map_err(|e| url::refusal(url, e))?;
        let owner = Owner::Rheo { calls_at_once };
        settings.listen(listen).open(client.database(&name), owner, is_direct).await
    }

    /// Opens the log in a database of the application's own client, which closing the log leaves
    /// open. The client's read preference and its read and write concerns are not used.
    ///
    /// # Errors
    /// [`Unavailable`](ErrorKind::Unavailable) if no primary answers, [`Denied`](ErrorKind::Denied)
    /// if it refuses the user, and [`Unsupported`](ErrorKind::Unsupported) if it is older than
    /// MongoDB 5.0 or a newer Rheo wrote the log.
    pub async fn with_database(&self, database: Database) -> Result<MongoLog> {
        self.open(database, Owner::Caller, true).await
    }

    async fn open(
        &self,
        database: Database,
        owner: Owner,
        may_be_direct: bool,
    ) -> Result<MongoLog> {
        let names = Names::new(&self.prefix)?;
        if !TIMEOUTS.contains(&self.timeout) {
            let message = format!("the timeout is {:?}; it takes 1 ms to 24 days", self.timeout);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let db = Connection::open(database, owner, may_be_direct, names, self.timeout).await?;
        Migrator::open(&db, self.create).await?;
        Ok(MongoLog::new(MongoStore::new(db, self.listen)))
    }

    /// Takes Rheo's settings out of `url`, since the driver refuses a parameter that it does not know.
    fn parse(mut self, url: &str) -> Result<(Self, String)> {
        let invalid =
            |fault| Error::new(ErrorKind::Invalid, format!("the MongoDB URL is invalid: {fault}"));
        let Some((address, query)) = url.split_once('?') else { return Ok((self, url.into())) };
        let (ours, drivers): (Vec<_>, Vec<_>) =
            query.split('&').partition(|parameter| parameter.starts_with("rheo_"));
        for parameter in ours {
            match parameter.split_once('=') {
                // An @ here ends a password, which no message may show.
                _ if parameter.contains('@') => return Err(invalid("it has a stray ? or @")),
                Some(("rheo_prefix", prefix)) => self.prefix = prefix.into(),
                Some(("rheo_listen", listen)) => {
                    let wrong = |_| invalid("rheo_listen is neither true nor false");
                    self.listen = listen.parse().map_err(wrong)?;
                }
                _ => return Err(invalid("Rheo's only parameters are rheo_prefix and rheo_listen")),
            }
        }
        let separator = if drivers.is_empty() { "" } else { "?" };
        Ok((self, format!("{address}{separator}{}", drivers.join("&"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rheo_parameters_are_taken_and_the_rest_passed_on() {
        for (given, rest) in [
            ("?rheo_prefix=p_&rheo_listen=false", ""),
            ("?w=1&rheo_listen=false&appName=a%20b&rheo_prefix=p_", "?w=1&appName=a%20b"),
        ] {
            let (options, url) = Options::new().parse(&format!("mongodb://h/d{given}")).unwrap();
            assert_eq!((options.prefix.as_str(), options.listen), ("p_", false));
            assert_eq!(url, format!("mongodb://h/d{rest}"));
        }
    }

    #[test]
    fn wrong_rheo_parameters_are_refused_without_a_password() {
        for url in [
            "mongodb://u:secret@h/d?rheo_prefx=p",
            "mongodb://u:secret@h/d?rheo_listen=maybe",
            "mongodb://u:1?rheo_prefix=secret@h/d",
        ] {
            let error = Options::new().parse(url).map(drop).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{url}");
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
        }
    }
}
