//! Finding streams and events, and showing whatever they hold.

use std::time::Duration;

use rheo_core::{Event, Order, Timestamp, Verdict};
use rheo_http::CaptureStatus;
use serde_json::json;

use super::{
    STREAM,
    browser::{Browser, ENTER, TAB},
};
use crate::harness::Database;

#[tokio::test]
async fn one_of_a_thousand_streams_is_found_by_keyboard_and_its_events_by_any_test() {
    let served = Database::memory().serve().await;
    let log = &served.log;
    for number in 0..1000 {
        log.create_stream(&format!("n{number:03}")).await.unwrap();
    }
    served.fill(0).await;
    let event = |n: i64| {
        let event = Event::json(["even", "odd"][n as usize % 2], &json!({ "n": n })).unwrap();
        event.with_key(format!("k{}", n % 3)).with_time(Timestamp::from_second(n).unwrap())
    };
    log.append("s", (0..10_100).map(event)).await.unwrap();
    let browser = Browser::at(served.address, "/").await;
    browser.sees(".pager", "1 to 100 of 1,001").await;
    browser.click("option", "Most events").await;
    browser.follow(".filters", "Search").await;
    browser.sees("#streams tbody tr", "s No groups 10,100").await;

    browser.fill("name", &format!("N99{ENTER}")).await;
    browser.sees("#streams tbody tr", "n990").await;
    assert_eq!(browser.count("#streams tbody tr").await, 10);
    browser.finds("document.activeElement.name == 'name'").await;
    for key in [TAB, TAB, TAB, ENTER] {
        browser.press(key).await;
    }
    browser.sees("h1", "Stream n990").await;

    browser.go(&format!("http://{}{STREAM}", served.address)).await;
    browser.follow("#events", "Older").await;
    browser.sees("#events tbody tr", r#"{"n":10049}"#).await;
    browser.back().await;
    browser.sees("#events tbody tr", r#"{"n":10099}"#).await;
    for (fields, expected) in [
        (
            &[("key", "k1"), ("type", "odd"), ("from", "@6"), ("to", "@20")][..],
            "Read 5 events and found 3.",
        ),
        (&[("key", "k1"), ("as_of", "1970-01-01 00:01:00")], r#"{"n":58}"#),
        (&[("from", "soon")], "from is \"soon\""),
        (&[("where", "n<1")], ", back to 1970-01-01"),
    ] {
        browser.go(&format!("http://{}{STREAM}", served.address)).await;
        for (name, value) in fields {
            browser.fill(name, value).await;
        }
        browser.follow(".filters", "Search").await;
        browser.sees("#events .body", expected).await;
    }
    // A search also stops after a time, so on a busy machine it takes more steps.
    browser.sees("#events .body", "and found 0.").await;
    while browser.count("#events tbody tr").await == 0 {
        browser.follow("#events", "Search older").await;
    }
    browser.sees("#events tbody", r#"{"n":0}"#).await;
    browser.finish().await;
}

#[tokio::test]
async fn a_number_that_is_sought_in_the_wrong_place_hides_no_trouble_and_leads_to_its_event() {
    let served = Database::memory().serve_group(0, json!({})).await;
    let log = &served.log;
    let order = |n: u32| Event::json("t", &json!({ "order": n })).unwrap();
    log.append("s", (1000..1100).map(order)).await.unwrap();
    log.schedule("s", Duration::from_hours(1), [order(0)]).await.unwrap();
    log.pause_group("s", "g").await.unwrap();
    let browser = Browser::at(served.address, "/").await;
    browser.sees("#totals", "Groups in trouble 1 of 1").await;
    assert_eq!(browser.count("#streams tbody tr").await, 1);
    browser.fill("name", "scheduled").await;
    browser.follow(".filters", "Search").await;
    browser.sees("#streams tbody", "Rheo's own, for scheduled events").await;

    browser.fill("name", "1040").await;
    browser.follow(".filters", "Search").await;
    browser.sees("#trouble", "Paused g on s").await;
    browser.follow("#streams", "open its stream").await;
    browser.follow("#streams tbody", "s").await;
    browser.fill("id", "1040").await;
    browser.follow(".filters", "Search").await;
    browser.follow("#events", "Search the payloads for").await;
    browser.sees("#events tbody", r#"{"order":1040}"#).await;
    browser.sees("#events .body", "Read 100 events and found 1.").await;
    browser.finish().await;
}

#[tokio::test]
async fn markup_in_every_field_stays_text_on_every_screen_of_a_phone() {
    const MARKUP: &str = r#"../"'></td></title></textarea><img src=x onerror=alert(1)><i>&amp;?#"#;
    let served = Database::memory().serve().await;
    let (log, text) = (&served.log, format!("{MARKUP}{}\n\u{202e}", "w".repeat(200)));
    log.create_stream(MARKUP).await.unwrap();
    let group =
        log.create_group(MARKUP, MARKUP).order(Order::PerKey).retry_delay(Duration::from_hours(1));
    group.max_retry_delay(Duration::from_hours(1)).await.unwrap();
    let event = |n: u32| {
        let event =
            Event::json(&text, &MARKUP).unwrap().with_id(format!("{text}{n}")).with_key(&text);
        let event = event.with_correlation(&text).with_producer(&text).with_schema(&text);
        event.with_header(&text, &text).with_causation(format!("{text}0"))
    };
    log.append(MARKUP, [event(0), event(1), event(2).with_key("held")]).await.unwrap();
    log.schedule(MARKUP, Duration::from_hours(1), [event(3)]).await.unwrap();
    for verdict in [Verdict::Reject, Verdict::Retry] {
        let received = log.receive(MARKUP, MARKUP).await.unwrap();
        log.settle(MARKUP, MARKUP, [received[0].receipt()], verdict(text.clone())).await.unwrap();
    }
    let mut consumer = log.consumer(MARKUP, MARKUP).name(MARKUP).await.unwrap();
    let _held = futures::StreamExt::next(&mut consumer).await;

    let browser = Browser::at(served.address, "/").await;
    browser.resize(375).await;
    for (part, words) in [
        (".bar", "Rheo"),
        ("#streams", MARKUP),
        ("#events tbody tr:last-child", "0:1"),
        ("#lineage li li", "0:2"),
        (".facts", MARKUP),
        (".heading", "Scheduled events"),
        (".bar", MARKUP),
        ("#groups", MARKUP),
        ("#retries", "Reject"),
        ("main", "Reject 1 event"),
        (".heading", "Dead letters"),
        ("#reasons", MARKUP),
        (".heading", "Redrive all that match"),
    ] {
        browser.follow(part, words).await;
        browser.sees("main", MARKUP).await;
        assert_eq!(browser.count("main img, i").await, 0, "after {words}");
        let fits = "document.documentElement.scrollWidth <= innerWidth";
        assert_eq!(browser.eval(fits).await, true, "after {words}");
    }
    browser.finish().await;
}

#[tokio::test]
async fn any_payload_is_shown_sensibly_and_one_can_be_appended() {
    let served = Database::memory().serve().await;
    served.fill(0).await;
    let large = Event::json("t", &"é".repeat((2 << 20) - 1)).unwrap();
    let events = [
        large.clone(),
        Event::bytes("t", b"\x89PNG\0".to_vec()),
        Event::bytes("t", "gone").with_key("ann"),
    ];
    served.log.append("s", events).await.unwrap();
    served.log.erase("s", "ann").await.unwrap();
    let browser = Browser::at(served.address, STREAM).await;
    for (position, expected) in [
        ("0:1", "JSON, 4.0 MiB. This is the first 64.0 KiB."),
        ("0:2", "0000 89 50 4e 47 00 .PNG."),
        ("0:3", "were erased"),
    ] {
        browser.follow("#events", position).await;
        browser.sees("#payload", expected).await;
        browser.back().await;
    }
    let download = served.get(&format!("/payload?stream=s&id={}", large.id())).await;
    assert!(download.text.as_bytes() == large.payload());
    assert_eq!(download.header("content-disposition"), Some("attachment; filename=event-0-1.json"));

    browser.follow(".heading", "Append a test event").await;
    browser.fill("key", "bob").await;
    browser.fill("payload", "{oops</textarea>").await;
    browser.follow("form", "Append").await;
    browser.sees("[role=alert]", "JSON").await;
    assert_eq!(browser.eval("document.querySelector('textarea').value").await, "{oops</textarea>");
    browser.fill("payload", "{\"n\":18446744073709551617,\n\"m\":1.10}").await;
    browser.follow("form", "Append").await;
    browser.sees("#payload", r#"{ "n": 18446744073709551617, "m": 1.10 }"#).await;
    let stored = served.log.query("s").key("bob").await.unwrap();
    assert_eq!(stored[0].payload(), b"{\"n\":18446744073709551617,\n\"m\":1.10}");
    browser.finish().await;
}

#[tokio::test]
async fn captures_from_the_wal_are_shown_and_a_broken_one_is_a_problem() {
    let users = CaptureStatus {
        table: "public.<users>".into(),
        stream: "s".into(),
        has_reader: true,
        delay: Some(Duration::from_secs(3)),
        retained_bytes: Some(3 << 30),
        ..CaptureStatus::default()
    };
    let (publish, latest) = tokio::sync::watch::channel(vec![users.clone()]);
    let captures = move || latest.borrow().clone();
    let served = Database::memory().serve_with(|api| api.captures(captures)).await;
    served.fill(0).await;
    served.log.create_group("s", "rheo.wal-reader.1").await.unwrap();
    served.log.pause_group("s", "rheo.wal-reader.1").await.unwrap();
    let overview = served.get("/overview").await.text;
    assert!(overview.contains("No group is stalled") && !overview.contains("wal-reader"));
    assert_eq!(served.get("/group?stream=s&group=rheo.wal-reader.1").await.status, 403);

    // The cause shows as soon as the badge does.
    let fault = Some("its slot is gone".into());
    let orders = CaptureStatus { table: "public.orders".into(), fault, ..users };
    publish.send_modify(|all| all.push(orders));
    assert!(served.get("/overview").await.text.contains("its slot is gone"));
    let browser = Browser::at(served.address, "/").await;
    browser.sees("#captures tbody tr", "public.<users> Running s 3s 3.0 GiB").await;
    browser.sees("#trouble", "The capture of public.orders is broken: its slot is gone").await;
    assert_eq!(served.get("/healthz").await.status, 503);
    let forged = json!({ "events": [{ "type": "removed", "payload": null }] });
    let refused = served.post("/v1/streams/rheo.wal-captures/events", forged).await;
    assert!(refused.status == 403 && refused.text.contains("rheo capture"), "{}", refused.text);
    browser.finish().await;
}
