//! The summary of several figures.

use std::fmt;

/// The median of some figures, with the lowest and the highest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

impl Spread {
    /// There must be at least one figure.
    pub(crate) fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<f64> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, low: sorted[0], high: sorted[last] }
    }
}

/// Shows about three digits of the median, and the ends alike.
impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median, low, high } = self;
        let digits = [100.0, 10.0].iter().filter(|&step| median < step).count();
        write!(f, "{median:.digits$}")?;
        if low < high {
            write!(f, " ({low:.digits$} to {high:.digits$})")?;
        }
        Ok(())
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
