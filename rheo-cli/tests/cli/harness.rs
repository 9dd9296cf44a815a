//! Runs `rheo` in a directory of its own, where it finds `rheo.db` by default.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Rheo(TempDir);

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A command that is running. It is killed if the test fails first.
pub(crate) struct Running {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
}

impl Rheo {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a stream `s` of `count` events `{"n":N,"key":"kM"}`, where N is the id and M is N % 3.
    pub(crate) fn with_events(count: u64) -> Self {
        let rheo = Self::new();
        rheo.feed("append s --type t --id-field n --key-field key", numbered(0..count)).lines();
        rheo
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `arguments` are split as a shell would split them.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rheo"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.0.path());
        command.env_remove("RHEO_DB").env_remove("RHEO_SOURCE").env_remove("RHEO_LOG");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn start(&self, arguments: &str) -> Running {
        Running::new(&mut self.command(arguments))
    }

    pub(crate) fn run(&self, arguments: &str) -> Ended {
        self.feed(arguments, "")
    }

    pub(crate) fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ended {
        let mut running = self.start(arguments);
        let (mut stdin, input) = (running.child.stdin.take().unwrap(), input.as_ref());
        thread::scope(|scope| {
            // A command that fails stops reading.
            scope.spawn(move || stdin.write_all(input).ok());
            running.wait()
        })
    }

    /// The one line of a command that must succeed.
    #[track_caller]
    pub(crate) fn one(&self, arguments: &str) -> Value {
        self.run(arguments).line()
    }

    /// The lines of a command that must succeed.
    #[track_caller]
    pub(crate) fn lines(&self, arguments: &str) -> Vec<Value> {
        self.run(arguments).lines()
    }
}

impl Running {
    pub(crate) fn new(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { stdout: child.stdout.take().map(BufReader::new), child }
    }

    pub(crate) fn write(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub(crate) fn next_line(&mut self) -> Value {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    pub(crate) fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    pub(crate) fn close_stdout(&mut self) {
        self.stdout = None;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Reads the rest of its output, and waits for its end. Its stdin stays open.
    pub(crate) fn wait(mut self) -> Ended {
        let (stdout, stderr) = (self.stdout.take(), self.child.stderr.take());
        let [stdout, stderr] = [read_apart(stdout), read_apart(stderr)];
        until("the command ends", || self.has_ended());
        let status = self.child.wait().unwrap().code();
        Ended { status, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
    }
}

fn read_apart(pipe: Option<impl Read + Send + 'static>) -> thread::JoinHandle<String> {
    thread::spawn(|| pipe.map(|pipe| std::io::read_to_string(pipe).unwrap()).unwrap_or_default())
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn lines(&self) -> Vec<Value> {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        whole_lines(&self.stdout)
    }

    #[track_caller]
    pub(crate) fn line(&self) -> Value {
        let mut lines = self.lines();
        assert_eq!(lines.len(), 1, "{self:?}");
        lines.remove(0)
    }

    /// Checks the exit status, and that the message has each of `words`.
    #[track_caller]
    pub(crate) fn fails(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{self:?}");
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in: {}", self.stderr);
        }
    }
}

/// The JSON Lines of `text`, but for a last one that was cut short.
pub(crate) fn whole_lines(text: &str) -> Vec<Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(crate) fn numbered(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|n| format!("{{\"n\":{n},\"key\":\"k{}\"}}\n", n % 3)).collect()
}

/// The `n` of each record's payload.
pub(crate) fn numbers(records: &[Value]) -> Vec<u64> {
    records.iter().map(|record| record["payload"]["n"].as_u64().unwrap()).collect()
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
