//! Runs the workload three ways: plainly, adapting, and with everything known beforehand.

use std::hint::black_box;
use std::time::Instant;

use crate::bytecode::{PROGRAM, Phase, interpret, modulus, workload};
use crate::tuner::{Loops, Tuner};
use crate::x86_64::Compiled;

const LAPS: u64 = 10_000_000;
const ROUNDS: usize = 5;

fn plain(phases: &[Phase]) -> Vec<u64> {
    phases.iter().map(|phase| interpret(black_box(&PROGRAM), phase, &mut ())).collect()
}

/// `after` is called when each phase has ended.
fn adapting(phases: &[Phase], mut after: impl FnMut(&mut Tuner<'_>)) -> Vec<u64> {
    let mut tuner = Tuner::new(&PROGRAM);
    let run = |phase| {
        let result = interpret(black_box(&PROGRAM), phase, &mut tuner);
        after(&mut tuner);
        result
    };
    let results = phases.iter().map(run).collect();
    whyslow_lwp::disable();
    results
}

fn compile_ahead(phase: &Phase) -> Loops {
    let mut loops = Loops::none(&PROGRAM);
    loops.0[phase.entry] = Some(Compiled::new("compiled ahead", &PROGRAM, phase.entry, |_| Some(modulus(phase))));
    loops
}

pub fn run() {
    let phases = workload(LAPS);
    adapting(&phases, |tuner| {
        let share = tuner.compiled_share().map(|share| format!("; {:.0}% of the time was then in it", 100.0 * share));
        println!("compiled the {}{}", std::mem::take(&mut tuner.log).join(", then the "), share.unwrap_or_default());
    });

    let mut ahead = phases.each_ref().map(compile_ahead);
    let mut known = || phases.iter().zip(&mut ahead).map(|(phase, loops)| interpret(&PROGRAM, phase, loops)).collect();
    let mut ways: [&mut dyn FnMut() -> Vec<u64>; 3] =
        [&mut || plain(&phases), &mut || adapting(&phases, |_| {}), &mut known];
    let (expected, mut best) = (plain(&phases), [f64::MAX; 3]);
    for _ in 0..ROUNDS {
        for (way, best) in ways.iter_mut().zip(&mut best) {
            let start = Instant::now();
            assert_eq!(way(), expected, "the results differ");
            *best = best.min(start.elapsed().as_secs_f64());
        }
    }
    for (name, seconds) in ["interpreted", "adapting", "specialised ahead of time"].into_iter().zip(best) {
        println!("{:7.1} ms {name}", 1e3 * seconds);
    }
    let [_, adapted, ideal] = best.map(|seconds| best[0] / seconds);
    println!(
        "All give the same result. Adapting has {:.0}% of the gain in speed.",
        100.0 * (adapted - 1.0) / (ideal - 1.0)
    );
    println!("speed-up: {adapted:.1}x");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_adapts_to_each_shift_and_keeps_the_result() {
        let (phases, mut last) = (workload(20_000), Vec::new());
        assert_eq!(adapting(&phases, |tuner| last.extend(tuner.log.pop())), plain(&phases));
        for (phase, name) in phases.iter().zip(last) {
            assert!(name.starts_with(&format!("loop at {} for divisors [{}", phase.entry, modulus(phase))), "{name}");
        }
    }

    #[test]
    fn compiled_code_is_right_whatever_it_expects() {
        let divisors = [0, 1, 2, 3, 7, 1 << 40, (1 << 63) + 1, u64::MAX];
        for (mut phase, divisor) in divisors.into_iter().flat_map(|it| workload(300).map(|phase| (phase, it))) {
            phase.registers[3] = divisor;
            for expected in [None, Some(divisor), Some(5)] {
                let mut loops = Loops::none(&PROGRAM);
                loops.0[phase.entry] = Some(Compiled::new("test", &PROGRAM, phase.entry, |_| expected));
                assert_eq!(interpret(&PROGRAM, &phase, &mut loops), interpret(&PROGRAM, &phase, &mut ()));
            }
        }
    }
}
