//! Moves the frames that the verifier checks a method against. Each is placed by its distance from the one before.

use super::code::Moves;
use super::put;
use whyslow_binary::Bytes;

/// Kinds of frame that state their distance: with the same locals and one value, with the same and none, and in full.
const ONE_VALUE: u8 = 247;
const SAME: u8 = 251;
const FULL: u8 = 255;
/// Types that have an operand: a class, and the offset of the `new` that made an object that is not yet initialised.
const OBJECT: u8 = 7;
const UNINITIALISED: u8 = 8;

fn types(bytes: &mut Bytes<'_>, count: u16, moves: &Moves, out: &mut Vec<u8>) -> Option<()> {
    for _ in 0..count {
        let tag = bytes.u8()?;
        out.push(tag);
        match tag {
            OBJECT => out.extend(bytes.take(2)?),
            UNINITIALISED => put(out, moves.to(bytes.big_u16()?.into())?),
            _ => {}
        }
    }
    Some(())
}

/// The table, and a frame for the handler at the end if there is one.
pub(super) fn moved(mut bytes: Bytes<'_>, moves: &Moves, handler: Option<u16>, throwable: u16) -> Option<Vec<u8>> {
    let (count, mut out) = (bytes.big_u16()?, Vec::new());
    put(&mut out, count.checked_add(handler.is_some().into())?);
    let (mut old, mut new) = (0, 0);
    for _ in 0..count {
        let (kind, distance) = match bytes.u8()? {
            short @ ..64 => (SAME, short.into()),
            short @ 64..128 => (ONE_VALUE, (short - 64).into()),
            long @ ONE_VALUE.. => (long, bytes.big_u16()?),
            _ => return None,
        };
        let at = old + usize::from(distance);
        out.push(kind);
        put(&mut out, moves.to(at)?.checked_sub(new)?);
        (old, new) = (at + 1, moves.to(at)?.checked_add(1)?);
        match kind {
            ONE_VALUE => types(&mut bytes, 1, moves, &mut out)?,
            FULL => (0..2).try_for_each(|_| {
                let count = bytes.big_u16()?;
                put(&mut out, count);
                types(&mut bytes, count, moves, &mut out)
            })?,
            _ => types(&mut bytes, kind.saturating_sub(SAME).into(), moves, &mut out)?,
        }
    }
    if let Some(at) = handler {
        out.push(FULL);
        [at.checked_sub(new)?, 0, 1].into_iter().for_each(|it| put(&mut out, it));
        out.push(OBJECT);
        put(&mut out, throwable);
    }
    Some(out)
}
