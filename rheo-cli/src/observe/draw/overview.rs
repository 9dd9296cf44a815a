//! The first page: every stream, with its groups beneath it.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Color, Stylize},
    text::{Line, Span},
};
use rheo_core::Lag;

use super::{
    ACCENT, APPENDED, SETTLED, TROUBLE, WARNING, bottom,
    chart::sparkline,
    figures::{self, count, short},
    inset, panel,
    table::{Column, Table},
    text::{faint, plain, put_apart},
    top,
};
use crate::observe::model::{Row, ViewModel, Window};

/// The narrowest that names are squeezed, and the widest that they are given.
const NAME_WIDTHS: (u16, u16) = (12, 60);

pub(super) fn draw(buffer: &mut Buffer, mut area: Rect, model: &ViewModel) -> Window {
    let rows = model.rows();
    if area.height >= 8 && model.overview.is_some() {
        totals(buffer, inset(top(&mut area, 1)), model);
        top(&mut area, 1);
    }
    if let Some(&row) = rows.get(model.home.selected) {
        let height = panel::height(area);
        panel::draw(buffer, bottom(&mut area, height), model, row, None);
    }
    let names = rows.iter().map(|row| name(row, false).width().min(NAME_WIDTHS.1.into()) as u16);
    let columns = [
        Column::text("NAME", NAME_WIDTHS.0, names.max().unwrap_or(0)),
        Column::number("RATE/s", 6).spare(2),
        Column::text("TREND", 8, 120).spare(5),
        Column::number("LAG", 5),
        Column::number("AGE", 6).spare(3),
        Column::number("HELD", 5).spare(6),
        Column::number("DEAD", 5).spare(4),
        Column::text("STATE", 14, 14).spare(1),
    ];
    let empty = match model.overview {
        None => "",
        Some(_) if model.streams().is_empty() => "There are no streams. `rheo append` makes one.",
        Some(_) => "No stream or group has such a name. Press esc to see them all.",
    };
    let table = Table { columns, length: rows.len(), cursor: model.home, empty };
    table.draw(buffer, area, |index, widths| {
        let is_last = rows.get(index + 1).is_none_or(|next| next.group.is_none());
        cells(model, &rows[index], is_last, widths[2])
    })
}

fn name(row: &Row<'_>, is_last: bool) -> Line<'static> {
    match row.group {
        Some(lag) => vec![faint(if is_last { "└ " } else { "├ " }), plain(&lag.group)].into(),
        None => plain(&row.stream.info.name).bold().into(),
    }
}

fn cells(model: &ViewModel, row: &Row<'_>, is_last: bool, trend_width: u16) -> [Line<'static>; 8] {
    let trend = model.trends.of(&row.stream.info.name, row.group.map(|lag| lag.group.as_str()));
    let colour = if row.group.is_some() { SETTLED } else { APPENDED };
    let [lag, age, held, dead, health] = match row.group {
        Some(lag) => [
            count(lag.lag(), Color::Reset),
            figures::age(lag.age()),
            count(lag.in_flight(), Color::Reset),
            count(lag.dead(), TROUBLE),
            figures::health(lag, trend),
        ],
        None => {
            let size = match (&row.stream.fault, row.stream.info.events()) {
                (Some(_), _) => "unreadable".fg(TROUBLE),
                (None, 1) => faint("1 event"),
                (None, events) => faint(format!("{} events", short(events))),
            };
            [Span::default(), Span::default(), Span::default(), Span::default(), size]
        }
    };
    [
        name(row, is_last),
        figures::rate(trend.rate()).into(),
        sparkline(&trend.rates(), trend_width, colour),
        lag.into(),
        age.into(),
        held.into(),
        dead.into(),
        health.into(),
    ]
}

/// The whole log in a line, so that trouble shows even if its row is out of sight.
fn totals(buffer: &mut Buffer, area: Rect, model: &ViewModel) {
    let streams = model.streams();
    let groups = || streams.iter().flat_map(|stream| &stream.groups);
    let sum = |figure: fn(&Lag) -> u64| groups().map(figure).fold(0, u64::saturating_add);
    let appended = streams.iter().filter_map(|it| model.trends.of(&it.info.name, None).rate());
    let settled = groups().filter_map(|it| model.trends.of(&it.stream, Some(&it.group)).rate());
    let totals = [
        ("lag ", count(sum(Lag::lag), Color::Reset)),
        ("   dead ", count(sum(Lag::dead), TROUBLE)),
        ("   appended/s ", figures::rate(appended.reduce(|a, b| a + b))),
        ("   settled/s ", figures::rate(settled.reduce(|a, b| a + b))),
    ];
    let totals = totals.into_iter().flat_map(|(name, figure)| [faint(name), figure.bold()]);
    let remark = match sum(|lag| lag.held_up().is_some().into()) {
        _ if !model.search.is_empty() => format!("/{}", model.search).fg(ACCENT),
        0 => Span::default(),
        held_up => format!("{held_up} of {} held up", groups().count()).fg(WARNING),
    };
    put_apart(buffer, area, totals.collect(), remark.into());
}
