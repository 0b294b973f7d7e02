//! What each event costs, beside a bare read of the clock and the `tracing` crate. `docs/performance.md` has the figures.

use std::hint::black_box;
use std::time::Instant;

use whyslow_lwp::{self as lwp, Config, Source};

/// Calls between two drains, which are not timed.
const BATCH: u64 = 1000;
const ROUNDS: usize = 2001;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Nanoseconds a call, with the loop's own share. No thread's state stays in a register from one to the next.
#[inline(never)]
fn batch(mut call: impl FnMut(u64)) -> f64 {
    let start = Instant::now();
    for nth in (0..BATCH).step_by(4) {
        for nth in [nth, nth + 1, nth + 2, nth + 3] {
            call(nth);
            black_box(());
        }
    }
    start.elapsed().as_nanos() as f64 / BATCH as f64
}

/// Each measure's median, taken in turns.
fn in_turns<const N: usize>(mut measures: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| measures.each_mut().map(|measure| measure())));
    std::array::from_fn(|nth| median(rounds.iter().map(|round| round[nth]).collect()))
}

fn show(what: &str, figure: f64, limit: Option<f64>) {
    let target =
        limit.map(|limit| format!(" (target: at most {limit}{})", if figure > limit { ", MISSED" } else { "" }));
    println!("  {figure:>10.3}  {what}{}", target.unwrap_or_default());
}

fn disabled() {
    let [insert, value, span, theirs] = in_turns([
        &mut || batch(|nth| lwp::insert(1, nth)),
        &mut || batch(|nth| lwp::value(1, nth)),
        &mut || batch(|_| drop(lwp::span("span"))),
        &mut || batch(|nth| tracing::info!(nth)),
    ]);
    show("ns for insert, disabled", insert, Some(1.0));
    show("ns for value, disabled", value, Some(1.0));
    show("ns for a span, disabled", span, Some(1.0));
    show("ns for tracing's event, with no subscriber", theirs, None);
}

fn enabled() {
    let reader = std::cell::RefCell::new(Config::new().capacity(1024).values(u64::MAX).enable().unwrap());
    let drained = |nanos: f64| {
        reader.borrow_mut().drain(|_| {});
        nanos
    };
    // It keeps spans, and does nothing with them or with events: the least that a subscriber can cost.
    tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    let [clock, insert, value, counted, span, drain, their_event, their_span] = in_turns([
        &mut || batch(|_| _ = black_box(lwp::wire::ticks())),
        &mut || drained(batch(|nth| lwp::insert(1, nth))),
        &mut || batch(|nth| lwp::value(1, nth)),
        &mut || {
            let mut countdown = lwp::Countdown::new();
            batch(move |nth| countdown.value(1, nth))
        },
        &mut || drained(batch(|_| drop(lwp::span("span")))),
        &mut || {
            (0..BATCH).for_each(|nth| lwp::insert(1, nth));
            let start = Instant::now();
            reader.borrow_mut().drain(|record| _ = black_box(record));
            start.elapsed().as_nanos() as f64 / BATCH as f64
        },
        &mut || batch(|nth| tracing::info!(nth)),
        &mut || batch(|_| drop(tracing::info_span!("span").entered())),
    ]);
    assert_eq!(reader.borrow().missed(), 0);
    show("ns for value, not sampled", value, Some(1.0));
    show("the same with a countdown of the caller's own", counted, Some(1.0));
    show("ns for a bare read of the CPU's clock", clock, None);
    show("insert / that", insert / clock, Some(1.3));
    show("a span / that", span / clock, None);
    show("draining a record / that", drain / clock, None);
    show("tracing's event, untimed and thrown away / that", their_event / clock, None);
    show("tracing's span, untimed / that", their_span / clock, None);
}

fn sampling() {
    let work = |config: Config| {
        let mut reader = config.enable().unwrap();
        let start = Instant::now();
        black_box((0..black_box(10_000_000)).fold(1u64, |sum, nth| (sum ^ nth).wrapping_mul(0x9e37_79b9)));
        reader.drain(|record| _ = black_box(record));
        start.elapsed().as_secs_f64()
    };
    if !Source::Timer.is_available() {
        return println!("  skipped: the timer cannot be sampled here");
    }
    let ratios = (0..301).map(|_| work(Config::new().source(Source::Timer, 1_000_000)) / work(Config::new()));
    show("time of a loop that samples itself at 1 kHz / alone", median(ratios.collect()), Some(1.01));
}

fn main() {
    disabled();
    enabled();
    sampling();
}
