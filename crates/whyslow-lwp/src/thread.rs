//! The calling thread's state, and the events that the program makes itself.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use crate::clock::{here, ticks};
use crate::reader::Shared;
use crate::wire::Tag;
use crate::{Kind, recorder};

/// It has no destructor, so that reaching it takes no check.
struct Local {
    /// Null, or what `OWNER` holds.
    shared: Cell<*const Shared>,
    /// The calls of `value` until one is kept, or 0 if none will be.
    countdown: Cell<u64>,
    interval: Cell<u64>,
    /// The state of a generator, or 0 if the interval is fixed.
    random: Cell<u64>,
    /// Whether it is known that nobody wants spans and frames.
    is_quiet: Cell<bool>,
    /// How many spans are open.
    depth: Cell<u32>,
}

struct Owner(Cell<Option<Arc<Shared>>>);

impl Drop for Owner {
    fn drop(&mut self) {
        forget();
        self.0.take().inspect(|shared| shared.close());
    }
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            shared: Cell::new(ptr::null()),
            countdown: Cell::new(0),
            interval: Cell::new(0),
            random: Cell::new(0),
            is_quiet: Cell::new(false),
            depth: Cell::new(0),
        }
    };
    static OWNER: Owner = const { Owner(Cell::new(None)) };
}

#[inline(always)]
fn push(kind: Kind, id: u32, words: impl FnOnce() -> [u64; 3]) {
    // SAFETY: this thread's `OWNER` holds what it points to, and clears it before letting go.
    if let Some(shared) = unsafe { LOCAL.with(|local| local.shared.get()).as_ref() } {
        shared.push(kind, id, words());
    }
}

impl Local {
    /// The calls until the next value is kept, or 0 if none will be.
    fn next_gap(&self) -> u64 {
        let (interval, mut random) = (self.interval.get(), self.random.get());
        if random == 0 || interval < 2 {
            return interval;
        }
        // Marsaglia's xorshift.
        random ^= random << 13;
        random ^= random >> 7;
        random ^= random << 17;
        self.random.set(random);
        let spread = interval / 2;
        let offset = (u128::from(random) * u128::from(2 * spread + 1)) >> 64;
        (interval - spread).saturating_add(offset as u64)
    }

    /// Passes the start or end of a span, or a frame, to the recorder, and says whether anybody listens.
    fn mark(&self, tag: Tag, name: &'static [u8], depth: u32, times: [u64; 2]) -> bool {
        let is_heard = recorder::mark(tag, name, depth, times) || !self.shared.get().is_null();
        self.is_quiet.set(!is_heard);
        is_heard
    }
}

/// Stops writing to the ring, and touches nothing else: that is all that the child of a fork may do.
pub(crate) fn forget() {
    LOCAL.with(|local| {
        local.shared.set(ptr::null());
        local.countdown.set(0);
        local.interval.set(0);
        local.is_quiet.set(false);
    });
}

/// `seed` is for random intervals between values.
pub(crate) fn enable(shared: Arc<Shared>, interval: u64, seed: Option<u64>) -> io::Result<()> {
    disable();
    OWNER.try_with(|owner| owner.0.set(Some(shared.clone()))).map_err(|_| io::Error::other("the thread is ending"))?;
    LOCAL.with(|local| {
        local.shared.set(Arc::as_ptr(&shared));
        local.interval.set(interval);
        local.random.set(seed.unwrap_or(0));
        local.countdown.set(local.next_gap());
    });
    shared.switch(true);
    Ok(())
}

/// Stops profiling the calling thread, as its end does. What is in the ring can still be drained.
pub fn disable() {
    forget();
    OWNER.try_with(|owner| owner.0.take()).ok().flatten().inspect(|shared| shared.close());
}

pub(crate) fn insert_from_nowhere(id: u32, value: u64) {
    push(Kind::Inserted, id, || [ticks(), 0, value]);
}

/// Adds an event to the calling thread's ring, if it has one. The program chooses what `id` and `value` mean.
///
/// ```
/// let mut reader = whyslow_lwp::Config::new().enable()?;
/// whyslow_lwp::insert(3, 42);
/// assert_eq!(1, reader.drain(|record| assert_eq!((record.id(), record.value()), (Some(3), 42))));
/// # Ok::<(), std::io::Error>(())
/// ```
#[inline(always)]
pub fn insert(id: u32, value: u64) {
    push(Kind::Inserted, id, || [ticks(), here(), value]);
}

#[cold]
#[inline(never)]
fn keep_value(address: u64, id: u32, value: u64) {
    LOCAL.with(|local| local.countdown.set(local.next_gap()));
    push(Kind::Value, id, || [ticks(), address, value]);
}

/// Counts a value, and says whether it is the one to keep.
#[inline(always)]
fn is_due() -> bool {
    let Some(left) = LOCAL.with(|local| local.countdown.get()).checked_sub(1) else { return false };
    LOCAL.with(|local| local.countdown.set(left));
    left == 0
}

pub(crate) fn value_from_nowhere(id: u32, value: u64) {
    if is_due() {
        keep_value(0, id, value);
    }
}

/// Like [`insert`], but only one call in each interval of [`Config::values`](crate::Config::values) is kept.
///
/// All ids share one countdown, so randomise the interval where several take turns.
#[inline(always)]
pub fn value(id: u32, value: u64) {
    if is_due() {
        keep_value(here(), id, value);
    }
}

/// A countdown of the caller's own, for [`value`]. As a local variable it stays in a register, where the thread's has to
/// be stored and loaded again between one call and the next.
///
/// ```
/// let mut reader = whyslow_lwp::Config::new().values(100).enable()?;
/// let mut countdown = whyslow_lwp::Countdown::new();
/// (0..1000).for_each(|nth| countdown.value(0, nth));
/// assert_eq!(reader.drain(|record| assert_eq!(record.value() % 100, 99)), 10);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Countdown(u64);

impl Countdown {
    /// It has the interval of the calling thread, and follows a change of that within 65,536 calls or one interval.
    #[inline(always)]
    pub fn new() -> Self {
        Self(Self::gap())
    }

    fn gap() -> u64 {
        Some(LOCAL.with(Local::next_gap)).filter(|&gap| gap > 0).unwrap_or(1 << 16)
    }

    #[cold]
    #[inline(never)]
    fn keep(address: u64, id: u32, value: u64) -> u64 {
        if LOCAL.with(|local| local.interval.get()) > 0 {
            push(Kind::Value, id, || [ticks(), address, value]);
        }
        Self::gap()
    }

    /// Like [`value`].
    #[inline(always)]
    pub fn value(&mut self, id: u32, value: u64) {
        self.0 -= 1;
        if self.0 == 0 {
            self.0 = Self::keep(here(), id, value);
        }
    }
}

impl Default for Countdown {
    fn default() -> Self {
        Self::new()
    }
}

/// A stretch of time, which ends when this is dropped.
#[must_use = "it ends when it is dropped"]
pub struct Span {
    pub(crate) name: &'static [u8],
    /// 0 if nobody listened when it began.
    pub(crate) start: u64,
    pub(crate) depth: u32,
    pub(crate) in_this_thread: PhantomData<*const ()>,
}

fn named(name: &'static [u8]) -> (u32, u64) {
    (name.len().try_into().unwrap_or(u32::MAX), name.as_ptr().expose_provenance() as u64)
}

#[inline(never)]
fn begin(name: &'static [u8]) -> (u64, u32) {
    LOCAL.with(|local| {
        let depth = local.depth.get();
        if !local.mark(Tag::Begin, name, depth, [0; 2]) {
            return (0, 0);
        }
        local.depth.set(depth.saturating_add(1));
        (ticks(), depth)
    })
}

#[inline(never)]
fn end(name: &'static [u8], start: u64, depth: u32) {
    let (now, (length, address)) = (ticks(), named(name));
    LOCAL.with(|local| {
        local.depth.set(local.depth.get().min(depth));
        push(Kind::Span, length, || [now, address, now.saturating_sub(start)]);
        local.mark(Tag::End, name, depth, [now, start]);
    });
}

#[inline(always)]
pub(crate) fn is_quiet() -> bool {
    LOCAL.with(|local| local.is_quiet.get())
}

impl Span {
    #[inline(always)]
    pub(crate) fn new(name: &'static [u8]) -> Self {
        let (start, depth) = if is_quiet() { (0, 0) } else { begin(name) };
        Self { name, start, depth, in_this_thread: PhantomData }
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if self.start != 0 {
            end(self.name, self.start, self.depth);
        }
    }
}

/// Times the code until the result is dropped. The ring gets one record, at the end.
///
/// ```
/// let mut reader = whyslow_lwp::Config::new().enable()?;
/// {
///     let _span = whyslow_lwp::span("load");
///     std::thread::sleep(std::time::Duration::from_millis(2));
/// }
/// reader.drain(|record| assert!(record.name() == Some("load") && record.value() > 1_000_000));
/// # Ok::<(), std::io::Error>(())
/// ```
#[inline(always)]
pub fn span(name: &'static str) -> Span {
    Span::new(name.as_bytes())
}

#[inline(never)]
pub(crate) fn mark_frame(name: &'static [u8]) {
    let (now, (length, address)) = (ticks(), named(name));
    LOCAL.with(|local| {
        push(Kind::Frame, length, || [now, address, 0]);
        local.mark(Tag::Frame, name, 0, [now, 0]);
    });
}

/// Marks where one frame of a loop ends and the next begins. To `whyslow record`, a long one is a stall.
#[inline(always)]
pub fn frame(name: &'static str) {
    if !is_quiet() {
        mark_frame(name.as_bytes());
    }
}
