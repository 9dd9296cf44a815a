//! Opening a log.

use std::time::Duration;

use futures::future::join_all;
use mongodb::bson::{Document, doc};
use rheo_mongo::{ErrorKind, Options, prelude::*};
use rheo_tests::{
    proxy::{Mode, Proxy},
    servers::url::with_parameter,
};

use super::{
    finish, log_at, numbered,
    spy::{Spy, name},
    stored, url,
};

#[tokio::test]
async fn sixteen_clients_set_up_one_database_and_one_stream() {
    let url = url().await;
    let mut logs = join_all((0..16).map(|_| log_at(&url))).await;
    join_all(
        (0..).zip(&logs).map(async |(n, log)| log.append("s", numbered(n..n + 1)).await.unwrap()),
    )
    .await;

    assert_eq!(stored(&logs[0]).await.len(), 16);
    let names = logs[0].database().list_collection_names().await.unwrap();
    assert_eq!(names.iter().filter(|name| name.contains("events")).count(), 1, "{names:?}");
    finish(logs.remove(0)).await;
}

#[tokio::test]
async fn reopening_only_reads() {
    let url = url().await;
    let log = log_at(&url).await;
    let (spy, again) = Spy::open(&url).await;
    again.create_stream("s").await.unwrap();

    for command in spy.take() {
        assert!(["hello", "find", "aggregate"].contains(&name(&command)), "{command}");
    }
    finish(log).await;
}

#[tokio::test]
async fn newer_format_is_refused_by_name() {
    let url = url().await;
    let log = log_at(&url).await;
    let meta = log.database().collection::<Document>("rheo_meta");
    meta.update_one(doc! {}, doc! { "$set": { "version": 99 } }).await.unwrap();

    let error = rheo_mongo::connect(&url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("format 99"), "{error}");
    finish(log).await;
}

#[tokio::test]
async fn logs_with_other_prefixes_share_nothing() {
    let url = url().await;
    let log = log_at(&url).await;
    let collections = async || log.database().list_collection_names().await.unwrap().len();
    let (other, before) = (Options::new().prefix("other_"), collections().await);

    let error = other.clone().create(false).connect(&url).await.unwrap_err();
    assert_eq!((error.kind(), collections().await), (ErrorKind::NotFound, before));
    let other = other.connect(&url).await.unwrap();
    assert!(other.store().list_streams().await.unwrap().is_empty());
    other.create_stream("theirs").await.unwrap();
    let by_url = rheo_mongo::connect(with_parameter(&url, "rheo_prefix", "other_")).await.unwrap();
    assert_eq!(by_url.streams().await.unwrap()[0].name, "theirs");
    finish(log).await;
}

#[tokio::test]
async fn a_clients_weaker_settings_are_not_used() {
    let weak = [("w", "1"), ("readConcernLevel", "local"), ("readPreference", "secondary")];
    let url = weak.iter().fold(url().await, |url, (name, value)| with_parameter(&url, name, value));
    let (spy, log) = Spy::open(&url).await;
    log.create_stream("s").await.unwrap();
    log.create_group("s", "g").await.unwrap();
    log.append("s", numbered(0..1)).await.unwrap();
    log.append("s", numbered(1..3)).await.unwrap();
    let consumer = log.consumer("s", "g").until_caught_up().await.unwrap();
    assert_eq!(consumer.map(|delivery| delivery.ack()).count().await, 3);
    log.close().await.unwrap();

    for command in spy.take() {
        let concern = |name| command.get_document(name).cloned().unwrap_or_default();
        match name(&command) {
            "hello" | "listIndexes" => {}
            "find" | "aggregate" => {
                assert_eq!(concern("readConcern").get_str("level"), Ok("majority"), "{command}");
            }
            _ => assert_eq!(
                concern("writeConcern"),
                doc! { "w": "majority", "j": true },
                "{command}"
            ),
        }
    }
    // The client is the caller's, so it has outlived the log.
    log.database().drop().await.unwrap();
}

#[tokio::test]
async fn bad_settings_are_refused_before_any_write() {
    let url = url().await;
    for options in [
        Options::new().prefix("system."),
        Options::new().prefix("x".repeat(65)),
        Options::new().timeout(Duration::ZERO),
        Options::new().timeout(Duration::MAX),
    ] {
        assert_eq!(options.connect(&url).await.unwrap_err().kind(), ErrorKind::Invalid);
    }
    let error = Options::new().create(false).connect(&url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn no_error_shows_the_password() {
    let (proxy, url) = Proxy::for_url(&url().await).await;
    let with = |password| url.replacen("://", &format!("://me:{password}@"), 1);
    let options = Options::new().timeout(Duration::from_secs(2));
    let mut errors = Vec::new();
    for password in ["hunter2/x", "hunter2%zz", "hunter2:x"] {
        errors.push((options.connect(&with(password)).await, ErrorKind::Invalid));
    }
    errors.push((rheo_mongo::connect(&with("hunter2")).await, ErrorKind::Denied));
    proxy.set(Mode::Refuse);
    errors.push((options.connect(&with("hunter2")).await, ErrorKind::Unavailable));

    for (result, kind) in errors {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), kind, "{error:?}");
        let source = std::error::Error::source(&error);
        let is_drivers = source.is_some_and(|source| source.is::<mongodb::error::Error>());
        assert!(is_drivers || kind == ErrorKind::Invalid, "{error:?}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

#[tokio::test]
async fn a_refused_option_is_named_and_not_blamed_on_the_password() {
    for (options, named) in [
        ("retryWritez=true", "retrywritez"),
        ("maxPoolSize=many&tlsCertificateKeyFilePassword=hunter2", "maxpoolsize"),
        ("tlsCAFile=%2Fno%2Fsuch%2Ffile", "no such file"),
    ] {
        let url = format!("mongodb://me:hunter2@127.0.0.1:1/shop?{options}");
        let error = rheo_mongo::connect(url).await.unwrap_err();
        let text = format!("{error:?}").to_lowercase();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{text}");
        assert!(
            text.contains(named) && !text.contains("hunter2") && !text.contains("percent"),
            "{text}"
        );
    }
}
