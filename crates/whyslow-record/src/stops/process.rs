//! Keeps up with one process's mappings, which nothing reports here.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use whyslow_binary::host::stack_behind_handler;
use whyslow_binary::unwind::StackCopy;
use whyslow_perf::Task;
use whyslow_replay::{Observation, What};

use crate::clock::{self, MILLISECOND};
use crate::proc::{self, Maps, Status, ThreadFiles};

/// Catches the changes that leave every cheap sign as it was.
const MAX_AGE: u64 = 200 * MILLISECOND;

#[derive(Default)]
pub(super) struct Process {
    pub(super) threads: usize,
    maps: Maps,
    program: Option<Program>,
    fixed_pages: Option<u64>,
    read_at: u64,
    /// How long the last reading took. Some processes have 50,000 mappings.
    cost: u64,
}

/// One run of a program.
struct Program {
    file: (u64, u64),
    /// The kernel's auxiliary vector, whose addresses differ at each `exec`. It is unknown until that has ended.
    vector: Option<Vec<u8>>,
}

fn program_of(task: Task) -> Option<Program> {
    const EMPTY_BYTES: usize = 16;
    let file = fs::metadata(format!("/proc/{}/exe", task.tid)).ok()?;
    let vector = fs::read(format!("/proc/{}/auxv", task.tid)).ok().filter(|bytes| bytes.len() > EMPTY_BYTES);
    Some(Program { file: (file.dev(), file.ino()), vector })
}

impl Program {
    fn is(&self, other: &Self) -> bool {
        self.file == other.file && self.vector.as_ref().zip(other.vector.as_ref()).is_none_or(|(a, b)| a == b)
    }
}

impl Process {
    /// Call it before reading the name, so that an `exec` between the two is seen as one.
    pub(super) fn new(task: Task) -> Self {
        Self { program: program_of(task), ..Self::default() }
    }

    /// Forgets the program that it ran before an `exec`.
    pub(super) fn restart(&mut self, task: Task) {
        *self = Self { threads: self.threads, ..Self::new(task) };
    }

    /// Reads the mappings again, unless reading them would then take more than one part in `thrift` of the time.
    fn refresh(&mut self, task: Task, time: u64, thrift: u64, out: &mut Vec<Observation>) -> bool {
        /// Small processes are always read: one that has just started maps something every few microseconds.
        const NEGLIGIBLE: u64 = MILLISECOND / 4;
        let start = clock::now();
        if self.cost > NEGLIGIBLE && start < self.read_at + thrift * self.cost {
            return false;
        }
        // Opening the mappings waits for an `exec` to end, so a new program has its name by then.
        let program = program_of(task);
        let Some(maps) = Maps::read(task.tid) else { return false };
        let is_new_program = self.program.as_ref().is_some_and(|old| program.as_ref().is_none_or(|new| !new.is(old)));
        let first = Task { tid: task.pid, ..task };
        if let Some(status) = is_new_program.then(|| Status::read(task.pid)).flatten() {
            out.push(Observation { time, task: first, what: What::Exec(status.name) });
        }
        if is_new_program || maps.code != self.maps.code {
            out.push(Observation { time, task, what: What::Maps(maps.code.clone()) });
        }
        if is_new_program || self.program.as_ref().is_none_or(|old| old.vector.is_none()) {
            self.program = program;
        }
        (self.maps, self.read_at) = (maps, clock::now());
        self.cost = self.read_at - start;
        true
    }

    /// Reads the mappings if there is any sign that they have changed.
    pub(super) fn keep_up(&mut self, files: &mut ThreadFiles, time: u64, out: &mut Vec<Observation>) {
        let pages = files.fixed_pages();
        if pages != self.fixed_pages && self.refresh(files.task, time, 20, out) {
            self.fixed_pages = pages;
        } else if time > self.read_at + MAX_AGE {
            self.refresh(files.task, time, 500, out);
        }
    }

    /// Reads the mappings if another file has taken the place of the one that we know at `address`.
    pub(super) fn confirm(&mut self, task: Task, address: u64, time: u64, out: &mut Vec<Observation>) {
        let Some(mapping) = self.maps.code_at(address).filter(|mapping| mapping.path.starts_with(b"/")) else { return };
        let link = format!("/proc/{}/map_files/{:x}-{:x}", task.pid, mapping.addresses.start, mapping.addresses.end);
        if fs::read_link(link).is_ok_and(|path| path.as_os_str().as_bytes() != mapping.path) {
            self.refresh(task, time, 0, out);
        }
    }

    /// Copies up to `limit` bytes of the stack of a thread that is not running.
    pub(super) fn copy_stack(
        &mut self,
        task: Task,
        (pc, sp): (u64, u64),
        limit: u64,
        time: u64,
        out: &mut Vec<Observation>,
    ) -> Vec<StackCopy> {
        if self.maps.code_at(pc).is_none() {
            self.refresh(task, time, 5, out);
        }
        let mut copy = |sp| {
            if self.maps.stack_end(sp).is_none() {
                self.refresh(task, time, 5, out);
            }
            let length = self.maps.stack_end(sp).map_or(64 << 10, |end| end - sp);
            proc::copy_memory(task.tid, sp, length.min(limit) as usize)
        };
        let first = copy(sp);
        let second = stack_behind_handler(&first).map(copy);
        [first].into_iter().chain(second).collect()
    }
}
