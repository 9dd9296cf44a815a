//! Throwaway servers, from the files of `rheo-tests`. Depending on that crate would build its whole
//! suite.

#![allow(dead_code, unreachable_pub, reason = "only a part is needed here")]

#[path = "../../../tests/src/servers/authority.rs"]
mod authority;
#[path = "../../../tests/src/servers/binaries.rs"]
mod binaries;
#[path = "../../../tests/src/servers/postgres.rs"]
mod postgres;
#[path = "../../../tests/src/servers/process.rs"]
mod process;

use std::process::Command;

use authority::Authority;
use binaries::{postgres_bin, redis_bin};
use nix::sys::signal::Signal;
pub(crate) use postgres::Postgres;
use process::{Daemon, Scratch, free_port};

/// A Redis server on loopback that syncs every write. The launcher in `rheo-tests` needs the driver.
pub(crate) struct Redis {
    // Declared first, so that the server ends before its files go.
    daemon: Daemon,
    home: Scratch,
    port: String,
}

impl Redis {
    pub(crate) async fn start() -> Self {
        let (home, port) = (Scratch::new("redis"), free_port().to_string());
        let mut command = Command::new(redis_bin().unwrap().join("redis-server"));
        command.current_dir(home.path()).args(["--bind", "127.0.0.1", "--port", port.as_str()]);
        command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        let mut daemon = Daemon::spawn(command, home.path().join("log"), Signal::SIGKILL);
        daemon.says("Ready to accept connections").await.unwrap();
        Self { daemon, home, port }
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command whose words have no spaces.
    pub(crate) fn run(&self, line: &str) {
        let mut command = Command::new(redis_bin().unwrap().join("redis-cli"));
        command.args(["-e", "-h", "127.0.0.1", "-p", self.port.as_str()]).args(line.split(' '));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    }
}
