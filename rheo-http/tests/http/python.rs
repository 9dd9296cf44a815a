//! Runs `python/clients.py`, which uses libraries that others wrote.

use std::{env, fs, path::Path, process::Stdio, sync::LazyLock};

use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python");

/// An interpreter that has the libraries. They are installed once, under Cargo's target folder.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    env::var("RHEO_TEST_PYTHON").unwrap_or_else(|_| {
        let home = concat!(env!("CARGO_TARGET_TMPDIR"), "/python");
        let (python, list) = (format!("{home}/bin/python"), format!("{FOLDER}/requirements.txt"));
        let installed = Path::new(home).join("requirements.txt");
        if fs::read(&installed).ok() != fs::read(&list).ok() {
            let run = |program: &str, arguments: &[&str]| {
                let status = std::process::Command::new(program).args(arguments).status();
                assert!(status.is_ok_and(|it| it.success()), "{program} {arguments:?} failed");
            };
            run("python3", &["-m", "venv", home]);
            run(&python, &["-m", "pip", "install", "--quiet", "--requirement", &list]);
            fs::copy(list, installed).unwrap();
        }
        python
    })
});

/// What the function `job` returns for `input`.
pub(crate) async fn client(job: &str, input: Value) -> Value {
    let mut command = Command::new(&*PYTHON);
    command.args([&format!("{FOLDER}/clients.py"), job]).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
