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
