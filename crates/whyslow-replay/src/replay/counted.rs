//! Samples of any event, with a weight of their own and whatever the CPU added to them.

use whyslow_perf::{self as perf, Task};
use whyslow_profile::{Access, Basis, Branch, Level, Nanos, Sample, StackEnd, Touch, Trail};

use super::Replay;
use crate::Counted;

/// From the kernel's `perf_mem_data_src`. It has the level as a number, and in an older form as a bit.
fn level(source: u64) -> Level {
    const HIT: u64 = 2;
    let (bits, is_remote) = (source >> 5 & 0x3fff, source >> 37 & 1 == 1);
    let is_miss = bits & 4 != 0 && bits & HIT == 0;
    match (source >> 33 & 0xf, bits & !7) {
        _ if is_miss => Level::Unknown,
        (0xd | 0xe | 9, _) | (0 | 0xf, 0x80) => {
            if is_remote {
                Level::RemoteRam
            } else {
                Level::Ram
            }
        }
        (1..=4 | 0xb, _) if is_remote => Level::OtherCache,
        (1, _) | (0 | 0xf, 0x8) => Level::L1,
        (0xc, _) | (0 | 0xf, 0x10) => Level::FillBuffer,
        (2, _) | (0 | 0xf, 0x20) => Level::L2,
        (3, _) | (0 | 0xf, 0x40) => Level::L3,
        (4 | 0xb, _) | (0 | 0xf, 0x400 | 0x800) => Level::OtherCache,
        (0 | 0xf, 0x100 | 0x200) => Level::RemoteRam,
        _ => Level::Unknown,
    }
}

fn touch(extras: &perf::Extras) -> Option<Touch> {
    const LOAD: u64 = 2;
    const STORE: u64 = 4;
    const MODIFIED_ELSEWHERE: u64 = 0x10 << 19;
    let source = extras.source.filter(|source| source & (LOAD | STORE) != 0)?;
    Some(Touch {
        address: extras.address.filter(|&address| address != 0),
        latency: extras.weight.filter(|&cycles| cycles != 0),
        level: level(source),
        is_store: source & STORE != 0,
        is_contended: source & MODIFIED_ELSEWHERE != 0,
    })
}

impl Replay {
    pub(super) fn counted(
        &mut self,
        task: Task,
        Counted { event, weight, cpu, mut capture, extras }: Counted,
        time: Nanos,
    ) {
        self.check_kernel(task, &mut capture, time);
        let (thread, user) = if capture.registers.is_none() && !extras.user_calls.is_empty() {
            let (thread, process) = self.tasks.get(&mut self.builder, task, time);
            (thread.id, self.walker.chain(&mut self.builder, &process.space, &extras.user_calls))
        } else {
            self.user_stack(task, &capture, time, whyslow_runtimes::Occasion::Other)
        };
        // Without registers or a chain, nothing says what called the kernel.
        let is_alone = capture.in_kernel
            && capture.registers.is_none()
            && extras.user_calls.is_empty()
            && capture.kernel_stack.len() <= 1;
        let stack = self.whole_stack(if is_alone { StackEnd::Cut.root() } else { user }, &capture);
        let basis = if extras.is_exact { Basis::Precise } else { Basis::Interrupt };
        self.builder.sample(Sample { time, weight, thread, stack, event, cpu, basis });
        self.counts.add(stack);
        if event.0 == 0 {
            self.samples += 1;
            self.keep_details(task, &capture, (time, user));
        }
        touch(&extras).into_iter().for_each(|touch| self.builder.access(Access { time, thread, stack, touch }));

        let space = &self.tasks.get(&mut self.builder, task, time).1.space;
        let taken = extras.branches.iter().rev().filter(|branch| (branch.from, branch.to) != (0, 0));
        let branches = Vec::from_iter(taken.map(|&perf::Branch { from, to, cycles, is_missed }| {
            let [from, to] =
                [from, to].map(|address| (address, self.walker.anywhere(&mut self.builder, space, address)));
            Branch { from, to, cycles, is_missed }
        }));
        // Within a trail, the code between two branches counts as a straight run.
        for branches in branches.chunks(if extras.skips_branches { 1 } else { usize::MAX }) {
            self.builder.trail(Trail { time, thread, stack, branches: branches.to_vec() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_is_read_in_either_form() {
        let levels =
            [0x118_6810_0242, 0x102_6a10_0142, 0x106_6810_0842, 0x1042, 0x1a_0000_0042 | 1 << 37, 0x182].map(level);
        assert_eq!(levels, [Level::FillBuffer, Level::L1, Level::L3, Level::Ram, Level::RemoteRam, Level::Unknown]);
    }
}
