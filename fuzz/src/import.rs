//! The lines of an export, and the import that stores them.

use rheo_core::{
    ErrorKind, Manifest,
    futures::stream,
    json::{Object, read_manifest, read_record},
    prelude::*,
};

use crate::on_virtual_time;

pub(crate) const EXAMPLE: &str = r#"
{"version":1,"partitions":1,"floors":[4],"heads":[7],"first_ids":["a"],"max_payload":64}
{"id":"a","partition":0,"sequence":5,"type":"t","key":"k","time":"2008-09-15T13:04:00.5Z",
 "recorded_at":"1","payload":{"n":1.10},"correlation":"c","headers":{"h":""}}
{"id":"b","partition":0,"sequence":6,"type":"t","time":"0","recorded_at":"2",
 "payload_base64":"IDE=","json":true}
{"id":"c","partition":0,"sequence":7,"type":"t","time":"0","recorded_at":"2","erased":true}
"#;

pub(crate) fn check<'a>(mut lines: impl Iterator<Item = &'a str>) {
    let Some(Ok(manifest)) = lines.next().map(read_manifest) else { return };
    let records: Vec<_> = lines.map_while(|json| read_record(json).ok()).collect();
    on_virtual_time(import(manifest, &records));
}

/// An import that succeeds has stored all that it was given, and exports it again unchanged.
async fn import(manifest: Manifest, records: &[Record]) {
    let (log, given) = (Log::memory(), stream::iter(records.to_vec()).map(Ok));
    if let Err(error) = log.import("s", manifest.clone(), given).await {
        use ErrorKind::{Conflict, Corrupt, Invalid, Unsupported};
        assert!(matches!(error.kind(), Conflict | Corrupt | Invalid | Unsupported), "{error:?}");
        return;
    }
    assert_eq!(manifest.events(), records.len() as u64);
    let stored: Vec<Record> = log.export("s").await.unwrap().try_collect().await.unwrap();
    let printed: Vec<Record> = stored.iter().map(printed_and_read).collect();
    let mut given = records.to_vec();
    given.sort_by_key(Record::position);
    assert_eq!(printed, given);
}

pub(crate) fn printed_and_read(record: &Record) -> Record {
    let mut line = Vec::new();
    Object::new(&mut line).exported_record(record).end();
    assert!(!line.contains(&b'\n'));
    read_record(str::from_utf8(&line).unwrap()).unwrap()
}
