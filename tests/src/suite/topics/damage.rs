//! Stored state that is not what Rheo wrote gives an error that names it.

use rheo_core::{
    Error, ErrorKind,
    prelude::*,
    store::{Blob, Store, Swap, Tag},
};

use crate::{
    suite::{Case, data::*, steps::*},
    wait::within,
};

tests![
    a_damaged_catalogue_is_named_by_every_call,
    a_damaged_ledger_is_named_and_left_as_it_is,
    a_ledger_that_is_newer_than_its_catalogue_is_reported_until_a_seek
];

/// Ways to spoil a stored value, each under a tag of its own, with the error that is due.
fn spoilt(whole: &Blob) -> Vec<(Blob, ErrorKind)> {
    let sealed = |bytes: &[u8]| [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat();
    let content = &whole.bytes[..whole.bytes.len() - 4];
    let mut flipped = whole.bytes.to_vec();
    flipped[content.len() / 2] ^= 1;
    let ways = [
        (flipped, ErrorKind::Corrupt),
        (content.to_vec(), ErrorKind::Corrupt),
        (Vec::new(), ErrorKind::Corrupt),
        (vec![0; whole.bytes.len()], ErrorKind::Corrupt),
        (sealed(&content[..content.len() - 1]), ErrorKind::Corrupt),
        (sealed(&[content, &[0]].concat()), ErrorKind::Corrupt),
        (sealed(&[&[content[0] + 1], &content[1..]].concat()), ErrorKind::Unsupported),
    ];
    let blob = |bytes: Vec<u8>| Blob { tag: Tag(fastrand::i64(2..)), bytes: bytes.into() };
    ways.into_iter().map(|(bytes, kind)| (blob(bytes), kind)).collect()
}

/// The error that ends a consumer, which must yield nothing first.
async fn end_of(consumer: Consumer) -> Error {
    let first = within("the consumer to fail", consumer.results().next()).await;
    first.expect("the stream ended in silence").unwrap_err()
}

async fn a_damaged_catalogue_is_named_by_every_call(case: Case) {
    let (log, store) = case.faulty_log().await;
    log.create_stream(STREAM).await.unwrap();
    log.create_group(STREAM, GROUP).await.unwrap();
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let whole = store.seen().catalog.unwrap();

    for (blob, kind) in spoilt(&whole.blob) {
        let (running, mut row) = (eager(&log).await, whole.clone());
        row.blob = blob;
        assert_eq!(store.swap_catalog(&stream, whole.blob.tag, &row).await.unwrap(), Swap::Applied);
        for error in [
            fails(kind, Err::<(), _>(end_of(running).await)),
            fails(kind, log.consumer(STREAM, GROUP).await),
            fails(kind, log.lag(STREAM, GROUP).await),
            fails(kind, log.query(STREAM).await),
            fails(kind, log.create_group(STREAM, "another").await),
        ] {
            assert_mentions(&error, ["catalogue", STREAM]);
        }
        assert_eq!(store.swap_catalog(&stream, row.blob.tag, &whole).await.unwrap(), Swap::Applied);
    }
}

async fn a_damaged_ledger_is_named_and_left_as_it_is(case: Case) {
    case.log_with(1, numbered(0..1)).await.create_group(STREAM, GROUP).await.unwrap();
    let (log, store) = case.faulty_log().await;
    drain(&log).await;
    let stream = store.load_stream(STREAM).await.unwrap().unwrap().stream;
    let whole = store.seen().ledger.unwrap();

    for (blob, kind) in spoilt(&whole.blob) {
        let (running, mut row) = (eager(&log).await, whole.clone());
        row.blob = blob;
        store.swap_ledger(&stream, Some(whole.blob.tag), &row).await.unwrap();
        for error in [
            fails(kind, Err::<(), _>(end_of(running).await)),
            fails(kind, log.consumer(STREAM, GROUP).await),
            fails(kind, log.lag(STREAM, GROUP).await),
        ] {
            assert_mentions(&error, ["ledger", STREAM, GROUP, "partition 0"]);
        }
        let mended = store.swap_ledger(&stream, Some(row.blob.tag), &whole).await;
        assert_eq!(mended.unwrap(), Swap::Applied);
    }
    log.append(STREAM, [one(1)]).await.unwrap();
    assert_eq!(numbers(&drain(&log).await), [1]);
}

/// A dump of a live database can have the catalogue from before a change, and a ledger from after.
async fn a_ledger_that_is_newer_than_its_catalogue_is_reported_until_a_seek(case: Case) {
    case.log_with(1, numbered(0..2)).await;
    let (log, store) = case.faulty_log().await;
    log.create_group(STREAM, GROUP).await.unwrap();
    let older = store.seen().catalog.unwrap();
    log.pause_group(STREAM, GROUP).await.unwrap();
    log.resume_group(STREAM, GROUP).await.unwrap();
    let row = store.load_stream(STREAM).await.unwrap().unwrap();
    store.swap_catalog(&row.stream, row.catalog.tag, &older).await.unwrap();

    assert_mentions(&fails(ErrorKind::Diverged, log.reject(STREAM, GROUP, "0").await), [GROUP]);
    assert_eq!(end_of(consumer(&log).await).await.kind(), ErrorKind::Diverged);
    log.seek_group(STREAM, GROUP, Start::Beginning).await.unwrap();
    assert_eq!(numbers(&drain(&log).await), [0, 1]);
}
