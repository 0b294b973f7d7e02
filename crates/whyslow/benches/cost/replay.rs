//! Whether one unwinding thread could keep up with a large machine.

use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use whyslow_binary::host;
use whyslow_perf::{Body, Counter, Event, Record, Ring, Spec, Stacks, Start, Target};
use whyslow_replay::{Observation, Replay, Settings, Ticks, What};

use crate::measure::{at_most, rustc, show};
use crate::rig::{Outcome, Rig};

const PERIOD: u64 = 1_000_000;
const BATCH: usize = 256;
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
        Body::Sample(sample) => What::Tick(cpu, Box::new((*sample).into())),
        Body::Map(mapping) => What::Map(Box::new(mapping)),
        Body::Exec(name) => What::Exec(name.into()),
        Body::Fork(parent) => What::Fork(parent),
        _ => return None,
    };
    Some(Observation { time, task, what })
}

pub fn throughput(rig: &mut Rig) -> Outcome {
    let stacks = Stacks { registers: host::PERF_REGISTERS, user_bytes: 65_528, kernel: false };
    let sampling = Spec { sampling: Some((PERIOD, stacks)), ..Spec::new(Counter::CpuClock) };
    let spec = Spec { tracking: true, build_ids: true, inherit: true, start: Start::OnExec, ..sampling };
    let records = capture(rig, &spec);

    whyslow_record::keep_freed_memory();
    let origin_unix = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64;
    let origin = spec.layout().decode(&records[0].1).unwrap().time;
    let mut replay = Replay::new(Settings { origin, origin_unix, period: PERIOD, ticks: Ticks::Complete, heap: false });
    // The recorder copies samples out of the rings on one thread, and unwinds them on another.
    let mut microseconds_per_sample = |passes| {
        let (mut copying, mut unwinding, before) = (Duration::ZERO, Duration::ZERO, replay.samples());
        for batch in records.chunks(BATCH).cycle().take(passes * records.len().div_ceil(BATCH)) {
            let start = Instant::now();
            let decode = |(cpu, bytes): &(u16, Vec<u8>)| observation(*cpu, spec.layout().decode(bytes).unwrap());
            let observations: Vec<Observation> = batch.iter().filter_map(decode).collect();
            let copied = Instant::now();
            observations.into_iter().for_each(|seen| replay.observe(seen));
            replay.flush(0);
            (copying, unwinding) = (copying + (copied - start), unwinding + copied.elapsed());
        }
        [copying, unwinding].map(|time| time.as_secs_f64() * 1e6 / (replay.samples() - before) as f64)
    };
    show("µs to unwind a sample of rustc, while every rule and stack is new", microseconds_per_sample(1)[1]);
    let [copying, unwinding] = microseconds_per_sample(50);
    show("µs after that", unwinding);
    at_most("load on the unwinding thread from 64 busy cores at 1 kHz", unwinding * CORES / 1e3, 1.0);
    at_most("load on the copying thread", copying * CORES / 1e3, 1.0);
    Ok(())
}
