//! What the writers are given: the part of a profile that the filters keep.

use std::collections::BTreeMap;
use std::ops::Range;

use whyslow_profile::{Frame, Id, Names, Nanos, Profile, StackId, ThreadId, Unit};

/// Some weight on a stack.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Whose.
    pub thread: ThreadId,
    /// From when.
    pub time: Nanos,
    /// Where.
    pub stack: StackId,
    /// How much.
    pub weight: u64,
    /// From how many samples.
    pub samples: u64,
}

/// Something on a timeline that has no stack.
pub struct Stretch {
    /// The kind of thing: it names the track.
    pub track: &'static str,
    /// The process.
    pub pid: u32,
    /// The thread, if it is one thread's.
    pub tid: Option<u32>,
    /// When.
    pub times: Range<Nanos>,
    /// What.
    pub name: String,
}

/// See the module.
pub struct Export<'a> {
    /// The profile.
    pub profile: &'a Profile,
    /// Its functions and lines.
    pub names: &'a Names<'a>,
    /// What the weights are of.
    pub measure: String,
    /// Their unit.
    pub unit: Unit,
    /// In any order.
    pub entries: Vec<Entry>,
    /// For a format that has a timeline.
    pub stretches: Vec<Stretch>,
}

/// A line of a function, or the mark that a stack is not whole.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) function: &'a str,
    /// A number for the function.
    pub(crate) function_number: usize,
    pub(crate) module: Option<usize>,
    pub(crate) file: Option<&'a str>,
    pub(crate) line: Option<u32>,
}

const MARKS: [&str; 2] = [Frame::CUT, Frame::GUESSED];

impl<'a> Export<'a> {
    pub(crate) fn title(&self) -> String {
        self.profile.meta.command.join(" ")
    }

    pub(crate) fn module(&self, number: usize) -> String {
        String::from_utf8_lossy(&self.profile.modules[Id::at(number)].path).into_owned()
    }

    /// The numbers of a stack's places, from the outermost.
    pub(crate) fn path(&self, stack: StackId) -> Vec<usize> {
        let mark = self.names.root_marker(stack).and_then(|mark| MARKS.iter().position(|&it| it == mark));
        let mut path = Vec::from_iter(self.names.outward(stack).map(|site| MARKS.len() + site.index()).chain(mark));
        path.reverse();
        path
    }

    pub(crate) fn place(&self, number: usize) -> Place<'a> {
        let Some(site) = number.checked_sub(MARKS.len()).map(Id::at) else {
            return Place { function: MARKS[number], function_number: number, module: None, file: None, line: None };
        };
        let (name, site) = (self.names.name(site), self.names.sites[site]);
        let (function_number, module) = (MARKS.len() + site.name.index(), name.module.map(Id::index));
        Place { function: &name.function, function_number, module, file: site.file, line: site.line }
    }

    /// Each thread's entries, in order of time.
    pub(crate) fn by_thread(&self) -> BTreeMap<ThreadId, Vec<Entry>> {
        let mut all: BTreeMap<ThreadId, Vec<Entry>> = BTreeMap::new();
        self.entries.iter().for_each(|entry| all.entry(entry.thread).or_default().push(*entry));
        all.values_mut().for_each(|entries| entries.sort_by_key(|entry| entry.time));
        all
    }

    /// The weight and the samples for each key.
    pub(crate) fn sums<K: Ord>(&self, key: impl Fn(&Entry) -> K) -> BTreeMap<K, (u64, u64)> {
        let mut sums: BTreeMap<K, (u64, u64)> = BTreeMap::new();
        for entry in &self.entries {
            let sum = sums.entry(key(entry)).or_default();
            *sum = (sum.0 + entry.weight, sum.1 + entry.samples);
        }
        sums
    }

    /// A thread's pid and tid.
    pub(crate) fn task(&self, thread: ThreadId) -> (u32, u32) {
        (self.profile.processes[self.profile.threads[thread].process].pid, self.profile.threads[thread].tid)
    }
}
