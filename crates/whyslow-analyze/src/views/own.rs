//! Time by line of the user's own code, each line paying for the library and kernel code that it calls.

use std::collections::BTreeMap;

use serde::Serialize;
use whyslow_profile::{NameId, SiteId};

use crate::{Analysis, Code, Cost, Figures, Place};

/// A line.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "OwnRow"))]
pub struct Row {
    /// The line.
    #[serde(flatten)]
    pub place: Place,
    /// Self is what it costs with the foreign code that it calls. Total adds the user's other functions.
    #[serde(flatten)]
    pub figures: Figures,
    /// The foreign function, called from this line, that takes more than half of self, if one does.
    pub mostly_in: Option<String>,
    /// Whose code it is. A stack with none of the user's is charged to its innermost named function.
    pub code: Code,
    /// The line's text.
    pub source: Option<String>,
}

/// The lines, by self cost.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let names = &analysis.names;
    let mut lines: BTreeMap<SiteId, (Cost, BTreeMap<NameId, u64>)> = BTreeMap::new();
    for (stack, cost) in analysis.costly_stacks() {
        let Some(site) = analysis.ownership().site(names, stack) else { continue };
        let (charged, callees) = lines.entry(site).or_default();
        *charged += cost;
        if let Some(callee) = names.outward(stack).take_while(|&inner| inner != site).last() {
            *callees.entry(names.sites[callee].name).or_default() += cost.weight;
        }
    }
    let totals = analysis.totals_by(names.sites.len(), |site| site);
    let mut rows: Vec<Row> = lines
        .into_iter()
        .map(|(site, (charged, callees))| Row {
            place: analysis.place(site),
            figures: analysis.figures(charged, totals[site].total),
            mostly_in: (callees.into_iter().find(|&(_, weight)| weight > charged.weight / 2))
                .map(|(callee, _)| names.functions[callee].function.to_string()),
            code: analysis.ownership().code(site),
            source: analysis.source(site),
        })
        .collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.figures.own));
    rows
}
