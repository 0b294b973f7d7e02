//! The part of a profile that a view is asked about.

use std::ops::Range;

use regex::Regex;

use crate::{Names, Nanos, Profile, StackId, Table, ThreadId};

/// Picks threads or processes by number, or by name without regard to letter case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(pub String);

/// The kernel keeps this many bytes of a thread's or a program's name.
const NAME_BYTES: usize = 15;

impl Selector {
    /// Whether it picks the thread or process that has this number and name.
    pub fn matches(&self, number: u32, name: &str) -> bool {
        let wanted = self.0.as_bytes();
        let kept = if name.len() == NAME_BYTES { &wanted[..wanted.len().min(NAME_BYTES)] } else { wanted };
        self.0.parse() == Ok(number) || kept.eq_ignore_ascii_case(name.as_bytes())
    }
}

/// Conditions that an event must all meet. The default keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Drop what came before.
    pub from: Option<Nanos>,
    /// Drop what came at or after.
    pub to: Option<Nanos>,
    /// If there are any, keep only threads that one of them picks.
    pub threads: Vec<Selector>,
    /// If there are any, keep only processes that one of them picks.
    pub processes: Vec<Selector>,
    /// Keep only stacks that pass through a matching function.
    pub focus: Option<Regex>,
    /// Drop stacks that pass through a matching function.
    pub ignore: Option<Regex>,
}

impl Filter {
    /// The times that are kept.
    pub fn times(&self) -> Range<Nanos> {
        self.from.unwrap_or(0)..self.to.unwrap_or(Nanos::MAX)
    }

    /// For each stack, whether it is kept.
    pub fn kept_stacks(&self, profile: &Profile, names: &Names<'_>) -> Table<StackId, bool> {
        let passing = |pattern: &Option<Regex>, otherwise| {
            let mut passes = Table::filled(profile.stacks.count(), pattern.is_none() && otherwise);
            if let Some(pattern) = pattern {
                let matches = names.functions.map(|name| pattern.is_match(&name.function));
                for (stack, caller, frame) in profile.stacks.iter() {
                    passes[stack] =
                        passes[caller] || names.of(frame).iter().any(|&site| matches[names.sites[site].name]);
                }
            }
            passes
        };
        let (focused, ignored) = (passing(&self.focus, true), passing(&self.ignore, false));
        focused.iter().map(|(stack, &focused)| focused && !ignored[stack]).collect()
    }

    /// For each thread, whether it is kept.
    pub fn kept_threads(&self, profile: &Profile) -> Table<ThreadId, bool> {
        let picks = |selectors: &[Selector], number, name| {
            selectors.is_empty() || selectors.iter().any(|selector| selector.matches(number, name))
        };
        profile.threads.map(|thread| {
            let process = &profile.processes[thread.process];
            picks(&self.threads, thread.tid, &thread.name) && picks(&self.processes, process.pid, &process.name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_matches_a_number_or_a_name_that_the_kernel_cut_short() {
        let selector = |text: &str| Selector(text.to_owned());
        assert!(selector("42").matches(42, "worker"));
        assert!(selector("Worker").matches(42, "worker"));
        assert!(selector("tokio-runtime-worker").matches(1, "tokio-runtime-w"));
        assert!(!selector("worker-1").matches(1, "worker"));
        assert!(!selector("work").matches(1, "worker"));
    }
}
