//! A headless Chromium, driven through WebDriver as a person would use it.

use std::{
    env,
    net::SocketAddr,
    os::unix::fs::MetadataExt,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::Instant;

use crate::{
    harness::{Reply, open},
    wait::{PATIENCE, until, until_some},
};

/// The member that holds an element's id in WebDriver's JSON.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// WebDriver's codes for keys.
pub(super) const TAB: char = '\u{e004}';
pub(super) const ENTER: char = '\u{e007}';
pub(super) const ESCAPE: char = '\u{e00c}';

const FLAGS: [&str; 12] = [
    "--headless",
    "--window-size=1280,900",
    // With a pipe, the browser ends when its driver does.
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--no-proxy-server",
    "--no-first-run",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
];

pub(super) struct Browser {
    driver: Child,
    address: SocketAddr,
    /// The path of its session.
    session: String,
    _home: TempDir,
}

impl Browser {
    /// Starts one, and opens `path` at `server`.
    pub(super) async fn at(server: SocketAddr, path: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let output = home.path().join("driver.log");
        let driver =
            Command::new(env::var("RHEO_TEST_CHROMEDRIVER").unwrap_or("chromedriver".into()))
                .arg("--port=0")
                .envs(
                    ["TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"].map(|name| (name, home.path())),
                )
                .stdout(std::fs::File::create(&output).unwrap())
                .stderr(Stdio::null())
                .spawn()
                .expect(
                    "the dashboard's tests need Chromium and its chromedriver; see docs/testing.md",
                );
        let port: u16 = until_some("chromedriver's port", async || {
            let said = std::fs::read_to_string(&output).ok()?;
            said.split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        })
        .await;
        // Chromium does not start as root with its sandbox.
        let is_root = home.path().metadata().unwrap().uid() == 0;
        let flags = Vec::from_iter(FLAGS.into_iter().chain(is_root.then_some("--no-sandbox")));
        let (address, session) = (([127, 0, 0, 1], port).into(), "/session".to_owned());
        let mut browser = Self { driver, address, session, _home: home };
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let begun =
            browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await.unwrap();
        browser.session += &format!("/{}", begun["sessionId"].as_str().unwrap());
        browser.go(&format!("http://{server}{path}")).await;
        browser
    }

    async fn post(&self, command: &str, body: Value) -> Result<Value, String> {
        let path = format!("{}{command}", self.session);
        let reply =
            Reply::of(open(self.address, "POST", &path, &[], &body.to_string()).await).await;
        if reply.status == 200 { Ok(reply.ok()["value"].take()) } else { Err(reply.text) }
    }

    async fn try_eval(&self, expression: &str, arguments: Value) -> Result<Value, String> {
        self.post(
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": arguments }),
        )
        .await
    }

    pub(super) async fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression, json!([])).await.unwrap()
    }

    pub(super) async fn go(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await.unwrap();
    }

    pub(super) async fn back(&self) {
        self.post("/back", json!({})).await.unwrap();
    }

    pub(super) async fn url(&self) -> String {
        self.eval("location.href").await.as_str().unwrap().to_owned()
    }

    /// The visible text of the first element that fits `selector`, with single spaces.
    pub(super) async fn text(&self, selector: &str) -> String {
        let script = "document.querySelector(arguments[0])?.innerText";
        let text = self.try_eval(script, json!([selector])).await.unwrap_or_default();
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits until that text has `words`.
    pub(super) async fn sees(&self, selector: &str, words: &str) {
        let began = Instant::now();
        until(words, async || {
            let is_there = self.text(selector).await.contains(words);
            if !is_there && began.elapsed() > PATIENCE / 2 {
                panic!(
                    "{selector} lacks {words:?} at {}: {}",
                    self.url().await,
                    self.text("body").await
                );
            }
            is_there
        })
        .await;
    }

    /// Waits until `expression` is true.
    pub(super) async fn finds(&self, expression: &str) {
        until(expression, async || self.try_eval(expression, json!([])).await == Ok(json!(true)))
            .await;
    }

    pub(super) async fn count(&self, selector: &str) -> u64 {
        let count =
            self.try_eval("document.querySelectorAll(arguments[0]).length", json!([selector]));
        count.await.unwrap().as_u64().unwrap()
    }

    /// Sends `command` to the first element that fits `selector` and has `words`, once there is one.
    async fn act(&self, selector: &str, words: &str, command: &str, body: Value) {
        let find = "[...document.querySelectorAll(arguments[0])].find(it => it.textContent.includes(arguments[1]))";
        until_some(&format!("{selector} with {words:?}"), async || {
            let element = self.try_eval(find, json!([selector, words])).await.ok()?;
            // The driver would leave it where the bar at the top covers it.
            self.try_eval("arguments[0]?.scrollIntoView({ block: 'center' })", json!([element]))
                .await
                .ok()?;
            // A refresh may have replaced it meanwhile.
            self.post(&format!("/element/{}/{command}", element[ELEMENT].as_str()?), body.clone())
                .await
                .ok()
        })
        .await;
    }

    pub(super) async fn click(&self, selector: &str, words: &str) {
        self.act(selector, words, "click", json!({})).await;
    }

    /// Clicks the link or the button within `part` that has `words`, and waits for the next page.
    pub(super) async fn follow(&self, part: &str, words: &str) {
        self.eval("window.isLeft = true").await;
        self.click(&format!("{part} a, {part} button"), words).await;
        let has_come = "!window.isLeft && document.readyState == 'complete'";
        until(words, async || self.try_eval(has_come, json!([])).await == Ok(json!(true))).await;
    }

    /// Types `text` in place of what the field called `name` has.
    pub(super) async fn fill(&self, name: &str, text: &str) {
        let field = format!("[name={name}]:not([type=hidden])");
        self.act(&field, "", "clear", json!({})).await;
        self.act(&field, "", "value", json!({ "text": text })).await;
    }

    pub(super) async fn press(&self, key: char) {
        let actions = ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": actions });
        self.post("/actions", json!({ "actions": [keyboard] })).await.unwrap();
    }

    pub(super) async fn resize(&self, width: u32) {
        let params =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params });
        self.post("/goog/cdp/execute", command).await.unwrap();
    }

    /// Checks that no script has failed, and that the pages' own policy has blocked nothing.
    pub(super) async fn finish(self) {
        let log = self.post("/se/log", json!({ "type": "browser" })).await.unwrap();
        let errors = log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network");
        assert_eq!(Vec::from_iter(errors), [&Value::Null; 0]);
        open(self.address, "DELETE", &self.session, &[], "").await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.driver.kill());
        drop(self.driver.wait());
    }
}
