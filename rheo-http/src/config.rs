//! The configuration file of `rheo serve`.

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use rheo_core::{Error, Log, Result};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::{
    Api, Hook, Limits, Push, Right, Scheme, Token,
    forms::{Order, Seconds},
    problem::{in_plain_words, invalid},
};

/// Tokens, hooks, pushes and limits, from the file that `docs/http.md` and `docs/http-api.md`
/// describe. The default has none of the first three.
#[derive(Debug, Default)]
pub struct Config {
    tokens: Vec<Token>,
    hooks: Vec<(String, Hook)>,
    /// Each with its stream and its group.
    pushes: Vec<(String, String, Push)>,
    limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    tokens: BTreeMap<String, TokenTable>,
    hooks: BTreeMap<String, HookTable>,
    push: BTreeMap<String, PushTable>,
    limits: LimitsTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct TokenTable {
    token_env: String,
    allow: Vec<Right>,
    streams: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct HookTable {
    stream: String,
    verify: Scheme,
    secrets_env: Vec<String>,
    key_field: Option<String>,
    #[serde(default)]
    headers: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct PushTable {
    stream: String,
    url: String,
    secrets_env: Vec<String>,
    order: Option<Order>,
    concurrency: Option<NonZeroUsize>,
    timeout_seconds: Option<Seconds>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct LimitsTable {
    body_bytes: Option<NonZeroUsize>,
    buffer_bytes: Option<NonZeroUsize>,
    connections: Option<NonZeroUsize>,
    client_timeout_seconds: Option<Seconds>,
}

/// Gives the value of an environment variable.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Config {
    /// Reads the TOML in `text`. It names secrets by environment variables, which `variable` looks up.
    ///
    /// # Errors
    /// [`Invalid`](rheo_core::ErrorKind::Invalid), with the line or the table that is at fault.
    pub fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        Self::build(File::read(text)?, &variable)
    }

    /// As [`parse`](Self::parse), for a [read-only](Api::read_only) API. It leaves out the hooks and
    /// the pushes, so their secrets need not be set.
    ///
    /// # Errors
    /// As for [`parse`](Self::parse).
    pub fn parse_read_only(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let File { tokens, limits, .. } = File::read(text)?;
        Self::build(File { tokens, limits, ..File::default() }, &variable)
    }

    fn build(file: File, variable: Variables<'_>) -> Result<Self> {
        let limits = file.limits.build().map_err(|why| within("limits", &why))?;
        let mut config = Self { limits, ..Self::default() };
        for (name, table) in file.tokens {
            let token = table.build(variable, &config.tokens);
            config.tokens.push(token.map_err(|why| within(&format!("tokens.{name}"), &why))?);
        }
        for (name, table) in file.hooks {
            let hook =
                table.build(variable).map_err(|why| within(&format!("hooks.{name}"), &why))?;
            config.hooks.push((name, hook));
        }
        for (name, table) in file.push {
            let push =
                table.build(variable).map_err(|why| within(&format!("push.{name}"), &why))?;
            config.pushes.push((table.stream, name, push));
        }
        Ok(config)
    }

    /// The API of `log`, with these tokens, hooks and limits.
    pub fn api(&self, log: Log) -> Api {
        let api = self.tokens.iter().cloned().fold(Api::new(log).limits(self.limits), Api::token);
        self.hooks.iter().fold(api, |api, (name, hook)| api.hook(name, hook.clone()))
    }

    /// Creates the pushes' missing streams and groups. [`push`](Self::push) does so too, but this finds
    /// a mistake before you announce that the server is ready.
    ///
    /// # Errors
    /// [`Conflict`](rheo_core::ErrorKind::Conflict) if a group has another order than its push, or any
    /// other lasting fault. An outage of the database is left for `push` to ride out.
    pub async fn set_up_pushes(&self, log: &Log) -> Result<()> {
        for (stream, group, push) in &self.pushes {
            match push.set_up(log, stream, group).await {
                Err(error) if error.is_transient() => break,
                done => done.map_err(|why| within(&format!("push.{group}"), &why))?,
            }
        }
        Ok(())
    }

    /// [Runs](Push::run) every push until `stop` is cancelled. A push whose group is deleted waits
    /// until somebody creates the group again.
    ///
    /// # Errors
    /// Any other fault that ends a push. That cancels `stop`, so that the process ends and is noticed.
    pub async fn push(&self, log: &Log, stop: &CancellationToken) -> Result<()> {
        let runs = self.pushes.iter().cloned().map(|(stream, group, push)| {
            let (log, stop) = (log.clone(), stop.clone());
            async move {
                push.keep_running(&log, &stream, &group, &stop).await.map_err(|error| {
                    stop.cancel();
                    within(&format!("push.{group}"), &error)
                })
            }
        });
        runs.collect::<tokio::task::JoinSet<_>>().join_all().await.into_iter().collect()
    }
}

impl File {
    fn read(text: &str) -> Result<Self> {
        let toml = toml::Deserializer::parse(text).map_err(|why| unreadable(text, &why, "it"))?;
        serde_path_to_error::deserialize(toml)
            .map_err(|why| unreadable(text, why.inner(), &why.path().to_string()))
    }
}

/// The library's own message quotes the line and the wrong value, where somebody may have put a secret.
fn unreadable(text: &str, error: &toml::de::Error, setting: &str) -> Error {
    let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
    let line = before.split(|&byte| byte == b'\n').count();
    let message = in_plain_words(error.message());
    let quotes_value = ["invalid type", "invalid value", "unknown variant"]
        .iter()
        .any(|start| message.starts_with(*start));
    match message.rsplit_once(", expected ").filter(|_| quotes_value) {
        Some((_, wanted)) => invalid(format!("line {line}: {setting} must be {wanted}")),
        None => invalid(format!("line {line}: {message}")),
    }
}

fn within(table: &str, error: &Error) -> Error {
    error.reworded(error.kind(), format!("[{table}]: {error}"))
}

fn secret(variable: Variables<'_>, name: &str) -> Result<String> {
    let is_name =
        name.bytes().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_');
    variable(name).filter(|value| !value.trim().is_empty()).ok_or_else(|| match is_name {
        true => invalid(format!("the environment variable {name} is not set")),
        false if name.starts_with('$') => {
            invalid("give the name of the environment variable without a $ in front")
        }
        false => {
            invalid("give the name of an environment variable that is set, and not the secret")
        }
    })
}

fn secrets(variable: Variables<'_>, names: &[String]) -> Result<Vec<String>> {
    names.iter().map(|name| secret(variable, name)).collect()
}

fn timeout(given: Option<Seconds>) -> Result<Option<Duration>> {
    match given.map(|seconds| seconds.0) {
        Some(length) if length.is_zero() || length > Duration::from_hours(24) => {
            Err(invalid("a timeout must be more than 0, and at most a day"))
        }
        length => Ok(length),
    }
}

impl TokenTable {
    fn build(self, variable: Variables<'_>, others: &[Token]) -> Result<Token> {
        let token = Token::new(&secret(variable, &self.token_env)?, self.allow.iter().copied())?;
        if self.allow.is_empty() {
            return Err(invalid("allow is empty; give append, read, consume or admin"));
        }
        if self.streams.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid("streams is empty; name some, or leave it out for every stream"));
        }
        if others.iter().any(|other| other.has_secret_of(&token)) {
            return Err(invalid("another token has the same secret"));
        }
        Ok(self.streams.into_iter().fold(token, Token::streams))
    }
}

impl HookTable {
    fn build(self, variable: Variables<'_>) -> Result<Hook> {
        let hook = Hook::new(self.stream, self.verify, secrets(variable, &self.secrets_env)?)?;
        let hook = self.key_field.as_deref().into_iter().fold(hook, Hook::key_field);
        self.headers.iter().try_fold(hook, |hook, name| hook.keep_header(name))
    }
}

impl PushTable {
    fn build(&self, variable: Variables<'_>) -> Result<Push> {
        let mut push = Push::new(&self.url, secrets(variable, &self.secrets_env)?)?;
        push = self.order.into_iter().fold(push, |push, order| push.order(order.into()));
        push = self.concurrency.into_iter().fold(push, |push, most| push.concurrency(most.get()));
        Ok(timeout(self.timeout_seconds)?.into_iter().fold(push, Push::timeout))
    }
}

impl LimitsTable {
    fn build(self) -> Result<Limits> {
        let usual = Limits::default();
        Ok(Limits {
            body_bytes: self.body_bytes.map_or(usual.body_bytes, NonZeroUsize::get),
            buffer_bytes: self.buffer_bytes.map_or(usual.buffer_bytes, NonZeroUsize::get),
            connections: self.connections.map_or(usual.connections, NonZeroUsize::get),
            client_timeout: timeout(self.client_timeout_seconds)?.unwrap_or(usual.client_timeout),
        })
    }
}
