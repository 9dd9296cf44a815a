//! A user who may read the database and not write it.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Command, Stdio},
};

use nix::{sys::signal::Signal, unistd::Uid};

use crate::harness::{Ended, Rheo, Running, numbered, numbers};

const NOBODY: u32 = 65_534;

fn set_mode(rheo: &Rheo, name: &str, mode: u32) {
    fs::set_permissions(rheo.path(name), Permissions::from_mode(mode)).unwrap();
}

/// Runs the command as a user whom a file's mode binds, which root is not.
fn run_unprivileged(rheo: &Rheo, arguments: &str) -> Ended {
    let mut command = rheo.command(arguments);
    if Uid::effective().is_root() {
        // That user may be unable to reach the build's directory.
        let (built, own) = (command.get_program(), rheo.path("rheo"));
        if !own.exists() && fs::hard_link(built, &own).is_err() {
            fs::copy(built, &own).unwrap();
        }
        let mut unprivileged = Command::new(own);
        unprivileged.args(command.get_args()).current_dir(rheo.path("")).uid(NOBODY).gid(NOBODY);
        unprivileged.env_clear().stdout(Stdio::piped()).stderr(Stdio::piped());
        command = unprivileged;
    }
    Running::new(&mut command).wait()
}

fn has_side_files(rheo: &Rheo) -> bool {
    ["rheo.db-wal", "rheo.db-shm"].iter().any(|name| rheo.path(name).exists())
}

#[test]
fn a_reader_leaves_no_file_and_needs_no_right_to_the_folder() {
    let rheo = Rheo::with_events(3);
    set_mode(&rheo, "rheo.db", 0o444);
    for folder in [0o555, 0o777] {
        set_mode(&rheo, "", folder);
        assert_eq!(numbers(&run_unprivileged(&rheo, "query s").lines()), [0, 1, 2]);
        run_unprivileged(&rheo, "group create s g").fails(1, &["is read-only"]);
        assert!(!has_side_files(&rheo));
    }
}

#[test]
fn a_reader_sees_what_a_live_writer_has_only_in_the_wal() {
    let rheo = Rheo::with_events(1);
    let mut owner = rheo.start("tail s --start beginning");
    owner.next_line();
    rheo.feed("append s --type t", numbered(1..3)).line();
    set_mode(&rheo, "rheo.db", 0o444);
    set_mode(&rheo, "", 0o777);

    assert_eq!(numbers(&run_unprivileged(&rheo, "query s").lines()), [0, 1, 2]);
    owner.signal(Signal::SIGINT);
    owner.wait();
}

#[test]
fn files_that_another_program_left_are_named_as_the_cause() {
    let rheo = Rheo::with_events(1);
    set_mode(&rheo, "rheo.db", 0o666);
    set_mode(&rheo, "", 0o777);
    for (name, bytes) in [("rheo.db-wal", 0), ("rheo.db-shm", 32 << 10)] {
        fs::write(rheo.path(name), vec![0; bytes]).unwrap();
        set_mode(&rheo, name, 0o444);
    }
    run_unprivileged(&rheo, "group create s g").fails(1, &["-wal and -shm files", "owner"]);
}
