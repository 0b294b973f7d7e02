//! The views of what hardware counters add to samples.

use whyslow_analyze::views::memory::{self, Accesses};
use whyslow_analyze::views::{blocks, branches, uarch};

use super::columns::function_and_line;
use crate::text::{Column, Kind, Page, units};

/// The commands that record what the views need.
pub const COUNTS: &str = "whyslow record --event '{cycles,instructions}' --event top-down";
pub const LOADS: &str = "whyslow record --event mem-loads";
pub const TRAILS: &str = "whyslow record --event last-branches, or perf record -e intel_pt/cyc/u";

fn counts<R>(title: &'static str, rows: &[R], count: impl Fn(&R) -> Option<u64>) -> Column {
    Column::new(title, Kind::Number, rows, |row| count(row).map(units::count).unwrap_or_default())
}

pub fn uarch(rows: &[uarch::Row], page: &mut Page) {
    let percent = |share: Option<f64>| share.map(units::percent).unwrap_or_default();
    page.table([
        counts("cycles", rows, |row| row.cycles),
        counts("instructions", rows, |row| row.instructions),
        Column::new("IPC", Kind::Number, rows, |row| row.ipc.map(|ipc| format!("{ipc:.2}")).unwrap_or_default()),
        Column::new("mispredicts", Kind::Number, rows, |row| percent(row.branch_miss_rate)),
        Column::new("cache misses", Kind::Number, rows, |row| percent(row.cache_miss_rate)),
        Column::new("frontend", Kind::Number, rows, |row| percent(row.frontend_bound)),
        Column::new("bad speculation", Kind::Number, rows, |row| percent(row.bad_speculation)),
        Column::new("backend", Kind::Number, rows, |row| percent(row.backend_bound)),
        Column::new("retiring", Kind::Number, rows, |row| percent(row.retiring)),
        Column::new("function", Kind::Name, rows, |row| row.function.clone()),
    ]);
}

fn accesses<R>(rows: &[R], of: fn(&R) -> &Accesses) -> [Column; 4] {
    [
        counts("samples", rows, |row| Some(of(row).samples)),
        counts("stores", rows, |row| Some(of(row).stores).filter(|&count| count > 0)),
        counts("contended", rows, |row| Some(of(row).contended).filter(|&count| count > 0)),
        counts("cycles each", rows, |row| of(row).latency_cycles.map(|cycles| cycles.round() as u64)),
    ]
}

pub fn memory(rows: &[memory::Row], page: &mut Page) {
    let level = Column::new("served by", Kind::Text, rows, |row| row.level.into());
    let columns = accesses(rows, |row| &row.accesses).into_iter().chain([level]);
    page.table(columns.chain(function_and_line(rows, |row| &row.place)));
}

pub fn cache_lines(rows: &[memory::Line], page: &mut Page) {
    let columns = accesses(rows, |row| &row.accesses).into_iter().chain([
        counts("threads", rows, |row| Some(row.threads as u64)),
        counts("offsets", rows, |row| Some(row.offsets as u64)),
        Column::new("cache line", Kind::Text, rows, |row| row.address.clone()),
    ]);
    page.table(columns.chain(function_and_line(rows, |row| &row.place)));
}

pub fn branches(rows: &[branches::Row], page: &mut Page) {
    let [function, line] = function_and_line(rows, |row| &row.place);
    page.table([
        counts("taken", rows, |row| Some(row.count)),
        counts("missed", rows, |row| row.mispredicted),
        Column::new("", Kind::Number, rows, |row| row.mispredict_rate.map(units::percent).unwrap_or_default()),
        Column::new("from", Kind::Text, rows, |row| row.from.clone()),
        Column::new("to", Kind::Text, rows, |row| row.to.clone()),
        function,
        line,
    ]);
}

pub fn blocks(rows: &[blocks::Row], page: &mut Page) {
    let [function, line] = function_and_line(rows, |row| &row.place);
    let is_shared = rows.iter().any(|row| row.shared_cycles.or(row.first_shared_cycles).is_some());
    if is_shared {
        page.line("`shared` and ≤ mark times that cover several blocks. A shared time is listed at the last of them.");
        page.blank();
    }
    let first = |row: &blocks::Row| match row.first_shared_cycles {
        Some(cycles) => format!("≤{}", units::count(cycles)),
        None => row.first_cycles.map(units::count).unwrap_or_default(),
    };
    let is_partly_timed = rows.iter().any(|row| row.cycles.is_some() && row.timed_runs < row.count);
    page.table([
        counts("runs", rows, |row| Some(row.count)),
        counts("timed", rows, |row| Some(row.timed_runs).filter(|&runs| is_partly_timed && runs > 0)),
        counts("cycles", rows, |row| row.cycles),
        counts("least", rows, |row| row.min_cycles.map(u64::from)),
        counts("median", rows, |row| row.median_cycles.map(u64::from)),
        Column::new("first", Kind::Number, rows, first),
        counts("shared", rows, |row| row.shared_cycles),
        Column::new("from", Kind::Text, rows, |row| row.from.clone()),
        Column::new("to", Kind::Text, rows, |row| row.to.clone()),
        function,
        line,
    ]);
}
