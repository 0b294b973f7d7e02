//! CPU time whose samples the kernel withheld.
//!
//! An unprivileged timer keeps ticking in the kernel, but those ticks are dropped. Switch records give each thread's time
//! on each CPU, so the number of dropped ticks is measured. Who called the kernel is inferred, from witnesses:
//!
//! - A page-fault sample stands for a known number of faults, whose cost is fairly even. It claims that much time.
//! - A tick at the return from a system call shows that the call is frequent, not that it is slow. So the rest goes only
//!   as deep as the nearby witnesses agree: to `write` if they are all in it, else to the function that leads to them all.

use whyslow_profile::{Nanos, StackId};

use crate::FAULTS_PER_SAMPLE;

/// The most that a minor fault is taken to cost. It is about 0.5 µs on bare metal, and 1 to 3 µs in a VM.
const FAULT_COST: Nanos = 3_000;
/// How far from a dropped tick a witness may be.
const REACH: Nanos = 250_000_000;
/// With fewer system calls than this in reach, their agreement could be chance, and ordinary samples are asked too.
const ENOUGH_CALLS: usize = 6;
/// Witnesses asked on each side of a dropped tick.
const WITNESSES: usize = 4;

type Witness = (Nanos, StackId);

/// A tick that should have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dropped {
    pub(crate) time: Nanos,
    pub(crate) cpu: u16,
}

/// One thread's account.
#[derive(Default)]
pub(crate) struct KernelTime {
    /// The CPU that it is on, and up to when its time there is counted.
    running: Option<(u16, Nanos)>,
    /// Each CPU has its own timer. This is the time there less a period for each tick, whether seen or dropped.
    unticked: Vec<(u16, i64)>,
    dropped: Vec<Dropped>,
    samples: Vec<Witness>,
    calls: Vec<Witness>,
    faults: Vec<Witness>,
    last_blocked: Option<StackId>,
    /// Whether it has started a task since its dropped ticks were last settled. Switching from one to the other, the
    /// kernel swaps their timers, and the time towards the next tick is lost if that task then ends.
    pub(crate) has_forked: bool,
    /// The last fault sample, and the time that faults have yet to claim.
    fault: Option<(Witness, Nanos)>,
}

fn around(witnesses: &[Witness], time: Nanos) -> &[Witness] {
    let at = witnesses.partition_point(|&(seen, _)| seen < time);
    &witnesses[at.saturating_sub(WITNESSES)..witnesses.len().min(at + WITNESSES)]
}

impl KernelTime {
    pub(crate) fn switch_in(&mut self, cpu: u16, time: Nanos) {
        self.running = Some((cpu, time));
    }

    pub(crate) fn switch_out(&mut self, time: Nanos, period: Nanos) {
        self.advance(time, period);
        self.running = None;
    }

    /// Stops counting until the thread is seen again, because its switch may be among lost records.
    pub(crate) fn lose_track(&mut self) {
        self.running = None;
    }

    pub(crate) fn advance(&mut self, time: Nanos, period: Nanos) {
        self.count(time, period, 0, period);
    }

    /// A tick came, with this user stack.
    pub(crate) fn tick(&mut self, cpu: u16, witness: Witness, after_call: bool, period: Nanos) {
        if self.running.is_some_and(|(running, _)| running == cpu) {
            // The timer is never exactly on time: round to the nearest tick.
            self.count(witness.0, period, period, period / 2);
        }
        self.running = Some((cpu, witness.0));
        self.samples.push(witness);
        if after_call {
            self.calls.push(witness);
        }
    }

    /// The thread was seen blocked in a call. For a thread that is never sampled, that is all there is to go by.
    pub(crate) fn blocked(&mut self, stack: StackId) {
        self.last_blocked = Some(stack);
    }

    /// Every stack that it refers to.
    pub(crate) fn stacks(&mut self) -> impl Iterator<Item = &mut StackId> {
        let fault = self.fault.as_mut().map(|(witness, _)| witness);
        let witnesses = self.samples.iter_mut().chain(&mut self.calls).chain(&mut self.faults).chain(fault);
        witnesses.map(|(_, stack)| stack).chain(&mut self.last_blocked)
    }

    pub(crate) fn fault(&mut self, witness: Witness) {
        self.faults.push(witness);
    }

    /// Counts the time up to `time`, less `ticked`. Each period, once `due` of it has passed, is a dropped tick.
    fn count(&mut self, time: Nanos, period: Nanos, ticked: Nanos, due: Nanos) {
        let Some((cpu, since)) = self.running.filter(|&(_, since)| since <= time) else { return };
        self.running = Some((cpu, time));
        let at = self.unticked.iter().position(|&(known, _)| known == cpu).unwrap_or_else(|| {
            self.unticked.push((cpu, 0));
            self.unticked.len() - 1
        });
        let unticked = &mut self.unticked[at].1;
        *unticked += (time - since) as i64 - ticked as i64;
        while *unticked >= due as i64 {
            *unticked -= period as i64;
            let ago = (*unticked + ticked as i64).max(0) as Nanos;
            self.dropped.push(Dropped { time: time.saturating_sub(ago).max(since), cpu });
        }
    }

    /// Time that ended before the next tick was due. Call it when the thread ends.
    pub(crate) fn take_remainder(&mut self) -> Nanos {
        self.unticked.drain(..).map(|(_, unticked)| unticked).sum::<i64>().max(0) as Nanos
    }

    /// Each tick dropped since the last call, with the stacks that may have called the kernel, nearest in time first.
    pub(crate) fn settle(&mut self, period: Nanos) -> Vec<(Dropped, Vec<StackId>)> {
        let claim = FAULTS_PER_SAMPLE * FAULT_COST;
        let mut faults = self.faults.drain(..).peekable();
        let mut settled = Vec::with_capacity(self.dropped.len());
        for dropped in self.dropped.drain(..) {
            while let Some(fault) = faults.next_if(|&(time, _)| time <= dropped.time + period) {
                let unclaimed = self.fault.map_or(0, |(_, unclaimed)| unclaimed);
                self.fault = Some((fault, claim + unclaimed.min(period.max(claim))));
            }
            if let Some(((time, stack), unclaimed)) = &mut self.fault
                && *unclaimed >= period
                && time.abs_diff(dropped.time) < REACH
            {
                *unclaimed -= period;
                settled.push((dropped, vec![*stack]));
                continue;
            }
            let in_reach = |&&(time, _): &&Witness| time.abs_diff(dropped.time) < REACH;
            let mut witnesses: Vec<Witness> =
                around(&self.calls, dropped.time).iter().filter(in_reach).copied().collect();
            if witnesses.len() < ENOUGH_CALLS {
                witnesses.extend(around(&self.samples, dropped.time));
            }
            if witnesses.is_empty() {
                witnesses.extend(self.last_blocked.map(|stack| (dropped.time, stack)));
            }
            witnesses.sort_by_key(|&(time, _)| time.abs_diff(dropped.time));
            settled.push((dropped, witnesses.into_iter().map(|(_, stack)| stack).collect()));
        }
        for witnesses in [&mut self.samples, &mut self.calls] {
            witnesses.drain(..witnesses.len().saturating_sub(WITNESSES));
        }
        settled
    }

    /// Forgets the witnesses: after `exec` they are in another program.
    pub(crate) fn forget_witnesses(&mut self) {
        (self.samples, self.calls, self.fault, self.last_blocked) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Nanos = 1_000_000;
    const USER: StackId = StackId(10);
    const WRITE: StackId = StackId(11);
    const TOUCH: StackId = StackId(12);

    #[test]
    fn ticks_that_are_late_or_split_by_a_switch_are_not_kernel_time() {
        let mut account = KernelTime::default();
        account.switch_in(0, 0);
        account.tick(0, (MS + 300_000, USER), false, MS);
        account.tick(0, (2 * MS, USER), false, MS);
        account.switch_out(2 * MS + 600_000, MS);
        account.switch_in(0, 50 * MS);
        account.tick(0, (50 * MS + 400_000, USER), false, MS);
        account.switch_out(50 * MS + 900_000, MS);
        assert_eq!(account.settle(MS), []);
        assert_eq!(account.take_remainder(), 500_000);
    }

    #[test]
    fn dropped_ticks_go_to_frequent_calls() {
        let mut account = KernelTime::default();
        account.switch_in(0, 0);
        for tick in 1..=20 {
            account.tick(0, (5 * tick * MS, if tick % 2 == 0 { WRITE } else { USER }), tick % 2 == 0, MS);
        }
        let settled = account.settle(MS);
        assert_eq!(settled.len(), 80);
        assert_eq!((settled[0].0.time, settled[79].0.time), (MS, 99 * MS));
        assert!(settled[40].1.iter().all(|&stack| stack == WRITE));
    }

    #[test]
    fn faults_claim_only_what_they_can_have_cost() {
        let mut account = KernelTime::default();
        account.switch_in(0, 0);
        account.fault((MS, TOUCH));
        account.fault((2 * MS, TOUCH));
        account.tick(0, (21 * MS, USER), false, MS);
        let settled = account.settle(MS);
        assert_eq!(settled.iter().filter(|(_, stacks)| stacks == &[TOUCH]).count(), 3);
        assert_eq!(settled.len(), 20);
    }
}
