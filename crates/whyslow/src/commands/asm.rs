//! `asm`.

use std::io::{self, Write};

use serde::Serialize;
use whyslow_lab::asm::{self, Measured};

use crate::output::{self, Format};
use crate::text::{Column, Kind, Page};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// Instructions in Intel syntax, separated by `;`, such as 'imul rax, rax; add rax, rbx'
    instructions: String,
}

#[derive(Serialize)]
struct Summary {
    cpu: String,
    clock_hz: Option<f64>,
}

fn show(Measured { row, warnings, .. }: &Measured, summary: &Summary, page: &mut Page) {
    let through = row.chain.as_ref().map(|chain| format!("each pass waits for the last, through {chain}"));
    let copies = row.copies.map(|count| match count {
        1 => "passes are independent".into(),
        _ => format!("{count} independent copies take turns"),
    });
    let mut lines = vec![
        ("latency", row.latency_cycles, row.best_latency_cycles, through),
        ("throughput", row.throughput_cycles, row.best_throughput_cycles, copies),
    ];
    if row.latency_cycles.is_none() {
        lines.push(("as written", row.repeated_cycles, None, Some("repeated unchanged".into())));
    }
    let figure = |cycles: Option<f64>| cycles.map(|cycles| format!("{cycles:.2}"));
    page.heading(&row.instructions);
    page.blank();
    page.table([
        Column::new("", Kind::Text, &lines, |line| line.0.into()),
        Column::new("cycles", Kind::Number, &lines, |line| figure(line.1).unwrap_or("unknown".into())),
        Column::new("best", Kind::Number, &lines, |line| figure(line.2).unwrap_or_default()),
        Column::new("", Kind::Extra, &lines, |line| line.3.clone().unwrap_or_default()),
    ]);
    page.blank();
    let clock = summary.clock_hz.map(|hertz| format!(" at {:.2} GHz", hertz / 1e9)).unwrap_or_default();
    page.aside(&format!("Core cycles for one pass, measured on {}{clock}.", summary.cpu));
    page.warnings(warnings);
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let measured = asm::measure(&args.instructions)?;
    let summary =
        Summary { cpu: whyslow_record::describe_machine(std::process::id()).cpu, clock_hz: measured.clock_hz };
    let mut out = io::stdout().lock();
    if args.format != Format::Text {
        return output::write_data(args.format, &summary, &[measured.row], &measured.warnings, &mut out);
    }
    let mut page = Page::for_stdout();
    show(&measured, &summary, &mut page);
    Ok(out.write_all(page.text().as_bytes())?)
}
