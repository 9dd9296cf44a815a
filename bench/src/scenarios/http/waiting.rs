//! What clients cost while they wait, and once they have stopped reading.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rheo_core::Start;
use sqlx::{Connection, PgConnection};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpSocket, TcpStream},
    time::{sleep, timeout},
};

use super::server::{Client, Server};
use crate::{
    databases::{Database, STREAM},
    drive::GROUP,
    lab::{BACKLOG_NAME, Lab},
    report::{Finding, Series, Sheet, Target, Unit},
    rounds::{Side, in_parallel, interleave},
    scenarios::idle::commits,
    servers::url,
    wait::PATIENCE,
};

const CLIENTS: usize = 1000;

/// Every long poll ends and is made again within this, and the server publishes its counts.
const ROUND: Duration = Duration::from_secs(20);

/// Those counts come about once a second, so two equal rounds can differ by a tenth.
const NO_MORE: Target = Target::AtMost(1.1);

/// Long enough to fill every client's buffers, and too short for the server to time one out.
const STALL: Duration = Duration::from_secs(20);

pub(super) async fn long_polls(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    database: &dyn Database,
) -> Result<()> {
    database.log().create_group(STREAM, GROUP).start(Start::End).await?;
    let (server, round) = (Server::start(database).await?, lab.size.duration(ROUND));
    let url = url::with_database(&lab.postgres_url().await, BACKLOG_NAME);
    let cost = async |clients: usize| {
        let polls = in_parallel((0..clients).map(|_| poll_for_ever(server.url("receive"))));
        let measure = async {
            let mut statistics = PgConnection::connect(&url).await?;
            // Postgres can take ten seconds to count what an idle connection has done.
            sleep(round * 3 / 5).await;
            let (began, before) = (Instant::now(), commits(&mut statistics).await?);
            sleep(round).await;
            Ok((commits(&mut statistics).await? - before) as f64 / began.elapsed().as_secs_f64())
        };
        tokio::select! {
            ended = polls => bail!("the long polls ended with {ended:?}"),
            cost = measure => cost,
        }
    };
    let clients = lab.size.count(CLIENTS);
    let sides = [
        Side::new("Rheo", async || cost(clients).await),
        Side::new("Ten", async || cost(10).await),
    ];
    let [many, ten] = interleave(lab.size.rounds, sides).await?;
    let finding =
        Finding::new(format!("{clients} long polls: transactions"), Unit::PerSecond, &many);
    sheet.add(finding.beside(ten).target(NO_MORE));
    Ok(database.log().delete_group(STREAM, GROUP).await?)
}

async fn poll_for_ever(url: String) -> Result<()> {
    let client = Client::new();
    loop {
        // Different waits, so that the polls do not all come and go together.
        client
            .post(&url, format!(r#"{{"wait_seconds":{}}}"#, 5.0 + 10.0 * fastrand::f64()))
            .await?;
    }
}

/// A third each of tails, queries and receives, over the backlog. None reads a byte.
pub(super) async fn stalled_readers(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    database: &dyn Database,
) -> Result<()> {
    database.log().create_group(STREAM, GROUP).await?;
    let (server, clients) = (Server::start(database).await?, lab.size.count(CLIENTS));
    let request = |method, path: &str, body: &str| {
        let length = body.len();
        format!(
            "{method} /v1/streams/{STREAM}/{path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n{body}"
        )
    };
    // The system's buffers would take one answer whole, so each client asks for several.
    let requests = [
        request("GET", "tail?start=beginning", ""),
        request("GET", "events?limit=1000", "").repeat(16),
        request("POST", &format!("groups/{GROUP}/receive"), r#"{"max":1000}"#).repeat(16),
    ];
    let mut connections = Vec::new();
    for request in requests.iter().cycle().take(clients) {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(4096)?;
        let mut connection = socket.connect(server.address).await?;
        connection.write_all(request.as_bytes()).await?;
        connections.push(connection);
    }
    sleep(lab.size.duration(STALL)).await;
    timeout(PATIENCE, check_answered(&connections)).await??;
    let memory = Series::new("Rheo", [server.finish().await?]);
    let work = format!("{clients} HTTP clients that have stopped reading: peak memory");
    sheet.add(Finding::new(work, Unit::Mebibytes, &memory).target(Target::Ceiling(256.0)));
    Ok(database.log().delete_group(STREAM, GROUP).await?)
}

/// Clients whose requests were wrong, or were never reached, would cost nothing. A 429 is how the
/// server keeps its bound, so that counts as an answer. Peeking leaves the clients stalled.
async fn check_answered(connections: &[TcpStream]) -> Result<()> {
    for connection in connections {
        let mut start = [0; "HTTP/1.1 200".len()];
        connection.peek(&mut start).await?;
        let start = String::from_utf8_lossy(&start);
        ensure!(start.ends_with("200") || start.ends_with("429"), "a client was told {start:?}");
    }
    Ok(())
}
