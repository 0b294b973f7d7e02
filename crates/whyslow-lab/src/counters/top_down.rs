//! The top-down method: every slot in which the CPU could have started an operation is put down to one cause.
//!
//! What is not known is NaN here, which arithmetic passes on.

use super::Figure;

#[derive(Clone, Copy, Debug)]
pub(super) enum Method {
    Skylake,
    IceLake,
    GoldenCove,
    Gracemont,
    Zen {
        width: f64,
    },
    Neoverse {
        width: f64,
        /// Of the four cycles that a mispredict costs, those that were counted as the front end's.
        frontend_penalty: f64,
        overcount: f64,
    },
}

struct Cause {
    name: &'static str,
    /// The share above which Intel's method calls it a bottleneck.
    threshold: f64,
    parts: [(&'static str, &'static str); 2],
    meaning: &'static str,
}

const CAUSES: [Cause; 4] = [
    Cause {
        name: "frontend-bound",
        threshold: 0.15,
        meaning: "the CPU waits for instructions. Try profile-guided optimisation, or less code on the hot path",
        parts: [
            ("fetch-latency", "the CPU waits for code that is not in its caches. Try profile-guided optimisation"),
            ("fetch-bandwidth", "the CPU cannot decode fast enough. Try smaller hot loops, with fewer taken branches"),
        ],
    },
    Cause {
        name: "bad-speculation",
        threshold: 0.15,
        meaning: "the CPU guesses wrongly, and throws work away. Try sorted data, or code without branches",
        parts: [
            ("branch-mispredicts", "the CPU guesses branches wrongly. Try sorted data, or code without branches"),
            ("machine-clears", "the CPU restarts its pipeline. Look for data that threads share, or code that changes"),
        ],
    },
    Cause {
        name: "backend-bound",
        threshold: 0.2,
        meaning: "the CPU waits for data, or for its own results. `whyslow annotate` shows which",
        parts: [
            ("memory-bound", "the CPU waits for data. Try smaller data, visited in order"),
            ("core-bound", "the CPU waits for its own results. Look for divisions, and long chains of dependent steps"),
        ],
    },
    Cause {
        name: "retiring",
        threshold: 0.7,
        meaning: "the CPU is seldom held up. To go faster, do less work, or use vector instructions",
        parts: [
            ("heavy-operations", "the CPU is busy with instructions that take many steps each"),
            ("light-operations", "the CPU is seldom held up. To go faster, do less work, or use vector instructions"),
        ],
    },
];

/// The four causes, the first part of each, and the slots that a sibling thread took.
fn shares(method: Method, rate: &dyn Fn(&str) -> f64) -> ([f64; 4], [f64; 4], Option<f64>) {
    let [frontend, backend, retiring, issued] = ["frontend", "backend", "retiring", "issued"].map(rate);
    let [empty, memory, stalls, heavy] = ["empty", "memory", "stalls", "heavy"].map(rate);
    let by_branches = rate("mispredicts") / (rate("mispredicts") + rate("clears"));
    let by_memory = |retiring: f64| {
        (memory + rate("stores")) / (stalls + rate("one_port") + retiring * rate("two_ports") + rate("stores"))
    };
    // Intel's fractions of the slots add up to nearly, but not exactly, all of them.
    let sum = frontend + backend + retiring + rate("bad");
    let with_rest = |front: f64, back: f64, retiring: f64| [front, 1.0 - front - back - retiring, back, retiring];
    match method {
        Method::Skylake => {
            let first @ [_, bad, back, done] =
                with_rest(frontend / 4.0, 1.0 - (frontend + issued) / 4.0 - rate("recovery"), retiring / 4.0);
            let heavy = (retiring + rate("fused") - rate("instructions")) / 4.0;
            (first, [empty, bad * by_branches, back * by_memory(done), heavy], None)
        }
        Method::IceLake => {
            let first @ [_, bad, back, done] =
                with_rest(frontend / sum - rate("dropped"), backend / sum + 5.0 * rate("restarts"), retiring / sum);
            let few_steps = (rate("first_decoder") - rate("first_decoder_cycles")) / rate("decoded");
            let heavy = rate("retired") / issued * rate("microcode") + done * few_steps;
            (first, [5.0 * empty - rate("dropped"), bad * by_branches, back * by_memory(done), heavy], None)
        }
        Method::GoldenCove => (
            with_rest(frontend / sum - rate("dropped"), backend / sum, retiring / sum),
            [empty / sum - rate("dropped"), rate("mispredicts") / sum, memory / sum, heavy / sum],
            None,
        ),
        Method::Gracemont => (
            with_rest(frontend / 5.0, backend / 5.0, retiring / 5.0),
            [empty / 5.0, rate("mispredicts") / 5.0, f64::NAN, heavy / 5.0],
            None,
        ),
        Method::Zen { width } => {
            let first @ [_, bad, back, _] = [frontend, issued - retiring, backend, retiring].map(|it| it / width);
            (first, [empty, bad * by_branches, back * memory / stalls, heavy / width], Some(rate("sibling") / width))
        }
        Method::Neoverse { width, frontend_penalty, overcount } => {
            let (used, kept, missed) = (1.0 - (stalls - overcount) / width, retiring / issued, rate("mispredicts"));
            let front = (frontend - overcount) / width - frontend_penalty * missed;
            let back = backend / width - (4.0 - frontend_penalty) * missed;
            ([front, (1.0 - kept) * used + 4.0 * missed, back, kept * used], [f64::NAN; 4], None)
        }
    }
}

/// A share of the slots: its name, that of the share that it is part of, and its size.
pub(super) type Share = (&'static str, Option<&'static str>, f64);

/// The first level, with nothing known.
pub(super) fn names() -> [&'static str; 4] {
    CAUSES.map(|cause| cause.name)
}

/// The shares that `rate`, each event's count against its group's leader, gives.
pub(super) fn divide(method: Method, rate: &dyn Fn(&str) -> f64) -> Result<Vec<Share>, &'static str> {
    let (first, second, sibling) = shares(method, rate);
    let sum: f64 = first.iter().chain(&sibling).map(|share| share.clamp(0.0, 1.0)).sum();
    // A hypervisor may let an event open, and count nothing. Groups that took turns may have seen different phases.
    if !(0.85..1.15).contains(&sum) || first[3] <= 0.0 {
        return Err("the counts of slots do not add up. Try a longer run");
    }
    let mut all = Vec::new();
    for ((cause, whole), part) in CAUSES.iter().zip(first).zip(second) {
        let whole = whole.clamp(0.0, 1.0);
        all.push((cause.name, None, whole));
        let part = part.clamp(0.0, whole);
        let parts = cause.parts.iter().zip([part, whole - part]).filter(|_| !part.is_nan());
        all.extend(parts.map(|((name, _), share)| (*name, Some(cause.name), share)));
    }
    all.extend(sibling.map(|share| ("smt-contention", None, share)));
    Ok(all)
}

/// What limits a program most.
pub struct Limit {
    /// The cause's name among the figures.
    pub name: &'static str,
    /// Its share of the slots.
    pub share: f64,
    /// What that means, and what to try.
    pub meaning: &'static str,
}

/// The largest cause that passes its threshold, among the figures of one kind of core.
pub fn limit(figures: &[&Figure]) -> Option<Limit> {
    let limit = |(name, meaning): (&'static str, &'static str)| {
        Some(Limit { name, meaning, share: figures.iter().find(|figure| figure.event == name)?.value? })
    };
    let flagged = CAUSES.iter().filter_map(|cause| {
        limit((cause.name, cause.meaning)).filter(|it| it.share > cause.threshold).map(|it| (cause, it))
    });
    let (cause, whole) = flagged.max_by(|one, other| one.1.share.total_cmp(&other.1.share))?;
    let part = cause.parts.into_iter().filter_map(limit).find(|part| part.share > whole.share * 2.0 / 3.0);
    Some(part.unwrap_or(whole))
}
