//! What guesses learn from machine code, whatever its instruction set.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Direct(u64),
    Indirect,
}

/// The distance from the stack pointer up to the frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameSize {
    /// The least that it can be.
    pub(crate) bytes: u64,
    /// Whether nothing adds to that at run time.
    pub(crate) fixed: bool,
}

impl FrameSize {
    /// Follows the instructions after a frame of `bytes` is set up. Each comes as whether it can be in the prologue, and
    /// how much it grows the stack, if that is known.
    pub(crate) fn grown(bytes: u64, body: impl Iterator<Item = (bool, Option<i64>)>) -> Self {
        let (mut size, mut in_prologue) = (Self { bytes, fixed: true }, true);
        for (is_straight, growth) in body {
            in_prologue &= is_straight;
            match growth {
                Some(..=0) => {}
                Some(bytes) if in_prologue => size.bytes += bytes as u64,
                _ => size.fixed = false,
            }
        }
        size
    }
}
