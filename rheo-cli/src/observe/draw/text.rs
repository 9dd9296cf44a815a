//! The one way that text reaches the screen, so that none can carry a control code to it.

use ratatui::{
    buffer::{Buffer, CellWidth},
    layout::{Alignment, Rect},
    style::{Style, Stylize},
    text::{Line, Span},
};

use super::FAINT;
use crate::output::text::safe;

/// Writes `line` on the first row of `area`, with an ellipsis if it does not fit.
pub(super) fn put<'a>(buffer: &mut Buffer, area: Rect, line: impl Into<Line<'a>>) {
    if area.is_empty() {
        return;
    }
    let mut line = line.into();
    for span in &mut line.spans {
        span.content = safe(&span.content).into_owned().into();
    }
    match usize::from(area.width).checked_sub(line.width()) {
        Some(spare) => {
            let indent = if line.alignment == Some(Alignment::Right) { spare as u16 } else { 0 };
            buffer.set_line(area.x + indent, area.y, &line, area.width - indent);
        }
        None => {
            let (x, y) = buffer.set_line(area.x, area.y, &line, area.width - 1);
            buffer.set_string(x, y, "…", Style::new().fg(FAINT));
        }
    }
}

/// Writes `right` at the end of a row, and `left` in the room that remains.
pub(super) fn put_apart(buffer: &mut Buffer, area: Rect, left: Line<'_>, right: Line<'_>) {
    let room = usize::from(area.width).saturating_sub(right.width() + 1);
    put(buffer, Rect { width: room as u16, ..area }, left);
    put(buffer, area, right.right_aligned());
}

/// Wraps `text` into `area`. What does not fit ends in an ellipsis.
pub(super) fn paragraph(buffer: &mut Buffer, area: Rect, text: Span<'_>) {
    let mut lines = wrap(&text.content, area.width.into());
    if let Some(last) = usize::from(area.height).checked_sub(1).filter(|&last| last < lines.len()) {
        let rest = lines.split_off(last).concat();
        lines.push(rest);
    }
    for (row, line) in area.rows().zip(lines) {
        put(buffer, row, Span::styled(line.trim_end(), text.style));
    }
}

/// Breaks `text` into lines of at most `width` cells, after a space where there is one.
pub(super) fn wrap(text: &str, width: usize) -> Vec<String> {
    let text = Span::raw(safe(text));
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
    for grapheme in text.styled_graphemes(Style::new()) {
        let cells = usize::from(grapheme.symbol.cell_width());
        while used + cells > width && !line.is_empty() {
            let rest = line.split_off(line.rfind(' ').map_or(line.len(), |space| space + 1));
            used = rest.as_str().cell_width().into();
            lines.push(std::mem::replace(&mut line, rest));
        }
        line += grapheme.symbol;
        used += cells;
    }
    lines.push(line);
    lines
}

/// `text` as a span that is as wide as it will be on the screen.
pub(super) fn plain(text: impl ToString) -> Span<'static> {
    Span::raw(safe(&text.to_string()).into_owned())
}

pub(super) fn faint(text: impl ToString) -> Span<'static> {
    plain(text).fg(FAINT)
}
