//! HotSpot. By default it is only read, from outside; allocations and traced calls need the agent in it.

mod agent;
mod blobs;
mod classfile;
mod counters;
mod frames;
mod gc;
mod methods;
pub mod names;
mod objects;
mod routine;
mod sources;
mod structs;
mod stubs;
mod threads;
mod vm;
mod x86_64;

use std::ffi::OsString;
use std::sync::Arc;

use agent::{Host, Session};
use frames::JvmFrames;
use gc::Collectors;
use parking_lot::Mutex;
use structs::{Library, Structs};
use threads::Threads;
use vm::{NotReady, Vm};
use whyslow_perf::Mapping;
use whyslow_profile::Duty;
use x86_64 as arch;

use crate::remote::MILLISECOND;
use crate::remote::{self, Remote};
use crate::{Awaited, Catalog, Due, Kind, News, Runtime, SharedCatalog, Started, Told, Wishes};

/// The module that its generated code is in.
pub const MODULE: &str = "[java]";
const TESTED_VERSIONS: [u32; 3] = [17, 21, 25];
/// The flag that makes the compilers describe every instruction, and not only those at which a thread can be stopped.
const FULL_LINE_TABLES: &str = "DebugNonSafepoints";

/// A library that is loaded may never be used to create a VM.
const EAGER: u64 = 2000 * MILLISECOND;
/// While collections are frequent, the counters are read often enough to tell them apart.
const BUSY: u64 = 200 * MILLISECOND;

pub(crate) struct Jvms {
    wishes: Wishes,
    catalog: SharedCatalog,
    host: Option<Arc<Host>>,
}

impl Jvms {
    pub(crate) fn new(wishes: &Wishes) -> Self {
        let catalog = Catalog::shared(MODULE, names::LIBRARY);
        Self { wishes: wishes.clone(), host: Host::new(wishes, &catalog).map(Arc::new), catalog }
    }
}

impl Kind for Jvms {
    fn environment(&self) -> Vec<(OsString, OsString)> {
        Vec::from_iter(self.host.as_ref().map(|host| host.variable()))
    }

    fn recognise(&mut self, pid: u32, mapping: &Mapping, time: u64) -> Option<Box<dyn Runtime>> {
        let directory = mapping.file().strip_suffix(b"/libjvm.so")?;
        // The library is in `lib/server` under the JDK's home.
        let home = directory.rsplitn(3, |&byte| byte == b'/').last()?;
        let state = match open(pid, mapping, !self.wishes.is_passive) {
            Ok((library, remote)) => State::Starting(Box::new(library), remote, None),
            Err(why) => State::Failed(Some(why)),
        };
        self.host.iter().for_each(Host::serve);
        let (wishes, catalog, host) = (self.wishes.clone(), self.catalog.clone(), self.host.clone());
        Some(Box::new(Jvm { pid, since: time, home: [home, b"/"].concat(), wishes, catalog, host, state }))
    }
}

fn open(pid: u32, mapping: &Mapping, writable: bool) -> Result<(Library, Remote), String> {
    let remote = Remote::open(pid, writable).map_err(|error| {
        format!(
            "its memory cannot be read ({error}). Launch it with whyslow, or: sudo sysctl kernel.yama.ptrace_scope=0"
        )
    })?;
    let library = || {
        let image = remote::mapped_image(pid, mapping)?;
        Some(Library { bias: image.bias(&mapping.addresses, mapping.file_offset)?, image })
    };
    let library = library().ok_or("its libjvm.so has been replaced since it started. Restart it")?;
    library.symbol("gHotSpotVMStructs").ok_or("it is not HotSpot")?;
    Ok((library, remote))
}

enum State {
    Starting(Box<Library>, Remote, Option<Structs>),
    Running(Box<Running>),
    /// With the reason, until that has been told.
    Failed(Option<String>),
}

struct Running {
    vm: Arc<Vm>,
    /// Whether the VM was found before it had compiled anything.
    is_from_start: bool,
    /// Whether we have turned full line tables on.
    has_set_flag: bool,
    /// These two are there once the VM has started.
    threads: Option<Threads>,
    collectors: Option<Collectors>,
    last_pause: u64,
    agent: Option<Session>,
}

struct Jvm {
    pid: u32,
    since: u64,
    home: Vec<u8>,
    wishes: Wishes,
    catalog: SharedCatalog,
    host: Option<Arc<Host>>,
    state: State,
}

/// Turns full line tables on, unless the user has chosen. The flag changes no code that is generated.
fn ask_for_line_tables(vm: &Vm) -> Option<()> {
    const ORIGIN: u32 = 0xf;
    let flag = vm.flag(FULL_LINE_TABLES).filter(|_| !vm.is_on(FULL_LINE_TABLES))?;
    vm.remote.u32(flag.origin).filter(|origin| origin & ORIGIN == 0)?;
    vm.remote.write(flag.value, &[1])
}

impl Jvm {
    fn run(&self, vm: Vm, out: &mut Vec<Told>) -> State {
        let vm = Arc::new(vm);
        let is_young =
            remote::started(self.pid).and_then(|start| start.elapsed().ok()).is_some_and(|age| age.as_secs() < 2);
        let is_from_start = self.wishes.is_launch
            || is_young
                && counters::Counters::new(&vm)
                    .is_some_and(|mut it| it.number("sun.rt.createVmEndTime").unwrap_or(0) == 0);
        let was_on = vm.is_on(FULL_LINE_TABLES);
        let has_set_flag = !self.wishes.is_passive && ask_for_line_tables(&vm).is_some();
        let has_coarse_code = !(was_on || has_set_flag && is_from_start);
        let version = vm.version;
        match JvmFrames::new(&vm, self.catalog.clone(), has_coarse_code) {
            Some(frames) => {
                let (catalog, frames, homes) = (self.catalog.clone(), Arc::new(Mutex::new(frames)), vec![self.home.clone()]);
                out.push(Told::of_process(self.since, News::Started(Started { catalog, frames, homes, reports_heap: true })));
                out.extend((!TESTED_VERSIONS.contains(&version)).then(|| {
                    Told::note(format!("whyslow has been checked with JDK 17, 21 and 25, and this is {version}: some Java frames or locks may be missing."))
                }));
            }
            None => out.push(Told::note(format!(
                "Java frames have no names: JDK {version} keeps its code in a way that whyslow does not know. Use JDK 17, 21 or 25."
            ))),
        }
        // The launcher's first thread only waits for the one that runs `main`.
        let program = std::fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
        if program.as_os_str().as_encoded_bytes().starts_with(&self.home) {
            out.push(Told::of_process(self.since, News::Duty(Duty::Serving)));
        }
        if !vm.is_on("UsePerfData") {
            out.push(Told::note("Garbage collections are not recorded: the JVM runs with -XX:-UsePerfData.".into()));
        }
        if vm.is_on(gc::UNCOUNTED) {
            out.push(Told::note(
                "Garbage collections are not recorded: Shenandoah does not count its pauses. -Xlog:gc lists them."
                    .into(),
            ));
        }
        let agent = self.host.as_ref().map(|host| host.open(&vm));
        State::Running(Box::new(Running {
            vm,
            is_from_start,
            has_set_flag,
            threads: None,
            collectors: None,
            last_pause: 0,
            agent,
        }))
    }

    fn start(&mut self, out: &mut Vec<Told>) {
        const UNKNOWN: &str = "this version of HotSpot is not known. Use JDK 17, 21 or 25";
        self.state = match std::mem::replace(&mut self.state, State::Failed(None)) {
            State::Starting(library, remote, mut known) => match Vm::tables(&library, &remote, &mut known) {
                Err(NotReady::Starting) => State::Starting(library, remote, known),
                Err(NotReady::Unknown) => State::Failed(Some(UNKNOWN.into())),
                Ok(structs) => Vm::new(self.pid, remote, *library, structs)
                    .map_or(State::Failed(Some(UNKNOWN.into())), |vm| self.run(vm, out)),
            },
            other => other,
        };
        if let State::Failed(why) = &mut self.state {
            out.extend(
                why.take().map(|why| Told::note(format!("A JVM is shown by its native frames alone, because {why}."))),
            );
        }
    }
}

impl Running {
    fn poll(&mut self, now: u64, out: &mut Vec<Told>) -> u64 {
        if self.collectors.is_none() {
            self.collectors = Collectors::new(&self.vm, self.is_from_start);
        }
        let mut pauses = Vec::new();
        let is_paused = self.collectors.as_mut().and_then(|collectors| collectors.poll(&mut pauses)) == Some(true);
        if !pauses.is_empty() {
            self.last_pause = now;
        }
        out.extend(pauses.into_iter().map(|pause| Told::of_process(pause.times().end, News::Paused(pause))));
        if self.threads.is_none() && threads::have_begun(&self.vm) {
            self.threads = Threads::new(&self.vm);
        }
        // Objects move during a pause.
        self.threads.iter_mut().filter(|_| !is_paused).for_each(|threads| threads.poll(now, out));
        self.agent.iter_mut().for_each(|agent| agent.poll(out));
        now + if is_paused || now < self.last_pause + BUSY { 2 * MILLISECOND } else { 10 * MILLISECOND }
    }
}

impl Runtime for Jvm {
    fn poll(&mut self, now: u64, out: &mut Vec<Told>) -> Due {
        self.start(out);
        let next = match &mut self.state {
            State::Starting(..) => now + if now < self.since + EAGER { MILLISECOND } else { 10 * MILLISECOND },
            State::Running(running) => running.poll(now, out),
            State::Failed(_) => return Due::NEVER,
        };
        Due { next, is_urgent: true, ..Due::NEVER }
    }

    fn duty(&self, thread: &str) -> Option<Duty> {
        threads::duty(thread)
    }

    fn explain(&mut self, tid: u32, _: u64) -> Option<Awaited> {
        let State::Running(running) = &mut self.state else { return None };
        running.threads.as_mut()?.explain(tid)
    }

    fn finish(&mut self, now: u64, out: &mut Vec<Told>) {
        let State::Running(running) = &mut self.state else { return };
        running.poll(now, out);
        running.agent.take().into_iter().for_each(|agent| agent.finish(out));
        if running.has_set_flag {
            running.vm.flag(FULL_LINE_TABLES).and_then(|flag| running.vm.remote.write(flag.value, &[0]));
        }
    }
}
