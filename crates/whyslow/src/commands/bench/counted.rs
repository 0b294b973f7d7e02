//! The figures of `stat`, as columns with a row for each command.

use serde::ser::{Serialize, SerializeMap, Serializer};
use whyslow_lab::counters::{Figure, Unit, limit};

use super::results::Row;
use crate::commands::stat::show as stat;
use crate::text::markdown::{self, literal};
use crate::text::{Column, Kind, Page, Tone};

/// A figure's name, its field in JSON and CSV, and its column's title.
type Name = (&'static str, &'static str, &'static str);

const COUNTS: &[Name] = &[
    ("page-faults", "page_faults", "faults"),
    ("context-switches", "context_switches", "switches"),
    ("cycles", "cycles", "cycles"),
    ("instructions", "instructions", "instructions"),
    ("energy-pkg", "joules", "energy"),
    ("power-pkg", "watts", "power"),
];

const RATIOS: &[Name] = &[
    ("ipc", "ipc", "IPC"),
    ("cpi", "cpi", "CPI"),
    ("branch-miss-rate", "branch_miss_rate", "branch misses"),
    ("cache-miss-rate", "cache_miss_rate", "cache misses"),
    ("L1-dcache-miss-rate", "l1_dcache_miss_rate", "L1 misses"),
];

const WITHOUT_SLOTS: &[Name] = &[
    ("ops-per-cycle", "ops_per_cycle", "ops/cycle"),
    ("l2-fills-pki", "l2_fills_pki", "L2 pki"),
    ("near-cache-fills-pki", "near_cache_fills_pki", "near pki"),
    ("far-cache-fills-pki", "far_cache_fills_pki", "far pki"),
    ("ram-fills-pki", "ram_fills_pki", "RAM pki"),
    ("dTLB-walks-pki", "dtlb_walks_pki", "walks pki"),
    ("frontend-stall-rate", "frontend_stall_rate", "frontend stalls"),
    ("backend-stall-rate", "backend_stall_rate", "backend stalls"),
];

const CAUSES: &[Name] = &[
    ("frontend-bound", "frontend_bound", "frontend"),
    ("bad-speculation", "bad_speculation", "bad speculation"),
    ("backend-bound", "backend_bound", "backend"),
    ("retiring", "retiring", "retiring"),
    ("smt-contention", "smt_contention", "SMT"),
];

const PARTS: &[Name] = &[
    ("fetch-latency", "fetch_latency", "latency"),
    ("fetch-bandwidth", "fetch_bandwidth", "bandwidth"),
    ("branch-mispredicts", "branch_mispredicts", "mispredicts"),
    ("machine-clears", "machine_clears", "clears"),
    ("memory-bound", "memory_bound", "on memory"),
    ("core-bound", "core_bound", "on core"),
    ("heavy-operations", "heavy_operations", "heavy"),
    ("light-operations", "light_operations", "light"),
];

const TABLES: [&[Name]; 5] = [COUNTS, RATIOS, WITHOUT_SLOTS, CAUSES, PARTS];

const SCALED: &str =
    "~ marks what was counted for part of the time, and scaled. The CPU's events leave out the kernel.";

/// The figures of one command's mean run.
#[derive(Default)]
pub struct Counted(pub Vec<Figure>);

impl Counted {
    fn find(&self, event: &str, core: Option<&String>) -> Option<&Figure> {
        self.0.iter().find(|it| it.event == event && it.core.as_ref() == core && it.value.is_some())
    }

    fn cell(&self, event: &str, core: Option<&String>) -> String {
        let shown = |it: &Figure| format!("{}{}", if it.scaled { "~" } else { "" }, stat::value(it));
        self.find(event, core).map(shown).unwrap_or_default()
    }

    fn slots(&self, core: Option<&String>) -> Vec<&Figure> {
        self.0.iter().filter(|it| it.unit == Unit::Slots && it.core.as_ref() == core && it.value.is_some()).collect()
    }

    fn is_scaled(&self) -> bool {
        self.0.iter().any(|figure| figure.scaled)
    }
}

/// The same fields on every machine, as CSV needs.
impl Serialize for Counted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        for (event, field, _) in TABLES.into_iter().flatten() {
            fields.serialize_entry(field, &self.find(event, None).and_then(|figure| figure.value))?;
        }
        fields.serialize_entry("limit", &limit(&self.slots(None)).map(|limit| limit.name))?;
        fields.serialize_entry("scaled", &self.is_scaled())?;
        fields.end()
    }
}

pub fn text(rows: &[Row], page: &mut Page) {
    let numbered = Vec::from_iter(rows.iter().map(|row| &row.counted).zip(1usize..));
    let mut cores = vec![None];
    cores.extend(rows[0].counted.0.iter().filter(|it| it.core.is_some()).map(|it| it.core.as_ref()));
    cores.dedup();
    for core in cores {
        let is_measured = |names: &&[Name]| {
            numbered.iter().any(|(counted, _)| names.iter().any(|name| counted.find(name.0, core).is_some()))
        };
        for (nth, names) in TABLES.into_iter().filter(is_measured).enumerate() {
            page.blank();
            if nth == 0 {
                page.heading(&core.map_or("In a mean run".into(), |core| format!("On {core}")));
            }
            let number = Column::new("", Kind::Number, &numbered, |it| it.1.to_string());
            let column = |name: &Name| Column::new(name.2, Kind::Number, &numbered, |it| it.0.cell(name.0, core));
            page.table([number].into_iter().chain(names.iter().map(column)));
        }
        for (counted, number) in &numbered {
            let shares = counted.slots(core);
            if !shares.is_empty() {
                page.item((&format!("  {number}  "), Tone::Faint), &stat::sentence(&shares));
            }
        }
    }
    if numbered.iter().any(|it| it.0.is_scaled()) {
        page.item(("  ", Tone::Faint), SCALED);
    }
    let mut explained = Vec::new();
    for (counted, _) in &numbered {
        let has_column = |figure: &&Figure| TABLES.into_iter().flatten().any(|name| name.0 == figure.event);
        stat::missing(&Vec::from_iter(counted.0.iter().filter(has_column).cloned()), &mut explained, page);
    }
}

/// A table of the columns that were measured, and its note.
pub fn markdown(rows: &[Row]) -> Vec<String> {
    let is_measured = |name: &&Name| rows.iter().any(|row| row.counted.find(name.0, None).is_some());
    let names = Vec::from_iter(TABLES.into_iter().flatten().filter(is_measured));
    let titles = ["command"].into_iter().chain(names.iter().map(|name| name.2));
    let cells = |row: &Row| {
        let figures = names.iter().map(|name| row.counted.cell(name.0, None));
        [row.command.clone()].into_iter().chain(figures).map(|cell| literal(&cell)).collect()
    };
    let note = rows.iter().any(|row| row.counted.is_scaled()).then(|| markdown::quote(SCALED));
    [markdown::table(titles.collect(), rows.iter().map(cells))].into_iter().chain(note).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measured_figures_become_columns_and_the_rest_are_null() {
        let figure = |event: &str, unit, value| Figure { event: event.into(), unit, value, ..Figure::default() };
        let counted = Counted(vec![
            Figure { scaled: true, ..figure("ipc", Unit::Ratio, Some(1.5)) },
            Figure { missing: Some("it is absent".into()), ..figure("energy-pkg", Unit::Joules, None) },
            figure("backend-bound", Unit::Slots, Some(0.6)),
            figure("memory-bound", Unit::Slots, Some(0.5)),
        ]);
        let rows = [Row { counted, ..Row::default() }];
        let fields = serde_json::to_value(&rows[0]).unwrap();
        assert!(fields["ipc"] == 1.5 && fields["memory_bound"] == 0.5 && fields["limit"] == "memory-bound");
        assert!(fields.get("joules").unwrap().is_null() && fields["scaled"] == true);

        let mut page = Page::for_stdout();
        text(&rows, &mut page);
        let said =
            Vec::from_iter(console::strip_ansi_codes(page.text()).split_whitespace().map(String::from)).join(" ");
        for part in ["IPC 1 ~1.50", "50% of the slots are memory-bound", "energy-pkg, because it is absent"] {
            assert!(said.contains(part), "{said}");
        }
    }
}
