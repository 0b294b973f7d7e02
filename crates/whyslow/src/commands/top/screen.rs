//! Lays the content out in the room that there is.

use std::ops::Range;

use console::{Alignment, Style, measure_text_width, pad_str, strip_ansi_codes, truncate_str};
use whyslow_analyze::views::{hotspots, threads};
use whyslow_analyze::{Summary, Weight};
use whyslow_profile::Source;

use super::content::Content;
use super::state::{Pane, State};
use crate::text::{Column, Kind, Page, Tone, short_name, units};
use crate::views::columns::{function_and_line, location, self_and_total, time, total_share, word};

/// With fewer rows than this, only the pane that has the cursor is shown, and notes are only counted.
const ROOMY: usize = 16;
/// Below this many columns, a function's name needs the room of its file.
const NARROW: usize = 60;
/// Threads and notes each get one row in this many at most, which leaves the functions about half.
const THREADS_PART: usize = 4;
const NOTES_PART: usize = 6;
/// The most columns for one name in a path of callers.
const STEP_WIDTH: usize = 32;

const HELP: [(&str, &str); 9] = [
    ("↑ ↓    ", "Move; also j k, Page Up, Page Down, Home, End."),
    ("Enter  ", "Show a function's callers, or only this thread; also → l."),
    ("←      ", "Go back; also Esc h."),
    ("Tab    ", "Switch between functions and threads."),
    ("a      ", "Show all threads again."),
    ("s      ", "Sort by self time, or by total time, which includes callees."),
    ("w      ", "Show CPU time, or time spent waiting."),
    ("Space  ", "Pause. The other keys still work on what is shown."),
    ("~      ", "Marks a figure that is mostly inferred."),
];

fn written(write: impl FnOnce(&mut Page)) -> Vec<String> {
    let mut page = Page::for_stdout();
    write(&mut page);
    page.text().lines().map(str::to_owned).collect()
}

fn header(title: &str, state: &State, summary: Option<&Summary>, page: &mut Page) {
    let paused = (if state.is_paused { "PAUSED  " } else { "" }, Tone::Warning);
    let Some(summary) = summary else {
        return page.spans(&[paused, (title, Tone::Strong), ("  sampling…", Tone::Faint)]);
    };
    page.spans(&[paused, (title, Tone::Strong), ("  ", Tone::Normal), (&summary.command.join(" "), Tone::Normal)]);
    let lost =
        if summary.lost_samples > 0 { format!("{} lost  ", units::count(summary.lost_samples)) } else { String::new() };
    let figures = format!(
        "Last {}: {:.2} cores busy, {}, {} by {}",
        units::time(summary.wall_ns),
        summary.cpu_ns.unwrap_or(0) as f64 / summary.wall_ns.max(1) as f64,
        units::counted(summary.threads as u64, "thread"),
        units::counted(summary.samples, "sample"),
        if summary.source == Source::Ptrace { "ptrace" } else { "perf events" },
    );
    page.spans(&[(&lost, Tone::Warning), (&figures, Tone::Normal)]);
}

/// Which of `count` rows fit in `room`, with the cursor among them.
fn visible(count: usize, cursor: usize, room: usize) -> Range<usize> {
    let first = cursor.saturating_sub(room / 2).min(count.saturating_sub(room));
    first..count.min(first + room)
}

fn position(shown: &Range<usize>, count: usize) -> String {
    if shown.len() == count { String::new() } else { format!("  {}–{} of {count}", shown.start + 1, shown.end) }
}

/// The lines of a pane above its rows: a heading, and the columns' titles.
const PANE_HEAD: usize = 2;

/// Marks a pane's row in a way that shows without colour too.
fn mark(pane: &mut [String], row: usize, width: usize) {
    if let Some(line) = pane.get_mut(PANE_HEAD + row) {
        let text = strip_ansi_codes(line).replacen(' ', ">", 1);
        *line = Style::new().reverse().apply_to(pad_str(&text, width, Alignment::Left, Some("…"))).to_string();
    }
}

fn thread_pane(state: &State, content: &Content, (width, height): (usize, usize)) -> Vec<String> {
    let (all, cursor) = (&content.threads, state.thread_row(content));
    let shown = visible(all.len(), cursor, height.saturating_sub(PANE_HEAD).max(1));
    let rows = &all[shown.clone()];
    let has_processes = all.iter().any(|row| row.pid != all[0].pid);
    // Of the window and not of the thread's life, so that a thread that ran for a moment does not look busy.
    let window = content.summary.as_ref().map_or(1, |summary| summary.wall_ns.max(1)) as f64;
    let part = |title, time: fn(&threads::Row) -> u64| {
        Column::new(title, Kind::Number, rows, |row| match time(row) {
            0 => "-".into(),
            time => units::percent(time as f64 / window),
        })
    };
    let mut lines = written(|page| {
        page.spans(&[("Threads", Tone::Strong), (&position(&shown, all.len()), Tone::Faint)]);
        page.table([
            Column::new(
                "pid",
                Kind::Extra,
                rows,
                |row| if has_processes { row.pid.to_string() } else { String::new() },
            ),
            Column::new("tid", Kind::Number, rows, |row| row.tid.to_string()),
            Column::new("thread", Kind::Text, rows, |row| row.name.clone()),
            part("running", |row| row.running_ns),
            part("queued", |row| row.runnable_ns),
            part("blocked", |row| row.blocked_ns),
            Column::new("mostly on", Kind::Extra, rows, |row| row.reason.map(word).unwrap_or_default()),
            Column::new("", Kind::Text, rows, |row| {
                if content.living.contains(&row.tid) { "" } else { "ended" }.into()
            }),
        ]);
    });
    if state.pane == Pane::Threads {
        mark(&mut lines, cursor - shown.start, width);
    }
    lines
}

fn function_heading(state: &State, width: usize) -> String {
    let weight = if state.weight == Weight::Cpu { "CPU time" } else { "waiting time" };
    let whose = state.thread.as_ref().map(|(tid, name)| format!(" in thread {tid} {name}")).unwrap_or_default();
    if state.path.is_empty() {
        return format!("Functions by {} {weight}{whose}", if state.by_total { "total" } else { "self" });
    }
    let mut steps: Vec<String> = state.path.iter().map(|place| short_name(&place.function, STEP_WIDTH)).collect();
    let heading = |steps: &[String]| format!("Callers of {}, by {weight}{whose}", steps.join(" ← "));
    // The two ends say the most: whose time it is, and whose callers these are.
    while steps.len() > 3 && measure_text_width(&heading(&steps)) > width {
        steps.splice(1..3, ["…".to_owned()]);
    }
    heading(&steps)
}

fn function_pane(state: &State, content: &Content, (width, height): (usize, usize)) -> Vec<String> {
    let (all, cursor) = (&content.functions, state.function_row(content));
    let shown = visible(all.len(), cursor, height.saturating_sub(PANE_HEAD).max(1));
    let rows = &all[shown.clone()];
    let mut lines = written(|page| {
        page.spans(&[(&function_heading(state, width), Tone::Strong), (&position(&shown, all.len()), Tone::Faint)]);
        if rows.is_empty() {
            page.item(("  ", Tone::Normal), content.absence);
        } else if state.path.is_empty() {
            let figures = self_and_total(rows, |row: &hotspots::Row| &row.figures);
            let [name, place] = function_and_line(rows, |row: &hotspots::Row| &row.place);
            page.table(figures.into_iter().chain([name]).chain((width >= NARROW).then_some(place)));
        } else {
            page.table([
                Column::new("share", Kind::Number, rows, |row| total_share(&row.figures)),
                Column::new("", Kind::Number, rows, |row| time(row.figures.total)),
                Column::new("caller", Kind::Name, rows, |row| row.place.function.clone()),
                Column::new("calls from", Kind::Path, rows, |row| location(&row.place)),
            ]);
        }
    });
    if state.pane == Pane::Functions && !rows.is_empty() {
        mark(&mut lines, cursor - shown.start, width);
    }
    lines
}

/// As many keys as fit, the most needed first.
fn legend(state: &State, hidden_notes: usize, width: usize) -> Vec<String> {
    let notes = units::counted(hidden_notes as u64, "note");
    let keys = [
        ("q", "quit"),
        ("?", if hidden_notes > 0 { &notes } else { "help" }),
        ("Enter", if state.pane == Pane::Functions { "callers" } else { "pick" }),
        ("←", "back"),
        ("Tab", if state.pane == Pane::Functions { "threads" } else { "functions" }),
        ("s", "sort"),
        ("w", if state.weight == Weight::Cpu { "waits" } else { "CPU" }),
        ("Space", if state.is_paused { "resume" } else { "pause" }),
    ];
    let keys = if state.help.is_some() { &[("q", "quit"), ("←", "back"), ("↑↓", "scroll")][..] } else { &keys };
    let (mut spans, mut used) = (Vec::new(), 0);
    for &(key, action) in keys {
        used += measure_text_width(key) + 1 + measure_text_width(action);
        if used <= width {
            let tone = if action == notes { Tone::Warning } else { Tone::Faint };
            spans.extend([(key, Tone::Strong), (" ", Tone::Normal), (action, tone), ("  ", Tone::Normal)]);
        }
        used += 2;
    }
    written(|page| page.spans(&spans))
}

/// One line for each row of the terminal, none too wide. The help's scrolling is brought within its length.
pub fn lines(title: &str, state: &mut State, content: &Content, (width, height): (usize, usize)) -> Vec<String> {
    let room = height.saturating_sub(1);
    let mut lines = written(|page| header(title, state, content.summary.as_ref(), page));
    let mut notes = Vec::new();
    let mut hidden_notes = content.warnings.len();
    if let Some(scroll) = &mut state.help {
        lines = written(|page| {
            page.warnings(&content.warnings);
            page.heading("Keys");
            HELP.iter().for_each(|&(key, action)| page.item((key, Tone::Strong), action));
        });
        *scroll = (*scroll).min(lines.len().saturating_sub(room));
        lines.drain(..*scroll);
    } else if content.summary.is_some() && height < ROOMY {
        lines.truncate(room.saturating_sub(PANE_HEAD + 1));
        let pane = if state.pane == Pane::Threads { thread_pane } else { function_pane };
        lines.extend(pane(state, content, (width, room - lines.len())));
    } else if content.summary.is_some() {
        // A note is shown whole or not at all, since its remedy comes last.
        for warning in &content.warnings {
            let note = written(|page| page.warnings(std::slice::from_ref(warning)));
            if notes.len() + note.len() <= height / NOTES_PART {
                notes.extend(note);
                hidden_notes -= 1;
            }
        }
        lines.push(String::new());
        lines.extend(thread_pane(state, content, (width, PANE_HEAD + height / THREADS_PART - 1)));
        lines.push(String::new());
        lines.extend(function_pane(state, content, (width, room.saturating_sub(lines.len() + notes.len()))));
    }
    lines.resize(room - notes.len(), String::new());
    lines.extend(notes);
    lines.extend(legend(state, hidden_notes, width));
    lines.iter().map(|line| truncate_str(line, width, "…").into_owned()).collect()
}
