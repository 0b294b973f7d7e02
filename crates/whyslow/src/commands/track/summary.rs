//! The gate's outcome, as Markdown.

use whyslow_stats::{Comparison, Verdict};

use crate::commands::bench::explain::Explanation;
use crate::commands::bench::show;
use crate::text::{markdown, units};

/// One benchmark, against the base.
pub struct Check {
    pub name: String,
    /// The base's figure, and the new one.
    pub figures: [String; 2],
    /// Above 1 is worse.
    pub comparison: Option<Comparison>,
    pub explanation: Option<Explanation>,
}

/// `threshold` is in percent.
pub fn fails(comparison: Option<Comparison>, threshold: f64) -> bool {
    comparison.is_some_and(|it| it.verdict == Verdict::Slower && it.ratio.estimate > 1.0 + threshold / 100.0)
}

pub fn summarise(base: &str, threshold: f64, checks: &[Check], warnings: &[String]) -> String {
    let failed = checks.iter().filter(|check| fails(check.comparison, threshold)).count();
    let (outcome, count) = if failed > 0 { ("Failed", failed.to_string()) } else { ("Passed", "none".into()) };
    let all = units::counted(checks.len() as u64, "benchmark");
    let mut parts = vec![format!("### {outcome}: {count} of {all} slower than {base:.10} by over {threshold}%\n")];
    let cells = |check: &Check| {
        let percent =
            |ratio: f64| if ratio.is_finite() { format!("{:+.1}%", 100.0 * (ratio - 1.0)) } else { "+∞".into() };
        let interval = check.comparison.map(|it| it.ratio).filter(|it| it.high.is_finite());
        let verdict = check.comparison.map_or(Verdict::Undecided, |it| it.verdict).word();
        vec![
            markdown::literal(&check.name),
            check.figures[0].clone(),
            check.figures[1].clone(),
            check.comparison.map(|it| percent(it.ratio.estimate)).unwrap_or_default(),
            interval.map(|it| format!("{} to {}", percent(it.low), percent(it.high))).unwrap_or_default(),
            if fails(check.comparison, threshold) { format!("**{verdict}**") } else { verdict.into() },
        ]
    };
    parts.push(markdown::table(
        vec!["benchmark", "base", "now", "cost", "95% interval", "verdict"],
        checks.iter().map(cells),
    ));
    parts.extend(checks.iter().filter_map(|check| check.explanation.as_ref()).map(show::explanation_markdown));
    parts.extend(warnings.iter().map(|warning| markdown::quote(warning)));
    parts.join("\n")
}
