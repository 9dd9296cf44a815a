//! `rheo observe`: a live view of a log.
//!
//! [`fetch`] reads the database and [`terminal`] the keyboard. Both feed a [`State`], which does no
//! I/O, and [`draw`] is a function of that alone. So a slow database never delays a key.

mod detail;
mod draw;
mod fetch;
mod keys;
mod payload;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod trend;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ratatui::crossterm::event::Event;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use self::{detail::Subject, fetch::Report, keys::Effect, state::State, terminal::Screen};
use crate::{
    database::{Database, Location},
    exit::Usage,
    output::Output,
    parse, stop,
};

/// How long a read keeps trying before the screen says so. It is enough to replace a connection
/// that was closed while it was idle.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long quitting waits for reads to end. Nothing was written, so nothing is lost by leaving.
const CLOSE_WAIT: Duration = Duration::from_millis(500);
/// The longest time between two frames. The screen counts in seconds.
const TICK: Duration = Duration::from_secs(1);

/// Watch streams, groups, consumers and dead letters, live
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Press ? for the keys, and q to quit. It only reads.

Examples:
  rheo observe
  rheo observe --interval 5s")]
pub(crate) struct Observe {
    /// The time between refreshes, from 100ms to 1h
    #[arg(long, value_name = "D", default_value = "1s", value_parser = interval)]
    interval: Duration,
}

impl Observe {
    pub(crate) async fn run(self, database: &Database, output: &Output) -> Result<()> {
        if !output.is_for_reading() {
            bail!(Usage(
                "observe draws on a terminal, and has no JSON form; in a script or a pipe, use \
                 `rheo lag`, `rheo pending`, `rheo dead list` or `rheo tail`"
                    .into()
            ));
        }
        // The log is this command's own, so that quitting need not wait for a database that hangs.
        let log = database.location().open(false).await?;
        log.set_patience(PATIENCE);
        let state = State::new(title(database.location()), self.interval, Instant::now());
        let (subject, wanted) = watch::channel(None);
        let (reports, inbox) = mpsc::channel(1);
        let outcome = tokio::select! {
            outcome = interact(state, subject, inbox) => outcome,
            never = fetch::overviews(&log, self.interval, &reports) => match never {},
            never = fetch::details(&log, self.interval, wanted, &reports) => match never {},
        };
        timeout(CLOSE_WAIT, log.close()).await.ok();
        outcome
    }
}

/// Has the terminal until the user quits or a signal comes.
async fn interact(
    mut state: State,
    subject: watch::Sender<Option<Subject>>,
    mut reports: mpsc::Receiver<Report>,
) -> Result<()> {
    let stop = stop::on_signal()?;
    let mut screen = Screen::take().context("cannot take over the terminal")?;
    let mut input = terminal::input();
    loop {
        // Keys that have piled up cost one frame between them.
        if input.is_empty() {
            state.now = Instant::now();
            let window = screen.draw(|buffer| draw::draw(buffer, &state))?;
            state.scrolled_to(window);
        }
        tokio::select! {
            () = stop.cancelled() => return Ok(()),
            () = sleep(TICK) => {}
            Some(report) = reports.recv() => state.take(report, Instant::now()),
            event = input.recv() => {
                let event = event.context("cannot read the keyboard")?;
                if let Event::Key(key) = event.context("cannot read the keyboard")? {
                    match state.press(key) {
                        Some(Effect::Quit) => return Ok(()),
                        Some(Effect::Read) => drop(subject.send_replace(state.subject().cloned())),
                        Some(Effect::Repaint) => screen.clear()?,
                        None => {}
                    }
                }
            }
        }
    }
}

fn interval(text: &str) -> Result<Duration> {
    let interval = parse::duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_hours(1);
    ensure!(allowed.contains(&interval), "it takes 100ms to 1h");
    Ok(interval)
}

/// Which database this is, with no credentials and no options.
fn title(location: &Location) -> String {
    let (backend, url) = match location {
        Location::Sqlite(path) => return path.display().to_string(),
        Location::Postgres(url) => ("Postgres", url),
        Location::Mongo(url) => ("MongoDB", url),
    };
    let (address, options) = url.split_once('?').unwrap_or((url, ""));
    match address.rsplit_once('@').or(address.split_once("://")) {
        // After an `@` in the options, there is no telling where a password ends.
        Some((_, place)) if !options.contains('@') => format!("{backend} {place}"),
        _ => backend.into(),
    }
}
