//! Throwaway Redis and NATS servers.

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::Signal;

use super::process::{Daemon, Scratch, free_port};

#[derive(Debug)]
pub(crate) struct Broker {
    // Declared first, so that the server ends before its files go.
    _daemon: Daemon,
    _home: Scratch,
    port: u16,
}

impl Broker {
    /// Redis as it ships, but for `settings`.
    pub(crate) async fn redis(settings: &[&str]) -> Result<Self> {
        let mut command = Command::new(find("redis-server", "RHEO_TEST_REDIS_BIN")?);
        command.args(["--bind", "127.0.0.1"]).args(settings);
        Self::start(command, "redis", "Ready to accept connections").await
    }

    /// NATS as it ships, with JetStream on.
    pub(crate) async fn nats() -> Result<Self> {
        let mut command = Command::new(find("nats-server", "RHEO_TEST_NATS_BIN")?);
        command.args(["--addr", "127.0.0.1", "--jetstream", "--store_dir", "."]);
        Self::start(command, "nats", "Server is ready").await
    }

    /// Its host and port.
    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    async fn start(mut command: Command, name: &str, ready: &str) -> Result<Self> {
        let (home, port) = (Scratch::new(name), free_port());
        command.current_dir(home.path()).args(["--port", &port.to_string()]);
        let mut daemon = Daemon::spawn(command, home.path().join("log"), Signal::SIGKILL);
        daemon.says(ready).await.map_err(|log| anyhow!("{name} did not start:\n{log}"))?;
        Ok(Self { _daemon: daemon, _home: home, port })
    }
}

/// `program` in the folder that `variable` names, else on `PATH`, else where Debian puts servers.
fn find(program: &str, variable: &str) -> Result<PathBuf> {
    let folders: Vec<PathBuf> = match env::var_os(variable).filter(|folder| !folder.is_empty()) {
        Some(folder) => vec![folder.into()],
        None => {
            let path = env::var_os("PATH").unwrap_or_default();
            env::split_paths(&path).chain(["/usr/sbin".into()]).collect()
        }
    };
    let found = folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file());
    let found = found.with_context(|| {
        format!("`{program}` was not found. Install it, or set {variable} to its directory")
    })?;
    // The server starts in another folder.
    Ok(std::path::absolute(found)?)
}
