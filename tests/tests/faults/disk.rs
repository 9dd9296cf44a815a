//! A disk that can be made full: a tmpfs, in a mount namespace that ends with the run.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use libtest_mimic::Failed;
use nix::unistd::Uid;
use rheo_tests::{
    servers::{Scratch, shared::given},
    wait::until,
};

/// Set to `off`, it leaves the full disk out, and keeps the databases on the ordinary one.
const SWITCH: &str = "RHEO_FAULTS_FULL_DISK";
/// Where the process that is inside the namespace has its disk.
const INSIDE: &str = "RHEO_FAULTS_MOUNT";
/// A tmpfs takes only the memory that its files need.
const ROOMY: &str = "size=90%";

/// The file system of this process's temporary directory, where the launchers keep their data.
#[derive(Debug)]
pub(crate) struct Disk(PathBuf);

impl Disk {
    /// Runs the test called `name` again in a new namespace, and there calls `body`.
    pub(crate) fn around(name: &str, body: impl FnOnce(Option<Self>)) -> Result<(), Failed> {
        let inside = given(INSIDE).map(|path| Self(path.into()));
        if inside.is_some() || given(SWITCH).is_some_and(|switch| switch == "off") {
            body(inside);
            return Ok(());
        }
        let point = Scratch::new("disk");
        let refusal = match with_tmpfs(point.path()).arg("true").output() {
            Ok(output) if output.status.success() => None,
            Ok(output) => Some(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
            Err(error) => Some(error.to_string()),
        };
        if let Some(why) = refusal {
            return Err(format!(
                "cannot mount a tmpfs to fill ({why}). That takes Linux, `unshare`, and root or \
                 user namespaces; set {SWITCH}=off to run every other fault"
            )
            .into());
        }
        let mut run = with_tmpfs(point.path());
        run.arg(env::current_exe()?).args(["--exact", name]);
        let output = run.stderr(std::io::stderr()).output()?;
        match output.status.success() {
            true => Ok(()),
            false => Err(String::from_utf8_lossy(&output.stdout).into()),
        }
    }

    /// Shrinks the disk to what is on it.
    pub(crate) async fn fill(&self) {
        // It refuses if its files have grown since they were measured, so each try leaves more room.
        let mut room = 0;
        until("the disk to shrink", async || {
            let df = Command::new("df").args(["-k", "--output=used"]).arg(&self.0).output();
            let report = String::from_utf8(df.unwrap().stdout).unwrap();
            let used: u64 = report.split_whitespace().last().unwrap().parse().unwrap();
            room += 16;
            self.remount(&format!("size={}k", used + room))
        })
        .await;
    }

    pub(crate) fn free(&self) {
        assert!(self.remount(ROOMY), "the disk would not grow");
    }

    fn remount(&self, size: &str) -> bool {
        let mut mount = Command::new("mount");
        mount.args(["--options-mode=ignore", "-o", &format!("remount,{size}")]).arg(&self.0);
        mount.output().unwrap().status.success()
    }
}

/// A command that runs its further arguments with a tmpfs at `point`.
fn with_tmpfs(point: &Path) -> Command {
    let mut command = Command::new("unshare");
    if !Uid::effective().is_root() {
        // The user stays who they are, since Postgres refuses to run as root.
        command.args(["--user", "--map-current-user", "--keep-caps"]);
    }
    let script = format!(r#"mount -t tmpfs -o {ROOMY} rheo "${INSIDE}" && exec "$@""#);
    command.args(["--mount", "sh", "-c", &script, "sh"]).env(INSIDE, point).env("TMPDIR", point);
    command
}
