//! The timeline: each thread's states, the cores, the heap and the stalls, over equal buckets of time.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use whyslow_profile::{Id, MarkKind, Nanos, Table, ThreadId};

use crate::views::{calls, footprint, gc, stalls};
use crate::{Analysis, Reason, bare_name, units};

/// The busiest threads get a lane, up to this many.
const MOST_LANES: usize = 300;
/// A thread with less than one part in this many of the CPU time is idle.
const IDLE: u64 = 100;
const MOST_MARKS: usize = 500;
const REASONS: [Reason; 6] = [Reason::Lock, Reason::Io, Reason::Other, Reason::Sleep, Reason::Condvar, Reason::Join];
const STATES: [&str; 8] = ["running", "runnable", "lock", "io", "other", "sleep", "condvar", "join"];

/// One thread.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Lane {
    thread: usize,
    /// Base64 of a byte for each state and bucket: its share of the bucket, from 0 to 255.
    shares: String,
}

/// Something that lasted for a while.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Mark {
    from_ns: Nanos,
    to_ns: Nanos,
    tid: Option<u32>,
    text: String,
}

/// A lane of marks.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Marks {
    title: &'static str,
    marks: Vec<Mark>,
}

/// The whole timeline.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Lanes {
    from_ns: Nanos,
    bucket_ns: Nanos,
    buckets: usize,
    states: Vec<&'static str>,
    threads: Vec<Lane>,
    busy_cores: Vec<f32>,
    queued_threads: Vec<f32>,
    live_bytes: Vec<u64>,
    marks: Vec<Marks>,
}

impl Lanes {
    /// Adds `amount` of time, spread evenly over `times`, to `row`.
    fn spread(&self, row: &mut [f32], times: Range<Nanos>, amount: Nanos) {
        let bucket = |time: Nanos| (time.saturating_sub(self.from_ns) / self.bucket_ns) as usize;
        let density = amount as f64 / (times.end - times.start).max(1) as f64 / self.bucket_ns as f64;
        for (nth, share) in row.iter_mut().enumerate().take(bucket(times.end) + 1).skip(bucket(times.start)) {
            let start = self.from_ns + nth as u64 * self.bucket_ns;
            *share += (times.end.min(start.saturating_add(self.bucket_ns)).saturating_sub(times.start.max(start))
                as f64
                * density) as f32;
        }
    }

    /// A thread's share of each bucket, for each state in turn.
    fn life(&self, analysis: &Analysis<'_>, thread: ThreadId) -> Vec<f32> {
        let (waiting, mut shares) = (analysis.waiting(), vec![0.0; STATES.len() * self.buckets]);
        let mut add = |state: usize, times, amount| {
            if amount > 0 {
                self.spread(&mut shares[state * self.buckets..][..self.buckets], times, amount);
            }
        };
        for (span, wait) in waiting.spans(thread, analysis.times()) {
            let reason = wait.map_or(Reason::Other, |wait| waiting.meanings[wait].reason);
            add(0, span.running_times(), span.running);
            add(1, span.runnable_times(), span.runnable);
            add(2 + REASONS.iter().position(|&it| it == reason).unwrap_or(0), span.blocked_times(), span.blocked);
        }
        // Another tool's profile may have only samples.
        if analysis.profile.spans[thread].is_empty() && analysis.unit == whyslow_profile::Unit::Nanoseconds {
            let samples = analysis.samples_of(thread, analysis.times());
            samples.for_each(|it| add(0, it.time..it.time.saturating_add(it.weight), it.weight));
        }
        shares
    }
}

fn pause_marks(analysis: &Analysis<'_>) -> Marks {
    let mark = |row: gc::Row| Mark {
        from_ns: row.start_ns,
        to_ns: row.start_ns.saturating_add(row.pause_ns),
        tid: None,
        text: format!("{} {}", units::time(row.pause_ns), row.generation),
    };
    Marks { title: "GC pauses", marks: gc::rows(analysis).into_iter().take(MOST_MARKS).map(mark).collect() }
}

fn stall_marks(analysis: &Analysis<'_>) -> Marks {
    let mark = |row: stalls::Row| Mark {
        from_ns: row.start_ns,
        to_ns: row.start_ns + row.duration_ns,
        tid: Some(row.tid),
        text: format!("{} in {}", units::time(row.duration_ns), bare_name(&row.place.function)),
    };
    let rows = stalls::rows(analysis, stalls::DEFAULT_THRESHOLD);
    Marks { title: "stalls", marks: rows.into_iter().take(MOST_MARKS).map(mark).collect() }
}

/// The calls that took far longer than their function usually does.
fn call_marks(analysis: &Analysis<'_>) -> Marks {
    const UNUSUAL: u64 = 4;
    let mut marks = Vec::new();
    for row in calls::rows(analysis) {
        let slow = row.slowest.iter().filter(|call| Some(call.duration_ns / UNUSUAL) >= row.p50_ns && !row.too_short);
        let text =
            |call: &calls::SlowCall| format!("{} in {}", units::time(call.duration_ns), bare_name(&row.place.function));
        marks.extend(slow.map(|call| Mark {
            from_ns: call.start_ns,
            to_ns: call.end_ns,
            tid: Some(call.tid),
            text: text(call),
        }));
    }
    marks.sort_by_key(|mark| std::cmp::Reverse(mark.to_ns - mark.from_ns));
    marks.truncate(MOST_MARKS / 5);
    Marks { title: "slow calls", marks }
}

/// The longest of the program's own frames, outermost spans, and spans just inside those.
fn own_marks(analysis: &Analysis<'_>) -> [Marks; 3] {
    let (profile, kept) = (analysis.profile, analysis.times());
    let lanes = [("frames", MarkKind::Frame), ("spans", MarkKind::Span(0)), ("inner spans", MarkKind::Span(1))];
    lanes.map(|(title, kind)| {
        let all = profile.marks.iter().filter(|it| it.kind == kind && analysis.kept_threads[it.thread]);
        let mut all = Vec::from_iter(all.filter(|it| it.start < kept.end && kept.start < it.times().end));
        all.sort_by_key(|it| std::cmp::Reverse(it.length));
        let mark = |it: &whyslow_profile::Mark| Mark {
            from_ns: it.start,
            to_ns: it.times().end,
            tid: Some(profile.threads[it.thread].tid),
            text: format!("{} {}", analysis.names.name(analysis.names.of(it.name)[0]).function, units::time(it.length)),
        };
        Marks { title, marks: all.into_iter().take(MOST_MARKS).map(mark).collect() }
    })
}

/// The timeline of the kept time.
pub fn lanes(analysis: &Analysis<'_>) -> Lanes {
    let (times, bucket_ns) = (analysis.times(), analysis.bucket());
    let buckets = (times.end - times.start).div_ceil(bucket_ns) as usize;
    let mut lanes = Lanes {
        from_ns: times.start,
        bucket_ns,
        buckets,
        states: STATES.to_vec(),
        threads: Vec::new(),
        busy_cores: vec![0.0; buckets],
        queued_threads: vec![0.0; buckets],
        live_bytes: Vec::new(),
        marks: [pause_marks(analysis), stall_marks(analysis), call_marks(analysis)]
            .into_iter()
            .chain(own_marks(analysis))
            .filter(|lane| !lane.marks.is_empty())
            .collect(),
    };
    let running: Table<ThreadId, Nanos> =
        analysis.profile.spans.map(|spans| spans.iter().map(|span| span.running).sum());
    let mut threads: Vec<ThreadId> = analysis.threads().collect();
    threads.sort_by_key(|&thread| std::cmp::Reverse(running[thread]));
    for (rank, thread) in threads.into_iter().enumerate() {
        let life = lanes.life(analysis, thread);
        for (sums, state) in [(&mut lanes.busy_cores, 0), (&mut lanes.queued_threads, 1)] {
            sums.iter_mut().zip(&life[state * buckets..]).for_each(|(sum, share)| *sum += share);
        }
        if rank < MOST_LANES {
            let bytes: Vec<u8> = life.iter().map(|share| (share * 255.0).round() as u8).collect();
            lanes.threads.push(Lane { thread: thread.index(), shares: BASE64_STANDARD.encode(bytes) });
        }
    }
    // In order of birth, but those that hardly ran and never stalled come last.
    let (all, marks) = (running.values().sum::<Nanos>(), lanes.marks.iter().flat_map(|lane| &lane.marks));
    let marked: Vec<u32> = marks.filter_map(|mark| mark.tid).collect();
    let is_idle = |id: ThreadId| running[id] < all / IDLE && !marked.contains(&analysis.profile.threads[id].tid);
    lanes.threads.sort_by_key(|lane| (is_idle(ThreadId::at(lane.thread)), lane.thread));
    for row in footprint::rows(analysis, buckets) {
        let end = (row.start_ns + row.duration_ns - times.start).div_ceil(bucket_ns) as usize;
        lanes.live_bytes.resize(end.clamp(lanes.live_bytes.len(), buckets), row.live_bytes);
    }
    lanes
}
