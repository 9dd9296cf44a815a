//! A throwaway PgBouncer in front of a Postgres server.

use std::{fs, process::Command};

use nix::{sys::signal::Signal, unistd::Uid};

use super::{
    Postgres, pgbouncer_bin,
    process::{Daemon, Scratch, free_port},
};

/// PgBouncer in transaction mode, set up as the manual says.
#[derive(Debug)]
pub struct PgBouncer {
    _daemon: Daemon,
    _home: Scratch,
    port: u16,
}

impl PgBouncer {
    /// Starts one with so few connections to `server` that clients keep changing theirs.
    pub async fn start(server: &Postgres) -> Self {
        let (home, port) = (Scratch::new("pgbouncer"), free_port());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\nmax_prepared_statements = 200\n\
             default_pool_size = 8\nserver_round_robin = 1\nmax_client_conn = 900\n",
            server.address().port()
        );
        let file = home.path().join("pgbouncer.ini");
        fs::write(&file, settings).unwrap();
        let bin = pgbouncer_bin().unwrap_or_else(|why| panic!("{why}"));
        let mut command = Command::new(bin.join("pgbouncer"));
        // It refuses to run as root.
        command.args(Uid::effective().is_root().then_some("--user=nobody")).arg(file);
        let mut daemon = Daemon::spawn(command, home.path().join("log"), Signal::SIGQUIT);
        let started = daemon.says("process up").await;
        started.unwrap_or_else(|log| panic!("PgBouncer 1.21 or later did not start:\n{log}"));
        Self { _daemon: daemon, _home: home, port }
    }

    /// The URL of the database `postgres`, as Rheo takes it.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres?rheo_listen=false", self.port)
    }
}
