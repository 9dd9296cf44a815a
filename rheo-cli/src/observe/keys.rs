//! What each key does to the view model.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{
    detail::{Rows, Subject, Tab},
    model::{Cursor, Mode, Page, ViewModel},
};

/// What a key asks of the world outside the view model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Quit,
    /// The page's subject is to be read now.
    Read,
    Repaint,
}

impl ViewModel {
    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Effect> {
        match (self.mode, key.code) {
            _ if key.kind == KeyEventKind::Release => {}
            // In raw mode, Ctrl-C is a key and not a signal.
            (_, code) if key.modifiers == KeyModifiers::CONTROL => match code {
                KeyCode::Char('c') => return Some(Effect::Quit),
                KeyCode::Char('l') => return Some(Effect::Repaint),
                _ => {}
            },
            (Mode::Search, code) => self.edit_search(code),
            (_, KeyCode::Char('q')) => return Some(Effect::Quit),
            (Mode::Help, _) => self.mode = Mode::Browse,
            (Mode::Browse, code) => return self.browse(code),
        }
        None
    }

    fn browse(&mut self, code: KeyCode) -> Option<Effect> {
        let (is_home, page) = (self.pages.is_empty(), self.cursor().window.height.max(1) as isize);
        match code {
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-page),
            KeyCode::PageDown => self.step(page),
            KeyCode::Home | KeyCode::Char('g') => self.step(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.step(isize::MAX),
            KeyCode::Enter => return self.open(self.selection()?),
            KeyCode::Char('e') => return self.open(self.focus()?.blocker()?),
            KeyCode::Char('d') => {
                let lag = self.focus()?.group?;
                let (stream, group) = (lag.stream.clone(), lag.group.clone());
                self.pages.pop();
                return self.open(Subject::Group { stream, group, tab: Tab::Dead });
            }
            KeyCode::Esc if is_home => self.rearrange(|model| model.search.clear()),
            KeyCode::Esc | KeyCode::Backspace => {
                self.pages.pop()?;
                return self.read();
            }
            KeyCode::Tab | KeyCode::Right => return self.turn(1),
            KeyCode::BackTab | KeyCode::Left => return self.turn(Tab::ALL.len() - 1),
            KeyCode::Char('r') => return self.read(),
            KeyCode::Char(' ') if self.is_frozen => return self.read(),
            KeyCode::Char(' ') => self.is_frozen = true,
            KeyCode::Char('/') if is_home => self.mode = Mode::Search,
            KeyCode::Char('s') if is_home => self.rearrange(|model| model.by_lag ^= true),
            KeyCode::Char('?') | KeyCode::F(1) => self.mode = Mode::Help,
            _ => {}
        }
        None
    }

    fn edit_search(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(character) => self.search.push(character),
            KeyCode::Backspace => drop(self.search.pop()),
            KeyCode::Esc => self.search.clear(),
            KeyCode::Enter | KeyCode::Up | KeyCode::Down => {}
            _ => return,
        }
        if !matches!(code, KeyCode::Char(_) | KeyCode::Backspace) {
            self.mode = Mode::Browse;
        }
        // A stream that is listed only for a group's sake is not what was looked for.
        let search = self.search.to_lowercase();
        let found = self.rows().iter().position(|row| {
            let name = row.group.map_or(&row.stream.info.name, |group| &group.group);
            name.to_lowercase().contains(&search)
        });
        self.home.selected = found.unwrap_or(0);
    }

    fn step(&mut self, by: isize) {
        let length = match self.pages.last() {
            None => Some(self.rows().len()),
            Some(page) => match page.rows() {
                // Text has no selection. It scrolls, and drawing finds its end.
                Some(Rows::Event(_)) if !page.shows_lineage => None,
                Some(Rows::Partitions) => {
                    Some(self.focus().map_or(0, |row| row.stream.info.partitions.len()))
                }
                rows => Some(rows.map_or(0, |rows| rows.records().len())),
            },
        };
        let Cursor { selected, window } = self.cursor();
        match length {
            Some(length) => {
                *selected = selected.saturating_add_signed(by).min(length.saturating_sub(1));
            }
            None => window.first = window.first.saturating_add_signed(by),
        }
    }

    /// The page that the selected row leads to.
    fn selection(&self) -> Option<Subject> {
        let Some(page) = self.pages.last() else { return Some(self.focus()?.subject()) };
        match page.rows()? {
            Rows::Event(_) if !page.shows_lineage => None,
            Rows::Partitions => self.focus()?.first_unsettled(page.cursor.selected),
            rows => rows.records().get(page.cursor.selected).copied().map(Subject::event),
        }
    }

    fn open(&mut self, subject: Subject) -> Option<Effect> {
        self.pages.push(Page::new(subject, self.now));
        self.read()
    }

    /// Goes `by` tabs to the right, and round.
    fn turn(&mut self, by: usize) -> Option<Effect> {
        let page = self.pages.last_mut()?;
        match &mut page.subject {
            Subject::Stream(_) => None,
            Subject::Group { tab, .. } => {
                *tab = Tab::ALL[(*tab as usize + by) % Tab::ALL.len()];
                (page.cursor, page.detail, page.fault) = (Cursor::default(), None, None);
                self.read()
            }
            Subject::Event { .. } => {
                page.shows_lineage ^= true;
                page.cursor = Cursor::default();
                if let Some(Rows::Event(story)) = page.rows() {
                    page.cursor.selected = story.causes.len();
                }
                None
            }
        }
    }

    fn read(&mut self) -> Option<Effect> {
        self.is_frozen = false;
        Some(Effect::Read)
    }
}
