//! Costs within one core.

use std::hint::black_box;
use std::sync::Mutex;

use super::{Outcome, Reason, timing};

/// Half of all branches on fresh random bits are mispredicted. The baseline takes as many, in two long runs.
pub fn mispredict() -> Outcome {
    const WORDS: usize = 256;
    let steady: [u64; WORDS] = std::array::from_fn(|at| if at < WORDS / 2 { 0 } else { u64::MAX });
    let time = |words: &[u64]| {
        let time = crate::arch::branch_on_bits(words).ok_or_else(|| Reason("only x86-64 is supported".into()));
        time.map(|time| time.as_nanos() as f64)
    };
    timing::row("a mispredicted branch, beyond a predicted one", || {
        let random: [u64; WORDS] = std::array::from_fn(|_| fastrand::u64(..));
        Ok((time(&random)? - time(&steady)?) / (WORDS * 64 / 2) as f64)
    })
}

pub fn lock() -> Outcome {
    let mutex = Mutex::new(());
    timing::row("locking and unlocking a free mutex", || {
        timing::repeat(2000, || {
            drop(black_box(&mutex).lock());
            Ok(())
        })
    })
}
