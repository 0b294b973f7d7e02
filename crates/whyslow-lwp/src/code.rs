//! The names of code that the program has generated.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{fork, recorder};

/// A piece of generated code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// What it was registered as.
    pub name: Arc<str>,
    /// Where it is.
    pub addresses: Range<u64>,
}

/// By start. No two overlap.
pub(crate) type Registry = BTreeMap<u64, Code>;

static REGISTRY: Mutex<Registry> = Mutex::new(BTreeMap::new());

pub(crate) fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn registry() -> MutexGuard<'static, Registry> {
    fork::watch();
    lock()
}

/// Names code, for all threads, in place of any that it overlaps. Call it before the code runs.
///
/// ```
/// use whyslow_lwp::{code_at, register_code};
///
/// register_code("first", 0x1000..0x1100);
/// register_code("second", 0x1080..0x1200);
/// assert_eq!((code_at(0x1000), &*code_at(0x1100).unwrap().name), (None, "second"));
/// ```
pub fn register_code(name: &str, addresses: Range<u64>) {
    if addresses.is_empty() {
        return;
    }
    let code = Code { name: name.into(), addresses };
    recorder::code(&code);
    let mut registry = registry();
    let overlaps = |it: &&Code| it.addresses.end > code.addresses.start;
    while let Some(old) = registry.range(..code.addresses.end).next_back().map(|it| it.1).filter(overlaps) {
        let start = old.addresses.start;
        registry.remove(&start);
    }
    registry.insert(code.addresses.start, code);
}

/// Forgets the code that starts here.
pub fn unregister_code(start: u64) {
    registry().remove(&start);
}

/// The registered code that holds an address.
pub fn code_at(address: u64) -> Option<Code> {
    registry().range(..=address).next_back().map(|it| it.1).filter(|it| it.addresses.contains(&address)).cloned()
}

pub(crate) fn all() -> Vec<Code> {
    registry().values().cloned().collect()
}
