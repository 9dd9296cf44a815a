//! Tells which column is which, through renames, additions and drops.
//!
//! The key and the omitted columns are known by their numbers. The WAL gives only names, in the order
//! of the numbers, as they were at the time. The catalogue gives numbers, but as they are now. So the
//! names are matched in order against the columns that were last seen and those that there are now.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::state::Column;

/// A column of the rows that the source sends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SentColumn {
    pub(crate) name: String,
    pub(crate) type_id: u32,
    /// `None` if it both came and went unseen.
    pub(crate) number: Option<i16>,
    /// Whether only its place says so, and a column that has been dropped since may have had that.
    pub(crate) is_guess: bool,
}

/// A column's name when it was last seen, and now. It has at least one.
#[derive(Clone, Copy, Default)]
struct Names<'a> {
    before: Option<&'a str>,
    now: Option<&'a str>,
}

impl Names<'_> {
    /// How well it fits a column that was called `name` in between.
    fn fit(self, name: &str) -> u32 {
        // One that was there before and is there now was there in between, whatever its name.
        let is_certain = self.before.is_some() && self.now.is_some();
        // Most often the reader is up to date, so today's name counts for more.
        let by_name =
            if self.now == Some(name) { 3 } else { 2 * u32::from(self.before == Some(name)) };
        10_000 * u32::from(is_certain) + 2 * (by_name + u32::from(self.before.is_some())) + 1
    }
}

/// Numbers the columns of a row, each a name and a type, that was written after the table had the
/// columns `before`, and no later than it had those of `now`.
pub(crate) fn identify(sent: &[(&str, u32)], before: &[Column], now: &[Column]) -> Vec<SentColumn> {
    let mut candidates = BTreeMap::<i16, Names<'_>>::new();
    for column in before {
        candidates.entry(column.number).or_default().before = Some(column.name.as_str());
    }
    for column in now {
        candidates.entry(column.number).or_default().now = Some(column.name.as_str());
    }
    // A column that came and went unseen has left its number out, and may pass for any later one.
    let last_seen = before.iter().map(|column| column.number).max().unwrap_or(0);
    let unseen = (last_seen + 1..i16::MAX).find(|it| !candidates.contains_key(it));
    let candidates = Vec::from_iter(candidates);

    // The best total fit of the sent columns from `s` on, with the candidates from `c` on.
    let mut best = vec![vec![0u32; candidates.len() + 1]; sent.len() + 1];
    for (s, (name, _)) in sent.iter().enumerate().rev() {
        for (c, (_, names)) in candidates.iter().enumerate().rev() {
            let paired = names.fit(name) + best[s + 1][c + 1];
            best[s][c] = paired.max(best[s][c + 1]).max(best[s + 1][c]);
        }
    }

    let (mut columns, mut next) = (Vec::new(), 0);
    for (s, &(name, type_id)) in sent.iter().enumerate() {
        let is_best = |&c: &usize| candidates[c].1.fit(name) + best[s + 1][c + 1] == best[s][next];
        let found = (next..candidates.len()).find(is_best);
        next = found.map_or(next, |c| c + 1);
        let found = found.map(|c| candidates[c]);
        let is_guess = found.is_none_or(|(number, it)| match it.now {
            Some(today) => today != name && unseen.is_some_and(|unseen| unseen < number),
            None => it.before != Some(name),
        });
        let number = found.map(|(number, _)| number);
        columns.push(SentColumn { name: name.to_owned(), type_id, number, is_guess });
    }
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a list of names by number from 1, with `-` for a column that is not there. The answer
    /// has `?` after a guess.
    fn numbers(before: &str, sent: &str, now: &str) -> String {
        let table = |names: &str| {
            let all = names.split_whitespace().zip(1..).filter(|(name, _)| *name != "-");
            Vec::from_iter(all.map(|(name, number)| Column { number, name: name.to_owned() }))
        };
        let sent = Vec::from_iter(sent.split(' ').map(|name| (name, 25)));
        let shown = identify(&sent, &table(before), &table(now)).into_iter().map(|column| {
            format!("{}{}", column.number.unwrap_or(0), if column.is_guess { "?" } else { "" })
        });
        Vec::from_iter(shown).join(" ")
    }

    #[test]
    fn columns_are_followed_however_far_behind_the_reader_is() {
        for (before, sent, now, expected) in [
            ("id secret note", "id secret note", "id secret note", "1 2 3"),
            // Renamed twice, and swapped.
            ("id secret note", "a b c", "x y z", "1 2 3"),
            ("id secret note", "id note secret", "id note secret", "1 2 3"),
            // A drop and an addition, before the row was written and after.
            ("id secret note", "id note extra", "id - note extra", "1 3 4"),
            ("id secret note", "id secret note", "id - note extra", "1 2 3"),
            // The secret is renamed, and then dropped.
            ("id secret note", "id tmp note", "id - note extra", "1 2? 3"),
            // The secret takes the name and the place of a column that was dropped.
            ("id note secret", "id note secret", "id - note secret", "1 3 4"),
            // A column comes and goes, and so does the whole table.
            ("id note", "id note tmp", "id note", "1 2 0?"),
            ("id note", "id note", "", "1 2"),
            // It must not pass for a later one that is included, as that one's old name does.
            ("id note", "id note tmp", "id note - extra", "1 2 4?"),
            ("id note", "id note old", "id note extra", "1 2 3"),
            // A generated column is in the catalogue, and not in the WAL.
            ("id - note", "id note", "id total note", "1 3"),
        ] {
            assert_eq!(numbers(before, sent, now), expected, "{before} / {sent} / {now}");
        }
    }
}
