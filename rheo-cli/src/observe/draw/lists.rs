//! The pages of a stream and of a group: the panel, and a list beneath it.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Color, Stylize},
    text::{Line, Span},
};
use rheo_core::{DeadLetter, EventState, PartitionLag, PendingEvent, Record};

use super::{
    TROUBLE, WARNING,
    figures::{self, count, exact, short},
    frame, inset, panel,
    table::{Column, Table},
    text::{faint, paragraph, plain},
    top,
};
use crate::{
    observe::{
        detail::{Holder, Rows, Subject},
        model::{Cursor, Page, ViewModel, Window},
        payload,
    },
    output::text,
};

pub(super) fn draw(buffer: &mut Buffer, mut area: Rect, model: &ViewModel, page: &Page) -> Window {
    let focus = model.focus();
    if let Some(row) = focus {
        let height = panel::height(area);
        panel::draw(buffer, top(&mut area, height), model, row, page.settings.as_ref());
    }
    let lag = focus.and_then(|row| row.group);
    let cut_at = page.detail.as_ref().and_then(|detail| detail.cut_at).map(|it| exact(it as u64));
    if let Subject::Group { tab, .. } = page.subject {
        let (open, dead) = lag.map_or((0, 0), |lag| (lag.in_flight() + lag.waiting(), lag.dead()));
        let names = [
            "Consumers".into(),
            format!("Pending {}", short(open)),
            format!("Dead letters {}", short(dead)),
            "Partitions".into(),
        ];
        let remark = cut_at.map(|count| format!("first {count} events").fg(WARNING));
        frame::tabs(buffer, top(&mut area, 1), (&names, tab as usize), remark.unwrap_or_default());
    } else {
        let names = ["Latest events".into()];
        frame::tabs(buffer, top(&mut area, 1), (&names, 0), faint("by their own time"));
    }
    let list = List { buffer, area, cursor: page.cursor };
    match page.rows() {
        Some(Rows::Latest(records)) => list.latest(records),
        Some(Rows::Consumers(holders)) => list.consumers(holders),
        Some(Rows::Pending(events)) => list.pending(events),
        Some(Rows::Dead(letters)) => list.dead(letters),
        Some(Rows::Partitions) => list.partitions(lag.map_or(&[], |lag| &lag.partitions)),
        Some(Rows::Event(_)) | None => reading(list.buffer, area, page),
    }
}

/// Stands in for a page until its first read is answered.
pub(super) fn reading(buffer: &mut Buffer, area: Rect, page: &Page) -> Window {
    if page.fault.is_none() {
        paragraph(buffer, inset(area), faint("Reading…"));
    }
    Window::default()
}

/// A column as wide as the widest of `texts`. It gives way down to `narrowest`.
pub(super) fn fitted<T: ToString>(
    title: &'static str,
    narrowest: u16,
    texts: impl IntoIterator<Item = T>,
) -> Column {
    let widest = texts.into_iter().map(|text| plain(text).width()).fold(title.len(), usize::max);
    let widest = widest.min(48) as u16;
    Column::text(title, narrowest.min(widest), widest)
}

pub(super) fn positions<'a>(records: impl Iterator<Item = &'a Record>) -> Column {
    fitted("POSITION", u16::MAX, records.map(Record::position))
}

pub(super) fn keys<'a>(records: impl Iterator<Item = &'a Record>) -> Column {
    fitted("KEY", 10, records.filter_map(|record| record.key()))
}

pub(super) fn key(record: &Record) -> Span<'static> {
    record.key().map_or(faint("-"), plain)
}

/// A pending event's state in parts, since its sentence has the reason last, where it would be cut.
fn progress(state: &EventState) -> (String, u32, String) {
    match state {
        EventState::InFlight { consumer, held, attempt, expired, .. } => {
            let held = format!("held for {}", figures::seconds(*held));
            (if *expired { "lease ran out".into() } else { held }, *attempt, consumer.clone())
        }
        EventState::Waiting { attempts, reason, due_in, .. } => {
            let state = match due_in.is_zero() {
                true => "due".into(),
                false => format!("again in {}", figures::seconds(*due_in)),
            };
            (state, *attempts, reason.clone().unwrap_or_default())
        }
        EventState::Parked { events, .. } => {
            ("parked".into(), 0, format!("{} behind this key", text::count(*events, "event")))
        }
        EventState::Dead { attempts, reason, .. } => ("dead".into(), *attempts, reason.clone()),
        model => (model.to_string(), 0, String::new()),
    }
}

struct List<'a> {
    buffer: &'a mut Buffer,
    area: Rect,
    cursor: Cursor,
}

impl List<'_> {
    fn latest(self, records: &[Record]) -> Window {
        let columns = [
            positions(records.iter()),
            Column::text("TIME (UTC)", 19, 19).spare(3),
            fitted("TYPE", 10, records.iter().map(|record| record.event_type())),
            keys(records.iter()).spare(1),
            Column::text("PAYLOAD", 16, 1000).spare(2),
        ];
        self.draw(columns, records, "The stream has no events.", |_, record, widths| {
            [
                plain(record.position()),
                figures::time(record.time()),
                plain(record.event_type()),
                key(record),
                plain(payload::preview(record, widths[4].into())),
            ]
        })
    }

    fn consumers(self, holders: &[Holder]) -> Window {
        let oldest = || holders.iter().map(|holder| &holder.oldest);
        let columns = [
            fitted("CONSUMER", 14, holders.iter().map(|holder| &holder.name)),
            Column::number("HOLDS", 5),
            Column::number("EXPIRED", 7).spare(2),
            fitted("OLDEST", u16::MAX, oldest().map(Record::position)).spare(1),
            Column::number("HELD FOR", 8),
            Column::number("ATTEMPT", 7).spare(4),
            keys(oldest()).spare(3),
        ];
        let empty = "No consumer holds any of these events. An idle one leaves no trace.";
        self.draw(columns, holders, empty, |_, holder, _| {
            [
                plain(&holder.name),
                count(holder.events, Color::Reset),
                count(holder.expired, TROUBLE),
                plain(holder.oldest.position()),
                figures::age(Some(holder.held)),
                plain(holder.attempt),
                key(&holder.oldest),
            ]
        })
    }

    fn pending(self, events: &[PendingEvent]) -> Window {
        let records = || events.iter().map(|event| &event.record);
        let columns = [
            positions(records()),
            keys(records()).spare(2),
            Column::text("STATE", 15, 15),
            Column::number("TRIES", 5).spare(3),
            Column::text("CONSUMER OR REASON", 20, 1000).spare(1),
        ];
        self.draw(columns, events, "Nothing is in flight or waiting.", |_, event, _| {
            let (state, tries, remark) = progress(&event.state);
            let state = Span::styled(state, figures::standing(&event.state).style);
            let tries = count(tries.into(), Color::Reset);
            [plain(event.position()), key(event), state, tries, plain(remark)]
        })
    }

    fn dead(self, letters: &[DeadLetter]) -> Window {
        let records = || letters.iter().map(|letter| &letter.record);
        let columns = [
            positions(records()),
            Column::text("DIED (UTC)", 19, 19).spare(3),
            keys(records()).spare(1),
            Column::number("TRIES", 5).spare(2),
            Column::text("REASON", 24, 1000),
        ];
        self.draw(columns, letters, "No dead letters.", |_, letter, _| {
            [
                plain(letter.position()),
                figures::time(letter.died_at),
                key(letter),
                plain(letter.attempts),
                plain(&letter.reason).fg(TROUBLE),
            ]
        })
    }

    fn partitions(self, partitions: &[PartitionLag]) -> Window {
        let columns = [
            Column::number("#", 3),
            Column::number("HEAD", 11).spare(5),
            Column::number("LAG", 5),
            Column::number("AGE", 6).spare(1),
            Column::number("HELD", 5).spare(3),
            Column::number("WAITING", 7).spare(4),
            Column::number("DEAD", 5).spare(2),
            Column::text("HELD UP BY", 30, 1000),
        ];
        self.draw(columns, partitions, "", |index, lag, _| {
            let held_up = lag.held_up.as_ref();
            [
                plain(index),
                plain(lag.head),
                count(lag.lag, Color::Reset),
                figures::age(lag.age),
                count(lag.in_flight, Color::Reset),
                count(lag.waiting, WARNING),
                count(lag.dead, TROUBLE),
                held_up.map_or(faint("-"), |it| plain(it).style(figures::hold_up(it).style)),
            ]
        })
    }

    fn draw<T, const N: usize>(
        self,
        columns: [Column; N],
        items: &[T],
        empty: &str,
        cells: impl Fn(usize, &T, [u16; N]) -> [Span<'static>; N],
    ) -> Window {
        let table = Table { columns, length: items.len(), cursor: self.cursor, empty };
        table.draw(self.buffer, self.area, |index, widths| {
            cells(index, &items[index], widths).map(Line::from)
        })
    }
}
