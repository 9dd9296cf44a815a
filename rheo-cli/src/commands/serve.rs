//! `rheo serve`.

use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use rheo_http::Config;

use crate::{
    database::Database,
    output::{Output, Row},
    stop,
};

/// How long the server waits for its database at the start, and how long a request does.
const START_PATIENCE: Duration = Duration::from_secs(30);
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);

/// The bounds of the histograms, in seconds: from a commit on a fast disk to a failover.
const BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5, 10.0];

/// Serve the HTTP API and the dashboard, and run pushes and WAL captures
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  rheo serve
  rheo serve --listen 0.0.0.0:8080 --config rheo.toml")]
pub(crate) struct Serve {
    /// The IP address and port to listen on. Any address but loopback needs tokens in --config, or
    /// --behind-proxy
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: SocketAddr,

    /// A TOML file of tokens, webhooks, pushes and limits
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Refuse every request that writes, and run no pushes or captures
    #[arg(long)]
    read_only: bool,

    /// Serve any address and host name, even with no tokens. Use this only if a proxy controls
    /// access
    #[arg(long)]
    behind_proxy: bool,

    #[cfg(feature = "postgres")]
    #[command(flatten)]
    sources: super::capture::wal::Sources,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.replace("localhost:", "127.0.0.1:").parse();
    address.map_err(|_| "write an IP address and a port, such as 127.0.0.1:8080")
}

impl Serve {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Result<()> {
        let config = self.config.as_ref().map(|path| {
            read_config(path, self.read_only).with_context(|| path.display().to_string())
        });
        let (config, metrics) = (config.transpose()?.unwrap_or_default(), record_metrics()?);
        allow_many_files();
        let log = match self.read_only {
            true => database.open().await?,
            false => database.open_or_create_within(START_PATIENCE).await?,
        };
        log.set_patience(REQUEST_PATIENCE);

        let stop = stop::on_signal()?;
        let mut api = config.api(log.clone()).metrics(move || metrics.render());
        api = if self.read_only { api.read_only() } else { api };
        api = if self.behind_proxy { api.behind_proxy() } else { api };
        #[cfg(feature = "postgres")]
        let (api, capture) = {
            let captures = self.sources.captures(database, log)?;
            with_captures(api, captures, self.read_only, stop.clone())
        };
        #[cfg(not(feature = "postgres"))]
        let capture = std::future::ready(rheo_core::Result::Ok(()));
        let server = api.stop_on(stop.clone()).listen(self.listen)?;
        config.set_up_pushes(log).await?;
        let url = format!("http://{}", server.address());
        output.done(format!("Serving at {url}. Ctrl-C ends it."), &Row::new().with("url", url));
        // Nobody need be reading: a server often has its output closed.
        output.flush().await.ok();

        let ((), pushed, captured) = tokio::join!(server.run(), config.push(log, &stop), capture);
        Ok(pushed.and(captured)?)
    }
}

/// Has `api` show the WAL captures. The future runs them, and keeps that current, until `stop`.
#[cfg(feature = "postgres")]
fn with_captures(
    api: rheo_http::Api,
    captures: rheo_wal::Captures,
    read_only: bool,
    stop: rheo_wal::CancellationToken,
) -> (rheo_http::Api, impl Future<Output = rheo_core::Result<()>>) {
    use rheo_wal::{Capture, State};

    let status = |capture: &Capture| rheo_http::CaptureStatus {
        table: capture.table.clone(),
        stream: capture.stream.clone(),
        has_reader: capture.state != State::NoReader,
        backfilled: capture.backfill.map(|backfill| backfill.rows),
        delay: capture.delay,
        retained_bytes: capture.retained_bytes,
        fault: capture.fault.clone(),
    };
    let (publish, latest) = tokio::sync::watch::channel(Vec::<rheo_http::CaptureStatus>::new());
    let work = async move {
        let watch =
            captures.watch(|all| drop(publish.send_replace(all.iter().map(status).collect())));
        let run =
            async { if read_only { Ok(()) } else { captures.run().stop_on(stop.clone()).await } };
        tokio::join!(run, stop.run_until_cancelled(watch)).0
    };
    (api.captures(move || latest.borrow().clone()), work)
}

/// That of a read-only server has no hooks and no pushes.
fn read_config(path: &Path, read_only: bool) -> Result<Config> {
    let (text, variable) = (fs::read_to_string(path)?, |name: &str| env::var(name).ok());
    Ok(match read_only {
        true => Config::parse_read_only(&text, variable)?,
        false => Config::parse(&text, variable)?,
    })
}

fn record_metrics() -> Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    let tended = handle.clone();
    // Otherwise the histograms' samples would pile up while nobody scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            tended.run_upkeep();
        }
    });
    Ok(handle)
}

/// The usual soft limit of 1,024 files is below the limit on connections.
fn allow_many_files() {
    #[cfg(unix)]
    {
        use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
        let raised =
            getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most));
        if let Err(error) = raised {
            tracing::debug!("the limit on open files stays as it is: {error}");
        }
    }
}
