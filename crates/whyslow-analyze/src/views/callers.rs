//! Who is responsible: from the functions where time is spent, up through their callers.
//!
//! With a focus, the roots are the matching functions, and the time is theirs with their callees'.

use std::collections::BTreeMap;

use whyslow_profile::{Id, NameId, SiteId, StackEnd, StackId};

pub use super::tree::Row;
use crate::{Analysis, Code, Cost, Place};

/// Paths that are rarer than this are never listed: there can be as many rows as stacks times their depth.
const LEAST_SHARE: f64 = 0.0001;

/// A stack's cost, and how far up the stack it has been followed.
#[derive(Clone, Copy)]
struct Climber {
    stack: StackId,
    /// How many of the innermost frame's lines have been passed.
    passed: usize,
    cost: Cost,
    /// Whether this is still the function that the time is spent in.
    is_innermost: bool,
}

impl Climber {
    fn site(&self, analysis: &Analysis<'_>) -> Option<SiteId> {
        let (_, frame) = analysis.profile.stacks.split(self.stack)?;
        analysis.names.of(frame).iter().rev().nth(self.passed).copied()
    }

    fn name(&self, analysis: &Analysis<'_>) -> Option<NameId> {
        Some(analysis.names.sites[self.site(analysis)?].name)
    }

    fn climb_while(mut self, analysis: &Analysis<'_>, skip: impl Fn(NameId) -> bool) -> Self {
        while let Some((caller, frame)) = analysis.profile.stacks.split(self.stack)
            && self.name(analysis).is_some_and(&skip)
        {
            self.is_innermost = false;
            self.passed += 1;
            if self.passed == analysis.names.of(frame).len() {
                (self.stack, self.passed) = (caller, 0);
            }
        }
        self
    }
}

fn sum<'a>(climbers: impl IntoIterator<Item = &'a Climber>) -> Cost {
    climbers.into_iter().map(|climber| climber.cost).sum()
}

/// The climbers by the function that they are at, or by the root that they have reached; the costliest last.
fn branches(analysis: &Analysis<'_>, climbers: impl Iterator<Item = Climber>, min_share: f64) -> Vec<Vec<Climber>> {
    let mut groups: BTreeMap<Result<NameId, usize>, Vec<Climber>> = BTreeMap::new();
    for climber in climbers {
        groups.entry(climber.name(analysis).ok_or(climber.stack.index())).or_default().push(climber);
    }
    let mut groups: Vec<_> =
        groups.into_values().rev().filter(|group| analysis.share(sum(group).weight) >= min_share).collect();
    groups.sort_by_cached_key(|group| sum(group).weight);
    groups
}

/// The inverted tree in reading order, without the branches below `min_share`.
pub fn rows(analysis: &Analysis<'_>, min_share: f64) -> Vec<Row> {
    let (names, min_share) = (&analysis.names, min_share.max(LEAST_SHARE));
    let is_root = names
        .functions
        .map(|name| analysis.query.filter.focus.as_ref().is_none_or(|focus| focus.is_match(&name.function)));
    let starts = analysis.costly_stacks().map(|(stack, cost)| {
        Climber { stack, passed: 0, cost, is_innermost: true }.climb_while(analysis, |name| !is_root[name])
    });

    let mut rows = Vec::new();
    let mut to_visit: Vec<_> = branches(analysis, starts, min_share).into_iter().map(|group| (group, 0)).collect();
    while let Some((group, depth)) = to_visit.pop() {
        let mut lines: BTreeMap<SiteId, u64> = BTreeMap::new();
        for (site, climber) in group.iter().filter_map(|climber| Some((climber.site(analysis)?, climber))) {
            *lines.entry(site).or_default() += climber.cost.weight;
        }
        let figures = analysis.figures(sum(group.iter().filter(|climber| climber.is_innermost)), sum(&group));
        let Some((&site, _)) = lines.iter().max_by_key(|&(_, weight)| weight) else {
            let marker = names.root_marker(group[0].stack);
            rows.extend(marker.map(|marker| Row {
                depth,
                place: Place { function: marker.into(), ..Place::default() },
                figures,
                code: Code::Other,
            }));
            continue;
        };
        rows.push(Row { depth, place: analysis.place(site), figures, code: analysis.ownership().code(site) });
        let name = names.sites[site].name;
        let is_stand_in =
            names.root_marker(group[0].stack).is_none() && analysis.profile.stacks.end(group[0].stack) == StackEnd::Cut;
        let callers = group.into_iter().map(|climber| climber.climb_while(analysis, |at| at == name));
        if !is_stand_in {
            to_visit.extend(branches(analysis, callers, min_share).into_iter().map(|group| (group, depth + 1)));
        }
    }
    rows
}
