//! Puts observations from several rings into one order.

use crate::Observation;

/// Holds observations back until no earlier one can still arrive.
#[derive(Default)]
pub struct Queue(Vec<Observation>);

impl Queue {
    /// Adds `batch`, and gives up everything from before `settled`, in order of time.
    pub fn release(&mut self, batch: Vec<Observation>, settled: u64) -> impl Iterator<Item = Observation> + '_ {
        self.0.extend(batch);
        // The sort is stable, and fast on the sorted runs that each ring contributes.
        self.0.sort_by_key(|observation| observation.time);
        self.0.drain(..self.0.partition_point(|observation| observation.time < settled))
    }
}
