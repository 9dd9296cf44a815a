//! Patterns over dotted names.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A pattern over a dotted name: `*` stands for one part, and a final `>` for one or more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wildcard(pub(super) String);

impl Wildcard {
    pub(crate) fn new(pattern: String) -> Self {
        Self(pattern)
    }

    /// Literal text that every match starts with. It may be empty.
    pub fn prefix(&self) -> &str {
        &self.0[..self.0.find(['*', '>']).unwrap_or(self.0.len())]
    }

    pub(super) fn check(&self) -> Result<()> {
        let last = self.0.split('.').count() - 1;
        let misplaced = self.0.split('.').enumerate().any(|(index, part)| match part {
            "*" => false,
            ">" => index != last,
            _ => part.contains(['*', '>']),
        });
        if misplaced {
            return Err(Error::invalid(format!(
                "{:?} is not a pattern: * stands for one whole part between dots, and > for all \
                 the parts at the end, as in \"fx.*.spot\" or \"fx.>\"",
                self.0
            )));
        }
        Ok(())
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        let mut parts = name.split('.');
        for wanted in self.0.split('.') {
            match (wanted, parts.next()) {
                (">", Some(_)) => return true,
                (wanted, Some(part)) if wanted == "*" || wanted == part => {}
                _ => return false,
            }
        }
        parts.next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stand_for_whole_parts() {
        for (pattern, name, expected) in [
            ("fx.*", "fx.eur", true),
            ("fx.*", "fx.eur.spot", false),
            ("fx.*", "fx", false),
            ("fx.>", "fx.eur.spot", true),
            ("fx.>", "fx", false),
            ("*.eur.>", "fx.eur.spot", true),
            (">", "anything", true),
            ("fx", "fx2", false),
        ] {
            assert_eq!(Wildcard(pattern.into()).matches(name), expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn misplaced_wildcards_are_refused() {
        for pattern in ["fx*", "fx.>.spot", "a.b>"] {
            assert!(Wildcard(pattern.into()).check().is_err(), "{pattern}");
        }
    }
}
