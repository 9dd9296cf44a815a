//! A table that scrolls, and sheds its least wanted columns on a narrow screen.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Color, Style, Stylize},
    text::{Line, Span},
};

use super::{
    ACCENT, inset,
    text::{faint, paragraph, put},
    top,
};
use crate::observe::model::{Cursor, Window};

/// Cells between columns.
const GAP: u16 = 2;
/// The selected row's background, and the colour of its plain text. Both are given, since the
/// terminal's own text may be dark.
const SELECTED: (Color, Color) = (Color::Indexed(237), Color::White);

#[derive(Clone, Copy, Debug)]
pub(super) struct Column {
    title: &'static str,
    narrowest: u16,
    widest: u16,
    is_number: bool,
    /// The column with the highest is the first to go.
    spare: u8,
}

impl Column {
    pub(super) const fn text(title: &'static str, narrowest: u16, widest: u16) -> Self {
        Self { title, narrowest, widest, is_number: false, spare: 0 }
    }

    pub(super) const fn number(title: &'static str, width: u16) -> Self {
        Self { is_number: true, ..Self::text(title, width, width) }
    }

    pub(super) const fn spare(self, spare: u8) -> Self {
        Self { spare, ..self }
    }
}

pub(super) struct Table<'a, const N: usize> {
    pub(super) columns: [Column; N],
    pub(super) length: usize,
    pub(super) cursor: Cursor,
    /// What to say if there are no rows.
    pub(super) empty: &'a str,
}

impl<const N: usize> Table<'_, N> {
    /// `cells` is asked only for the rows in sight, and is told the width of each column.
    pub(super) fn draw<'a>(
        &self,
        buffer: &mut Buffer,
        mut area: Rect,
        cells: impl Fn(usize, [u16; N]) -> [Line<'a>; N],
    ) -> Window {
        let widths = self.widths(inset(area).width);
        let titles = self.columns.map(|column| faint(column.title).bold().into());
        self.row(buffer, top(&mut area, 1), widths, titles);
        if self.length == 0 {
            top(&mut area, 1);
            paragraph(buffer, inset(area), Span::raw(self.empty));
            return Window::default();
        }
        let (height, selected) = (area.height.into(), self.cursor.selected.min(self.length - 1));
        let first = self.cursor.window.first.max((selected + 1).saturating_sub(height));
        let first = first.min(selected).min(self.length.saturating_sub(height));
        for (index, row) in (first..self.length).zip(area.rows()) {
            self.row(buffer, row, widths, cells(index, widths));
            if index == selected {
                highlight(buffer, row);
            }
        }
        let window = Window { first, height };
        scrollbar(buffer, area, window, self.length);
        window
    }

    fn row(&self, buffer: &mut Buffer, row: Rect, widths: [u16; N], cells: [Line<'_>; N]) {
        let mut x = inset(row).x;
        for ((column, width), cell) in self.columns.iter().zip(widths).zip(cells) {
            if width > 0 {
                let cell = if column.is_number { cell.right_aligned() } else { cell };
                put(buffer, Rect { x, width, ..row }.intersection(inset(row)), cell);
                x += width + GAP;
            }
        }
    }

    /// The width of each column, or 0 for one that has had to go.
    fn widths(&self, room: u16) -> [u16; N] {
        let mut widths = self.columns.map(|column| column.narrowest);
        let needed = |widths: &[u16; N]| {
            widths.iter().filter(|&&width| width > 0).map(|width| width + GAP).sum::<u16>() - GAP
        };
        while needed(&widths) > room
            && let Some(spare) =
                (1..N).filter(|&it| widths[it] > 0).max_by_key(|&it| self.columns[it].spare)
        {
            widths[spare] = 0;
        }
        for _ in needed(&widths)..room {
            let growing = (0..N).filter(|&it| (1..self.columns[it].widest).contains(&widths[it]));
            match growing.min_by_key(|&it| widths[it] - self.columns[it].narrowest) {
                Some(next) => widths[next] += 1,
                None => break,
            }
        }
        widths
    }
}

/// The mark at the left is for terminals with no colour.
fn highlight(buffer: &mut Buffer, row: Rect) {
    put(buffer, row, "▌".fg(ACCENT));
    buffer.set_style(row, Style::new().bg(SELECTED.0));
    for position in row.positions() {
        if buffer[position].fg == Color::Reset {
            buffer[position].set_fg(SELECTED.1);
        }
    }
}

/// Shows in the last column of `area` where the window is, if there are rows outside it.
pub(super) fn scrollbar(buffer: &mut Buffer, area: Rect, window: Window, length: usize) {
    let Window { first, height } = window;
    if length <= height || height == 0 {
        return;
    }
    let size = (height * height / length).max(1);
    let start = first * (height - size) / (length - height);
    for (index, row) in area.rows().enumerate() {
        let is_thumb = (start..start + size).contains(&index);
        let bar = if is_thumb { "┃".fg(ACCENT) } else { faint("│") };
        put(buffer, row, Line::from(bar).right_aligned());
    }
}
