//! Pages that keep themselves current.

use rheo_sqlite::rusqlite::Connection;

use super::{STREAM, browser::Browser};
use crate::harness::{Database, numbered};

#[tokio::test]
async fn an_update_moves_nothing_and_clears_no_form_unless_the_reader_follows() {
    let served = Database::memory().serve().await;
    let (browser, log) = (Browser::at(served.address, "/").await, &served.log);
    browser.sees("main", "There are no streams yet").await;
    served.fill(1).await;
    browser.sees("#streams tbody", "s No groups 1").await;

    browser.fill("name", "half a wo").await;
    let place = "document.querySelector('[data-key=s]').getBoundingClientRect().top";
    let before = browser.eval(place).await;
    log.append("s", numbered(1..3)).await.unwrap();
    log.create_stream("a").await.unwrap();
    log.create_group("a", "g").await.unwrap();
    log.pause_group("a", "g").await.unwrap();
    browser.sees("#totals", "Groups in trouble 1").await;
    browser.sees("#streams tbody", "s No groups 3").await;
    assert_eq!(browser.eval(place).await, before);
    assert_eq!(browser.eval("document.activeElement.value").await, "half a wo");
    browser.click("#trouble button", "Show 1 new").await;
    browser.sees("#trouble", "Paused g on a").await;

    browser.go(&format!("http://{}{STREAM}&key=k1", served.address)).await;
    browser.follow("#events", "Follow live").await;
    browser.click("h1", "").await;
    log.append("s", numbered(3..6)).await.unwrap();
    browser.sees("#events tbody tr", "0:5").await;
    assert_eq!(browser.count("#events tbody tr").await, 2);

    // The same search again loads the page again.
    for _ in 0..2 {
        browser.follow(".filters", "Search").await;
    }
    browser.finish().await;
}

#[tokio::test]
async fn figures_are_marked_as_old_while_the_database_fails_and_the_page_recovers() {
    let database = Database::sqlite();
    let served = database.serve().await;
    served.fill(2).await;
    let browser = Browser::at(served.address, STREAM).await;
    let rename = |from: &str, to: &str| {
        let rival = Connection::open(database.path()).unwrap();
        rival.execute_batch(&format!("ALTER TABLE {from} RENAME TO {to}")).unwrap();
    };
    rename("rheo_streams", "away");
    browser.sees("#outage", "The database reports a fault. These figures are old").await;
    browser.sees(".stale #totals", "Events 2").await;
    rename("away", "rheo_streams");
    served.log.append("s", numbered(2..3)).await.unwrap();
    browser.sees("body:not(.stale) #totals", "Events 3").await;

    rename("rheo_streams", "away");
    browser.follow(".bar", "Rheo").await;
    browser.sees("main", "This page keeps trying").await;
    rename("away", "rheo_streams");
    browser.sees("#streams", "s No groups 3").await;

    drop(served);
    browser.sees("#outage", "The server is not answering").await;
    browser.finish().await;
}
