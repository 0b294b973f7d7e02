//! `--annotate`: runs this program again under `whyslow`, for one benchmark.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::{Benchmark, timing};

const PROFILED: Duration = Duration::from_secs(2);

/// The side that is profiled.
pub(crate) fn repeat(benchmark: &mut Benchmark<'_>) {
    let (calls, start) = (timing::calibrate(&mut benchmark.batch), Instant::now());
    while start.elapsed() < PROFILED {
        (benchmark.batch)(calls);
    }
}

fn profile(name: &str) -> io::Result<()> {
    let directory = tempfile::tempdir()?;
    let (file, program) = (directory.path().join("benchmark.whyslow"), std::env::current_exe()?);
    let [mut record, mut annotate] = [(); 2].map(|()| Command::new("whyslow"));
    record.args(["record", "--rate", "4000", "-o"]).arg(&file).arg(program).arg(format!("--repeat={name}"));
    let recorded = record.output()?;
    if !recorded.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&recorded.stderr)));
    }
    let status = annotate.args(["annotate", "--focus", "whyslow_measured_region"]).arg(&file).status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}

pub(crate) fn show(name: &str) {
    println!("\n{}", name.escape_debug());
    if let Err(error) = profile(name) {
        eprintln!("--annotate runs `whyslow` from PATH, and that failed: {error}");
        std::process::exit(2);
    }
}
