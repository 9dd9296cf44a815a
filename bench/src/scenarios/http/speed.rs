//! Pull beside pgmq, and push beside a bare client.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use rheo_core::{Event, Position, Record, Start, json::Object};
use rheo_http::{CancellationToken, Push};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::server::{Client, Server};
use crate::{
    databases::{Database, STREAM},
    drive::{self, GROUP},
    lab::Lab,
    queues::{Peer, load, tuning::Tuning},
    report::{Finding, Sheet, Target},
    rounds::{Side, in_parallel, interleave, rate},
    tally::Tally,
};

/// The target fixes the batch at 500 events.
const BATCH: usize = 500;
const PULLERS: usize = 4;
const CANDIDATES: [Tuning; 3] =
    [Tuning::new(BATCH, 1), Tuning::new(BATCH, 2), Tuning::new(BATCH, 4)];

/// A push makes a request for each event, so it takes only this share of the backlog.
const PUSHED_SHARE: usize = 20;
const REQUESTS_AT_ONCE: usize = 64;

#[derive(Deserialize)]
struct Deliveries<'a> {
    #[serde(borrow)]
    deliveries: Vec<Delivery<'a>>,
}

#[derive(Deserialize)]
struct Delivery<'a> {
    #[serde(borrow)]
    payload: &'a RawValue,
    #[serde(default)]
    receipt: &'a str,
}

pub(super) async fn pull(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    database: &dyn Database,
    events: &Arc<[Event]>,
) -> Result<()> {
    let (server, log) = (Server::start(database).await?, database.log());
    let pull = async || {
        log.create_group(STREAM, GROUP).await?;
        let tally = Tally::expecting(events);
        let pullers =
            (0..PULLERS).map(|_| pull_all(server.url("receive"), server.url("ack"), tally.clone()));
        let rate = rate(events.len(), tally.watch(in_parallel(pullers))).await?;
        drive::check_settled(log, GROUP).await?;
        log.delete_group(STREAM, GROUP).await?;
        Ok(rate)
    };
    let queue = Peer::Pgmq.start(lab, sheet).await?;
    let sides = [Side::new("Rheo", pull), load::draining(sheet, queue, &CANDIDATES, events).await?];
    let [rheo, pgmq] = interleave(lab.size.rounds, sides).await?;
    let finding = Finding::rate("Pull and ack over HTTP, 500 at a time", &rheo);
    sheet.add(finding.beside(pgmq).target(Target::AtLeast(2.0)));
    Ok(())
}

async fn pull_all(receive: String, ack: String, tally: Arc<Tally>) -> Result<()> {
    let client = Client::new();
    while !tally.is_complete() {
        let answer = client.post(&receive, json!({ "max": BATCH }).to_string()).await?;
        let Deliveries { deliveries } = serde_json::from_slice(&answer)?;
        deliveries.iter().for_each(|it| tally.see(it.payload.get().as_bytes()));
        let receipts: Vec<_> = deliveries.iter().map(|it| it.receipt).collect();
        client.post(&ack, json!({ "receipts": receipts }).to_string()).await?;
    }
    Ok(())
}

pub(super) async fn push(
    lab: &Lab,
    sheet: &mut Sheet<'_>,
    database: &dyn Database,
    events: &[Event],
) -> Result<()> {
    let (log, skipped) = (database.log(), events.len() - events.len() / PUSHED_SHARE);
    let events = &events[skipped..];
    let push = async || {
        let start = Start::Positions(vec![Position::new(0, skipped as u64 + 1)]);
        log.create_group(STREAM, GROUP).start(start).await?;
        let (tally, stop) = (Tally::expecting(events), CancellationToken::new());
        let (url, _endpoint) = endpoint(tally.clone()).await?;
        let push = Push::new(&url, ["whsec_c2VjcmV0"])?.concurrency(REQUESTS_AT_ONCE);
        let (own, token) = (log.clone(), stop.clone());
        let work = async {
            let run = tokio::spawn(async move { push.run(&own, STREAM, GROUP, &token).await });
            tally.completed().await;
            stop.cancel();
            Ok(run.await??)
        };
        let rate = rate(events.len(), tally.watch(work)).await?;
        drive::check_settled(log, GROUP).await?;
        log.delete_group(STREAM, GROUP).await?;
        Ok(rate)
    };
    // The same bodies, made before the clock starts, and not signed.
    let bodies = Record::test(events.iter().cloned()).into_iter().map(|record| {
        let mut body = Vec::new();
        Object::new(&mut body).record(&record).end();
        Bytes::from(body)
    });
    let bodies: Vec<_> = bodies.collect();
    let bare = async || {
        let tally = Tally::expecting(events);
        let ((url, _endpoint), client) = (endpoint(tally.clone()).await?, Client::new());
        let posts = stream::iter(bodies.clone()).map(Ok).try_for_each_concurrent(
            REQUESTS_AT_ONCE,
            move |body| {
                let (client, url) = (client.clone(), url.clone());
                async move { client.post(&url, body).await.map(drop) }
            },
        );
        rate(events.len(), tally.watch(in_parallel([posts]))).await
    };
    ensure!(!events.is_empty(), "the backlog is too small to push a share of it");
    let sides = [Side::new("Rheo", push), Side::new("A bare HTTP client", bare)];
    let [rheo, bare] = interleave(lab.size.rounds, sides).await?;
    sheet
        .add(Finding::rate("Push to an endpoint", &rheo).beside(bare).target(Target::AtLeast(0.5)));
    Ok(())
}

/// The URL of an endpoint that shows each payload to `tally`, for as long as the handle is kept.
async fn endpoint(tally: Arc<Tally>) -> Result<(String, AbortOnDropHandle<std::io::Result<()>>)> {
    let see = move |body: Bytes| async move {
        let record = serde_json::from_slice::<Delivery<'_>>(&body);
        tally.see(record.map_or("", |it| it.payload.get()).as_bytes());
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let task = tokio::spawn(axum::serve(listener, Router::new().fallback(see)).into_future());
    Ok((url, AbortOnDropHandle::new(task)))
}
