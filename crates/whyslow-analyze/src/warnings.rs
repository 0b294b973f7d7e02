//! What limits a report's worth, each with its remedy.

use whyslow_profile::{Detail, Frame, HeapMode, ModuleId, ModuleKind, Role, Source, StackEnd, Table};

use crate::units::whole_percent as percent;
use crate::{Analysis, Summary, Weight};

/// Below this many samples, a share is uncertain by more than five points.
const FEW_SAMPLES: u64 = 100;
/// A flaw in less of the profile than this changes no conclusion.
const NOTICEABLE: f64 = 0.01;
/// A module must hold this much before its symbols are worth the user's trouble.
const WORTH_SYMBOLS: f64 = 0.1;

/// How much of the profile is in a module, and how much of that has no name or no line.
#[derive(Clone, Copy, Default)]
struct Coverage {
    all: u64,
    nameless: u64,
    lineless: u64,
}

impl Analysis<'_> {
    /// Everything that the reader should know before trusting the rows.
    pub fn warnings(&self, summary: &Summary) -> Vec<String> {
        let mut warnings = self.profile.notes.clone();
        warnings.extend(self.about_samples(summary));
        if matches!(self.weight(), Weight::Cpu | Weight::Wall) {
            warnings.extend(self.about_stacks(summary));
            warnings.extend(self.about_kernel(summary));
        }
        if self.weight() == Weight::Bytes || self.profile.meta.heap.is_some() && self.weight() == Weight::Cpu {
            warnings.extend(self.about_heap());
        }
        if matches!(self.weight(), Weight::Wait | Weight::Wall) {
            warnings.extend(self.about_waits(summary));
        }
        if self.weight() == Weight::Wall && self.event().is_some_and(|event| event.unit != self.unit) {
            warnings.push("No sampled event is time, so this is only the time blocked and queued.".into());
        }
        let machine = &self.profile.meta.machine;
        if !machine.is_decodable() && self.weight() == Weight::Cpu {
            warnings.push(format!(
                "Instructions are not analysed on {}: a sample may be on the line after the slow one, and no finding \
                 is about cache misses, branches or dependency chains.",
                machine.architecture
            ));
        }
        warnings.extend(self.about_symbols());
        warnings
    }

    fn about_samples(&self, summary: &Summary) -> Vec<String> {
        let progress = &self.profile.progress;
        let mut warnings = Vec::new();
        if self.total.is_zero() && summary.samples == 0 && !self.profile.samples.is_empty() {
            warnings.push("The filters leave no samples.".into());
        } else if summary.samples < FEW_SAMPLES
            && summary.samples > 0
            && self.weight() == Weight::Cpu
            && summary.imported.is_none()
            && self.event.0 == 0
        {
            let count = summary.samples;
            warnings.push(format!(
                "With only {count} samples, CPU shares are rough. Record a longer run, or raise --rate."
            ));
        }
        if progress.lost_samples > 0 && summary.events.len() > 1 && summary.imported.is_none() {
            let count = progress.lost_samples;
            warnings.push(format!(
                "{count} samples were lost, so every event's total may be low. Take fewer, with --event NAME@N."
            ));
        } else if progress.lost_samples > 0 {
            warnings.push(format!(
                "{} samples were lost, and their time is missing. Lower --rate, or allow larger buffers: \
                 sudo sysctl kernel.perf_event_mlock_kb=8192",
                progress.lost_samples
            ));
        }
        if progress.lost_records > 0 {
            warnings.push(format!(
                "{} records of switches, threads or mappings were lost, so some time or names may be missing. \
                 Leave whyslow a free core.",
                progress.lost_records
            ));
        }
        warnings
    }

    fn about_heap(&self) -> Vec<String> {
        let is_cut = |&(stack, _): &(_, _)| self.profile.stacks.end(stack) == StackEnd::Cut;
        let cut = self.share(self.costly_stacks().filter(is_cut).map(|(_, cost)| cost.weight).sum());
        let has_objects = self.has_objects();
        let mode = match self.profile.meta.heap {
            None => Some("This recording has no allocations: record with --heap."),
            Some(_) if has_objects => Some("Objects are sampled, so figures below a few megabytes are rough."),
            Some(HeapMode::Sampled) => Some(
                "Allocations are sampled, so figures below a few megabytes are rough. To see every call: --heap=exact",
            ),
            Some(HeapMode::Exact) => None,
        };
        let cut = (cut >= NOTICEABLE && self.weight() == Weight::Bytes)
            .then(|| format!("{} of the bytes have a stack that lacks its outer callers.", percent(cut)));
        let is_native = self.profile.meta.heap.is_some() && !self.profile.roles.is_empty() && !has_objects;
        let native = is_native
            .then_some("Only native allocations were seen, with native frames, and not the runtime's objects.");
        mode.into_iter().chain(native).map(str::to_owned).chain(cut).collect()
    }

    pub(crate) fn about_waits(&self, summary: &Summary) -> Vec<String> {
        let (mut all, mut estimated, mut uncaught, mut unsure) = (0, 0, 0, 0);
        for sleep in self.sleeps() {
            all += sleep.blocked;
            match sleep.wait.map(|wait| self.profile.stacks.end(self.profile.waits[wait].stack)) {
                None => uncaught += sleep.blocked,
                Some(_) if sleep.is_estimated => estimated += sleep.blocked,
                Some(end) => unsure += if end == StackEnd::Complete { 0 } else { sleep.blocked },
            }
        }
        let noticeable =
            |part: u64| Some(part as f64 / all.max(1) as f64).filter(|&share| share >= 5.0 * NOTICEABLE).map(percent);
        let coarse = summary.rate_hz.filter(|_| summary.source == Source::Ptrace).map(|rate| {
            format!(
                "By ptrace, threads are looked at every {:.1} ms: their totals are exact, but each wait only to that.",
                1e3 / rate
            )
        });
        let estimated = noticeable(estimated).map(|share| {
            format!("{share} of the blocked time was in waits too short to catch. It is measured, but placed like the caught waits of its length (~).")
        });
        let uncaught = noticeable(uncaught).map(|share| {
            format!("{share} of the blocked time has no stack: no wait of that length was caught. A longer run would catch some.")
        });
        let unsure = noticeable(unsure)
            .map(|share| format!("{share} of the blocked time has a stack whose outer callers are guessed or cut."));
        [coarse, estimated, uncaught, unsure].into_iter().flatten().collect()
    }

    fn about_stacks(&self, summary: &Summary) -> Vec<String> {
        let noticeable = |share: Option<f64>| share.filter(|&share| share >= NOTICEABLE).map(percent);
        if summary.imported.is_some() {
            let unsure = noticeable(summary.complete_stack_share.map(|share| 1.0 - share));
            let remedy = if summary.imported.as_deref() == Some("perf.data") {
                " With perf, use --call-graph dwarf."
            } else {
                ""
            };
            return Vec::from_iter(unsure.map(|share| {
                format!("{share} of stacks may lack callers; they start at [cut] or [guessed].{remedy}")
            }));
        }
        let cut = noticeable(summary.cut_stack_share).map(|share| {
            let remedy = if self.profile.meta.deep_stacks {
                "Some code has no unwind tables: build it with -fasynchronous-unwind-tables."
            } else {
                "If they are very deep, or start on a signal stack, record with --deep-stacks."
            };
            format!(
                "{share} of stacks lack their outer callers, whose totals are too low; they start at [cut]. {remedy}"
            )
        });
        let guessed = noticeable(summary.guessed_stack_share).map(|share| {
            if !self.profile.roles.is_empty() {
                return format!(
                    "{share} of stacks start at [guessed]: some of their frames are in code without unwind tables, or were \
                     read from a runtime after the sample, which does not confirm them."
                );
            }
            format!(
                "{share} of stacks pass through code without unwind tables, so some callers are guessed; they start at \
                 [guessed]. Build that code with -fasynchronous-unwind-tables."
            )
        });
        cut.into_iter().chain(guessed).collect()
    }

    fn about_kernel(&self, summary: &Summary) -> Vec<String> {
        let is_unsampled = |site| self.names.name(site).function.ends_with(Frame::UNSAMPLED);
        let unsampled =
            self.costly_stacks().filter(|&(stack, _)| self.names.outward(stack).next().is_some_and(is_unsampled));
        let unsampled = self.share(unsampled.map(|(_, cost)| cost.weight).sum());
        let mut warnings = Vec::new();
        if let Some(share) = summary.kernel_share.filter(|&share| share >= 5.0 * NOTICEABLE)
            && !self.profile.meta.kernel_frames
            && summary.source == Source::PerfEvents
        {
            warnings.push(format!(
                "{} of the CPU time is in the kernel. That is measured, but which code called it is inferred. For exact \
                 callers and kernel functions: sudo sysctl kernel.perf_event_paranoid=1",
                percent(share)
            ));
        }
        if unsampled >= 5.0 * NOTICEABLE && summary.samples >= FEW_SAMPLES {
            warnings.push(format!(
                "{} of the time is in threads or processes that ended before their next sample. Raise --rate to see into them.",
                percent(unsampled)
            ));
        }
        warnings
    }

    fn about_symbols(&self) -> Vec<String> {
        let profile = self.profile;
        let mut coverage: Table<ModuleId, Coverage> = Table::filled(profile.modules.len(), Coverage::default());
        let mut count = |site, weight| {
            let name = self.names.name(site);
            if let Some(module) = name.module {
                coverage[module].all += weight;
                coverage[module].nameless += if name.is_real { 0 } else { weight };
                coverage[module].lineless +=
                    if self.names.sites[site].file.is_some_and(|file| file.contains('/')) { 0 } else { weight };
            }
        };
        for (stack, cost) in self.costly_stacks() {
            let innermost = self.names.outward(stack).next();
            let own = self.ownership().site(&self.names, stack);
            let module = |site: Option<_>| site.and_then(|site| self.names.name(site).module);
            own.into_iter()
                .chain(innermost.filter(|_| module(innermost) != module(own)))
                .for_each(|site| count(site, cost.weight));
        }

        let mut causes: indexmap::IndexMap<&str, Vec<String>> = indexmap::IndexMap::new();
        for (id, coverage) in coverage.iter() {
            let (module, detail) = (&profile.modules[id], profile.symbols.get(&id).map(|symbols| symbols.detail));
            let (nameless, lineless) = (self.share(coverage.nameless), self.share(coverage.lineless));
            let cause = match (module.kind, detail) {
                (ModuleKind::Kernel, Some(Detail::Stripped)) if nameless >= NOTICEABLE => {
                    "No names for {}: /proc/kallsyms hides them. To show them: sudo sysctl kernel.kptr_restrict=0"
                }
                (ModuleKind::Kernel, Some(Detail::Missing)) if nameless >= NOTICEABLE => {
                    "No names for {}: the profile is from another machine or boot, or /proc/kallsyms hides its addresses."
                }
                (ModuleKind::Anonymous, _) if nameless >= WORTH_SYMBOLS => {
                    "No names for {}: a JIT compiler made that code while the program ran. Have it write a perf map or a jitdump."
                }
                (ModuleKind::Kernel | ModuleKind::Vdso | ModuleKind::Anonymous, _) => continue,
                (_, Some(Detail::Missing)) if nameless >= NOTICEABLE => {
                    "No names for {}: the file was not there, or was rebuilt or unreadable, when they were looked up."
                }
                (_, Some(Detail::Stripped))
                    if nameless >= WORTH_SYMBOLS && profile.roles.contains(&Role::Module(id)) =>
                {
                    "No names for the runtime's own code in {} (stripped). Its maker has the symbols: put them beside it."
                }
                (_, Some(Detail::Stripped)) if nameless >= WORTH_SYMBOLS => {
                    "No names for most of {} (stripped), so functions show as module+address. Install the -dbgsym or \
                     -debuginfo package, or build without stripping."
                }
                (_, Some(Detail::Names))
                    if lineless >= WORTH_SYMBOLS && coverage.lineless > coverage.all / 2 && self.has_own_code(id) =>
                {
                    "No lines or inlined functions for {}. Build with -g; for Cargo, set CARGO_PROFILE_RELEASE_DEBUG=1."
                }
                _ => continue,
            };
            causes.entry(cause).or_default().push(module.name());
        }
        causes.into_iter().map(|(cause, modules)| cause.replace("{}", &modules.join(", "))).collect()
    }

    fn has_own_code(&self, module: ModuleId) -> bool {
        self.names
            .sites
            .iter()
            .any(|(site, _)| self.names.name(site).module == Some(module) && self.ownership().is_own(site))
    }
}
