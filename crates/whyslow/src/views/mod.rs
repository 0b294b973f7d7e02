//! Each view's rows, and how they look as text.

mod annotation;
mod arrows;
mod calls;
pub mod changes;
pub mod columns;
mod findings;
mod flat;
mod gc;
mod hardware;
mod heap;
mod overview;
mod threads;
mod trees;
mod waits;

use std::io::Write;

pub use annotation::annotation;
pub use columns::{amount, location, word};
pub use overview::overview;
use serde::Serialize;
pub use waits::deadlocks;
use whyslow_analyze::{Analysis, Weight, views};

use crate::output::{self, Format};
use crate::text::{Page, units};

/// Rows of a flat view, and of a tree, when text has no `--limit`.
const SCREENFUL: usize = 30;
const TREE_ROWS: usize = 200;
/// The most that a view over time divides the time into.
const MAX_STRETCHES: usize = 10_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum View {
    /// What makes the program slow, and what to try
    Findings,
    /// Time by function
    Hotspots,
    /// Time by line of your own code, with the library and kernel code that it calls
    Own,
    /// Time by source line
    Lines,
    /// Who calls whom, from the top down
    Tree,
    /// Who calls the hot functions, or those of --focus
    Callers,
    /// Time by executable and library
    Modules,
    /// Each thread's time running, queued for a core, and blocked
    Threads,
    /// Cores kept busy over time
    Cores,
    /// Blocked time by line and reason
    Waits,
    /// Contended locks, and what their holders were doing
    Locks,
    /// Times that an event loop stayed away from its wait
    Stalls,
    /// Threads blocked for good on locks
    Deadlocks,
    /// Exact counts and latencies of functions; needs --trace
    Calls,
    /// Allocations by line and type; needs --heap
    Heap,
    /// The live heap and resident memory over time; needs --heap
    Footprint,
    /// Pauses for garbage collection, and with --heap what survives them
    Gc,
    /// Instructions per cycle, miss rates and pipeline slots by function, where --event sampled them
    Uarch,
    /// Loads and stores by the cache that served them; needs --event mem-loads
    Memory,
    /// The cache lines that those touched, contended ones first
    CacheLines,
    /// Taken branches and their mispredicts; needs --event last-branches, or an Intel PT trace
    Branches,
    /// Cycles for each straight run of code; needs --event last-branches, or an Intel PT trace
    Blocks,
}

impl View {
    /// What the view is about, if `--weight` does not choose that.
    pub fn weight(self) -> Option<Weight> {
        match self {
            Self::Hotspots | Self::Own | Self::Lines | Self::Tree | Self::Callers | Self::Modules => None,
            Self::Threads | Self::Cores | Self::Waits | Self::Locks | Self::Stalls | Self::Deadlocks => {
                Some(Weight::Wait)
            }
            Self::Findings | Self::Calls | Self::Gc => Some(Weight::Cpu),
            Self::Uarch | Self::Memory | Self::CacheLines | Self::Branches | Self::Blocks => Some(Weight::Cpu),
            Self::Heap | Self::Footprint => Some(Weight::Bytes),
        }
    }
}

#[derive(Default)]
pub struct Settings {
    pub format: Format,
    pub limit: Option<usize>,
    pub min_share: f64,
    pub stall_threshold: Option<u64>,
}

impl Settings {
    fn stretches(&self) -> usize {
        self.limit.unwrap_or(if self.format == Format::Text { 20 } else { 100 }).min(MAX_STRETCHES)
    }

    fn stalls(&self, analysis: &Analysis<'_>) -> Vec<views::stalls::Row> {
        views::stalls::rows(analysis, self.stall_threshold.unwrap_or(views::stalls::DEFAULT_THRESHOLD))
    }
}

struct Printer<'a, 'p> {
    analysis: &'a Analysis<'p>,
    settings: &'a Settings,
    out: &'a mut dyn Write,
    /// What it means if there are no rows.
    empty: Option<String>,
    /// The view's own warnings.
    hints: Vec<String>,
}

impl Printer<'_, '_> {
    /// Prints a view of data that only some CPUs give, or else the command that would record it.
    fn print_hardware<R: Serialize + Default>(
        self,
        rows: &[R],
        command: &str,
        show: fn(&[R], &mut Page),
    ) -> anyhow::Result<()> {
        let hint = if command == hardware::TRAILS && !self.analysis.profile.runs.is_empty() {
            "A trace's blocks are totals for the whole run, so --from and --to leave none.".into()
        } else {
            format!("This view needs hardware counters. Where there are some, record with: {command}")
        };
        Self { hints: Vec::from_iter(rows.is_empty().then_some(hint)), ..self }.print(rows, SCREENFUL, show)
    }

    fn print<R: Serialize + Default>(
        self,
        rows: &[R],
        text_rows: usize,
        show: impl FnOnce(&[R], &mut Page),
    ) -> anyhow::Result<()> {
        let Settings { format, limit, .. } = *self.settings;
        let summary = self.analysis.summary();
        let warnings = [self.hints, self.analysis.warnings(&summary)].concat();
        let shown =
            &rows[..rows.len().min(limit.unwrap_or(if format == Format::Text { text_rows } else { usize::MAX }))];
        if format != Format::Text {
            return output::write_data(format, &summary, shown, &warnings, self.out);
        }
        let mut page = Page::for_stdout();
        overview::headline(&summary, &mut page);
        page.blank();
        if rows.is_empty() {
            page.line(self.empty.as_deref().unwrap_or("Nothing to show in this view."));
        }
        show(shown, &mut page);
        if shown.len() < rows.len() {
            page.item(
                ("  … ", crate::text::Tone::Faint),
                &format!("{} more: raise --limit", units::count((rows.len() - shown.len()) as u64)),
            );
        }
        overview::footer(&warnings, &mut page);
        Ok(self.out.write_all(page.text().as_bytes())?)
    }
}

pub fn write(
    analysis: &Analysis<'_>,
    view: Option<View>,
    settings: &Settings,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    if view.is_none() && settings.format == Format::Text {
        let mut page = Page::for_stdout();
        overview(analysis, settings, &mut page);
        return Ok(out.write_all(page.text().as_bytes())?);
    }
    let printer = Printer { analysis, settings, out, empty: None, hints: Vec::new() };
    match view.unwrap_or(View::Hotspots) {
        View::Findings => {
            let diagnosis = whyslow_analyze::findings::diagnose(analysis);
            Printer { empty: diagnosis.verdict, hints: diagnosis.hints, ..printer }.print(
                &diagnosis.rows,
                SCREENFUL,
                findings::findings,
            )
        }
        View::Calls => {
            let rows = views::calls::rows(analysis);
            Printer { hints: views::calls::warnings(analysis, &rows), ..printer }.print(&rows, SCREENFUL, calls::calls)
        }
        View::Hotspots => printer.print(&views::hotspots::rows(analysis), SCREENFUL, flat::hotspots),
        View::Own => printer.print(&views::own::rows(analysis), SCREENFUL, flat::own),
        View::Lines => printer.print(&views::lines::rows(analysis), SCREENFUL, flat::lines),
        View::Tree => printer.print(&views::tree::rows(analysis, settings.min_share), TREE_ROWS, trees::tree),
        View::Callers => printer.print(&views::callers::rows(analysis, settings.min_share), TREE_ROWS, trees::callers),
        View::Modules => printer.print(&views::modules::rows(analysis), SCREENFUL, flat::modules),
        View::Threads => printer.print(&views::threads::rows(analysis), SCREENFUL, threads::threads),
        View::Cores => printer.print(&views::cores::rows(analysis, settings.stretches()), SCREENFUL, threads::cores),
        View::Heap => printer.print(&views::heap::rows(analysis), SCREENFUL, heap::heap),
        View::Footprint => {
            printer.print(&views::footprint::rows(analysis, settings.stretches()), SCREENFUL, heap::footprint)
        }
        View::Gc => {
            let rows = views::gc::rows(analysis);
            let show = |shown: &[_], page: &mut Page| {
                gc::account(&rows, &analysis.summary(), page);
                let survivors = views::gc::survivors(analysis);
                overview::section(
                    page,
                    Some("What survives"),
                    &survivors[..survivors.len().min(SCREENFUL / 3)],
                    gc::survivors,
                );
                overview::section(page, Some("Longest pauses"), shown, gc::pauses);
            };
            Printer {
                empty: Some("No garbage collection was seen. A stripped Python, for one, does not show it.".into()),
                ..printer
            }
            .print(&rows, SCREENFUL / 2, show)
        }
        View::Uarch => printer.print_hardware(&views::uarch::rows(analysis), hardware::COUNTS, hardware::uarch),
        View::Memory => printer.print_hardware(&views::memory::rows(analysis), hardware::LOADS, hardware::memory),
        View::CacheLines => {
            printer.print_hardware(&views::memory::lines(analysis), hardware::LOADS, hardware::cache_lines)
        }
        View::Branches => {
            printer.print_hardware(&views::branches::rows(analysis), hardware::TRAILS, hardware::branches)
        }
        View::Blocks => printer.print_hardware(&views::blocks::rows(analysis), hardware::TRAILS, hardware::blocks),
        View::Waits => printer.print(&views::waits::rows(analysis), SCREENFUL, waits::waits),
        View::Locks => printer.print(&views::locks::rows(analysis), SCREENFUL / 2, waits::locks),
        View::Stalls => printer.print(&settings.stalls(analysis), SCREENFUL, waits::stalls),
        View::Deadlocks => printer.print(&views::deadlocks::rows(analysis), SCREENFUL, waits::deadlocks),
    }
}
