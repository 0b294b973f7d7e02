//! The latency and throughput of a few instructions, measured in core cycles without hardware counters.

#[cfg(target_arch = "x86_64")]
mod x86_64;

use serde::Serialize;

/// What one pass through the instructions costs. Figures are medians, unless they are called best.
#[derive(Debug, Default, Serialize)]
pub struct Row {
    /// The instructions, as they were understood to be separated.
    pub instructions: String,
    /// Cycles from one pass's result to the next one's. Unknown if no pass waits for the one before.
    pub latency_cycles: Option<f64>,
    /// Cycles for each pass, when passes are independent.
    pub throughput_cycles: Option<f64>,
    /// The latency in the least disturbed samples.
    pub best_latency_cycles: Option<f64>,
    /// The throughput in the least disturbed samples.
    pub best_throughput_cycles: Option<f64>,
    /// Cycles for each pass when repeated as written, whether or not that is a latency.
    pub repeated_cycles: Option<f64>,
    /// What carries the dependency from pass to pass.
    pub chain: Option<String>,
    /// How many independent copies took turns for the throughput.
    pub copies: Option<usize>,
}

/// A measurement, and what its reader must know.
#[derive(Debug, Default)]
pub struct Measured {
    /// The figures.
    pub row: Row,
    /// The core's clock during the measurement.
    pub clock_hz: Option<f64>,
    /// Why a figure is missing, or may mislead.
    pub warnings: Vec<String>,
}

/// Why instructions could not be measured.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text as a whole is not usable.
    #[error("{0}")]
    Snippet(String),
    /// One instruction is wrong, or cannot run here.
    #[error("`{text}`: {problem}")]
    Instruction {
        /// As the user wrote it.
        text: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The process that ran the instructions was ended by this signal.
    #[error("{}", explain(*.0))]
    Fault(nix::sys::signal::Signal),
    /// The system refused something that the measurement needs.
    #[error("cannot {0}: {1}")]
    System(&'static str, nix::Error),
}

fn explain(signal: nix::sys::signal::Signal) -> String {
    use nix::sys::signal::Signal::*;
    let cause = match signal {
        SIGSEGV | SIGBUS => {
            "faulted: an address is misaligned or outside the scratch memory, or only the kernel may do this. \
             They are repeated many times, so an address must not keep moving"
        }
        SIGFPE => "faulted: a division by zero, or a quotient too large for its register",
        SIGILL => "are not supported by this CPU",
        SIGTRAP => "hit a debugging trap",
        SIGXCPU => "never end, or take too long to be repeated",
        _ => "were interrupted",
    };
    format!("the instructions {cause} ({signal})")
}

/// Measures instructions in Intel syntax, separated by `;` or by lines. They run in a child process.
pub fn measure(text: &str) -> Result<Measured, Error> {
    #[cfg(target_arch = "x86_64")]
    return x86_64::measure(text);
    #[cfg(not(target_arch = "x86_64"))]
    Err(Error::Snippet(format!("cannot measure `{text}`: only x86-64 is supported")))
}
