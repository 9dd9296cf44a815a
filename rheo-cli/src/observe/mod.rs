//! `rheo observe`: a live view of a log.
//!
//! [`fetch`] reads the database and [`terminal`] the keyboard. Both feed a [`ViewModel`], which does no
//! I/O, and [`draw`] is a function of that alone. So a slow database never delays a key.

mod detail;
mod draw;
mod fetch;
mod keys;
mod model;
mod payload;
mod terminal;
#[cfg(test)]
mod tests;
mod trend;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ratatui::crossterm::event::Event;
use rheo_core::parse;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use self::{detail::Subject, fetch::Report, keys::Effect, model::ViewModel, terminal::Screen};
use crate::{database::Database, exit::Usage, output::Output, stop};

/// How long a read keeps trying before the screen says so. It is enough to replace a connection
/// that was closed while it was idle.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long quitting waits for reads to end. Nothing was written, so nothing is lost by leaving.
const CLOSE_WAIT: Duration = Duration::from_millis(500);
/// The longest time between two frames. The screen counts in seconds.
const TICK: Duration = Duration::from_secs(1);

/// Watch streams, groups, consumers and dead letters live in the terminal
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Press ? for the keys, and q to quit. This command changes nothing.

Examples:
  rheo observe
  rheo observe --interval 5s")]
pub(crate) struct Observe {
    /// The time between refreshes, from 100ms to 1h
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,
}

impl Observe {
    pub(crate) async fn run(self, database: &Database, output: &Output) -> Result<()> {
        if !output.is_table() {
            bail!(Usage(
                "observe draws on a terminal, and has no JSON form; in a script or a pipe, use \
                 `rheo lag`, `rheo pending`, `rheo dead list` or `rheo tail`"
                    .into()
            ));
        }
        // The log is this command's own, so that quitting need not wait for a database that hangs.
        let log = database.location().open_existing().await?;
        log.set_patience(PATIENCE);
        let model = ViewModel::new(database.location().to_string(), self.interval, Instant::now());
        let (subject, wanted) = watch::channel(None);
        let (reports, inbox) = mpsc::channel(1);
        let outcome = tokio::select! {
            outcome = interact(model, subject, inbox) => outcome,
            never = fetch::overviews(&log, self.interval, &reports) => match never {},
            never = fetch::details(&log, self.interval, wanted, &reports) => match never {},
        };
        timeout(CLOSE_WAIT, log.close()).await.ok();
        outcome
    }
}

/// Has the terminal until the user quits or a signal comes.
async fn interact(
    mut model: ViewModel,
    subject: watch::Sender<Option<Subject>>,
    mut reports: mpsc::Receiver<Report>,
) -> Result<()> {
    let stop = stop::on_signal()?;
    let mut screen = Screen::take().context("cannot take over the terminal")?;
    let mut input = terminal::input();
    loop {
        // Keys that have piled up cost one frame between them.
        if input.is_empty() {
            model.now = Instant::now();
            let window = screen.draw(|buffer| draw::draw(buffer, &model))?;
            model.scrolled_to(window);
        }
        tokio::select! {
            () = stop.cancelled() => return Ok(()),
            () = sleep(TICK) => {}
            Some(report) = reports.recv() => model.take(report, Instant::now()),
            event = input.recv() => {
                let event = event.context("cannot read the keyboard")?;
                if let Event::Key(key) = event.context("cannot read the keyboard")? {
                    match model.press(key) {
                        Some(Effect::Quit) => return Ok(()),
                        Some(Effect::Read) => drop(subject.send_replace(model.subject().cloned())),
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
    ensure!(allowed.contains(&interval), "give a duration from 100ms to 1h");
    Ok(interval)
}
