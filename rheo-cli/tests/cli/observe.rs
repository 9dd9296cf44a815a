//! `rheo observe` as a process. What it draws is tested beside its code.

use crate::harness::Rheo;

#[test]
fn a_pipe_is_told_what_to_use_instead() {
    Rheo::with_events(1).run("observe").fails(2, &["terminal", "rheo lag"]);
}

/// These get their terminal from util-linux's `script`.
#[cfg(target_os = "linux")]
mod on_a_terminal {
    use std::process::{Command, Stdio};

    use nix::{
        sys::signal::{Signal, kill},
        unistd::Pid,
    };

    use crate::harness::{Rheo, Running, until};

    const SESSION: &str = r#"stty rows 24 cols 80; stty -g > before
        sh -c 'echo $$ > pid; exec "$RHEO" observe'; echo $? > status; stty -g > after"#;

    /// All that the terminal is sent goes to the file `screen`.
    fn observe(rheo: &Rheo) -> Running {
        let mut script = Command::new("script");
        script.args(["--quiet", "--flush", "--command", SESSION, "screen"]);
        script.env("RHEO", env!("CARGO_BIN_EXE_rheo")).env("SHELL", "/bin/sh");
        script.env_remove("RHEO_DB").current_dir(rheo.path(""));
        Running::new(script.stdin(Stdio::piped()).stdout(Stdio::null()))
    }

    #[test]
    fn the_terminal_is_given_back_after_q_ctrl_c_and_sigterm() {
        for key in [Some("q"), Some("\x03"), None] {
            let rheo = Rheo::with_events(77);
            let mut running = observe(&rheo);
            until("the stream is drawn", || rheo.read("screen").contains("keeps"));
            let pid = Pid::from_raw(rheo.read("pid").trim().parse().unwrap());
            match key {
                Some(key) => running.write(key),
                None => kill(pid, Signal::SIGTERM).unwrap(),
            }
            running.wait();
            assert_eq!(rheo.read("status"), "0\n", "{key:?}");
            assert_eq!(rheo.read("before"), rheo.read("after"), "{key:?}");
            // Off the alternate screen, and the cursor shown.
            assert!(rheo.read("screen").contains("\x1b[?1049l\x1b[?25h"), "{key:?}");
        }
    }

    #[test]
    fn a_missing_database_is_an_error_and_is_not_created() {
        let rheo = Rheo::new();
        observe(&rheo).wait();
        assert_eq!(rheo.read("status"), "1\n");
        assert!(rheo.read("screen").contains("rheo.db") && !rheo.path("rheo.db").exists());
    }
}
