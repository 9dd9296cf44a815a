//! The manual's `curl` session, its Python worker and its configuration file, as they are printed.

use std::{net::SocketAddr, process::Stdio};

use rheo_core::Event;
use rheo_http::Config;
use serde_json::{Value, json};
use tokio::{
    io::{self, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::{
    harness::{Database, SECRET},
    wait::{until, within},
};

const GUIDE: &str = include_str!("../../../docs/http.md");
const REFERENCE: &str = include_str!("../../../docs/http-api.md");

tests![the_curl_session_appends_receives_and_acks, the_python_worker_acks_and_retries];

/// The first block of code in `language` that has `word`, in the guide or else in the reference.
pub(crate) fn block(language: &str, word: &str) -> &'static str {
    let parts = GUIDE.split("```").chain(REFERENCE.split("```"));
    let mut blocks = parts.filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n'));
    blocks.find(|block| block.contains(word)).unwrap()
}

fn program(interpreter: &str, code: &str, server: SocketAddr) -> Command {
    let mut command = Command::new(interpreter);
    command.args(["-c", &code.replace("127.0.0.1:8080", &server.to_string())]);
    command.env("no_proxy", "127.0.0.1").stdout(Stdio::piped()).kill_on_drop(true);
    command
}

async fn the_curl_session_appends_receives_and_acks(database: Database) {
    let served = database.serve().await;
    let output = within("curl", program("bash", block("sh", "curl"), served.address).output())
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let answers = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let answers: Vec<Value> = answers.map(Result::unwrap).collect();
    let [.., acked, found] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(*acked, json!({ "results": ["ok"] }));
    assert_eq!(found["records"][0]["payload"], json!({ "total": 12.5 }));
    assert_eq!(served.log.lag("orders", "billing").await.unwrap().lag(), 0);
}

#[tokio::test]
async fn the_later_curl_samples_work_after_the_session() {
    let served = Database::memory().serve().await;
    let script = ["curl", "ce-specversion", "redrive"].map(|word| block("sh", word)).concat();
    let output = within("curl", program("bash", &script, served.address).output()).await.unwrap();
    let answers = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && !answers.contains("\"detail\""), "{answers}");
    let event = served.log.query("orders").id("/shop 1").first().await.unwrap().unwrap();
    assert_eq!(event.payload(), br#"{"total":7}"#);
    assert_eq!(served.log.group("orders", "billing").await.unwrap().max_attempts, 5);
}

async fn the_python_worker_acks_and_retries(database: Database) {
    let worker = block("python", "urlopen");
    assert_eq!(worker, include_str!("../../../examples/python/worker.py"));
    let served = database.serve().await;
    let log = &served.log;
    log.create_stream("orders").await.unwrap();
    log.create_group("orders", "billing").max_attempts(1).await.unwrap();
    let mut worker = program("python3", worker, served.address).spawn().unwrap();
    let orders = [json!({ "total": 12.5 }), json!({})];
    let orders = orders.map(|order| Event::json("placed", &order).unwrap().with_key("ann"));
    log.append("orders", orders).await.unwrap();

    until("the worker", async || log.lag("orders", "billing").await.unwrap().lag() == 0).await;
    worker.start_kill().unwrap();
    assert_eq!(worker.wait_with_output().await.unwrap().stdout, b"charging ann 12.5\n");
    assert_eq!(log.dead_letters("orders", "billing").await.unwrap()[0].reason, "KeyError('total')");
}

/// Stands in front of `server`. Each request is first cut off, then answered with 503, then passed on.
async fn fail_twice_in_three(listener: TcpListener, server: SocketAddr) -> io::Result<()> {
    loop {
        drop(listener.accept().await?);

        let (mut client, _) = listener.accept().await?;
        client.write_all(b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n").await?;
        // Closing with the request unread would reset the connection, and hide the answer.
        tokio::spawn(async move { io::copy(&mut client, &mut io::sink()).await });

        let (mut client, _) = listener.accept().await?;
        let mut upstream = TcpStream::connect(server).await?;
        tokio::spawn(async move { io::copy_bidirectional(&mut client, &mut upstream).await });
    }
}

#[tokio::test]
async fn the_python_worker_waits_through_an_outage_and_stops_at_any_other_error() {
    let (served, worker) = (Database::memory().serve().await, block("python", "urlopen"));
    let mut without_group = program("python3", worker, served.address);
    let ended = within("the worker to stop", without_group.output()).await.unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("HTTP Error 404"), "{ended:?}");

    let log = &served.log;
    log.create_stream("orders").await.unwrap();
    log.create_group("orders", "billing").await.unwrap();
    let order = Event::json("placed", &json!({ "total": 7 })).unwrap().with_key("ann");
    log.append("orders", [order]).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut worker = program("python3", worker, listener.local_addr().unwrap()).spawn().unwrap();
    tokio::spawn(fail_twice_in_three(listener, served.address));

    until("the worker", async || log.lag("orders", "billing").await.unwrap().lag() == 0).await;
    worker.start_kill().unwrap();
    assert_eq!(worker.wait_with_output().await.unwrap().stdout, b"charging ann 7\n");
}

#[test]
fn each_configuration_is_read() {
    for table in ["[tokens.", "[hooks.", "[push.", "[limits]"] {
        // Pushing to https would need the system's root certificates.
        let text = block("toml", table).replace("https:", "http:");
        Config::parse(&text, |_| Some(SECRET.into())).unwrap();
    }
}
