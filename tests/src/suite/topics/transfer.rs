//! Export and import.

use futures::stream;
use rheo_core::{ErrorKind, Manifest, Result, Totals, prelude::*};

use crate::suite::{Case, data::*, steps::*};

tests![
    an_export_comes_back_whole_through_another_store,
    an_interrupted_import_can_be_run_again,
    an_import_refuses_a_stream_that_holds_other_events,
    an_import_refuses_missing_records_and_a_newer_version,
    an_export_that_a_trim_overtakes_fails,
    an_export_that_a_trim_cut_short_is_not_imported_as_complete,
];

async fn exported(log: &Log) -> (Manifest, Vec<Record>) {
    let export = log.export(STREAM).await.unwrap();
    (export.manifest(), export.try_collect().await.unwrap())
}

async fn in_memory(partitions: u32, events: impl Iterator<Item = Event>) -> Log {
    let log = Log::memory();
    log.create_stream(STREAM).partitions(partitions).await.unwrap();
    log.append(STREAM, events).await.unwrap();
    log
}

async fn import(log: &Log, manifest: &Manifest, records: &[Record]) -> Result<Totals> {
    log.import(STREAM, manifest.clone(), stream::iter(records.to_vec()).map(Ok)).await
}

async fn an_export_comes_back_whole_through_another_store(case: Case) {
    let odd = [full_event(), Event::bytes("raw", &b"\0\xff"[..]), Event::bytes("empty", "")];
    let source = in_memory(3, numbered(0..20)).await;
    append_later(&source, dealt(5, 20..60).chain(odd)).await;
    source.erase(STREAM, "k1").await.unwrap();
    source.trim(STREAM).keep(43).await.unwrap();
    let (manifest, records) = exported(&source).await;
    assert_eq!((manifest.events(), records.len()), (43, 43));

    let log = case.log().await;
    assert_eq!(import(&log, &manifest, &records).await.unwrap().appended, 43);
    assert_eq!(exported(&log).await, (manifest, records));
    assert_eq!(log.stream(STREAM).await.unwrap(), source.stream(STREAM).await.unwrap());

    // It is an ordinary stream from here on.
    let more = [one(60), one(22).with_key("k2")];
    let expected = source.append(STREAM, more.clone()).await.unwrap();
    assert_eq!(log.append(STREAM, more).await.unwrap(), expected);
    log.create_group(STREAM, GROUP).await.unwrap();
    assert_eq!(drain(&log).await.len(), 44);
}

async fn an_interrupted_import_can_be_run_again(case: Case) {
    let source = in_memory(2, numbered(0..3000)).await;
    let ((manifest, all), log) = (exported(&source).await, case.log().await);
    let error = fails(ErrorKind::Invalid, import(&log, &manifest, &all[..2100]).await);
    assert_mentions(&error, ["900 events early", "2100"]);
    let totals = import(&log, &manifest, &all).await.unwrap();
    assert_eq!((totals.appended, totals.duplicates), (900, 2100));
    assert_eq!(records(&log).await, all);

    source.append(STREAM, numbered(3000..3005)).await.unwrap();
    source.trim(STREAM).keep(100).await.unwrap();
    let (manifest, later) = exported(&source).await;
    assert_eq!(import(&log, &manifest, &later).await.unwrap().appended, 5);
}

async fn an_import_refuses_a_stream_that_holds_other_events(case: Case) {
    let source = in_memory(2, keyed("b", 0..3000).chain(keyed("abc", 0..2))).await;
    let (manifest, all) = exported(&source).await;
    let log = case.log_with(2, keyed("abc", 7..8)).await;
    let error = fails(ErrorKind::Conflict, import(&log, &manifest, &all).await);
    assert_mentions(&error, ["other events"]);
    assert_eq!(numbers(&records(&log).await), [7]);

    log.delete_stream(STREAM).await.unwrap();
    let log = case.log_with(2, keyed("b", 0..1).chain(keyed("b", 7000..7001))).await;
    fails(ErrorKind::Conflict, import(&log, &manifest, &all).await);
    assert_eq!(numbers(&records(&log).await), [0, 7000]);

    // The same ids at the same positions, but other events.
    log.delete_stream(STREAM).await.unwrap();
    let lookalike = |record: &Record| Event::bytes("other", "").with_id(record.id()).with_key("b");
    let lookalikes = all.iter().filter(|record| record.key() == Some("b")).take(2).map(lookalike);
    let log = case.log_with(2, lookalikes).await;
    assert_mentions(&fails(ErrorKind::Conflict, import(&log, &manifest, &all).await), ["other"]);
    assert_eq!(log.query(STREAM).key("b").count().await.unwrap(), 2);

    log.delete_stream(STREAM).await.unwrap();
    let log = case.log_with(3, []).await;
    assert_mentions(
        &fails(ErrorKind::Conflict, import(&log, &manifest, &all).await),
        ["partitions"],
    );
}

async fn an_import_refuses_missing_records_and_a_newer_version(case: Case) {
    let (manifest, mut all) = exported(&in_memory(1, numbered(0..5)).await).await;
    let log = case.log().await;
    let newer = serde_json::from_str(r#"{"version":3,"shape":"other"}"#).unwrap();
    assert_mentions(&fails(ErrorKind::Unsupported, import(&log, &newer, &all).await), ["upgrade"]);
    assert_eq!(log.streams().await.unwrap(), []);

    all.remove(2);
    assert_mentions(&fails(ErrorKind::Invalid, import(&log, &manifest, &all).await), ["0:3"]);
    assert_eq!(numbers(&records(&log).await), [0, 1]);
}

async fn an_export_that_a_trim_overtakes_fails(case: Case) {
    let log = case.log_with(1, numbered(0..5)).await;
    let export = log.export(STREAM).await.unwrap();
    log.trim(STREAM).keep(2).await.unwrap();
    let error = fails(ErrorKind::Conflict, export.try_collect::<Vec<_>>().await);
    assert_mentions(&error, ["a trim", "before it was exported"]);
}

async fn an_export_that_a_trim_cut_short_is_not_imported_as_complete(case: Case) {
    let source = in_memory(2, numbered(0..40)).await;
    let mut export = source.export(STREAM).await.unwrap();
    // This reads all of the first partition, and none of the second.
    let mut written = vec![export.next().await.unwrap().unwrap()];
    source.trim(STREAM).keep(0).await.unwrap();
    while let Some(Ok(record)) = export.next().await {
        written.push(record);
    }

    let log = case.log().await;
    let error = fails(ErrorKind::Invalid, import(&log, &export.manifest(), &written).await);
    assert_mentions(&error, ["events early", "import the complete export"]);
}
