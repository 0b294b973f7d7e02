//! Moves a profile's samples to the instructions that answer for them, so that every view shows the right lines.

use rustc_hash::FxHashMap;
use whyslow_profile::{Basis, Chunk, EventId, Frame, FrameId, Id, Profile, StackId, Table, Unit};

use super::evidence::At;
use super::{Blame, Evidence};

/// No view shows a share this small.
const LEAST_SHARE: f64 = 0.0005;

/// One place that a stack's samples go to.
struct Share {
    stack: StackId,
    part: f64,
    /// How many more samples it should have had by now than it has.
    owed: f64,
}

/// The frames and stacks to add, and where each sampled stack's samples go.
#[derive(Default)]
struct Moves {
    frames: Vec<Frame>,
    stacks: Vec<(StackId, FrameId)>,
    shares: FxHashMap<StackId, Vec<Share>>,
}

fn plan(evidence: &Evidence<'_>) -> Moves {
    let profile = evidence.profile;
    let mut parcels: FxHashMap<At, Vec<(usize, f64)>> = FxHashMap::default();
    for id in 0..evidence.listings.len() {
        for parcel in Blame::new(evidence, id).parcels {
            parcels.entry((id, parcel.from)).or_default().push((parcel.to, parcel.samples));
        }
    }
    let (mut moves, mut frames) = (Moves::default(), FxHashMap::default());
    for (stack, caller, frame) in profile.stacks.iter().filter(|&(stack, ..)| evidence.interrupts[stack] > 0.0) {
        let Some(leaf) = evidence.frames[frame] else { continue };
        let mut share = |node, part| {
            moves.stacks.push(node);
            Share { stack: StackId::at(profile.stacks.count() + moves.stacks.len() - 1), part, owed: 0.0 }
        };
        let shares = if evidence.called[stack] {
            Vec::from_iter(profile.stacks.split(caller).map(|call| share(call, 1.0)))
        } else {
            let (listing, parcels) = (&evidence.listings[leaf.0], parcels.get(&leaf).map_or(&[][..], Vec::as_slice));
            let sum: f64 = parcels.iter().map(|parcel| parcel.1).sum();
            let mut frame = |to: usize| {
                *frames.entry((leaf.0, to)).or_insert_with(|| {
                    moves
                        .frames
                        .push(Frame::Code { module: listing.module, address: listing.instructions[to].address });
                    FrameId::at(profile.frames.len() + moves.frames.len() - 1)
                })
            };
            parcels.iter().map(|&(to, samples)| share((caller, frame(to)), samples / sum)).collect()
        };
        moves.shares.insert(stack, shares);
    }
    moves
}

/// Whether samples of the first event are taken by the passing of time, as the reasoning about skid assumes.
fn is_timed(profile: &Profile) -> bool {
    profile.meta.events.values().next().is_some_and(|it| it.unit == Unit::Nanoseconds || it.name.contains("cycles"))
}

/// Corrects the first event's imprecise samples, in the functions whose code the profile has.
pub fn correct_skid(profile: &mut Profile) {
    let has_code = profile.symbols.values().any(|symbols| !symbols.code.is_empty());
    if !has_code || !is_timed(profile) || !profile.sampled_at.is_empty() {
        return;
    }
    let timed = profile.samples.iter().filter(|sample| sample.event == EventId(0));
    let Moves { frames, stacks, shares } = plan(&Evidence::new(profile, timed, LEAST_SHARE));
    if profile.apply(Chunk::Frames(frames)).and_then(|()| profile.apply(Chunk::Stacks(stacks))).is_err() {
        return;
    }
    let mut by_stack: Table<StackId, Vec<Share>> = (0..profile.stacks.count()).map(|_| Vec::new()).collect();
    for (stack, shares) in shares {
        profile.sampled_at.extend(shares.iter().map(|share| (share.stack, stack)));
        by_stack[stack] = shares;
    }
    for sample in profile.samples.iter_mut().filter(|it| it.event == EventId(0) && it.basis == Basis::Interrupt) {
        let shares = &mut by_stack[sample.stack];
        shares.iter_mut().for_each(|share| share.owed += share.part);
        if let Some(share) = shares.iter_mut().max_by(|a, b| a.owed.total_cmp(&b.owed)) {
            share.owed -= 1.0;
            sample.stack = share.stack;
        }
    }
}
