//! What surrounds every page: the title, faults, tabs, the keys, and help.

use std::time::Duration;

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Stylize,
    text::{Line, Span},
};

use super::{
    ACCENT, SETTLED, TROUBLE, WARNING, figures, inset,
    text::{faint, paragraph, plain, put, put_apart, wrap},
    top,
};
use crate::observe::{
    detail::Subject,
    model::{Mode, ViewModel, Window},
};

/// How overdue a refresh is before the title says so. An ordinary hiccup is shorter.
const OVERDUE: Duration = Duration::from_secs(2);

const HELP: [(&str, &str); 19] = [
    ("↑ ↓  j k", "Move. PgUp and PgDn go by pages, Home and End all the way"),
    ("enter", "Open the stream, group or event"),
    ("esc", "Go back"),
    ("tab  ← →", "Change tabs"),
    ("e", "Open the event that holds the group up, or its oldest"),
    ("d", "Open the group's dead letters"),
    ("/", "Find streams and groups by name"),
    ("s", "Sort by lag, or by name"),
    ("space", "Freeze the screen, or let it go on"),
    ("r", "Read the page again now"),
    ("q  ctrl-c", "Quit"),
    ("", ""),
    ("RATE/s", "Events appended to a stream, or settled by a group"),
    ("TREND", "That rate at each refresh, scaled to the row's own peak"),
    ("LAG", "Events that are neither acked nor dead"),
    ("AGE", "How long ago the oldest of them was stored"),
    ("HELD", "Those of them that consumers hold"),
    ("DEAD", "Dead letters: events that the group gave up on"),
    ("↑ on a chart", "Its peak. The two rates are drawn to one scale"),
];

/// Where the user is, and how fresh the figures are.
pub(super) fn title(buffer: &mut Buffer, area: Rect, model: &ViewModel) {
    let mut path = Line::from_iter([" rheo ".fg(ACCENT).reversed().bold(), plain(" ")]);
    let steps = match model.subject() {
        None => vec![],
        Some(Subject::Stream(stream)) => vec![stream.clone()],
        Some(Subject::Group { stream, group, .. }) => vec![stream.clone(), group.clone()],
        Some(Subject::Event { stream, position, .. }) => vec![stream.clone(), position.to_string()],
    };
    path.push_span(plain(&model.title));
    path.extend(steps.into_iter().flat_map(|step| [faint(" › "), step.bold()]));

    let age = model.now - model.updated;
    let old = match model.overview {
        Some(_) => format!("figures {} old", figures::seconds(age)),
        None => "no figures yet".into(),
    };
    let status = match &model.fault {
        _ if model.is_frozen => format!("■ frozen, {old} ").fg(ACCENT),
        Some(_) => format!("✕ offline, {old} ").fg(TROUBLE).bold(),
        None if age > model.interval + OVERDUE => format!("○ waiting, {old} ").fg(WARNING),
        None if model.overview.is_none() => faint("○ reading "),
        None => "● live ".fg(SETTLED),
    };
    put_apart(buffer, area, path, status.into());
}

/// Takes the top of `area` to say why the last read failed, if it did.
pub(super) fn fault(buffer: &mut Buffer, area: &mut Rect, model: &ViewModel) {
    let message = match (&model.fault, model.pages.last().and_then(|page| page.fault.as_ref())) {
        (Some(fault), _) => format!("Cannot read the database, and trying again: {fault}"),
        (None, Some(fault)) => format!("Cannot read this page: {fault}"),
        (None, None) => return,
    };
    let height = wrap(&message, inset(*area).width.into()).len().min(3) as u16;
    let banner = top(area, height.min(area.height / 3));
    paragraph(buffer, inset(banner), message.fg(TROUBLE));
}

/// The keys that work here. Those that do not fit are left to the help.
pub(super) fn keys(buffer: &mut Buffer, area: Rect, model: &ViewModel) {
    let (open, back, tab) = (("enter", "open"), ("esc", "back"), ("tab", "next"));
    let freeze = ("space", if model.is_frozen { "go on" } else { "freeze" });
    let sort = ("s", if model.by_lag { "by name" } else { "by lag" });
    let keys = match (model.mode, model.pages.last()) {
        (Mode::Search, _) => {
            let typed = Line::from_iter([" Find: ".fg(ACCENT), plain(&model.search), plain("▏")]);
            return put_apart(buffer, area, typed, legend(&[("enter", "keep"), ("esc", "clear")]));
        }
        (Mode::Help, _) => vec![back],
        (_, None) => vec![open, ("e", "oldest event"), ("d", "dead"), ("/", "find"), sort, freeze],
        (_, Some(page)) => match page.subject {
            Subject::Stream(_) => vec![back, open, freeze],
            Subject::Group { .. } => vec![back, tab, open, ("e", "oldest event"), freeze],
            Subject::Event { .. } if page.shows_lineage => vec![back, tab, open],
            Subject::Event { .. } => vec![back, tab, ("↑↓", "scroll"), ("r", "read again")],
        },
    };
    let always = legend(&[("?", "help"), ("q", "quit")]);
    let mut fitting = (0..=keys.len()).rev().map(|count| legend(&keys[..count]));
    let keys = fitting.find(|keys| keys.width() + always.width() < area.width.into());
    put_apart(buffer, area, keys.unwrap_or_default(), always);
}

fn legend(keys: &[(&'static str, &'static str)]) -> Line<'static> {
    let spans = keys
        .iter()
        .flat_map(|(key, does)| [format!(" {key}").fg(ACCENT).bold(), faint(format!(" {does} "))]);
    spans.collect()
}

/// A row of tabs, with a remark at its end if there is room.
pub(super) fn tabs(
    buffer: &mut Buffer,
    area: Rect,
    (names, chosen): (&[String], usize),
    remark: Span<'_>,
) {
    let tab = |(index, name): (usize, &String)| match index == chosen {
        true => format!(" {name} ").fg(ACCENT).reversed().bold(),
        false => format!(" {name} ").into(),
    };
    let mut line: Line<'_> = names.iter().enumerate().map(tab).collect();
    if line.width() > area.width.into() {
        line = tab((chosen, &names[chosen])).into();
    }
    if line.width() + remark.width() < area.width.into() {
        put(buffer, inset(area), Line::from(remark).right_aligned());
    }
    put(buffer, area, line);
}

pub(super) fn help(buffer: &mut Buffer, mut area: Rect) -> Window {
    top(&mut area, 1);
    for (row, (key, meaning)) in inset(area).rows().zip(HELP) {
        put(buffer, row, vec![format!("{key:14}").fg(ACCENT).bold(), plain(meaning)]);
    }
    Window::default()
}
