//! Intel Processor Trace. Its buffers are followed side by side, in step with the records that say what is mapped.

mod buffer;
mod clock;
mod faults;
mod flow;
mod index;
mod packets;
mod tally;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use buffer::Buffer;
use clock::{Clock, Setup};
use flow::{Flow, Follower, Found};
use index::{Index, Owner};
use packets::Census;
use whyslow_profile::Chunk;
use whyslow_replay::Replay;

use super::header::Header;
use super::shared::Shared;

/// The kind of trace, in AUXTRACE_INFO.
pub(super) const KIND: u32 = 1;

struct Stream {
    owner: Owner,
    buffer: Buffer,
    clock: Clock,
    flow: Flow,
}

pub(super) struct Trace<'a> {
    input: Shared<'a>,
    setup: Setup,
    index: Index,
    streams: Vec<Stream>,
    /// The streams that have packets left, by their times.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    census: Census,
    found: Found,
    failure: Option<io::Error>,
}

impl<'a> Trace<'a> {
    /// `info` has the words of AUXTRACE_INFO. The error is a note that says why the trace is not decoded.
    pub(super) fn open(input: Shared<'a>, header: &Header, info: &[u8]) -> Result<Self, &'static str> {
        let config = |source| header.events.iter().find(|it| u64::from(it.source) == source).map(|it| it.config);
        let setup = Setup::new(info, config)
            .ok_or("Its processor trace is not decoded, because its description is damaged. Record it again.")?;
        if setup.is_snapshot {
            return Err(
                "Its processor trace is not decoded, because snapshots can overlap. Record without --snapshot.",
            );
        }
        let (mut index, mut found) = (Index::new(input, header, setup.has_times), Found::default());
        (found.faults.losses, found.faults.lost_records) = (index.loss_count, index.lost_records);
        found.faults.has_untimed_exec = index.has_second_exec && !index.has_times;
        let streams =
            Vec::from_iter(std::mem::take(&mut index.pieces).into_iter().map(|(owner, (reference, pieces))| {
                let buffer = Buffer::new(&pieces, index.losses.entry(owner).or_default(), &mut found.faults);
                Stream { owner, buffer, clock: Clock::new(reference), flow: Flow::default() }
            }));
        let waiting = (0..streams.len()).map(|nth| Reverse((0, nth))).collect();
        Ok(Self { input, setup, index, streams, waiting, census: Census::default(), found, failure: None })
    }

    /// When tracing started, if that is known.
    pub(super) fn start(&self) -> Option<u64> {
        self.index.start
    }

    /// Follows what is from before `time`. Without times, all must wait until every mapping is known.
    pub(super) fn follow(&mut self, replay: &mut Replay, time: u64) {
        let Self { input, setup, index, streams, waiting, census, found, failure } = self;
        while (index.has_times || time == u64::MAX)
            && let Some(&Reverse((_, nth))) = waiting.peek().filter(|first| first.0.0 < time)
        {
            waiting.pop();
            let until = waiting.peek().map_or(time, |other| time.min(other.0.0 + 1));
            let Stream { owner, buffer, clock, flow } = &mut streams[nth];
            let next = |buffer: &mut Buffer, census: &mut Census, found: &mut Found| {
                buffer.next(*input, census, &mut found.faults)
            };
            while let Some(packet) =
                next(buffer, census, found).unwrap_or_else(|error| failure.replace(error).and(None))
            {
                clock.take(packet, setup);
                Follower { flow, found, replay }.take(packet, || index.task(*owner, clock.now));
                if clock.now >= until {
                    waiting.push(Reverse((clock.now, nth)));
                    break;
                }
            }
        }
    }

    /// Follows the rest, and gives the blocks and the notes.
    pub(super) fn finish(mut self, replay: &mut Replay) -> io::Result<Vec<Chunk>> {
        const CHUNK_ROWS: usize = 4096;
        self.follow(replay, u64::MAX);
        self.failure.map_or(Ok(()), Err)?;
        let (mut notes, runs) = (self.found.faults.notes(replay), self.found.tally.finish());
        let Census { kinds, taken, not_taken, .. } = self.census;
        if kinds.is_empty() {
            notes.push("Its processor trace has no packets. Check that the program ran, and any --filter.".into());
        } else if runs.is_empty() {
            let kinds = Vec::from_iter(kinds.iter().map(|(kind, count)| format!("{kind}={count}"))).join(", ");
            notes.push(format!(
                "No block of its processor trace could be followed. Its packets are {kinds}, with {taken} bits taken and \
                 {not_taken} not taken."
            ));
        } else {
            notes.push(
                "Its processor trace is in --view blocks and --view branches, as totals: --from and --to leave it out."
                    .into(),
            );
            notes.extend(
                (!self.setup.has_cycles).then(|| "The trace has no cycles. Record with intel_pt/cyc/u.".into()),
            );
        }
        Ok(notes.into_iter().map(Chunk::Note).chain(runs.chunks(CHUNK_ROWS).map(|it| Chunk::Runs(it.into()))).collect())
    }
}
