//! Keeps an omitted column out of the events, even where its name and its place are misleading.
//!
//! [`identify`] gives the likeliest number for each column. That is not enough for a capture that
//! omits something: after a rename and a drop, a secret can have both the name and the place of a
//! column that is kept. So a value is withheld if a column that is not kept could be in its place.

use std::collections::BTreeSet;

use rheo_core::Result;

use super::{SentColumn, identify};
use crate::{
    catalog::DroppedColumn,
    remedy::start_again,
    state::{Column, Definition},
};

/// The columns of a row, with each one that may hold an omitted value marked as a guess.
#[derive(Debug)]
pub(crate) struct Screened {
    pub(crate) columns: Vec<SentColumn>,
    /// The columns to compare later rows with.
    pub(crate) seen: Vec<Column>,
    /// The names of the columns that would have been kept, but for that doubt.
    pub(crate) withheld: Vec<String>,
    /// Whether a later transaction with the same columns may be free of the doubt.
    pub(crate) is_provisional: bool,
}

/// Like [`identify`], for a `capture` that omits columns. `now` has only the published columns.
pub(crate) fn screen(
    capture: &Definition,
    sent: &[(&str, u32)],
    before: &[Column],
    now: &[Column],
    dropped: &[DroppedColumn],
) -> Result<Screened> {
    let has_todays_names =
        sent.len() <= now.len() && sent.iter().zip(now).all(|(sent, now)| sent.0 == now.name);
    if has_todays_names && !dropped.iter().any(|column| column.is_recent) {
        // Only a drop moves a column to another place.
        let seen = now[..sent.len()].to_vec();
        let columns = identify(sent, &seen, &seen);
        return Ok(Screened { columns, seen, withheld: Vec::new(), is_provisional: false });
    }

    let is_hidden = |number: i16| !capture.kept.contains(&number);
    let possible = possible_numbers(sent.len(), before, now, dropped);
    let (mut columns, mut withheld) = (identify(sent, before, now), Vec::new());
    for (column, numbers) in columns.iter_mut().zip(&possible) {
        let Some(number) = column.number.filter(|&number| !is_hidden(number)) else { continue };
        let names = [name_of(before, number), name_of(now, number)];
        let [had_name, has_name] = names.map(|name| name == Some(column.name.as_str()));
        // A column that is still there under its own name is not mistaken for a newer column. If the
        // row has just the columns of today, and that name has not changed, it is mistaken for none.
        let is_lasting = !names.contains(&None) && (had_name || has_name);
        let is_steady = has_todays_names && had_name && has_name;
        let is_rival = |&it: &i16| is_hidden(it) && (!is_lasting || name_of(before, it).is_some());
        if is_steady || !numbers.iter().any(is_rival) {
            continue;
        }
        if !capture.key.contains(&number) {
            column.is_guess = true;
            withheld.push(column.name.clone());
        } else if !had_name && !has_name {
            let cause = "after renames and drops, its key cannot be told from an omitted column";
            return Err(start_again(cause));
        }
    }

    // An omitted column must never be forgotten while rows may still have it.
    let seen = if possible.iter().all(|numbers| numbers.len() == 1) {
        let is_safe = |it: &SentColumn, number: i16| {
            !it.is_guess || is_hidden(number) || capture.key.contains(&number)
        };
        Vec::from_iter(columns.iter().filter_map(|it| {
            let number = it.number.filter(|&number| is_safe(it, number))?;
            Some(Column { number, name: it.name.clone() })
        }))
    } else {
        before.to_vec()
    };
    Ok(Screened { columns, seen, withheld, is_provisional: has_todays_names })
}

fn name_of(columns: &[Column], number: i16) -> Option<&str> {
    columns.iter().find(|column| column.number == number).map(|column| column.name.as_str())
}

/// For each place in a row of `width` values, the columns that could be there, whatever their names.
fn possible_numbers(
    width: usize,
    before: &[Column],
    now: &[Column],
    dropped: &[DroppedColumn],
) -> Vec<Vec<i16>> {
    let last_seen = before.iter().map(|column| column.number).max().unwrap_or(0);
    let unseen = dropped.iter().map(|column| column.number).filter(|&number| number > last_seen);
    let all = BTreeSet::from_iter(before.iter().chain(now).map(|it| it.number).chain(unseen));
    // A column that was there before and is there now is in the row. Any other may be.
    let is_certain = |number| name_of(before, number).is_some() && name_of(now, number).is_some();
    let certain = Vec::from_iter(all.iter().copied().filter(|&number| is_certain(number)));

    let mut possible = vec![Vec::new(); width];
    for (earlier, &number) in all.iter().enumerate() {
        let ahead = certain.partition_point(|&it| it < number)..=earlier;
        let certain_behind = certain.len() - certain.partition_point(|&it| it <= number);
        let behind = certain_behind..all.len().max(width) - earlier;
        for (place, numbers) in possible.iter_mut().enumerate() {
            if ahead.contains(&place) && behind.contains(&(width - 1 - place)) {
                numbers.push(number);
            }
        }
    }
    possible
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The columns that an event has. Each table is a list of names by number from 1, with `-` for a
    /// dropped column. Every column is kept but the one that was called `secret`, and any `new`.
    fn shown(before: &str, sent: &str, now: &str, is_recent: bool) -> String {
        let table = |names: &str| {
            let all = names.split(' ').zip(1..);
            Vec::from_iter(all.map(|(name, number)| Column { number, name: name.to_owned() }))
        };
        let before = table(before);
        let (gone, now): (Vec<_>, Vec<_>) = table(now).into_iter().partition(|it| it.name == "-");
        let dropped =
            Vec::from_iter(gone.iter().map(|it| DroppedColumn { number: it.number, is_recent }));
        let is_kept =
            |&it: &i16| name_of(&before, it) != Some("secret") && name_of(&now, it) != Some("new");
        let capture = Definition {
            key: vec![1],
            omitted: Vec::from_iter(before.iter().filter(|it| it.name == "secret").cloned()),
            kept: (1..9).filter(is_kept).collect(),
            ..serde_json::from_str(include_str!("../../fixtures/capture-1.json")).unwrap()
        };
        let sent = Vec::from_iter(sent.split(' ').map(|name| (name, 25)));
        let mut columns = screen(&capture, &sent, &before, &now, &dropped).unwrap().columns;
        columns.retain(|it| capture.keeps(it.number.filter(|_| !it.is_guess), &it.name));
        Vec::from_iter(columns.into_iter().map(|it| it.name)).join(" ")
    }

    #[test]
    fn a_value_is_withheld_only_if_it_may_be_an_omitted_one() {
        for (before, sent, now, is_recent, expected) in [
            // The secret takes the name of a dropped column, and is then dropped too.
            ("id note secret", "id note", "id - -", true, "id"),
            // It has the name that an included column gets later. After the drop, that is the column.
            ("id secret", "id n", "id - n", true, "id"),
            ("id secret", "id n", "id - n", false, "id n"),
            // A column that is kept takes over its new name.
            ("id secret note", "id tmp note", "id - tmp note", true, "id note"),
            // A new column takes the name of a dropped one.
            ("id secret note", "id secret note", "id secret - new", true, "id"),
            // Ordinary migrations, with the row written before them and after.
            ("id secret a b", "id secret a b", "id secret - b", true, "id a b"),
            ("id secret note", "id secret note", "id - note new", true, "id note"),
            ("id secret note", "id note new", "id - note new", true, "id note"),
        ] {
            assert_eq!(shown(before, sent, now, is_recent), expected, "{before} / {sent} / {now}");
        }
    }
}
