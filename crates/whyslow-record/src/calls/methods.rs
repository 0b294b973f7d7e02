//! Lets managed runtimes add their methods to the traced functions.

use std::ffi::OsString;
use std::sync::Arc;

use parking_lot::Mutex;
use whyslow_profile::{Module, ModuleKind};

use super::planner::Planner;

pub(super) struct Methods {
    pub(super) planner: Arc<Mutex<Planner>>,
    pub(super) memory: OsString,
}

impl whyslow_runtimes::Tracer for Methods {
    fn memory(&self) -> OsString {
        self.memory.clone()
    }

    fn wants(&self, method: &str, is_standard: bool) -> bool {
        self.planner.lock().wants_method(method, is_standard)
    }

    fn number(&self, module: &str, method: &str) -> Option<u16> {
        self.planner.lock().number_method(Module::without_file(ModuleKind::Anonymous, module.as_bytes()), method)
    }

    fn skip(&self, module: &str, method: &str, reason: &str) {
        self.planner.lock().skip([method, module, reason].map(String::from));
    }
}
