//! Where stdout leads, and what can be learned there about the lines that were written.

use std::{fs::File, io, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

/// A reader that takes a write within this time gets twice as much in the next, and otherwise half.
/// So a slow reader holds few events, and a fast one is not held up.
const PROMPT: Duration = Duration::from_millis(50);
/// More than fit in one write.
const MOST_LINES: usize = 4096;

/// How long a reader must outlive the last line. `head`, or an interpreter that has crashed, is gone
/// well within it.
const LAST_LINE: Duration = Duration::from_millis(200);
/// The most that it is given instead, if it is slow or the stream is quiet.
pub(super) const LAST_LINE_AT_MOST: Duration = Duration::from_secs(5);
/// The time for a reader that has just got through so many lines. In an ordered group each batch has
/// a last line, and the full time would set the pace of a drain.
const LAST_OF_MANY: Duration = Duration::from_millis(10);
const MANY_LINES: usize = 2048;

/// The pauses between looks at a pipe, which gives no signal when it is empty.
const PAUSES: std::ops::Range<Duration> = Duration::from_micros(10)..Duration::from_millis(20);
/// Tokio's timers tick no faster.
const TIMER_TICK: Duration = Duration::from_millis(1);

pub(super) enum Destination {
    Pipe(Pipe),
    File(Arc<File>),
    /// A terminal, a socket or a device. A line is as safe as it gets once it is written.
    Other,
}

impl Destination {
    pub(super) fn of_stdout() -> Self {
        #[cfg(unix)]
        let copy = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
        #[cfg(windows)]
        let copy = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();

        let Ok(stdout) = copy.map(File::from).map(Arc::new) else { return Self::Other };
        match stdout.metadata().map(|about| about.file_type()) {
            #[cfg(unix)]
            Ok(kind) if std::os::unix::fs::FileTypeExt::is_fifo(&kind) => {
                Self::Pipe(Pipe::new(stdout))
            }
            Ok(kind) if kind.is_file() => Self::File(stdout),
            _ => Self::Other,
        }
    }

    /// Makes what was written to a file durable.
    pub(super) async fn sync(&self) -> Result<()> {
        let Self::File(file) = self else { return Ok(()) };
        let file = file.clone();
        match spawn_blocking(move || file.sync_data()).await? {
            // Some file systems have no way to sync.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            synced => synced.context("cannot sync the output"),
        }
    }
}

/// The writing end of a pipe, and the pace of its reader.
pub(super) struct Pipe {
    end: Arc<File>,
    lines_per_write: usize,
    /// How long the reader took over the latest write.
    latest: Duration,
}

impl Pipe {
    #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix can tell what a pipe holds"))]
    fn new(end: Arc<File>) -> Self {
        Self { end, lines_per_write: 1, latest: Duration::ZERO }
    }

    pub(super) fn lines_per_write(&self) -> usize {
        self.lines_per_write
    }

    /// Waits until the reader has taken all of a write that `began` then.
    pub(super) async fn emptied(&mut self, began: Instant) -> Result<()> {
        let mut pause = PAUSES.start;
        while unread(&self.end).context("cannot tell how much of the pipe has been read")? > 0 {
            match pause < TIMER_TICK {
                // A command runs on the main thread, so this holds up none of the log's tasks.
                true => thread::sleep(pause),
                false => sleep(pause).await,
            }
            pause = (pause * 2).min(PAUSES.end);
        }
        self.latest = began.elapsed();
        self.lines_per_write = match self.latest < PROMPT {
            true => (self.lines_per_write * 2).min(MOST_LINES),
            false => self.lines_per_write.div_ceil(2),
        };
        Ok(())
    }

    /// Gives the reader time for the last of so many `lines`, which no other follows. Nothing shows
    /// when it has finished with that line, so it must still be there after this.
    pub(super) async fn time_for_last_line(&self, lines: usize) {
        let slow = if self.latest < PROMPT { Duration::ZERO } else { 2 * self.latest };
        let least = if lines >= MANY_LINES { LAST_OF_MANY } else { LAST_LINE };
        sleep(slow.clamp(least, LAST_LINE_AT_MOST)).await;
    }
}

#[cfg(unix)]
fn unread(pipe: &File) -> io::Result<u64> {
    // On macOS, FIONREAD counts nothing at the end that is written to. There the size is the count.
    if cfg!(target_vendor = "apple") {
        return Ok(pipe.metadata()?.len());
    }
    Ok(rustix::io::ioctl_fionread(pipe)?)
}

#[cfg(not(unix))]
fn unread(_: &File) -> io::Result<u64> {
    Ok(0)
}
