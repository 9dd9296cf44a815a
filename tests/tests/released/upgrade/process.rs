//! Runs one version of the `rheo` command on a test's database.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rheo_tests::{servers::shared::given, wait::until_some};
use serde_json::Value;

/// A `rheo` program, with the database and the directory that it works in.
pub(super) struct Rheo {
    program: String,
    url: String,
    home: PathBuf,
}

/// A running command, whose output goes to `NAME.out` and `NAME.err`. Dropping it kills it.
pub(super) struct Process {
    name: String,
    child: Child,
    home: PathBuf,
}

impl Rheo {
    /// The program that the environment's `variable` names.
    pub(super) fn new(variable: &str, url: &str, home: &Path) -> Self {
        let program = given(variable).expect("run this test with `tests/run --upgrade COMMIT`");
        Self { program, url: url.into(), home: home.into() }
    }

    pub(super) fn start(&self, name: &str, arguments: &str) -> Process {
        let file = |ending| File::create(self.home.join(format!("{name}.{ending}"))).unwrap();
        let mut command = Command::new(&self.program);
        command.args(arguments.split(' ')).env("RHEO_DB", &self.url).current_dir(&self.home);
        command.stdin(Stdio::piped()).stdout(file("out")).stderr(file("err"));
        Process { name: name.into(), child: command.spawn().unwrap(), home: self.home.clone() }
    }

    /// The output of a command that must succeed.
    pub(super) async fn text(&self, arguments: &str) -> String {
        let mut process = self.start("command", arguments);
        assert_eq!(process.wait().await, Some(0), "rheo {arguments}: {}", process.stderr());
        process.stdout()
    }

    pub(super) async fn lines(&self, arguments: &str) -> Vec<Value> {
        json_lines(&self.text(arguments).await)
    }

    /// One member of a group's lag.
    pub(super) async fn lag(&self, group: &str, member: &str) -> u64 {
        self.lines(&format!("lag s {group}")).await[0][member].as_u64().unwrap()
    }
}

impl Process {
    /// Writes to its stdin. Whether it took the lines shows when it ends.
    pub(super) fn feed(&mut self, lines: &str) {
        self.child.stdin.as_mut().unwrap().write_all(lines.as_bytes()).ok();
    }

    pub(super) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub(super) fn assert_running(&mut self, when: &str) {
        assert!(self.is_running(), "{} has stopped {when}: {}", self.name, self.stderr());
    }

    pub(super) fn terminate(&mut self) {
        if self.is_running() {
            kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM).unwrap();
        }
    }

    /// Ends its input, and waits for it to succeed.
    pub(super) async fn succeeds(&mut self) {
        assert_eq!(self.wait().await, Some(0), "{}: {}", self.name, self.stderr());
    }

    /// Ends its input, and says whether it succeeds. It may fail only by refusing a newer format.
    pub(super) async fn succeeds_or_asks_for_an_upgrade(&mut self) -> bool {
        let (status, stderr) = (self.wait().await, self.stderr());
        let last = stderr.lines().next_back().unwrap_or_default();
        let asks = ["format", "and this Rheo reads", "; upgrade Rheo"].map(|it| last.contains(it));
        let is_clear = status == Some(1) && asks == [true; 3];
        assert!(status == Some(0) || is_clear, "{} ended with {status:?}: {stderr}", self.name);
        !is_clear
    }

    pub(super) fn stdout(&self) -> String {
        fs::read_to_string(self.home.join(format!("{}.out", self.name))).unwrap()
    }

    fn stderr(&self) -> String {
        fs::read_to_string(self.home.join(format!("{}.err", self.name))).unwrap()
    }

    async fn wait(&mut self) -> Option<i32> {
        self.child.stdin = None;
        let what = format!("{} to end", self.name);
        until_some(&what, async || self.child.try_wait().unwrap()).await.code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The JSON Lines of `text`, but for a last one that is still being written.
pub(super) fn json_lines(text: &str) -> Vec<Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}
