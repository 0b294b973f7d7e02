//! Steps through AArch64 frames.
//!
//! A call leaves its return address in the link register, where it stays unless the function saves it, perhaps signed.

mod calls;
mod guess;
mod lag;
mod way;

pub(super) use calls::Calls;
use guess::Guesser;
pub(super) use way::{Way, find_way};
use whyslow_profile::StackEnd;

use super::rule::Missing;
use super::table::Method;
use super::{Cursor, Exit, Mappings, Place};
use crate::aarch64::{self, FP, LR};

/// A return address without its signature.
fn unsigned(address: u64, mappings: &impl Mappings) -> u64 {
    aarch64::unsigned_candidates(address).into_iter().find(|&it| mappings.place(it).is_some()).unwrap_or(address)
}

impl Cursor<'_> {
    pub(super) fn step_aarch64(
        &mut self,
        place: Place<'_>,
        exit: &Exit,
        mappings: &impl Mappings,
    ) -> Result<(), StackEnd> {
        let (guesser, callee) = (Guesser { memory: self.memory, mappings }, self.registers);
        let (frame, table, address) = match (&*exit.0, place) {
            (Method::AArch64(Way::Frame(frame)), Place::File(table, address)) => (frame, table, address),
            (Method::AArch64(Way::Outermost), _) => return Err(self.reached_root()),
            (Method::AArch64(Way::SignalReturn), _) => return self.leave_signal_frame(),
            _ if aarch64::is_at_signal_frame(&callee, self.memory) => return self.leave_signal_frame(),
            _ => return self.step_to(guesser.caller(place, &callee).ok_or(StackEnd::Cut)?, true),
        };
        let mut caller = frame.caller(&callee, self.memory, mappings);
        if caller == Err(Missing::Register(FP)) {
            let (pointer, certain) = guesser.frame_pointer(table, address, callee.sp()).ok_or(StackEnd::Cut)?;
            self.guessed |= !certain;
            self.registers.set(FP, pointer);
            caller = frame.caller(&self.registers, self.memory, mappings);
        }
        let guess = match caller {
            Ok(caller) => return self.enter(caller, !frame.rule.is_signal_frame),
            Err(Missing::Memory) => None,
            Err(Missing::Register(LR)) if !self.returning => {
                frame.end(&callee).and_then(|sp| guesser.caller_of_leaf(table, (address, callee.pc()), sp))
            }
            // The size of a frame that holds scalable vectors depends on their length, which is not sampled.
            Err(Missing::Register(_)) => guesser.caller(place, &callee),
        };
        self.step_to(guess.ok_or(StackEnd::Cut)?, true)
    }

    fn leave_signal_frame(&mut self) -> Result<(), StackEnd> {
        let interrupted = aarch64::interrupted_registers(&self.registers, self.memory).ok_or(StackEnd::Cut)?;
        self.enter(interrupted, false)
    }
}
