//! Whether one unwinding thread could keep up with a large machine.

use std::process::Command;
use std::time::{Duration, Instant};

use whyslow_binary::arch;
use whyslow_perf::{Body, Counter, Event, Record, Ring, Spec, Stacks, Start, Target};
use whyslow_replay::{Observation, Replay, Settings, Ticks, What};

use crate::measure::{at_most, rustc, show};
use crate::rig::{Outcome, Rig};

const PERIOD: u64 = 1_000_000;
const CORES: f64 = 64.0;

/// The kernel's records for a run of the compiler, in order of time.
fn capture(rig: &Rig, spec: &Spec) -> Vec<(u16, Vec<u8>)> {
    let command = rustc(rig);
    let cpus = std::thread::available_parallelism().unwrap().get() as u16;
    let mut rings: Vec<Ring> = (0..cpus).map(|cpu| Ring::new(cpu, 512 << 10, 0).unwrap()).collect();
    let events: Vec<Event> = (0..cpus).map(|cpu| Event::open(spec, Target::Caller, cpu).unwrap()).collect();
    events.iter().zip(&rings).for_each(|(event, ring)| event.write_to(ring).unwrap());
    let mut words = command.split(' ');
    let mut child = Command::new(words.next().unwrap()).args(words).current_dir(rig.path("")).spawn().unwrap();
    let mut records = Vec::new();
    while child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
        for (cpu, ring) in (0..).zip(&mut rings) {
            ring.drain(|bytes| records.push((cpu, bytes.to_vec())));
        }
    }
    records.sort_by_cached_key(|(_, bytes)| spec.layout().decode(bytes).unwrap().time);
    records
}

fn observation(cpu: u16, Record { time, task, body }: Record) -> Option<Observation> {
    let what = match body {
        Body::Sample(sample) => What::Tick(cpu, Box::new(sample.into())),
        Body::Map(mapping) => What::Map(Box::new(mapping)),
        Body::Exec(name) => What::Exec(name.into()),
        Body::Fork(parent) => What::Fork(parent),
        _ => return None,
    };
    Some(Observation { time, task, what })
}

pub fn throughput(rig: &mut Rig) -> Outcome {
    let stacks = Stacks { registers: arch::PERF_REGISTERS, user_bytes: 65_528, kernel: false };
    let sampling = Spec { sampling: Some((PERIOD, stacks)), ..Spec::new(Counter::CpuClock) };
    let spec = Spec { tracking: true, build_ids: true, inherit: true, start: Start::OnExec, ..sampling };
    let records = capture(rig, &spec);

    let mut replay = Replay::new(Settings { origin: 0, origin_unix: 0, period: PERIOD, ticks: Ticks::Complete });
    let mut microseconds_per_sample = |passes| {
        let (start, before) = (Instant::now(), replay.samples());
        for (cpu, bytes) in records.iter().cycle().take(passes * records.len()) {
            observation(*cpu, spec.layout().decode(bytes).unwrap()).into_iter().for_each(|seen| replay.observe(seen));
        }
        replay.flush(0);
        start.elapsed().as_secs_f64() * 1e6 / (replay.samples() - before) as f64
    };
    show("µs to copy and unwind a sample of rustc, while every rule and stack is new", microseconds_per_sample(1));
    let warm = microseconds_per_sample(50);
    show("µs after that", warm);
    at_most("cores that 64 busy cores at 1 kHz would need", warm * CORES / 1e3, 1.0);
    Ok(())
}
