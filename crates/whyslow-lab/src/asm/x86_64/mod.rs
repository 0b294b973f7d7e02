//! Text → instructions → a loop of them, as written and as independent copies → samples → figures.

mod assemble;
mod caveats;
mod child;
mod copies;
mod flow;
mod harness;
mod layout;
mod screen;
mod syntax;
mod values;

use iced_x86::Instruction;
use nix::sys::signal::Signal;

use self::assemble::Line;
use self::flow::{Flow, Place, Places};
use super::{Error, Measured};
use crate::samples::{Sample, Spread};

/// On a calm machine, the median is within 2% of the best sample.
const NOISY_GAP: f64 = 1.1;
/// Copies that run within this factor of what their own chains allow may be held back by those chains.
const CHAIN_BOUND: f64 = 1.1;

struct Timing {
    cycles: Spread,
    clock_hz: Option<f64>,
    caveats: Vec<String>,
}

fn time(copies: &[Vec<Instruction>], resets: &Places) -> Result<Timing, Error> {
    let (arena, values) = (child::Arena::new()?, values::Values::suiting(&copies.concat()));
    let layout = arena.layout();
    let run = arena.run(&harness::Harness { layout, values: &values, copies, resets }.build()?, &values)?;
    let unsteady = || {
        Error::Snippet(
            "too few samples had a steady clock: the machine is too busy, or the instructions too slow".into(),
        )
    };
    Ok(Timing {
        cycles: Spread::of(run.samples.iter().filter_map(Sample::cycles)).ok_or_else(unsteady)?,
        clock_hz: Spread::of(run.samples.iter().map(|sample| 1e9 / sample.cycle_before)).map(|clock| clock.median),
        caveats: caveats::of_values(&copies[0], &values, layout, &run.ending),
    })
}

/// Finds the instruction that the CPU refused, by trying each alone.
fn unsupported(lines: &[Line]) -> Option<Error> {
    let is_refused = |line: &&Line| {
        let alone = [line.instruction];
        !Flow::of(&alone).has_branches
            && matches!(time(&[alone.into()], &Places::new()), Err(Error::Fault(Signal::SIGILL)))
    };
    let line = lines.iter().find(is_refused)?;
    let features: Vec<String> = line.instruction.cpuid_features().iter().map(|it| format!("{it:?}")).collect();
    Some(line.error(format!("not supported by this CPU: it needs {}", features.join(" and "))))
}

/// Adds the throughput, or fails with the reason why it is unknown.
fn add_throughput(
    measured: &mut Measured,
    instructions: &[Instruction],
    flow: &Flow,
    repeated: Spread,
) -> Result<(), String> {
    let copies = copies::independent(instructions, flow)?;
    let timing = time(&copies.each, &copies.resets).map_err(|error| format!("as independent copies, {error}"))?;
    let (count, cycles) = (copies.each.len(), timing.cycles);
    let keeps_chain = flow.chain.iter().any(|place| !copies.resets.contains(place));
    if keeps_chain && cycles.best * count as f64 <= repeated.best * CHAIN_BOUND {
        return Err(format!(
            "there are too few registers for enough independent copies. It is {:.2} cycles at most",
            cycles.median
        ));
    }
    if !copies.resets.is_empty() {
        let extra = copies.resets.iter().filter(|place| matches!(place, Place::Register(_))).count()
            + usize::from(copies.resets.iter().any(|place| matches!(place, Place::Flag(_))));
        measured.warnings.push(format!(
            "The throughput is an upper bound: it includes {extra} simple instruction{} to reset {}, which cannot be renamed.",
            if extra == 1 { "" } else { "s" },
            flow::describe(copies.resets),
        ));
    }
    for caveat in timing.caveats {
        if !measured.warnings.contains(&caveat) {
            measured.warnings.push(format!("For the throughput: {caveat}"));
        }
    }
    let row = &mut measured.row;
    (row.throughput_cycles, row.best_throughput_cycles, row.copies) =
        (Some(cycles.median), Some(cycles.best), Some(count));
    Ok(())
}

fn noise(what: &str, median: Option<f64>, best: Option<f64>) -> Option<String> {
    let (median, best) = median.zip(best).filter(|(median, best)| *median > best * NOISY_GAP)?;
    Some(format!(
        "The {what} varied: its median is {:.0}% above the best samples. If something else shares this core, such as \
         its other hyperthread, the best is nearer the truth.",
        100.0 * (median / best - 1.0)
    ))
}

pub fn measure(text: &str) -> Result<Measured, Error> {
    let lines = assemble::assemble(text)?;
    let instructions: Vec<Instruction> = lines.iter().map(|line| line.instruction).collect();
    let flow = Flow::of(&instructions);
    screen::screen(&lines)?;
    let repeated = time(std::slice::from_ref(&instructions), &Places::new()).map_err(|error| match error {
        Error::Fault(Signal::SIGILL) => unsupported(&lines).unwrap_or(error),
        _ => error,
    })?;

    let mut measured = Measured { clock_hz: repeated.clock_hz, warnings: repeated.caveats, ..Measured::default() };
    let (row, cycles) = (&mut measured.row, repeated.cycles);
    row.instructions = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ");
    row.repeated_cycles = Some(cycles.median);
    if flow.has_branches {
        measured
            .warnings
            .push("With branches, only the time as written is known, and that with well-trained prediction.".into());
    } else if flow.chain.is_empty() {
        measured.warnings.push(
            "No latency: a pass has no dependency on the one before. To measure one, use a result as an input.".into(),
        );
    } else {
        (row.latency_cycles, row.best_latency_cycles) = (Some(cycles.median), Some(cycles.best));
        row.chain = Some(flow::describe(flow.chain.iter().copied()));
        measured.warnings.extend(caveats::of_merging(&instructions));
    }
    if let Err(reason) = add_throughput(&mut measured, &instructions, &flow, cycles) {
        measured.warnings.push(format!("No throughput: {reason}."));
    }
    let row = &measured.row;
    if row
        .latency_cycles
        .zip(row.throughput_cycles)
        .is_some_and(|(latency, throughput)| latency <= throughput * CHAIN_BOUND)
    {
        measured.warnings.push(
            "Independent passes are no faster, so the dependency itself may be shorter than this latency.".into(),
        );
    }
    measured.warnings.extend(noise("latency", row.latency_cycles, row.best_latency_cycles));
    measured.warnings.extend(noise("throughput", row.throughput_cycles, row.best_throughput_cycles));
    Ok(measured)
}
