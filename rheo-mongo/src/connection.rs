//! Sends commands, each with Rheo's own concerns and a time limit.
//!
//! Commands are sent raw. The driver's helpers would take their concerns from the caller's client,
//! and report a duplicate key in place of the write-concern error beside it.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use mongodb::{
    ClientSession, Database, ServerType,
    bson::{RawDocument, RawDocumentBuf, Timestamp, rawdoc},
    error::{ErrorKind as DriverKind, Result as DriverResult},
    options::{CursorType, ReadPreference, SelectionCriteria},
    raw_batch_cursor::RawBatchCursor,
};
use rheo_core::{Error, ErrorKind, Result, store::StreamId};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    command::{find, unhinted},
    document::decode,
    error::{self, DUPLICATE_KEY, Effect, MAX_TIME_EXPIRED},
    names::Names,
    reply::{Reply, Written},
};

/// MongoDB 5.0, the first to read from a snapshot outside a transaction.
const OLDEST_WIRE_VERSION: i32 = 13;

/// What the servers behind a URL are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deployment {
    Standalone,
    ReplicaSet,
    Sharded,
}

/// Who made the client, and so must shut it down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// With a limit on its calls, unless the size of the pool is that limit.
    Rheo {
        calls_at_once: Option<usize>,
    },
    Caller,
}

/// One log's way to its database.
pub(crate) struct Connection {
    database: Database,
    owner: Owner,
    /// A permit for each call that may be under way.
    calls: Semaphore,
    pub(crate) names: Names,
    pub(crate) deployment: Deployment,
    pub(crate) timeout: Duration,
    /// Whether the client may be tied to one server, whatever that server's part in its set.
    may_be_direct: bool,
    /// Sessions whose transactions may still be open on the server, where they would hold a key or a
    /// checkpoint for a minute. They stay out of the driver's pool until they
    /// have been killed, or the kill could hit somebody else's work.
    pub(crate) abandoned: tokio::sync::Mutex<Vec<ClientSession>>,
    /// When each stream's unique indexes were last seen.
    pub(crate) indexes_seen: Mutex<HashMap<StreamId, Instant>>,
    /// The latest cluster time at which anything was read or written, which later reads wait for.
    /// A new primary's majority view starts out behind the old one's, and a log that seemed to go
    /// backwards would stop its consumers.
    seen: AtomicU64,
}

impl Connection {
    /// Finds out what `database` is served by.
    pub(crate) async fn open(
        database: Database,
        owner: Owner,
        may_be_direct: bool,
        names: Names,
        timeout: Duration,
    ) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Hello {
            msg: Option<String>,
            set_name: Option<String>,
            max_wire_version: i32,
            is_writable_primary: bool,
        }

        let (deployment, (abandoned, indexes_seen, seen)) =
            (Deployment::Standalone, Default::default());
        let calls = match owner {
            Owner::Rheo { calls_at_once: Some(most) } => most,
            _ => Semaphore::MAX_PERMITS,
        };
        let mut db = Self {
            database,
            owner,
            calls: Semaphore::new(calls),
            names,
            deployment,
            timeout,
            may_be_direct,
            abandoned,
            indexes_seen,
            seen,
        };
        let reply = db.send(rawdoc! { "hello": 1 }).await;
        let hello: Hello = decode(&reply.map_err(|e| error::from_driver(e, Effect::None))?)?;
        if hello.max_wire_version < OLDEST_WIRE_VERSION {
            let message = "this MongoDB server is too old; Rheo needs version 5.0 or later";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if !hello.is_writable_primary {
            let message = "this MongoDB server is not the primary, and may be behind it; connect \
                           to the primary, or remove directConnection from the URL";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        db.deployment = match (hello.msg.as_deref(), hello.set_name) {
            (Some("isdbgrid"), _) => Deployment::Sharded,
            (_, Some(_)) => Deployment::ReplicaSet,
            _ => Deployment::Standalone,
        };
        Ok(db)
    }

    pub(crate) fn database(&self) -> &Database {
        &self.database
    }

    /// Whether there are transactions and change streams.
    pub(crate) fn is_replicated(&self) -> bool {
        self.deployment != Deployment::Standalone
    }

    /// The read concern that comes nearest to reading all as of one moment.
    pub(crate) fn strictest_read(&self) -> &'static str {
        if self.is_replicated() { "snapshot" } else { "majority" }
    }

    /// The write concern of every write. Asked for a majority, a standalone server answers at once
    /// and writes its journal afterwards, whatever `j` says.
    pub(crate) fn durable(&self) -> RawDocumentBuf {
        match self.is_replicated() {
            true => rawdoc! { "w": "majority", "j": true },
            false => rawdoc! { "w": 1, "j": true },
        }
    }

    /// Refuses `what`, which needs transactions, where there are none.
    pub(crate) fn check_replicated(&self, what: &str) -> Result<()> {
        if self.is_replicated() {
            return Ok(());
        }
        let message = format!(
            "{what} needs transactions, which a standalone MongoDB server lacks; run it as a \
             replica set (one member is enough)"
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Gives a call of the driver's the time limit that it lacks.
    ///
    /// The call is dropped, not left to run in a task: only then does the pool close a silent
    /// connection and free its slot. The server has a little longer to report its own timeout,
    /// which keeps the connection.
    pub(crate) async fn in_time<T>(
        &self,
        call: impl IntoFuture<Output = DriverResult<T>>,
    ) -> DriverResult<T> {
        let (limit, call) = (self.timeout + self.timeout / 4, call.into_future());
        let call = async {
            let _permit = self.calls.acquire().await;
            call.await
        };
        tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(error::silence(limit)))
    }

    /// Sends `command` as it is.
    pub(crate) async fn send(&self, command: RawDocumentBuf) -> DriverResult<RawDocumentBuf> {
        self.in_time(self.database.run_raw_command(command).as_raw()).await
    }

    /// Runs a write and waits until a majority has journaled it. It may stop at a duplicate key,
    /// and then the document that has the key is as durable, and later reads see it.
    pub(crate) async fn write(&self, command: RawDocumentBuf) -> Result<Written> {
        self.write_unless(command, None).await
    }

    /// Like [`write`](Self::write), where a refusal with the code `done` means that there is
    /// nothing to do.
    pub(crate) async fn write_unless(
        &self,
        mut command: RawDocumentBuf,
        done: Option<i32>,
    ) -> Result<Written> {
        command.append("maxTimeMS", self.timeout_ms());
        command.append("writeConcern", self.durable());
        match self.send(command).await {
            Ok(reply) => self.confirm(&reply),
            Err(e) if done.is_some_and(|code| error::has_code(&e, code)) => Ok(Written::default()),
            Err(e) => Err(error::from_driver(e, Effect::Write)),
        }
    }

    /// Reads the reply to a write that asked to be [`durable`](Self::durable).
    pub(crate) fn confirm(&self, reply: &RawDocument) -> Result<Written> {
        let written: Written = decode(reply).map_err(|e| error::unconfirmed(&e.to_string()))?;
        if let Some(refusal) = &written.write_concern_error {
            return Err(error::unconfirmed(&refusal.errmsg));
        }
        written.check(&[DUPLICATE_KEY], Effect::Write)?;
        self.observe(reply.get_timestamp("operationTime").ok());
        Ok(written)
    }

    /// Runs one update statement.
    pub(crate) async fn update(&self, collection: &str, update: RawDocumentBuf) -> Result<Written> {
        self.write(rawdoc! { "update": collection, "updates": [update] }).await
    }

    /// Deletes every document that matches `filter`.
    pub(crate) async fn delete(&self, collection: &str, filter: RawDocumentBuf) -> Result<Written> {
        self.write(rawdoc! { "delete": collection, "deletes": [{ "q": filter, "limit": 0 }] }).await
    }

    /// Runs a `find` or an `aggregate`, and returns the first reply that has any documents.
    pub(crate) async fn read(&self, command: RawDocumentBuf) -> Result<Reply> {
        self.read_at("majority", command).await
    }

    /// Like [`read`](Self::read), at another level of read concern.
    pub(crate) async fn read_at(&self, level: &str, command: RawDocumentBuf) -> Result<Reply> {
        let cursor = self.cursor(level, command).await;
        self.first(cursor.map_err(|error| error::from_driver(error, Effect::None))?).await
    }

    /// Like [`read`](Self::read), but gives `None` if the server was still at it when time ran out.
    pub(crate) async fn read_in_time(&self, command: RawDocumentBuf) -> Result<Option<Reply>> {
        match self.cursor("majority", command).await {
            Ok(cursor) => self.first(cursor).await.map(Some),
            Err(error) if error::has_code(&error, MAX_TIME_EXPIRED) => Ok(None),
            Err(error) => Err(error::from_driver(error, Effect::None)),
        }
    }

    async fn first(&self, mut cursor: RawBatchCursor) -> Result<Reply> {
        loop {
            let reply = self.next(&mut cursor).await?;
            if !reply.cut || reply.documents()?.next().is_some() {
                return Ok(reply);
            }
        }
    }

    /// Runs a `find` or an `aggregate` to its end.
    pub(crate) async fn all<T: DeserializeOwned>(&self, command: RawDocumentBuf) -> Result<Vec<T>> {
        self.all_at("majority", command).await
    }

    /// Like [`all`](Self::all), at another level of read concern.
    pub(crate) async fn all_at<T: DeserializeOwned>(
        &self,
        level: &str,
        command: RawDocumentBuf,
    ) -> Result<Vec<T>> {
        let cursor = self.cursor(level, command).await;
        let mut cursor = cursor.map_err(|error| error::from_driver(error, Effect::None))?;
        let mut found = Vec::new();
        loop {
            let reply = self.next(&mut cursor).await?;
            for document in reply.documents()? {
                found.push(decode(document?)?);
            }
            if !reply.cut {
                return Ok(found);
            }
        }
    }

    /// The first document that matches `filter`.
    pub(crate) async fn one<T: DeserializeOwned>(
        &self,
        collection: &str,
        filter: RawDocumentBuf,
    ) -> Result<Option<T>> {
        Ok(self.all(find(collection, filter, 1)).await?.pop())
    }

    /// Opens a change stream. While nothing happens it gives empty replies, well within the timeout.
    pub(crate) async fn changes(&self, command: RawDocumentBuf) -> Result<RawBatchCursor> {
        let open = (self.database.run_raw_cursor_command(command))
            .cursor_type(CursorType::TailableAwait)
            .max_time((self.timeout / 2).min(Duration::from_secs(1)));
        self.in_time(open.batch()).await.map_err(|error| error::from_driver(error, Effect::None))
    }

    async fn cursor(
        &self,
        level: &str,
        mut command: RawDocumentBuf,
    ) -> DriverResult<RawBatchCursor> {
        let mut concern = rawdoc! { "level": level };
        if let seen @ 1.. = self.seen.load(Ordering::Relaxed) {
            let (time, increment) = ((seen >> 32) as u32, seen as u32);
            concern.append("afterClusterTime", Timestamp { time, increment });
        }
        command.append("readConcern", concern);
        command.append("maxTimeMS", self.timeout_ms());
        let open = |command| {
            self.database.run_raw_cursor_command(command).selection_criteria(self.primary()).batch()
        };
        let opened = self.in_time(async {
            match open(command.clone()).await {
                // A pooled connection may have died long ago. Its failure renews the whole pool.
                Err(error) if matches!(*error.kind, DriverKind::Io(_)) => open(command).await,
                // Reading is slower without an index, but goes on.
                Err(error) if error::is_bad_hint(&error) => open(unhinted(&command)).await,
                opened => opened,
            }
        });
        opened.await
    }

    /// Where reads go. Over a direct connection the driver takes "primary" to allow a secondary, but
    /// it does apply a test of our own.
    fn primary(&self) -> SelectionCriteria {
        if self.may_be_direct && self.deployment == Deployment::ReplicaSet {
            SelectionCriteria::Predicate(Arc::new(|it| it.server_type() == ServerType::RsPrimary))
        } else {
            ReadPreference::Primary.into()
        }
    }

    /// The next reply of a cursor whose last one was [`cut`](Reply::cut).
    pub(crate) async fn next(&self, cursor: &mut RawBatchCursor) -> Result<Reply> {
        let batch = self.in_time(async { cursor.next().await.transpose() }).await;
        let batch = batch.map_err(|error| error::from_driver(error, Effect::None))?;
        let batch = batch.ok_or_else(|| Error::new(ErrorKind::Unavailable, "a cursor was lost"))?;
        let reply = batch.as_raw_document();
        self.observe(reply.get_timestamp("operationTime").ok());
        let id = reply.get_document("cursor").and_then(|cursor| cursor.get_i64("id"));
        Ok(Reply { cut: id.map_err(error::damaged)? != 0, batch })
    }

    /// Makes later reads wait for what was durable at `time`.
    pub(crate) fn observe(&self, time: Option<Timestamp>) {
        if let Some(Timestamp { time, increment }) = time {
            self.seen.fetch_max(u64::from(time) << 32 | u64::from(increment), Ordering::Relaxed);
        }
    }

    pub(crate) fn timeout_ms(&self) -> i64 {
        self.timeout.as_millis() as i64
    }

    /// Shuts the client down, if it is Rheo's.
    pub(crate) async fn close(&self) {
        if self.owner != Owner::Caller {
            // This tells the server of ended sessions, which also expire by themselves.
            let shutdown = self.database.client().clone().shutdown().immediate(true);
            let _ = tokio::time::timeout(self.timeout.min(Duration::from_secs(1)), shutdown).await;
        }
    }
}

// The driver's own form shows the client's options.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("database", &self.database.name())
            .field("prefix", &self.names.prefix)
            .field("deployment", &self.deployment)
            .finish_non_exhaustive()
    }
}
