//! Keeps an omitted column out of the events, even where its name and its place are misleading.
//!
//! [`identify`] gives the likeliest number for each column. That is not enough for a capture that
//! omits something: after a rename and a drop, a secret can have both the name and the place of a
//! column that is kept. So a name is trusted only if its column has not changed since the row was
//! written. Any other value is withheld if a column that is not kept could be in its place.

use rheo_core::Result;

use super::{SentColumn, identify};
use crate::{
    remedy::start_again,
    state::{Column, Definition},
};

/// The columns of a row, with each one that may hold an omitted value marked as a guess.
#[derive(Debug)]
pub(crate) struct Screened {
    pub(crate) columns: Vec<SentColumn>,
    /// The columns to compare later rows with. `None` unless every number is certain.
    pub(crate) seen: Option<Vec<Column>>,
    /// The names of the columns that would have been kept, but for that doubt.
    pub(crate) withheld: Vec<String>,
}

/// A column that a row may have.
struct Candidate<'a> {
    number: i16,
    /// Its name in the row, if that is certain.
    name: Option<&'a str>,
    presence: Presence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Certain,
    /// It is new and has not been dropped, so the row has it if the row has any later column.
    WithLater,
    Possible,
}

/// Like [`identify`], for a `capture` that omits columns. `now` has only the published columns.
/// `recent` has those that may have been added, altered or dropped after the row was written.
pub(crate) fn screen(
    capture: &Definition,
    sent: &[(&str, u32)],
    before: &[Column],
    now: &[Column],
    recent: &[i16],
) -> Result<Screened> {
    let is_table_gone = now.is_empty();
    let candidates = if is_table_gone {
        candidates_without_table(&capture.key, before, sent.len())
    } else {
        candidates(before, now, recent)
    };
    let possible = possible_numbers(sent, &candidates);
    let is_candidate = |column: &&Column| candidates.iter().any(|it| it.number == column.number);
    let before = Vec::from_iter(before.iter().filter(is_candidate).cloned());

    let is_kept = |number: &i16| capture.kept.contains(number);
    let (mut columns, mut withheld) = (identify(sent, &before, now), Vec::new());
    for (column, numbers) in columns.iter_mut().zip(&possible) {
        if let (&[number], false) = (&numbers[..], is_table_gone) {
            (column.number, column.is_guess) = (Some(number), false);
        }
        let Some(number) = column.number.filter(is_kept) else { continue };
        let is_safe = numbers.contains(&number) && numbers.iter().all(is_kept);
        column.is_guess = !is_safe || is_table_gone && column.is_guess;
        if column.is_guess && capture.key.contains(&number) {
            let cause = "after a column or the table was dropped, its key cannot be told from an \
                         omitted column";
            return Err(start_again(cause));
        } else if column.is_guess {
            withheld.push(column.name.clone());
        }
    }

    // An omitted column must never be forgotten while rows may still have it.
    let seen = sent.iter().zip(&possible).map(|(&(name, _), numbers)| match numbers[..] {
        [number] => Some(Column { number, name: name.to_owned() }),
        _ => None,
    });
    Ok(Screened { columns, seen: seen.collect(), withheld })
}

/// In the order of their numbers.
fn candidates<'a>(before: &[Column], now: &'a [Column], recent: &[i16]) -> Vec<Candidate<'a>> {
    let has = |columns: &[Column], number: i16| columns.iter().any(|it| it.number == number);
    let last_seen = before.iter().map(|column| column.number).max().unwrap_or(0);
    let lasting = now.iter().map(|&Column { number, ref name }| {
        let name = (!recent.contains(&number)).then_some(name.as_str());
        let presence = if name.is_some() || has(before, number) {
            Presence::Certain
        } else if number > last_seen {
            Presence::WithLater
        } else {
            // It was a generated column, which the WAL lacked.
            Presence::Possible
        };
        Candidate { number, name, presence }
    });
    let dropped = recent
        .iter()
        .filter(|&&number| !has(now, number) && (number > last_seen || has(before, number)))
        .map(|&number| Candidate { number, name: None, presence: Presence::Possible });
    let mut all = Vec::from_iter(lasting.chain(dropped));
    all.sort_by_key(|it| it.number);
    all
}

/// The catalogue has nothing of a dropped table. Any column but the `key` may have been dropped
/// before a row of `width` values was written, and any number of columns added.
fn candidates_without_table(
    key: &[i16],
    before: &[Column],
    width: usize,
) -> Vec<Candidate<'static>> {
    let unknown = (1..=i16::MAX).rev().take(width);
    let candidate = |number| {
        let presence = if key.contains(&number) { Presence::Certain } else { Presence::Possible };
        Candidate { number, name: None, presence }
    };
    before.iter().map(|column| column.number).chain(unknown).map(candidate).collect()
}

/// For each place in a row, the columns that could be there.
fn possible_numbers(sent: &[(&str, u32)], mut candidates: &[Candidate<'_>]) -> Vec<Vec<i16>> {
    let mut possible = Vec::new();
    for (place, &(name, _)) in sent.iter().enumerate() {
        let Some(index) = candidates.iter().position(|it| it.name == Some(name)) else { continue };
        possible.extend(possible_by_place(place - possible.len(), &candidates[..index]));
        possible.push(vec![candidates[index].number]);
        candidates = &candidates[index + 1..];
    }
    possible.extend(possible_by_place(sent.len() - possible.len(), candidates));
    possible
}

/// The same for `width` neighbouring values whose names prove nothing.
fn possible_by_place(width: usize, candidates: &[Candidate<'_>]) -> Vec<Vec<i16>> {
    let mut possible = vec![Vec::new(); width];
    for (index, candidate) in candidates.iter().enumerate() {
        let (earlier, later) = (&candidates[..index], &candidates[index + 1..]);
        let least_ahead = earlier.iter().filter(|it| it.presence != Presence::Possible).count();
        let least_behind = later.iter().filter(|it| it.presence == Presence::Certain).count();
        let (ahead, behind) = (least_ahead..=earlier.len(), least_behind..=later.len());
        for (place, numbers) in possible.iter_mut().enumerate() {
            if ahead.contains(&place) && behind.contains(&(width - 1 - place)) {
                numbers.push(candidate.number);
            }
        }
    }
    possible
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The columns that an event has. Each table is a list of names by number from 1, with `-` for a
    /// dropped column, and `*` after a recent one. Every column is kept but the one that was called
    /// `secret`, and any `new`.
    fn shown(before: &str, sent: &str, now: &str) -> Result<String> {
        let table = |names: &str| {
            let all = names.split_whitespace().map(|name| name.trim_end_matches('*')).zip(1..);
            let all = all.filter(|&(name, _)| name != "-");
            Vec::from_iter(all.map(|(name, number)| Column { number, name: name.to_owned() }))
        };
        let recent = now.split(' ').zip(1..).filter(|(name, _)| name.ends_with('*'));
        let recent = Vec::from_iter(recent.map(|(_, number)| number));
        let (before, now) = (table(before), table(now));
        let number = |columns: &[Column], name: &str| {
            Some(columns.iter().find(|it| it.name == name)?.number)
        };
        let hidden = [number(&before, "secret"), number(&now, "new")];
        let capture = Definition {
            key: Vec::from_iter(number(&before, "id")),
            omitted: Vec::from_iter(before.iter().filter(|it| it.name == "secret").cloned()),
            kept: (1..9).filter(|&it| !hidden.contains(&Some(it))).collect(),
            ..serde_json::from_str(include_str!("../../fixtures/capture-1.json")).unwrap()
        };
        let sent = Vec::from_iter(sent.split(' ').map(|name| (name, 25)));
        let mut columns = screen(&capture, &sent, &before, &now, &recent)?.columns;
        columns.retain(|it| capture.keeps(it.number.filter(|_| !it.is_guess), &it.name));
        Ok(Vec::from_iter(columns.into_iter().map(|it| it.name)).join(" "))
    }

    #[test]
    fn a_value_is_withheld_only_if_it_may_be_an_omitted_one() {
        for (before, sent, now, expected) in [
            // The secret takes the name of a dropped column, and is then dropped too.
            ("id note secret", "id note", "id -* -*", "id"),
            // It has the name that an included column gets later. After the drop, that is the column.
            ("id secret", "id n", "id -* n*", "id"),
            ("id secret", "id n", "id - n", "id n"),
            // A column that is kept takes over its new name.
            ("id secret note", "id tmp note", "id -* tmp* note*", "id note"),
            // It borrows the name of a column that is kept, which then gets that name back.
            ("id secret note", "id note tmp", "id -* note* tmp*", "id tmp"),
            // A new column takes the name of a dropped one, or of one that is renamed.
            ("id secret note", "id secret note", "id secret -* new*", "id"),
            ("id secret a b", "id secret c b", "id secret -* d* new*", "id c"),
            // The table is dropped, so any of that may have happened.
            ("id note secret", "id note secret", "", "id"),
            // Ordinary migrations, with the row written before them and after.
            ("id secret a b", "id secret a b", "id secret -* b", "id a b"),
            ("id secret note", "id secret note", "id -* note new*", "id note"),
            ("id secret note", "id note new", "id -* note new*", "id note"),
            ("id secret a b", "id a b new", "id -* a* b new*", "id a b"),
            // Nothing has been dropped lately.
            ("id secret a", "id secret a m", "id secret b* - n*", "id a m"),
            ("id secret a", "id secret a m", "id secret b* n* new*", "id a m"),
        ] {
            assert_eq!(shown(before, sent, now).unwrap(), expected, "{before} / {sent} / {now}");
        }
    }

    #[test]
    fn an_omitted_value_does_not_pass_for_the_key() {
        assert!(shown("secret id", "id new", "-* id* new*").is_err());
        assert!(shown("id secret", "other", "").is_err());
        assert_eq!(shown("secret id", "id new", "-* id new*").unwrap(), "id");
    }
}
