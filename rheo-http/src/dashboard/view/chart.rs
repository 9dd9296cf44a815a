//! Charts, as inline SVG. Each starts at zero, and fills the box that the style sheet gives it.

use std::time::Duration;

use maud::{Markup, html};

use super::duration;
use crate::dashboard::figures::Series;

/// A small chart beside a figure.
pub(crate) fn sparkline(series: &Series) -> Markup {
    html! { span.sparkline { (plot(series, 40)) } }
}

/// A chart with its title and scales. `label` writes a value.
pub(crate) fn chart(title: &str, series: &Series, label: impl Fn(f64) -> String) -> Markup {
    let span = series.first().zip(series.last()).map_or(0.0, |(first, last)| last.0 - first.0);
    html! {
        figure.chart data-key=(title) {
            figcaption {
                span { (title) }
                @if span > 0.0 { span.muted { "peak " (label(peak(series))) } }
            }
            div.plot {
                (plot(series, 150))
                @if span == 0.0 { p.muted { "This fills while the dashboard is open." } }
            }
            div.axis.muted {
                span { @if span > 0.0 { (duration(Duration::from_secs_f64(span))) " ago" } }
                span { "now" }
            }
        }
    }
}

fn peak(series: &Series) -> f64 {
    series.iter().map(|&(_, value)| value).fold(0.0, f64::max)
}

fn plot(series: &Series, most: usize) -> Markup {
    let [(start, _), .., (end, _)] = series[..] else { return html! {} };
    // Some room is left above the peak, so that a steady line does not look like a border.
    let top = (peak(series) * 1.15).max(1.0);
    let point = |&(time, value): &(f64, f64)| {
        format!("{:.1},{:.1} ", (time - start) / (end - start) * 100.0, 100.0 - value / top * 100.0)
    };
    // From the newest back, so that the newest is always drawn.
    let points = series.iter().rev().step_by(series.len().div_ceil(most)).chain(series.first());
    let line: String = points.map(point).collect();
    html! {
        svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true" {
            polygon points={ (line) "0,100 100,100" } {}
            polyline points=(line) {}
        }
    }
}
