//! Answers the agent's questions about classes: which to load again, and what to put in their files.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::Tracer;
use crate::jvm::blobs::CodeCache;
use crate::jvm::classfile::{self, PROBE_CLASS};
use crate::jvm::methods::Methods;
use crate::jvm::vm::Vm;
use crate::jvm::{MODULE, names};
use whyslow_binary::Bytes;

/// What is to be done to one VM's classes.
pub(super) struct Classes {
    tracer: Option<Arc<dyn Tracer>>,
    mark: u16,
    /// The names of those that have compiled code without full line tables. Each loader may have a class of one name.
    compiled: Mutex<FxHashSet<String>>,
    /// And of those that have probes.
    probed: Mutex<FxHashSet<String>>,
}

impl Classes {
    pub(super) fn new(tracer: Option<Arc<dyn Tracer>>, mark: u16) -> Self {
        Self { tracer, mark, compiled: Mutex::default(), probed: Mutex::default() }
    }

    /// Asks for every class that has compiled code to be loaded again.
    pub(super) fn add_compiled(&self, vm: &Arc<Vm>) -> Option<()> {
        let (methods, blobs) = (Methods::new(vm)?, CodeCache::new(vm)?.all());
        let classes = blobs.iter().filter_map(|blob| Some(methods.raw_names(blob.compiled.as_ref()?.method)?.0));
        self.compiled.lock().extend(classes);
        Some(())
    }

    pub(super) fn has_probes(&self) -> bool {
        !self.probed.lock().is_empty()
    }

    /// Whether the class in a packet is to be loaded again. Unless `is_first`, that is only to take probes out.
    pub(super) fn wants(&self, methods: &Methods, mut packet: Bytes<'_>, is_first: bool) -> Option<bool> {
        let count = packet.u64()?;
        let ids = packet.take((count as usize).checked_mul(8)?)?;
        let class = cesu8::from_java_cesu8(packet.0.strip_prefix(b"L")?.strip_suffix(b";")?).ok()?;
        let is_standard = names::is_standard(&class);
        let is_traced = |tracer: &Arc<dyn Tracer>| {
            let mut all = ids.chunks(8).filter_map(|id| methods.raw_names(methods.address(Bytes(id).u64()?)?));
            count == 0 && !is_standard
                || all.any(|(_, method)| tracer.wants(&names::method(&class, &method), is_standard))
        };
        let is_listed = if is_first { &self.compiled } else { &self.probed }.lock().contains(&*class);
        Some(is_listed || is_first && self.tracer.as_ref().is_some_and(is_traced))
    }

    /// The class file with probes, if any of its methods are traced.
    pub(super) fn rewrite(&self, file: &[u8]) -> Option<Vec<u8>> {
        let (tracer, class) = (self.tracer.as_ref()?, classfile::Class::parse(file)?);
        let is_standard = names::is_standard(&class.name);
        let name = |method: &str| names::method(&class.name, method);
        let mut wanted =
            FxHashSet::from_iter(class.methods().filter(|method| tracer.wants(&name(method), is_standard)));
        // A count that left out one overload would be wrong, so a name is traced whole or not at all.
        wanted.retain(|method| class.obstacle(method).inspect(|why| tracer.skip(MODULE, &name(method), why)).is_none());
        if wanted.is_empty() || class.name == PROBE_CLASS {
            return None;
        }
        let number = |method: &str| wanted.contains(method).then(|| tracer.number(MODULE, &name(method))).flatten();
        let changed = class.with_probes(|method| Some(u32::from(self.mark) << 16 | u32::from(number(method)?)))?;
        self.probed.lock().insert(class.name.clone());
        Some(changed)
    }
}
