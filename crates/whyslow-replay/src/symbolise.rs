//! Resolves every frame of a profile, several modules at a time.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use whyslow_binary::Image;
use whyslow_binary::symbols::{self, Heat, Wanted};
use whyslow_profile::{
    Chunk, Frame, Id, Invalid, Module, ModuleId, ModuleKind, Profile, StackId, Stacks, Symbols, Wait,
};

use crate::images;

/// Demangling and DWARF parsing recurse as deeply as templates nest.
const STACK_BYTES: usize = 64 << 20;

/// How many samples each stack has.
#[derive(Default)]
pub(crate) struct Counts(Vec<u64>);

impl Counts {
    pub(crate) fn add(&mut self, stack: StackId) {
        if self.0.len() <= stack.index() {
            self.0.resize(stack.index() + 1, 0);
        }
        self.0[stack.index()] += 1;
    }
}

/// Where a module's symbols come from.
pub(crate) enum Origin {
    Image(Arc<Image>),
    Kernel,
    Nowhere,
}

impl Origin {
    pub(crate) fn of(module: &Module, image: impl FnOnce() -> Option<Arc<Image>>) -> Self {
        match module.kind {
            ModuleKind::Kernel if *module == images::kernel() => Self::Kernel,
            ModuleKind::Executable | ModuleKind::Library | ModuleKind::Vdso => {
                image().map_or(Self::Nowhere, Self::Image)
            }
            _ => Self::Nowhere,
        }
    }
}

pub(crate) struct Job {
    pub(crate) module: ModuleId,
    origin: Origin,
    pub(crate) wanted: Wanted,
}

/// A job for each module that has frames.
pub(crate) fn jobs<'a>(
    frames: impl Iterator<Item = &'a Frame>,
    waits: impl Iterator<Item = &'a Wait>,
    stacks: &Stacks,
    counts: &Counts,
    origin: impl Fn(ModuleId) -> Origin,
) -> Vec<Job> {
    let mut frames: Vec<(&Frame, Heat)> = frames.map(|frame| (frame, Heat::default())).collect();
    for (stack, &count) in counts.0.iter().enumerate().filter(|&(_, &count)| count > 0) {
        let mut outward = stacks.frames(StackId::at(stack));
        outward.next().inspect(|leaf| frames[leaf.index()].1.own += count);
        outward.next().inspect(|caller| frames[caller.index()].1.callee += count);
    }
    let all_samples = counts.0.iter().sum();
    let mut wanted: BTreeMap<ModuleId, Wanted> = BTreeMap::new();
    for (frame, heat) in frames {
        if let Frame::Code { module, address } = *frame {
            wanted.entry(module).or_default().addresses.push((address, heat));
        }
    }
    for (module, address) in waits.filter_map(|wait| wait.word()?.global) {
        wanted.entry(module).or_default().variables.push(address);
    }
    wanted
        .into_iter()
        .map(|(module, wanted)| Job { module, origin: origin(module), wanted: Wanted { all_samples, ..wanted } })
        .collect()
}

fn run_one(Job { module, origin, wanted }: Job, with_source: bool) -> (ModuleId, Vec<Chunk>) {
    let symbols = match &origin {
        Origin::Image(image) => symbols::symbolise(image, &wanted),
        Origin::Kernel => symbols::symbolise_kernel(&fs::read_to_string("/proc/kallsyms").unwrap_or_default(), &wanted),
        Origin::Nowhere => Symbols::default(),
    };
    let source = match &origin {
        Origin::Image(image) if with_source => symbols::read_source(image, &symbols),
        _ => Vec::new(),
    };
    let source = (!source.is_empty()).then_some(Chunk::Source(source));
    (module, [Chunk::Symbols(module, Box::new(symbols))].into_iter().chain(source).collect())
}

/// Damaged debug information can make a parser panic. That must not cost the other modules their names.
fn try_one(job: Job, with_source: bool) -> (ModuleId, Vec<Chunk>) {
    let module = job.module;
    let note = || Chunk::Note("The symbols of one module could not be read: its functions have no names.".into());
    catch_unwind(AssertUnwindSafe(|| run_one(job, with_source))).unwrap_or_else(|_| (module, vec![note()]))
}

pub(crate) fn run(mut jobs: Vec<Job>, with_source: bool) -> Vec<Chunk> {
    // Workers take from the end, so the largest jobs start first.
    jobs.sort_by_key(|job| job.wanted.addresses.len());
    let workers = thread::available_parallelism().map_or(1, usize::from).min(jobs.len());
    let jobs = Mutex::new(jobs);
    let work = || {
        let next = || jobs.lock().ok()?.pop();
        std::iter::from_fn(next).map(|job| try_one(job, with_source)).collect::<Vec<_>>()
    };
    let done: BTreeMap<ModuleId, Vec<Chunk>> = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let workers: Vec<_> = (0..workers).filter_map(spawn).collect();
        let done: Vec<_> = workers.into_iter().filter_map(|worker| worker.join().ok()).flatten().collect();
        // Nothing is left unless no thread could be started.
        done.into_iter().chain(work()).collect()
    });
    done.into_values().flatten().collect()
}

fn reopen(module: &Module) -> Option<Arc<Image>> {
    let image = match module.kind {
        ModuleKind::Vdso => whyslow_runtimes::vdso(),
        _ => Image::open(Path::new(OsStr::from_bytes(&module.path)), Path::new("/"), &module.path).ok(),
    };
    image.filter(|image| image.is(module)).map(Arc::new)
}

/// Adds the symbols that a recording lacks because it was never finished, from those files that are still the same.
pub fn symbolise_unfinished(profile: &mut Profile) -> Result<(), Invalid> {
    if profile.finished {
        return Ok(());
    }
    let mut counts = Counts::default();
    profile.samples.iter().for_each(|sample| counts.add(sample.stack));
    let mut jobs = jobs(profile.frames.values(), profile.waits.values(), &profile.stacks, &counts, |module| {
        Origin::of(&profile.modules[module], || reopen(&profile.modules[module]))
    });
    jobs.retain(|job| !profile.symbols.contains_key(&job.module));
    run(jobs, true).into_iter().try_for_each(|chunk| profile.apply(chunk))
}
