//! Rewrites a `Code` attribute: a probe at its start, one before each return, and a handler for what it throws.

use super::{Class, FIRST_MAPPED_VERSION, Pool, attributes, put, stack_map};
use whyslow_binary::Bytes;

/// `ldc_w`, `invokestatic` and two `nop`. A multiple of four keeps every switch aligned as it was.
const PROBE_BYTES: usize = 8;
const TABLE_SWITCH: u8 = 170;
const LOOKUP_SWITCH: u8 = 171;
const THROW: u8 = 191;

fn number(code: &[u8], at: usize) -> Option<i64> {
    Bytes::at(code, at as u64).big_u32().map(|value| (value as i32).into())
}

/// The length of the instruction at `at`, and where it has offsets to other instructions, with their width.
fn shape(code: &[u8], at: usize) -> Option<(usize, Vec<usize>, usize)> {
    let table = (at + 1).next_multiple_of(4);
    let switch = |first: usize, count: i64, step: usize| {
        let count = usize::try_from(count).ok().filter(|&count| count <= code.len())?;
        let cases = (0..count).map(|nth| table + first + step * nth + step - 4);
        Some((table + first + step * count - at, [table].into_iter().chain(cases).collect(), 4))
    };
    let length = match code[at] {
        TABLE_SWITCH => return switch(12, number(code, table + 8)? - number(code, table + 4)? + 1, 4),
        LOOKUP_SWITCH => return switch(8, number(code, table + 4)?, 8),
        153..=168 | 198 | 199 => return Some((3, vec![at + 1], 2)),
        200 | 201 => return Some((5, vec![at + 1], 4)),
        196 if *code.get(at + 1)? == 132 => 6,
        185 | 186 => 5,
        196 | 197 => 4,
        17 | 19 | 20 | 132 | 178..=184 | 187 | 189 | 192 | 193 => 3,
        16 | 18 | 21..=25 | 54..=58 | 169 | 188 => 2,
        202.. => return None,
        _ => 1,
    };
    Some((length, Vec::new(), 0))
}

/// Where the instructions go.
pub(super) struct Moves {
    returns: Vec<usize>,
}

impl Moves {
    /// The new place of what led to `old`. For a return, that is its probe.
    pub(super) fn to(&self, old: usize) -> Option<u16> {
        u16::try_from(old + PROBE_BYTES * (1 + self.returns.partition_point(|&at| at < old))).ok()
    }

    /// The same for the start of a line or of a variable, which takes in the first probe.
    fn start(&self, old: u16) -> Option<u16> {
        if old == 0 { Some(0) } else { self.to(old.into()) }
    }
}

fn instructions(code: &[u8], [enter, leave]: [[u8; PROBE_BYTES]; 2]) -> Option<(Vec<u8>, Moves)> {
    let (mut shapes, mut at) = (Vec::new(), 0);
    while at < code.len() {
        let shape = shape(code, at)?;
        at += shape.0;
        shapes.push((at - shape.0, shape));
    }
    let is_return = |&at: &usize| (172..=177).contains(&code[at]);
    let moves = Moves { returns: shapes.iter().map(|shape| shape.0).filter(is_return).collect() };
    let mut out = enter.to_vec();
    for (at, (length, offsets, width)) in shapes {
        out.extend(is_return(&at).then_some(leave).into_iter().flatten());
        let start = out.len();
        out.extend(code.get(at..at + length)?);
        for offset in offsets {
            let old = if width == 2 {
                (Bytes::at(code, offset as u64).big_u16()? as i16).into()
            } else {
                number(code, offset)?
            };
            let new = i32::from(moves.to(usize::try_from(at as i64 + old).ok()?)?) - start as i32;
            (width == 4 || i16::try_from(new).is_ok()).then_some(())?;
            out[start + offset - at..][..width].copy_from_slice(&new.to_be_bytes()[4 - width..]);
        }
    }
    Some((out, moves))
}

/// Moves a table of lines, or with `has_length` one of variables.
fn table(mut bytes: Bytes<'_>, moves: &Moves, has_length: bool) -> Option<Vec<u8>> {
    let (count, mut out) = (bytes.big_u16()?, Vec::new());
    put(&mut out, count);
    for _ in 0..count {
        let start = bytes.big_u16()?;
        put(&mut out, moves.start(start)?);
        if has_length {
            put(&mut out, moves.to(usize::from(start) + usize::from(bytes.big_u16()?))? - moves.start(start)?);
        }
        out.extend(bytes.take(if has_length { 6 } else { 2 })?);
    }
    Some(out)
}

/// `None` if the method would outgrow what its offsets can express.
pub(super) fn with_probes(
    class: &Class<'_>,
    attribute: &[u8],
    name: &str,
    pool: &Pool,
    argument: u16,
) -> Option<Vec<u8>> {
    let mut bytes = Bytes(attribute);
    let (stack, locals, length) = (bytes.big_u16()?, bytes.big_u16()?, bytes.big_u32()?);
    let probes = pool.probes.map(|probe| {
        let ([a, b], [c, d]) = (argument.to_be_bytes(), probe.to_be_bytes());
        [19, a, b, 184, c, d, 0, 0]
    });
    let (mut code, moves) = instructions(bytes.take(length as usize)?, probes)?;
    // One handler cannot cover a constructor both before and after its object is initialised.
    let handler = (name != "<init>").then_some(u16::try_from(code.len()).ok()?);
    code.extend(handler.iter().flat_map(|_| probes[1].into_iter().chain([THROW])));

    let mut out = Vec::new();
    [stack.checked_add(1)?.max(2), locals, 0, u16::try_from(code.len()).ok()?]
        .into_iter()
        .for_each(|it| put(&mut out, it));
    out.extend(code);
    let handlers = bytes.big_u16()?;
    put(&mut out, handlers.checked_add(handler.is_some().into())?);
    for _ in 0..handlers {
        for _start_end_and_target in 0..3 {
            put(&mut out, moves.to(bytes.big_u16()?.into())?);
        }
        out.extend(bytes.take(2)?);
    }
    handler.iter().flat_map(|&at| [PROBE_BYTES as u16, at, at, 0]).for_each(|it| put(&mut out, it));

    // Any other attribute refers to offsets too, and the VM needs none of them.
    let (mut kept, mut frames) = (Vec::new(), None);
    for (name, body) in attributes(&mut bytes)? {
        if class.is(name, "StackMapTable") {
            frames = Some(body);
        } else if ["LineNumberTable", "LocalVariableTable", "LocalVariableTypeTable"]
            .iter()
            .any(|it| class.is(name, it))
        {
            kept.push((name, table(Bytes(body), &moves, !class.is(name, "LineNumberTable"))?));
        }
    }
    if class.version >= FIRST_MAPPED_VERSION {
        kept.push((
            pool.stack_map,
            stack_map::moved(Bytes(frames.unwrap_or(&[0, 0])), &moves, handler, pool.throwable)?,
        ));
    }
    put(&mut out, kept.len() as u16);
    kept.iter().for_each(|(name, body)| {
        out.extend([&name.to_be_bytes()[..], &(body.len() as u32).to_be_bytes(), body].concat())
    });
    Some(out)
}
