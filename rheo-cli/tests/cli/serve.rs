//! `rheo serve`. What the routes do is tested in `rheo-http`.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use nix::sys::signal::Signal;

use crate::harness::{Rheo, Running};

/// The whole answer to a request with no body.
fn ask(url: &str, line: &str, token: &str) -> String {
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
    let mut server = Running::new(command.env("TOKEN", "hunter2").env("RHEO_LOG", "rheo=trace"));
    let url = server.next_line()["url"].as_str().unwrap().to_owned();

    assert!(ask(&url, "GET /metrics", "hunter").starts_with("HTTP/1.1 401"));
    assert!(ask(&url, "POST /v1/streams/s/groups/g/receive", "hunter2").contains("\"receipt\""));
    assert!(ask(&url, "POST /v1/hooks/misspelt", "none").starts_with("HTTP/1.1 404"));
    let metrics = ask(&url, "GET /metrics", "hunter2");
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
