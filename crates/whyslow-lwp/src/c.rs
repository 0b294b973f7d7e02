//! The C API. `include/whyslow_lwp.h` is made from this file by `UPDATE=1 cargo test -p whyslow-lwp`.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::time::Duration;

use crate::{Common, Config, Counter, Kind, Reader, Recent, Record, Source, Span, thread};

/// What a thread wants in its ring. A field that is 0 asks for the default.
#[repr(C)]
pub struct Settings {
    /// Room for this many of the program's events, and as many from each source.
    capacity: usize,
    /// The interval for each `lwp_source`, or 0 for none.
    intervals: [u64; 16],
    /// One of this many calls of `lwp_value` is kept.
    values: u64,
    /// `lwp_wait` returns once this many records are waiting.
    wake_at: usize,
    /// The sources' samples are kept from this instruction on,
    first_address: u64,
    /// and before this one.
    end_address: u64,
    /// Cache misses are kept from this many cycles on.
    least_latency: u16,
    /// Whether the intervals vary.
    randomised: bool,
}

/// A span that has begun. Its fields are the library's.
#[repr(C)]
pub struct OpenSpan {
    name: *const c_char,
    length: usize,
    start: u64,
    depth: u32,
}

/// A range of code, and its samples.
#[repr(C)]
pub struct HotRange {
    start: u64,
    end: u64,
    count: u64,
    share: f64,
    /// What it was registered as, cut to fit, or empty.
    name: [c_char; 64],
}

thread_local! {
    static ERROR: RefCell<CString> = RefCell::default();
}

fn or_note_error<T>(result: io::Result<T>) -> Option<T> {
    let note =
        |error: io::Error| ERROR.try_with(|text| text.replace(CString::new(error.to_string()).unwrap_or_default()));
    result.map_err(note).ok()
}

/// # Safety
/// `name` is a string that stays as it is for `'a`.
unsafe fn text<'a>(name: *const c_char) -> &'a [u8] {
    // SAFETY: as the caller has promised.
    unsafe { CStr::from_ptr(name) }.to_bytes()
}

/// # Safety
/// `out` has room for `room` items.
unsafe fn fill<T>(items: impl IntoIterator<Item = T>, out: *mut T, room: usize) -> usize {
    // SAFETY: `nth` is within the room.
    (0..room).zip(items).map(|(nth, item)| unsafe { out.add(nth).write(item) }).count()
}

/// Why this thread's last call failed. The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_error() -> *const c_char {
    ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Whether the calling thread can sample a source here.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_is_available(source: Source) -> bool {
    source.is_available()
}

/// Starts profiling the calling thread, in place of what it had enabled. Gives NULL on failure.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_enable(settings: &Settings) -> Option<Box<Reader>> {
    let end = if settings.end_address == 0 { u64::MAX } else { settings.end_address };
    let mut config = Config::new().values(settings.values).randomised(settings.randomised);
    config = config.addresses(settings.first_address..end).least_latency(settings.least_latency);
    config = if settings.capacity > 0 { config.capacity(settings.capacity) } else { config };
    config = if settings.wake_at > 0 { config.wake_at(settings.wake_at) } else { config };
    let sources = Source::ALL.iter().zip(settings.intervals).filter(|it| it.1 > 0);
    or_note_error(sources.fold(config, |config, (&source, interval)| config.source(source, interval)).enable())
        .map(Box::new)
}

/// Stops profiling the calling thread, as its end does. What is in the ring can still be drained.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_disable() {
    thread::disable();
}

/// Moves up to `room` records to `out`, oldest first, and says how many. It makes no system call and no allocation.
/// Any thread may use a reader, but only one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwp_drain(reader: &mut Reader, mut out: *mut Record, room: usize) -> usize {
    reader.drain_up_to(room, |record| {
        // SAFETY: the caller has room for as many as are drained.
        unsafe { out.write(*record) };
        out = out.wrapping_add(1);
    })
}

/// How many events have found no room.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_missed(reader: &Reader) -> u64 {
    reader.missed()
}

/// Whether nothing more will come.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_is_closed(reader: &Reader) -> bool {
    reader.is_closed()
}

/// Sleeps until `wake_at` records are waiting or the ring is closed, and says whether either is so.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_wait(reader: &mut Reader, timeout_ns: u64) -> bool {
    reader.wait(Duration::from_nanos(timeout_ns))
}

/// Frees a reader, and stops its sources.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_reader_free(_reader: Option<Box<Reader>>) {}

/// Adds an event to the calling thread's ring, if it has one.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_insert(id: u32, value: u64) {
    thread::insert_from_nowhere(id, value);
}

/// The same, for one call in each interval.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_value(id: u32, value: u64) {
    thread::value_from_nowhere(id, value);
}

/// Begins a span. `name` must never change or be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwp_span_begin(name: *const c_char) -> OpenSpan {
    // SAFETY: as the caller has promised.
    let span = ManuallyDrop::new(Span::new(if thread::is_quiet() { &[] } else { unsafe { text(name) } }));
    OpenSpan { name, length: span.name.len(), start: span.start, depth: span.depth }
}

/// Ends it, in the same thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwp_span_end(span: OpenSpan) {
    // SAFETY: `lwp_span_begin` took both from a string that lasts.
    let name = unsafe { std::slice::from_raw_parts(span.name.cast(), span.length) };
    drop(Span { name, start: span.start, depth: span.depth, in_this_thread: PhantomData });
}

/// Marks where one frame ends and the next begins. `name` must never change or be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwp_frame(name: *const c_char) {
    if !thread::is_quiet() {
        // SAFETY: as the caller has promised.
        thread::mark_frame(unsafe { text(name) });
    }
}

/// Names generated code, in place of any that it overlaps. The name is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwp_register_code(name: *const c_char, start: u64, length: u64) {
    // SAFETY: it is a string, and is copied before this returns.
    crate::register_code(&String::from_utf8_lossy(unsafe { text(name) }), start..start.saturating_add(length));
}

/// Forgets the code that starts here.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_unregister_code(start: u64) {
    crate::unregister_code(start);
}

/// A place for the last `records` records.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_recent_new(records: usize) -> Box<Recent> {
    Box::new(Recent::new(records))
}

/// Adds a record that was drained, in place of the oldest if it is full.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_recent_add(recent: &mut Recent, record: &Record) {
    recent.add(record);
}

/// Forgets the records that are older than this.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_recent_keep_last(recent: &mut Recent, age_ns: u64) {
    recent.keep_last(Duration::from_nanos(age_ns));
}

/// Writes up to `room` ranges that the records of one kind fell in, hottest first, and says how many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwp_hottest(recent: &Recent, kind: Kind, out: *mut HotRange, room: usize) -> usize {
    let ranges = recent.hottest(kind).into_iter().map(|hot| {
        let (mut name, whole) = ([0; 64], hot.name.as_deref().unwrap_or(""));
        name.iter_mut().zip(whole[..whole.floor_char_boundary(63)].bytes()).for_each(|(to, byte)| *to = byte as c_char);
        HotRange { start: hot.addresses.start, end: hot.addresses.end, count: hot.count, share: hot.share, name }
    });
    // SAFETY: as the caller has promised.
    unsafe { fill(ranges, out, room) }
}

/// Writes up to `room` values of an id, commonest first, and says how many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwp_commonest(recent: &Recent, id: u32, out: *mut Common, room: usize) -> usize {
    // SAFETY: as the caller has promised.
    unsafe { fill(recent.commonest(id), out, room) }
}

/// Frees it.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_recent_free(_recent: Option<Box<Recent>>) {}

/// Counts a source in the calling thread, which alone may read it. Gives NULL on failure.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_counter_open(source: Source) -> Option<Box<Counter>> {
    or_note_error(Counter::open(source)).map(Box::new)
}

/// Reads it, by `rdpmc` where that is allowed, and says whether it could.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_counter_read(counter: &Counter, count: &mut u64) -> bool {
    or_note_error(counter.read()).map(|read| *count = read).is_some()
}

/// Frees it.
#[unsafe(no_mangle)]
pub extern "C" fn lwp_counter_free(_counter: Option<Box<Counter>>) {}
