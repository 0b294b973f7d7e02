//! From a capture to a stack of the model.

use rustc_hash::FxHashMap;
use whyslow_binary::unwind::{Cursor, Exit, Place};
use whyslow_profile::{Builder, Frame, FrameId, ModuleId, Pause, StackEnd, StackId};

use whyslow_runtimes::{Awaited, Caller, Finish, InFile, Moment, Part};

use crate::Capture;
use crate::images::{self, Images};
use crate::space::{Region, Space};
use crate::tasks::LiveProcess;

/// An 8 MB stack of 64-byte frames. Only a loop through signal frames could go further.
const MAX_FRAMES: usize = 1 << 17;

const STUB_BYTES: u64 = whyslow_agent::calls::STUB_BYTES as u64;

#[derive(Default)]
pub(crate) struct Walker {
    frames: Vec<FrameId>,
    /// What one look-up gives for an address: its frame, and how to leave it.
    known: FxHashMap<(ModuleId, u64, bool), (Option<FrameId>, Exit)>,
    pub(crate) kernel: Option<ModuleId>,
    /// The return address that each of the tracer's stubs stands for.
    pub(crate) stubs: FxHashMap<u64, u64>,
    /// The innermost frame of the last stack, if a runtime gave it: its address in the catalog.
    pub(crate) generated_leaf: Option<u64>,
    /// What its innermost managed frames say that the thread waits for.
    pub(crate) awaited: Option<Awaited>,
    /// The pause that it has shown to be over.
    pub(crate) pause: Option<Pause>,
    /// The positions of its frames that are an interpreter's, and whether each was interpreting.
    interpreter: Vec<(usize, bool)>,
    /// Where each frame's function starts.
    functions: FxHashMap<FrameId, Option<(ModuleId, u64)>>,
}

fn frame(builder: &mut Builder, region: &Region, address: u64) -> FrameId {
    builder.frame(Frame::Code { module: region.module, address: region.relative(address) })
}

fn leave(cursor: &mut Cursor<'_>, caller: Caller, place: Place<'_>, space: &Space) -> Result<(), StackEnd> {
    match caller {
        Caller::Known(registers) => cursor.step_to(registers, false),
        Caller::Guessed(registers) => cursor.step_to(registers, true),
        Caller::Native => cursor.step(place, &cursor.exit(place), space),
        Caller::Lost => Err(StackEnd::Cut),
    }
}

impl Walker {
    /// The user part of a capture's stack.
    pub(crate) fn user_stack(
        &mut self,
        builder: &mut Builder,
        process: &LiveProcess,
        capture: &Capture,
        moment: Moment,
    ) -> StackId {
        let space = &process.space;
        let mut runtime = process.managed.as_ref().map(|managed| (managed.module, managed.started.frames.lock()));
        self.frames.clear();
        self.interpreter.clear();
        (self.generated_leaf, self.awaited) = (None, None);
        let mut is_agents_work = false;
        let end = match (capture.registers, capture.address) {
            (Some(registers), _) => {
                let mut cursor = Cursor::new(registers, &capture.memory);
                let mut last: Option<&Region> = None;
                let (mut was_in_agent, mut was_stub) = (false, false);
                loop {
                    let address = cursor.address();
                    last = last.filter(|region| region.addresses.contains(&address)).or_else(|| space.region(address));
                    let Some(region) = last.filter(|_| self.frames.len() < MAX_FRAMES) else { break StackEnd::Cut };
                    if region.is_agent {
                        let stub = self.stubs.get(&(region.relative(address) / STUB_BYTES * STUB_BYTES));
                        if let Some(&back) =
                            stub.filter(|_| cursor.is_in_call() && !std::mem::replace(&mut was_stub, true))
                        {
                            cursor.return_to(back);
                            continue;
                        }
                    }
                    was_stub = false;
                    let place = region.place(address);
                    let (frame, exit) =
                        (self.known.entry((region.module, region.relative(address), cursor.is_in_call())))
                            .or_insert_with(|| (None, cursor.exit(place)));
                    let part = runtime.as_mut().map_or(Part::Native, |(_, frames)| match &region.table {
                        None => {
                            frames.step(&cursor, self.frames.len(), moment.time).map_or(Part::Native, Part::Generated)
                        }
                        Some(table) => {
                            let (address, is_bare) = (region.relative(address), exit.is_unknown());
                            frames.part(&cursor, &InFile { image: table.image(), address, is_bare }, moment.time)
                        }
                    });
                    match (part, &runtime) {
                        (Part::Generated(step), Some((module, _))) => {
                            self.generated_leaf =
                                self.generated_leaf.or(step.address.filter(|_| self.frames.is_empty()));
                            self.frames.extend(
                                step.address.map(|address| builder.frame(Frame::Code { module: *module, address })),
                            );
                            self.awaited = self.awaited.take().or(step.awaited);
                            was_in_agent = false;
                            match leave(&mut cursor, step.caller, place, space) {
                                Ok(()) => continue,
                                Err(end) => break end,
                            }
                        }
                        (Part::Waiting(awaited), _) => self.awaited = self.awaited.take().or(Some(awaited)),
                        (Part::Machinery, _) => self.interpreter.push((self.frames.len(), false)),
                        (Part::Interpreting, _) => self.interpreter.push((self.frames.len(), true)),
                        _ => {}
                    }
                    let frame = frame.get_or_insert_with(|| self::frame(builder, region, address));
                    // One frame of the agent, with a callee, only passes a call on. Any other is at work itself.
                    is_agents_work |= region.is_agent && (self.frames.is_empty() || was_in_agent);
                    was_in_agent = region.is_agent;
                    self.frames.extend((!region.is_agent).then_some(*frame));
                    if let Err(end) = cursor.step(place, exit, space) {
                        break end;
                    }
                }
            }
            (None, Some(address)) => {
                self.frames.extend(space.region(address).map(|region| frame(builder, region, address)));
                StackEnd::Cut
            }
            (None, None) => StackEnd::Complete,
        };
        let end = runtime.map_or(end, |(module, mut frames)| {
            self.splice(builder, module, frames.finish(moment, end != StackEnd::Cut), end)
        });
        if is_agents_work {
            let frame = builder.frame(Frame::named(Frame::AGENT, None));
            return builder.stack(StackEnd::Complete, [frame]);
        }
        if self.frames.is_empty() && !capture.in_kernel {
            self.frames.push(builder.frame(Frame::named(Frame::UNKNOWN, None)));
        }
        builder.stack(end, self.frames.iter().rev().copied())
    }

    /// Puts what an interpreter was running in the place of its own frames.
    fn splice(&mut self, builder: &mut Builder, module: ModuleId, finish: Finish, end: StackEnd) -> StackEnd {
        self.pause = finish.pause;
        if !finish.runs.is_empty() {
            let (mut runs, mut interpreter) = (finish.runs.into_iter(), self.interpreter.iter().peekable());
            for (nth, frame) in std::mem::take(&mut self.frames).into_iter().enumerate() {
                match interpreter.next_if(|it| it.0 == nth) {
                    None => self.frames.push(frame),
                    Some((_, true)) => {
                        self.frames.extend(
                            runs.next()
                                .into_iter()
                                .flatten()
                                .map(|address| builder.frame(Frame::Code { module, address })),
                        );
                    }
                    Some(_) => {}
                }
            }
        }
        if finish.is_guess && end == StackEnd::Complete { StackEnd::Guessed } else { end }
    }

    /// The stack of return addresses that the agent found, without its own frames.
    pub(crate) fn heap_stack(
        &mut self,
        builder: &mut Builder,
        space: &Space,
        addresses: &[u64],
        is_complete: bool,
    ) -> StackId {
        let calls = addresses.iter().map(|address| address.wrapping_sub(1));
        let regions: Vec<(&Region, u64)> = calls.map_while(|address| Some((space.region(address)?, address))).collect();
        self.frames.clear();
        self.frames.extend(
            regions
                .iter()
                .filter(|(region, _)| !region.is_agent)
                .map(|&(region, address)| frame(builder, region, address)),
        );
        if self.frames.is_empty() {
            self.frames.push(builder.frame(Frame::named(Frame::UNKNOWN, None)));
        }
        // The dynamic linker's first frame has no unwind table, which only this side can recognise.
        let starts_program = regions.last().is_some_and(|&(region, address)| {
            region.table.as_ref().is_some_and(|table| table.is_entry_code(region.relative(address)))
        });
        let is_whole = (is_complete || starts_program) && regions.len() == addresses.len();
        builder.stack(if is_whole { StackEnd::Complete } else { StackEnd::Cut }, self.frames.iter().rev().copied())
    }

    /// A stack that the kernel has walked by frame pointers. Code without them hides its caller, so it is a guess.
    pub(crate) fn chain(&mut self, builder: &mut Builder, space: &Space, addresses: &[u64]) -> StackId {
        let places = addresses.iter().enumerate().map(|(depth, address)| address.wrapping_sub(u64::from(depth > 0)));
        self.frames.clear();
        self.frames.extend(places.map_while(|address| Some(frame(builder, space.region(address)?, address))));
        if self.frames.is_empty() {
            self.frames.push(builder.frame(Frame::named(Frame::UNKNOWN, None)));
        }
        builder.stack(
            if self.frames.len() > 1 { StackEnd::Guessed } else { StackEnd::Cut },
            self.frames.iter().rev().copied(),
        )
    }

    /// The frame at an address of the process or of the kernel.
    pub(crate) fn anywhere(&mut self, builder: &mut Builder, space: &Space, address: u64) -> FrameId {
        match space.region(address) {
            Some(region) => frame(builder, region, address),
            None if (address as i64) < 0 => {
                let module = *self.kernel.get_or_insert_with(|| builder.module(images::kernel()));
                builder.frame(Frame::Code { module, address })
            }
            None => builder.frame(Frame::named(Frame::UNKNOWN, None)),
        }
    }

    /// `caller`, continued into the kernel: by `addresses`, innermost first, or by a stand-in if there are none.
    pub(crate) fn in_kernel(&mut self, builder: &mut Builder, caller: StackId, addresses: &[u64]) -> StackId {
        let module = *self.kernel.get_or_insert_with(|| builder.module(images::kernel()));
        if addresses.is_empty() {
            let frame = builder.frame(Frame::named(Frame::KERNEL, Some(module)));
            return builder.call(caller, frame);
        }
        addresses.iter().enumerate().rev().fold(caller, |caller, (depth, &address)| {
            let frame = builder.frame(Frame::Code { module, address: address.wrapping_sub(u64::from(depth > 0)) });
            builder.call(caller, frame)
        })
    }

    fn function(&mut self, builder: &Builder, images: &Images, frame: FrameId) -> Option<(ModuleId, u64)> {
        *self.functions.entry(frame).or_insert_with(|| match *builder.frame_at(frame) {
            Frame::Code { module, address } => Some((module, images.table(module)?.function(address)?.start)),
            Frame::Named(_) => None,
        })
    }

    /// The longest start of the first stack whose functions all the others that ended alike start with too.
    pub(crate) fn common_callers(&mut self, builder: &Builder, images: &Images, stacks: &[StackId]) -> StackId {
        let tree = builder.stacks();
        let path = |stack| {
            let steps = std::iter::successors(Some(stack), |&inner| Some(tree.split(inner)?.0));
            steps.filter_map(|step| Some((step, tree.split(step)?.1))).collect::<Vec<_>>().into_iter().rev()
        };
        let Some((&first, others)) = stacks.split_first() else { return StackEnd::Cut.root() };
        let mut common: Vec<_> = path(first).collect();
        for &other in others.iter().filter(|&&other| other != first && tree.end(other) == tree.end(first)) {
            let shared = common.iter().zip(path(other)).take_while(|&(&(_, ours), (_, theirs))| {
                ours == theirs
                    || self
                        .function(builder, images, ours)
                        .is_some_and(|f| Some(f) == self.function(builder, images, theirs))
            });
            let length = shared.count();
            common.truncate(length);
        }
        common.last().map_or(StackEnd::Cut.root(), |&(stack, _)| stack)
    }
}
