//! Time by executable and library.

use serde::Serialize;
use whyslow_profile::{Id, ModuleId};

use crate::totals::ranked;
use crate::{Analysis, Figures};

/// A module.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "ModuleRow"))]
pub struct Row {
    /// Its name. Time that is in no module has none.
    pub module: Option<String>,
    /// Its path.
    pub path: Option<String>,
    /// Its cost.
    #[serde(flatten)]
    pub figures: Figures,
}

/// The modules, by self cost.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let modules = &analysis.profile.modules;
    let none = ModuleId::at(modules.len());
    let totals = analysis.totals_by(modules.len() + 1, |site| analysis.names.name(site).module.unwrap_or(none));
    ranked(&totals)
        .into_iter()
        .map(|(id, totals)| {
            let module = modules.has(id).then(|| &modules[id]);
            Row {
                module: module.map(|module| module.name()),
                path: module.map(|module| String::from_utf8_lossy(&module.path).into_owned()),
                figures: analysis.figures(totals.own, totals.total),
            }
        })
        .collect()
}
