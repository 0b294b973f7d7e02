//! Asks the views for what the user has chosen.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use regex::Regex;
use whyslow_analyze::views::{callers, hotspots, threads};
use whyslow_analyze::{Analysis, Place, Query, Summary};
use whyslow_profile::{Filter, Selector};

use super::feed::Snapshot;
use super::state::State;

/// Callers with less of a function's time than this would show as "<0.1%".
const LEAST_CALLER_SHARE: f64 = 0.0005;

#[derive(Default)]
pub struct Content {
    /// Of all threads. `None` until the first window comes.
    pub summary: Option<Summary>,
    pub threads: Vec<threads::Row>,
    /// The numbers of the threads that have not ended.
    pub living: BTreeSet<u32>,
    /// The hot functions, or the callers at the end of the path.
    pub functions: Vec<hotspots::Row>,
    /// Why there are none.
    pub absence: &'static str,
    pub warnings: Vec<String>,
}

/// The number of the place that is in `wanted`'s function. Only its file tells a static function from a namesake.
pub fn find<'a>(places: impl Iterator<Item = (usize, &'a Place)>, wanted: &Place) -> Option<usize> {
    let namesakes = places.filter(|(_, place)| place.function == wanted.function && place.module == wanted.module);
    namesakes.min_by_key(|(_, place)| place.file != wanted.file).map(|(at, _)| at)
}

/// The rows of an inverted tree that are directly under `path`, if the tree has it.
fn callers_along(mut tree: &[callers::Row], path: &[Place]) -> Option<Vec<hotspots::Row>> {
    for (depth, wanted) in path.iter().enumerate() {
        let level = tree.iter().enumerate().filter(|(_, row)| row.depth == depth).map(|(at, row)| (at, &row.place));
        let below = &tree[find(level, wanted)? + 1..];
        tree = &below[..below.iter().take_while(|row| row.depth > depth).count()];
    }
    let level = tree.iter().filter(|row| row.depth == path.len());
    Some(level.map(|row| hotspots::Row { place: row.place.clone(), figures: row.figures }).collect())
}

impl Content {
    pub fn new(Snapshot { profile, start }: &Snapshot, state: &State) -> anyhow::Result<Self> {
        let filter = Filter { from: Some(*start), ..Filter::default() };
        let query = Query { filter, weight: state.weight, ..Query::default() };
        let all = Analysis::new(profile, &query)?;
        let summary = all.summary();
        let mut content = Self { threads: threads::rows(&all), warnings: all.warnings(&summary), ..Self::default() };
        content.summary = Some(summary);
        content.living = profile.threads.values().filter(|it| it.end.is_none()).map(|it| it.tid).collect();
        content.threads.sort_by_key(|row| (Reverse(row.running_ns), row.tid));

        let mut query = query.clone();
        query.filter.threads.extend(state.thread.iter().map(|(tid, _)| Selector(tid.to_string())));
        if let Some(opened) = state.path.first() {
            // Only a name of megabytes is refused.
            let Ok(focus) = Regex::new(&format!("^{}$", regex::escape(&opened.function))) else {
                return Ok(Self { absence: "This name is too long to follow. ← goes back.", ..content });
            };
            query.filter.focus = Some(focus);
        }
        let is_narrowed = state.thread.is_some() || !state.path.is_empty();
        let narrowed = match is_narrowed.then(|| Analysis::new(profile, &query)).transpose() {
            Ok(narrowed) => narrowed,
            Err(_) => return Ok(Self { absence: "This thread has ended. Press a for all threads.", ..content }),
        };
        let analysis = narrowed.as_ref().unwrap_or(&all);
        if state.path.is_empty() {
            content.functions = hotspots::rows(analysis);
            if state.by_total {
                content.functions.sort_by_key(|row| Reverse(row.figures.total));
            }
            content.absence = "None in this window. Press w to switch between CPU and waiting time.";
        } else {
            (content.functions, content.absence) =
                match callers_along(&callers::rows(analysis, LEAST_CALLER_SHARE), &state.path) {
                    Some(callers) => (callers, "No callers: the stack starts here. ← goes back."),
                    None => (Vec::new(), "No time on this path in this window. ← goes back."),
                };
        }
        Ok(content)
    }
}
