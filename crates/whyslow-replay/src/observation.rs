//! What a collector can see of a target.

use whyslow_binary::arch;
use whyslow_binary::unwind::{Registers, StackCopy};
use whyslow_perf::{Extras, Mapping, Sample, Task};
use whyslow_profile::{Blocker, CallSums, Counts, EventId, HeapFact, MarkKind, Module, Tracing};

/// A thread's state at one moment, enough to unwind it.
#[derive(Clone, Debug, Default)]
pub struct Capture {
    /// The user registers. Missing for a kernel thread or a 32-bit program.
    pub registers: Option<Registers>,
    /// The user stack.
    pub memory: Vec<StackCopy>,
    /// The address in user code, for when there are no registers.
    pub address: Option<u64>,
    /// The kernel's frames, innermost first.
    pub kernel_stack: Vec<u64>,
    /// Whether the thread was in the kernel.
    pub in_kernel: bool,
}

impl From<Sample> for Capture {
    fn from(sample: Sample) -> Self {
        let registers = Registers::from_perf(&sample.registers);
        Self {
            memory: Vec::from_iter(
                registers.map(|registers| StackCopy { start: registers.sp(), bytes: sample.user_stack }),
            ),
            address: (!sample.in_kernel).then_some(sample.address),
            kernel_stack: sample.kernel_stack,
            // A tick that falls while a system call returns, with interrupts off, is taken at the next user instruction.
            in_kernel: sample.in_kernel
                || registers.is_some_and(|registers| arch::is_back_from_system_call(&registers)),
            registers,
        }
    }
}

/// A sample that has its own event and weight.
#[derive(Clone, Debug)]
pub struct Counted {
    /// The event.
    pub event: EventId,
    /// How much of it.
    pub weight: u64,
    /// The CPU.
    pub cpu: Option<u16>,
    /// Where the thread was.
    pub capture: Capture,
    /// What else the kernel has said.
    pub extras: Extras,
}

/// A look at a blocked thread.
#[derive(Clone, Debug)]
pub struct Blocked {
    /// When the look began. It is good only if the thread did not run between then and the observation's time.
    pub since: u64,
    /// The thread's stack.
    pub capture: Capture,
    /// The kind of call. A word's owner and module are filled in later.
    pub blocker: Blocker,
    /// The tid that a word's memory names, in the numbers of the target's own pid namespace.
    pub owner: Option<u32>,
    /// The system call's name.
    pub call: &'static str,
    /// The file, pipe or socket.
    pub object: Option<String>,
}

/// What the scheduler has counted for a thread since the last account.
#[derive(Clone, Debug, Default)]
pub struct Account {
    /// Time on a CPU.
    pub running: u64,
    /// Time waiting for one.
    pub queued: u64,
    /// Times that it went to sleep.
    pub voluntary: u32,
    /// Times that it was preempted.
    pub forced: u32,
    /// When it was last seen not to have run since that account.
    pub rested_until: u64,
    /// What it is blocked on now, if it is.
    pub blocked: Option<Blocked>,
}

/// Where blocks come from, as the reader of the agent knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The number of a [`Heap::Stack`].
    pub stack: u64,
    /// As in the model.
    pub size_class: u8,
    /// Whether they are anonymous mappings.
    pub is_mapping: bool,
}

/// A fact about blocks.
#[derive(Clone, Copy, Debug)]
pub struct HeapNews {
    /// When, on the observations' clock.
    pub time: u64,
    /// Whose blocks.
    pub origin: Origin,
    /// What.
    pub fact: HeapFact,
}

/// What the agent has told.
#[derive(Clone, Debug)]
pub enum Heap {
    /// It is in the process.
    Hello,
    /// The thread has allocated from a new stack.
    Stack {
        /// What later news calls it.
        number: u64,
        /// Its return addresses, innermost first.
        addresses: Vec<u64>,
        /// Whether they reach the thread's first frame.
        is_complete: bool,
    },
    /// A stretch of the process's life has ended.
    Stretch {
        /// What was learnt in it.
        news: Vec<HeapNews>,
        /// The bytes that are live now.
        live: u64,
        /// The most that were in the stretch.
        highest: u64,
        /// The process's resident memory.
        resident: Option<u64>,
        /// Whether it was the last of this heap.
        has_ended: bool,
    },
}

/// One thread's spans or frames of one name, in one window. Times are on the observations' clock.
#[derive(Clone, Debug)]
pub struct Marked {
    /// The name.
    pub name: std::sync::Arc<str>,
    /// Whether they are frames.
    pub is_frame: bool,
    /// All of them.
    pub sums: CallSums,
    /// The longest: each one's kind, start and length.
    pub longest: Vec<(MarkKind, u64, u64)>,
}

/// What the tracer has to tell.
#[derive(Clone, Debug)]
pub enum Traced {
    /// The functions that have the next numbers, which start at 1.
    Functions(Vec<(Module, String)>),
    /// New stubs: each one's address in the agent's file, and the return address that it stands for.
    Stubs(Vec<(u64, u64)>),
    /// The thread's calls in the window that began at this time, by function. Their times are on the observations' clock.
    Window(u64, Vec<(u32, CallSums)>),
    /// What is being traced.
    State(Tracing),
    /// The thread's own marks in the window that began at this time.
    Marked(u64, Vec<Marked>),
}

/// What was seen.
#[derive(Clone, Debug)]
pub enum What {
    /// A thread was found that is already running. Its process is a child of `parent`.
    Found {
        /// The thread's name.
        name: Box<[u8]>,
        /// The parent's pid.
        parent: u32,
    },
    /// The thread was created by this one.
    Fork(Task),
    /// The process started to run the program of this name.
    Exec(Box<[u8]>),
    /// The thread was given this name.
    Name(Box<[u8]>),
    /// The thread ended.
    Exit,
    /// The process mapped code.
    Map(Box<Mapping>),
    /// These are all of the process's executable mappings.
    Maps(Vec<Mapping>),
    /// The thread got this CPU.
    SwitchIn(u16),
    /// The thread left its CPU.
    SwitchOut {
        /// Whether it could have run on.
        preempted: bool,
    },
    /// The thread is blocked.
    Blocked(Box<Blocked>),
    /// In all its life, the thread has waited this long for a CPU.
    Queued(u64),
    /// Where switches cannot be seen: what the thread has done.
    Account(Box<Account>),
    /// The thread has this tid in its own pid namespace.
    InnerTid(u32),
    /// The agent has told something.
    Heap(Box<Heap>),
    /// The tracer has told something.
    Traced(Box<Traced>),
    /// A managed runtime has told something.
    Runtime(Box<whyslow_runtimes::News>),
    /// The kernel has counted this much for the process.
    Usage(Counts),
    /// The target can use this many cores.
    UsableCores(f64),
    /// The timer fired on this CPU.
    Tick(u16, Box<Capture>),
    /// Any other event fired.
    Counted(Box<Counted>),
    /// The thread took a page fault: one of [`FAULTS_PER_SAMPLE`](crate::FAULTS_PER_SAMPLE).
    Fault(Box<Capture>),
    /// The thread was stopped to be sampled, having used this many periods of CPU time since the last stop.
    Stop(u32, Box<Capture>),
    /// The target has ended, and it and its descendants used this much CPU time, some of it in threads never seen.
    FamilyTime(u64),
    /// Samples on this CPU were dropped since its last one: this many, or 0 if the count comes later.
    LostSamples(u16, u64),
    /// This many records of mappings, threads and switches were dropped.
    LostRecords(u64),
    /// Something for the reader of the report.
    Note(String),
}

/// Something seen of one thread, at one time.
#[derive(Clone, Debug)]
pub struct Observation {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The thread, where it concerns one.
    pub task: Task,
    /// What was seen.
    pub what: What,
}

impl Observation {
    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        let stack = match &self.what {
            What::Tick(_, capture) | What::Fault(capture) | What::Stop(_, capture) => &capture.memory[..],
            What::Counted(counted) => &counted.capture.memory[..],
            What::Blocked(blocked) => &blocked.capture.memory[..],
            What::Account(account) => account.blocked.as_ref().map_or(&[][..], |blocked| &blocked.capture.memory),
            _ => &[],
        };
        size_of::<Self>() + stack.iter().map(|copy| copy.bytes.capacity()).sum::<usize>()
    }
}
