//! Takes over the terminal, and gives it back however the command ends.

use std::{
    io::{self, BufWriter, Stdout},
    panic,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::{Context, Result, ensure};
use ratatui::{
    Terminal,
    backend::CrosstermBackend,
    buffer::Buffer,
    crossterm::{
        cursor::Show,
        event::{self, Event},
        execute,
        terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
    },
};
use tokio::sync::mpsc;

use crate::output;

/// Room for a whole frame, so that it reaches the terminal in one write and does not flicker.
const FRAME_BYTES: usize = 64 << 10;

/// Whether the terminal has yet to be given back. Leaving the alternate screen twice would move
/// the cursor back over a panic's message.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// The terminal, in raw mode and on its alternate screen until this is dropped.
pub(super) struct Screen(Terminal<CrosstermBackend<BufWriter<Stdout>>>);

impl Screen {
    pub(super) fn take() -> io::Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
        let stdout = BufWriter::with_capacity(FRAME_BYTES, io::stdout());
        let screen = Self(Terminal::new(CrosstermBackend::new(stdout))?);
        enable_raw_mode()?;
        IS_TAKEN.store(true, Ordering::SeqCst);
        output::keep_notes_off_terminal(true);
        execute!(io::stdout(), EnterAlternateScreen)?;
        Ok(screen)
    }

    /// Shows what `paint` puts in a buffer of the terminal's present size.
    pub(super) fn draw<T: Default>(&mut self, paint: impl FnOnce(&mut Buffer) -> T) -> Result<T> {
        ensure!(IS_TAKEN.load(Ordering::SeqCst), "stopped, since a background task panicked");
        let mut painted = T::default();
        self.0.draw(|frame| painted = paint(frame.buffer_mut())).context("cannot draw")?;
        Ok(painted)
    }

    /// Makes the next frame start afresh, in case another program has written on the screen.
    pub(super) fn clear(&mut self) -> io::Result<()> {
        // `Terminal::clear` asks where the cursor is, and the keyboard's thread would get the answer.
        let area = self.0.get_frame().area();
        self.0.resize(area)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn give_back() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        // These fail only if the terminal has gone.
        disable_raw_mode().ok();
        execute!(io::stdout(), LeaveAlternateScreen, Show).ok();
        output::keep_notes_off_terminal(false);
    }
}

/// Keys and changes of size. Reading them blocks, so it has a thread, which ends with the process.
pub(super) fn input() -> mpsc::Receiver<io::Result<Event>> {
    let (events, input) = mpsc::channel(64);
    thread::spawn(move || while events.blocking_send(event::read()).is_ok() {});
    input
}
