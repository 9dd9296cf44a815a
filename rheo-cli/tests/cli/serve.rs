//! `rheo serve`. What the routes do is tested in `rheo-http`.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
};

use nix::sys::signal::Signal;

use crate::harness::{Rheo, Running};

const TOKEN: &str = "hunter2-hunter2-hunter2";
const SECRET: &str = "whsec_bmV4dA==";

/// The whole answer to a request with no body.
pub(crate) fn ask(url: &str, line: &str, token: &str) -> String {
    let mut connection = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let head = format!("{line} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n");
    connection.write_all(format!("{head}connection: close\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    connection.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn it_serves_with_its_tokens_and_metrics_until_sigterm() {
    let rheo = Rheo::with_events(1);
    rheo.one("group create s g");
    fs::write(rheo.path("rheo.toml"), "[tokens.a]\ntoken_env = 'TOKEN'\nallow = ['admin']")
        .unwrap();
    let mut command = rheo.command("serve --listen 127.0.0.1:0 --config rheo.toml");
    let mut server = Running::new(command.env("TOKEN", TOKEN).env("RHEO_LOG", "rheo=trace"));
    let url = server.next_line()["url"].as_str().unwrap().to_owned();

    assert!(ask(&url, "GET /metrics", "hunter").starts_with("HTTP/1.1 401"));
    assert!(ask(&url, "POST /v1/streams/s/groups/g/receive", TOKEN).contains("\"receipt\""));
    assert!(ask(&url, "POST /v1/hooks/misspelt", "none").starts_with("HTTP/1.1 404"));
    let metrics = ask(&url, "GET /metrics", TOKEN);
    assert!(metrics.contains("rheo_webhook_refusals_total{"), "{metrics}");
    assert!(metrics.contains(r#"rheo_claimed_total{stream="s",group="g"} 1"#), "{metrics}");

    server.signal(Signal::SIGTERM);
    let ended = server.wait();
    assert!(ended.status == Some(0) && !ended.stderr.contains("hunter"), "{ended:?}");
    assert_eq!(rheo.one("pending s g")["consumer"], "receipt");
}

#[test]
fn it_warns_when_it_refuses_connections() {
    let rheo = Rheo::new();
    fs::write(rheo.path("rheo.toml"), "[limits]\nconnections = 1").unwrap();
    let mut command = rheo.command("serve --listen 127.0.0.1:0 --config rheo.toml");
    let mut server = Running::new(command.env("RHEO_LOG", "rheo=warn"));
    let url = server.next_line()["url"].as_str().unwrap().to_owned();

    let held = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    assert!(ask(&url, "GET /healthz", "none").starts_with("HTTP/1.1 429"));
    drop(held);
    server.signal(Signal::SIGTERM);
    let ended = server.wait();
    assert!(ended.stderr.contains("connections are being refused"), "{ended:?}");
}

#[test]
fn it_refuses_to_start_where_it_should_not() {
    let rheo = Rheo::new();
    rheo.run("serve --read-only --listen 127.0.0.1:0").fails(1, &["rheo.db"]);
    rheo.run("serve --config none.toml").fails(1, &["none.toml"]);
    assert!(!rheo.path("rheo.db").exists());
    rheo.run("serve --listen 0.0.0.0:0").fails(1, &["tokens", "--behind-proxy"]);
}

/// Configures a push in strict order from the group `g` to a new endpoint, whose URL holds a secret.
fn configure_push(rheo: &Rheo) -> TcpListener {
    let endpoint = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hunter2?key=hunter2", endpoint.local_addr().unwrap());
    let text = format!("[push.g]\nstream='s'\nurl='{url}'\nsecrets_env=['SECRET']\norder='strict'");
    fs::write(rheo.path("rheo.toml"), text).unwrap();
    endpoint
}

#[test]
fn a_failing_push_is_logged_once_and_without_its_url() {
    let rheo = Rheo::with_events(1);
    let endpoint = configure_push(&rheo);
    let mut command = rheo.command("serve --listen 127.0.0.1:0 --config rheo.toml");
    let server = Running::new(command.env("SECRET", SECRET));
    for connection in endpoint.incoming().take(2) {
        let mut connection = connection.unwrap();
        connection.read_exact(&mut [0]).unwrap();
        connection.write_all(b"HTTP/1.1 501 No\r\nconnection: close\r\n\r\n").unwrap();
        connection.shutdown(Shutdown::Write).unwrap();
        connection.read_to_end(&mut Vec::new()).unwrap();
    }
    drop(endpoint);
    server.signal(Signal::SIGTERM);
    let ended = server.wait();
    assert_eq!(ended.stderr.matches("a push failed").count(), 1, "{ended:?}");
    assert!(ended.stderr.contains("answered 501") && !ended.stderr.contains("hunter"), "{ended:?}");
}

#[test]
fn it_is_never_ready_if_a_push_conflicts_with_its_group() {
    let rheo = Rheo::with_events(1);
    rheo.one("group create s g --order key");
    let _endpoint = configure_push(&rheo);
    let mut command = rheo.command("serve --listen 127.0.0.1:0 --config rheo.toml");
    let ended = Running::new(command.env("SECRET", SECRET)).wait();
    ended.fails(1, &["[push.g]", "order"]);
    assert_eq!(ended.stdout, "");
}

#[test]
fn a_read_only_server_needs_no_secret_of_a_hook_or_a_push() {
    let rheo = Rheo::with_events(1);
    let _endpoint = configure_push(&rheo);
    let hook = "\n[hooks.a]\nstream='s'\nverify='github'\nsecrets_env=['SECRET']";
    fs::write(rheo.path("rheo.toml"), rheo.read("rheo.toml") + hook).unwrap();
    let mut command = rheo.command("serve --read-only --listen 127.0.0.1:0 --config rheo.toml");
    let mut server = Running::new(command.env_remove("SECRET"));
    let url = server.next_line()["url"].as_str().unwrap().to_owned();
    assert!(ask(&url, "POST /v1/hooks/a", "none").contains("read-only"));
    assert!(ask(&url, "GET /v1/streams/s/groups/g", "none").starts_with("HTTP/1.1 404"));
}
