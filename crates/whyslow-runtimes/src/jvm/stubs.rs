//! Names for the code that the VM generates for itself.

use std::ops::Range;

use whyslow_profile::Frame;

use super::blobs::Blob;
use super::vm::Vm;
use whyslow_binary::Bytes;

/// The head of the VM's list of its routines. It is not exported, so a stripped VM has only its blobs' names.
const LIST: &str = "_ZN12StubCodeDesc5_listE";
const MOST_ROUTINES: usize = 4096;

#[derive(Default)]
pub(super) struct Stubs {
    list: Option<Option<u64>>,
    /// The list's first entry when it was last read.
    head: u64,
    routines: Vec<(Range<u64>, String)>,
}

impl Stubs {
    /// Each entry starts with the next one, a group, a name, a start and an end.
    fn read(&mut self, vm: &Vm) -> Option<()> {
        let head = vm.remote.pointer((*self.list.get_or_insert_with(|| vm.library.symbol(LIST)))?)?;
        let (mut next, known) = (head, std::mem::replace(&mut self.head, head));
        while next != known && self.routines.len() < MOST_ROUTINES {
            let entry = vm.remote.array::<40>(next)?;
            let [following, _, name, start, end] =
                [0, 8, 16, 24, 32].map(|at| Bytes::at(&entry, at).u64().unwrap_or(0));
            self.routines.extend(vm.library.text(name).map(|name| (start..end, name)));
            next = following;
        }
        Some(())
    }

    /// The frame's name, unless it only leads from the VM to Java.
    pub(super) fn name(&mut self, vm: &Vm, blob: &Blob, address: u64) -> Option<String> {
        if blob.name.starts_with("vtable") {
            return Some(Frame::DISPATCH.into());
        }
        self.read(vm);
        let routine = self.routines.iter().find(|(addresses, _)| addresses.contains(&address));
        let name = routine.map_or(&blob.name, |(_, name)| name);
        let name = ["C1 Runtime ", "C2 Runtime ", "Shared Runtime ", "_"]
            .iter()
            .fold(&**name, |name, it| name.trim_start_matches(it));
        let name = name.trim_end_matches(" (C2 runtime)").trim_end_matches("_blob").trim_end_matches("_Java");
        (name != "call_stub").then(|| format!("[VM stub {name}]"))
    }
}
