//! Steps through interpreted frames, compiled ones and the VM's stubs, in a copy of the stack.
//!
//! The copy is from the moment of the sample, which can be any instruction. The tables are read from the VM a few
//! milliseconds later. So a caller counts only if it checks out: compiled code returns to just after a call, and the
//! interpreter to a frame that names a method.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_binary::arch::Leaving;
use whyslow_binary::unwind::{Cursor, Registers};

use super::arch;
use super::blobs::{Blob, CodeCache};
use super::methods::{Method, Methods};
use super::routine::{Reader, Routine};
use super::structs::layout;
use super::stubs::Stubs;
use super::vm::Vm;
use crate::{Caller, Catalog, Frames, SharedCatalog, Step};

/// What is remembered of the VM is checked again after this much of the samples' time.
const TRUSTED: u64 = 20_000_000;
/// How far up the stack a return address is looked for.
const SEARCHED_WORDS: u64 = 64;

layout! {
    Layout {
        interpreter: "AbstractInterpreter::_code",
        buffer: "StubQueue::_stub_buffer",
        limit: "StubQueue::_buffer_limit",
        entry_return: "StubRoutines::_call_stub_return_address",
    }
}

struct Known {
    blob: Blob,
    routine: Option<Routine>,
    checked: u64,
    stages: FxHashMap<u64, Leaving>,
    /// Whether each address that was asked about follows a call.
    returns: FxHashMap<u64, bool>,
    /// For a stub, the catalog's address for each of its own.
    labels: FxHashMap<u64, Option<u64>>,
}

pub(super) struct JvmFrames {
    vm: Arc<Vm>,
    catalog: SharedCatalog,
    layout: Layout,
    cache: CodeCache,
    methods: Methods,
    stubs: Stubs,
    blobs: BTreeMap<u64, Known>,
    interpreter: Range<u64>,
    /// Where Java code returns to when the VM has called it.
    entry_return: u64,
    epoch: u64,
    /// The time of the last sample.
    sampled: u64,
    /// Compilations up to this one are known to lack full line tables, if any do.
    coarse_until: Option<u32>,
    /// Samples in compiled code, and in such code.
    leaves: (u64, u64),
}

impl JvmFrames {
    pub(super) fn new(vm: &Arc<Vm>, catalog: SharedCatalog, has_coarse_code: bool) -> Option<Self> {
        let cache = CodeCache::new(vm)?;
        Some(Self {
            vm: vm.clone(),
            catalog,
            layout: Layout::read(&vm.structs)?,
            methods: Methods::new(vm)?,
            stubs: Stubs::default(),
            blobs: BTreeMap::new(),
            interpreter: 0..0,
            entry_return: 0,
            epoch: 0,
            sampled: 0,
            coarse_until: has_coarse_code.then_some(u32::MAX),
            leaves: (0, 0),
            cache,
        })
    }

    fn begin_epoch(&mut self, time: u64) {
        if std::mem::replace(&mut self.epoch, time) == 0
            && self.coarse_until.is_some()
            && self.vm.is_on(super::FULL_LINE_TABLES)
        {
            self.coarse_until = self.cache.all().iter().filter_map(|blob| Some(blob.compiled.as_ref()?.id)).max();
        }
        let (remote, layout) = (&self.vm.remote, self.layout);
        let bounds = || {
            let queue = remote.pointer(layout.interpreter)?;
            let start = remote.pointer(queue + layout.buffer)?;
            Some((start..start + u64::from(remote.u32(queue + layout.limit)?), remote.u64(layout.entry_return)?))
        };
        (self.interpreter, self.entry_return) = bounds().unwrap_or((self.interpreter.clone(), self.entry_return));
    }

    /// The start of the blob that holds `address`, which is then in `blobs`.
    fn find(&mut self, address: u64) -> Option<u64> {
        let near = self.blobs.range_mut(..=address).next_back().filter(|(_, it)| it.blob.addresses.contains(&address));
        let blob = match near {
            Some((&start, known)) => {
                let is_checked = std::mem::replace(&mut known.checked, self.epoch) == self.epoch;
                // What was freed since the sample, and not yet replaced, is still the answer.
                let successor = (!is_checked && self.cache.is_freed(&known.blob)).then(|| self.cache.find(address));
                let Some(Some(successor)) = successor else { return Some(start) };
                successor
            }
            None => self.cache.find(address)?,
        };
        let Range { start, end } = blob.addresses;
        let stale = self.blobs.range(..end).rev().take_while(|(_, known)| known.blob.addresses.end > start);
        for start in Vec::from_iter(stale.map(|(&start, _)| start)) {
            self.blobs.remove(&start);
        }
        let (stages, returns, labels) = Default::default();
        self.blobs.insert(start, Known { blob, routine: None, checked: self.epoch, stages, returns, labels });
        Some(start)
    }

    fn interpreted(
        &mut self,
        cursor: &Cursor<'_>,
        at: &Registers,
        catalog: &mut Catalog,
    ) -> Option<(Arc<Method>, arch::Interpreted)> {
        let frame = arch::interpreted(cursor, at).filter(|frame| self.cache.contains(frame.caller.pc()))?;
        Some((self.methods.get(frame.method, catalog)?, frame))
    }

    /// Whether a frame can return to `caller`.
    fn is_caller(&mut self, cursor: &Cursor<'_>, caller: &Registers, catalog: &mut Catalog) -> bool {
        let pc = caller.pc();
        if self.interpreter.contains(&pc) {
            return self.interpreted(cursor, caller, catalog).is_some();
        }
        let Some(known) =
            self.cache.contains(pc).then(|| self.find(pc)).flatten().and_then(|it| self.blobs.get_mut(&it))
        else {
            return false;
        };
        known.blob.compiled.as_ref().is_some_and(|compiled| compiled.deoptimisers.contains(&pc))
            || *known.returns.entry(pc).or_insert_with(|| arch::follows_call(&self.vm.remote, pc).unwrap_or(true))
    }

    /// The same, and whether its own caller checks out too. An old return address that lingers in a frame seldom does.
    fn is_sure_caller(&mut self, cursor: &Cursor<'_>, caller: &Registers, catalog: &mut Catalog) -> bool {
        if !self.is_caller(cursor, caller, catalog) {
            return false;
        }
        if caller.pc() == self.entry_return || self.interpreter.contains(&caller.pc()) {
            return true;
        }
        let frame = self.find(caller.pc()).map_or(0, |start| self.blobs[&start].blob.frame);
        arch::above(cursor, caller.sp(), frame).is_some_and(|next| self.is_caller(cursor, &next, catalog))
    }

    /// The caller of code whose frame no table describes.
    fn search(&mut self, cursor: &Cursor<'_>, catalog: &mut Catalog) -> Caller {
        let (sp, linked) = (cursor.registers().sp(), arch::linked(cursor));
        let found = (0..SEARCHED_WORDS).map_while(|nth| arch::returning_by(cursor, sp + 8 * nth));
        let below_link = found.take_while(|caller| linked.is_none_or(|linked| caller.sp() <= linked.sp()));
        for (nth, caller) in below_link.enumerate() {
            if self.is_sure_caller(cursor, &caller, catalog) {
                // Stubs have no frame, only saved registers, or a frame pointer.
                return if nth <= 2 || Some(caller) == linked {
                    Caller::Known(caller)
                } else {
                    Caller::Guessed(caller)
                };
            }
        }
        linked.filter(|linked| self.is_sure_caller(cursor, linked, catalog)).map_or(Caller::Lost, Caller::Guessed)
    }

    fn entering(&mut self, cursor: &Cursor<'_>, catalog: &mut Catalog) -> Option<Registers> {
        arch::entering(cursor).find(|caller| self.is_sure_caller(cursor, caller, catalog))
    }

    fn in_interpreter(&mut self, cursor: &Cursor<'_>, catalog: &mut Catalog) -> Step {
        let (frame, live) = (self.interpreted(cursor, cursor.registers(), catalog), arch::live_bytecode(cursor));
        // Between two frames, the frame pointer is still an outer frame's, or already is.
        let is_whole =
            |(method, _): &(Arc<Method>, _)| cursor.is_in_call() || live.is_some_and(|it| method.code.contains(&it));
        if !frame.as_ref().is_some_and(is_whole) {
            let entering = self.entering(cursor, catalog).map(Caller::Known);
            let caller = entering.unwrap_or_else(|| self.search(cursor, catalog));
            let is_inner =
                |caller: &Registers| frame.as_ref().is_none_or(|(_, frame)| caller.pc() != frame.caller.pc());
            if frame.is_none() || matches!(&caller, Caller::Known(it) if is_inner(it)) {
                return Step::new(Some(catalog.label("[interpreter]")), caller);
            }
        }
        let Some((method, frame)) = frame else { return Step::new(None, Caller::Lost) };
        let bytecode = live.into_iter().chain([frame.bytecode]).find(|bytecode| method.code.contains(bytecode));
        let line = bytecode.and_then(|bytecode| method.interpreted_line((bytecode - method.code.start) as u32));
        Step::new(Some(catalog.line(method.function, line)), Caller::Known(frame.caller))
    }

    fn in_blob(&mut self, cursor: &Cursor<'_>, start: u64, depth: usize, catalog: &mut Catalog) -> Option<Step> {
        let (known, pc, sp) = (self.blobs.get_mut(&start)?, cursor.registers().pc(), cursor.registers().sp());
        let (address, expected) = match &known.blob.compiled {
            Some(compiled) => {
                let mut reader = Reader { vm: &self.vm, methods: &mut self.methods, catalog };
                if known.routine.is_none() {
                    known.routine = Routine::new(compiled, &mut reader);
                }
                let original =
                    compiled.deoptimisers.contains(&pc).then(|| cursor.word(sp.checked_add(compiled.original_pc)?));
                let at = original.flatten().map_or(cursor.address(), |pc| pc.wrapping_sub(1));
                let address = known.routine.as_mut().map(|routine| routine.visit(at, depth, compiled, &mut reader));
                let stage = if cursor.is_in_call() {
                    arch::whole(known.blob.frame)
                } else {
                    self.leaves.0 += 1;
                    self.leaves.1 += u64::from(self.coarse_until.is_some_and(|last| compiled.id <= last));
                    *known
                        .stages
                        .entry(pc)
                        .or_insert_with(|| arch::interrupted(&self.vm.remote, compiled, known.blob.frame, pc))
                };
                (Some(address.unwrap_or_else(|| catalog.label("[unloaded method]"))), arch::leave(cursor, stage))
            }
            None => {
                let name = || self.stubs.name(&self.vm, &known.blob, pc).map(|name| catalog.label(&name));
                (
                    *known.labels.entry(pc).or_insert_with(name),
                    arch::above(cursor, sp, known.blob.frame).or_else(|| arch::behind_barrier(cursor)),
                )
            }
        };
        let (is_adapter, is_stub) = (known.blob.name.contains("adapters"), known.blob.compiled.is_none());
        let is_in_call = cursor.is_in_call();
        let caller = match expected {
            _ if pc == self.entry_return => arch::linked(cursor).map_or(Caller::Lost, Caller::Known),
            Some(caller) if is_in_call && self.cache.contains(caller.pc()) => Caller::Known(caller),
            Some(caller) if self.is_sure_caller(cursor, &caller, catalog) => Caller::Known(caller),
            _ => match (is_adapter && !is_in_call).then(|| self.entering(cursor, catalog)).flatten() {
                Some(caller) => Caller::Known(caller),
                None => self.search(cursor, catalog),
            },
        };
        // The VM calls some stubs itself.
        let native = || {
            arch::returning_by(cursor, sp).filter(|it| {
                !self.cache.contains(it.pc()) && arch::follows_call(&self.vm.remote, it.pc()) == Some(true)
            })
        };
        let caller = match caller {
            Caller::Lost if address.is_none() => Caller::Native,
            Caller::Lost if is_stub => native().map_or(Caller::Lost, Caller::Known),
            found => found,
        };
        Some(Step::new(address, caller))
    }
}

impl Frames for JvmFrames {
    fn step(&mut self, cursor: &Cursor<'_>, depth: usize, time: u64) -> Option<Step> {
        let pc = Some(cursor.registers().pc()).filter(|&pc| self.cache.contains(pc))?;
        let has_unloaded = std::mem::replace(&mut self.sampled, time) != time && self.methods.refresh(time);
        if has_unloaded || time.abs_diff(self.epoch) > TRUSTED || self.entry_return == 0 {
            self.begin_epoch(time);
        }
        let catalog = self.catalog.clone();
        let catalog = &mut *catalog.lock();
        if self.interpreter.contains(&pc) {
            return Some(self.in_interpreter(cursor, catalog));
        }
        let step = self.find(pc).and_then(|start| self.in_blob(cursor, start, depth, catalog));
        Some(step.unwrap_or_else(|| Step::new(Some(catalog.label("[unloaded method]")), self.search(cursor, catalog))))
    }

    fn settle(&mut self) -> Vec<String> {
        let is_noticeable = self.leaves.1 >= 20 && self.leaves.1 * 20 >= self.leaves.0;
        Vec::from_iter(is_noticeable.then(|| {
            "Some Java code was compiled without full line tables, so its time can go to the wrong line or inlined method. \
             Launch the program with whyslow, attach with --recompile, or give the JVM -XX:+UnlockDiagnosticVMOptions \
             -XX:+DebugNonSafepoints."
                .to_owned()
        }))
    }
}
