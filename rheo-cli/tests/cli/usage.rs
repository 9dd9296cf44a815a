use std::fs;

use crate::harness::{Rheo, Running};

const READERS: [&str; 8] = [
    "stream show s",
    "group list s",
    "group show s g",
    "query s",
    "tail s",
    "lag s",
    "dead list s g",
    "consume s g",
];

#[test]
fn commands_that_read_create_nothing() {
    let rheo = Rheo::new();
    for command in READERS.iter().chain(&["stream list", "lag"]) {
        rheo.run(command).fails(1, &["rheo.db"]);
    }
    assert_eq!(fs::read_dir(rheo.path("")).unwrap().count(), 0);

    rheo.one("stream create other");
    for command in READERS {
        rheo.run(command).fails(1, &["\"s\" does not exist", "create"]);
    }
    assert_eq!(rheo.one("stream list")["stream"], "other");
}

#[test]
fn a_file_that_is_not_a_database_is_left_alone() {
    let rheo = Rheo::new();
    let text = "These are somebody's notes.\n".repeat(100);
    fs::write(rheo.path("notes.txt"), &text).unwrap();
    rheo.feed("append s --type t --db notes.txt", "{}").fails(1, &["notes.txt", "not a"]);
    assert_eq!(rheo.read("notes.txt"), text);
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_default() {
    let rheo = Rheo::new();
    for (arguments, file) in [("stream create s", "a.db"), ("migrate --db sqlite:b.db", "b.db")] {
        Running::new(rheo.command(arguments).env("RHEO_DB", "a.db")).wait().lines();
        assert!(rheo.path(file).exists());
    }
    assert!(!rheo.path("rheo.db").exists());
    assert!(rheo.lines("--db b.db stream list").is_empty());
}

#[test]
fn wrong_usage_exits_2_and_names_the_remedy() {
    let rheo = Rheo::new();
    for (arguments, remedy) in [
        ("append s", "--type"),
        ("append s --type t --type-field f", "cannot be used with"),
        ("query s --from 03/04/2026", "YYYY-MM-DD"),
        ("query s --where rate", "PATH OP VALUE"),
        ("query s --after 7", "PARTITION:SEQUENCE"),
        ("group create s g --lease 30", "30s"),
        ("consume s g --concurrency 0 -- true", "--concurrency"),
        ("lag --db mysql://localhost/app", "postgres://"),
        ("import s --key-field who", "--from-redis"),
        ("import s --from-redis localhost", "redis://"),
    ] {
        rheo.run(arguments).fails(2, &[remedy]);
    }
}

#[test]
fn no_message_shows_a_password_or_a_control_code() {
    let rheo = Rheo::with_events(0);
    // None of these URLs parses, so nothing is contacted.
    let url = "postgres://ann:hunter2@localhost:port/app";
    for arguments in [
        format!("lag --db {url}"),
        "lag --db mongodb://ann:hunter2@localhost:port/app".into(),
        "lag --db redis://ann:hunter2@localhost:port".into(),
        "import s --from-redis redis://ann:hunter2@localhost:port".into(),
        "lag --db mysql://ann:hunter2@localhost/app".into(),
        format!("{url} lag"),
        format!("lag {url}"),
        format!("append s {url} --type t"),
        format!("query s --limit {url}"),
        "append s \x1b[2J --type t".into(),
    ] {
        let ended = rheo.run(&arguments);
        assert_ne!(ended.status, Some(0));
        assert!(!ended.stderr.contains("hunter2") && !ended.stderr.contains('\x1b'), "{ended:?}");
    }
    let help = Running::new(rheo.command("--help").env("RHEO_DB", url)).wait().stdout;
    assert!(help.contains("RHEO_DB") && !help.contains("hunter2"));
}

#[test]
fn scripts_are_printed_without_opening_a_database() {
    let rheo = Rheo::new();
    assert!(rheo.run("completions bash").stdout.contains("--until-caught-up"));
    for db in ["rheo.db", "postgres:///app"] {
        assert!(rheo.run(&format!("migrate --print --db {db}")).stdout.contains("CREATE TABLE"));
    }
    assert!(rheo.run("migrate --print --db redis://localhost").stdout.contains("HSETNX rheo:log"));
    assert!(!rheo.path("rheo.db").exists());
}
