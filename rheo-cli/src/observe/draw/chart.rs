//! Sparklines, with the newest value at the right.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Color, Stylize},
    text::Line,
};

use super::text::{faint, put};

const BARS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// One row, scaled to its own peak. It stops short of the top, or rows of a table would merge.
pub(super) fn sparkline(values: &[f64], width: u16, colour: Color) -> Line<'static> {
    let values = latest(values, width);
    let bars = scaled(values, peak(values), 4).map(|height| match height {
        0 => faint(BARS[1]),
        _ => BARS[height + 1].fg(colour),
    });
    Line::from_iter(bars).right_aligned()
}

/// Fills `area`, whose top stands for `peak`.
pub(super) fn chart(buffer: &mut Buffer, area: Rect, values: &[f64], peak: f64, colour: Color) {
    let values = latest(values, area.width);
    let unknown = usize::from(area.width) - values.len();
    let heights = scaled(values, peak, 8 * usize::from(area.height) - 2);
    let heights: Vec<_> = std::iter::repeat_n(None, unknown).chain(heights.map(Some)).collect();
    for (level, row) in area.rows().rev().enumerate() {
        let bars = heights.iter().map(|height| match height {
            None if level == 0 => faint("."),
            Some(0) if level == 0 => faint(BARS[1]),
            _ => BARS[height.unwrap_or(0).saturating_sub(8 * level).min(8)].fg(colour),
        });
        put(buffer, row, Line::from_iter(bars));
    }
}

/// The values that fit `width` columns.
pub(super) fn latest(values: &[f64], width: u16) -> &[f64] {
    &values[values.len().saturating_sub(width.into())..]
}

pub(super) fn peak(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

/// Heights from 0 to `top`. Only zero has none.
fn scaled(values: &[f64], peak: f64, top: usize) -> impl Iterator<Item = usize> {
    values.iter().map(move |&value| match value > 0.0 {
        true => ((value / peak * top as f64).round() as usize).clamp(1, top),
        false => 0,
    })
}
