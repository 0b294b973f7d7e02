//! From the VM's `Method` to a name and a line table.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_profile::{Frame, FunctionId};

use super::classfile::PROBE_CLASS;
use super::counters::Counters;
use super::names;
use super::sources::Sources;
use super::structs::layout;
use super::vm::Vm;
use crate::Catalog;
use crate::remote::is_pointer;
use whyslow_binary::Bytes;

/// The VM frees a method when its class is unloaded, which it counts, or redefined, which it does not.
const REMEMBERED: u64 = 10_000_000_000;
const REMEMBERED_UNCOUNTED: u64 = 200_000_000;
const HAS_LINES: u16 = 1;
const MONITOR_ENTER: u8 = 194;

layout! {
    Layout {
        constant_part: "Method::_constMethod",
        header: "ConstMethod",
        words: "ConstMethod::_constMethod_size",
        pool: "ConstMethod::_constants",
        flags: "ConstMethod::_flags|ConstMethod::_flags._flags",
        code_size: "ConstMethod::_code_size",
        name: "ConstMethod::_name_index",
        class: "ConstantPool::_pool_holder",
        file: "ConstantPool::_source_file_name_index",
    }
}

pub(super) struct Method {
    pub(super) function: FunctionId,
    /// Where its bytecode is.
    pub(super) code: Range<u64>,
    /// Each line's first offset in that, in order.
    lines: Vec<(u32, u32)>,
    /// Those of the offsets that follow a `monitorenter`.
    after_locks: Vec<u32>,
}

impl Method {
    /// The line of an offset in its bytecode.
    pub(super) fn line(&self, offset: u32) -> Option<u32> {
        self.lines[..self.lines.partition_point(|line| line.0 <= offset)].last().map(|line| line.1)
    }

    /// The same for the interpreter, which moves on before it waits for a lock.
    pub(super) fn interpreted_line(&self, offset: u32) -> Option<u32> {
        self.line(offset - u32::from(self.after_locks.contains(&offset)))
    }
}

pub(super) struct Methods {
    vm: Arc<Vm>,
    layout: Layout,
    counters: Option<Counters>,
    sources: Option<Sources>,
    known: FxHashMap<u64, Arc<Method>>,
    ids: FxHashMap<u64, u64>,
    unloaded: Option<u64>,
    since: u64,
}

fn line_table(vm: &Vm, mut bytes: Bytes<'_>) -> Option<Vec<(u32, u32)>> {
    let (mut lines, mut offset, mut line) = (Vec::new(), 0u32, 0u32);
    loop {
        let signed = |bytes: &mut Bytes<'_>| vm.unpack(bytes).map(|value| (value >> 1) ^ (value & 1).wrapping_neg());
        let steps = match bytes.u8()? {
            0 => break,
            0xff => (signed(&mut bytes)?, signed(&mut bytes)?),
            both => (u32::from(both >> 3), u32::from(both & 7)),
        };
        (offset, line) = (offset.wrapping_add(steps.0), line.wrapping_add(steps.1));
        lines.push((offset, line));
    }
    lines.sort_by_key(|line| line.0);
    Some(lines)
}

impl Methods {
    pub(super) fn new(vm: &Arc<Vm>) -> Option<Self> {
        let layout = Layout::read(&vm.structs)?;
        let (counters, (known, ids)) = (Counters::new(vm), Default::default());
        Some(Self { vm: vm.clone(), layout, counters, sources: None, known, ids, unloaded: None, since: 0 })
    }

    /// Forgets the methods if any may have been freed, and says whether it has.
    pub(super) fn refresh(&mut self, time: u64) -> bool {
        let unloaded = self.counters.as_mut().and_then(|counters| counters.number("java.cls.unloadedClasses"));
        let is_old = time > self.since + if unloaded.is_some() { REMEMBERED } else { REMEMBERED_UNCOUNTED };
        // When the process is gone, what is remembered is all that there is.
        let forgets = (is_old || unloaded != self.unloaded) && self.vm.is_alive();
        if forgets {
            (self.since, self.unloaded) = (time, unloaded);
            self.known.clear();
            self.ids.clear();
        }
        forgets
    }

    fn source(&mut self, class: &str, file: &str) -> String {
        if self.sources.is_none() && !names::is_standard(class) {
            let mut text = |name| self.counters.as_mut().and_then(|counters| counters.text(name)).unwrap_or_default();
            self.sources =
                Some(Sources::new(self.vm.pid, &text("java.property.java.class.path"), &text("sun.rt.javaCommand")));
        }
        self.sources.as_mut().unwrap_or(&mut Sources::default()).path(class, file)
    }

    /// The method's constant part, the start of that, and its class's constant pool.
    fn parts(&self, method: u64) -> Option<(u64, Vec<u8>, u64)> {
        let address = self.vm.remote.pointer(method.checked_add(self.layout.constant_part)?)?;
        let header = self.vm.remote.bytes(address, self.layout.header)?;
        let pool = Bytes::at(&header, self.layout.pool).u64().filter(is_pointer)?;
        Some((address, header, pool))
    }

    /// A method's class and name, as the VM spells them.
    pub(super) fn raw_names(&self, method: u64) -> Option<(String, String)> {
        let (_, header, pool) = self.parts(method)?;
        let class = self.vm.class_name(self.vm.remote.pointer(pool + self.layout.class)?)?;
        Some((class, self.vm.constant(pool, Bytes::at(&header, self.layout.name).u16()?.into())?))
    }

    fn read(&mut self, method: u64, catalog: &mut Catalog) -> Option<Method> {
        let (vm, layout) = (self.vm.clone(), self.layout);
        let ((address, header, pool), (class, name)) = (self.parts(method)?, self.raw_names(method)?);
        let start = address + layout.header;
        let code = start..start + u64::from(Bytes::at(&header, layout.code_size).u16()?);
        let end = address + 8 * u64::from(Bytes::at(&header, layout.words).u32()?);
        let body = vm.remote.bytes(start, end.checked_sub(start)?)?;
        let lines = match Bytes::at(&header, layout.flags).u16()? & HAS_LINES {
            0 => Vec::new(),
            _ => line_table(&vm, Bytes::at(&body, code.end - start))?,
        };
        let follows_lock = |&offset: &u32| body.get((offset as usize).wrapping_sub(1)) == Some(&MONITOR_ENTER);
        let after_locks = lines.iter().map(|line| line.0).filter(follows_lock).collect();
        let file = vm.remote.u16(pool + layout.file).filter(|&index| index != 0);
        let file = file.and_then(|index| vm.constant(pool, index.into())).map(|file| self.source(&class, &file));
        let name = if class == PROBE_CLASS { Frame::AGENT.into() } else { names::method(&class, &name) };
        Some(Method { function: catalog.function(name, file), code, lines, after_locks })
    }

    /// The address of the method that JNI knows by this id.
    pub(super) fn address(&self, id: u64) -> Option<u64> {
        self.vm.remote.pointer(id)
    }

    /// The method that JNI knows by this id.
    pub(super) fn by_id(&mut self, id: u64, catalog: &mut Catalog) -> Option<Arc<Method>> {
        let address = self.ids.get(&id).copied().or_else(|| self.address(id))?;
        self.ids.insert(id, address);
        self.get(address, catalog)
    }

    /// The method at this address, unless there is none.
    pub(super) fn get(&mut self, method: u64, catalog: &mut Catalog) -> Option<Arc<Method>> {
        if let Some(known) = self.known.get(&method) {
            return Some(known.clone());
        }
        let read = Arc::new(self.read(Some(method).filter(|it| is_pointer(it) && it.is_multiple_of(8))?, catalog)?);
        self.known.insert(method, read.clone());
        Some(read)
    }
}
