//! Makes each module's plan, once, and keeps account of what was patched and what was not.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use whyslow_agent::calls::{FUNCTIONS, LINKER, PLAN_HEADER_WORDS, PLANS_BYTES, PLANS_START};
use whyslow_binary::Image;
use whyslow_binary::patch::{Plan, Survey};
use whyslow_binary::symbols::{self, Entry};
use whyslow_profile::{Module, ModuleKind};
use whyslow_replay::AGENT_OBSTACLES;

use super::choice::{self, Glob};
use crate::proc::Maps;

const PAGE: usize = 4096;
/// What the dynamic linker calls when its list of modules changes.
const LINKER_HOOK: &str = "_dl_debug_state";
/// Names are suggested from this many modules, the programs first.
const MODULES_SEARCHED: usize = 24;

const TOO_MANY: &str = "over 65,000 functions match";

pub(super) struct Planner {
    globs: Vec<Glob>,
    /// Each module's plan: its place in the file, and its length.
    plans: FxHashMap<Module, [u64; 2]>,
    plans_end: usize,
    images: Vec<Image>,
    /// The functions by number, from 1, and how many of them have been reported.
    functions: Vec<(Module, String)>,
    reported: usize,
    /// The numbers of managed methods.
    methods: FxHashMap<(Module, String), u16>,
    skipped: Vec<[String; 3]>,
    misses_later_libraries: bool,
}

fn serialise(mut plan: Plan) -> Vec<u8> {
    plan.code.resize(plan.code.len().next_multiple_of(8), 0xcc);
    let header = [0, plan.code.len(), plan.fixups.len(), plan.patches.len()].map(usize::to_le_bytes);
    plan.code[..8 * PLAN_HEADER_WORDS].copy_from_slice(header.as_flattened());
    let fixups = plan.fixups.iter().flat_map(|it| [it.position as u64, it.from as u64, it.target]);
    let replaced = |bytes: [u8; 5]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let patches = plan.patches.iter().flat_map(|it| [it.address, it.trampoline as u64, replaced(it.replaced)]);
    plan.code.iter().copied().chain(fixups.chain(patches).flat_map(u64::to_le_bytes)).collect()
}

/// The file that thread `tid` has mapped at `address`.
fn open(tid: u32, address: u64) -> Option<Image> {
    let mapping = Maps::read(tid)?.code.into_iter().find(|mapping| mapping.addresses.contains(&address))?;
    whyslow_runtimes::mapped_image(tid, &mapping)
}

impl Planner {
    pub(super) fn new(globs: &[String]) -> Self {
        Self {
            globs: globs.iter().map(|glob| Glob::new(glob)).collect(),
            plans: FxHashMap::default(),
            plans_end: PLANS_START,
            images: Vec::new(),
            functions: Vec::new(),
            reported: 0,
            methods: FxHashMap::default(),
            skipped: Vec::new(),
            misses_later_libraries: false,
        }
    }

    /// One name for each address that a glob means.
    fn choose<'a>(&mut self, module: &str, all: &'a [Entry]) -> Vec<&'a Entry> {
        let mut globs: Vec<&mut Glob> = self.globs.iter_mut().filter(|glob| glob.looks_in(module)).collect();
        let mut is_meant = |entry: &&Entry| {
            let matching = globs.iter_mut().filter(|glob| glob.matches(&entry.name));
            matching.map(|glob| glob.has_matched = true).count() > 0
        };
        let mut chosen: Vec<&Entry> = all.iter().filter(|entry| !entry.is_cold).filter(&mut is_meant).collect();
        chosen.dedup_by_key(|entry| entry.address);
        chosen
    }

    fn make(&mut self, image: &Image) -> Option<Plan> {
        let (module, header) = (image.module().name(), 8 * PLAN_HEADER_WORDS);
        if module.starts_with("ld-") {
            let all = symbols::entries(image);
            let hook = Vec::from_iter(all.iter().find(|entry| entry.name == LINKER_HOOK).map(|entry| (entry, LINKER)));
            let plan = Survey::new(image, &all, &hook).plan(&hook, header).0;
            self.misses_later_libraries |= plan.patches.is_empty();
            return Some(plan);
        }
        let all = self.globs.iter().any(|glob| glob.looks_in(&module)).then(|| symbols::entries(image))?;
        let (mut wanted, mut numbers, first) = (Vec::new(), FxHashMap::default(), self.functions.len());
        for entry in self.choose(&module, &all) {
            let too_many = (first + numbers.len() + 1 >= FUNCTIONS).then_some(TOO_MANY);
            match choice::objection(&entry.name).or(too_many) {
                Some(reason) => self.skipped.push([entry.name.clone(), module.clone(), reason.into()]),
                None => {
                    // The copies and instances of one function count together.
                    let next = (first + numbers.len() + 1) as u32;
                    wanted.push((entry, *numbers.entry(&entry.name).or_insert(next)));
                }
            }
        }
        let survey = (!wanted.is_empty()).then(|| Survey::new(image, &all, &wanted))?;
        let outcomes = survey.plan(&wanted, header).1;

        // A count that left out one copy would be wrong, so a function is traced whole or not at all.
        let failed =
            wanted.iter().zip(outcomes).filter_map(|((entry, _), outcome)| Some((&entry.name, outcome.err()?)));
        let failed: std::collections::BTreeMap<_, _> = failed.collect();
        self.skipped.extend(failed.iter().map(|(&name, why)| [name.clone(), module.clone(), why.to_string()]));
        wanted.retain(|(entry, _)| !failed.contains_key(&entry.name));
        numbers.clear();
        for (entry, number) in &mut wanted {
            *number = *numbers.entry(&entry.name).or_insert_with(|| {
                self.functions.push((image.module().clone(), entry.name.clone()));
                self.functions.len() as u32
            });
        }
        Some(survey.plan(&wanted, header).0)
    }

    fn store(&mut self, file: &File, plan: Plan) -> Option<[u64; 2]> {
        let (bytes, start) = (serialise(plan), self.plans_end);
        let length =
            Some(bytes.len().next_multiple_of(PAGE)).filter(|length| start + length <= PLANS_START + PLANS_BYTES)?;
        file.write_all_at(&bytes, start as u64).ok()?;
        self.plans_end += length;
        Some([start as u64, length as u64])
    }

    /// The place in `file` of the plan for the module that thread `tid` has at `address`. It is empty if there is none.
    pub(super) fn plan(&mut self, file: &File, tid: u32, address: u64) -> [u64; 2] {
        let Some(image) = open(tid, address) else { return [0; 2] };
        if let Some(&known) = self.plans.get(image.module()) {
            return known;
        }
        let first = self.functions.len();
        let plan = self.make(&image).filter(|plan| !plan.patches.is_empty());
        let place = plan.and_then(|plan| self.store(file, plan)).unwrap_or_default();
        if place == [0; 2] {
            let lost = self.functions.drain(first..);
            self.skipped
                .extend(lost.map(|(module, name)| [name, module.name(), "there was no room for its probes".into()]));
        }
        self.plans.insert(image.module().clone(), place);
        self.images.push(image);
        self.images.sort_by_key(|image| image.module().kind != ModuleKind::Executable);
        self.images.truncate(MODULES_SEARCHED);
        place
    }

    pub(super) fn wants_method(&mut self, method: &str, is_standard: bool) -> bool {
        let matching = self.globs.iter_mut().filter(|glob| glob.means_method(method, is_standard));
        matching.map(|glob| glob.has_matched = true).count() > 0
    }

    /// Overloads, and the same method in another process or class loader, count together.
    pub(super) fn number_method(&mut self, module: Module, method: &str) -> Option<u16> {
        let key = (module, method.to_owned());
        if !self.methods.contains_key(&key) {
            let Ok(number) = u16::try_from(self.functions.len() + 1) else {
                self.skip([key.1, key.0.name(), TOO_MANY.into()]);
                return None;
            };
            self.functions.push(key.clone());
            self.methods.insert(key.clone(), number);
        }
        Some(self.methods[&key])
    }

    pub(super) fn skip(&mut self, entry: [String; 3]) {
        if !self.skipped.contains(&entry) {
            self.skipped.push(entry);
        }
    }

    /// The functions that have got numbers since the last call.
    pub(super) fn take_functions(&mut self) -> Option<Vec<(Module, String)>> {
        let new = &self.functions[std::mem::replace(&mut self.reported, self.functions.len())..];
        (!new.is_empty()).then(|| new.to_vec())
    }

    pub(super) fn patched(&self) -> u64 {
        self.functions.len() as u64
    }

    pub(super) fn skipped(&self) -> &[[String; 3]] {
        &self.skipped
    }

    fn explain(&self, glob: &Glob) -> String {
        let images = || self.images.iter().filter(|image| Glob::new("*").looks_in(&image.module().name()));
        let start = format!("--trace {} matches no function", glob.text);
        if let Some(name) = images().flat_map(symbols::inlined).find(|name| glob.matches(name)) {
            return format!(
                "{start}: {name} was inlined, so it has no calls. Trace its caller, or mark it with __attribute__((noinline)) \
                 or #[inline(never)]."
            );
        }
        let wanted = glob.text.replace(['*', '?'], "").to_lowercase();
        let likeness = |name: &str| {
            choice::spellings(name)
                .iter()
                .map(|it| strsim::jaro_winkler(&it.to_lowercase(), &wanted))
                .fold(0.0, f64::max)
        };
        let mut near: Vec<(f64, String)> = images()
            .flat_map(symbols::entries)
            .map(|it| (likeness(&it.name), whyslow_profile::bare_name(&it.name)))
            .collect();
        near.retain(|it| it.0 >= 0.8);
        near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        near.dedup_by(|a, b| a.1 == b.1);
        let programs = self.images.iter().map(Image::module).filter(|it| it.kind == ModuleKind::Executable);
        let start = match Vec::from_iter(programs.take(3).map(Module::name)).join(", ") {
            programs if programs.is_empty() => start,
            programs => format!("{start} in {programs} or a library"),
        };
        match Vec::from_iter(near.into_iter().take(3).map(|it| it.1)).join(", ") {
            names if names.is_empty() => format!(
                "{start}. A stripped program names only what it exports, and wildcards leave out standard \
                 libraries. The agent does not see into a program that {AGENT_OBSTACLES}."
            ),
            names => format!("{start}. The nearest: {names}."),
        }
    }

    /// What the user should know at the end.
    pub(super) fn advice(&self) -> Vec<String> {
        let later = self.misses_later_libraries.then(|| {
            "Libraries that were loaded after the start were not traced: this dynamic linker cannot be followed.".into()
        });
        self.globs.iter().filter(|glob| !glob.has_matched).map(|glob| self.explain(glob)).chain(later).collect()
    }
}
