//! Reads JSON values from a file or from stdin, in constant memory and as they arrive.

mod fault;
mod split;

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use split::Splitter;
pub(crate) use split::{Arrays, Value};
use tokio::sync::mpsc;

use crate::output::note;

/// Bytes in one read: what a pipe holds on Linux.
const READ_BYTES: usize = 64 << 10;
/// Values sent on together. An array that was held back can release millions at once.
const CHUNK_VALUES: usize = 1024;

/// An open file, or stdin.
pub(crate) struct Input {
    name: String,
    length: Option<u64>,
    source: Box<dyn Read + Send>,
}

/// Some values of the input, and how much more of it has been read.
pub(crate) struct Chunk<T> {
    pub(crate) items: Vec<T>,
    /// How many bytes were read.
    pub(crate) bytes: usize,
}

impl Input {
    /// Opens the file, or stdin if there is no path or it is `-`.
    pub(crate) fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            if is_typed() {
                note("reading JSON from the terminal, one value a line; Ctrl-D ends it");
            }
            return Ok(Self { name: "stdin".into(), length: None, source: Box::new(io::stdin()) });
        };
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let about = file.metadata().with_context(|| format!("cannot read {name}"))?;
        ensure!(!about.is_dir(), "{name} is a directory; give a file of JSON values");
        Ok(Self { name, length: about.is_file().then_some(about.len()), source: Box::new(file) })
    }

    /// What messages call it.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Its size in bytes, if it is a plain file.
    pub(crate) fn length(&self) -> Option<u64> {
        self.length
    }

    /// Passes each value of at most `limit` bytes through `convert`, and sends on the results.
    ///
    /// The channel closes at the end of the input, or after an error that names the file and the
    /// line. Every value before that error is sent first.
    pub(crate) fn read<T: Send + 'static>(
        self,
        arrays: Arrays,
        limit: usize,
        convert: impl FnMut(Value<'_>) -> Result<T> + Send + 'static,
    ) -> mpsc::Receiver<Result<Chunk<T>>> {
        let (sender, receiver) = mpsc::channel(2);
        // A read of stdin cannot be cancelled, so it gets a thread that nothing waits for.
        thread::spawn(move || {
            let splitter = Splitter::new(arrays, limit);
            if let Err(error) = self.pump(splitter, convert, &sender) {
                // With no receiver, the command has already ended for a reason of its own.
                sender.blocking_send(Err(error)).ok();
            }
        });
        receiver
    }

    fn pump<T>(
        mut self,
        mut splitter: Splitter,
        mut convert: impl FnMut(Value<'_>) -> Result<T>,
        sender: &mpsc::Sender<Result<Chunk<T>>>,
    ) -> Result<()> {
        let (name, mut buffer) = (&self.name, vec![0; READ_BYTES]);
        loop {
            let bytes = match self.source.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.with_context(|| format!("cannot read {name}"))?,
            };
            splitter.push(&buffer[..bytes]);
            let mut unreported = bytes;
            loop {
                let mut items = Vec::new();
                let mut fill = || {
                    while items.len() < CHUNK_VALUES
                        && let Some(value) = splitter.next().map_err(|e| anyhow!("{name}, {e}"))?
                    {
                        items.push(convert(value).with_context(|| place(name, value.line))?);
                    }
                    Ok(())
                };
                let outcome = fill();
                let is_full = items.len() == CHUNK_VALUES;
                let chunk = Chunk { items, bytes: std::mem::take(&mut unreported) };
                let is_wanted = sender.blocking_send(Ok(chunk)).is_ok();
                if outcome.is_err() || !is_wanted || (bytes == 0 && !is_full) {
                    return outcome;
                }
                if !is_full {
                    break;
                }
            }
        }
    }
}

/// Whether stdin is a terminal.
pub(crate) fn is_typed() -> bool {
    io::stdin().is_terminal()
}

/// How a message points at a line of the input called `name`.
pub(crate) fn place(name: &str, line: u64) -> String {
    format!("{name}, line {line}")
}
