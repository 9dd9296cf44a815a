use serde_json::json;

use crate::harness::{Rheo, numbers};

#[test]
fn creating_again_is_fine_unless_a_setting_differs() {
    let rheo = Rheo::new();
    for _ in 0..2 {
        rheo.one("stream create s --partitions 4");
        rheo.one("group create s g --order key --max-attempts 3 --lease 1500ms --key k1");
    }
    rheo.one("stream create s");
    rheo.run("stream create s --partitions 2").fails(1, &["partitions"]);
    rheo.run("group create s g --order strict").fails(1, &["order"]);

    assert_eq!(rheo.one("stream list")["partitions"], 4);
    assert_eq!(rheo.one("stream show s")["groups"], json!(["g"]));
    for group in [rheo.one("group list s"), rheo.one("group show s g")] {
        let settings = json!([group["order"], group["max_attempts"], group["lease_seconds"]]);
        assert_eq!(settings, json!(["key", 3, 1.5]));
    }
}

#[test]
fn a_group_has_a_start_and_a_filter() {
    let rheo = Rheo::with_events(6);
    for (group, flags, expected) in [
        ("all", "--start beginning", &[0, 1, 2, 3, 4, 5][..]),
        ("new", "--start end", &[]),
        ("future", "--start 2200-01-01", &[]),
        ("some", "--start 2001-01-01 --key k1 --where 'n>1'", &[4]),
    ] {
        rheo.one(&format!("group create s {group} {flags}"));
        let records = rheo.lines(&format!("consume s {group} --until-caught-up"));
        assert_eq!(numbers(&records), expected, "{group}");
    }
}

#[test]
fn deleting_says_how_much_and_needs_a_yes() {
    let rheo = Rheo::with_events(5);
    rheo.one("group create s g");
    for (delete, list) in [("group delete s g", "group list s"), ("stream delete s", "stream list")]
    {
        rheo.run(delete).fails(2, &["5 ", "--yes"]);
        assert_eq!(rheo.one(&format!("{delete} --dry-run --yes"))["dry_run"], true);
        assert_eq!(rheo.lines(list).len(), 1);
        rheo.one(&format!("{delete} --yes"));
        assert!(rheo.lines(list).is_empty());
    }
}

#[test]
fn lag_has_a_line_per_group_and_can_fail_for_monitoring() {
    let rheo = Rheo::with_events(5);
    rheo.one("group create s idle");
    rheo.lines("consume s busy --limit 2");
    let lags = rheo.lines("lag");
    let picked = lags.iter().map(|l| json!([l["stream"], l["group"], l["lag"], l["in_flight"]]));
    assert_eq!(
        picked.collect::<Vec<_>>(),
        [json!(["s", "busy", 3, 0]), json!(["s", "idle", 5, 0])]
    );
    assert!(lags[0]["age_seconds"].is_number());
    assert_eq!(rheo.one("lag s idle --partitions")["partition"], 0);

    rheo.lines("lag --fail-above 5");
    let above = rheo.run("lag --fail-above 4");
    above.fails(1, &["idle"]);
    assert_eq!(above.stdout.lines().count(), 2);
}

#[test]
fn sixteen_processes_set_up_one_empty_database_at_once() {
    let rheo = Rheo::new();
    let create = || rheo.one("stream create s --partitions 4");
    std::thread::scope(|scope| drop([(); 16].map(|()| scope.spawn(create))));
    assert_eq!(rheo.one("stream list")["partitions"], 4);
}
