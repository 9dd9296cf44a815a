//! Mending a group from its screens.

use std::time::Duration;

use axum::Router;
use rheo_core::{HeldUp, Verdict};
use rheo_http::Api;
use serde_json::json;

use super::{
    DEAD, GROUP,
    browser::{Browser, ESCAPE},
    serve, settle, shop,
};
use crate::{
    harness::{Database, numbered},
    wait::until,
};

#[tokio::test]
async fn under_a_prefix_the_shops_stuck_key_is_found_and_its_emails_are_redriven() {
    let database = Database::sqlite();
    let log = database.log().await;
    shop::set_up(&log).await.unwrap();
    let running = log.clone();
    tokio::spawn(async move { shop::run(&running).await.unwrap() });
    let dead = async || log.lag("orders", "emails").await.unwrap().dead();
    until("the shop's faults", async || {
        let shipped = log.query("shipments").key("bjorn").first().await.unwrap();
        let billing = log.lag("orders", "billing").await.unwrap();
        let is_stuck = matches!(billing.held_up(), Some(HeldUp::Retry { .. }));
        dead().await == 21 && shipped.is_some() && is_stuck
    })
    .await;
    let app = Router::new().nest("/admin/rheo", Api::new(log.clone()).behind_proxy().router());
    let browser = Browser::at(serve(app).await, "/admin/rheo").await;

    browser.sees("#trouble", "Stuck event billing on orders Key bjorn is stuck.").await;
    browser.follow("#trouble", "Look into it").await;
    browser.sees("#stuck", "there is no exchange rate for ISK").await;
    browser.follow("#stuck", "bjorn").await;
    browser.fill("where", "currency=EUR").await;
    browser.follow(".filters", "Search").await;
    browser.follow("#events tr:last-child", ":").await;
    browser.sees("#groups", "billing Settled").await;
    browser.follow("#lineage li li li", "parcel.sent").await;
    browser.sees("#lineage li li li [aria-current]", "parcel.sent shipments").await;
    browser.follow("#lineage", "See the whole tree").await;
    browser.sees("#lineage", "invoice.issued").await;

    browser.follow(".bar", "Rheo").await;
    browser.follow("#trouble", "See why").await;
    browser.sees("#reasons tbody tr", "too many connections 18").await;
    browser.follow(".heading", "Redrive all").await;
    browser.follow("main", "Redrive 21 dead letters").await;
    browser.sees("#report", "Redrove 21 dead letters.").await;
    assert!(browser.url().await.ends_with("/admin/rheo/dead?stream=orders&group=emails"));
    // Only those whose cause has not passed come back, and the page can be made to show them.
    until("the three that fail again", async || {
        browser.follow("main", "Look again").await;
        browser.text("#reasons tbody").await.contains("pt-BR 3")
    })
    .await;
    assert_eq!(browser.count("#letters tbody tr").await, 3);
    browser.sees("#letters tbody", r#""order":1003"#).await;
    until("their count", async || dead().await == 3).await;
    browser.finish().await;
}

#[tokio::test]
async fn each_action_on_a_group_says_what_it_will_touch_and_what_it_did() {
    let served =
        Database::memory().serve_group(9, json!({ "order": "key", "lease_seconds": 600 })).await;
    let log = &served.log;
    settle(log, 1, Verdict::RetryAfter(Duration::from_hours(1), "no stock".into())).await;
    served.receive(9, 0).await;
    let (browser, lag) =
        (Browser::at(served.address, GROUP).await, async || log.lag("s", "g").await.unwrap());
    browser.sees("#trouble", "Key k0 is stuck. Other keys do not wait for it.").await;
    browser.sees("#trouble", "Event #0:1 has failed once: no stock. The next try is in ").await;
    browser.sees("#stuck tbody", "k0 #0:1 2 in ").await;
    browser.sees("#stuck tbody", "no stock").await;
    browser.sees("#leases tbody", "0:3 k2 1").await;

    browser.follow("#consumers", "Reclaim").await;
    browser.follow("main", "Cancel").await;
    assert_eq!(lag().await.in_flight(), 2);
    browser.back().await;
    browser.follow("main", "Take back 2 events").await;
    browser.sees("#report", "Took back 2 events.").await;
    browser.sees("#leases", "None at the instant").await;

    browser.follow("#stuck", "Reject").await;
    browser.press(ESCAPE).await;
    browser.sees("h1", "Group g").await;
    browser.follow("#stuck", "Reject").await;
    browser.follow("main", "Reject 1 event").await;
    browser.sees("#stuck", "No key is stuck").await;
    assert_eq!(log.dead_letters("s", "g").await.unwrap()[0].reason, "no stock");

    browser.follow(".heading", "Pause").await;
    browser.sees("#trouble", "Paused").await;
    browser.follow("#trouble", "Resume").await;
    assert!(log.group("s", "g").await.unwrap().paused);
    browser.follow("main", "Resume the group").await;
    assert!(!log.group("s", "g").await.unwrap().paused);

    browser.follow(".heading", "Seek").await;
    browser.fill("to", "03/04/2026").await;
    browser.follow("main", "Continue").await;
    browser.sees("[role=alert]", "0:42").await;
    browser.fill("to", "#0:4").await;
    browser.follow("main", "Continue").await;
    browser.sees("h1", "Move the group?").await;
    browser.back().await;
    browser.follow("main", "To the end").await;
    browser.sees("main", "8 events that it has not settled will never be delivered").await;
    assert_eq!(lag().await.lag(), 8);
    // An event that the question did not count is not skipped.
    log.append("s", numbered(9..10)).await.unwrap();
    browser.follow("main", "Move the group").await;
    browser.sees("#report", "0 events replayed, and 8 skipped").await;
    assert_eq!(lag().await.lag(), 1);

    log.schedule("s", Duration::from_hours(1), numbered(10..15)).await.unwrap();
    browser.follow(".bar", "Rheo").await;
    browser.sees("#totals", "Total lag 1 Dead letters 1").await;
    browser.finish().await;
}

#[tokio::test]
async fn dead_letters_go_by_one_by_selection_and_by_match_and_no_more_than_were_counted() {
    let served = Database::memory().serve_group(70, json!({})).await;
    let log = &served.log;
    // The count that this caches is soon out of date, and must not stand above the list.
    served.get(GROUP).await;
    for (count, reason) in [(55, "timeout"), (4, "no user 7"), (2, "No user 8")] {
        settle(log, count, Verdict::Reject(reason.into())).await;
    }
    assert!(served.get(DEAD).await.text.contains(">61</span></strong>"));
    let browser = Browser::at(served.address, DEAD).await;
    browser.follow("#letters", "Next").await;
    browser.sees(".pager", "51 to 61 of 61").await;
    assert_eq!(browser.count(".selection button:disabled").await, 2);
    // What the form sends with nothing selected, in a browser that runs no script.
    let nothing = "/action?stream=s&group=g&picked=1&do=discard";
    browser.go(&format!("http://{}{nothing}", served.address)).await;
    browser.sees("h1", "There is nothing to do").await;
    browser.back().await;

    browser.click("[value='0:52']", "").await;
    browser.click("[value='0:54']", "").await;
    browser.follow("#letters", "Discard selected").await;
    browser.follow("main", "Discard 2 dead letters").await;
    browser.follow("#letters tbody", "Discard").await;
    browser.follow("main", "Discard 1 dead letter").await;
    browser.sees("#report", "Discarded 1 dead letter.").await;

    browser.follow("#reasons tbody", "Discard").await;
    browser.sees("main", "Only those with the reason timeout").await;
    settle(log, 1, Verdict::Reject("timeout".into())).await;
    browser.follow("main", "Discard 52 dead letters").await;
    browser.sees("#report", "Discarded 52 dead letters.").await;

    browser.fill("words", "no user").await;
    browser.follow(".filters", "Filter").await;
    browser.follow(".heading", "Redrive all that match").await;
    browser.follow("main", "Redrive 6 dead letters").await;
    let left = log.dead_letters("s", "g").await.unwrap();
    assert_eq!(
        (Vec::from_iter(left.iter().map(|it| it.id())), log.lag("s", "g").await.unwrap().lag()),
        (vec!["61"], 14)
    );
    browser.finish().await;
}
