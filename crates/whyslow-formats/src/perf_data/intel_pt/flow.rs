//! Follows one buffer's packets through the code, block by block.

use std::collections::VecDeque;
use std::num::NonZero;

use rustc_hash::FxHashMap;
use whyslow_binary::arch::{Block, Exit};
use whyslow_perf::Task;
use whyslow_profile::Lap;
use whyslow_replay::Replay;

use super::faults::{Faults, Lost};
use super::packets::Packet;
use super::tally::{Key, Tally};

/// The CPU remembers this many calls, and writes a return to one of them as a single bit.
const CALLS: usize = 64;
/// More direct jumps and calls in a row than this are a loop that the packets cannot have left.
const MOST_DIRECT: usize = 1024;

/// Where a thread is: in the block that starts here.
#[derive(Clone, Copy)]
pub(super) struct Position {
    task: Task,
    start: u64,
    /// False if the trace began here, which may be the middle of a block.
    is_whole: bool,
}

/// What all buffers add to.
#[derive(Default)]
pub(super) struct Found {
    pub(super) tally: Tally,
    pub(super) faults: Faults,
    /// The blocks that were interrupted, by the address at which they go on, perhaps on another CPU.
    interrupted: FxHashMap<(Task, u64), Position>,
}

#[derive(Default)]
pub(super) struct Flow {
    position: Option<Position>,
    returns: VecDeque<u64>,
    /// Bits that came before the target of an earlier branch. Some CPUs hold a target back until a TNT is full.
    early_bits: VecDeque<bool>,
    /// Whether this one has. A target is then no place to pick the flow up, since its bits may have gone by.
    defers: bool,
    is_narrow: bool,
    cycles: u64,
    /// Whether `cycles` is the time of the next packet.
    is_stamped: bool,
    /// When the lap began, if that is known, then its blocks so far, and those that ran for the first time.
    lap_start: Option<u64>,
    lap_blocks: u64,
    firsts: Vec<Key>,
    /// Room for the blocks that lead to the next packet's.
    path: Vec<(Key, Block, u64)>,
}

/// A flow, and all that it works with.
pub(super) struct Follower<'a> {
    pub(super) flow: &'a mut Flow,
    pub(super) found: &'a mut Found,
    pub(super) replay: &'a mut Replay,
}

impl Flow {
    fn start_lap(&mut self, stamp: Option<u64>) {
        (self.lap_start, self.lap_blocks) = (stamp, 0);
        self.firsts.clear();
    }

    fn forget(&mut self) {
        self.position = None;
        self.returns.clear();
        self.early_bits.clear();
    }
}

impl Follower<'_> {
    /// Ends the current block. `taken` is where its branch led, if that was taken and is known.
    fn complete(&mut self, (key, block): (Key, Block), taken: Option<u64>, stamp: Option<u64>) {
        let Self { flow, found: Found { tally, .. }, replay } = self;
        let Some(Position { task, is_whole, .. }) = flow.position else { return };
        if is_whole && tally.run(key) {
            flow.firsts.push(key);
        }
        taken.into_iter().for_each(|target| tally.branch(replay, task, key, target));
        flow.lap_blocks += 1;
        if let Some(now) = stamp {
            if let Some(start) = flow.lap_start {
                tally.lap(Lap { cycles: now.wrapping_sub(start), blocks: flow.lap_blocks }, key, &flow.firsts);
            }
            flow.start_lap(stamp);
        }
        if matches!(block.exit, Exit::Call(_) | Exit::IndirectCall) {
            if flow.returns.len() == CALLS {
                flow.returns.pop_front();
            }
            flow.returns.push_back(block.next);
        }
        flow.position = Some(Position { task, start: taken.unwrap_or(block.next), is_whole: true });
    }

    /// Goes along direct jumps and calls to the block that `stops` picks, or else to the first that needs a packet. Nothing
    /// is counted unless that one `fits`. Both are given a block's start.
    fn reach(
        &mut self,
        stops: impl Fn(u64, &Block) -> bool,
        fits: impl Fn(u64, &Block) -> bool,
    ) -> Result<(Key, Block), Lost> {
        let Position { task, mut start, .. } = self.flow.position.ok_or(Lost::Mismatch)?;
        self.flow.path.clear();
        let (key, block) = loop {
            let (key, block) = self.found.tally.find(self.replay, task, start)?;
            match block.exit {
                _ if stops(start, &block) => break (key, block),
                _ if self.flow.path.len() == MOST_DIRECT => return Err(Lost::Mismatch),
                Exit::Jump(target) | Exit::Call(target) => {
                    self.flow.path.push((key, block, target));
                    start = target;
                }
                _ if fits(start, &block) => break (key, block),
                _ => return Err(Lost::Mismatch),
            }
        };
        for nth in 0..self.flow.path.len() {
            let (key, block, target) = self.flow.path[nth];
            self.complete((key, block), Some(target), None);
        }
        Ok((key, block))
    }

    fn reach_address(&mut self, address: Option<u64>) -> Result<u64, Lost> {
        let address = address.ok_or(Lost::Mismatch)?;
        self.reach(|start, block| (start..=block.last).contains(&address), |_, _| false).map(|_| address)
    }

    /// Uses up the bits, unless a target must come first. A time is that of the first bit.
    fn spend_bits(&mut self, mut stamp: Option<u64>) -> Result<(), Lost> {
        while let Some(&bit) = self.flow.early_bits.front() {
            let fits = |_, block: &Block| block.exit != Exit::Fault && (bit || block.exit != Exit::Return);
            let (key, block) = self.reach(|_, _| false, fits)?;
            let taken = match block.exit {
                Exit::Conditional(target) => bit.then_some(target),
                Exit::Return => Some(self.flow.returns.pop_back().ok_or(Lost::Caller)?),
                _ => break,
            };
            self.flow.early_bits.pop_front();
            self.found.faults.followed += 1;
            self.complete((key, block), taken, stamp.take());
        }
        Ok(())
    }

    fn bits(&mut self, bits: NonZero<u64>, stamp: Option<u64>) -> Result<(), Lost> {
        self.flow.early_bits.extend((0..bits.ilog2()).rev().map(|nth| bits.get() >> nth & 1 == 1));
        self.spend_bits(stamp)
    }

    fn target(&mut self, target: Option<u64>, stamp: Option<u64>) -> Result<(), Lost> {
        let (target, is_late) = (target.ok_or(Lost::Mismatch)?, !self.flow.early_bits.is_empty());
        let (key, block) = self.reach(|_, _| false, |_, it| !matches!(it.exit, Exit::Conditional(_) | Exit::Fault))?;
        if block.exit == Exit::Return {
            self.flow.returns.pop_back();
        }
        self.flow.defers |= is_late;
        self.found.faults.followed += 1;
        self.complete((key, block), Some(target), stamp.filter(|_| !is_late));
        if self.flow.is_narrow { Err(Lost::Narrow) } else { self.spend_bits(None) }
    }

    /// A branch has left what is traced: for the kernel, or for code outside an address filter.
    fn disable(&mut self, target: Option<u64>, stamp: Option<u64>) -> Result<(), Lost> {
        let leaves = |_, block: &Block| matches!(block.exit, Exit::Jump(to) | Exit::Call(to) if Some(to) == target);
        let fits = |_, block: &Block| match block.exit {
            Exit::Conditional(to) => target == Some(to),
            exit => exit != Exit::Fault,
        };
        let (key, block) = self.reach(leaves, fits)?;
        self.complete((key, block), target, stamp);
        self.flow.position = None;
        if block.exit != Exit::Far {
            // Calls and returns go unseen from here.
            self.flow.forget();
        }
        Ok(())
    }

    fn interrupt(&mut self, address: Option<u64>) -> Result<(), Lost> {
        let address = self.reach_address(address)?;
        self.found.interrupted.extend(self.flow.position.take().map(|it| ((it.task, address), it)));
        Ok(())
    }

    /// Picks the flow up at `start`. A run that was interrupted, or that may have begun earlier, gets no time.
    fn begin(&mut self, task: Option<Task>, start: u64, is_whole: bool, stamp: Option<u64>) -> Result<(), Lost> {
        let task = if self.flow.is_narrow { Err(Lost::Narrow) } else { task.ok_or(Lost::Thread) }?;
        let earlier = self.found.interrupted.remove(&(task, start)).filter(|_| is_whole);
        self.flow.start_lap(stamp.filter(|_| is_whole && earlier.is_none()));
        self.flow.position = Some(earlier.unwrap_or(Position { task, start, is_whole }));
        Ok(())
    }

    fn check(&mut self, outcome: Result<(), Lost>) {
        if let Err(cause) = outcome {
            self.found.faults.causes.insert(cause);
            self.flow.forget();
        }
    }

    /// Takes the next packet. `task` gives the thread that is running.
    pub(super) fn take(&mut self, packet: Packet, task: impl FnOnce() -> Option<Task>) {
        let Self { flow, found, .. } = self;
        let stamp = std::mem::take(&mut flow.is_stamped).then_some(flow.cycles);
        match packet {
            Packet::Cycles(more) => (flow.cycles, flow.is_stamped) = (flow.cycles.wrapping_add(more), true),
            Packet::Wide(is_wide) => (flow.is_narrow, flow.is_stamped) = (!is_wide, stamp.is_some()),
            Packet::Bits(bits) => found.faults.branches += u64::from(bits.ilog2()),
            Packet::Target(_) => found.faults.branches += 1,
            Packet::Overflow | Packet::Gap => {
                found.faults.overflows += u64::from(packet == Packet::Overflow);
                flow.forget();
            }
            _ => {}
        }
        let mut is_followed = false;
        if flow.position.is_some() {
            let outcome = match packet {
                Packet::Target(target) => self.target(target, stamp),
                Packet::Bits(_) | Packet::Disable(_) | Packet::Interrupt(_) if !flow.early_bits.is_empty() => {
                    Err(Lost::Mismatch)
                }
                Packet::Bits(bits) => self.bits(bits, stamp),
                Packet::Disable(target) => self.disable(target, stamp),
                Packet::Interrupt(address) => self.interrupt(address),
                Packet::Passing(address) => self.reach_address(address).map(drop),
                // Some CPUs give an address after a PSB although tracing is not on yet.
                Packet::Enable(Some(start)) if flow.position.is_some_and(|it| !it.is_whole) => {
                    let outcome = self.begin(task(), start, true, stamp);
                    return self.check(outcome);
                }
                Packet::Enable(_) => Err(Lost::Mismatch),
                _ => return,
            };
            is_followed = outcome.is_ok();
            self.check(outcome);
        }
        let outcome = match packet {
            _ if is_followed => return,
            Packet::Enable(Some(start)) => self.begin(task(), start, true, stamp),
            Packet::Target(Some(start)) if !self.flow.defers => self.begin(task(), start, true, stamp),
            Packet::Passing(Some(start)) => self.begin(task(), start, false, None),
            // Calls and returns are going by unseen.
            Packet::Bits(_) | Packet::Target(_) => return self.flow.forget(),
            _ => return,
        };
        self.check(outcome);
    }
}
