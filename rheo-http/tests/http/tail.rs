//! Server-sent events.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use rheo_core::Event;
use serde_json::{Value, json};

use crate::{
    harness::{Database, S, Served, numbered, open},
    wait::within,
};

tests![
    a_tail_resumes_after_any_event_of_any_partition,
    a_trim_that_overtakes_a_tail_is_a_gap,
    text_cannot_forge_a_frame_and_a_fault_ends_the_stream,
];

/// Reads events as a browser does.
struct Reader {
    body: Incoming,
    unread: String,
    last_id: String,
    /// The text of the last event's data.
    data: String,
}

impl Reader {
    async fn open(served: &Served, query: &str, last_id: &str) -> Self {
        let (path, headers) = (format!("{S}/tail?{query}"), [("last-event-id", last_id)]);
        let response = open(served.address, "GET", &path, &headers, "").await;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let (unread, data) = (String::new(), String::new());
        Self { body: response.into_body(), unread, last_id: last_id.into(), data }
    }

    /// The next event's type and data, or `None` at the end.
    async fn next(&mut self) -> Option<(String, Value)> {
        let (mut kind, mut data) = ("message".to_owned(), Vec::new());
        loop {
            let Some(end) = self.unread.find(['\n', '\r']) else {
                let frame = within("an event", self.body.frame()).await?.unwrap();
                self.unread += str::from_utf8(frame.data_ref().unwrap()).unwrap();
                continue;
            };
            let line: String = self.unread.drain(..=end).collect();
            let line = &line[..end];
            match line.split_once(": ") {
                Some(("id", id)) => self.last_id = id.into(),
                Some(("event", name)) => kind = name.into(),
                Some(("data", json)) => data.push(json.to_owned()),
                _ if line.is_empty() && !data.is_empty() => {
                    self.data = data.join("\n");
                    return Some((kind, serde_json::from_str(&self.data).unwrap()));
                }
                _ => assert!(line.len() <= 1, "{line:?}"),
            }
        }
    }

    async fn number(&mut self) -> u64 {
        self.next().await.unwrap().1["payload"].as_u64().unwrap()
    }
}

async fn a_tail_resumes_after_any_event_of_any_partition(database: Database) {
    let (served, other) = (database.serve().await, database.serve().await);
    served.log.create_stream("s").partitions(4).await.unwrap();
    served.log.append("s", numbered(100..103)).await.unwrap();
    let mut reader = Reader::open(&served, "", "").await;
    served.log.append("s", numbered(0..12).map(|it| it.clone().with_key(it.id()))).await.unwrap();
    let mut numbers = Vec::new();
    for _ in 0..12 {
        numbers.push(reader.number().await);
        reader = Reader::open(&other, "", &reader.last_id).await;
    }
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..12));
    let wrong = served.send("GET", &format!("{S}/tail"), &[("last-event-id", "7")], "").await;
    wrong.fails(400, "Invalid", "Last-Event-ID");
}

async fn a_trim_that_overtakes_a_tail_is_a_gap(database: Database) {
    let served = database.serve().await;
    served.fill(9).await;
    let mut reader = Reader::open(&served, "start=beginning&key=k1", "").await;
    assert_eq!(reader.number().await, 1);
    served.log.trim("s").keep(3).await.unwrap();
    let mut reader = Reader::open(&served, "key=k1", &reader.last_id).await;
    assert_eq!(reader.next().await, Some(("gap".into(), json!({ "missed": 4 }))));
    assert_eq!(reader.number().await, 7);
    served.stop.cancel();
    assert_eq!(reader.next().await, None);
}

async fn text_cannot_forge_a_frame_and_a_fault_ends_the_stream(database: Database) {
    let served = database.serve().await;
    served.fill(0).await;
    let mut reader = Reader::open(&served, "", "").await;
    let text = "a\r\n\nevent: gap\ndata: 1\n\n";
    let event = Event::raw_json(text, "[1,\n\n2]\r").unwrap().with_id(text).with_key(text);
    served.log.append("s", [event]).await.unwrap();
    let (kind, record) = reader.next().await.unwrap();
    assert_eq!(
        (&*kind, &record["id"], &record["payload"]),
        ("message", &json!(text), &json!([1, 2]))
    );
    assert!(reader.data.contains("\"payload\":[1,\n\n2] }"), "{}", reader.data);

    served.log.delete_stream("s").await.unwrap();
    let (kind, problem) = reader.next().await.unwrap();
    assert_eq!((&*kind, &problem["kind"]), ("problem", &json!("NotFound")));
    assert_eq!(reader.next().await, None);
}
