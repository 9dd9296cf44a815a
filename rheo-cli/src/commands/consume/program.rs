//! One run of the user's program on one record.

use std::{
    ffi::OsString,
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, Command},
    time::timeout,
};

use crate::output::text;

/// `EX_DATAERR` of sysexits.h: the input was wrong, and trying again will not mend it.
const REJECT: i32 = 65;
/// Bytes kept from the end of the program's stderr. A reason holds 512.
const STDERR_BYTES: usize = 400;
/// How long stderr is read after the program has ended. A child of its own may keep it open.
const STDERR_LINGER: Duration = Duration::from_millis(100);

/// How a run ended, with the reason if it failed.
#[derive(Debug)]
pub(super) enum Outcome {
    Done,
    Rejected(String),
    Failed { reason: String, by_signal: bool },
}

#[derive(Debug)]
pub(super) struct Program {
    pub(super) name: OsString,
    pub(super) arguments: Vec<OsString>,
    pub(super) timeout: Option<Duration>,
}

impl Program {
    /// Runs it with `line` on its stdin. Cancelling this kills it.
    ///
    /// # Errors
    /// If it cannot be started, which is no fault of the event's.
    pub(super) async fn run(&self, line: Vec<u8>) -> Result<Outcome> {
        let mut running = Running(self.spawn().with_context(|| {
            format!("cannot run {:?}; give a program and its arguments, with no shell", self.name)
        })?);
        let (stdin, mut stderr) = (running.0.stdin.take(), running.0.stderr.take());
        let mut said = Vec::new();
        let mut relay = Box::pin(relay(&mut stderr, &mut said));
        let feed = async move {
            // A program need not read its input. Its exit status alone is the verdict.
            stdin?.write_all(&line).await.ok()
        };
        let mut is_relayed = false;
        let status = tokio::select! {
            status = timeout(self.timeout.unwrap_or(Duration::MAX), running.0.wait()) => status,
            never = async {
                tokio::join!(feed, async {
                    relay.as_mut().await;
                    is_relayed = true;
                });
                std::future::pending().await
            } => never,
        };
        drop(running);
        if !is_relayed {
            timeout(STDERR_LINGER, relay.as_mut()).await.ok();
        }
        drop(relay);
        Ok(match status.ok().transpose()? {
            Some(status) if status.success() => Outcome::Done,
            Some(status) if status.code() == Some(REJECT) => {
                Outcome::Rejected(self.reason(Some(status), &said))
            }
            status => Outcome::Failed {
                reason: self.reason(status, &said),
                // A shell reports its child's signal as a status above 128.
                by_signal: status.is_some_and(|status| status.code().is_none_or(|code| code > 128)),
            },
        })
    }

    fn spawn(&self) -> io::Result<Child> {
        let mut command = Command::new(&self.name);
        command.args(&self.arguments).stdin(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own it does not get the terminal's Ctrl-C, and so can finish its event.
        #[cfg(unix)]
        command.process_group(0);
        command.kill_on_drop(true).spawn()
    }

    /// How it ended, and its last words.
    fn reason(&self, status: Option<ExitStatus>, said: &[u8]) -> String {
        let ending = match status.map(|status| (status, status.code())) {
            Some((_, Some(code))) => format!("exit status {code}"),
            Some((status, None)) => format!("killed by {status}"),
            None => format!("timed out after {}", text::duration(self.timeout.unwrap_or_default())),
        };
        match String::from_utf8_lossy(said).trim().lines().next_back() {
            Some(last) => format!("{ending}: {}", last.trim()),
            None => ending,
        }
    }
}

/// Passes the program's stderr on to ours, and keeps its end.
async fn relay(from: &mut Option<ChildStderr>, said: &mut Vec<u8>) {
    let Some(from) = from else { return };
    let (mut ours, mut buffer) = (tokio::io::stderr(), vec![0; 8 << 10]);
    while let Ok(read @ 1..) = from.read(&mut buffer).await {
        said.extend_from_slice(&buffer[..read]);
        said.drain(..said.len().saturating_sub(STDERR_BYTES));
        // Reading goes on if our stderr has gone, or the program would block on its own.
        ours.write_all(&buffer[..read]).await.ok();
        ours.flush().await.ok();
    }
}

/// Kills a program that has not ended, along with whatever it started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, so it cannot be another process's yet.
        #[cfg(unix)]
        if let Some(id) = self.0.id() {
            use nix::{sys::signal, unistd::Pid};
            signal::killpg(Pid::from_raw(id.cast_signed()), signal::SIGKILL).ok();
        }
    }
}
