//! The page of one event: its fields, its state in each group, its payload, and its lineage.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Stylize,
    text::{Line, Span},
};
use rheo_core::{Explanation, Record};

use super::{
    ACCENT, WARNING,
    figures::{self, exact},
    frame, inset,
    lists::{self, fitted},
    table::{Column, Table, scrollbar},
    text::{faint, plain, put, wrap},
    top,
};
use crate::{
    observe::{
        detail::Rows,
        model::{Page, ViewModel, Window},
        payload,
    },
    output::text,
};

/// The column of labels, which the longest field's name fits.
const LABEL_WIDTH: usize = 13;

pub(super) fn draw(buffer: &mut Buffer, mut area: Rect, model: &ViewModel, page: &Page) -> Window {
    top(&mut area, 1);
    let Some(rows @ Rows::Event(story)) = page.rows() else {
        return lists::reading(buffer, area, page);
    };
    let lineage = format!(
        "Lineage: {}, {}{}",
        text::count(story.causes.len() as u64, "cause"),
        text::count(story.effects.len() as u64, "effect"),
        if story.more { ", and more" } else { "" },
    );
    let read = faint(format!("as of {} ago", figures::seconds(model.now - page.updated)));
    let names = ["Event".into(), lineage];
    frame::tabs(buffer, top(&mut area, 1), (&names, page.shows_lineage.into()), read);
    if page.shows_lineage {
        return family(buffer, area, &rows.records(), story.causes.len(), page);
    }
    let (lines, height) = (describe(story, inset(area).width.into()), area.height.into());
    let first = page.cursor.window.first.min(lines.len().saturating_sub(height));
    let window = Window { first, height };
    scrollbar(buffer, area, window, lines.len());
    for (row, line) in inset(area).rows().zip(lines.into_iter().skip(first)) {
        put(buffer, row, line);
    }
    window
}

fn describe(story: &Explanation, width: usize) -> Vec<Line<'static>> {
    let (record, mut page) = (&story.record, Document { lines: Vec::new(), width });
    let (time, recorded_at) = (record.time().to_string(), record.recorded_at().to_string());
    for (name, value) in [
        ("id", Some(record.id())),
        ("type", Some(record.event_type())),
        ("key", record.key()),
        ("time", Some(time.as_str())),
        ("recorded at", Some(recorded_at.as_str())),
        ("correlation", record.correlation()),
        ("causation", record.causation()),
        ("producer", record.producer()),
        ("schema", record.schema()),
    ] {
        if let Some(value) = value {
            page.add(label(name, LABEL_WIDTH), plain(value));
        }
    }
    for (name, value) in record.headers() {
        page.add(label("header", LABEL_WIDTH), plain(format!("{name}: {value}")));
    }

    if !story.groups.is_empty() {
        page.heading("In each group".into());
    }
    let names = story.groups.keys().map(|name| plain(name).width() + 2);
    let names = names.max().unwrap_or(0).min(width / 3).max(LABEL_WIDTH);
    for (group, state) in &story.groups {
        page.add(label(group, names), figures::standing(state));
    }

    let size = record.payload().len();
    page.heading(format!("Payload, {} bytes", exact(size as u64)));
    for (lead, value) in payload::lines(record) {
        page.add(lead.fg(ACCENT), plain(value));
    }
    if size > payload::SHOWN_BYTES {
        let rest = "The rest is left out. `rheo query --json` with --id prints it all.";
        page.add(Span::default(), rest.fg(WARNING));
    }
    page.lines
}

fn label(name: &str, width: usize) -> Span<'static> {
    let padding = width.saturating_sub(plain(name).width()).max(2);
    faint(format!("{name}{:padding$}", ""))
}

/// Lines of text, wrapped as they are added so that their number is known.
struct Document {
    lines: Vec<Line<'static>>,
    width: usize,
}

impl Document {
    fn heading(&mut self, heading: String) {
        self.lines.extend([Line::default(), heading.bold().into()]);
    }

    /// Adds `value` beside `lead` and wraps it under itself, or below a lead that leaves no room.
    fn add(&mut self, mut lead: Span<'static>, value: Span<'static>) {
        let mut indent = plain(&lead.content).width();
        if indent > self.width * 2 / 3 {
            let parts = wrap(lead.content.trim_end(), self.width).into_iter();
            self.lines.extend(parts.map(|part| Line::from(Span::styled(part, lead.style))));
            (lead, indent) = (plain("  "), 2);
        }
        for part in wrap(&value.content, self.width - indent) {
            let lead = std::mem::replace(&mut lead, plain(" ".repeat(indent)));
            self.lines.push(vec![lead, Span::styled(part, value.style)].into());
        }
    }
}

/// `records` are the causes from the first on, then at `own` the event, then its effects.
fn family(buffer: &mut Buffer, area: Rect, records: &[&Record], own: usize, page: &Page) -> Window {
    let all = || records.iter().copied();
    let columns = [
        Column::text("", 6, 6),
        fitted("STREAM", 10, all().map(Record::stream)),
        lists::positions(all()).spare(1),
        fitted("TYPE", 12, all().map(|record| record.event_type())),
        lists::keys(all()).spare(2),
        Column::text("TIME (UTC)", 19, 19).spare(3),
    ];
    let table = Table { columns, length: records.len(), cursor: page.cursor, empty: "" };
    table.draw(buffer, area, |index, _| {
        let record = records[index];
        let role = match index.cmp(&own) {
            std::cmp::Ordering::Less => faint("cause"),
            std::cmp::Ordering::Equal => "this".fg(ACCENT).bold(),
            std::cmp::Ordering::Greater => faint("effect"),
        };
        let (stream, position) = (plain(record.stream()), plain(record.position()));
        let (kind, time) = (plain(record.event_type()), figures::time(record.time()));
        [role, stream, position, kind, lists::key(record), time].map(Line::from)
    })
}
