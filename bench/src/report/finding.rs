//! One row of the report.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Spread;

/// One side's figures, one from each round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Series {
    pub(crate) label: String,
    pub(crate) figures: Vec<f64>,
}

impl Series {
    pub(crate) fn new(label: impl Into<String>, figures: impl Into<Vec<f64>>) -> Self {
        Self { label: label.into(), figures: figures.into() }
    }

    pub(crate) fn spread(&self) -> Spread {
        Spread::of(self.figures.iter().copied())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Unit {
    EventsPerSecond,
    CallsPerEvent,
    Milliseconds,
    Mebibytes,
    BytesPerEvent,
    Commits,
    PercentOfCore,
    PerSecond,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Target {
    /// The median ratio is this or more.
    AtLeast(f64),
    /// The median ratio is this or less.
    AtMost(f64),
    /// None of Rheo's own figures is more than this.
    Ceiling(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(ratio) => write!(f, "at least {ratio} x"),
            Self::AtMost(ratio) => write!(f, "at most {ratio} x"),
            Self::Ceiling(figure) => write!(f, "at most {figure}"),
        }
    }
}

/// Rheo's figures for one kind of work, and those of what it is compared with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) work: String,
    pub(crate) unit: Unit,
    pub(crate) rheo: Series,
    pub(crate) beside: Option<Series>,
    pub(crate) target: Option<Target>,
    /// Whether the chart has it, in a panel with the others of the same work.
    pub(crate) is_drawn: bool,
}

impl Finding {
    pub(crate) fn new(work: impl Into<String>, unit: Unit, rheo: &Series) -> Self {
        let (work, rheo) = (work.into(), rheo.clone());
        Self { work, unit, rheo, beside: None, target: None, is_drawn: false }
    }

    pub(crate) fn rate(work: impl Into<String>, rheo: &Series) -> Self {
        Self::new(work, Unit::EventsPerSecond, rheo)
    }

    pub(crate) fn beside(self, other: Series) -> Self {
        Self { beside: Some(other), ..self }
    }

    pub(crate) fn target(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }

    pub(crate) fn drawn(self) -> Self {
        Self { is_drawn: true, ..self }
    }

    /// Ratios are taken within each round, where both sides met the same conditions.
    pub(super) fn ratio(&self) -> Option<Spread> {
        let pairs = self.rheo.figures.iter().zip(&self.beside.as_ref()?.figures);
        Some(Spread::of(pairs.map(|(rheo, other)| rheo / other)))
    }

    /// Whether it meets its target, if it has one.
    pub(super) fn holds(&self) -> Option<bool> {
        let ratio = self.ratio().map(|ratio| ratio.median);
        Some(match self.target? {
            Target::AtLeast(least) => ratio.is_some_and(|ratio| ratio >= least),
            Target::AtMost(most) => ratio.is_some_and(|ratio| ratio <= most),
            Target::Ceiling(most) => self.rheo.spread().high <= most,
        })
    }
}
