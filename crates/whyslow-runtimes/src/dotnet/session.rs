//! Sessions of events with one process, each read by a thread of its own.
//!
//! The runtime sends events up to a tenth of a second late, and one thread's before another's. So they wait here until
//! they are older than that, and are then taken in order.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use whyslow_profile::Shape;

use super::code::Code;
use super::events::{self, Fact};
use super::ipc::{Port, Request};
use super::nettrace::Reader;
use super::pauses::Pauses;
use crate::remote::MILLISECOND;
use crate::sampled::{Sample, Sums};
use crate::{Awaited, News, Told, Wishes, remote};

const LATENESS: u64 = 300 * MILLISECOND;
/// How long a runtime may take to open its socket, and to list its code.
const STARTING: u64 = 2000 * MILLISECOND;
const LISTING: u64 = 10_000 * MILLISECOND;
/// A runtime that samples at random would have done so by then.
const TICKS_WITHOUT_SAMPLES: u64 = 20;
const TURN: Duration = Duration::from_millis(20);

struct Waiting {
    time: u64,
    tid: u64,
    stack: Option<Arc<[u64]>>,
    fact: Fact,
}

/// What the threads of a process's sessions share with the recorder.
pub(super) struct Session {
    pid: u32,
    code: Arc<Mutex<Code>>,
    wants_heap: bool,
    is_launch: bool,
    pub(super) told: Mutex<Vec<Told>>,
    /// Everything before this time is in `told` or `code`.
    pub(super) settled: AtomicU64,
    pub(super) is_ending: AtomicBool,
    waiting: Mutex<Vec<Waiting>>,
}

impl Session {
    pub(super) fn new(pid: u32, since: u64, code: Arc<Mutex<Code>>, wishes: &Wishes) -> Self {
        let (told, is_ending, waiting) = Default::default();
        Self {
            pid,
            code,
            wants_heap: wishes.heap.is_some(),
            is_launch: wishes.is_launch,
            told,
            settled: since.into(),
            is_ending,
            waiting,
        }
    }

    /// Reads a stream to its end, and says how many events it lacks.
    fn read(&self, stream: &UnixStream, is_rundown: bool) -> io::Result<u64> {
        let (mut reader, mut facts, mut samples) = (Reader::new(BufReader::new(stream))?, events::Facts::default(), 0);
        let visit = &mut |header: &_, event: super::nettrace::Event<'_>| {
            let fact = facts.read(header, &event);
            let is_sample = matches!(fact, Some(Fact::Allocated { .. }));
            let fact = fact.filter(|_| self.wants_heap || !is_sample);
            samples += u64::from(is_sample && self.wants_heap);
            if is_sample && samples == TICKS_WITHOUT_SAMPLES && !facts.has_random_samples {
                self.told.lock().push(Told::note("Before .NET 10, objects are sampled at a fixed stride, so the bytes of a regular loop can go to the wrong type and line.".into()));
            }
            let other = fact.and_then(|fact| self.code.lock().learn(fact, event.time, is_rundown));
            self.waiting.lock().extend(other.map(|fact| Waiting {
                time: event.time,
                tid: event.tid,
                stack: event.stack.cloned(),
                fact,
            }));
        };
        loop {
            match reader.next_block(visit) {
                Ok(true) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(error),
                // A process that is killed cuts its stream short.
                _ => return Ok(reader.lost),
            }
        }
    }

    fn release(&self, before: u64, pauses: &mut Pauses) {
        let mut due: Vec<Waiting> = self.waiting.lock().extract_if(.., |it| it.time < before).collect();
        due.sort_by_key(|it| it.time);
        let (mut told, mut sums) = (Vec::new(), Sums::default());
        for Waiting { time, tid, stack, fact } in due {
            told.extend(pauses.follow(time, tid, &fact).map(|pause| Told::of_process(time, News::Paused(pause))));
            let tid = tid as u32;
            match fact {
                Fact::Allocated { name, bytes, size } => {
                    // The runtime walks no further than this.
                    const DEEPEST: usize = 100;
                    let stack = self.code.lock().resolve(stack.as_deref().unwrap_or_default(), time);
                    let is_complete = (1..DEEPEST).contains(&stack.len());
                    sums.allocate(&Sample::new(time, tid, stack.into(), is_complete, &name, size).standing_for(bytes));
                }
                Fact::Contending(address, owner) => {
                    let owner = Some(owner as u32).filter(|&owner| owner != 0);
                    let lock = Awaited::Object { shape: Shape::Lock, address, name: None, owner, timed: false };
                    told.push(Told { time, tid, news: News::Awaits(Some(lock)) });
                }
                Fact::Entered => told.push(Told { time, tid, news: News::Awaits(None) }),
                _ => {}
            }
        }
        sums.take(&mut told);
        self.told.lock().extend(told);
        self.settled.fetch_max(before, Release);
    }

    fn connect(&self) -> io::Result<(Port, UnixStream, u64)> {
        let (port, deadline) = (Port::of(self.pid).ok_or(io::ErrorKind::NotFound)?, remote::now() + STARTING);
        let keywords = events::KEYWORDS | if self.wants_heap { events::RANDOM_SAMPLES } else { 0 };
        loop {
            match port.start(Request { keywords, stacks: self.wants_heap, rundown: false }) {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
                        && remote::now() < deadline
                        && !self.is_ending.load(Acquire) =>
                {
                    thread::sleep(Duration::from_millis(2));
                }
                started => return started.map(|(stream, session)| (port, stream, session)),
            }
        }
    }

    /// Has the runtime list the code that it had before we came.
    fn list_code(&self, port: &Port) -> io::Result<u64> {
        // That would hold up a runtime that is starting, and is seldom needed there.
        let deadline = remote::now() + if self.is_launch { LATENESS } else { 0 };
        while self.code.lock().is_from_start().is_none() && remote::now() < deadline {
            thread::sleep(TURN);
        }
        if self.code.lock().is_from_start() == Some(true) {
            return Ok(0);
        }
        let (stream, session) = port.start(Request { keywords: 0x8, stacks: false, rundown: true })?;
        stream.set_read_timeout(Some(Duration::from_nanos(LISTING)))?;
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || port.stop(session))?;
            self.read(&stream, true)
        })
    }

    /// Says how many events were lost.
    fn follow(&self) -> io::Result<u64> {
        let (port, stream, session) = self.connect()?;
        let outcome = |thread: ScopedJoinHandle<'_, io::Result<u64>>| thread.join().unwrap_or(Ok(0));
        thread::scope(|scope| {
            let reader = thread::Builder::new().spawn_scoped(scope, || self.read(&stream, false))?;
            let (listed, mut pauses) = (self.list_code(&port), Pauses::default());
            while !reader.is_finished() && !self.is_ending.load(Acquire) {
                self.release(remote::now().saturating_sub(LATENESS), &mut pauses);
                thread::park_timeout(TURN);
            }
            if !reader.is_finished() {
                let _ = port.stop(session);
            }
            // What has been sent can still be read.
            let _ = stream.shutdown(Shutdown::Read);
            let lost = outcome(reader);
            self.release(u64::MAX, &mut pauses);
            Ok(lost? + listed.unwrap_or(0))
        })
    }

    pub(super) fn run(&self) {
        let note = match self.follow() {
            Ok(0) => None,
            Ok(lost) => Some(format!(
                "{lost} of .NET's events were lost, so some names, pauses or allocations are missing. Leave whyslow a free core."
            )),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(
                "A .NET process is shown by its native frames alone: it has no diagnostics socket. Run it without \
                 DOTNET_EnableDiagnostics=0, and with a TMPDIR that it can write to."
                    .into(),
            ),
            Err(error) => Some(format!("A .NET process is shown by its native frames alone: {error}.")),
        };
        self.told.lock().extend(note.map(Told::note));
        self.settled.store(u64::MAX, Relaxed);
    }
}
