//! `append --delay`, and `rheo scheduled`.

use serde_json::json;

use crate::harness::{Rheo, numbered, numbers};

#[test]
fn events_are_scheduled_listed_cancelled_and_sent() {
    let rheo = Rheo::new();
    let later = rheo.feed("append s --type t --id-field n --delay 1h", numbered(0..2)).line();
    assert_eq!(later, json!({ "appended": 2, "duplicates": 0, "scheduled": 2 }));
    rheo.feed("append s --type t --id-field n --deliver-at 2020-01-01", numbered(2..3)).line();
    let listed = rheo.lines("scheduled list s");
    assert_eq!(numbers(&listed), [2, 0, 1]);
    assert_eq!(
        (&listed[0]["id"], &listed[0]["due"]),
        (&json!("2"), &json!("2020-01-01T00:00:00Z"))
    );

    rheo.run("scheduled cancel s --id 0").fails(2, &["--yes"]);
    assert_eq!(rheo.one("scheduled cancel s --id 0 --yes")["cancelled"], true);
    assert_eq!(numbers(&rheo.lines("consume s g --until-caught-up")), [2]);
    rheo.run("scheduled cancel s --id 2 --yes").fails(1, &["already been sent"]);
    rheo.run("scheduled cancel s --id 9 --yes").fails(1, &["no scheduled event"]);
    assert_eq!(numbers(&rheo.lines("scheduled list s")), [1]);
    assert_eq!(rheo.lines("lag --fail-above 0").len(), 2);
    rheo.run("lag s.rheo-scheduled --fail-above 0").fails(1, &["sender"]);
}

#[test]
fn a_bad_value_stops_the_scheduling_at_its_line() {
    let rheo = Rheo::new();
    let input =
        ["a", "b", "", "d"].map(|key| format!("{{\"key\":{key:?},\"at\":\"2021-01-01\"}}\n"));
    let ended =
        rheo.feed("append s --type t --key-field key --time-field at --delay 1h", input.concat());
    ended.fails(1, &["line 3", "2 events stored before it"]);
    let listed = rheo.lines("scheduled list s");
    assert_eq!((listed.len(), &listed[0]["time"]), (2, &json!("2021-01-01T00:00:00Z")));
}
