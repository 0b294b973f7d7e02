//! The results that the page can ask for, by name.

use serde::Serialize;
use serde_json::json;
use whyslow_analyze::views::{
    annotate, blocks, branches, calls, deadlocks, gc, heap, lines, locks, memory, modules, own, stalls, threads, uarch,
    waits,
};
use whyslow_analyze::{Analysis, findings, page};

/// Nobody scrolls further than this in a table.
const MOST_ROWS: usize = 5000;

/// A result's JSON, or why there is none.
pub type Answer = Result<Vec<u8>, String>;

pub fn to_json(value: impl Serialize) -> Answer {
    serde_json::to_vec(&value).map_err(|error| error.to_string())
}

fn table<R: Serialize>(rows: &[R]) -> Answer {
    to_json(&rows[..rows.len().min(MOST_ROWS)])
}

type Report = fn(&Analysis<'_>) -> Answer;

/// Those that need only a filter.
pub const REPORTS: &[(&str, Report)] = &[
    ("run", |it| to_json(page::run(it))),
    ("lanes", |it| to_json(page::lanes(it))),
    ("findings", |it| to_json(findings::diagnose(it))),
    ("own", |it| table(&own::rows(it))),
    ("lines", |it| table(&lines::rows(it))),
    ("modules", |it| table(&modules::rows(it))),
    ("threads", |it| table(&threads::rows(it))),
    ("waits", |it| table(&waits::rows(it))),
    ("locks", |it| {
        to_json(
            json!({"locks": Vec::from_iter(locks::rows(it).iter().take(MOST_ROWS)), "deadlocks": deadlocks::rows(it)}),
        )
    }),
    ("stalls", |it| table(&stalls::rows(it, stalls::DEFAULT_THRESHOLD))),
    ("calls", |it| {
        let rows = calls::rows(it);
        to_json(json!({"warnings": calls::warnings(it, &rows), "rows": &rows[..rows.len().min(MOST_ROWS)]}))
    }),
    ("heap", |it| table(&heap::rows(it))),
    ("gc", |it| table(&gc::rows(it))),
    ("survivors", |it| table(&gc::survivors(it))),
    ("types", |it| table(&heap::by_type(it))),
    ("uarch", |it| table(&uarch::rows(it))),
    ("memory", |it| table(&memory::rows(it))),
    ("cache-lines", |it| table(&memory::lines(it))),
    ("branches", |it| table(&branches::rows(it))),
    ("blocks", |it| table(&blocks::rows(it))),
];

pub fn report(name: &str) -> Option<Report> {
    REPORTS.iter().find(|it| it.0 == name).map(|it| it.1)
}

pub fn annotation(analysis: &Analysis<'_>, function: Option<&str>) -> Answer {
    to_json(annotate::annotate(analysis, function).map_err(|error| error.to_string())?)
}
