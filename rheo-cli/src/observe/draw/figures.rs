//! Numbers, times and states, short enough for a column.

use std::{cmp::Ordering, time::Duration};

use jiff::Timestamp;
use ratatui::{
    style::{Color, Stylize},
    text::Span,
};
use rheo_core::{EventState, HeldUp, Lag};

use super::{
    ACCENT, FAINT, SETTLED, TROUBLE, WARNING,
    text::{faint, plain},
};
use crate::{observe::trend::Trend, output::text};

/// A group whose oldest event is younger than this is keeping up, whichever way its lag moves.
const BEHIND: Duration = Duration::from_secs(5);

/// A number in at most five characters.
pub(super) fn short(number: u64) -> String {
    if number < 10_000 {
        return number.to_string();
    }
    let (mut scaled, mut unit) = (number as f64 / 1000.0, 0);
    while scaled >= 999.5 {
        (scaled, unit) = (scaled / 1000.0, unit + 1);
    }
    format!("{scaled:.0$}{1}", usize::from(scaled < 99.95), ['k', 'M', 'G', 'T', 'P', 'E'][unit])
}

/// A number in full, with its thousands marked.
pub(super) fn exact(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", exact(number / 1000), number % 1000),
    }
}

/// A count that stands out only if it is not zero.
pub(super) fn count(number: u64, colour: Color) -> Span<'static> {
    short(number).fg(if number == 0 { FAINT } else { colour })
}

pub(super) fn rate(rate: Option<f64>) -> Span<'static> {
    match rate {
        None => faint("-"),
        Some(rate) if rate > 0.0 && rate < 9.95 => plain(format!("{rate:.1}")),
        Some(rate) => count(rate.round() as u64, Color::Reset),
    }
}

/// A duration in whole seconds, since anything finer would only flicker.
pub(super) fn seconds(duration: Duration) -> String {
    match duration.as_secs() {
        0 => "<1s".into(),
        seconds => text::duration(Duration::from_secs(seconds)),
    }
}

pub(super) fn age(age: Option<Duration>) -> Span<'static> {
    age.map_or(faint("-"), |age| plain(seconds(age)))
}

pub(super) fn time(time: Timestamp) -> Span<'static> {
    faint(time.strftime("%Y-%m-%d %H:%M:%S"))
}

/// How a group is doing, in a word or two.
pub(super) fn health(lag: &Lag, trend: &Trend) -> Span<'static> {
    match lag.held_up() {
        Some(held_up) => hold_up(held_up),
        None if lag.lag() == 0 => "caught up".fg(SETTLED),
        None if lag.age() < Some(BEHIND) => "keeping up".fg(SETTLED),
        None => match trend.drift() {
            Ordering::Greater => "falling behind".fg(WARNING),
            Ordering::Equal => "behind".fg(WARNING),
            Ordering::Less => "catching up".fg(ACCENT),
        },
    }
}

pub(super) fn hold_up(held_up: &HeldUp) -> Span<'static> {
    match held_up {
        HeldUp::Paused => "paused".fg(Color::Magenta),
        HeldUp::Retry { attempts: 0, .. } => "snoozed".fg(WARNING),
        HeldUp::Retry { .. } => "retrying".fg(WARNING),
        HeldUp::Handler { .. } => "slow handler".fg(TROUBLE),
        HeldUp::NoConsumer => "no consumer".fg(TROUBLE),
        HeldUp::Full => "too much open".fg(TROUBLE),
        _ => "held up".fg(TROUBLE),
    }
}

/// Where an event stands in a group.
pub(super) fn standing(state: &EventState) -> Span<'static> {
    plain(state).fg(match state {
        EventState::Settled => SETTLED,
        EventState::Dead { .. } | EventState::InFlight { expired: true, .. } => TROUBLE,
        EventState::Waiting { .. } | EventState::Parked { .. } => WARNING,
        EventState::Skipped => FAINT,
        _ => Color::Reset,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_fit_five_characters() {
        let numbers = [9999, 10_000, 99_949, 99_950, 999_499, 999_500, u64::MAX];
        assert_eq!(numbers.map(short), ["9999", "10.0k", "99.9k", "100k", "999k", "1.0M", "18.4E"]);
        assert_eq!([999, 1_002_030].map(exact), ["999", "1,002,030"]);
    }
}
