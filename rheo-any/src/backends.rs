//! Hands a location to its backend, if this build has that backend.

use rheo_core::{Error, ErrorKind, Log, Result};

use crate::Location;

impl Location {
    /// Opens the log, and first sets it up if it is not there.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) if the backend's feature is off, and otherwise those
    /// of the backend's `Options`.
    pub async fn open(&self) -> Result<Log> {
        self.connect(true).await
    }

    /// Opens a log that is there already. No file and no table is created.
    ///
    /// # Errors
    /// As for [`open`](Self::open), and [`NotFound`](ErrorKind::NotFound) if there is no log.
    pub async fn open_existing(&self) -> Result<Log> {
        self.connect(false).await
    }

    /// The statements that set the log up, for those who apply them by hand. It connects to nothing.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) if the backend's feature is off, and
    /// [`Invalid`](ErrorKind::Invalid) if the backend refuses the URL.
    pub fn setup_script(&self) -> Result<String> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => rheo_sqlite::Options::new().setup_script(),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => rheo_postgres::Options::new().url_settings(url)?.setup_script(),
            #[cfg(feature = "mongo")]
            Self::Mongo(url) => rheo_mongo::Options::new().url_settings(url)?.setup_script(),
            #[cfg(feature = "redis")]
            Self::Redis(url) => rheo_redis::Options::new().url_settings(url)?.setup_script(),
            #[allow(unreachable_patterns, reason = "it is reached when a feature is off")]
            _ => Err(self.left_out()),
        }
    }

    #[allow(unused_variables, reason = "a build may have no backend")]
    async fn connect(&self, create: bool) -> Result<Log> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => {
                rheo_sqlite::Options::new().create(create).open(path).await.map(Log::from)
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => {
                rheo_postgres::Options::new().create(create).connect(url).await.map(Log::from)
            }
            #[cfg(feature = "mongo")]
            Self::Mongo(url) => {
                rheo_mongo::Options::new().create(create).connect(url).await.map(Log::from)
            }
            #[cfg(feature = "redis")]
            Self::Redis(url) => {
                rheo_redis::Options::new().create(create).connect(url).await.map(Log::from)
            }
            #[allow(unreachable_patterns, reason = "it is reached when a feature is off")]
            _ => Err(self.left_out()),
        }
    }

    fn left_out(&self) -> Error {
        let (backend, feature) = match self {
            Self::Sqlite(_) => ("SQLite", "sqlite"),
            Self::Postgres(_) => ("Postgres", "postgres"),
            Self::Mongo(_) => ("MongoDB", "mongo"),
            Self::Redis(_) => ("Redis", "redis"),
        };
        let message =
            format!("this build has no {backend} backend; build it with the feature `{feature}`");
        Error::new(ErrorKind::Unsupported, message)
    }
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_open_creates_a_log() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events.db");
        let location = Location::parse(&path).unwrap();
        assert_eq!(location.open_existing().await.unwrap_err().kind(), ErrorKind::NotFound);
        assert!(!path.exists());
        location.open().await.unwrap().create_stream("s").await.unwrap();
        assert_eq!(location.open_existing().await.unwrap().streams().await.unwrap().len(), 1);
    }
}
