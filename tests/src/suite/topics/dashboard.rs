//! What the dashboard's screens cost the database. `rheo-http` tests them in a browser.

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Method, Request},
};
use futures::future::join_all;
use rheo_core::{ErrorKind, prelude::*};
use rheo_http::{Api, Right, Token};
use tokio::time::Instant;
use tower::ServiceExt;

use crate::{
    faulty::{Call, Fault},
    suite::{Case, data::*, steps::*},
    wait::{until, until_some},
};

tests![
    no_screen_reads_more_of_a_longer_stream,
    twenty_browsers_cost_what_one_does,
    an_outage_is_reported_and_the_screens_recover,
    what_is_broken_comes_first_and_hides_nothing_else,
];

/// The screens that a browser asks for again and again, each with words that it must have.
const LIVE: [(&str, &str); 4] = [
    ("overview?", "no stock"),
    ("stream?follow=1&", "Older"),
    ("group?", "no stock"),
    ("dead?", "no such user"),
];
const STILL: [(&str, &str); 3] =
    [("event?id=1&", "no stock"), ("scheduled?", "No event"), ("stream?key=k2&", "Search older")];

async fn get(dashboard: &Router, screen: &str) -> (u16, String) {
    send(dashboard, Method::GET, screen).await
}

async fn send(dashboard: &Router, method: Method, screen: &str) -> (u16, String) {
    let address = match screen {
        "overview?" => "/overview".to_owned(),
        _ => format!("/{screen}stream={STREAM}&group={GROUP}"),
    };
    let request = Request::builder().method(method).uri(address);
    let request = request.header("authorization", "Bearer a-long-enough-secret");
    let response = dashboard.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
    let status = response.status().as_u16();
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (status, String::from_utf8(body.into()).unwrap())
}

/// Waits for a screen, which a busy machine can make late.
async fn show(dashboard: &Router, (screen, words): (&str, &str)) {
    until(screen, async || get(dashboard, screen).await.1.contains(words)).await;
}

/// A group with a dead letter, a stuck key and a lease.
async fn troubled(case: &Case) -> Log {
    let log = case.log_with(1, dealt(3, 0..300)).await;
    let group = log.create_group(STREAM, GROUP).order(Order::PerKey).lease(HOUR);
    group.longest_hold(HOUR).await.unwrap();
    let firsts = log.receive(STREAM, GROUP).max(3).await.unwrap();
    let verdicts =
        [Verdict::Reject("no such user".into()), Verdict::RetryAfter(HOUR, "no stock".into())];
    for (event, verdict) in firsts.iter().zip(verdicts) {
        log.settle(STREAM, GROUP, [event.receipt()], verdict).await.unwrap();
    }
    log
}

async fn no_screen_reads_more_of_a_longer_stream(case: Case) {
    let admin = troubled(&case).await;
    let cost = async || {
        let (log, store) = case.faulty_log().await;
        let dashboard = Api::new(log).router();
        for screen in LIVE.into_iter().chain(STILL) {
            show(&dashboard, screen).await;
        }
        (store.all_calls(), store.traffic().rows_read)
    };
    let short = cost().await;
    admin.append(STREAM, dealt(3, 300..3000)).await.unwrap();
    let long = cost().await;
    // Two screens share a read if they come soon enough after each other.
    assert!(long.0 <= short.0 + 10 && long.1 <= short.1 + 10 && long.1 < 150, "{short:?} {long:?}");
}

async fn twenty_browsers_cost_what_one_does(case: Case) {
    troubled(&case).await;
    let calls = async |browsers: usize| {
        let ((log, store), began) = (case.faulty_log().await, Instant::now());
        let dashboard = Api::new(log).router();
        // Both at the same moment, and one after another.
        for _ in 0..browsers.div_ceil(5) {
            let screens = (0..browsers.min(5)).flat_map(|_| LIVE);
            join_all(screens.map(|screen| show(&dashboard, screen))).await;
        }
        (store.all_calls(), began.elapsed().as_secs() as usize / 2 + 1)
    };
    let ((one, _), (twenty, periods)) = (calls(1).await, calls(20).await);
    assert!(twenty <= (one + 4) * periods, "{one}, and then {twenty} in {periods} periods");
}

async fn an_outage_is_reported_and_the_screens_recover(case: Case) {
    troubled(&case).await;
    let (log, store) = case.faulty_log().await;
    log.set_patience(std::time::Duration::ZERO);
    let dashboard = Api::new(log).router();
    store.on_all(Fault::Fail(ErrorKind::Unavailable));
    for (screen, _) in LIVE.into_iter().chain(STILL) {
        let (status, page) = get(&dashboard, screen).await;
        assert!(
            status == 503 && page.contains("The database is not answering"),
            "{screen}: {page}"
        );
    }
    let (_, page) = send(&dashboard, Method::POST, "action?do=discard&").await;
    assert!(page.contains("may have been done in part"), "{page}");
    store.heal();
    join_all(LIVE.map(|screen| show(&dashboard, screen))).await;
    let (_, page) = get(&dashboard, "overview?").await;
    assert!(!page.contains("was made to fail"), "{page}");
}

/// A broken capture is a problem of health, as is the one here.
async fn what_is_broken_comes_first_and_hides_nothing_else(case: Case) {
    troubled(&case).await.create_stream("a-sound-one").await.unwrap();
    let (log, store) = case.faulty_log().await;
    store.on_every(Call::Health, Fault::Fail(ErrorKind::Denied));
    store.on_every(Call::CountDead, Fault::Fail(ErrorKind::Corrupt));
    let overview = async |token: Token| {
        let dashboard = Api::new(log.clone()).token(token).router();
        let page = async || Some(get(&dashboard, "overview?").await).filter(|it| it.0 == 200);
        until_some("the overview", page).await.1
    };
    let token = Token::new("a-long-enough-secret", [Right::Read]).unwrap();

    let page = overview(token.clone()).await;
    let row = |name: &str| format!("<tr data-key=\"{name}\">");
    let parts: [&str; 4] = [
        "Health was made to fail",
        "CountDead was made to fail",
        &row(STREAM),
        &row("a-sound-one"),
    ];
    let places = parts.map(|part| page.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{places:?} {page}");

    let page = overview(token.streams(["a-sound-one"])).await;
    assert!(page.contains("a-sound-one") && !page.contains("was made to fail"), "{page}");
}
