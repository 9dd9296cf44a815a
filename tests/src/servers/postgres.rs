//! A throwaway Postgres server.

use std::{
    fs,
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use nix::{
    sys::signal::Signal,
    unistd::{Pid, Uid, User},
};

use super::{
    Authority, postgres_bin,
    process::{Daemon, Scratch, free_port},
};
use crate::wait::{until, until_some};

/// Durability is left as it ships, so that a measurement on this server is a fair one.
const SETTINGS: &[(&str, &str)] = &[
    ("listen_addresses", "127.0.0.1"),
    ("unix_socket_directories", ""),
    // Tests run side by side, and each has several pools.
    ("max_connections", "400"),
    // The default leaves files in /dev/shm after a kill.
    ("dynamic_shared_memory_type", "mmap"),
];

/// A Postgres server on loopback, whose superuser `postgres` needs no password.
#[derive(Debug)]
pub struct Postgres {
    // Declared first, so that the server ends before its files go.
    daemon: Option<Daemon>,
    home: Scratch,
    bin: PathBuf,
    port: u16,
    /// Postgres refuses to run as root, so root runs it as this user.
    owner: Option<User>,
}

impl Postgres {
    /// Starts an empty server.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Starts an empty server with these lines added to its `postgresql.conf`.
    pub async fn start_with(settings: &[(&str, &str)]) -> Self {
        let mut server = Self::unborn();
        let initdb = |locale: &[&str]| {
            let mut command = server.as_owner("initdb");
            command.args(["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8"]);
            command.args(["--no-sync", "--locale=C"]).args(locale);
            run(command)
        };
        // Real databases seldom sort by bytes, and one that does would hide a missing `COLLATE`.
        // ICU can be the default from version 15 on.
        if initdb(&["--locale-provider=icu", "--icu-locale=en-US"]).await.is_err() {
            initdb(&[]).await.unwrap_or_else(|why| panic!("{why}{}", server.hint()));
        }
        server.configure(SETTINGS);
        server.configure(settings);
        server.restart().await;
        server
    }

    /// Turns TLS on, with a new certificate for `localhost` from `authority`, whose certificates
    /// for clients it also takes.
    pub async fn serve_tls(&mut self, authority: &Authority) {
        let (certificate, key) = authority.issue("localhost").await;
        let files =
            [(certificate, "server.crt"), (key, "server.key"), (authority.root(), "ca.crt")];
        for (from, name) in files {
            let to = self.data_dir().join(name);
            fs::copy(from, &to).unwrap();
            if let Some(user) = &self.owner {
                chown(to, Some(user.uid.as_raw()), Some(user.gid.as_raw())).unwrap();
            }
        }
        self.configure(&[("ssl", "on"), ("ssl_ca_file", "ca.crt")]);
        self.restart().await;
    }

    /// Has it listen on a Unix socket too, in the directory that is returned.
    pub async fn serve_socket(&mut self) -> PathBuf {
        self.configure(&[("unix_socket_directories", self.home.path().to_str().unwrap())]);
        self.restart().await;
        self.home.path().to_owned()
    }

    /// Replaces `pg_hba.conf`, and restarts.
    pub async fn admit(&mut self, rules: &str) {
        fs::write(self.data_dir().join("pg_hba.conf"), rules).unwrap();
        self.restart().await;
    }

    /// Starts a copy of this server that follows it.
    pub async fn standby(&self) -> Self {
        let mut standby = Self::unborn();
        let mut copy = standby.as_owner("pg_basebackup");
        copy.args(["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
        copy.args(["-d", &self.url()]);
        run(copy).await.unwrap_or_else(|why| panic!("{why}"));
        standby.restart().await;
        standby
    }

    /// Starts a [standby](Self::standby) that every commit here waits for.
    pub async fn synchronous_standby(&self) -> Self {
        let standby = self.standby().await;
        // The copy must not wait for a standby of its own once it is promoted.
        standby.set("synchronous_standby_names", "").await;
        self.set("synchronous_standby_names", "*").await;
        until("the standby to be synchronous", async || {
            self.sql("SELECT sync_state FROM pg_stat_replication").await == "sync"
        })
        .await;
        standby
    }

    /// Turns a standby into a primary.
    pub async fn promote(&self) {
        // `pg_promote` is a query, which the standby may cancel in order to replay.
        let mut promote = self.as_owner("pg_ctl");
        promote.args(["promote", "-D", "data", "--wait", "--timeout=120"]);
        run(promote).await.unwrap_or_else(|why| panic!("{why}"));
    }

    /// The URL of the database `postgres`, as the superuser. It survives restarts.
    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address())
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// The postmaster's process id.
    pub fn pid(&self) -> Pid {
        self.daemon.as_ref().expect("the server is down").pid()
    }

    /// The data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// The path of a program of the same version, such as `psql`, `pgbench` or `pg_dump`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        self.daemon.as_ref().map(Daemon::log).unwrap_or_default()
    }

    /// Runs `sql` through `psql`, and returns its rows as bare text.
    pub async fn sql(&self, sql: &str) -> String {
        let mut psql = Command::new(self.program("psql"));
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-d", &self.url(), "-c", sql]);
        run(psql).await.unwrap_or_else(|why| panic!("{why}"))
    }

    /// Changes a setting of the running server, and has it reload.
    pub async fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = {}", quoted(value))).await;
        self.sql("SELECT pg_reload_conf()").await;
    }

    /// Shuts down cleanly, as `pg_ctl stop -m fast` does.
    pub async fn stop(&mut self) {
        self.end(Signal::SIGINT).await;
    }

    /// Ends the postmaster with `kill -9`. Its backends follow as soon as they notice.
    pub async fn kill(&mut self) {
        self.end(Signal::SIGKILL).await;
    }

    /// Starts again on the same port and data. A running server is first ended without a
    /// checkpoint, as `pg_ctl restart -m immediate` does.
    pub async fn restart(&mut self) {
        self.end(Signal::SIGQUIT).await;
        let daemon = until_some("Postgres to start", async || {
            let mut postgres = self.as_owner("postgres");
            postgres.args(["-D", "data", "-p", &self.port.to_string()]);
            let mut daemon = Daemon::spawn(postgres, self.home.path().join("log"), Signal::SIGQUIT);
            match daemon.says("database system is ready to accept").await {
                Ok(()) => Some(daemon),
                // The backends of a killed postmaster have yet to exit.
                Err(log) if log.contains("is still in use") => None,
                Err(log) => panic!("Postgres did not start:\n{log}"),
            }
        });
        self.daemon = Some(daemon.await);
    }

    async fn end(&mut self, signal: Signal) {
        if let Some(daemon) = self.daemon.take() {
            daemon.end(signal).await;
        }
    }

    fn unborn() -> Self {
        let bin = postgres_bin().unwrap_or_else(|why| panic!("{why}"));
        let home = Scratch::new("postgres");
        let owner = Uid::effective().is_root().then(|| {
            let user = User::from_name("nobody").unwrap().expect("there is no user `nobody`");
            chown(home.path(), Some(user.uid.as_raw()), Some(user.gid.as_raw())).unwrap();
            user
        });
        Self { daemon: None, home, bin, port: free_port(), owner }
    }

    fn as_owner(&self, program: &str) -> Command {
        let mut command = Command::new(self.program(program));
        // The log is read for its words, so they must be in English.
        command.current_dir(self.home.path()).env("LC_ALL", "C");
        if let Some(user) = &self.owner {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("HOME", self.home.path());
        }
        command
    }

    fn configure(&self, settings: &[(&str, &str)]) {
        let path = self.data_dir().join("postgresql.conf");
        let mut file = fs::OpenOptions::new().append(true).open(path).unwrap();
        for (name, value) in settings {
            writeln!(file, "{name} = {}", quoted(value)).unwrap();
        }
    }

    fn hint(&self) -> String {
        self.owner.as_ref().map_or_else(String::new, |user| {
            let (bin, home) = (self.bin.display(), self.home.path().display());
            format!(
                "\nPostgres runs as `{}`, who must be able to reach {bin} and {home}",
                user.name
            )
        })
    }
}

fn quoted(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

/// What the command printed, or why it failed.
pub(super) async fn run(command: Command) -> Result<String, String> {
    let program = command.get_program().to_owned();
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await;
    let output = output.map_err(|error| format!("cannot run {program:?}: {error}"))?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    } else {
        Err(format!("{program:?} failed: {}", String::from_utf8_lossy(&output.stderr)))
    }
}
