//! Brings a rule up to date with the instructions that have run since the table last changed it.
//!
//! Clang before version 15 describes a prologue only once it is over, and an epilogue not at all. A table that is exact
//! changes its rule after each of these instructions, and so leaves nothing to do here.

use crate::aarch64::{self, Effect, FP, LR, SP};
use crate::unwind::{Cfa, Restore, Rule};

fn saved_at(restores: &[(u16, Restore)], register: u16) -> Option<i64> {
    restores.iter().find_map(|(number, restore)| match restore {
        Restore::At(offset) if *number == register => Some(*offset),
        _ => None,
    })
}

/// `code` runs from where `rule` came into force to where the thread was interrupted.
pub(super) fn catch_up(rule: &mut Rule, code: &[u8]) {
    // How far the frame's end is above the stack pointer, once that is known.
    let mut size = match rule.cfa {
        Cfa::Offset(SP, size) => Some(size),
        Cfa::Offset(FP, _) => None,
        _ => return,
    };
    let is_prologue = size == Some(0) && rule.restores.is_empty();
    for effect in aarch64::last_effects(code) {
        match effect {
            Effect::Grow(Some(bytes)) if bytes < 0 || is_prologue => size = size.map(|size| size.saturating_add(bytes)),
            Effect::Save(register @ (FP | LR), at) if is_prologue && saved_at(&rule.restores, register).is_none() => {
                rule.restores.extend(size.map(|size| (register, Restore::At(at.saturating_sub(size)))));
            }
            Effect::Load(register @ (FP | LR), at) => {
                let implied = saved_at(&rule.restores, register).map(|offset| at.saturating_sub(offset));
                if implied.is_some() && (implied == size || size.is_none() && register == FP) {
                    size = implied;
                    rule.restores.retain(|(number, _)| *number != register);
                }
            }
            // A prologue that aligns the stack has set the frame pointer to its record by then.
            Effect::Grow(None) if is_prologue => {
                saved_at(&rule.restores, FP).into_iter().for_each(|offset| rule.cfa = Cfa::Offset(FP, -offset));
                return;
            }
            Effect::Grow(_) if size.is_some() => return,
            _ => {}
        }
        match size {
            Some(size @ 0..) => rule.cfa = Cfa::Offset(SP, size),
            Some(_) => return,
            None => {}
        }
    }
}
