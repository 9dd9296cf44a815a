//! The ladder of migrations: which steps a database lacks, and when they are applied.

use async_trait::async_trait;

use crate::{Error, ErrorKind, Result};

/// The steps that build a backend's tables, in order. They are numbered from 1, and a step that has
/// been released never changes.
#[derive(Clone, Copy, Debug)]
pub struct Ladder<T: 'static>(pub &'static [Step<T>]);

/// One migration.
#[derive(Clone, Copy, Debug)]
pub struct Step<T> {
    /// The oldest Rheo that still works after this step, as the number of steps that it knows. A
    /// step that only adds keeps the format of the step before. One that an older Rheo would
    /// misread gives its own number.
    pub format: u32,
    /// What the backend runs.
    pub change: T,
}

/// How far up the ladder a database is. The default is a database that has not been set up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    /// How many steps it has had.
    pub step: u32,
    /// The [format](Step::format) of the last of them. It is stored apart from the step, and is all
    /// that decides whether a Rheo may use the database.
    pub format: u32,
}

impl<T> Ladder<T> {
    /// Every step's change, with the level that it leads to.
    pub fn steps(&self) -> impl Iterator<Item = (Level, &'static T)> + use<T> {
        (1..)
            .zip(self.0)
            .map(|(step, Step { format, change })| (Level { step, format: *format }, change))
    }

    /// The level after the last step.
    pub fn top(&self) -> Level {
        self.steps().last().map(|(level, _)| level).unwrap_or_default()
    }

    /// The steps that a database at `found` lacks. `subject` names it in an error.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported), if it has a format that this Rheo does not know.
    pub fn pending(&self, subject: &str, found: Level) -> Result<Vec<(Level, &'static T)>> {
        let known = self.top().step;
        if found.format > known {
            let message = format!(
                "{subject} is in format {}, from a newer Rheo, and this one reads up to format \
                 {known}; upgrade Rheo",
                found.format
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(self.steps().skip(found.step as usize).collect())
    }
}

/// A database on a server, where a role may lack the right to change tables. The backend says how
/// to read the level and apply steps. [`open`](Self::open) and [`migrate`](Self::migrate) say when.
#[async_trait]
pub trait Migrator: Sync {
    /// What a step runs.
    type Change: Sync + 'static;

    /// The backend's steps.
    const LADDER: Ladder<Self::Change>;

    /// Names the database at the start of an error's message.
    fn subject(&self) -> String;

    /// Reads the level, and writes nothing.
    async fn level(&self) -> Result<Level>;

    /// Applies `steps` and records each one's level. It must be safe to interrupt, and to run beside
    /// other processes that do the same. A role that may not is told what to run instead.
    async fn apply(&self, steps: &[(Level, &'static Self::Change)]) -> Result<()>;

    /// Checks the database as a log is opened and, if `create` allows, applies what it lacks.
    ///
    /// A log that is behind opens even if it cannot be upgraded, so that it can be read. The store
    /// calls [`migrate`](Self::migrate) before any write that needs a later step.
    async fn open(&self, create: bool) -> Result<()> {
        let found = self.level().await?;
        let pending = Self::LADDER.pending(&self.subject(), found)?;
        if found.step == 0 && !create {
            let remedy = "check the URL, or set it up with `rheo migrate`";
            let message = format!("{} holds no Rheo log; {remedy}", self.subject());
            return Err(Error::new(ErrorKind::NotFound, message));
        } else if pending.is_empty() || !create {
            return Ok(());
        }
        match self.apply(&pending).await {
            Err(error) if found.step > 0 => {
                tracing::warn!(
                    %error,
                    "the log needs an upgrade before it can be consumed; run `rheo migrate`"
                );
                Ok(())
            }
            applied => applied,
        }
    }

    /// Applies whatever the database lacks.
    async fn migrate(&self) -> Result<()> {
        let found = self.level().await?;
        let pending = Self::LADDER.pending(&self.subject(), found)?;
        if pending.is_empty() { Ok(()) } else { self.apply(&pending).await }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: [Step<char>; 3] = [
        Step { format: 1, change: 'a' },
        Step { format: 1, change: 'b' },
        Step { format: 3, change: 'c' },
    ];

    fn pending(ladder: Ladder<char>, step: u32, format: u32) -> Result<String> {
        Ok(ladder.pending("it", Level { step, format })?.iter().map(|step| step.1).collect())
    }

    #[test]
    fn a_database_lacks_the_steps_above_its_own() {
        for (step, format, lacks) in
            [(0, 0, "abc"), (1, 1, "bc"), (2, 1, "c"), (3, 3, ""), (4, 3, "")]
        {
            assert_eq!(pending(Ladder(&STEPS), step, format).unwrap(), lacks);
        }
    }

    #[test]
    fn an_older_rheo_lives_with_a_step_that_adds_and_refuses_one_that_breaks() {
        let older = Ladder(&STEPS[..1]);
        assert_eq!(pending(older, 2, 1).unwrap(), "");
        let error = pending(older, 3, 3).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().starts_with("it is in format 3"), "{error}");
    }
}
