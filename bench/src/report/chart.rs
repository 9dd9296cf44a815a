//! The report as a picture: a panel of horizontal bars for each kind of work that is drawn.

use std::fmt::{self, Write};

use super::{Finding, Outcome, Series};

// A page's theme need not be the system's, which is all that a picture can ask about. So there is
// no background, and each colour has a contrast of at least 3 to 1 with both white and near black.
const INK: &str = "#747e8a";
const RHEO: &str = "#2f81f7";
const OTHER: &str = "#848d97";

const WIDTH: f64 = 760.0;
/// Where bars start, right of their labels.
const LEFT: f64 = 190.0;
/// The length of the longest bar, which leaves room for its figure.
const LONGEST: f64 = 490.0;
const ROW: f64 = 26.0;
const BAR: f64 = 18.0;

/// An SVG document, unless there is nothing to draw.
pub(crate) fn chart(outcomes: &[&Outcome]) -> Result<Option<String>, fmt::Error> {
    let (mut body, mut top) = (String::new(), 0.0);
    for outcome in outcomes {
        let drawn: Vec<_> = outcome.findings.iter().filter(|it| it.is_drawn).collect();
        for findings in drawn.chunk_by(|one, next| one.work == next.work) {
            top = panel(&mut body, top, findings, outcome.size.caveat())?;
        }
    }
    if body.is_empty() {
        return Ok(None);
    }
    let height = top + ROW;
    Ok(Some(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="system-ui, -apple-system, Segoe UI, Helvetica, Arial, sans-serif" font-size="14" fill="{INK}">
<title>Events a second: Rheo beside other queues</title>
{body}<text x="{LEFT}" y="{}" font-size="12">Events a second, as the median of the rounds. Each panel has its own scale.</text>
</svg>
"#,
        top + ROW / 2.0
    )))
}

/// Draws Rheo and all that it was measured beside, fastest first. Returns where the panel ends.
fn panel(
    svg: &mut String,
    top: f64,
    findings: &[&Finding],
    caveat: Option<String>,
) -> Result<f64, fmt::Error> {
    let others = findings.iter().filter_map(|it| it.beside.as_ref()).map(|it| (it, false));
    let mut bars: Vec<(&Series, bool)> = others.chain([(&findings[0].rheo, true)]).collect();
    bars.sort_by(|a, b| b.0.spread().median.total_cmp(&a.0.spread().median));
    let fastest = bars[0].0.spread().median;

    let trial = caveat.map(|_| " (only a trial)").unwrap_or_default();
    let (title, mut y) = (escape(&findings[0].work), top + ROW - 6.0);
    writeln!(
        svg,
        r#"<text x="{LEFT}" y="{y}" font-size="16" font-weight="600">{title}{trial}</text>"#
    )?;
    y += ROW / 2.0;
    for (series, is_rheo) in bars {
        let median = series.spread().median;
        let (length, line) = (LONGEST * median / fastest, y + BAR - 4.0);
        let (fill, ink, weight) = if is_rheo { (RHEO, RHEO, 700) } else { (OTHER, INK, 400) };
        let (label, figure) = (escape(&series.label), grouped(median));
        writeln!(
            svg,
            r#"<g fill="{ink}" font-weight="{weight}">
  <text x="{}" y="{line}" text-anchor="end">{label}</text>
  <rect x="{LEFT}" y="{y}" width="{length:.1}" height="{BAR}" rx="2" fill="{fill}"/>
  <text x="{:.1}" y="{line}">{figure}</text>
</g>"#,
            LEFT - 10.0,
            LEFT + length + 8.0,
        )?;
        y += ROW;
    }
    Ok(y + ROW / 2.0)
}

/// To the nearest thousand, which is as much as rounds agree on.
fn grouped(rate: f64) -> String {
    match (rate / 1000.0).round() as u64 {
        0..10 => format!("{rate:.0}"),
        thousands @ 10..1000 => format!("{thousands},000"),
        thousands => format!("{},{:03},000", thousands / 1000, thousands % 1000),
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
