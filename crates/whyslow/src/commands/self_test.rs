//! `doctor --self-test`.

use std::io::{self, Write};

use serde::Serialize;
use whyslow_lab::counters::{self, Check, System, Verdict};
use whyslow_record::capabilities as can;

use crate::output::{self, Format};
use crate::text::{Page, Tone, units};

#[derive(Serialize)]
struct Summary {
    cpu: String,
    passed: usize,
    failed: usize,
    unmeasured: usize,
}

fn line(check: &Check, page: &mut Page) {
    let mark = match check.verdict {
        Verdict::Pass => ("  pass  ", Tone::Good),
        Verdict::Fail => ("  FAIL  ", Tone::Warning),
        Verdict::Unmeasured => ("  -     ", Tone::Faint),
    };
    let [expected, low, high] = [check.expected, check.low, check.high].map(units::count);
    let range = if check.low == check.high { String::new() } else { format!(" ({low} to {high})") };
    let measured =
        check.measured.map_or("cannot be measured here".into(), |it| format!("measured {}", units::count(it)));
    page.item(mark, &format!("{} ({}): expected {expected}{range}, {measured}", check.check, check.what));
}

fn text(summary: &Summary, checks: &[Check], page: &mut Page) {
    let Summary { cpu, passed, failed, unmeasured } = summary;
    page.heading(&format!("{passed} passed, {failed} failed and {unmeasured} cannot be measured, on {cpu}."));
    page.blank();
    for alike in checks.chunk_by(|one, other| one.cause == other.cause) {
        alike.iter().for_each(|check| line(check, page));
        for (label, text) in [("why", &alike[0].cause), ("fix", &alike[0].remedy)] {
            text.iter().for_each(|text| page.item((&format!("        {label}: "), Tone::Faint), text));
        }
    }
    if *failed > 0 {
        page.blank();
        page.line("On this machine, do not trust the figures that come from an event that failed.");
    }
}

/// Says whether every count that could be measured was right.
pub fn run(format: Format) -> anyhow::Result<bool> {
    let mut checks = counters::self_test(&System::at("/".as_ref()));
    if let Err(obstacle) = can::perf_events() {
        let is_only_obstacle = |check: &&mut Check| !check.hardware || can::hardware_counters().is_ok();
        for check in checks.iter_mut().filter(|check| check.cause.is_some()).filter(is_only_obstacle) {
            (check.cause, check.remedy) = (Some(obstacle.cause.clone()), Some(obstacle.remedy.clone()));
        }
    }
    let [passed, failed, unmeasured] = [Verdict::Pass, Verdict::Fail, Verdict::Unmeasured]
        .map(|verdict| checks.iter().filter(|check| check.verdict == verdict).count());
    let summary = Summary { cpu: whyslow_record::describe_machine(std::process::id()).cpu, passed, failed, unmeasured };
    let mut out = io::stdout().lock();
    if format == Format::Text {
        let mut page = Page::for_stdout();
        text(&summary, &checks, &mut page);
        out.write_all(page.text().as_bytes())?;
    } else {
        output::write_data(format, &summary, &checks, &[], &mut out)?;
    }
    Ok(failed == 0)
}
