//! Steps through V8's frames. All that is needed of the stack is in the sample; code and names are read afterwards.

use rustc_hash::FxHashSet;
use whyslow_binary::unwind::{Cursor, Registers};

use super::code::{self, Codes, Tier};
use super::heap::integer;
use super::x86_64 as arch;
use crate::pauses::SampledPauses;
use crate::{Caller, Finish, Frames, InFile, Moment, Part, SharedCatalog, Step};

/// Below the frame pointer of a JavaScript function. Only frames that run bytecode have the last two.
const CONTEXT: u64 = 8;
const CLOSURE: u64 = 16;
const BYTECODE: u64 = 32;
const OFFSET: u64 = 40;
/// V8's code is in pages of this size.
const PAGE_BITS: u32 = 18;
/// For a frame whose function was moved or freed before it could be read.
const UNREAD: &str = "[unread code]";

pub(super) struct NodeFrames {
    codes: Codes,
    catalog: SharedCatalog,
    /// The pages in which code has been seen.
    pages: FxHashSet<u64>,
    /// The addresses to which calls from the interpreter return.
    interpreter: FxHashSet<u64>,
    collecting: Option<&'static str>,
    pauses: SampledPauses,
}

fn known(caller: Option<Registers>) -> Caller {
    caller.map_or(Caller::Lost, Caller::Known)
}

impl NodeFrames {
    pub(super) fn new(codes: Codes, catalog: SharedCatalog) -> Self {
        let (pages, interpreter, pauses) = Default::default();
        Self { codes, catalog, pages, interpreter, collecting: None, pauses }
    }

    /// The line that the frame at the frame pointer is interpreting.
    fn interpreted(&mut self, cursor: &Cursor<'_>, time: u64) -> Option<u64> {
        let (word, closure) = (arch::local(cursor, BYTECODE)?, arch::local(cursor, CLOSURE)?);
        let offset = u64::try_from(integer(arch::local(cursor, OFFSET)?)?).ok()?;
        // Any frame can have an old pointer to bytecode in that slot.
        if !self.interpreter.contains(&cursor.address()) {
            self.codes.functions.running(closure, word)?;
            self.interpreter.extend(cursor.is_in_call().then(|| cursor.address()));
        }
        // The offset counts from the object's tagged address.
        let offset = (offset + 1).checked_sub(self.codes.functions.heap.program.facts.bytecode_start);
        let (bytecode, catalog) = (self.codes.bytecode(word, Some(closure), time)?, &mut *self.catalog.lock());
        let location = bytecode.locate(offset, catalog);
        Some(catalog.address_of(location))
    }

    /// The frame of a builtin. They are V8's means of running the program, and count as the function that called them.
    fn builtin(&mut self, cursor: &Cursor<'_>, time: u64) -> Step {
        /// A builtin without a frame has its return address among the first few words.
        const MOST_PUSHED: u64 = 4;
        let is_function = arch::local(cursor, CONTEXT).is_some_and(|word| word & 1 == 1);
        if !cursor.is_in_call() {
            let pushed = 0..if is_function { MOST_PUSHED } else { 1 };
            let mut callers = pushed.filter_map(|pushed| arch::frameless_caller(cursor, pushed));
            if let Some(caller) = callers.find(|it| self.pages.contains(&(it.pc() >> PAGE_BITS))) {
                return Step::new(None, Caller::Known(caller));
            }
        }
        let address = is_function.then(|| self.interpreted(cursor, time)).flatten().or_else(|| {
            if self.interpreter.contains(&cursor.address()) {
                return Some(self.catalog.lock().label(UNREAD));
            }
            // The frame is then that of the caller, at some line.
            let closure = arch::local(cursor, CLOSURE).filter(|_| is_function && !cursor.is_in_call())?;
            let shared = self.codes.functions.of_closure(closure)?;
            let function = self.codes.functions.shared(shared)?;
            Some(self.catalog.lock().line(function.id, function.line(None)))
        });
        Step::new(address, known(arch::caller(cursor)))
    }
}

impl Frames for NodeFrames {
    fn step(&mut self, cursor: &Cursor<'_>, _: usize, time: u64) -> Option<Step> {
        let address = cursor.address();
        self.pages.insert(address >> PAGE_BITS);
        let Some(compiled) = self.codes.compiled(address, time) else {
            // It is WebAssembly, or has been freed.
            return Some(Step::new(Some(self.catalog.lock().label(UNREAD)), known(arch::caller(cursor))));
        };
        let offset = address.wrapping_sub(compiled.start);
        let pushed = (!cursor.is_in_call()).then(|| {
            let before = self.codes.functions.heap.remote.bytes(address - arch::EPILOGUE_BYTES, arch::EPILOGUE_BYTES);
            arch::pushed(&compiled.prologue, offset, &before.unwrap_or_default())
        });
        let caller =
            known(pushed.flatten().map_or_else(|| arch::caller(cursor), |it| arch::frameless_caller(cursor, it)));
        let catalog = self.catalog.clone();
        let location = match &compiled.tier {
            Tier::Other { is_regexp } => {
                return Some(Step::new(is_regexp.then(|| catalog.lock().label("[regular expression]")), caller));
            }
            Tier::Optimised(own, positions, calls) => {
                Some(code::locate(own, calls, positions.at(offset), &mut catalog.lock()))
            }
            Tier::Baseline(bytecode, ends) => {
                let at = ends.get(ends.partition_point(|it| it.0 <= offset)).map(|it| it.1);
                let bytecode = self.codes.bytecode(*bytecode, arch::local(cursor, CLOSURE), time);
                bytecode.map(|bytecode| bytecode.locate(at, &mut catalog.lock()))
            }
        };
        let catalog = &mut *catalog.lock();
        Some(Step::new(
            Some(location.map(|it| catalog.address_of(it)).unwrap_or_else(|| catalog.label(UNREAD))),
            caller,
        ))
    }

    fn part(&mut self, cursor: &Cursor<'_>, frame: &InFile<'_>, time: u64) -> Part {
        let program = &self.codes.functions.heap.program;
        if !program.is(frame.image) {
            return Part::Native;
        } else if program.facts.builtins.as_ref().map_or(frame.is_bare, |it| it.contains(&frame.address)) {
            self.pages.insert(cursor.address() >> PAGE_BITS);
            return Part::Generated(self.builtin(cursor, time));
        }
        let collecting = program.facts.collecting.iter().find(|it| it.0.contains(&frame.address));
        self.collecting = self.collecting.or(collecting.map(|it| it.1));
        Part::Native
    }

    fn finish(&mut self, moment: Moment, _: bool) -> Finish {
        // A worker has a heap of its own, and its pauses stop nothing else.
        let (collecting, is_main) = (self.collecting.take(), moment.task.tid == moment.task.pid);
        Finish { pause: is_main.then(|| self.pauses.see(moment, collecting)).flatten(), ..Finish::default() }
    }
}
