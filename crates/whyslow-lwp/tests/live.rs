//! The library in running threads, from Rust and from C.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Completion, Trial};
use whyslow_lwp::{self as lwp, Config, Counter, Kind, Reader, Record, Source};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const PATIENCE: Duration = Duration::from_secs(60);

/// Why a test cannot run here.
type Outcome = Result<(), String>;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes everything on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as for the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as for the caller.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn need(source: Source) -> Outcome {
    if source.is_available() { Ok(()) } else { Err(format!("{source:?} cannot be sampled here")) }
}

fn drained(reader: &mut Reader) -> Vec<Record> {
    let mut records = Vec::with_capacity(1 << 14);
    let before = ALLOCATIONS.get();
    reader.drain(|record| records.push(*record));
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(records.is_sorted_by_key(Record::time));
    records
}

#[inline(never)]
fn spin(laps: u64) -> u64 {
    (0..laps).fold(1, |sum, _| black_box(sum * 3 % 1001))
}

/// Calls `work` until `count` records have come.
fn gather(reader: &mut Reader, count: usize, work: impl Fn()) -> Vec<Record> {
    let (start, mut records) = (Instant::now(), Vec::new());
    while records.len() < count {
        assert!(start.elapsed() < PATIENCE, "only {} records came", records.len());
        work();
        reader.drain(|record| records.push(*record));
    }
    records
}

fn own_events_come_in_order_and_a_full_ring_counts() -> Outcome {
    let mut reader = Config::new().capacity(8).values(3).enable().unwrap();
    let outer = lwp::span("outer");
    (1..=7).for_each(|nth| lwp::value(1, nth));
    lwp::frame("draw");
    drop(outer);
    (0..10).for_each(|nth| lwp::insert(2, nth));
    let records = drained(&mut reader);
    let brief = |it: &Record| (it.kind(), it.name(), it.id().map(|id| (id, it.value())));
    let values = [3, 6].map(|nth| (Kind::Value, None, Some((1, nth))));
    let marks = [(Kind::Frame, Some("draw"), None), (Kind::Span, Some("outer"), None)];
    let inserted = [0, 1, 2, 3].map(|nth| (Kind::Inserted, None, Some((2, nth))));
    assert_eq!(Vec::from_iter(records.iter().map(brief)), [&values[..], &marks, &inserted].concat());
    assert_eq!((reader.missed(), size_of::<Record>()), (6, 32));

    lwp::insert(2, 99);
    lwp::disable();
    lwp::insert(2, 100);
    assert_eq!((drained(&mut reader).len(), reader.is_closed()), (1, true));
    Ok(())
}

fn random_intervals_keep_their_mean_and_see_every_site() -> Outcome {
    let mut reader = Config::new().capacity(1 << 14).values(10).randomised(true).enable().unwrap();
    (0..100_000).for_each(|nth| lwp::value(nth % 2, 0));
    let records = drained(&mut reader);
    // Each bound is over ten standard deviations away.
    assert!((9600..10_400).contains(&records.len()), "{}", records.len());
    assert!((4400..5600).contains(&records.iter().filter(|it| it.id() == Some(0)).count()));
    Ok(())
}

fn bad_settings_are_refused_and_change_nothing() -> Outcome {
    let mut reader = Config::new().enable().unwrap();
    for (config, message) in [
        (Config::new().capacity(0), "from 1 to"),
        (Config::new().capacity(usize::MAX), "from 1 to"),
        (Config::new().capacity(8).wake_at(9), "cannot wake at 9"),
        (Config::new().source(Source::Timer, 0), "interval of 0"),
    ] {
        assert!(config.enable().err().unwrap().to_string().contains(message), "{message}");
    }
    for &source in Source::ALL.iter().filter(|source| !source.is_available()) {
        let error = Config::new().source(source, 1 << 20).enable().err().unwrap();
        assert!(error.to_string().contains(&format!("{source:?}")));
    }
    lwp::insert(0, 0);
    assert_eq!(drained(&mut reader).len(), 1);
    Ok(())
}

fn another_thread_is_woken_and_drains_after_the_end() -> Outcome {
    let (to_reader, readers) = std::sync::mpsc::channel();
    let (to_writer, drains) = std::sync::mpsc::channel();
    let writer = std::thread::spawn(move || {
        to_reader.send(Config::new().wake_at(100).enable().unwrap()).unwrap();
        for count in [100, 100, 7] {
            drains.recv().unwrap();
            (0..count).for_each(|nth| lwp::insert(0, nth));
        }
    });
    let mut reader = readers.recv().unwrap();
    assert!(!reader.wait(Duration::from_millis(1)));
    for count in [100, 100, 7] {
        to_writer.send(()).unwrap();
        let start = Instant::now();
        assert!(reader.wait(PATIENCE) && start.elapsed() < PATIENCE);
        assert_eq!((reader.is_closed(), drained(&mut reader).len()), (count == 7, count));
    }
    writer.join().unwrap();
    Ok(())
}

fn faults_and_switches_fall_between_the_programs_events() -> Outcome {
    need(Source::PageFaults)?;
    let mut reader = Config::new().source(Source::PageFaults, 1).source(Source::ContextSwitches, 1).enable().unwrap();
    let mut memory = black_box(Vec::<u8>::with_capacity(64 << 20));
    let (nap, place) = (Duration::from_millis(20), &mut memory.spare_capacity_mut()[32 << 20]);
    // The two clocks are matched far more closely than a spin takes.
    for step in [&mut (|| _ = black_box(&mut *place).write(1)) as &mut dyn FnMut(), &mut || std::thread::sleep(nap)] {
        lwp::insert(0, 0);
        spin(black_box(20_000));
        step();
        spin(black_box(20_000));
    }
    lwp::insert(0, 0);
    let address = (&raw const *place).addr() as u64;
    let is_ours = |it: &Record| matches!(it.kind(), Kind::Inserted | Kind::Blocked) || it.value() == address;
    let mut kinds = Vec::from_iter(drained(&mut reader).into_iter().filter(is_ours).map(|it| it.kind()));
    // A fault can sleep too.
    let second = kinds.iter().rposition(|&kind| kind == Kind::PageFault).unwrap();
    let second = second + kinds[second..].iter().position(|&kind| kind == Kind::Inserted).unwrap();
    assert!(kinds.split_off(second).contains(&Kind::Blocked));
    assert_eq!(kinds.iter().filter(|&&kind| kind == Kind::Inserted).count(), 1, "{kinds:?}");
    Ok(())
}

fn the_timer_is_filtered_by_address_and_wakes_its_reader() -> Outcome {
    need(Source::Timer)?;
    let start = (spin as *const ()).addr() as u64;
    let config = Config::new().source(Source::Timer, 200_000).randomised(true);
    let mut reader = config.clone().addresses(start..start + 4096).enable().unwrap();
    let work = || {
        black_box((spin(black_box(100_000)), vec![1u8; 1 << 20]));
    };
    let records = gather(&mut reader, 100, work);
    assert!(records.iter().all(|it| it.kind() == Kind::Timer && it.address().unwrap() - start < 4096));

    let mut reader = config.wake_at(20).enable().unwrap();
    let waiter = std::thread::spawn(move || (reader.wait(PATIENCE), drained(&mut reader).len()));
    while !waiter.is_finished() {
        work();
    }
    assert!(matches!(waiter.join().unwrap(), (true, 9..)));
    Ok(())
}

fn the_kernels_losses_are_counted() -> Outcome {
    need(Source::Timer)?;
    let mut reader = Config::new().capacity(1).source(Source::Timer, 50_000).enable().unwrap();
    let (start, mut laps) = (Instant::now(), 1_000_000);
    while reader.missed() == 0 {
        assert!(start.elapsed() < PATIENCE);
        laps += laps / 2;
        spin(black_box(laps));
        drained(&mut reader);
    }
    Ok(())
}

fn instructions_are_counted_and_sampled() -> Outcome {
    need(Source::Instructions)?;
    let counter = Counter::open(Source::Instructions).map_err(|error| error.to_string())?;
    let before = counter.read().map_err(|error| error.to_string())?;
    spin(black_box(1_000_000));
    let count = counter.read().map_err(|error| error.to_string())? - before;
    if count == 0 {
        return Err("the counter opens, but does not count".into());
    }
    assert!(count > 3_000_000, "{count}");
    let mut reader = Config::new().source(Source::Instructions, 100_000).enable().unwrap();
    spin(black_box(10_000_000));
    let records = drained(&mut reader);
    assert!(records.iter().all(|it| it.kind() == Kind::Instructions && it.address().is_some()));
    if records.is_empty() { Err("the counter counts, but takes no samples".into()) } else { Ok(()) }
}

fn the_header_is_up_to_date() -> Outcome {
    let config = cbindgen::Config::from_file(format!("{CRATE}/cbindgen.toml")).unwrap();
    let (mut wanted, path) = (Vec::new(), format!("{CRATE}/include/whyslow_lwp.h"));
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(format!("{CRATE}/src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut wanted);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == wanted, "the header is out of date: run again with UPDATE=1");
    Ok(())
}

fn from_c(part: &str) -> Outcome {
    let (folder, this) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let (program, libraries) = (folder.path().join("api"), this.parent().unwrap());
    let mut compile = Command::new("cc");
    compile.args([
        "-std=gnu11",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pthread",
        "-Iinclude",
        "tests/api.c",
        "-lwhyslow_lwp",
        "-L",
    ]);
    let built = compile.arg(libraries).arg("-o").arg(&program).current_dir(CRATE).status();
    assert!(built.map_err(|_| "cc is not installed")?.success());
    let done = Command::new(program).arg(part).env("LD_LIBRARY_PATH", libraries).output().unwrap();
    if done.status.code() == Some(77) {
        return Err(String::from_utf8_lossy(&done.stdout).into());
    }
    assert!(done.status.success(), "{done:?}");
    Ok(())
}

fn main() {
    macro_rules! named {
        ($($test:ident),*) => { vec![$((stringify!($test), $test as fn() -> Outcome)),*] };
    }
    let mut tests = named![
        own_events_come_in_order_and_a_full_ring_counts,
        random_intervals_keep_their_mean_and_see_every_site,
        bad_settings_are_refused_and_change_nothing,
        another_thread_is_woken_and_drains_after_the_end,
        faults_and_switches_fall_between_the_programs_events,
        the_timer_is_filtered_by_address_and_wakes_its_reader,
        the_kernels_losses_are_counted,
        instructions_are_counted_and_sampled,
        the_header_is_up_to_date
    ];
    tests.push(("c_has_the_same_api", || from_c("api")));
    tests.push(("a_fork_leaves_parent_and_child_apart", || from_c("fork")));
    tests.push(("draining_makes_no_system_call", || from_c("calls")));
    let trial = |(name, test): (&str, fn() -> Outcome)| {
        Trial::ignorable_test(name, move || {
            let outcome = test();
            lwp::disable();
            Ok(outcome.map_or_else(Completion::ignored_with, |()| Completion::Completed))
        })
    };
    libtest_mimic::run(&Arguments::from_args(), tests.into_iter().map(trial).collect()).exit();
}
