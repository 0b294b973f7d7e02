//! V8's objects, in a heap that a collector may be moving. Each is checked for its type before it is used.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_binary::Bytes;

use super::layout::{Build, Type};
use crate::programs::Program;
use crate::remote::{self, Remote};

/// Where an array's items, or a string's characters, start.
const ITEMS: u64 = 16;

/// The first words of an object.
pub(super) struct Object {
    /// Without its tag.
    pub(super) address: u64,
    pub(super) kind: Type,
    bytes: Vec<u8>,
}

impl Object {
    pub(super) fn word(&self, offset: u64) -> Option<u64> {
        Bytes::at(&self.bytes, offset).u64()
    }

    /// An array's. Newer versions keep it as a plain number, and older ones as a small integer.
    fn length(&self) -> Option<u64> {
        self.word(8).map(|word| if word as u32 == 0 { word >> 32 } else { word & 0xffff_ffff })
    }
}

/// The value of a small integer, if the word is one.
pub(super) fn integer(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}

/// The address that a word points at, if it is a strong or a weak pointer.
pub(super) fn untag(word: u64) -> Option<u64> {
    Some(word & !3).filter(|address| word & 1 == 1 && address.is_multiple_of(8) && remote::is_pointer(address))
}

pub(super) struct Heap {
    pub(super) remote: Remote,
    pub(super) program: Arc<Program<Build>>,
    /// The type of the objects that have each map. These maps never move.
    types: FxHashMap<u64, Type>,
}

impl Heap {
    pub(super) fn new(remote: Remote, program: Arc<Program<Build>>) -> Self {
        Self { remote, program, types: FxHashMap::default() }
    }

    fn kind(&mut self, map: u64) -> Option<Type> {
        const TYPE: u64 = 12;
        const FIRST_OTHER: u16 = 128;
        if let Some(&known) = self.types.get(&map) {
            return Some(known);
        }
        let number = self.remote.u16(untag(map)? + TYPE)?;
        let kind = if number < FIRST_OTHER {
            Type::String(number)
        } else {
            *self.program.facts.types.get(&number).unwrap_or(&Type::Other)
        };
        self.types.extend((kind != Type::Other).then_some((map, kind)));
        Some(kind)
    }

    pub(super) fn any(&mut self, word: u64) -> Option<Object> {
        let address = untag(word)?;
        let bytes = self.remote.up_to(address, 96)?;
        Some(Object { address, kind: self.kind(Bytes(&bytes).u64()?)?, bytes })
    }

    pub(super) fn object(&mut self, word: u64, kind: Type) -> Option<Object> {
        self.any(word).filter(|object| object.kind == kind)
    }

    pub(super) fn item(&mut self, array: u64, nth: u64) -> Option<u64> {
        let array = self.any(array).filter(|array| array.length().is_some_and(|length| nth < length))?;
        self.remote.u64(array.address + ITEMS + 8 * nth)
    }

    pub(super) fn bytes(&mut self, word: u64) -> Option<Vec<u8>> {
        let array = self.object(word, Type::Bytes)?;
        self.remote.bytes(array.address + ITEMS, array.length()?)
    }

    /// Passes a string's UTF-16 units to `visit`, in order.
    pub(super) fn units(&mut self, word: u64, mut visit: impl FnMut(u16)) -> Option<()> {
        const AT_ONCE: u64 = 1 << 20;
        const MOST_PIECES: usize = 1 << 16;
        const IS_UNCACHED: u16 = 16;
        // Each piece that is still to come, and the part of it that is wanted.
        let mut pieces = vec![(word, 0..u64::MAX)];
        for _ in 0..MOST_PIECES {
            let Some((word, wanted)) = pieces.pop() else { return Some(()) };
            let string = self.any(word)?;
            let (Type::String(bits), length) = (string.kind, string.word(8)? >> 32) else { return None };
            let (wanted, first) = (wanted.start..wanted.end.min(length), string.word(16));
            let start = match bits & 7 {
                0 => string.address + ITEMS,
                2 if bits & IS_UNCACHED == 0 => string.word(24)?,
                kind @ (1 | 3 | 5) => {
                    let offset = if kind == 3 { u64::try_from(integer(string.word(24)?)?).ok()? } else { 0 };
                    // Only a flat string is ever sliced, so all of a pair is wanted.
                    pieces.extend((kind == 1).then(|| Some((string.word(24)?, 0..u64::MAX))).flatten());
                    pieces.push((first?, wanted.start + offset..wanted.end + offset));
                    continue;
                }
                _ => return None,
            };
            let width = if bits & 8 == 0 { 2 } else { 1 };
            for from in wanted.clone().step_by(AT_ONCE as usize) {
                let bytes =
                    self.remote.bytes(start.checked_add(width * from)?, width * AT_ONCE.min(wanted.end - from))?;
                bytes
                    .chunks(width as usize)
                    .for_each(|unit| visit(u16::from_le_bytes([unit[0], *unit.get(1).unwrap_or(&0)])));
            }
        }
        None
    }

    /// A name or a path, unless it is empty.
    pub(super) fn text(&mut self, word: u64) -> Option<String> {
        const LONGEST: u64 = 4096;
        self.any(word)?.word(8).filter(|word| (1..=LONGEST).contains(&(word >> 32)))?;
        let mut units = Vec::new();
        self.units(word, |unit| units.push(unit))?;
        Some(String::from_utf16_lossy(&units))
    }
}
