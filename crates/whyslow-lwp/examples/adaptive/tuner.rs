//! Finds the hot loop and its usual divisors in the thread's own ring, and compiles the one for the others.

use std::time::Duration;

use whyslow_lwp::{self as lwp, Config, Reader, Recent, Source};

use crate::bytecode::{Op, Registers, Watcher};
use crate::x86_64::Compiled;

/// The id of a loop's start. That of a divisor is its instruction's position.
const LOOP: u32 = u32::MAX;
/// The ring is read after this many laps in the interpreter.
const LAPS: u32 = 2000;
const VALUE_INTERVAL: u64 = 50;
/// A loop is hot, or a divisor usual, from this share of its samples on.
const DOMINANT: f64 = 0.8;

/// Loops in machine code, by their start.
pub struct Loops(pub Vec<Option<Compiled>>);

impl Loops {
    pub fn none(program: &[Op]) -> Self {
        Self(program.iter().map(|_| None).collect())
    }
}

impl Watcher for Loops {
    fn loops(&mut self, start: usize, registers: &mut Registers) -> usize {
        self.0[start].as_ref().map_or(start, |code| code.run(registers))
    }
}

pub struct Tuner<'a> {
    program: &'a [Op],
    reader: Reader,
    recent: Recent,
    compiled: Loops,
    laps_left: u32,
    /// What it has compiled, in order.
    pub log: Vec<String>,
}

impl<'a> Tuner<'a> {
    pub fn new(program: &'a [Op]) -> Self {
        let config = Config::new().values(VALUE_INTERVAL).randomised(true);
        let timed = config.clone().source(Source::Timer, 1_000_000).enable();
        let reader = timed.or_else(|_| config.enable()).expect("the program's own events are always available");
        let compiled = Loops::none(program);
        Self { program, reader, recent: Recent::new(1024), compiled, laps_left: LAPS, log: Vec::new() }
    }

    /// The share of the time since the last look that was in generated code, if the timer can tell.
    pub fn compiled_share(&mut self) -> Option<f64> {
        self.reader.drain(|record| self.recent.add(record));
        let hot = self.recent.hottest(lwp::Kind::Timer);
        self.recent.keep_last(Duration::ZERO);
        (!hot.is_empty()).then(|| hot.iter().filter(|it| it.name.is_some()).map(|it| it.share).sum())
    }

    /// Only the interpreter samples values. So a loop that is hot here has no code yet, or code whose guesses now fail.
    #[cold]
    fn tune(&mut self) {
        let _span = lwp::span("tune");
        self.laps_left = LAPS;
        self.reader.drain(|record| self.recent.add(record));
        let usual = |id: u32| self.recent.commonest(id).first().filter(|it| it.share >= DOMINANT).map(|it| it.value);
        if let Some(start) = usual(LOOP).map(|start| start as usize) {
            let divisors = Vec::from_iter((0..self.program.len()).map(|at| usual(at as u32)));
            let name = format!("loop at {start} for divisors {:?}", Vec::from_iter(divisors.iter().flatten()));
            self.compiled.0[start] = Some(Compiled::new(&name, self.program, start, |at| divisors[at]));
            self.log.push(name);
        }
        self.recent.keep_last(Duration::ZERO);
    }
}

impl Watcher for Tuner<'_> {
    #[inline(always)]
    fn divides(&mut self, at: usize, divisor: u64) {
        lwp::value(at as u32, divisor);
    }

    #[inline(always)]
    fn loops(&mut self, start: usize, registers: &mut Registers) -> usize {
        lwp::value(LOOP, start as u64);
        self.laps_left -= 1;
        if self.laps_left == 0 {
            self.tune();
        }
        self.compiled.loops(start, registers)
    }
}
