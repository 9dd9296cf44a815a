//! Given, when, then: tests of an entity that need no database.

use std::fmt::{self, Debug};

use super::Entity;
use crate::Event;

/// An entity with a history, from [`Entity::given`].
#[derive(Debug)]
#[must_use = "nothing is tested until `when` and `then` are called"]
pub struct Given<E>(E);

/// An entity and its answer to a command, from [`Given::when`].
#[must_use = "nothing is tested until `then` or `then_refuses` is called"]
pub struct When<E: Entity> {
    state: E,
    answer: Result<Vec<E::Event>, E::Error>,
}

/// Takes in an event as it would come back from the log, so that one which would not is found out.
#[track_caller]
fn evolve<E: Entity>(state: &mut E, event: &E::Event) {
    match Event::typed(event).and_then(|event| event.decode_typed()) {
        Ok(event) => state.evolve(&event),
        Err(error) => panic!("an event cannot be stored: {error}"),
    }
}

impl<E: Entity> Given<E> {
    pub(super) fn new(events: impl IntoIterator<Item = E::Event>) -> Self {
        let mut state = E::default();
        events.into_iter().for_each(|event| evolve(&mut state, &event));
        Self(state)
    }

    /// Gives it a command.
    pub fn when(self, command: E::Command) -> When<E> {
        When { answer: self.0.decide(&command), state: self.0 }
    }
}

impl<E: Entity<Event: Debug + PartialEq, Error: Debug>> When<E> {
    /// Returns the entity as those events leave it.
    ///
    /// # Panics
    /// Unless the command led to exactly `events`.
    #[track_caller]
    pub fn then(mut self, events: impl IntoIterator<Item = E::Event>) -> E {
        let (answer, expected) = (self.answer, Vec::from_iter(events));
        let is_right = answer.as_ref().is_ok_and(|events| *events == expected);
        assert!(is_right, "the command led to {answer:?}, not {expected:?}");
        expected.iter().for_each(|event| evolve(&mut self.state, event));
        self.state
    }

    /// # Panics
    /// Unless the command was refused with `error`.
    #[track_caller]
    pub fn then_refuses(self, error: E::Error)
    where
        E::Error: PartialEq,
    {
        assert_eq!(self.answer, Err(error));
    }
}

impl<E: Entity> Debug for When<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("When").finish_non_exhaustive()
    }
}
