//! The figures, and how they are printed.

use std::fmt;

/// What a run found. It prints as a Markdown table.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) title: String,
    pub(crate) comparisons: Vec<Comparison>,
}

/// One kind of work, in events a second, with a figure from each round for each side.
#[derive(Debug)]
pub(crate) struct Comparison {
    work: &'static str,
    baseline: String,
    pub(crate) rheo: Vec<f64>,
    pub(crate) plain: Vec<f64>,
}

impl Comparison {
    pub(crate) fn new(work: &'static str, baseline: impl Into<String>) -> Self {
        Self { work, baseline: baseline.into(), rheo: Vec::new(), plain: Vec::new() }
    }

    /// Ratios are taken within each round, where both sides met the same conditions.
    fn cells(&self) -> [String; 5] {
        let thousands = |rates: &[f64]| Spread::of(rates.iter().map(|rate| rate / 1000.0));
        let ratios = self.rheo.iter().zip(&self.plain).map(|(rheo, plain)| rheo / plain);
        [
            self.work.to_owned(),
            format!("{:.0}", thousands(&self.rheo)),
            self.baseline.clone(),
            format!("{:.0}", thousands(&self.plain)),
            format!("{:.2}", Spread::of(ratios)),
        ]
    }
}

/// The median of some figures, with the lowest and the highest.
#[derive(Debug, PartialEq)]
struct Spread {
    median: f64,
    low: f64,
    high: f64,
}

impl Spread {
    /// There must be at least one figure.
    fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<f64> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, low: sorted[0], high: sorted[last] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { median, low, high }, digits) = (self, f.precision().unwrap_or(0));
        write!(f, "{median:.digits$} ({low:.digits$} to {high:.digits$})")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["Work", "Rheo", "Beside", "Its rate", "Ratio"].map(String::from);
        let mut rows = vec![heading];
        rows.extend(self.comparisons.iter().map(Comparison::cells));
        let widths: [usize; 5] =
            std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
        rows.insert(1, widths.map(|width| "-".repeat(width)));
        writeln!(f, "{}\n", self.title)?;
        for row in rows {
            for (cell, width) in row.iter().zip(widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        write!(f, "\nRates are thousands of events a second: the median (lowest to highest).")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]), Spread { median: 2.0, low: 1.0, high: 9.0 });
        assert_eq!(Spread::of([9.0, 1.0, 2.0, 4.0]).median, 3.0);
    }
}
