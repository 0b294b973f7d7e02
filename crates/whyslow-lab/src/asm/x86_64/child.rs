//! Runs generated code in a child process, where it can fault or spin without harm.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ops::Range;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use super::harness::Program;
use super::layout::{self, Control, Ending, Layout};
use super::values::Values;
use crate::asm::Error;
use crate::samples::Sample;

/// Long beside reading the clock, and short enough that most samples see no interrupt.
const SAMPLE_TIME: Duration = Duration::from_micros(30);
/// A round takes 20 ns at the least, so only a stopped clock would ask for more.
const MOST_ROUNDS: u64 = 1 << 12;
/// Slow instructions get fewer samples than there is room for.
const SAMPLING_TIME: Duration = Duration::from_millis(800);
/// A child that has used this much CPU time is taken never to end. A busy machine does not bring that nearer.
const CPU_SECONDS: u64 = 3;
/// Rounds to nearest, with every exception masked and none seen yet.
const DEFAULT_MXCSR: u32 = 0x1f80;

pub struct Run {
    /// Each has the time of one pass.
    pub samples: Vec<Sample>,
    pub ending: Ending,
}

/// Memory with the parts that [`layout`] names, shared with the child.
pub struct Arena(*mut u8);

impl Arena {
    pub fn new() -> Result<Self, Error> {
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
        // SAFETY: a new mapping, at an address of the kernel's choice, aliases nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), layout::SIZE, libc::PROT_NONE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::System("map memory for the instructions", Errno::last()));
        }
        let arena = Self(start.cast());
        for part in [layout::CODE, layout::CONTROL, layout::STACK, layout::SCRATCH] {
            arena.protect(part, libc::PROT_READ | libc::PROT_WRITE)?;
        }
        Ok(arena)
    }

    pub fn layout(&self) -> Layout {
        Layout(self.0.expose_provenance())
    }

    fn at<T>(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset).cast()
    }

    fn protect(&self, part: Range<usize>, access: i32) -> Result<(), Error> {
        // SAFETY: the parts lie within our mapping, to which there are no references.
        let result = unsafe { libc::mprotect(self.at(part.start), part.len(), access) };
        Errno::result(result).map(drop).map_err(|errno| Error::System("prepare memory for the instructions", errno))
    }

    pub fn run(self, program: &Program, values: &Values) -> Result<Run, Error> {
        if program.code.len() > layout::CODE.len() {
            return Err(Error::Snippet("the instructions are too long".into()));
        }
        let (control, slots) = (self.at::<Control>(layout::CONTROL.start), self.layout().slots(values));
        const { assert!(size_of::<Control>() <= layout::CONTROL.end - layout::CONTROL.start) };
        // SAFETY: both parts are writable, aligned to pages, and were just checked to be large enough.
        unsafe {
            self.at::<u8>(layout::CODE.start).copy_from(program.code.as_ptr(), program.code.len());
            (*control).vectors = values.vectors.map(|word| [word; 8]);
            (*control).clean_mxcsr = DEFAULT_MXCSR;
        }
        self.protect(layout::CODE, libc::PROT_READ | libc::PROT_EXEC)?;
        // SAFETY: the child allocates nothing and takes no lock, so other threads' state is of no concern to it.
        let child = match unsafe { fork() }.map_err(|errno| Error::System("start a process", errno))? {
            ForkResult::Parent { child } => child,
            // SAFETY: this is the child, the code is in place, and `_exit` runs none of the parent's destructors.
            ForkResult::Child => unsafe {
                confine();
                self.sample(program, &slots);
                libc::_exit(0)
            },
        };
        loop {
            match waitpid(child, None) {
                Err(Errno::EINTR) => {}
                Ok(WaitStatus::Signaled(_, signal, _)) => return Err(Error::Fault(signal)),
                Ok(_) => break,
                Err(errno) => return Err(Error::System("wait for the measuring process", errno)),
            }
        }
        // SAFETY: the child has ended, and whatever it left is a valid `Control`.
        let control = unsafe { control.read() };
        Ok(Run { samples: control.samples.into_iter().take(control.sample_count).collect(), ending: control.ending })
    }

    /// # Safety
    ///
    /// `program` must be in place. It may overwrite anything, so the process must exist for this alone.
    unsafe fn sample(&self, program: &Program, slots: &[u64]) {
        let time = |entry: usize, rounds: u64| {
            // SAFETY: the slots lie within the scratch part, and both entries are functions of this type.
            let function = unsafe {
                self.at::<u64>(layout::SLOTS).copy_from(slots.as_ptr(), slots.len());
                std::mem::transmute::<*mut u8, extern "sysv64" fn(u64)>(self.at(layout::CODE.start + entry))
            };
            let start = Instant::now();
            function(rounds);
            start.elapsed()
        };
        let least = |tries, entry, rounds| (0..tries).map(|_| time(entry, rounds)).min().unwrap_or_default();
        let overhead = least(100, program.empty_entry, 1);
        let mut rounds = 1;
        while rounds < MOST_ROUNDS && least(3, 0, rounds) < SAMPLE_TIME + overhead {
            rounds *= 2;
        }
        let passes = rounds as f64 * program.passes_per_round as f64;
        let (control, start) = (self.at::<Control>(layout::CONTROL.start), Instant::now());
        for count in (0..layout::MOST_SAMPLES).take_while(|_| start.elapsed() < SAMPLING_TIME) {
            let Ok(sample) = Sample::take(|| {
                Ok::<_, Infallible>(time(0, rounds).saturating_sub(overhead).as_nanos() as f64 / passes)
            });
            // SAFETY: the control part is writable, and the parent does not look until we have ended.
            unsafe { ((*control).samples[count], (*control).sample_count) = (sample, count + 1) };
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing refers to it.
        unsafe { libc::munmap(self.0.cast(), layout::SIZE) };
    }
}

/// Makes faults and endless loops end this process, with no core dump. A limit that cannot be set is lower already.
fn confine() {
    for fault in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGXCPU] {
        // SAFETY: the default action runs none of our code.
        let _ = unsafe { signal(fault, SigHandler::SigDfl) };
    }
    let _ = SigSet::empty().thread_set_mask();
    let _ = nix::sys::prctl::set_dumpable(false);
    let _ = setrlimit(Resource::RLIMIT_CPU, CPU_SECONDS, CPU_SECONDS + 1);
    let _ = crate::cpus::stay();
}
