//! Intel PT: traces that are encoded from single-stepping a real program, and a published one.

mod encoder;
mod file;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Cursor;
use std::path::Path;
use std::time::UNIX_EPOCH;

use encoder::{Encoder, Fact, Kind, Step, Style};
use file::{At, File, NO_CPU};
use regex::Regex;
use serde_json::{Value, json};
use whyslow_binary::Image;

use crate::formats::manifest;
use crate::managed::sum;
use crate::rig::{Outcome, Report, Rig, need, skip_unless};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    flow_and_cycles_are_those_that_ran,
    libipt_reads_the_same_flow_and_cycles,
    threads_are_followed_from_cpu_to_cpu,
    gaps_and_missing_code_are_reported,
    damage_never_panics,
    packets_are_counted_as_perf_counts_them,
];

const USUAL: Style = Style { bits: 6, compresses: true, defers: false, period: 400 };
const STYLES: [Style; 4] = [
    USUAL,
    Style { bits: 1, compresses: false, ..USUAL },
    Style { bits: 47, period: usize::MAX, ..USUAL },
    Style { defers: true, ..USUAL },
];
/// Where the program is linked, and how far the traces move it.
const LINKED: u64 = 0x40_0000;
const BIAS: u64 = 0x5555_0000_0000;
const THREAD: At = At(100, NO_CPU, 0);

struct Program {
    path: String,
    build_id: Vec<u8>,
    steps: Vec<Step>,
}

fn numbers(line: &str) -> Vec<u64> {
    line.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap()).collect()
}

impl Program {
    fn step(rig: &Rig) -> Outcome<Self> {
        need("cc")?;
        let flags =
            "-static -no-pie -nostdlib -fno-stack-protector -Wl,-e,start,--build-id=sha1,-Ttext-segment=0x400000";
        rig.build("stepped.c", flags);
        rig.build("stepper.c", "");
        let done = rig.sh("./stepper ./stepped");
        skip_unless(done.status != 77, "ptrace is not allowed")?;
        let lines = Vec::from_iter(done.ok().stdout.lines().map(numbers));
        let steps = Vec::from_iter(lines.iter().enumerate().map(|(nth, line)| Step {
            address: line[0] + BIAS,
            kind: Kind::of(&line[1].to_le_bytes()),
            next: lines.get(nth + 1).map_or(0, |next| next[0] + BIAS),
        }));
        for kind in [Kind::Conditional(2), Kind::Jump, Kind::Call, Kind::IndirectCall, Kind::Return, Kind::SystemCall] {
            assert!(steps.iter().any(|step| step.kind == kind));
        }
        let path = rig.path("stepped");
        let build_id = Image::open(&path, Path::new("/"), b"stepped").unwrap().module().build_id.clone();
        Ok(Self { path: path.to_str().unwrap().into(), build_id, steps })
    }

    /// The whole run, with some interrupts.
    fn encode(&self, style: Style) -> Encoder {
        let mut encoder = Encoder::new(style, 1000);
        encoder.restart();
        self.steps.chunks(397).for_each(|steps| encoder.run(steps));
        encoder
    }

    fn file(&self, trace: &[u8]) -> File {
        let mut file = File::new(false, false);
        file.exec(THREAD, &self.path, &self.build_id, LINKED + BIAS);
        file.trace(THREAD, trace);
        file
    }
}

fn view(rig: &Rig, file: &[u8], arguments: &str) -> Report {
    fs::write(rig.path("perf.data"), file).unwrap();
    rig.make("chmod a+r perf.data");
    rig.report(&format!("perf.data --view {arguments}"))
}

type Rows = BTreeMap<[String; 2], Value>;

fn key(from: u64, to: u64) -> [String; 2] {
    [from, to].map(|address| format!("{address:#x}"))
}

fn rows(report: &Report, fields: &[&str]) -> Rows {
    let row = |row: &Value| {
        let key = ["from", "to"].map(|end| row[end].as_str().unwrap().to_owned());
        (key, fields.iter().map(|&field| (field, row.get(field).unwrap().clone())).collect())
    };
    let rows = Rows::from_iter(report.rows().iter().map(row));
    assert_eq!(rows.len(), report.rows().len());
    rows
}

#[derive(Default)]
struct Block {
    count: u64,
    alone: Vec<u64>,
    shared: Vec<u64>,
    /// The cycles of the lap that had its first run, and the blocks in that.
    first: Option<(u64, usize)>,
}

/// The rows that `blocks` should have for one thread.
fn true_blocks(facts: &[Fact]) -> Rows {
    let mut blocks: BTreeMap<_, Block> = BTreeMap::new();
    let (mut start, mut since, mut lap, mut was_interrupted) = (None, None, Vec::new(), false);
    for &fact in facts {
        match fact {
            Fact::Interrupted => was_interrupted = true,
            Fact::Enabled(time) => (since, lap) = ((!std::mem::take(&mut was_interrupted)).then_some(time), Vec::new()),
            Fact::Ran(step, _) if step.kind == Kind::Plain => start = start.or(Some(step.address)),
            Fact::Ran(step, stamp) => {
                let key = key(start.take().unwrap_or(step.address), step.address);
                let block = blocks.entry(key.clone()).or_default();
                block.count += 1;
                lap.push((key, block.count == 1));
                let Some(now) = stamp else { continue };
                let lap = std::mem::take(&mut lap);
                let Some(cycles) = since.replace(now).map(|since| now - since) else { continue };
                if lap.len() == 1 { &mut block.alone } else { &mut block.shared }.push(cycles);
                for (key, _) in lap.iter().filter(|run| run.1) {
                    blocks.get_mut(key).unwrap().first = Some((cycles, lap.len()));
                }
            }
        }
    }
    let row = |Block { count, mut alone, shared, first }| {
        alone.sort_unstable();
        let short = |cycles: Option<&u64>| cycles.copied().filter(|&cycles| cycles <= 65_535);
        let sum = |all: &[u64]| all.iter().copied().reduce(|sum, more| sum + more);
        let (own, other) = (first.filter(|lap| lap.1 == 1), first.filter(|lap| lap.1 > 1));
        json!({
            "count": count, "timed_runs": alone.len(), "cycles": sum(&alone), "shared_cycles": sum(&shared),
            "min_cycles": short(alone.first()), "median_cycles": short(alone.get(alone.len() / 2)),
            "max_cycles": short(alone.last()), "first_cycles": own.map(|lap| lap.0),
            "first_shared_cycles": other.map(|lap| lap.0), "first_shared_blocks": other.map(|lap| lap.1),
        })
    };
    blocks.into_iter().map(|(key, block)| (key, row(block))).collect()
}

#[track_caller]
fn assert_blocks(report: &Report, facts: &[Fact]) {
    let truth = true_blocks(facts);
    let fields = Vec::from_iter(truth.values().next().unwrap().as_object().unwrap().keys().map(String::as_str));
    assert_eq!(rows(report, &fields), truth, "{}", report.0["warnings"]);
    assert!(!report.warns("gaps") && !report.warns("does not fit"), "{}", report.0["warnings"]);
}

fn flow_and_cycles_are_those_that_ran(rig: &mut Rig) -> Outcome {
    let program = Program::step(rig)?;
    let mut taken: BTreeMap<_, u64> = BTreeMap::new();
    for step in program.steps.iter().filter(|step| step.is_taken()) {
        *taken.entry(key(step.address, step.next)).or_default() += 1;
    }
    let row = |(key, count)| (key, json!({"count": count, "mispredicted": null, "mispredict_rate": null}));
    let taken = Rows::from_iter(taken.into_iter().map(row));
    for (style, is_pipe) in STYLES.into_iter().zip([false, true, false, true]) {
        let encoder = program.encode(style);
        let file = program.file(&encoder.bytes).bytes(is_pipe);
        assert_blocks(&view(rig, &file, "blocks"), &encoder.facts);
        assert_eq!(rows(&view(rig, &file, "branches"), &["count", "mispredicted", "mispredict_rate"]), taken);
    }

    let report = view(rig, &program.file(&program.encode(STYLES[1]).bytes).bytes(false), "blocks");
    let is_colder = |row: &Value| row["first_cycles"].as_u64() > row["median_cycles"].as_u64().map(|it| 5 * it);
    assert!(report.rows().iter().any(|row| row["function"] == "odd" && row["line"].is_u64() && is_colder(row)));
    let text = |view| rig.sh(&format!("./whyslow report perf.data --limit 99 --view {view}")).ok().stdout;
    assert!(["first", "≤", "cover several blocks"].iter().all(|word| text("blocks").contains(word)));
    assert!(text("branches").contains("taken") && !text("branches").contains("missed"));
    assert!(rig.report("perf.data --view blocks --to 1").rows().is_empty());
    Ok(())
}

fn libipt_reads_the_same_flow_and_cycles(rig: &mut Rig) -> Outcome {
    let program = Program::step(rig)?;
    let has_libipt = rig.sh("echo '#include <intel-pt.h>' | cc -E - >/dev/null").status == 0;
    skip_unless(has_libipt, "libipt is not installed")?;
    rig.build("ipt_reader.c", "-lipt");
    for style in STYLES {
        let encoder = program.encode(style);
        fs::write(rig.path("trace"), &encoder.bytes).unwrap();
        rig.make("chmod a+r trace");
        let read = rig.sh(&format!("./ipt_reader trace stepped {:x}", LINKED + BIAS)).ok().stdout;
        let mut lines = read.lines().map(numbers);
        // libipt gives every bit of a TNT the same time, which is exact only for the first.
        let facts = Vec::from_iter(encoder.facts.iter().map(|&fact| match fact {
            Fact::Interrupted => fact,
            Fact::Enabled(_) => Fact::Enabled(lines.next().filter(|line| line[0] == 0).unwrap()[2]),
            Fact::Ran(step, stamp) => {
                let line = lines.next().unwrap();
                assert_eq!(line[..2], [step.address, (step.kind != Kind::Plain).into()]);
                Fact::Ran(step, stamp.and(Some(line[2])))
            }
        }));
        assert_eq!(lines.next(), None);
        assert_blocks(&view(rig, &program.file(&encoder.bytes).bytes(false), "blocks"), &facts);
    }
    Ok(())
}

/// Three processes have the program at different addresses, and take turns on two CPUs.
fn on_two_cpus(program: &Program) -> (File, [Vec<Fact>; 3]) {
    let (mut file, mut facts, mut now) = (File::new(true, false), <[Vec<Fact>; 3]>::default(), 1_234_567);
    let mut cpus = [0, 1].map(|_| Encoder::new(USUAL, now));
    // Skylake gives the address in the kernel at which tracing is about to start.
    cpus.iter_mut().for_each(|cpu| cpu.sync(Some(0xffff_ffff_8100_0000)));
    let turns = program.steps.chunks(211).flat_map(|steps| [0, 1, 2].map(|process| (process, steps)));
    for (turn, (process, steps)) in turns.enumerate() {
        let (shift, cpu) = (u64::from(process) << 24, &mut cpus[turn % 2]);
        let at = |time| At(100 + process, turn as u32 % 2, time);
        cpu.align();
        cpu.wait_until(now + 150_000);
        if turn < 3 {
            file.exec(at(cpu.now - 2000), &program.path, &program.build_id, LINKED + BIAS + shift);
        }
        // As on a real machine, the last time in the trace can be before the switch's.
        file.switch(at(cpu.now + 100), false);
        cpu.run(&Vec::from_iter(steps.iter().map(|&it| Step {
            address: it.address + shift,
            next: it.next + shift,
            ..it
        })));
        cpu.now += 10;
        file.switch(at(cpu.now - 5), true);
        now = cpu.now;
        facts[process as usize].append(&mut cpu.facts);
    }
    (0..).zip(cpus).for_each(|(nth, cpu)| file.trace(At(100, nth, 0), &cpu.bytes));
    (file, facts)
}

fn threads_are_followed_from_cpu_to_cpu(rig: &mut Rig) -> Outcome {
    let (file, facts) = on_two_cpus(&Program::step(rig)?);
    for (tid, facts) in (100..).zip(facts) {
        assert_blocks(&view(rig, &file.bytes(tid == 101), &format!("blocks --thread {tid}")), &facts);
    }
    Ok(())
}

fn gaps_and_missing_code_are_reported(rig: &mut Rig) -> Outcome {
    let mut program = Program::step(rig)?;
    let after_call =
        |nth| 1 + program.steps.iter().enumerate().filter(|it| it.1.kind == Kind::SystemCall).nth(nth).unwrap().0;
    let (before, after) = (&program.steps[..after_call(2)], &program.steps[after_call(6)..]);
    for (mark, warning) in [(&[0x02, 0xf3][..], "overflowed once"), (&[], "lost once"), (&[0x05], "cannot be decoded")]
    {
        let mut encoder = Encoder::new(USUAL, 1000);
        encoder.restart();
        encoder.run(before);
        encoder.bytes.extend(mark);
        let offset = encoder.restart();
        encoder.run(after);
        let mut file = program.file(&encoder.bytes);
        if mark.is_empty() {
            file.lose(THREAD, offset);
        }
        let report = view(rig, &file.bytes(false), "blocks");
        assert!(report.warns(warning) && report.warns("Counts are too low"), "{}", report.0["warnings"]);
        let counts = true_blocks(&encoder.facts).into_iter().map(|(key, row)| (key, json!({"count": row["count"]})));
        assert_eq!(rows(&report, &["count"]), Rows::from_iter(counts));
    }

    // Where the trace goes on after an overflow, a block may have begun earlier. That one run is left out.
    let mut encoder = Encoder::new(Style { period: usize::MAX, ..USUAL }, 1000);
    encoder.restart();
    encoder.overflow(before[0].address, &after[1..]);
    let report = view(rig, &program.file(&encoder.bytes).bytes(false), "blocks");
    let runs = after.iter().filter(|step| step.kind != Kind::Plain).count();
    assert!(sum(&report, "count") == (runs - 1) as f64 && report.warns("overflowed") && !report.warns("does not fit"));

    let mut twice = program.file(&encoder.bytes);
    twice.exec(THREAD, &program.path, &program.build_id, LINKED);
    assert!(view(rig, &twice.bytes(false), "blocks").warns("called exec"));

    // A trace that begins in the middle has no block that did not run.
    let whole = program.encode(USUAL);
    let report = view(rig, &program.file(&whole.bytes[700..]).bytes(false), "blocks");
    let (truth, found) = (true_blocks(&whole.facts), rows(&report, &["count"]));
    assert!(!found.is_empty() && found.iter().all(|(key, row)| row["count"].as_u64() <= truth[key]["count"].as_u64()));

    let mut snapshot = File::new(false, true);
    snapshot.trace(THREAD, &whole.bytes);
    assert!(view(rig, &snapshot.bytes(false), "blocks").warns("without --snapshot"));

    // The trace has a conditional branch where the code has a call.
    let call = program.steps.iter().position(|step| step.kind == Kind::IndirectCall).unwrap();
    let kind = std::mem::replace(&mut program.steps[call].kind, Kind::Conditional(2));
    assert!(view(rig, &program.file(&program.encode(USUAL).bytes).bytes(false), "blocks").warns("does not fit"));
    program.steps[call].kind = kind;

    program.build_id[0] ^= 1;
    let report = view(rig, &program.file(&whole.bytes).bytes(false), "blocks");
    assert!(report.rows().is_empty() && report.warns("not here: stepped"), "{}", report.0);
    Ok(())
}

fn damage_never_panics(rig: &mut Rig) -> Outcome {
    let program = Program::step(rig)?;
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    for whole in [on_two_cpus(&program).0.bytes(false), program.file(&program.encode(USUAL).bytes).bytes(true)] {
        for round in 0..150 {
            let mut bytes = whole.clone();
            let reach = if round % 3 == 0 { 700 } else { bytes.len() };
            (0..4).for_each(|_| bytes[random.usize(8..reach)] = random.u8(..));
            bytes.truncate(if round % 10 == 0 { random.usize(8..whole.len()) } else { whole.len() });
            outcomes.insert(whyslow_formats::read(Cursor::new(bytes), UNIX_EPOCH).is_ok());
        }
    }
    assert_eq!(outcomes.len(), 2);
    Ok(())
}

fn packets_are_counted_as_perf_counts_them(rig: &mut Rig) -> Outcome {
    let (folder, manifest) = manifest()?;
    let facts = Regex::new(r"(?m)^(\S+)\t.*without PAD: ([^;]+); TNT bits taken=(\d+), not taken=(\d+)").unwrap();
    let facts = facts.captures(&manifest);
    skip_unless(facts.is_some(), "the manifest has no processor trace")?;
    let facts = facts.unwrap();
    rig.as_self();
    let report = rig.report(&format!("'{folder}/{}' --view blocks", &facts[1]));
    let kinds = BTreeMap::from_iter(facts[2].split(", ").map(|kind| (kind.split('=').next(), kind)));
    let kinds = Vec::from_iter(kinds.into_values()).join(", ");
    let counts = format!("are {kinds}, with {} bits taken and {} not taken", &facts[3], &facts[4]);
    assert!(report.warns(&counts) && report.warns("not here: "), "{}", report.0["warnings"]);
    assert!(report.rows().is_empty());
    assert!(!["cannot be decoded", "which thread", "does not fit", "was lost"].iter().any(|it| report.warns(it)));
    Ok(())
}
