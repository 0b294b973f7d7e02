//! One thread's files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicI64, Ordering};

use whyslow_perf::Task;

/// `status` is the longest of the files, at 1.5 KB. Only a process in a thousand groups has more.
const BUFFER_BYTES: usize = 8 << 10;

/// The scheduler's account of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Schedule {
    /// Time on a CPU. For a running thread it is as old as the last scheduler tick.
    pub(crate) running: u64,
    /// Time spent waiting for a CPU, up to when it last got one.
    pub(crate) queued: u64,
    /// How many times it has got one.
    pub(crate) turns: u64,
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// It has a CPU, or wants one.
    Running,
    Blocked(Sleeper),
}

/// Where a thread is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sleeper {
    /// The system call's number and arguments. A thread can also block in a page fault, or be stopped.
    pub(crate) call: Option<(i64, [u64; 6])>,
    pub(crate) sp: u64,
    pub(crate) pc: u64,
}

/// How many times a thread has left its CPU.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Switches {
    pub(crate) voluntary: u64,
    pub(crate) forced: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub(crate) name: Box<[u8]>,
    pub(crate) state: u8,
    pub(crate) pid: u32,
    pub(crate) parent: u32,
    /// The thread that traces it, or 0.
    pub(crate) tracer: u32,
    pub(crate) switches: Switches,
    /// How many its process has, with a first one that has ended.
    pub(crate) threads: u32,
    has_memory: bool,
    /// Its tid in its own pid namespace, if that is not ours.
    pub(crate) inner_tid: Option<u32>,
}

impl Status {
    pub(crate) fn read(tid: u32) -> Option<Self> {
        read_with(&File::open(format!("/proc/{tid}/status")).ok()?, Self::parse)
    }

    fn parse(text: &[u8]) -> Option<Self> {
        fn number<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
            str::from_utf8(value).ok()?.parse().ok()
        }
        let mut status = Self::default();
        for line in text.split(|&byte| byte == b'\n') {
            let mut fields = line.splitn(2, |&byte| byte == b'\t');
            match (fields.next()?, fields.next().unwrap_or_default()) {
                (b"Name:", value) => status.name = value.into(),
                (b"State:", value) => status.state = *value.first()?,
                (b"Tgid:", value) => status.pid = number(value)?,
                (b"PPid:", value) => status.parent = number(value)?,
                (b"NSpid:", value) => {
                    status.inner_tid = value.split(|&byte| byte == b'\t').skip(1).last().and_then(number)
                }
                (b"Threads:", value) => status.threads = number(value)?,
                (b"VmSize:", _) => status.has_memory = true,
                (b"TracerPid:", value) => status.tracer = number(value)?,
                (b"voluntary_ctxt_switches:", value) => status.switches.voluntary = number(value)?,
                (b"nonvoluntary_ctxt_switches:", value) => status.switches.forced = number(value)?,
                _ => {}
            }
        }
        (status.pid != 0).then_some(status)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }
}

fn read_with<T>(file: &File, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut buffer = [0; BUFFER_BYTES];
    let length = file.read_at(&mut buffer, 0).ok()?;
    parse(&buffer[..length])
}

fn parse_schedule(text: &[u8]) -> Option<Schedule> {
    let mut numbers = str::from_utf8(text).ok()?.split_ascii_whitespace().map(|number| number.parse().ok());
    Some(Schedule { running: numbers.next()??, queued: numbers.next()??, turns: numbers.next()?? })
}

/// `running`, or the call's number (-1 for none), its six arguments if there is one, the sp and the pc.
fn parse_activity(text: &[u8]) -> Option<Activity> {
    let mut fields = str::from_utf8(text).ok()?.split_ascii_whitespace();
    let number: i64 = match fields.next()? {
        "running" => return Some(Activity::Running),
        number => number.parse().ok()?,
    };
    let mut next = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
    let call = if number < 0 { None } else { Some((number, [next()?, next()?, next()?, next()?, next()?, next()?])) };
    Some(Activity::Blocked(Sleeper { call, sp: next()?, pc: next()? }))
}

/// How many more files may be kept open. The limit is the process's, so the count is too.
static SPARE_FILES: AtomicI64 = AtomicI64::new(0);

/// A file that is kept open while descriptors last: opening it costs more than reading it.
struct KeptFile {
    name: &'static str,
    file: Option<File>,
}

impl KeptFile {
    fn new(name: &'static str) -> Self {
        Self { name, file: None }
    }

    fn read<T>(&mut self, task: Task, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        if let Some(file) = &self.file {
            return read_with(file, parse);
        }
        let file = File::open(format!("/proc/{}/task/{}/{}", task.pid, task.tid, self.name)).ok()?;
        let parsed = read_with(&file, parse);
        if SPARE_FILES.load(Ordering::Relaxed) > 0 {
            SPARE_FILES.fetch_sub(1, Ordering::Relaxed);
            self.file = Some(file);
        }
        parsed
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        SPARE_FILES.fetch_add(self.file.is_some().into(), Ordering::Relaxed);
    }
}

/// Reads a thread's files. Each read gives `None` once the thread is gone, or where it is not allowed.
pub(crate) struct ThreadFiles {
    pub(crate) task: Task,
    schedule: KeptFile,
    activity: KeptFile,
    status: KeptFile,
    sizes: KeptFile,
}

impl ThreadFiles {
    /// Says how many descriptors all threads' files may use together.
    pub(crate) fn allow_open(count: u64) {
        SPARE_FILES.store(count.min(1 << 20) as i64, Ordering::Relaxed);
    }

    pub(crate) fn new(task: Task) -> Self {
        let [schedule, activity, status, sizes] = ["schedstat", "syscall", "status", "statm"].map(KeptFile::new);
        Self { task, schedule, activity, status, sizes }
    }

    pub(crate) fn schedule(&mut self) -> Option<Schedule> {
        self.schedule.read(self.task, parse_schedule)
    }

    pub(crate) fn activity(&mut self) -> Option<Activity> {
        self.activity.read(self.task, parse_activity)
    }

    pub(crate) fn status(&mut self) -> Option<Status> {
        self.status.read(self.task, Status::parse)
    }

    /// Whether we may not look into the thread. A process that is exiting is unreadable too, but has no memory left.
    pub(crate) fn is_forbidden(&mut self) -> bool {
        self.activity().is_none() && self.status().is_some_and(|status| status.has_memory)
    }

    /// Pages that the process has mapped, other than data and stacks. Loading or unloading code changes it.
    pub(crate) fn fixed_pages(&mut self) -> Option<u64> {
        self.sizes.read(self.task, |text| {
            let mut numbers = str::from_utf8(text).ok()?.split(' ').map(|number| number.parse::<u64>().ok());
            numbers.next()??.checked_sub(numbers.nth(4)??)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_forms_of_the_syscall_file_are_read() {
        assert_eq!(parse_activity(b"running\n"), Some(Activity::Running));
        assert_eq!(
            parse_activity(b"-1 0x7f0 0x400\n"),
            Some(Activity::Blocked(Sleeper { call: None, sp: 0x7f0, pc: 0x400 }))
        );
        assert_eq!(
            parse_activity(b"202 0x1 0x2 0x3 0x4 0x5 0x6 0x7f0 0x400\n"),
            Some(Activity::Blocked(Sleeper { call: Some((202, [1, 2, 3, 4, 5, 6])), sp: 0x7f0, pc: 0x400 }))
        );
    }
}
