//! To come.

pub const ONCE: &[crate::Test] = &[];
pub const EACH_SOURCE: &[crate::Test] = &[];
