//! Other tools' formats, one module each.

pub mod folded;
pub mod svg;
