//! Time by function. An inlined function has a row of its own.

use serde::Serialize;
use whyslow_profile::{NameId, SiteId, Table};

use crate::totals::{Totals, ranked};
use crate::{Analysis, Figures, Place};

/// A function.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// The function, and its costliest line.
    #[serde(flatten)]
    pub place: Place,
    /// Its cost.
    #[serde(flatten)]
    pub figures: Figures,
}

/// Each function's costliest line. Code that the compiler gave no line counts only where there is no other.
pub(crate) fn hottest_lines(analysis: &Analysis<'_>) -> Table<NameId, Option<SiteId>> {
    let names = &analysis.names;
    let mut hottest: Table<NameId, Option<SiteId>> = Table::filled(names.functions.len(), None);
    for (site, _) in ranked(&analysis.totals_by(names.sites.len(), |site| site)) {
        let best = &mut hottest[names.sites[site].name];
        if best.is_none_or(|best| names.sites[best].line.is_none() && names.sites[site].line.is_some()) {
            *best = Some(site);
        }
    }
    hottest
}

/// The functions, by self cost.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let names = &analysis.names;
    let hottest = hottest_lines(analysis);
    let totals = analysis.totals_by(names.functions.len(), |site| names.sites[site].name);
    let row = |(name, totals): (NameId, Totals)| {
        Some(Row { place: analysis.place(hottest[name]?), figures: analysis.figures(totals.own, totals.total) })
    };
    ranked(&totals).into_iter().filter_map(row).collect()
}
