//! Who allocates, what lives, and what is never freed.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::{HeapEntry, HeapFact, ModuleId, Role, SiteId, StackId, Table};

use crate::{Analysis, Place, ranks};

/// How many of the classes of lifetime count as short: those under 100 µs.
const SHORT_LIFETIMES: usize = 3;

/// What one line allocates of one type.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "HeapRow"))]
pub struct Row {
    /// The innermost line of the user's own.
    #[serde(flatten)]
    pub place: Place,
    /// The type that debug information gives, `mmap`, or a size class.
    #[serde(rename = "type")]
    pub allocated_type: String,
    /// The number of allocations.
    pub calls: u64,
    /// Their bytes. A `realloc` counts as its whole new size.
    pub bytes: u64,
    /// What it held when its process's heap was largest. Unknown if the recording was cut short.
    pub peak_bytes: Option<u64>,
    /// What was still live when the process or the recording ended. Unknown likewise.
    pub leaked_bytes: Option<u64>,
    /// In how many blocks.
    pub leaked_blocks: Option<u64>,
    /// The bytes of managed objects that lived through a garbage collection. Unknown where that was not followed.
    pub survived_bytes: Option<u64>,
    /// The blocks that were freed within 100 µs.
    pub short_lived: u64,
    /// The calls that resized a block.
    pub reallocs: u64,
    /// Their bytes.
    pub realloc_bytes: u64,
    /// Calls by size: each key is a power of two, and counts the sizes above half of it.
    pub sizes: BTreeMap<u64, u64>,
    /// Freed blocks by lifetime: under 1 µs, under 10 µs, and so on to 1 s or more.
    pub lifetimes: [u64; 8],
    /// The position of the median among those.
    pub median_lifetime: Option<usize>,
}

impl Analysis<'_> {
    /// The heap's entries that the filters keep, each with the position of its type in `types`.
    pub(crate) fn heap_entries(&self, types: &mut indexmap::IndexSet<String>) -> Vec<(&HeapEntry, usize)> {
        let (pattern, mut known) = (&self.query.allocated_type, FxHashMap::default());
        let is_kept = |entry: &&HeapEntry| self.keeps(entry.time, entry.site.thread, entry.site.stack);
        // A runtime's own memory is not the program's to mend.
        let has_objects = self.has_objects();
        let is_runtime = |module| has_objects && self.profile.roles.contains(&Role::Module(module));
        let runtime_modules =
            self.profile.modules.iter().map(|(id, _)| is_runtime(id)).collect::<Table<ModuleId, bool>>();
        let is_runtimes = |stack| {
            let mut modules = self.profile.stacks.frames(stack).filter_map(|frame| self.profile.frames[frame].module());
            modules.any(|module| runtime_modules[module]) && self.ownership().innermost(stack).is_none()
        };
        let typed = self.profile.heap.iter().filter(is_kept).filter_map(|entry| {
            let site = entry.site;
            let position = known.entry((site.stack, site.size_class, site.is_mapping)).or_insert_with(|| {
                let name = self.allocated_type(&site);
                (!is_runtimes(site.stack) && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&name)))
                    .then(|| types.insert_full(name).0)
            });
            Some((entry, (*position)?))
        });
        typed.collect()
    }
}

/// The lines, by bytes allocated.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    grouped(analysis, |stack| analysis.ownership().site(&analysis.names, stack))
}

/// The same over all lines, with no place.
pub fn by_type(analysis: &Analysis<'_>) -> Vec<Row> {
    grouped(analysis, |_| None)
}

fn grouped(analysis: &Analysis<'_>, line: impl Fn(StackId) -> Option<SiteId>) -> Vec<Row> {
    let mut types = indexmap::IndexSet::new();
    let mut groups: BTreeMap<(Option<SiteId>, usize), Row> = BTreeMap::new();
    let has_survivors = analysis.profile.heap.iter().any(|entry| matches!(entry.fact, HeapFact::Survived { .. }));
    let add = |sum: &mut Option<u64>, more| *sum = sum.map(|sum| sum + more);
    for (entry, allocated_type) in analysis.heap_entries(&mut types) {
        // Only a collector knows when a managed object is garbage.
        let is_managed = analysis.object_type(entry.site.stack).is_some();
        let known = (analysis.profile.progress.is_final && !is_managed).then_some(0);
        let row = (groups.entry((line(entry.site.stack), allocated_type))).or_insert_with(|| Row {
            peak_bytes: known,
            leaked_bytes: known,
            leaked_blocks: known,
            survived_bytes: (is_managed && has_survivors).then_some(0),
            ..Row::default()
        });
        match entry.fact {
            HeapFact::Turnover(turnover) => {
                row.calls += turnover.calls;
                row.bytes += turnover.bytes;
                row.reallocs += turnover.reallocs;
                row.realloc_bytes += turnover.realloc_bytes;
                *row.sizes.entry(1 << entry.site.size_class.min(63)).or_default() += turnover.calls;
                row.lifetimes.iter_mut().zip(turnover.lifetimes).for_each(|(sum, more)| *sum += more);
            }
            HeapFact::Survived { bytes, .. } => add(&mut row.survived_bytes, bytes),
            HeapFact::AtPeak(bytes) => add(&mut row.peak_bytes, bytes),
            HeapFact::NeverFreed { blocks, bytes } => {
                add(&mut row.leaked_blocks, blocks);
                add(&mut row.leaked_bytes, bytes);
            }
        }
    }
    let mut rows: Vec<Row> = (groups.into_iter())
        .map(|((site, allocated_type), row)| Row {
            place: site.map(|site| analysis.place(site)).unwrap_or_default(),
            allocated_type: types[allocated_type].clone(),
            short_lived: row.lifetimes[..SHORT_LIFETIMES].iter().sum(),
            median_lifetime: ranks::percentile(row.lifetimes.into_iter().enumerate().rev(), 50),
            ..row
        })
        .collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.bytes));
    rows
}
