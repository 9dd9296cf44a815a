//! A table that is printed while its rows are still coming.

use comfy_table::{ColumnConstraint, ContentArrangement, Width, presets};

use super::text;

/// Characters shown of one value. A payload can have millions, and `--json` shows them all.
const CELL_CHARACTERS: usize = 1000;
/// Spaces between columns.
const GAP: u16 = 2;
/// The last column wraps under itself if it gets this much room. With less, lines just run on.
const NARROWEST_WRAP: u16 = 16;

/// Columns only ever widen, so rows that are printed later line up with those before.
#[derive(Debug, Default)]
pub(super) struct Table {
    names: Vec<&'static str>,
    widths: Vec<u16>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Whether a row with these cells belongs to this table rather than to a new one.
    pub(super) fn fits(&self, cells: &[(&'static str, String)]) -> bool {
        self.names.is_empty() || cells.iter().map(|(name, _)| name).eq(&self.names)
    }

    pub(super) fn push(&mut self, cells: &[(&'static str, String)]) {
        if self.names.is_empty() {
            self.names = cells.iter().map(|(name, _)| *name).collect();
            self.widths = vec![0; cells.len()];
            self.rows.push(self.names.iter().map(|name| heading(name).to_uppercase()).collect());
        }
        self.rows.push(cells.iter().map(|(_, value)| shown(value)).collect());
    }

    /// How many rows wait to be rendered.
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Lays out the rows that wait.
    pub(super) fn render(&mut self, text: &mut Vec<u8>) {
        render(std::mem::take(&mut self.rows), &mut self.widths, text);
    }
}

/// Lays out one row downwards: a name and a value on each line.
pub(super) fn render_details(cells: &[(&'static str, String)], text: &mut Vec<u8>) {
    let rows = cells.iter().map(|(name, value)| vec![heading(name), shown(value)]);
    render(rows.collect(), &mut [0; 2], text);
}

fn heading(name: &str) -> String {
    name.replace('_', " ")
}

fn shown(value: &str) -> String {
    text::safe(&text::cut(value, CELL_CHARACTERS)).into_owned()
}

fn render(rows: Vec<Vec<String>>, widths: &mut [u16], text: &mut Vec<u8>) {
    if rows.is_empty() {
        return;
    }
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    for (width, needed) in widths.iter_mut().zip(table.column_max_content_widths()) {
        *width = needed.max(*width);
    }
    let last = widths.len() - 1;
    let taken = widths[..last].iter().fold(0, |sum: u16, width| sum.saturating_add(width + GAP));
    let room = table.width().map_or(0, |screen| screen.saturating_sub(taken));
    table.set_content_arrangement(ContentArrangement::Disabled);
    for (column, &width) in table.column_iter_mut().zip(&*widths) {
        let (width, gap) = match column.index == last {
            true if room >= NARROWEST_WRAP => (width.min(room), 0),
            true => (width, 0),
            false => (width + GAP, GAP),
        };
        column
            .set_padding((0, gap))
            .set_constraint(ColumnConstraint::Absolute(Width::Fixed(width)));
    }
    text.extend(table.trim_fmt().bytes().chain([b'\n']));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_rows_line_up_and_carry_no_control_codes() {
        let (mut table, mut text) = (Table::default(), Vec::new());
        for (key, note) in [("日本語の鍵", "a"), ("b", "\x1b[2J")] {
            table.push(&[("the_key", key.into()), ("note", note.into())]);
            table.render(&mut text);
        }
        let expected = "THE KEY     NOTE\n日本語の鍵  a\nb           \\u{1b}[2J\n";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }
}
