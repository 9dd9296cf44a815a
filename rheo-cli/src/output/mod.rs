//! Results on stdout: a table on a terminal, and JSON Lines anywhere else.

mod record;
mod row;
mod stderr;
mod table;
pub(crate) mod text;

use std::{
    fmt::{self, Display},
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Context, Result};
pub(crate) use row::Row;
pub(crate) use stderr::{keep_notes_off_terminal, note, progress, show_warnings};
use table::Table;
use tokio_util::sync::CancellationToken;

/// Bytes gathered for one write. Each write is a trip to another thread.
pub(crate) const BUFFER_BYTES: usize = 256 << 10;
/// Rows of a table that are laid out together.
const TABLE_ROWS: usize = 500;
/// How long a reader gets, after a signal, to take the last write. A live one needs far less.
const READER_GRACE: Duration = Duration::from_secs(2);

/// One result, in both its forms.
pub(crate) trait Printable {
    /// Writes it as one JSON value with no line break.
    fn write_json(&self, line: &mut Vec<u8>);

    /// The name and text of each column. The table makes the text safe to show.
    fn cells(&self) -> Vec<(&'static str, String)>;
}

/// The error of writing to a pipe that nobody reads any more. It ends a command quietly.
#[derive(Debug)]
pub(crate) struct PipeClosed;

impl Display for PipeClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output is closed")
    }
}

impl std::error::Error for PipeClosed {}

/// Buffered stdout. Whatever is left in it is flushed when the command ends.
#[derive(Debug)]
pub(crate) struct Output {
    is_terminal: bool,
    /// Absent when the output is JSON.
    table: Option<Table>,
    buffer: Vec<u8>,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        let is_terminal = io::stdout().is_terminal();
        Self { is_terminal, table: (is_terminal && !json).then(Table::default), buffer: Vec::new() }
    }

    /// Whether results are laid out for a person: stdout is a terminal, and `--json` was not given.
    pub(crate) fn is_table(&self) -> bool {
        self.table.is_some()
    }

    /// Prints one of many results, and waits for the reader if enough have gathered.
    pub(crate) async fn print(&mut self, result: &impl Printable) -> Result<()> {
        self.push(result);
        if self.is_full() { self.flush().await } else { Ok(()) }
    }

    /// Adds a result to those that the next [`flush`](Self::flush) writes.
    pub(crate) fn push(&mut self, result: &impl Printable) {
        let Some(table) = &mut self.table else { return self.push_json(result) };
        let cells = result.cells();
        if !table.fits(&cells) {
            std::mem::take(table).render(&mut self.buffer);
            self.buffer.push(b'\n');
        }
        table.push(&cells);
    }

    /// Adds a result as JSON, even on a terminal.
    pub(crate) fn push_json(&mut self, result: &impl Printable) {
        self.push_line(|line| result.write_json(line));
    }

    /// Adds the JSON value that `write` writes, even on a terminal.
    pub(crate) fn push_line(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.buffer.len();
        write(&mut self.buffer);
        if self.is_terminal {
            let line = self.buffer.split_off(start);
            escape_controls(&String::from_utf8_lossy(&line), &mut self.buffer);
        }
        self.buffer.push(b'\n');
    }

    /// Adds a command's only result. A terminal gets a line for each value.
    pub(crate) fn details(&mut self, result: &impl Printable) {
        match self.table {
            Some(_) => table::render_details(&result.cells(), &mut self.buffer),
            None => self.push_json(result),
        }
    }

    /// Reports what a command did: as `sentence` on a terminal, and otherwise as `result`.
    pub(crate) fn done(&mut self, sentence: impl Display, result: &Row) {
        match self.table {
            Some(_) => self.remark(sentence),
            None => self.push_json(result),
        }
    }

    /// Adds a sentence that only a terminal gets, such as why a list is empty.
    pub(crate) fn remark(&mut self, sentence: impl Display) {
        if let Some(table) = &mut self.table {
            std::mem::take(table).render(&mut self.buffer);
            self.verbatim(&format!("{}\n", text::safe(&sentence.to_string())));
        }
    }

    /// Adds text as it is. It must be the program's own, never stored text.
    pub(crate) fn verbatim(&mut self, text: &str) {
        self.buffer.extend_from_slice(text.as_bytes());
    }

    /// Whether it is time to flush.
    pub(crate) fn is_full(&self) -> bool {
        self.buffer.len() >= BUFFER_BYTES
            || self.table.as_ref().is_some_and(|table| table.len() >= TABLE_ROWS)
    }

    /// Returns once the operating system has everything that was added.
    ///
    /// The write has a thread of its own, so a reader that has stalled cannot hold up a signal.
    /// If this is cancelled, an unknown part is written.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        if let Some(table) = &mut self.table {
            table.render(&mut self.buffer);
        }
        if self.buffer.is_empty() {
            return Ok(());
        }
        let (mut buffer, is_terminal) = (std::mem::take(&mut self.buffer), self.is_terminal);
        let written = tokio::task::spawn_blocking(move || {
            let write = || io::stdout().write_all(&buffer).and_then(|()| io::stdout().flush());
            if is_terminal { stderr::above_progress(write) } else { write() }?;
            buffer.clear();
            Ok::<_, io::Error>(buffer)
        });
        self.buffer = match written.await? {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(PipeClosed)?,
            written => written.context("cannot write the output")?,
        };
        Ok(())
    }

    /// Flushes and says `true`, unless `stop` is cancelled and the reader takes nothing in time.
    pub(crate) async fn flush_unless_stalled(&mut self, stop: &CancellationToken) -> Result<bool> {
        tokio::select! {
            biased;
            flushed = self.flush() => flushed.map(|()| true),
            () = reader_stalled(stop) => Ok(false),
        }
    }
}

/// Resolves once a signal has come, and a reader that is alive has had time to take what is left.
pub(crate) async fn reader_stalled(stop: &CancellationToken) {
    stop.cancelled().await;
    tokio::time::sleep(READER_GRACE).await;
}

/// Resolves when stdout is a pipe whose reader has gone, so that a command with nothing to write
/// ends too.
pub(crate) async fn reader_gone() {
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;

        use tokio::{io::Interest, net::unix::pipe::Sender};
        // The unchecked form leaves the pipe blocking, which the writes rely on. It fails for a
        // plain file, which has no reader to lose.
        let copy = io::stdout().as_fd().try_clone_to_owned();
        if let Ok(stdout) = copy.and_then(Sender::from_owned_fd_unchecked)
            && stdout.ready(Interest::ERROR).await.is_ok()
        {
            return;
        }
    }
    std::future::pending().await
}

/// JSON lets some control characters stand in a string. Escaping them keeps the value the same.
fn escape_controls(json: &str, line: &mut Vec<u8>) {
    for character in json.chars() {
        match character {
            '\t' => line.push(b' '),
            _ if text::is_control(character) => {
                line.extend(format!("\\u{:04x}", u32::from(character)).bytes());
            }
            _ => line.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_on_a_terminal_has_no_control_codes() {
        let mut output = Output { is_terminal: true, table: None, buffer: Vec::new() };
        output.push(&Row::new().with("key", "é\x1b\x7f\u{9b}"));
        assert_eq!(output.buffer, "{\"key\":\"é\\u001b\\u007f\\u009b\"}\n".as_bytes());
    }
}
