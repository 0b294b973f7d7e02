//! Copies what is still needed of a profile into a new builder, under new ids.

use whyslow_profile::{
    Blocker, Builder, Clue, Collection, Nanos, Operand, Process, ProcessId, Profile, Role, Sample, Span, StackId,
    Table, Thread, ThreadId, Usage, Wait, WaitId,
};

/// Some notes name a process, so there is no end to them. Nobody reads more than this.
const MAX_NOTES: usize = 16;

pub(crate) struct Mover<'a> {
    old: &'a Profile,
    new: Builder,
    stacks: Table<StackId, Option<StackId>>,
    processes: Table<ProcessId, Option<ProcessId>>,
    threads: Table<ThreadId, Option<ThreadId>>,
    waits: Table<WaitId, Option<WaitId>>,
}

impl<'a> Mover<'a> {
    /// Modules keep their ids, which address spaces and the names already found depend on.
    pub(crate) fn new(old: &'a Profile, mut new: Builder) -> Self {
        for module in old.modules.values() {
            new.module(module.clone());
        }
        old.roles.iter().filter(|role| !matches!(role, Role::Thread(..))).for_each(|role| new.role(role.clone()));
        old.notes.iter().take(MAX_NOTES).for_each(|note| new.note(note.clone()));
        Self {
            old,
            new,
            stacks: Table::filled(old.stacks.count(), None),
            processes: old.processes.map(|_| None),
            threads: old.threads.map(|_| None),
            waits: old.waits.map(|_| None),
        }
    }

    pub(crate) fn finish(mut self) -> Builder {
        for role in &self.old.roles {
            if let &Role::Thread(thread, duty) = role {
                self.threads[thread].into_iter().for_each(|thread| self.new.role(Role::Thread(thread, duty)));
            }
        }
        self.new
    }

    pub(crate) fn stack(&mut self, stack: StackId) -> StackId {
        let (mut unmoved, mut at) = (Vec::new(), stack);
        while let (None, Some((caller, frame))) = (self.stacks[at], self.old.stacks.split(at)) {
            unmoved.push((at, frame));
            at = caller;
        }
        // A root has the same id in every profile.
        unmoved.into_iter().rev().fold(self.stacks[at].unwrap_or(at), |caller, (old, frame)| {
            let frame = self.new.frame(self.old.frames[frame].clone());
            *self.stacks[old].insert(self.new.call(caller, frame))
        })
    }

    /// Parents are left behind: a chain of them can be as long as the run.
    pub(crate) fn process(&mut self, id: ProcessId) -> ProcessId {
        *self.processes[id]
            .get_or_insert_with(|| self.new.process(Process { parent: None, ..self.old.processes[id].clone() }))
    }

    pub(crate) fn thread(&mut self, id: ThreadId) -> ThreadId {
        let old = &self.old.threads[id];
        let process = self.process(old.process);
        *self.threads[id].get_or_insert_with(|| self.new.thread(Thread { process, ..old.clone() }))
    }

    pub(crate) fn wait(&mut self, id: WaitId) -> WaitId {
        if let Some(moved) = self.waits[id] {
            return moved;
        }
        let old = &self.old.waits[id];
        let mut wait = Wait { stack: self.stack(old.stack), ..old.clone() };
        if let Blocker::Word(word) = &mut wait.blocker {
            word.owner = word.owner.map(|owner| self.thread(owner));
        }
        *self.waits[id].insert(self.new.wait(wait))
    }

    /// Copies all that happened from `start` on.
    pub(crate) fn events_from(&mut self, start: Nanos) {
        let old = self.old;
        for (thread, spans) in old.spans.iter() {
            for span in spans.iter().filter(|span| span.end() > start) {
                let span = Span { wait: span.wait.map(|wait| self.wait(wait)), ..span.clip(&(start..Nanos::MAX)) };
                let thread = self.thread(thread);
                self.new.span(thread, span);
            }
        }
        for sample in old.samples.iter().filter(|sample| sample.time >= start) {
            let sample = Sample { thread: self.thread(sample.thread), stack: self.stack(sample.stack), ..*sample };
            self.new.sample(sample);
        }
        for operand in old.operands.iter().filter(|operand| operand.time >= start) {
            let operand = Operand { thread: self.thread(operand.thread), ..*operand };
            self.new.operand(operand);
        }
        for clue in old.clues.iter().filter(|clue| clue.time >= start) {
            let clue = Clue { thread: self.thread(clue.thread), stack: self.stack(clue.stack), ..*clue };
            self.new.clue(clue);
        }
        for collection in old.collections.iter().filter(|it| it.pause.start >= start) {
            let collection = Collection { process: self.process(collection.process), ..collection.clone() };
            self.new.collection(collection);
        }
        for usage in old.usage.iter().filter(|usage| usage.time >= start) {
            let usage = Usage { process: self.process(usage.process), ..*usage };
            self.new.usage(usage);
        }
    }
}
