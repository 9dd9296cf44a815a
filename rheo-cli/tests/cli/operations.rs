//! Retention, replay and repair.

use serde_json::json;

use crate::harness::{Rheo, numbers, until};

#[test]
fn what_removes_or_skips_data_needs_yes_and_takes_a_dry_run() {
    let rheo = Rheo::with_events(9);
    rheo.one("group create s g");
    rheo.one("reject s g --id 8 --yes");
    let state =
        || (rheo.lines("query s"), rheo.one("lag s")["lag"].clone(), rheo.lines("dead list s g"));
    let before = state();
    for (command, says, member, count) in [
        ("stream trim s --keep 2 --force", "7 events", "removed", 7),
        ("stream erase s --key k1", "3 payloads", "erased", 3),
        ("group seek s g --to end", "skipping 8", "skipped", 8),
        ("dead discard s g", "1 dead letter", "discarded", 1),
        ("reject s g --id 3", "1 event", "sequence", 4),
    ] {
        rheo.run(command).fails(2, &[says, "--yes"]);
        let plan = rheo.one(&format!("{command} --dry-run"));
        assert_eq!((&plan[member], &plan["dry_run"]), (&json!(count), &json!(true)), "{command}");
    }
    assert_eq!(state(), before);
}

#[test]
fn a_trim_that_a_group_holds_back_removes_what_it_can_and_names_the_group() {
    let rheo = Rheo::with_events(10);
    assert_eq!(rheo.one("stream trim s --yes")["removed"], 0);
    rheo.lines("consume s slow --limit 3");
    assert_eq!(rheo.one("stream retain s --max-events 2 --max-age 7d")["max_events"], 2);
    assert_eq!(rheo.one("stream retain s")["max_age_seconds"], 604_800.0);

    let trimmed = rheo.one("stream trim s --yes");
    assert_eq!((&trimmed["removed"], &trimmed["held_back"]), (&json!(3), &json!({ "slow": 5 })));
    assert_eq!(rheo.one("stream trim s --force --yes")["overtaken"], json!({ "slow": 5 }));
    assert_eq!(rheo.one("lag s")["missed"], 5);
    rheo.one("stream retain s --forever");
    assert_eq!(rheo.one("stream show s")["max_events"], json!(null));
}

#[test]
fn a_group_is_moved_paused_and_changed() {
    let rheo = Rheo::with_events(6);
    rheo.one("group create s g --start end --key k0");
    assert_eq!(rheo.one("group pause s g")["paused"], true);
    let group = rheo.one("group update s g --max-attempts 2");
    assert_eq!((&group["max_attempts"], &group["paused"]), (&json!(2), &json!(true)));
    assert!(group["filter"].is_string());
    rheo.run("group update s g --no-filter --key k1").fails(2, &["--no-filter"]);
    assert!(rheo.one("group update s g --no-filter")["filter"].is_null());
    rheo.one("group resume s g");

    for (to, expected) in [("0:5", &[4, 5][..]), ("2000-01-01", &[0, 1, 2, 3, 4, 5]), ("end", &[])]
    {
        rheo.one(&format!("group seek s g --to {to} --yes"));
        assert_eq!(numbers(&rheo.lines("consume s g --until-caught-up")), expected);
    }
    rheo.run("group seek s g --to 0:99 --yes").fails(1, &["0:7"]);
    rheo.run("group seek s g --to soon").fails(2, &["0:42"]);
}

#[test]
fn a_stuck_key_is_found_freed_and_redriven() {
    let rheo = Rheo::with_events(1);
    rheo.one("group create s g --order key");
    let consumer = rheo.start("consume s g --name w --limit 1 -- sleep 600");
    until("the event is held", || rheo.lines("pending s g").len() == 1);
    let held = rheo.one("pending s g");
    assert_eq!((&held["state"], &held["consumer"]), (&json!("in_flight"), &json!("w")));
    assert_eq!(rheo.one("reclaim s g --idle 1h")["reclaimed"], 0);
    assert_eq!(rheo.one("reclaim s g --consumer w")["reclaimed"], 1);
    consumer.wait();

    rheo.one("reject s g --id 0 --reason hangs --yes");
    let story = rheo.one("explain s 0");
    assert_eq!(
        (&story["payload"]["n"], &story["groups"][0]["reason"]),
        (&json!(0), &json!("hangs"))
    );
    assert_eq!(rheo.one("dead redrive s g --key other")["redriven"], 0);
    assert_eq!(rheo.one("dead redrive s g")["redriven"], 1);
    assert_eq!(numbers(&rheo.lines("consume s g --until-caught-up")), [0]);
    rheo.run("explain s 5").fails(1, &["no event"]);
}

#[test]
fn an_indexed_field_gives_the_same_answers() {
    let rheo = Rheo::with_events(5);
    rheo.one("stream index s n");
    assert_eq!(numbers(&rheo.lines("query s --where n>=3")), [3, 4]);
}

#[test]
fn health_fails_for_a_database_that_is_missing_or_takes_no_write_in_time() {
    let rheo = Rheo::new();
    rheo.run("health").fails(1, &["rheo.db"]);
    rheo.one("stream create s");
    assert_eq!(rheo.one("health"), json!({ "healthy": true, "problems": [] }));

    let holder = rheo_sqlite::rusqlite::Connection::open(rheo.path("rheo.db")).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let ended = rheo.run("health --timeout 1s");
    assert!(ended.stdout.starts_with(r#"{"healthy":false,"#), "{ended:?}");
    ended.fails(1, &["within 1s"]);
}
