//! Reads a loaded module's `.eh_frame`, as far as a walk from one call to the next needs: the canonical frame address (CFA)
//! and the frame pointer. Anything unusual makes the rule unknown, and cuts the stack.

use super::arch::{FP, RETURN_ADDRESS, SP};

#[derive(Clone, Copy)]
pub enum Rule {
    Unknown,
    Outermost,
    /// CFA = sp or fp + bytes, and the caller's fp = *(CFA - fp_below), or is unchanged if that is 0.
    Offset {
        from_fp: bool,
        bytes: usize,
        fp_below: usize,
    },
    /// CFA = *(fp - below_fp), and the caller's fp = *fp.
    Realigned {
        below_fp: usize,
    },
}

impl Rule {
    pub const BITS: u32 = 33;

    /// Three bits of kind, then 20 and 10 bits of offsets in words.
    pub fn pack(self) -> u64 {
        let (kind, large, small) = match self {
            Self::Unknown => (0, 0, 0),
            Self::Outermost => (1, 0, 0),
            Self::Offset { from_fp, bytes, fp_below } => (2 + usize::from(from_fp), bytes, fp_below),
            Self::Realigned { below_fp } => (4, below_fp, 0),
        };
        let fits = large < 8 << 20 && small < 8 << 10 && (large | small).is_multiple_of(8);
        if fits { (kind | large | small << 20) as u64 } else { 0 }
    }

    #[inline(always)]
    pub fn unpack(packed: u64) -> Self {
        let (large, small) = (packed as usize & 0x7f_fff8, packed as usize >> 20 & 0x1ff8);
        match packed & 7 {
            kind @ (2 | 3) => Self::Offset { from_fp: kind == 3, bytes: large, fp_below: small },
            1 => Self::Outermost,
            4 => Self::Realigned { below_fp: large },
            _ => Self::Unknown,
        }
    }
}

struct Bytes(&'static [u8]);

impl Bytes {
    /// The contents of the CIE or FDE at `address`, which must be one.
    unsafe fn entry(address: usize) -> Option<Self> {
        // SAFETY: an entry starts with its length.
        unsafe {
            let length = Some((address as *const u32).read_unaligned()).filter(|&length| length != u32::MAX)?;
            Some(Self(core::slice::from_raw_parts((address + 4) as *const u8, length as usize)))
        }
    }

    fn take(&mut self, count: usize) -> Option<&'static [u8]> {
        self.0.split_off(..count)
    }

    fn fixed(&mut self, count: usize) -> Option<u64> {
        Some(self.take(count)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn leb128(&mut self, signed: bool) -> Option<u64> {
        let bytes = self.take(self.0.iter().position(|byte| byte & 0x80 == 0)? + 1)?;
        let fill = if signed && bytes.last()? & 0x40 != 0 { u64::MAX } else { 0 };
        Some(bytes.iter().rev().fold(fill, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
    }

    fn block(&mut self) -> Option<&'static [u8]> {
        let length = self.leb128(false)?;
        self.take(length as usize)
    }
}

/// Where the caller's frame pointer is.
#[derive(Clone, Copy)]
enum Saved {
    Unchanged,
    BelowCfa(u64),
    AtFp,
    Elsewhere,
}

#[derive(Clone, Copy)]
struct Row {
    register: u64,
    offset: u64,
    /// The CFA's expression, if it has one.
    expression: Option<&'static [u8]>,
    fp: Saved,
    is_outermost: bool,
}

/// `DW_OP_breg6` and `DW_OP_deref`.
const FP_PLUS: u8 = 0x70 + FP as u8;
const LOAD: u8 = 0x06;

/// Runs `program` until it has advanced by more than `left` bytes.
fn run(mut program: Bytes, initial: Row, mut left: u64) -> Option<Row> {
    let (mut row, mut remembered, mut depth) = (initial, [initial; 4], 0usize);
    while let Some(operation) = program.fixed(1) {
        let low = operation & 0x3f;
        let (mut advance, mut change) = (0, None);
        // The opcodes are those of DWARF 5, section 7.24. Offsets of registers count in words below the CFA.
        match operation {
            0x00 => {}
            0x02..=0x04 => advance = program.fixed(1 << (operation - 2))?,
            0x40..=0x7f => advance = low,
            0x80..=0xbf => change = Some((low, Saved::BelowCfa(program.leb128(false)?.wrapping_mul(8)))),
            0x05 | 0x11 => {
                change =
                    Some((program.leb128(false)?, Saved::BelowCfa(program.leb128(operation == 0x11)?.wrapping_mul(8))))
            }
            0xc0.. => change = Some((low, initial.fp)),
            0x06 | 0x08 => change = Some((program.leb128(false)?, Saved::Unchanged)),
            0x07 => {
                let register = program.leb128(false)?;
                row.is_outermost |= register == RETURN_ADDRESS;
                change = Some((register, Saved::Elsewhere));
            }
            0x09 => change = Some((program.leb128(false)?, program.leb128(false).map(|_| Saved::Elsewhere)?)),
            0x10 | 0x16 => {
                let (register, expression) = (program.leb128(false)?, program.block()?);
                change = Some((
                    register,
                    if operation == 0x10 && expression == [FP_PLUS, 0] { Saved::AtFp } else { Saved::Elsewhere },
                ));
            }
            0x0a => (*remembered.get_mut(depth)?, depth) = (row, depth + 1),
            0x0b => (row, depth) = (*remembered.get(depth.checked_sub(1)?)?, depth - 1),
            0x0c => (row.register, row.offset, row.expression) = (program.leb128(false)?, program.leb128(false)?, None),
            0x0d => (row.register, row.expression) = (program.leb128(false)?, None),
            0x0e => row.offset = program.leb128(false)?,
            0x0f => row.expression = Some(program.block()?),
            0x2e => drop(program.leb128(false)?),
            _ => return None,
        }
        match change {
            Some((FP, saved)) => row.fp = saved,
            Some((RETURN_ADDRESS, Saved::Elsewhere)) if !row.is_outermost => return None,
            _ => {}
        }
        let Some(rest) = left.checked_sub(advance) else { break };
        left = rest;
    }
    Some(row)
}

/// The rule at `address`, if the module has one of the usual kinds.
///
/// # Safety
/// `header` must be the address of a loaded module's `.eh_frame_hdr`.
pub unsafe fn rule(header: usize, address: usize) -> Option<Rule> {
    /// Version 1, with the 32-bit encodings that every linker uses.
    const USUAL_HEADER: u32 = u32::from_le_bytes([1, 0x1b, 0x03, 0x3b]);
    const PC_RELATIVE_32: u8 = 0x1b;
    // SAFETY: the header has this layout when it starts with those bytes. Its table leads to FDEs, and each FDE to a CIE.
    let (start, mut fde, mut cie) = unsafe {
        let words = Some(header as *const u32).filter(|&words| *words == USUAL_HEADER)?;
        let table = core::slice::from_raw_parts(words.add(3).cast::<[i32; 2]>(), *words.add(2) as usize);
        let at = |offset: i32| header.wrapping_add_signed(offset as isize);
        let &[start, entry] = table.get(table.partition_point(|&[start, _]| at(start) <= address).checked_sub(1)?)?;
        let mut fde = Bytes::entry(at(entry))?;
        let cie = Bytes::entry(at(entry) + 4 - fde.fixed(4)? as usize)?;
        (at(start), fde, cie)
    };

    cie.take(5)?;
    let augmentation = cie.take(cie.0.iter().position(|&byte| byte == 0)? + 1)?;
    let factors = (cie.leb128(false)?, cie.leb128(true)? as i64, cie.fixed(1)?);
    let is_usual = augmentation.starts_with(b"z")
        && augmentation.ends_with(b"R\0")
        && cie.block()?.last() == Some(&PC_RELATIVE_32);
    let (_start, length, _augmentation) = (fde.take(4)?, fde.fixed(4)?, fde.block()?);
    let offset = Some((address - start) as u64)
        .filter(|&offset| offset < length && is_usual && factors == (1, -8, RETURN_ADDRESS))?;

    let empty = Row { register: SP, offset: 0, expression: None, fp: Saved::Unchanged, is_outermost: false };
    let row = run(fde, run(cie, empty, u64::MAX)?, offset)?;
    let by_offset = |fp_below| Rule::Offset { from_fp: row.register == FP, bytes: row.offset as usize, fp_below };
    match (row.expression, row.register, row.fp) {
        _ if row.is_outermost => Some(Rule::Outermost),
        (None, SP | FP, Saved::Unchanged) => Some(by_offset(0)),
        (None, SP | FP, Saved::BelowCfa(bytes)) => Some(by_offset(bytes as usize)),
        (Some([FP_PLUS, offset @ .., LOAD]), _, Saved::AtFp) => {
            Some(Rule::Realigned { below_fp: Bytes(offset).leb128(true)?.wrapping_neg() as usize })
        }
        _ => None,
    }
}
