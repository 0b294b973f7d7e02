//! Time by source line.

use serde::Serialize;

use crate::totals::ranked;
use crate::{Analysis, Figures, Place};

/// A line of a function, or all of a function that has no lines.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "LineRow"))]
pub struct Row {
    /// The line.
    #[serde(flatten)]
    pub place: Place,
    /// Its cost.
    #[serde(flatten)]
    pub figures: Figures,
    /// Its text.
    pub source: Option<String>,
}

/// The lines, by self cost.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let lines = ranked(&analysis.totals_by(analysis.names.sites.len(), |site| site)).into_iter();
    lines
        .map(|(site, totals)| Row {
            place: analysis.place(site),
            figures: analysis.figures(totals.own, totals.total),
            source: analysis.source(site),
        })
        .collect()
}
