//! To come.

pub const ONCE: &[crate::Test] = &[];
