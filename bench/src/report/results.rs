//! The file that scenarios are saved in, so that separate runs add up to one report.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Finding, Size, table};

/// What one scenario found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) scenario: String,
    pub(crate) size: Size,
    pub(crate) findings: Vec<Finding>,
    /// Sizes, versions and calibrations.
    pub(crate) notes: Vec<String>,
    pub(crate) is_finished: bool,
}

#[derive(Debug)]
pub(crate) struct Results(PathBuf);

impl Results {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Every outcome, by its scenario's name.
    pub(crate) fn load(&self) -> Result<BTreeMap<String, Outcome>> {
        let outcomes = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
            json => json.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        outcomes.with_context(|| format!("reading {}", self.0.display()))
    }

    fn save(&self, outcome: &Outcome) -> Result<()> {
        let mut outcomes = self.load()?;
        outcomes.insert(outcome.scenario.clone(), outcome.clone());
        // Renamed into place, so that an interrupted run cannot spoil hours of earlier ones.
        let draft = self.0.with_added_extension("draft");
        fs::write(&draft, serde_json::to_string_pretty(&outcomes)? + "\n")
            .and_then(|()| fs::rename(&draft, &self.0))
            .with_context(|| format!("writing {}", self.0.display()))
    }
}

/// Where a running scenario writes what it finds.
#[derive(Debug)]
pub(crate) struct Sheet<'a> {
    outcome: Outcome,
    results: Option<&'a Results>,
}

impl<'a> Sheet<'a> {
    pub(crate) fn new(scenario: &str, size: Size, results: Option<&'a Results>) -> Self {
        let (scenario, findings, notes) = (scenario.to_owned(), Vec::new(), Vec::new());
        Self { outcome: Outcome { scenario, size, findings, notes, is_finished: false }, results }
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        self.outcome.findings.push(finding);
    }

    pub(crate) fn note(&mut self, note: impl Into<String>) {
        self.outcome.notes.push(note.into());
    }

    /// Prints and saves what has been found so far.
    pub(crate) fn save(&self) -> Result<()> {
        if !self.outcome.findings.is_empty() {
            println!("# {}\n\n{}", self.outcome.scenario, table(&[&self.outcome]));
        }
        self.results.map_or(Ok(()), |results| results.save(&self.outcome))
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.outcome.is_finished = true;
        self.save()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scenario_replaces_its_own_outcome_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::at(folder.path().join("results.json"));
        for (scenario, rounds) in [("drain", 1), ("append", 2), ("drain", 3)] {
            let size = Size { rounds, scale: 1.0, debug: false };
            Sheet::new(scenario, size, Some(&results)).finish().unwrap();
        }
        let saved = results.load().unwrap();
        assert_eq!((saved["drain"].size.rounds, saved["append"].size.rounds), (3, 2));
    }
}
