//! Which of a group's dead letters an address means. The list and the actions read it alike.

use std::collections::BTreeSet;

use maud::{Markup, html};
use rheo_core::{DeadLetter, Position, Timestamp};

use crate::{
    dashboard::{figures::Dead, link::Link, view::text},
    problem::{Problem, Result},
};

#[derive(Clone)]
pub(super) struct Selection {
    reason: Option<String>,
    words: Option<String>,
    key: Option<String>,
    event_type: Option<String>,
    /// The ones that were ticked, if the choice was made so.
    picked: Option<BTreeSet<Position>>,
    /// Leaves out those that have died since the reader was told how many there are.
    died_by: Option<Timestamp>,
}

impl Selection {
    pub(super) fn of(link: &Link) -> Result<Self> {
        let owned = |name| link.get(name).map(str::to_owned);
        let picked: rheo_core::Result<BTreeSet<_>> = link.all("pick").map(str::parse).collect();
        let picked = picked.map_err(|why| Problem::from(why).about("pick"))?;
        Ok(Self {
            // An erased event's reason is empty.
            reason: link.all("reason").next().map(str::to_owned),
            words: owned("words").map(|words| words.to_lowercase()),
            key: owned("key"),
            event_type: owned("type"),
            picked: (link.get("picked").is_some() || !picked.is_empty()).then_some(picked),
            died_by: link.parsed("died_by")?,
        })
    }

    /// `link`, with the parameters of this selection that a filter can have.
    pub(super) fn add_to(&self, link: Link) -> Link {
        let Self { reason, words, key, event_type, .. } = self;
        let tests = [("reason", reason), ("words", words), ("key", key), ("type", event_type)];
        let tests = tests.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        tests.fold(link, |link, (name, value)| link.with(name, value))
    }

    pub(super) fn has(&self, Dead { row, reason, died_at, .. }: &Dead) -> bool {
        self.takes((row.position, row.key.as_deref(), &row.event_type), reason, *died_at)
    }

    pub(super) fn has_letter(&self, it: &DeadLetter) -> bool {
        self.takes((it.position(), it.key(), it.event_type()), &it.reason, it.died_at)
    }

    fn takes(
        &self,
        (position, key, event_type): (Position, Option<&str>, &str),
        reason: &str,
        died_at: Timestamp,
    ) -> bool {
        self.reason.as_ref().is_none_or(|it| it == reason)
            && self.words.as_ref().is_none_or(|it| reason.to_lowercase().contains(it))
            && self.key.as_deref().is_none_or(|it| Some(it) == key)
            && self.event_type.as_ref().is_none_or(|it| it == event_type)
            && self.picked.as_ref().is_none_or(|it| it.contains(&position))
            && self.died_by.is_none_or(|it| died_at <= it)
    }

    /// Its tests in words, or `None` if it takes every dead letter.
    pub(super) fn describe(&self) -> Option<Markup> {
        let tests = [
            ("the reason ", &self.reason),
            ("a reason that has ", &self.words),
            ("the key ", &self.key),
            ("the type ", &self.event_type),
        ];
        let tests: Vec<_> =
            tests.iter().filter_map(|(name, it)| Some((name, it.as_ref()?))).collect();
        (self.picked.is_some() || !tests.is_empty()).then(|| {
            html! {
                @if self.picked.is_some() { "Only those that you chose" } @else { "Only those" }
                @for (index, (name, value)) in tests.iter().enumerate() {
                    @if index == 0 { " with " } @else { " and " } (name) q.reason { (text(value)) }
                }
                "."
            }
        })
    }
}
