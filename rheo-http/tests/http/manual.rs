//! The manual's `curl` session, its Python worker and its configuration file, as they are printed.

use std::process::Stdio;

use rheo_core::Event;
use rheo_http::Config;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    harness::{Database, SECRET, Served},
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

fn program(interpreter: &str, code: &str, served: &Served) -> Command {
    let mut command = Command::new(interpreter);
    command.args(["-c", &code.replace("127.0.0.1:8080", &served.address.to_string())]);
    command.env("no_proxy", "127.0.0.1").stdout(Stdio::piped()).kill_on_drop(true);
    command
}

async fn the_curl_session_appends_receives_and_acks(database: Database) {
    let served = database.serve().await;
    let output =
        within("curl", program("bash", block("sh", "curl"), &served).output()).await.unwrap();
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
    let output = within("curl", program("bash", &script, &served).output()).await.unwrap();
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
    let mut worker = program("python3", worker, &served).spawn().unwrap();
    let orders = [json!({ "total": 12.5 }), json!({})];
    let orders = orders.map(|order| Event::json("placed", &order).unwrap().with_key("ann"));
    log.append("orders", orders).await.unwrap();

    until("the worker", async || log.lag("orders", "billing").await.unwrap().lag() == 0).await;
    worker.start_kill().unwrap();
    assert_eq!(worker.wait_with_output().await.unwrap().stdout, b"charging ann 12.5\n");
    assert_eq!(log.dead_letters("orders", "billing").await.unwrap()[0].reason, "KeyError('total')");
}

#[test]
fn each_configuration_is_read() {
    for table in ["[tokens.", "[hooks.", "[push.", "[limits]"] {
        // Pushing to https would need the system's root certificates.
        let text = block("toml", table).replace("https:", "http:");
        Config::parse(&text, |_| Some(SECRET.into())).unwrap();
    }
}
