//! Takes a thread's records, from its own ring and the kernel's, in order of time.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::clock::Scale;
use crate::fork::Generation;
use crate::ring::{Header, Ring, Slot, Words};
use crate::stream::{Cursor, Stream};
use crate::{Kind, Record};

/// What a thread and its reader both hold.
pub(crate) struct Shared {
    header: Header,
    slots: Box<[Slot]>,
    wake_at: u64,
    /// An eventfd, if there is a threshold.
    bell: Option<File>,
    /// The tail when it last rang. It rings once for each drain.
    rung_at: AtomicU64,
    streams: Vec<Stream>,
    is_closed: AtomicBool,
    generation: Generation,
}

impl Shared {
    pub(crate) fn new(capacity: usize, wake_at: Option<usize>, streams: Vec<Stream>) -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let bell = |_| match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            fd => Ok(unsafe { File::from_raw_fd(fd) }),
        };
        Ok(Self {
            header: Header::default(),
            slots: (0..capacity.next_power_of_two()).map(|_| Slot::default()).collect(),
            wake_at: wake_at.map_or(u64::MAX, |records| records as u64),
            bell: wake_at.map(bell).transpose()?,
            rung_at: AtomicU64::new(u64::MAX),
            streams,
            is_closed: AtomicBool::new(false),
            generation: Generation::current(),
        })
    }

    #[inline(always)]
    fn ring(&self) -> Ring<'_> {
        Ring { header: &self.header, slots: &self.slots }
    }

    /// Only the thread that enabled it may.
    #[inline(always)]
    pub(crate) fn push(&self, kind: Kind, id: u32, [ticks, address, value]: [u64; 3]) {
        let words = [ticks, address, value, u64::from(id) | (kind as u64) << 32];
        if self.ring().push(&[words]).is_some_and(|waiting| waiting >= self.wake_at) {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        let tail = self.ring().waiting().start;
        if self.rung_at.load(Relaxed) != tail {
            self.rung_at.store(tail, Relaxed);
            self.ring_bell();
        }
    }

    fn ring_bell(&self) {
        if let Some(mut bell) = self.bell.as_ref().filter(|_| self.generation.is_current()) {
            // It fails only if it has rung 2^64 times unheard.
            let _ = bell.write(&1u64.to_ne_bytes());
        }
    }

    pub(crate) fn switch(&self, on: bool) {
        self.streams.iter().for_each(|stream| stream.event.switch(on));
    }

    pub(crate) fn close(&self) {
        self.switch(false);
        self.is_closed.store(true, Release);
        self.ring_bell();
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Filter {
    pub(crate) addresses: Range<u64>,
    pub(crate) least_latency: u16,
}

impl Filter {
    fn keeps(&self, record: &Record) -> bool {
        record.address().is_none_or(|address| self.addresses.contains(&address))
            && record.latency().is_none_or(|cycles| cycles >= self.least_latency)
    }
}

/// The reading end of a thread's ring. Any thread may have it, and it outlives the one that it profiles.
///
/// Dropping it stops the sources.
///
/// ```
/// use std::time::Duration;
/// use whyslow_lwp::{self as lwp, Config};
///
/// let mut reader = Config::new().wake_at(64).enable()?;
/// let sum = std::thread::spawn(move || {
///     let mut sum = 0;
///     loop {
///         reader.wait(Duration::from_secs(1));
///         let is_last = reader.is_closed();
///         reader.drain(|record| sum += record.value());
///         if is_last {
///             break sum;
///         }
///     }
/// });
/// (1..=1000).for_each(|nth| lwp::insert(0, nth));
/// lwp::disable();
/// assert_eq!(sum.join().unwrap(), 500_500);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Reader {
    shared: Arc<Shared>,
    filter: Filter,
    /// For each stream: where it is, and the record that has been taken from it but not yet given.
    cursors: Vec<(Cursor, Option<Record>)>,
    scale: Scale,
    last_time: u64,
}

fn own_record([ticks, address, value, tag]: Words, scale: &Scale) -> Record {
    let kind = [Kind::Inserted, Kind::Value, Kind::Span, Kind::Frame][(tag >> 32) as usize % 4];
    let value = if kind == Kind::Span { scale.length(value) } else { value };
    Record { time: scale.time(ticks), address, value, id: tag as u32, latency: 0, kind }
}

impl Reader {
    pub(crate) fn new(shared: Arc<Shared>, filter: Filter) -> Self {
        Self {
            cursors: vec![Default::default(); shared.streams.len()],
            shared,
            filter,
            scale: Scale::new(),
            last_time: 0,
        }
    }

    /// Passes each waiting record to `visit`, oldest first, and says how many there were.
    ///
    /// It makes no system call and no allocation. Events that `visit` causes wait for the next time.
    pub fn drain(&mut self, visit: impl FnMut(&Record)) -> usize {
        self.drain_up_to(usize::MAX, visit)
    }

    /// The same for at most `most` records.
    pub fn drain_up_to(&mut self, most: usize, mut visit: impl FnMut(&Record)) -> usize {
        let Self { shared, filter, cursors, scale, last_time } = self;
        if !shared.generation.is_current() {
            return 0;
        }
        let kept = |stream: &Stream, cursor: &mut Cursor| {
            std::iter::from_fn(|| stream.next(cursor)).find(|record| filter.keeps(record))
        };
        for (stream, (cursor, next)) in shared.streams.iter().zip(&mut *cursors) {
            stream.look(cursor);
            *next = next.or_else(|| kept(stream, cursor));
        }
        let (ring, mut count) = (shared.ring(), 0);
        let mut own = ring.waiting();
        if !own.is_empty() {
            scale.refresh();
        }
        while count < most {
            let ours = (!own.is_empty()).then(|| own_record(ring.read(own.start), scale));
            let theirs = cursors.iter().enumerate().filter_map(|(nth, (_, next))| Some((nth, (*next)?)));
            let record = match (ours, theirs.min_by_key(|(_, record)| record.time)) {
                (ours, Some((nth, record))) if ours.is_none_or(|ours| record.time < ours.time) => {
                    cursors[nth].1 = kept(&shared.streams[nth], &mut cursors[nth].0);
                    record
                }
                (Some(record), _) => {
                    own.start += 1;
                    ring.free(own.start);
                    record
                }
                (None, _) => break,
            };
            // The two clocks agree only to some tens of nanoseconds.
            *last_time = record.time.max(*last_time);
            count += 1;
            visit(&Record { time: *last_time, ..record });
        }
        count
    }

    /// How many events have found no room. The kernel reports a source's with its next sample that does.
    pub fn missed(&self) -> u64 {
        self.shared.ring().missed() + self.cursors.iter().map(|(cursor, _)| cursor.lost).sum::<u64>()
    }

    /// Whether nothing more will come: the thread has disabled this ring or ended, or this is a forked child.
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed.load(Acquire) || !self.shared.generation.is_current()
    }

    /// Sleeps until the threshold of [`Config::wake_at`](crate::Config::wake_at) is reached or the ring is closed, and
    /// says whether either is so. Without a threshold it sleeps for the whole time.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let (shared, start) = (&self.shared, Instant::now());
        let files = shared.bell.iter().chain(shared.streams.iter().map(|stream| &stream.event.file));
        let mut polled =
            Vec::from_iter(files.map(|it| libc::pollfd { fd: it.as_raw_fd(), events: libc::POLLIN, revents: 0 }));
        loop {
            let own = shared.ring().waiting();
            let is_due = own.end - own.start >= shared.wake_at || shared.streams.iter().any(Stream::is_past_threshold);
            let left = timeout.saturating_sub(start.elapsed());
            if is_due || self.is_closed() || left.is_zero() {
                return is_due || self.is_closed();
            }
            let millis = left.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX);
            // SAFETY: the pointer and the length are those of a live vector.
            unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as _, millis) };
            // An event whose thread has gone would end every poll at once.
            polled.iter_mut().filter(|it| it.revents & !libc::POLLIN != 0).for_each(|it| it.fd = -1);
            let _ = shared.bell.as_ref().map(|mut bell| bell.read(&mut [0; 8]));
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.switch(false);
    }
}
