//! Draws the view model. It reads no clock and does no I/O, so a frame depends on nothing else.

mod chart;
mod event;
mod figures;
mod frame;
mod lists;
mod overview;
mod panel;
mod table;
mod text;

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Color, Stylize},
};

use super::{
    detail::Subject,
    model::{Mode, ViewModel, Window},
};

/// A grey that shows on light and dark backgrounds alike. The other colours are the user's own.
const FAINT: Color = Color::Indexed(244);
const ACCENT: Color = Color::Cyan;
const APPENDED: Color = Color::Cyan;
const SETTLED: Color = Color::Green;
const WARNING: Color = Color::Yellow;
const TROUBLE: Color = Color::LightRed;

/// Room for a name and its lag, in a few rows between the title and the keys.
const SMALLEST: (u16, u16) = (24, 6);

/// Fills `buffer`, and says which rows of the page's list it showed.
pub(super) fn draw(buffer: &mut Buffer, model: &ViewModel) -> Window {
    let mut area = buffer.area;
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        text::paragraph(buffer, area, "Too small. q quits.".fg(WARNING));
        return Window::default();
    }
    frame::title(buffer, top(&mut area, 1), model);
    frame::keys(buffer, bottom(&mut area, 1), model);
    frame::fault(buffer, &mut area, model);
    match model.pages.last() {
        _ if model.mode == Mode::Help => frame::help(buffer, area),
        None => overview::draw(buffer, area, model),
        Some(page) => match page.subject {
            Subject::Event { .. } => event::draw(buffer, area, model, page),
            _ => lists::draw(buffer, area, model, page),
        },
    }
}

/// Takes up to `height` rows off the top of `area`.
fn top(area: &mut Rect, height: u16) -> Rect {
    let taken = Rect { height: height.min(area.height), ..*area };
    (area.y, area.height) = (taken.bottom(), area.height - taken.height);
    taken
}

/// Takes up to `height` rows off the bottom of `area`.
fn bottom(area: &mut Rect, height: u16) -> Rect {
    let height = height.min(area.height);
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

/// `area` less a column at each side.
fn inset(area: Rect) -> Rect {
    Rect { x: area.x + 1, width: area.width.saturating_sub(2), ..area }
}
