//! Where lines go, and the clock that stamps them.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    mem,
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use nix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

use super::Line;

const EXTENSION: &str = "history";

#[derive(Debug)]
pub(super) struct Journal {
    place: Place,
    last: AtomicU64,
}

#[derive(Debug)]
enum Place {
    /// On the machine's monotonic clock.
    File(File),
    /// On Tokio's clock, counted from this instant.
    Memory(Mutex<Vec<Line>>, Instant),
}

impl Journal {
    pub(super) fn file(directory: &Path, client: u32) -> Self {
        let path = directory.join(format!("{client}.{EXTENSION}"));
        let file = File::options().append(true).create_new(true).open(path).unwrap();
        Self { place: Place::File(file), last: AtomicU64::new(0) }
    }

    pub(super) fn memory() -> Self {
        Self { place: Place::Memory(Mutex::default(), Instant::now()), last: AtomicU64::new(0) }
    }

    /// The time, and never the same one twice.
    pub(super) fn now(&self) -> u64 {
        let now = match &self.place {
            Place::File(_) => Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()),
            Place::Memory(_, start) => start.elapsed(),
        };
        let after = |last: u64| (last + 1).max(now.as_nanos() as u64);
        after(self.last.update(Ordering::SeqCst, Ordering::SeqCst, after))
    }

    pub(super) fn write(&self, line: Line) {
        match &self.place {
            // One unbuffered write: the kernel keeps it, however the process ends.
            Place::File(file) => {
                let mut bytes = serde_json::to_vec(&line).unwrap();
                bytes.push(b'\n');
                (&*file).write_all(&bytes).unwrap();
            }
            Place::Memory(lines, _) => lines.lock().unwrap().push(line),
        }
    }

    pub(super) fn take(&self) -> Vec<Line> {
        match &self.place {
            Place::File(_) => panic!("this history is in files; read it with history::load"),
            Place::Memory(lines, _) => mem::take(&mut lines.lock().unwrap()),
        }
    }
}

/// Every line that recorders have written in `directory`.
///
/// A last line that a kill cut short is left out: what it announced had not started.
pub fn load(directory: &Path) -> Vec<Line> {
    let mut lines = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != EXTENSION) {
            continue;
        }
        let (mut file, mut bytes) = (BufReader::new(File::open(&path).unwrap()), Vec::new());
        while file.read_until(b'\n', &mut bytes).unwrap() > 0 && bytes.ends_with(b"\n") {
            let line = serde_json::from_slice(&bytes);
            lines.push(line.unwrap_or_else(|error| panic!("{}: {error}", path.display())));
            bytes.clear();
        }
    }
    lines
}
