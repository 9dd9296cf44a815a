//! The dashboard, in a real browser. What its screens cost is in the conformance suite.

mod access;
mod actions;
mod browser;
mod live;
mod reading;
#[path = "../../../../examples/examples/shop/business.rs"]
mod shop;

use std::net::SocketAddr;

use axum::Router;
use rheo_core::{Log, Verdict};
use tokio::net::TcpListener;

/// The addresses of the screens of the stream `s`, and of its group `g`.
const STREAM: &str = "/stream?stream=s";
const GROUP: &str = "/group?stream=s&group=g";
const DEAD: &str = "/dead?stream=s&group=g";

/// Serves an application of the user's own.
async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// Gives `verdict` to the next `count` events of the group `g`.
async fn settle(log: &Log, count: usize, verdict: Verdict) {
    let received = log.receive("s", "g").max(count).await.unwrap();
    assert_eq!(received.len(), count);
    log.settle("s", "g", received.iter().map(|it| it.receipt()), verdict).await.unwrap();
}
