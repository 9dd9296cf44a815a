//! Processes and directories that never outlive the test.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::wait::until_some;

/// A shell that runs a script if this process ends first.
///
/// Destructors do not run for a static, on Ctrl-C or after `kill -9`, but the system always closes
/// the pipe that the shell is reading.
#[derive(Debug)]
struct Janitor(Child);

impl Janitor {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "janitor"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Self(shell.expect("cannot run sh"))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary directory that is removed however the process ends.
#[derive(Debug)]
pub struct Scratch {
    dir: tempfile::TempDir,
    _janitor: Janitor,
}

impl Scratch {
    /// Makes an empty directory whose name starts with `rheo-{purpose}-`.
    pub fn new(purpose: &str) -> Self {
        let dir = tempfile::Builder::new().prefix(&format!("rheo-{purpose}-")).tempdir().unwrap();
        // A server that is still on its way out can write a file after the first pass.
        let janitor = Janitor::new(r#"for _ in 1 2 3; do rm -rf "$1"; sleep 1; done"#, dir.path());
        Self { dir, _janitor: janitor }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

/// A server's process.
#[derive(Debug)]
pub(super) struct Daemon {
    child: Child,
    log: PathBuf,
    /// The signal that ends it at once.
    quit: Signal,
    _janitor: Janitor,
}

impl Daemon {
    /// Runs `command` with its output in a new file at `log`.
    pub(super) fn spawn(mut command: Command, log: PathBuf, quit: Signal) -> Self {
        let file = File::create(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let child = command
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        let script = format!(r#"kill -{} "$1"; kill -CONT "$1""#, quit as i32);
        let janitor = Janitor::new(&script, child.id().to_string());
        Self { child, log, quit, _janitor: janitor }
    }

    pub(super) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().try_into().unwrap())
    }

    /// What it has printed.
    pub(super) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until it prints `words`. If it exits instead, the error is all that it printed.
    pub(super) async fn says(&mut self, words: &str) -> Result<(), String> {
        until_some(&format!("{words:?} in {}", self.log.display()), async || {
            if self.has_exited() {
                return Some(Err(self.log()));
            }
            self.log().contains(words).then_some(Ok(()))
        })
        .await
    }

    /// Sends `signal`, and waits for the exit.
    pub(super) async fn end(mut self, signal: Signal) {
        self.send(signal);
        until_some("a server to exit", async || self.has_exited().then_some(())).await;
    }

    fn send(&mut self, signal: Signal) {
        // Until the child is reaped its id cannot pass to another process.
        if !self.has_exited() {
            let _ = kill(self.pid(), signal);
            // A test may have frozen it.
            let _ = kill(self.pid(), Signal::SIGCONT);
        }
    }

    fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.send(self.quit);
        let _ = self.child.wait();
    }
}

/// A loopback port that is free now, and that this process has not been given before.
///
/// It lies below the range that systems use for outgoing connections, or one of those could take it
/// while its server is down for a restart.
pub(super) fn free_port() -> u16 {
    const FIRST: u32 = 12_000;
    const COUNT: u32 = 20_000;
    static NEXT: AtomicU32 = AtomicU32::new(0);

    let start = std::process::id().wrapping_mul(7919) % COUNT;
    (0..COUNT)
        .map(|_| FIRST + (start + NEXT.fetch_add(1, Ordering::Relaxed)) % COUNT)
        .map(|port| u16::try_from(port).unwrap())
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .expect("no loopback port is free")
}
