//! `doctor`.

use std::io::{self, Write};

use serde::Serialize;
use whyslow_record::capabilities::{self as can, Obstacle};

use crate::output::{self, Format};
use crate::text::{Page, Tone, units};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Count loops whose counts are known, and exit with 1 if one comes out wrong
    #[arg(long)]
    self_test: bool,
}

#[derive(Default, Serialize)]
struct Row {
    check: &'static str,
    what: String,
    works: bool,
    cause: Option<String>,
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    /// What a recording would use: `perf-events`, `ptrace`, or nothing.
    source: Option<&'static str>,
}

fn row(check: &'static str, what: impl Into<String>, result: Result<(), Obstacle>) -> Row {
    let (cause, remedy) = result.err().map(|obstacle| (obstacle.cause, obstacle.remedy)).unzip();
    Row { check, what: what.into(), works: cause.is_none(), cause, remedy }
}

/// Says whether all is well. What cannot be done here is no failure.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    let format = if args.json { Format::Json } else { args.format };
    if args.self_test { super::self_test::run(format) } else { survey(format).map(|()| true) }
}

fn survey(format: Format) -> anyhow::Result<()> {
    let rings = can::perf_events().and_then(|()| can::ring_bytes());
    let buffers = rings.as_ref().map(|&bytes| format!(" ({} of buffer per CPU)", units::bytes(bytes as u64)));
    let mut rows = vec![
        row("perf-events", format!("Sampling by perf events{}", buffers.unwrap_or_default()), rings.clone().map(drop)),
        row("ptrace", "Sampling by ptrace, and --deep-stacks", can::ptrace()),
        row("attach", "Looking into processes that whyslow did not start", can::ptrace_others()),
    ];
    if rings.is_ok() {
        rows.extend([
            row("kernel-frames", "Kernel functions in stacks", can::kernel_frames().and_then(|()| can::kernel_names())),
            row("system", "--system and --cgroup", can::system_wide()),
            row("hardware-counters", "Hardware counters", can::hardware_counters()),
        ]);
    }
    rows.extend(whyslow_record::unported::FEATURES.iter().map(|&(check, what)| Row {
        check,
        what: what.into(),
        cause: Some(format!("not ported to {}", std::env::consts::ARCH)),
        ..Row::default()
    }));
    let source = rows[..2].iter().find(|row| row.works).map(|row| row.check);
    let mut out = io::stdout().lock();
    if format != Format::Text {
        return output::write_data(format, &Summary { source }, &rows, &[], &mut out);
    }

    let mut page = Page::for_stdout();
    page.heading(match source {
        Some("perf-events") => "whyslow can profile your programs here.",
        Some(_) => "whyslow can profile your programs here, by ptrace: at a lower rate, and less precisely.",
        None => "whyslow cannot profile here. Either of the first two remedies is enough.",
    });
    page.blank();
    for row in &rows {
        page.item(if row.works { ("  yes  ", Tone::Good) } else { ("  no   ", Tone::Warning) }, &row.what);
        for (label, text) in [("why", &row.cause), ("fix", &row.remedy)] {
            text.iter().for_each(|text| page.item((&format!("       {label}: "), Tone::Faint), text));
        }
    }
    Ok(out.write_all(page.text().as_bytes())?)
}
