//! What takes a server of its own: settings, logins, restores and failovers.

use std::{fs, path::Path, time::Duration};

use rheo_tests::servers::{Authority, Scratch};
use tokio::process::Command;

use super::*;

const LOGICAL: &[(&str, &str)] = &[("wal_level", "logical"), ("fsync", "off")];

/// Replaces the folder `to` with a copy of `from`, and keeps its owner.
async fn copy(from: &Path, to: &Path) {
    fs::remove_dir_all(to).ok();
    assert!(Command::new("cp").arg("-Rp").args([from, to]).status().await.unwrap().success());
}

/// Has a stopped server go on as a promoted standby does, on a new timeline, with its slots.
async fn fail_over(server: &mut Postgres) {
    fs::write(server.data_dir().join("standby.signal"), "").unwrap();
    server.restart().await;
    server.promote().await;
}

#[tokio::test]
async fn a_stock_server_says_what_to_mend_and_that_leads_to_the_first_event() {
    let settings =
        [("max_replication_slots", "0"), ("synchronous_commit", "local"), ("fsync", "off")];
    let mut server = Postgres::start_with(&settings).await;
    let admin = Shop::on(&server, &format!("{ITEMS}; CREATE ROLE app LOGIN")).await;
    let shop = Shop::at(url::with_parameter(&admin.url, "user", "app"), admin.log.clone());

    let message = refused(shop.add("items").backfill().await, ErrorKind::Invalid, "").to_string();
    let remedies = Vec::from_iter(message.split('`').skip(1).step_by(2));
    assert_eq!(remedies.len(), 6, "{message}");
    for remedy in remedies {
        admin.run(remedy).await;
    }
    server.set("synchronous_standby_names", "*").await;
    server.stop().await;
    server.restart().await;
    refused(shop.add("items").await, ErrorKind::Invalid, "synchronous_standby_names");
    server.set("synchronous_standby_names", "").await;
    let names = "current_setting('synchronous_standby_names')";
    until("the setting", async || admin.value(names).await.is_empty()).await;

    let mut writer = admin.connect().await;
    writer.execute("BEGIN; INSERT INTO items VALUES (1)").await.unwrap();
    let process: i32 = writer.fetch_one("SELECT pg_backend_pid()").await.unwrap().get(0);
    let hurried = shop.add("items").timeout(Duration::from_millis(100)).await;
    refused(hurried, ErrorKind::Unavailable, &format!("process {process} (postgres"));
    assert_eq!(admin.value("SELECT count(*) FROM pg_publication").await, "0");
    assert!(shop.captures.list().await.unwrap().is_empty());
    writer.execute("COMMIT").await.unwrap();

    shop.add("items").backfill().await.unwrap();
    assert_eq!(keys(&shop.catch_up().await), [1]);

    // Past its limit, the server gives the slot up.
    server.set("max_slot_wal_keep_size", "0").await;
    until("the slot to be lost", async || {
        admin.run("UPDATE items SET note = 'more'; SELECT pg_switch_wal()").await;
        admin.run("CHECKPOINT").await;
        shop.capture().await.state == State::Broken
    })
    .await;
    shop.assert_broken("max_slot_wal_keep_size").await;
}

#[tokio::test]
async fn the_source_is_reached_by_the_rules_of_a_log_and_no_password_is_stored() {
    let (mut server, authority) = tokio::join!(Postgres::start_with(LOGICAL), Authority::new());
    let roles = "CREATE ROLE scram SUPERUSER LOGIN PASSWORD 'hunter'; CREATE ROLE signed SUPERUSER LOGIN; \
                 SET password_encryption = md5; CREATE ROLE hashed SUPERUSER LOGIN PASSWORD 'hunter'";
    server.sql(&format!("{ITEMS}; {roles}")).await;
    server.serve_tls(&authority).await;
    let socket = server.serve_socket().await;
    let rules = "host all postgres all trust\nhostssl all scram all scram-sha-256\n\
                 hostssl all signed all cert\nhostnossl all hashed all md5\nlocal all scram password";
    server.admit(rules).await;

    let (port, (certificate, key)) = (server.address().port(), authority.issue("signed").await);
    let verified = format!("sslmode=verify-full&sslrootcert={}", authority.root().display());
    let identity = format!("sslcert={}&sslkey={}", certificate.display(), key.display());
    let urls = [
        format!("postgres://scram:hunter@localhost:{port}/postgres?hostaddr=127.0.0.1&{verified}"),
        format!("postgres://signed@localhost:{port}/postgres?{verified}&{identity}"),
        // The first host is not there, and the second turns TLS away.
        format!(
            "postgres://hashed:hunter@/postgres?host={}/none,127.0.0.1&port={port}",
            socket.display()
        ),
        format!("postgres://scram:hunter@/postgres?host={}&port={port}", socket.display()),
    ];
    for (id, url) in (1..).zip(urls) {
        let shop = Shop::at(url, Log::memory());
        shop.add("items").await.unwrap();
        server.sql(&format!("INSERT INTO items VALUES ({id})")).await;
        assert_eq!(keys(&shop.catch_up().await), [id], "{}", shop.url);

        let stored = lines(&records(&shop.log, "rheo.wal-captures").await).concat();
        assert!(!format!("{stored} {:?}", shop.captures).contains("hunter"), "{stored}");
        let with_stored_url = Captures::new(shop.log.clone()).run().until_caught_up().await;
        match shop.url.contains("hunter") {
            true => drop(refused(with_stored_url, ErrorKind::Denied, "no password was given")),
            false => with_stored_url.unwrap(),
        }
    }
}

#[tokio::test]
async fn a_copy_of_a_server_is_not_taken_for_the_one_that_is_captured() {
    let server = Postgres::start_with(LOGICAL).await;
    let shop = Shop::on(&server, ITEMS).await;
    let copied = server.standby().await;
    copied.promote().await;
    let slot = shop.add("items").await.unwrap().slot;

    let url = url::with_database(&copied.url(), &shop.value("current_database()").await);
    let other = Shop::at(url, shop.log.clone());
    refused(other.add("items").await, ErrorKind::Conflict, "another address");

    // Another address of the same server does lead to its capture.
    let (_proxy, url) = Proxy::for_url(&shop.url).await;
    let same = Shop::at(url, shop.log.clone());
    assert_eq!(same.add("items").await.unwrap().slot, slot);
}

#[tokio::test]
async fn a_source_that_has_gone_backwards_stops_the_capture() {
    let (mut server, scratch) = (Postgres::start_with(LOGICAL).await, Scratch::new("backup"));
    let (shop, backup) = (Shop::on(&server, ITEMS).await, scratch.path().join("data"));
    let slot = shop.add("items").await.unwrap().slot;
    if shop.value("current_setting('server_version_num')::integer >= 170000").await == "t" {
        let is_copied =
            format!("SELECT failover FROM pg_replication_slots WHERE slot_name = '{slot}'");
        assert_eq!(shop.value(&is_copied).await, "t");
    }

    // A reader keeps no server from stopping, and rides out a failover that has lost nothing.
    let reader = shop.start_reader();
    shop.run("INSERT INTO items VALUES (1)").await;
    shop.await_events(1).await;
    server.stop().await;
    fail_over(&mut server).await;
    shop.run("INSERT INTO items VALUES (2)").await;
    shop.await_events(2).await;
    reader.stop().await;

    server.stop().await;
    copy(&server.data_dir(), &backup).await;
    server.restart().await;
    shop.run("CREATE TABLE busy AS SELECT generate_series(1, 5000); INSERT INTO items VALUES (3)")
        .await;
    shop.catch_up().await;

    server.stop().await;
    copy(&backup, &server.data_dir()).await;
    server.restart().await;
    shop.assert_broken("its WAL ends at").await;
    // Once it has written past that point, only its history shows it.
    shop.run(
        "CREATE TABLE busier AS SELECT generate_series(1, 50000); INSERT INTO items VALUES (4)",
    )
    .await;
    shop.assert_broken("no longer has the transaction").await;

    server.stop().await;
    copy(&backup, &server.data_dir()).await;
    fail_over(&mut server).await;
    shop.run("CREATE TABLE busier AS SELECT generate_series(1, 50000)").await;
    shop.assert_broken("its timeline 3 lacks part of timeline 2").await;

    // A standby that was never given the slot, and then another server, take its address.
    let (standby, stranger) = tokio::join!(server.standby(), Postgres::start_with(LOGICAL));
    stranger.sql(&format!("CREATE DATABASE {}", shop.value("current_database()").await)).await;
    standby.promote().await;
    for (mut other, words) in [(standby, "or a failover"), (stranger, "another server")] {
        tokio::join!(server.stop(), other.stop());
        copy(&other.data_dir(), &server.data_dir()).await;
        server.restart().await;
        shop.assert_broken(words).await;
    }
    assert_eq!(keys(&records(&shop.log, S).await), [1, 2, 3]);

    server.stop().await;
    refused(shop.captures.remove("items").await, ErrorKind::Unavailable, "--keep-slot");
    shop.captures.remove("items").keep_slot().await.unwrap();
    assert!(shop.captures.list().await.unwrap().is_empty());
}
