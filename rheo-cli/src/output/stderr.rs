//! What goes to stderr: notes, the library's warnings, and progress.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::text;
use crate::secrets;

/// Draws only if stderr is a terminal. Notes go through it so that they do not land inside a bar.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Whether notes are dropped.
static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// Drops notes while a command has the whole screen, unless stderr goes somewhere else.
pub(crate) fn keep_notes_off_terminal(keep_off: bool) {
    IS_MUTED.store(keep_off && io::stderr().is_terminal(), Ordering::Relaxed);
}

/// Tells the user something that is not a result. It shows no password and no control code.
pub(crate) fn note(message: impl Display) {
    if IS_MUTED.load(Ordering::Relaxed) {
        return;
    }
    let message = secrets::hide(&message.to_string());
    let line = format!("rheo: {}\n", text::safe(&message));
    // With stderr gone there is nowhere left to say so.
    BARS.suspend(|| io::stderr().write_all(line.as_bytes()).ok());
}

/// Shows progress until it is dropped: a bar if the `total` is known, and otherwise a spinner.
/// Its message says how much has been done.
pub(crate) fn progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{bar:30} {percent:>3}%  {msg}  {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {msg}  {elapsed}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = BARS.add(bar.with_style(style).with_finish(ProgressFinish::AndClear));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// Runs `write` with any progress bar out of its way.
pub(super) fn above_progress<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

/// Turns the library's warnings, or what `RHEO_LOG` asks for, into notes.
pub(crate) fn show_warnings() {
    let wanted = env::var("RHEO_LOG").ok().filter(|targets| !targets.is_empty());
    let wanted = wanted.and_then(|targets| targets.parse().ok());
    let wanted = wanted.unwrap_or_else(|| Targets::new().with_target("rheo", Level::WARN));
    let notes = fmt::layer().with_writer(|| Notes).with_ansi(false).with_target(false);
    tracing_subscriber::registry().with(notes.without_time()).with(wanted).init();
}

/// The subscriber writes each message whole, in one call.
struct Notes;

impl Write for Notes {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        note(String::from_utf8_lossy(message).trim());
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
