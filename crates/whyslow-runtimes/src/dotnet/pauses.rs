//! From the runtime's events, in order of time, to pauses for garbage collection.

use whyslow_profile::Pause;

use super::events::Fact;

const REASONS: [&str; 18] = [
    "small-object allocation",
    "induced",
    "low memory",
    "empty",
    "large-object allocation",
    "out of small-object space",
    "out of large-object space",
    "induced, not forced",
    "stress",
    "low memory, blocking",
    "induced, compacting",
    "low memory in the host",
    "provisional mode",
    "low memory in the host, blocking",
    "tuning for small objects",
    "tuning for large objects",
    "stepping",
    "induced, aggressive",
];

/// Follows one process.
#[derive(Default)]
pub struct Pauses {
    /// The pause under way, the thread that began it, and the generation that it collects.
    open: Option<(Pause, u64, Option<u32>)>,
}

impl Pauses {
    /// Gives the pause that this fact ends, if it ends one.
    pub fn follow(&mut self, time: u64, tid: u64, fact: &Fact) -> Option<Pause> {
        if let (Fact::Suspending(true), None) = (fact, &self.open) {
            // Without a collection that begins in it, it is a later pause of a background one.
            let pause = Pause { start: time, count: 1, generation: "gen2 background".into(), ..Pause::default() };
            self.open = Some((pause, tid, None));
        }
        let (pause, owner, depth) = self.open.as_mut()?;
        let add = |sum: &mut Option<u64>, more| *sum = Some(sum.unwrap_or(0).saturating_add(more));
        match (fact, *depth) {
            (&Fact::Collecting { generation, reason, is_background }, _) => {
                pause.cause = REASONS.get(reason as usize).map(|&reason| reason.into());
                if !is_background {
                    (pause.generation, *depth) = (format!("gen{generation}"), Some(generation));
                }
            }
            (&Fact::Sizes(before, after), Some(_)) => {
                add(&mut pause.before, before);
                add(&mut pause.after, after);
            }
            (&Fact::Survived([young, middle]), Some(depth)) => {
                pause.promoted = Some(young.saturating_add(if depth > 0 { middle } else { 0 }))
            }
            // A background collection's own thread ends the pause that began it.
            (Fact::Resumed, _) if *owner == tid || pause.cause.is_some() => {
                let (pause, ..) = self.open.take()?;
                return Some(Pause { length: time.saturating_sub(pause.start), ..pause });
            }
            _ => {}
        }
        None
    }
}
