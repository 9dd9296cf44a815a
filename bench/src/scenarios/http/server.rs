//! The API in a process of its own, and a client for it.

use std::{env, net::SocketAddr, process::Stdio};

use anyhow::{Context, Result, ensure};
use axum::{body::Bytes, http::Request};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use rheo_http::Api;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines},
    process::{ChildStdout, Command},
};

use crate::{
    databases::{self, Database, STREAM},
    drive::GROUP,
    process,
};

/// The process that is measured. It prints its address, and serves until its stdin closes.
#[derive(Debug, clap::Args)]
pub(crate) struct Child {
    address: String,
}

impl Child {
    /// Returns its peak memory in MiB.
    pub(crate) async fn run(self) -> Result<f64> {
        let log = databases::open(&self.address).await?;
        let server = Api::new(log).listen(([127, 0, 0, 1], 0).into())?;
        process::answer(&server.address())?;
        tokio::spawn(server.run());
        tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
        process::peak_memory()
    }
}

pub(super) struct Server {
    pub(super) address: SocketAddr,
    child: tokio::process::Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Server {
    pub(super) async fn start(database: &dyn Database) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["http-child", &database.address()]).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut answers = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let address = answers.next_line().await?.context("the server did not start")?;
        Ok(Self { address: serde_json::from_str(&address)?, child, answers })
    }

    /// The URL of `verb` on the benchmark's group.
    pub(super) fn url(&self, verb: &str) -> String {
        format!("http://{}/v1/streams/{STREAM}/groups/{GROUP}/{verb}", self.address)
    }

    /// Ends it, and returns its peak memory in MiB.
    pub(super) async fn finish(mut self) -> Result<f64> {
        drop(self.child.stdin.take());
        Ok(self.answers.next_line().await?.context("the server has died")?.parse()?)
    }
}

/// It keeps its connections, as a push does.
#[derive(Clone)]
pub(super) struct Client(legacy::Client<HttpConnector, Full<Bytes>>);

impl Client {
    pub(super) fn new() -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        Self(legacy::Client::builder(TokioExecutor::new()).build(tcp))
    }

    pub(super) async fn post(&self, url: &str, body: impl Into<Bytes>) -> Result<Bytes> {
        let request = Request::post(url).body(Full::new(body.into()))?;
        let (head, body) = self.0.request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}
