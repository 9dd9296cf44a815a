//! What a URL means.

use std::{env, ffi::OsStr, sync::Arc};

use rheo_tests::servers::{Authority, Postgres};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio::process::Command;

/// Runs one of this file's ignored tests in a new process, with only these variables, and returns
/// what it printed.
async fn in_new_process(test: &str, variables: &[(&str, impl AsRef<OsStr>)]) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &format!("postgres::urls::{test}"), "--ignored", "--nocapture"]);
    child.env_clear().envs(variables.iter().map(|(name, value)| (name, value)));
    let output = child.kill_on_drop(true).output().await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(printed.contains("1 passed"), "{printed}{complaints}");
    printed
}

#[tokio::test]
async fn two_tls_providers_cause_no_panic_and_the_applications_choice_stands() {
    let (mut server, authority) = (Postgres::start().await, Authority::new().await);
    server.serve_tls(&authority).await;
    let url = format!("{}?sslrootcert={}", server.url(), authority.root().display());
    for test in ["a_process_that_chooses_no_provider", "a_process_that_chooses_its_provider"] {
        in_new_process(test, &[("URL", &url)]).await;
    }
}

#[tokio::test]
#[ignore = "another test runs it, in a process of its own"]
async fn a_process_that_chooses_no_provider() {
    let log = rheo_postgres::connect(env::var("URL").unwrap() + "&sslmode=verify-ca").await;
    let query = sqlx::query_scalar("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
    let encrypted: bool = query.fetch_one(log.unwrap().pool()).await.unwrap();
    assert!(encrypted);
}

#[tokio::test]
#[ignore = "another test runs it, in a process of its own"]
async fn a_process_that_chooses_its_provider() {
    let url = env::var("URL").unwrap();
    let by_name = url.replace("127.0.0.1", "localhost");
    rheo_postgres::connect(by_name + "&sslmode=verify-full").await.unwrap();
    aws_lc_rs::default_provider().install_default().expect("the choice was taken away");
    let chosen = CryptoProvider::get_default().unwrap();
    rheo_postgres::connect(url + "&sslmode=verify-ca").await.unwrap();
    assert!(Arc::ptr_eq(chosen, CryptoProvider::get_default().unwrap()));
}
