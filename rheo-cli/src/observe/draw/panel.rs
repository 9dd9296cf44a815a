//! The box about one stream or group: its charts, and in words how it stands.

use std::{cmp::Ordering, time::Duration};

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Color, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, Widget},
};
use rheo_core::{GroupInfo, Lag};

use super::{
    APPENDED, FAINT, SETTLED, TROUBLE, WARNING, bottom,
    chart::{chart, latest, peak},
    figures::{self, exact},
    inset,
    text::{faint, paragraph, plain, put, put_apart},
    top,
};
use crate::{
    observe::{
        fetch::Stream,
        model::{Row, ViewModel},
        trend::Trend,
    },
    output::text,
};

/// Cells between charts.
const GAP: u16 = 3;
/// Room for a chart's name, its figure and its peak.
const NARROWEST_CHART: u16 = 23;

/// The rows that the panel takes out of `area`. On a short screen, the list needs them all.
pub(super) fn height(area: Rect) -> u16 {
    match area.height {
        0..10 => 0,
        10..16 => 4,
        height => (height / 4 + 3).min(14),
    }
}

pub(super) fn draw(
    buffer: &mut Buffer,
    area: Rect,
    model: &ViewModel,
    row: Row<'_>,
    settings: Option<&GroupInfo>,
) {
    if area.is_empty() {
        return;
    }
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(FAINT);
    let mut inside = inset(block.inner(area));
    block.render(area, buffer);
    let (stream, mut edges) = (&row.stream.info.name, inset(area));
    let mut title = Line::from_iter([plain(" "), plain(stream).bold().fg(Color::Reset)]);
    title.extend(row.group.iter().flat_map(|it| [faint(" › "), plain(&it.group).fg(Color::Reset)]));
    title.push_span(" ");
    put(buffer, top(&mut edges, 1), title);
    if let Some(settings) = settings {
        put(buffer, bottom(&mut edges, 1), faint(format!(" {} ", summary(settings))));
    }

    let appended = model.trends.of(stream, None);
    let group = row.group.map(|lag| (lag, model.trends.of(stream, Some(&lag.group))));
    let words = match group {
        Some((lag, trend)) => about_group(lag, trend, appended),
        None => about_stream(row.stream),
    };
    // Two rows are kept for them, so that the charts hold still.
    let mut rows = bottom(&mut inside, 2);
    let needed = if words.width() > rows.width.into() { 2 } else { 1 };
    paragraph(buffer, bottom(&mut rows, needed), words);
    if inside.height > 1 {
        charts(buffer, inside, appended, group);
    }
}

/// The two rates share a scale, so that it shows which is the greater.
fn charts(buffer: &mut Buffer, area: Rect, appended: &Trend, group: Option<(&Lag, &Trend)>) {
    let mut charts =
        vec![("appended/s", figures::rate(appended.rate()), appended.rates(), APPENDED)];
    if let Some((lag, trend)) = group {
        charts.push(("settled/s", figures::rate(trend.rate()), trend.rates(), SETTLED));
        charts.push(("lag", figures::count(lag.lag(), Color::Reset), trend.lags(), WARNING));
    }
    charts.truncate(((area.width + GAP) / (NARROWEST_CHART + GAP)).max(1).into());
    let width = (area.width + GAP) / charts.len() as u16 - GAP;
    let peaks: Vec<_> =
        charts.iter().map(|(_, _, values, _)| peak(latest(values, width))).collect();
    for (index, (name, figure, values, colour)) in charts.into_iter().enumerate() {
        let mut area = Rect { x: area.x + index as u16 * (width + GAP), width, ..area };
        let label = vec![name.fg(colour), plain(" "), figure.bold()];
        let most = faint(format!("↑{}", figures::short(peaks[index].ceil() as u64)));
        put_apart(buffer, top(&mut area, 1), label.into(), most.into());
        let scale = if index < 2 { peak(&peaks[..peaks.len().min(2)]) } else { peaks[index] };
        chart(buffer, area, &values, scale, colour);
    }
}

fn about_stream(stream: &Stream) -> Span<'static> {
    if let Some(fault) = &stream.fault {
        return format!("Its groups cannot be read: {fault}").fg(TROUBLE);
    }
    plain(format!(
        "It has {}, {} and {}, and keeps {}.",
        text::count(stream.info.events(), "event"),
        text::count(stream.info.partitions.len() as u64, "partition"),
        text::count(stream.info.groups.len() as u64, "group"),
        stream.info.retention,
    ))
}

fn about_group(lag: &Lag, trend: &Trend, appended: &Trend) -> Span<'static> {
    let mut counts = format!("{} unsettled", exact(lag.lag()));
    for (count, what) in [
        (lag.in_flight(), "of them held"),
        (lag.waiting(), "waiting"),
        (lag.staged, "in the outbox"),
        (lag.missed(), "missed in a forced trim"),
    ] {
        if count > 0 {
            counts += &format!(", {} {what}", exact(count));
        }
    }
    let health = figures::health(lag, trend);
    if let Some(held_up) = lag.held_up() {
        return Span::styled(format!("Held up: {held_up}. {counts}."), health.style);
    }
    let gain = trend.rate().unwrap_or(0.0) - appended.rate().unwrap_or(0.0);
    let outlook = match Duration::try_from_secs_f64(lag.lag() as f64 / gain) {
        Ok(left) if trend.drift() == Ordering::Less && left.as_secs() > 0 => {
            format!(" At this rate it is done in {}.", figures::seconds(left))
        }
        _ => String::new(),
    };
    plain(format!("Nothing holds it up. {counts}.{outlook}"))
}

fn summary(settings: &GroupInfo) -> String {
    let attempts = text::count(settings.max_attempts.into(), "attempt");
    let lease = text::duration(settings.lease);
    let summary = format!("order {} · {attempts} · lease {lease}", settings.order);
    match settings.filter.is_empty() {
        true => summary,
        false => format!("{summary} · only {}", settings.filter),
    }
}
