//! One log on its servers, and how its scripts are called.

use std::fmt;

use redis::{Cmd, ToRedisArgs, cmd};
use rheo_core::{ErrorKind, Result, store::StreamRef};

use crate::{
    connection::{Connection, Request},
    error::{self, Effect},
    index::Span,
    names::Names,
    reply::Reply,
    script::Script,
};

/// What every module of the store is given: the connections, and the names of the log's keys.
pub(crate) struct Database {
    pub(crate) connection: Connection,
    pub(crate) names: Names,
    /// The log's random id, as it was when the log was opened.
    pub(crate) id: Option<String>,
}

/// A call of a script on one stream's keys. It has the stream's id as its first argument.
#[must_use]
pub(crate) struct Call<'a> {
    db: &'a Database,
    script: &'static Script,
    stream: &'a StreamRef,
    key: String,
    command: Cmd,
}

impl Database {
    pub(crate) fn call<'a>(&'a self, script: &'static Script, stream: &'a StreamRef) -> Call<'a> {
        let (key, command) = self.evaluation(script, &stream.name);
        Call { db: self, script, stream, key, command }.arg(stream.id.0)
    }

    /// Runs a script that takes no arguments, on whichever stream is called `name`.
    pub(crate) async fn call_by_name(&self, script: &Script, name: &str) -> Result<Reply> {
        let (key, command) = self.evaluation(script, name);
        self.evaluate(script, &key, &command).await
    }

    /// Sends a plain command on one key.
    pub(crate) async fn send(&self, key: &str, effect: Effect, command: &Cmd) -> Result<Reply> {
        self.request(Request { command, key, effect, script: None }).await
    }

    /// The id that the log has now, if it is there.
    pub(crate) async fn current_id(&self) -> Result<Option<String>> {
        let key = self.names.log.as_str();
        let id = self.send(key, Effect::None, cmd("HGET").arg(key).arg("id")).await?;
        id.optional().map(Reply::text).transpose()
    }

    /// The command that runs `script`, with its first key. A Cluster must be told all the keys.
    fn evaluation(&self, script: &Script, name: &str) -> (String, Cmd) {
        let (keys, mut command) = (self.names.keys(name), cmd("EVALSHA"));
        command.arg(&script.hash).arg(keys.len()).arg(&keys[..]);
        let [first, ..] = keys;
        (first, command)
    }

    async fn evaluate(&self, script: &Script, key: &str, command: &Cmd) -> Result<Reply> {
        let request = Request { command, key, effect: script.effect, script: Some(&script.source) };
        self.request(request).await
    }

    async fn request(&self, request: Request<'_>) -> Result<Reply> {
        let prefix = &self.names.prefix;
        let remedy = || {
            format!(
                "the user's ACL rule needs `~{prefix}* &{prefix}*`, and the commands that Rheo's \
                 manual lists"
            )
        };
        self.connection.send(request).await.map_err(|error| error::with_rights(error, remedy))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database")
            .field("server", &self.connection.name())
            .field("prefix", &self.names.prefix)
            .finish_non_exhaustive()
    }
}

impl Call<'_> {
    pub(crate) fn arg(mut self, value: impl ToRedisArgs) -> Self {
        self.command.arg(value);
        self
    }

    pub(crate) fn args(self, values: impl IntoIterator<Item: ToRedisArgs>) -> Self {
        values.into_iter().fold(self, Self::arg)
    }

    /// Adds the two bounds of `span`.
    pub(crate) fn span(self, span: &Span) -> Self {
        self.args(span.bounds())
    }

    pub(crate) async fn run(self) -> Result<Reply> {
        let Self { db, script, stream, key, command } = self;
        let error = match db.evaluate(script, &key, &command).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        Err(match error.kind() {
            ErrorKind::Diverged => error::diverged(stream, error::evidence(&error)),
            ErrorKind::NotFound => match db.current_id().await? == db.id {
                true => stream.gone(),
                false => error::diverged(stream, "Redis has lost the whole log"),
            },
            _ => error,
        })
    }
}
