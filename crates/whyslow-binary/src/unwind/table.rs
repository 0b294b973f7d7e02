//! One image's unwind rules, compiled on demand.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::aarch64::{self, Way};
use super::rule::{Cfa, PlainRule, Restore, Rule};
use super::{Call, Cfi, FrameSize};
use crate::{Image, InstructionSet, arch, go};

/// Start-up code is this short. In the dynamic linker and in musl it has no unwind table.
const ENTRY_CODE_BYTES: u64 = 96;

/// How to leave the frame at one address.
pub(crate) enum Method {
    Rule(Rule, Option<PlainRule>),
    /// A thread's first frame.
    Outermost,
    /// The code that a signal handler returns to.
    SignalReturn,
    Unknown,
    /// The others are for x86-64.
    AArch64(Way),
}

impl Method {
    fn by(rule: Rule) -> Self {
        let plain = rule.plain();
        Self::Rule(rule, plain)
    }
}

/// Go keeps no register across a call, so the size of the frame is all that it takes.
fn go_rule(frame_bytes: u32) -> Option<Method> {
    let (cfa, restores) = (Cfa::Offset(arch::SP, i64::from(frame_bytes) + 8), vec![(arch::PC, Restore::At(-8))]);
    Some(Method::by(Rule { cfa, restores, is_signal_frame: false }))
}

/// How to leave the frame at one address of one image. It is worth keeping beside whatever else is kept by address.
#[derive(Clone)]
pub struct Exit(pub(super) Rc<Method>);

impl Exit {
    /// Whether no table describes the frame.
    pub fn is_unknown(&self) -> bool {
        matches!(*self.0, Method::Unknown | Method::AArch64(Way::Unknown))
    }
}

/// Answers about addresses, each worked out once.
pub(super) struct Cache<T>(RefCell<FxHashMap<u64, T>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone> Cache<T> {
    fn new() -> Self {
        Self::default()
    }

    pub(super) fn get(&self, key: u64, work_out: impl FnOnce() -> T) -> T {
        self.0.borrow_mut().entry(key).or_insert_with(work_out).clone()
    }
}

/// What the unwinder knows of one image.
pub struct UnwindTable {
    image: Arc<Image>,
    pub(super) cfi: Cfi,
    go: Option<go::Table>,
    entry: Option<u64>,
    /// The procedure linkage tables. lld gives them no call frame information.
    pub(super) stubs: Vec<Range<u64>>,
    /// For each address that a call leads to, whether it has no rule.
    bare: Cache<bool>,
    pub(super) calls: Cache<Option<Call>>,
    pub(super) frame_sizes: Cache<Option<FrameSize>>,
    pub(super) aarch64: aarch64::Calls,
}

/// The sections of stubs through which calls reach other modules.
pub(crate) fn stub_sections(elf: &object::File<'_>) -> Vec<Range<u64>> {
    [".plt", ".plt.sec", ".plt.got", ".iplt"]
        .into_iter()
        .filter_map(|name| elf.section_by_name(name))
        .map(|section| section.address()..section.address().saturating_add(section.size()))
        .collect()
}

impl UnwindTable {
    /// A table that has compiled nothing yet.
    pub fn new(image: Arc<Image>) -> Self {
        let elf = image.elf();
        Self {
            cfi: Cfi::new(&image),
            go: go::Table::new(&image),
            entry: elf.as_ref().map(Object::entry).filter(|&entry| entry != 0),
            stubs: elf.as_ref().map(stub_sections).unwrap_or_default(),
            bare: Cache::new(),
            calls: Cache::new(),
            frame_sizes: Cache::new(),
            aarch64: aarch64::Calls::default(),
            image,
        }
    }

    /// The image.
    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    /// The bounds of the function at `address`, where the tables tell.
    pub fn function(&self, address: u64) -> Option<std::ops::Range<u64>> {
        let image = self.intact_image()?;
        self.go
            .as_ref()
            .and_then(|go| Some(go.function(image, address)?.addresses))
            .or_else(|| self.cfi.function(image, address))
    }

    /// Whether `address` is in the code that a process starts at.
    pub fn is_entry_code(&self, address: u64) -> bool {
        self.entry.is_some_and(|entry| address.wrapping_sub(entry) < ENTRY_CODE_BYTES)
    }

    pub(super) fn intact_image(&self) -> Option<&Image> {
        self.image.is_intact().then_some(&self.image)
    }

    pub(super) fn method(&self, address: u64, returning: bool) -> Method {
        match self.cfi.set {
            InstructionSet::X86_64 => self.find_method(address, returning).unwrap_or(Method::Unknown),
            InstructionSet::AArch64 => Method::AArch64(aarch64::find_way(self, address, returning)),
        }
    }

    fn find_method(&self, address: u64, returning: bool) -> Option<Method> {
        let image = self.intact_image()?;
        if returning && arch::is_signal_return(image.bytes_from(address.wrapping_add(1))) {
            return Some(Method::SignalReturn);
        }
        if let Some(function) = self.go.as_ref().and_then(|go| go.function(image, address)) {
            return if function.starts_stack() {
                Some(Method::Outermost)
            } else {
                go_rule(function.frame_bytes(address)?)
            };
        }
        if let Some(rule) = self.cfi.rule(image, address) {
            let returns =
                |(number, restore): &(u16, Restore)| *number == arch::PC && !matches!(restore, Restore::Undefined);
            return Some(if rule.restores.iter().any(returns) { Method::by(rule) } else { Method::Outermost });
        }
        if self.stubs.iter().any(|stubs| stubs.contains(&address)) {
            return Some(Method::by(arch::rule_on_entry()));
        }
        self.is_entry_code(address).then_some(Method::Outermost)
    }

    /// The call that `address` follows, if it follows one.
    pub(crate) fn call_before(&self, address: u64) -> Option<Call> {
        self.calls.get(address, || {
            let before = self.intact_image()?.bytes_at(&(address.checked_sub(arch::MAX_CALL_BYTES)?..address))?;
            arch::call_ending(before, address)
        })
    }

    /// Whether a call to `target` can lead straight to a frame that has no unwind table.
    pub(crate) fn may_lead_to(&self, target: u64) -> bool {
        // A function with a table can only get there by a tail call, which is far rarer than a stale return address.
        self.stubs.iter().any(|stubs| stubs.contains(&target))
            || self.bare.get(target, || matches!(self.method(target, false), Method::Unknown | Method::Outermost))
    }

    /// How far the frame pointer lies above the stack pointer in the function at `address`.
    pub(crate) fn frame_size(&self, address: u64) -> Option<FrameSize> {
        self.frame_sizes.get(address, || {
            let image = self.intact_image()?;
            let function = self.cfi.function(image, address)?;
            arch::frame_size(image.bytes_at(&function)?, (address - function.start) as usize)
        })
    }
}
