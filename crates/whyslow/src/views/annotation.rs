//! A function's source and instructions as text.

use whyslow_analyze::views::annotate::{Annotation, Overview, Pipeline, Row, label};
use whyslow_analyze::{Pattern, Reach};

use super::arrows::Arrows;
use super::columns::{near_path, word};
use crate::text::{Page, Tone, short_name, units};

/// A function of this many instructions is shown whole. Of a longer one, the hottest blocks fill about as much.
const SCREENS: usize = 120;
const CULPRITS: usize = 4;
/// An instruction with this share is highlighted.
const NOTABLE: f64 = 0.05;
const TEXT_WIDTH: usize = 42;

enum Line {
    Skipped(usize, f64),
    Block(usize),
    Source(usize),
    Instruction(usize),
}

fn place(row: &Row) -> Option<String> {
    Some(format!("{}:{}", near_path(row.file.as_ref()?), row.line?))
}

fn shown_blocks(Annotation { overview, rows, .. }: &Annotation, all: bool) -> Vec<bool> {
    let blocks = &overview.blocks;
    let mut shown = vec![all || rows.len() <= SCREENS; blocks.len()];
    let heat = |block: usize| blocks[block].blame_share.max(blocks[block].raw_share);
    let mut hottest: Vec<usize> = (0..blocks.len()).filter(|&block| heat(block) > 0.0).collect();
    hottest.sort_by(|&a, &b| heat(b).total_cmp(&heat(a)));
    let mut length = 0;
    for block in hottest {
        shown[block] |= length < SCREENS || heat(block) >= NOTABLE;
        length += blocks[block].end_row - blocks[block].first_row;
    }
    overview.culprits.iter().for_each(|&row| shown[rows[row].block] = true);
    shown
}

fn lay_out(annotation: &Annotation, all: bool) -> Vec<Line> {
    let (rows, mut lines) = (&annotation.rows, Vec::new());
    for ((nth, block), is_shown) in annotation.overview.blocks.iter().enumerate().zip(shown_blocks(annotation, all)) {
        if !is_shown {
            let (count, share) = match lines.pop_if(|line| matches!(line, Line::Skipped(..))) {
                Some(Line::Skipped(count, share)) => (count, share),
                _ => (0, 0.0),
            };
            lines.push(Line::Skipped(count + block.end_row - block.first_row, share + block.blame_share));
            continue;
        }
        lines.push(Line::Block(nth));
        let mut last = None;
        for (at, row) in (block.first_row..).zip(&rows[block.first_row..block.end_row]) {
            if row.line.is_some() && last.replace((&row.file, row.line)) != Some((&row.file, row.line)) {
                lines.push(Line::Source(at));
            }
            lines.push(Line::Instruction(at));
        }
    }
    lines
}

fn memory(reach: &Reach) -> Option<String> {
    let pattern = match (reach.pattern, reach.stride_bytes) {
        (Pattern::Fixed, _) => return reach.sharing.map(|_| "shared with another thread".into()),
        (_, Some(stride)) => format!("stride {stride}"),
        (pattern, None) => word(pattern),
    };
    Some(format!("{pattern} over {} ({})", units::bytes(reach.footprint_bytes?), reach.fits_in?))
}

fn remarks(row: &Row) -> String {
    // Any instruction can seem to enter the kernel now and then.
    let (least, place) = if row.is_call { (0.001, "under it") } else { (NOTABLE, "in the kernel from here") };
    let calls =
        (row.callee_share >= least).then(|| format!("{} of the profile is {place}", units::percent(row.callee_share)));
    let targets = row.targets.first().map(|first| match row.targets.len() {
        1 => format!("always {}", short_name(&first.function, 40)),
        count => format!("{count} targets, {} {}", units::whole_percent(first.share), short_name(&first.function, 40)),
    });
    Vec::from_iter([row.memory.as_ref().and_then(memory), targets, calls].into_iter().flatten()).join("; ")
}

fn listing(annotation: &Annotation, all: bool, page: &mut Page) {
    let (Annotation { overview, rows, .. }, lines) = (annotation, lay_out(annotation, all));
    let mut line_of = vec![None; rows.len()];
    for (nth, line) in lines.iter().enumerate() {
        if let &Line::Instruction(at) = line {
            line_of[at] = Some(nth);
        }
    }
    let jumps = rows.iter().zip(&line_of).filter_map(|(row, &from)| Some((from?, line_of[row.jumps_to?]?)));
    let arrows = Arrows::new(lines.len(), jumps.collect());
    let offsets = rows.iter().map(|row| label(row.offset).len()).max().unwrap_or(0);
    let shares = |raw: f64, blame: f64| format!("{:>7}{:>7}  ", units::percent(raw), units::percent(blame));

    page.spans(&[("    raw  blame", Tone::Faint)]);
    for (nth, line) in lines.iter().enumerate() {
        let arrow = (&*(arrows.beside(nth) + " "), Tone::Faint);
        match *line {
            Line::Skipped(count, share) => {
                let text = format!("… {}", units::counted(count as u64, "instruction"));
                page.spans(&[(&shares(0.0, share), Tone::Faint), arrow, (&text, Tone::Faint)]);
            }
            Line::Block(nth) => {
                let block = &overview.blocks[nth];
                let in_loop = rows[block.first_row].in_loop.map(|id| match &overview.loops[id] {
                    it if it.header == nth => {
                        format!(", starts loop {id}, which has {}", units::whole_percent(it.blame_share))
                    }
                    _ => format!(", in loop {id}"),
                });
                let text = format!("block {nth}{}", in_loop.unwrap_or_default());
                page.spans(&[
                    (&shares(block.raw_share, block.blame_share), Tone::Strong),
                    arrow,
                    (&text, Tone::Strong),
                ]);
            }
            Line::Source(at) => {
                let row = &rows[at];
                let inlined =
                    row.inlined.last().map(|name| format!(" in {}", short_name(name, 40))).unwrap_or_default();
                let (place, source) = (place(row).unwrap_or_default() + &inlined, row.source.as_deref().unwrap_or(""));
                page.spans(&[
                    (&shares(0.0, 0.0), Tone::Normal),
                    arrow,
                    (&place, Tone::Place),
                    ("  ", Tone::Normal),
                    (source, Tone::Good),
                ]);
            }
            Line::Instruction(at) => {
                let row = &rows[at];
                let tone = if row.cause.is_some() || row.blame_share >= NOTABLE { Tone::Warning } else { Tone::Normal };
                let text = match row.text.split_once(' ') {
                    Some((verb @ ("call" | "jmp"), name)) if name.len() > TEXT_WIDTH => {
                        format!("{verb} {}", short_name(name, TEXT_WIDTH))
                    }
                    _ => row.text.clone(),
                };
                let cause = row.cause.map(|cause| format!("◀ {}  ", word(cause))).unwrap_or_default();
                page.spans(&[
                    (&shares(row.raw_share, row.blame_share), tone),
                    arrow,
                    (&format!("  {:>offsets$}  ", label(row.offset)), Tone::Faint),
                    (&format!("{text:TEXT_WIDTH$} {cause}"), tone),
                    (&remarks(row), Tone::Faint),
                ]);
            }
        }
    }
    if lines.iter().any(|line| matches!(line, Line::Skipped(..))) {
        page.aside("Blocks with few samples are left out: --all shows them.");
    }
}

fn model(pipeline: &Pipeline, rows: &[Row], page: &mut Page) {
    let Pipeline { chain, latency_cycles, throughput_cycles, busiest_unit, .. } = pipeline;
    page.spans(&[(&format!("  Latency: {latency_cycles:.1} cycles a lap, round this chain"), Tone::Normal)]);
    for (nth, link) in chain.iter().enumerate() {
        let mark = match (nth == 0, nth + 1 == chain.len()) {
            (true, true) => " ↻",
            (true, false) => "┌>",
            (false, true) => "└─",
            (false, false) => "│ ",
        };
        let (row, cycles) = (&rows[link.row], format!("{:>5.1}  ", link.cycles));
        let text = format!("{:>7}  {:TEXT_WIDTH$} ", label(row.offset), row.text);
        let place = place(row).unwrap_or_default();
        page.spans(&[
            (&format!("    {mark}"), Tone::Faint),
            (&cycles, Tone::Strong),
            (&text, Tone::Normal),
            (&place, Tone::Place),
        ]);
    }
    page.item(
        ("  ", Tone::Normal),
        &format!("Throughput: {throughput_cycles:.1} cycles a lap; the busiest part is: {busiest_unit}"),
    );
    if let Some(nanos) = pipeline.measured_lap_ns {
        page.item(("  ", Tone::Normal), &format!("Measured: {nanos:.2} ns a lap, from how fast its addresses advance"));
    }
    page.item(("  ", Tone::Normal), &pipeline.explanation);
}

pub fn annotation(annotation: &Annotation, all: bool, page: &mut Page) {
    let Annotation { overview, rows, warnings } = annotation;
    let Overview { function, module, function_share, function_samples, .. } = overview;
    let (share, samples) = (units::percent(*function_share), units::counted(function_samples.round() as u64, "sample"));
    page.heading(&format!(
        "{} in {module} takes {share} of the profile itself ({samples}).",
        short_name(function, 100)
    ));
    page.aside("Raw is where interrupts landed. Blame is inferred from that: the instruction that they waited for.");
    overview.reservation.iter().for_each(|reservation| page.line(reservation));
    for row in overview.culprits.iter().take(CULPRITS).map(|&at| &rows[at]) {
        let title = format!(
            "{:>6}  {}  {} {}  ",
            units::percent(row.blame_share),
            word(row.cause) + if row.basis == Some(whyslow_analyze::Certainty::Measured) { " (measured)" } else { "" },
            label(row.offset),
            row.text
        );
        page.blank();
        page.spans(&[(&title, Tone::Warning), (&place(row).unwrap_or_default(), Tone::Place)]);
        page.item(("        ", Tone::Normal), row.explanation.as_deref().unwrap_or(""));
    }
    page.blank();
    listing(annotation, all, page);
    for (id, it) in overview.loops.iter().enumerate() {
        if let Some(pipeline) = &it.pipeline {
            let (share, length) =
                (units::whole_percent(it.blame_share), units::counted(pipeline.instructions as u64, "instruction"));
            page.blank();
            page.heading(&format!("Loop {id} ({share}): a model of its hottest lap, {length}, on {}", pipeline.core));
            model(pipeline, rows, page);
        }
    }
    super::overview::footer(warnings, page);
}
