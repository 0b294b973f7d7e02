//! The names, files and lines of JavaScript's functions.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustc_hash::FxHashMap;
use whyslow_profile::FunctionId;

use super::heap::{Heap, Object, integer};
use super::layout::Type;
use crate::SharedCatalog;

/// Offsets in a script.
const SOURCE: u64 = 8;
const NAME: u64 = 16;
const FIRST_LINE: u64 = 24;
/// In what a function's closures share: its bytecode, or its code from Sparkplug.
const DATA: u64 = 8;
const MOST_KEPT: usize = 1 << 17;

struct Script {
    file: String,
    first_line: i32,
    /// The position of each line's end. Empty if the source could not be read.
    ends: Vec<u32>,
}

#[derive(Clone)]
pub(super) struct Function {
    pub(super) id: FunctionId,
    script: Arc<Script>,
    /// The position in the script at which it starts.
    start: Option<u32>,
}

impl Function {
    /// The line of a position in its script, or else its own first.
    pub(super) fn line(&self, position: Option<u32>) -> Option<u32> {
        self.script.line(position.or(self.start)?)
    }
}

impl Script {
    fn line(&self, position: u32) -> Option<u32> {
        let nth = self.ends.partition_point(|&end| end < position);
        (nth < self.ends.len()).then(|| (nth as u32 + 1).checked_add_signed(self.first_line))?
    }
}

pub(super) struct Functions {
    pub(super) heap: Heap,
    catalog: SharedCatalog,
    /// By the addresses of an object and of its name, which a later object in its place would not both have.
    functions: FxHashMap<(u64, u64), Function>,
    scripts: FxHashMap<(u64, u64), Arc<Script>>,
}

impl Functions {
    pub(super) fn new(heap: Heap, catalog: SharedCatalog) -> Self {
        Self { heap, catalog, functions: FxHashMap::default(), scripts: FxHashMap::default() }
    }

    fn script(&mut self, word: u64) -> Option<Arc<Script>> {
        let script = match self.heap.any(word)? {
            info if info.kind == Type::DebugInfo => {
                [16, 24].into_iter().find_map(|at| self.heap.object(info.word(at)?, Type::Script))?
            }
            script => Some(script).filter(|it| it.kind == Type::Script)?,
        };
        let key = (script.address, script.word(SOURCE)?);
        if let Some(known) = self.scripts.get(&key) {
            return Some(known.clone());
        }
        let name = self.heap.text(script.word(NAME)?).unwrap_or_else(|| "[eval]".into());
        let file = name
            .strip_prefix("file://")
            .map(|path| percent_decode_str(path).decode_utf8_lossy().into())
            .unwrap_or(name);
        let (mut ends, mut position) = (Vec::new(), 0u32);
        let read = self.heap.units(key.1, |unit| {
            ends.extend((unit == u16::from(b'\n')).then_some(position));
            position = position.saturating_add(1);
        });
        let ends = read.map_or(Vec::new(), |()| [ends, vec![position]].concat());
        let script =
            Arc::new(Script { file, first_line: script.word(FIRST_LINE).and_then(integer).unwrap_or(0), ends });
        self.scripts.insert(key, script.clone());
        Some(script)
    }

    /// A function's name and start, from its scope. After the variables come its own name, a slot, the name that it was
    /// assigned to, and in older versions its start.
    fn name_and_start(&mut self, scope: &Object) -> Option<(Option<String>, Option<u32>)> {
        const MOST_LISTED: u64 = 75;
        let (first, count) = (self.heap.program.facts.first_variable, u64::try_from(integer(scope.word(24)?)?).ok()?);
        let after = first + count + if count < MOST_LISTED { count } else { 1 };
        let slot = |heap: &Heap, nth: u64| heap.remote.u64(scope.address + 8 + 8 * nth);
        let [own, assigned] = [after, after + 2].map(|nth| slot(&self.heap, nth).and_then(|word| self.heap.text(word)));
        let start = slot(&self.heap, if first > 3 { 3 } else { after + 3 }).and_then(integer);
        Some((own.or(assigned), start.and_then(|start| start.try_into().ok())))
    }

    /// From what its closures share. None for a function that is built in.
    pub(super) fn shared(&mut self, word: u64) -> Option<Function> {
        let shared = match self.heap.any(word)? {
            wrapper if wrapper.kind == Type::Wrapper => self.heap.object(wrapper.word(8)?, Type::Shared)?,
            shared => Some(shared).filter(|it| it.kind == Type::Shared)?,
        };
        let key = (shared.address, shared.word(self.heap.program.facts.name_or_scope)?);
        if let Some(known) = self.functions.get(&key) {
            return Some(known.clone());
        }
        let script = self.script(shared.word(self.heap.program.facts.script)?)?;
        let (name, start) = match self.heap.object(key.1, Type::Scope) {
            Some(scope) => self.name_and_start(&scope)?,
            None => (self.heap.text(key.1), None),
        };
        let line = start.and_then(|start| script.line(start)).unwrap_or(1);
        let name = name.unwrap_or_else(|| format!("<anonymous:{line}>"));
        let function = Function { id: self.catalog.lock().function(name, Some(script.file.clone())), script, start };
        if self.functions.len() == MOST_KEPT {
            (self.functions, self.scripts) = Default::default();
        }
        self.functions.insert(key, function.clone());
        Some(function)
    }

    /// What a closure shares. It may have moved since the sample, which leaves all but its first word for a while.
    pub(super) fn of_closure(&mut self, closure: u64) -> Option<u64> {
        self.heap.remote.u64(super::heap::untag(closure)? + self.heap.program.facts.shared)
    }

    /// The function of a closure, if this is its bytecode.
    pub(super) fn running(&mut self, closure: u64, bytecode: u64) -> Option<Function> {
        let shared = self.of_closure(closure)?;
        let data = self.heap.object(shared, Type::Shared)?.word(DATA)?;
        let code_data = self.heap.program.facts.code_data;
        let fits = data == bytecode || self.heap.object(data, Type::Code)?.word(code_data) == Some(bytecode);
        fits.then(|| self.shared(shared))?
    }
}
